"""PyTorch's rules for dtypes, and which of its dtypes a mod can follow."""

import torch
from torch import float32, float64, int64

from kiln._mods.ranges import OF_DTYPE
from kiln._mods.values import SCORE, Trace, Value

BOOL, INTEGER, REAL = range(3)  # The families of dtypes.

# Rounding the operands of these to float32 moves the result by no more than rounding it would.
_HARMLESS = frozenset(
    {"mul", "div", "reciprocal", "neg", "abs", "sqrt", "rsqrt", "detach", "where"}
    | {"minimum", "maximum", "clamp_min", "clamp_max"}
)
_REALS = torch.float16, torch.bfloat16, float32, float64


def family(dtype: torch.dtype) -> int:
    return REAL if dtype.is_floating_point else BOOL if dtype == torch.bool else INTEGER


def promote(*values: Value, at_least: int = BOOL) -> torch.dtype:
    """Tensors decide. Python's numbers, like `at_least`, can only raise the family."""
    dtype = torch.bool
    for x in values:
        if x.is_number:
            at_least = max(at_least, family(x.dtype))
        elif x.dtype != dtype:
            is_fp8 = x.dtype.is_floating_point and x.dtype.itemsize == 1
            dtype = torch.promote_types(dtype, float32 if is_fp8 else x.dtype)
    if at_least == BOOL or family(dtype) >= at_least:
        return dtype
    return int64 if at_least == INTEGER else torch.get_default_dtype()


def apply(trace: Trace, name: str, dtype: torch.dtype, *operands: Value) -> Value:
    """A step that brings its operands to `dtype`, and works in that."""
    if dtype == float64 and name not in _HARMLESS:
        # A sum may cancel, but a score has already lost the bits that this would need.
        beside_score = any(x.axes & SCORE and x.dtype != float64 for x in operands)
        if not (name in ("add", "sub") and beside_score):
            raise _needs_float64(name)
    return trace.emit(name, dtype, *operands)


def convert(x: Value, dtype: torch.dtype) -> Value:
    if x.dtype == dtype and not x.is_number:
        return x
    if dtype not in OF_DTYPE and dtype not in _REALS:
        raise TypeError(f"a mod cannot compute in {dtype}")
    if x.dtype == float64 and family(dtype) == INTEGER:
        raise _needs_float64(f"a conversion to {dtype}")
    return x.trace.emit("to", dtype, x)


def _needs_float64(what: str) -> TypeError:
    return TypeError(
        f"{what} needs all the bits of float64 here, and Kiln has only float32; if those are "
        "enough, convert with .float()"
    )
