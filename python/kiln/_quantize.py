"""Rounding to fp8, and the measuring that goes with it."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from kiln import _native
from kiln._torch.operators import Given, Operator, Run
from kiln._torch.tensors import aligned_empty, e4m3_beside, expect_float, expect_tensor, present

_TINY = 2.0**-100  # Stands in for an amax of zero, as in the kernel.


class Quantized(NamedTuple):
    values: Tensor
    descale: Tensor


@torch.no_grad()
def amax(
    x: Tensor,
    per: Literal["tensor", "head"] = "tensor",
    *,
    cu_seqlens: Tensor | None = None,
    seqused: Tensor | None = None,
) -> Tensor:
    """The largest magnitude among the tokens in use, passing over NaN: float32, () or (B, H).

    `x` is (B, S, H, D), or (T, H, D) with `cu_seqlens`.
    """
    if per not in ("tensor", "head"):
        raise ValueError(f'per must be "tensor" or "head", not {per!r}')
    return _amax(_tokens(x, cu_seqlens, seqused) | {"per": per})[0]


@torch.no_grad()
def quantize(
    x: Tensor,
    per: Literal["tensor", "head", 64, 128] | None = None,
    *,
    descale: Tensor | None = None,
    dtype: torch.dtype | None = None,
    rotate: bool = False,
    cu_seqlens: Tensor | None = None,
    seqused: Tensor | None = None,
) -> Quantized:
    """x as fp8 values times a float32 descale, for `attention`. It records no gradient.

    Args:
        x: (B, S, H, D), or (T, H, D) with `cu_seqlens`. Tokens not in use become zero.
        per: What shares a descale; by default each head of each sequence. A number is a block of
            tokens, for attention's `descale_block`, and reads x only once.
        descale: One to use in place of measuring, which broadcasts to (B, H). What does not fit
            then saturates.
        dtype: The device's e4m3, which is the default, or its e5m2.
        rotate: Spreads outliers by a fixed rotation, which q and k must share. D grows to a
            multiple of 32, so give attention its `scale`.
    """
    if dtype is not None and expect_float("dtype", dtype).itemsize != 1:
        raise ValueError(f"dtype must be float8_e4m3fn or float8_e5m2, not {dtype}")
    if per not in (None, "tensor", "head", 64, 128):
        raise ValueError(f'per must be "tensor", "head", 64 or 128, not {per!r}')
    given = _tokens(x, cu_seqlens, seqused) | {"dtype": dtype, "rotate": bool(rotate)}
    if descale is None:
        return Quantized(*_quantize(given | {"per": per or "head"}))
    if per is not None:
        raise ValueError("per and descale exclude each other")
    factors = descale.float() if expect_tensor("descale", descale).is_floating_point() else descale
    return Quantized(_quantize(given | {"descale": factors})[0], factors)


def new_values(x: Tensor, dtype: torch.dtype, rotate: bool) -> Tensor:
    *outer, head_dim = x.shape
    width = head_dim + -head_dim % (64 if head_dim > 256 else 32) if rotate else head_dim
    return aligned_empty(x, (*outer, width), dtype)


def new_descale(x: Tensor, batch: int, block: int) -> Tensor:
    tokens, heads, _ = x.shape[-3:]
    is_packed = x.dim() == 3
    shape = (heads, tokens // block + batch) if is_packed else (batch, heads, -(-tokens // block))
    return x.new_empty(shape, dtype=torch.float32)


def _tokens(x: Tensor, cu_seqlens: Tensor | None, seqused: Tensor | None) -> Given:
    """A tensor as attention's q is, with what says which of its tokens are in use."""
    if (axes := expect_tensor("x", x).dim()) != (4 if cu_seqlens is None else 3):
        raise ValueError(f"x must have 4 axes, or 3 if cu_seqlens is given, not {axes}")
    return present(x=x, cu_seqlens=cu_seqlens, seqused=seqused)


def _batch(given: Given) -> int:
    offsets = given.get("cu_seqlens")
    batch: int = given["x"].shape[0] if offsets is None else max(offsets.numel() - 1, 0)
    return batch


def _measured(given: Given, run: Run) -> list[Tensor]:
    shape = () if given["per"] == "tensor" else (_batch(given), given["x"].shape[-2])
    sizes = given["x"].new_zeros(shape, dtype=torch.float32)
    run(given | {"amax": sizes})
    return [sizes]


def _rounded(given: Given, run: Run) -> list[Tensor]:
    """The values, and then their descale unless that is given."""
    x, per = given["x"], given.get("per")
    out = new_values(x, given["dtype"] or e4m3_beside(x), given["rotate"])
    if isinstance(per, str):
        given["descale"] = _measured(given, run)[0].clamp_(min=_TINY) / torch.finfo(out.dtype).max
    elif per is not None:
        given |= {"descale": new_descale(x, _batch(given), per), "block": per}
    run(given | {"out": out})
    return [out] if per is None else [out, given["descale"]]


_amax = Operator("amax", _measured, _native.quantize)
_quantize = Operator("quantize", _rounded, _native.quantize)
