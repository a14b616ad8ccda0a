"""Rounding to fp8, and the measuring that goes with it."""

from collections.abc import Sequence
from operator import itemgetter
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from kiln import _native, _options
from kiln._operator import has_no_memory, operator
from kiln._plans import quantize_plan
from kiln._tensors import (
    DTYPE_CODES,
    FP8_CODES,
    aligned_empty,
    current_stream,
    describe,
    e4m3_beside,
    expect_tensor,
    workspace_beside,
)

_TINY = 2.0**-100  # Stands in for an amax of zero, as in the kernel.
_NO_ROTATION, _FORTH, _BACK = range(3)


class Quantized(NamedTuple):
    values: Tensor
    descale: Tensor


def new_values(x: Tensor, shape: Sequence[int], dtype: torch.dtype, rotate: bool) -> Tensor:
    *outer, head_dim = shape
    width = head_dim + -head_dim % (64 if head_dim > 256 else 32) if rotate else head_dim
    return aligned_empty(x, (*outer, width), dtype)


def new_descale(x: Tensor, batch: int, block: int) -> Tensor:
    tokens, heads, _ = x.shape[-3:]
    is_packed = x.dim() == 3
    shape = (heads, tokens // block + batch) if is_packed else (batch, heads, -(-tokens // block))
    return x.new_empty(shape, dtype=torch.float32)


class Tokens:
    """A tensor as attention's q is, with what says which of its tokens are in use."""

    def __init__(self, x: Tensor, cu_seqlens: Tensor | None, seqused: Tensor | None) -> None:
        layout = {"cu_seqlens": cu_seqlens, "seqused": seqused}
        self.x = x
        self.tensors = {n: _options.indices(n, y) for n, y in layout.items() if y is not None}
        self.packed = cu_seqlens is not None
        if len(shape := expect_tensor("x", x).shape) != 4 - self.packed:
            raise ValueError(f"x must have 4 axes, or 3 if cu_seqlens is given, not {len(shape)}")
        self.batch = max(self.tensors["cu_seqlens"].numel() - 1, 0) if self.packed else shape[0]

    def amax(self, per: str, rotate: bool) -> Tensor:
        if per not in ("tensor", "head"):
            raise ValueError(f'per must be "tensor" or "head", not {per!r}')
        shape = () if per == "tensor" else (self.batch, self.x.shape[-2])
        sizes = self.x.new_zeros(shape, dtype=torch.float32)
        self._run(self.x.shape[-1], 0, _FORTH if rotate else _NO_ROTATION, amax=sizes)
        return sizes

    def rounded(self, dtype: torch.dtype, descale: Tensor, block: int, rotate: bool) -> Quantized:
        out = new_values(self.x, self.x.shape, dtype, rotate)
        rotation = _FORTH if rotate else _NO_ROTATION
        self._run(self.x.shape[-1], block, rotation, out=out, descale=descale)
        return Quantized(out, descale)

    def by_block(self, dtype: torch.dtype, block: int, rotate: bool) -> Quantized:
        return self.rounded(dtype, new_descale(self.x, self.batch, block), block, rotate)

    def rotated(self) -> Tensor:
        out = new_values(self.x, self.x.shape, self.x.dtype, rotate=True)
        self._run(self.x.shape[-1], 0, _FORTH, out=out)
        return out

    def rotate_back(self, out: Tensor) -> Tensor:
        self._run(out.shape[-1], 0, _BACK, out=out)
        return out

    def _run(self, head_dim: int, block: int, rotation: int, **others: Tensor) -> None:
        if has_no_memory(self.x):
            return
        described = {n: describe(n, y) for n, y in ({"x": self.x} | self.tensors | others).items()}
        _, dtype, device, _, _ = described["x"]
        plan = quantize_plan(
            device,
            dtype=dtype,
            out_dtype=described["out"][1] if "out" in described else 0,
            head_dim=head_dim,
            layout=_native.LAYOUTS["packed" if self.packed else "dense"],
            strided=any(
                _native.needs_strided(described[n]) for n in described.keys() & {"x", "out"}
            ),
            has_seqused="seqused" in described,
            block=block,
            rotation=rotation,
        )
        workspace = workspace_beside(self.x, plan.workspace_bytes)
        plan.run(described, current_stream(device), workspace.data_ptr())


@torch.no_grad()
@operator("amax", itemgetter(0))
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
    return Tokens(x, cu_seqlens, seqused).amax(per, rotate=False)


@torch.no_grad()
@operator("quantize", Quantized._make)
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
    if dtype is None:
        dtype = e4m3_beside(expect_tensor("x", x))
    if DTYPE_CODES[_options.float_dtype("dtype", dtype)] not in FP8_CODES:
        raise ValueError(f"dtype must be float8_e4m3fn or float8_e5m2, not {dtype}")
    if per not in (None, "tensor", "head", 64, 128):
        raise ValueError(f'per must be "tensor", "head", 64 or 128, not {per!r}')
    tokens = Tokens(x, cu_seqlens, seqused)
    if descale is not None:
        if per is not None:
            raise ValueError("per and descale exclude each other")
        return tokens.rounded(dtype, _options.factors("descale", descale), 0, rotate)
    if isinstance(per, int):
        return tokens.by_block(dtype, per, rotate)
    descale = tokens.amax(per or "head", rotate).clamp_(min=_TINY) / torch.finfo(dtype).max
    return tokens.rounded(dtype, descale, 0, rotate)
