"""Checking and making PyTorch's tensors."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, cast

import torch
from torch import Tensor, is_autocast_enabled
from torch.compiler import is_dynamo_compiling

from kiln import _native

_native.borrow_openmp()
if torch.version.hip:
    _native.use_hip()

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


def fp8_dtypes(device: int) -> tuple[torch.dtype, torch.dtype]:
    """The device's own e4m3 and e5m2."""
    if _native.has_fnuz(device):
        return torch.float8_e4m3fnuz, torch.float8_e5m2fnuz
    return torch.float8_e4m3fn, torch.float8_e5m2


def e4m3_beside(tensor: Tensor) -> torch.dtype:
    return fp8_dtypes(tensor.get_device())[0]


def expect_float(name: str, dtype: object) -> torch.dtype:
    if not isinstance(dtype, torch.dtype):
        raise TypeError(f"{name} must be a torch.dtype, not {type(dtype).__name__}")
    if dtype not in DTYPE_NAMES or not dtype.is_floating_point:
        raise ValueError(f"{name} is {dtype}, which is no float that Kiln supports")
    return dtype


def expect_count(name: str, value: Any) -> int:
    """For an extent of a new tensor."""
    if not isinstance(value, (int, torch.SymInt, Integral)):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if value < 0:
        raise ValueError(f"{name}: expected 0 or more, got {value}")
    return cast("int", value)


def number(name: str, value: Any) -> Any:
    """As PyTorch's own functions take a float: a tensor with no axes stands for its element."""
    if not isinstance(value, Tensor) or value.dim() > 0:
        return value
    if value.requires_grad:
        raise ValueError(f"{name} requires gradients, and gets none; multiply q by it instead")
    return value.item()


def is_causal_bias(x: object) -> bool:
    """By its name, since importing the class imports all of torch.compile."""
    return type(x).__name__ == "CausalBias"


def expect_tensor(name: str, value: object) -> Tensor:
    if type(value) is not Tensor:
        if not isinstance(value, Tensor):
            raise TypeError(f"{name} must be a torch.Tensor, not {type(value).__name__}")
        if is_causal_bias(value):  # The dispatcher would pass on its uninitialised memory.
            raise TypeError(f"{name} is a CausalBias, which only SDPA takes; use causal=True")
    # Dynamo takes no sparse tensor, and will not read the layout of a gradient.
    if value.is_nested or not (is_dynamo_compiling() or value.layout == torch.strided):
        raise ValueError(f"{name} must be a dense tensor")
    return value


def present(**tensors: object) -> dict[str, Tensor]:
    """Those that are not None."""
    return {name: expect_tensor(name, x) for name, x in tensors.items() if x is not None}


def fill(places: dict[str, Tensor], results: dict[str, Tensor]) -> None:
    """Copies each result into the caller's tensor of that name, which must be like it."""
    for name, place in places.items():
        x = results[name]
        if (place.shape, place.dtype, place.device) != (x.shape, x.dtype, x.device):
            raise ValueError(
                f"{name}: expected {x.dtype} {tuple(x.shape)} on {x.device}, "
                f"got {place.dtype} {tuple(place.shape)} on {place.device}"
            )
    for name, place in places.items():
        place.copy_(results[name])


def aligned_empty(like: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Its rows start at multiples of 16 bytes, which a GPU needs to copy them in bulk."""
    *outer, width = shape
    return like.new_empty((*outer, width + -width % (16 // dtype.itemsize)), dtype=dtype)[
        ..., :width
    ]


def tokens_first(x: Tensor, kv_layout: object) -> Tensor:
    """Of k or v, and back. One with too few axes is left for the runtime to refuse."""
    if kv_layout not in (None, "NHD", "HND"):
        raise ValueError(f'kv_layout must be "NHD" or "HND", not {kv_layout!r}')
    return x.transpose(-3, -2) if kv_layout == "HND" and x.dim() >= 3 else x


def descales_by_token(given: Mapping[str, Any], kv_layout: object) -> dict[str, Tensor]:
    """As `tokens_first`, of those that have a factor for each token and head."""
    descales = present(k_descale=given.get("k_descale"), v_descale=given.get("v_descale"))
    return {name: tokens_first(x[..., None], kv_layout)[..., 0] for name, x in descales.items()}


def is_autocasting() -> bool:
    return is_autocast_enabled() or is_autocast_enabled("cpu")  # Unnamed, it is CUDA's.


def autocast(x: Any) -> Any:
    if not isinstance(x, Tensor) or x.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        return x
    kind = x.device.type
    return x.to(torch.get_autocast_dtype(kind)) if is_autocast_enabled(kind) else x
