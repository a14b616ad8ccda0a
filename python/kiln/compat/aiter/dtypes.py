"""aiter's names for PyTorch's dtypes."""

import torch

fp16 = torch.float16
bf16 = torch.bfloat16
fp32 = torch.float32
i32 = torch.int32
