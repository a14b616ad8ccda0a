"""When a call gets a block mask, and the memory that its plan builds one in."""

import torch

from kiln._native import BLOCK_MASKS, MASK_BLOCK
from kiln._options import LISTS_BY_KEY, LISTS_BY_QUERY
from kiln._problem import Problem
from kiln._tensors import describe

_NOT_DENSE = frozenset(
    {"cu_seqlens_q", "cu_seqlens_k", "seqused_q", "seqused_k", "block_table", "page_indptr"}
    | {"cache_batch_idx", "cache_leftpad", "qv"}
)
_IN_THE_WAY = "split", "split_keys", "batch_invariant", "pack_gqa", "min_seqlen_q", "cp_world_size"


def provide_block_mask(problem: Problem, *, backward: bool) -> int:
    """Returns the plan's kind of block mask."""
    described, setting = problem.described, problem.settings.get
    if "kv_indices" in problem.tensors:
        return BLOCK_MASKS["given"]
    axes, builds = setting("mask_axes", "bh"), setting("block_mask")
    if "mask_mod" not in problem.settings and not builds:
        return BLOCK_MASKS["none"]
    queries, keys = described["q"][3][-3], described["k"][3][-3]
    if builds is None:
        may = _NOT_DENSE.isdisjoint(described) and not any(map(setting, _IN_THE_WAY))
        builds = may and ("q" in axes or "k" in axes) and min(queries, keys) >= 2 * MASK_BLOCK
    if not builds:
        return BLOCK_MASKS["none"]

    q = problem.tensors["q"]
    outer = q.shape[0] if "b" in axes else 1, q.shape[-2] if "h" in axes else 1
    rows, columns = -(-queries // MASK_BLOCK), -(-keys // MASK_BLOCK)
    sides = (LISTS_BY_QUERY, rows, columns), (LISTS_BY_KEY, columns, rows)
    for names, lines, width in sides[: 1 + backward]:
        memory = q.new_empty((2, *outer, lines, 1 + width), dtype=torch.int32)
        problem.scratch.append(memory)
        parts = [part for kind in memory for part in (kind[..., 0], kind[..., 1:])]
        described |= {name: describe(name, x) for name, x in zip(names, parts, strict=True)}
    return BLOCK_MASKS["built"]
