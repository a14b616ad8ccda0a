"""PyTorch's tensors and streams, as the C API takes them. Every warm call runs this code."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from kiln import _native

DTYPE_NAMES = {
    torch.float32: "f32",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
    torch.float8_e4m3fnuz: "e4m3",
    torch.float8_e5m2fnuz: "e5m2",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.bool: "bool",
}
DTYPE_CODES = {dtype: _native.DTYPES[name] for dtype, name in DTYPE_NAMES.items()}
FP8_CODES = _native.DTYPES["e4m3"], _native.DTYPES["e5m2"]
HALF_CODES = _native.DTYPES["f16"], _native.DTYPES["bf16"]

if torch.version.hip:
    _native.use_hip()


@cache
def fp8_dtypes(device: int) -> tuple[torch.dtype, torch.dtype]:
    """The device's own e4m3 and e5m2."""
    if _native.has_fnuz(device):
        return torch.float8_e4m3fnuz, torch.float8_e5m2fnuz
    return torch.float8_e4m3fn, torch.float8_e5m2


def e4m3_beside(tensor: Tensor) -> torch.dtype:
    return fp8_dtypes(tensor.get_device())[0]


def expect_tensor(name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(value).__name__}")
    return value


def describe(name: str, tensor: object) -> _native.Description:
    """Refuses what the C API has no words for. The C API checks the rest.

    Only an operator's implementation may take an address; see _dispatch.py.
    """
    if not isinstance(tensor, Tensor):
        tensor = expect_tensor(name, tensor)
    dtype = DTYPE_CODES.get(tensor.dtype)
    if dtype is None:
        raise ValueError(f"{name} has dtype {tensor.dtype}, which Kiln does not support")
    if not (tensor.is_cuda or tensor.is_cpu):
        raise ValueError(f"{name} is on device {tensor.device}; Kiln runs on cpu and cuda")
    if dtype in FP8_CODES and tensor.dtype not in (own := fp8_dtypes(tensor.get_device())):
        raise ValueError(
            f"{name} has dtype {tensor.dtype}, but fp8 on {tensor.device} is {own[0]} or {own[1]}"
        )
    try:
        address, shape, strides = tensor.data_ptr(), tensor.shape, tensor.stride()
    except RuntimeError as error:
        raise ValueError(f"{name} must be a dense tensor with memory of its own") from error
    if len(shape) > _native.MAX_RANK:
        raise ValueError(f"{name} has {len(shape)} axes; Kiln supports {_native.MAX_RANK}")
    return address, dtype, tensor.get_device(), shape, strides


def refuse_gradients(tensors: Mapping[str, Tensor | None]) -> None:
    if not torch.is_grad_enabled():
        return
    for name, x in tensors.items():
        if getattr(x, "requires_grad", False):
            raise ValueError(
                f"{name} requires gradients, and this has no backward pass; "
                "call under torch.no_grad(), or detach it"
            )


def aligned_empty(like: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Its rows start at multiples of 16 bytes, which a GPU needs to copy them in bulk."""
    *outer, width = shape
    return like.new_empty((*outer, width + -width % (16 // dtype.itemsize)), dtype=dtype)[
        ..., :width
    ]


def current_stream(device: int) -> int:
    # torch.cuda.current_stream builds an object, which costs several microseconds.
    return torch._C._cuda_getCurrentRawStream(device) if device >= 0 else 0


def workspace_beside(tensor: Tensor, size: int) -> Tensor:
    """PyTorch's allocator keeps this apart from other streams' and graphs' workspaces."""
    return tensor.new_empty(size, dtype=torch.uint8)


def autocast(x: Any) -> Any:
    if not isinstance(x, Tensor) or x.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        return x
    kind = x.device.type
    return x.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else x
