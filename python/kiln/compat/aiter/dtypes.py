"""aiter's names for PyTorch's dtypes."""

import torch

from kiln._torch.tensors import fp8_dtypes

fp16 = torch.float16
bf16 = torch.bfloat16
fp32 = torch.float32
i32 = torch.int32


def __getattr__(name: str) -> torch.dtype:
    """The kind of fp8 depends on the device, which importing this should not start."""
    if name != "fp8":
        raise AttributeError(f"module 'aiter.dtypes' has no attribute {name!r}")
    return fp8_dtypes(torch.cuda.current_device() if torch.cuda.is_available() else -1)[0]
