"""Rotary embedding, as vLLM's vision encoders call it."""

import torch
from torch import Tensor

import kiln
from kiln._spelling import Spelling
from kiln._torch.no_backward import no_backward
from kiln._torch.tensors import expect_tensor
from kiln.compat._tokens import Tokens

_SPELLING = Spelling(positions="seqlen_offsets")


@no_backward("apply_rotary_emb")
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
    batch = len(expect_tensor("x", x)) if cu_seqlens is None else len(cu_seqlens) - 1
    first = torch.as_tensor(seqlen_offsets, dtype=torch.int32, device=x.device).expand(batch)
    positions = Tokens(x, cu_seqlens).following(first)
    with _SPELLING:
        turned = kiln.rotary(x, cos, sin, positions, interleaved=interleaved)
    return x.copy_(turned) if inplace else turned
