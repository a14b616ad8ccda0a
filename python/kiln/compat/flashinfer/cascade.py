"""Merging states: an output (T, H, D), with its lse (T, H) to base 2."""

from collections.abc import Sequence

from torch import Tensor

import kiln
from kiln._torch.no_backward import no_backward


def merge_state(v_a: Tensor, s_a: Tensor, v_b: Tensor, s_b: Tensor) -> tuple[Tensor, Tensor]:
    return _merge([v_a, v_b], [s_a.float().mT, s_b.float().mT])


def merge_states(v: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
    """Along axis 1 of (T, parts, H, D) and (T, parts, H)."""
    return _merge(v.transpose(0, 1), s.float().movedim(0, -1))


def merge_state_in_place(
    v: Tensor, s: Tensor, v_other: Tensor, s_other: Tensor, mask: Tensor | None = None
) -> None:
    """Tokens whose `mask` is False stay as they are."""
    merged_v, merged_s = merge_state(v, s, v_other, s_other)
    v.copy_(merged_v if mask is None else merged_v.where(mask.bool()[:, None, None], v))
    s.copy_(merged_s if mask is None else merged_s.where(mask.bool()[:, None], s))


@no_backward("flashinfer")
def _merge(v: Tensor | Sequence[Tensor], s: Tensor | Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    out, lse = kiln.merge(v, s, base_2=True)
    return out, lse.mT.contiguous()
