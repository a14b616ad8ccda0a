"""Rotary embedding as FlashAttention spells it, with a gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C._autograd import CreationMeta, _get_creation_meta

import kiln
from kiln._spelling import Spelling
from kiln._torch.operators import refuse_gradients
from kiln._torch.tensors import expect_tensor
from kiln.compat._tokens import Tokens

_NAMES = {"positions": "seqlen_offsets"}


def apply_rotary_emb(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    interleaved: bool = False,
    inplace: bool = False,
    seqlen_offsets: int | Tensor = 0,
    cu_seqlens: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """Each sequence's positions count from its entry in `seqlen_offsets`."""
    refuse_gradients({"cos": cos, "sin": sin})
    batch = len(expect_tensor("x", x)) if cu_seqlens is None else len(cu_seqlens) - 1
    first = torch.as_tensor(seqlen_offsets, dtype=torch.int32, device=x.device).expand(batch)
    positions = Tokens(x, cu_seqlens).following(first)
    with Spelling(_NAMES):
        turned: Tensor = _Turn.apply(x, cos, sin, positions, bool(interleaved))  # type: ignore[no-untyped-call]
    if inplace and cu_seqlens is not None:  # Rows that lie in no sequence stay as they are.
        turned = turned.where(positions[:, None, None] >= 0, x)
    return in_place(x, lambda place: place.copy_(turned)) if inplace else turned


def in_place(x: Tensor, change: Callable[[Tensor], object]) -> Tensor:
    """As the original, it changes x even where autograd cannot record that.

    Such an x is a leaf, a view of one, or one of the views that `unbind` or `split` give. The
    result is then a copy, which has the change in its history.
    """
    if not (x.requires_grad and torch.is_grad_enabled()):
        change(x)
        return x
    base = None if torch.compiler.is_compiling() else x._base  # A graph does not keep it.
    has_siblings = base is not None and _get_creation_meta(x) == CreationMeta.MULTI_OUTPUT_NODE
    changed = x.clone() if has_siblings or (x if base is None else base).is_leaf else x
    change(changed)
    if changed is not x:
        with torch.no_grad():  # A new version would make its siblings unusable.
            (x.data if has_siblings else x).copy_(changed)
    return changed


class _Turn(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, interleaved: bool
    ) -> Tensor:
        ctx.save_for_backward(cos, sin, positions)
        ctx.interleaved = interleaved
        return kiln.rotary(x, cos, sin, positions, interleaved=interleaved)

    @staticmethod
    def backward(ctx: Any, incoming: Tensor) -> tuple[Tensor | None, ...]:
        cos, sin, positions = ctx.saved_tensors
        back = kiln.rotary(incoming, cos, -sin, positions, interleaved=ctx.interleaved)
        return back, None, None, None, None
