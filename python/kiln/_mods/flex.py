"""FlexAttention's `BlockMask`, as Kiln's options."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from kiln._mods.positions import reads_positions
from kiln._native import MASK_BLOCK

LISTS_BY_QUERY = "kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices"
LISTS_BY_KEY = "q_num_blocks", "q_indices", "full_q_num_blocks", "full_q_indices"


def from_flex(mask: Any, q: Tensor, k: Tensor, options: Mapping[str, Any]) -> dict[str, Any]:
    if not hasattr(mask, "kv_num_blocks"):
        raise TypeError(f"block_mask must be a BlockMask or a bool, not {type(mask).__name__}")
    if options.get("mask_mod") is not None:
        raise ValueError("mask_mod and a BlockMask exclude each other, since that has its own")
    if q.dim() != 4 or k.dim() != 4:
        raise ValueError("block_mask: a BlockMask is for dense queries and keys")
    lengths = q.shape[1], k.shape[2 if options.get("kv_layout") == "HND" else 1]
    if tuple(mask.seq_lengths) != lengths:
        raise ValueError(f"block_mask is for the lengths {mask.seq_lengths}, not {lengths}")
    # Its lists are for the positions that it was made with, and would not move with its mod.
    for name in "query_offset", "key_offset":
        if options.get(name):
            raise ValueError(f"{name} and a BlockMask exclude each other; add it in the mask_mod")
    if options.get("top_left") is False and lengths[0] != lengths[1]:
        raise ValueError("top_left=False and a BlockMask exclude each other, which counts from 0")
    if options.get("top_left") is None and lengths[0] != lengths[1] and reads_positions(options):
        raise ValueError(
            "top_left: a BlockMask counts queries from 0, which would move causal, window, chunk "
            "and alibi_slopes to the top left too; pass top_left=True if that is meant"
        )
    if tuple(mask.BLOCK_SIZE) != (MASK_BLOCK, MASK_BLOCK) or mask.q_num_blocks is None:
        return {"top_left": True, "mask_mod": _as_function(mask)}
    lists = {name: getattr(mask, name) for name in LISTS_BY_QUERY + LISTS_BY_KEY}
    return {"top_left": True, "mask_mod": mask.mask_mod, **lists}


def _as_function(mask: Any) -> Callable[..., object]:
    """For blocks that are not the kernels' own."""
    rows, columns = mask.BLOCK_SIZE
    width = -(-mask.seq_lengths[1] // columns)

    def listed(counts: Tensor, indices: Tensor) -> Tensor:
        in_use = torch.arange(indices.shape[-1], device=counts.device) < counts[..., None]
        table = counts.new_zeros((*counts.shape, width + 1), dtype=torch.bool)
        return table.scatter(-1, indices.where(in_use, width).long(), True)

    partial = listed(mask.kv_num_blocks, mask.kv_indices)
    has_full = mask.full_kv_num_blocks is not None
    full = listed(mask.full_kv_num_blocks, mask.full_kv_indices) if has_full else partial & False

    def mask_mod(b: Any, h: Any, q: Any, kv: Any) -> object:
        batch, head = (x if n > 1 else 0 for x, n in zip((b, h), partial.shape, strict=False))
        block = batch, head, q // rows, kv // columns
        return full[block] | (partial[block] & mask.mask_mod(b, h, q, kv))

    return mask_mod
