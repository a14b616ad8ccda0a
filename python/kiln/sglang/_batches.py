"""Kiln's arguments for one of SGLang's batches.

Nothing here reads a tensor on the host, and in decode no shape depends on one. So a CUDA graph can
hold all of it but `copy_trees`.
"""

from typing import Any

import torch
from sglang.kernels.ops.speculative.spec_tree import TreeMaskMode
from sglang.srt.mem_cache.kv.alloc.id_space import IdSpaceKind
from sglang.srt.model_executor.forward_batch_info import ForwardBatch
from sglang.srt.speculative import eagle_utils
from torch import Tensor

from kiln._attention.options import Options
from kiln.sglang._layers import Reach, refuse


def lengths_of(batch: ForwardBatch) -> tuple[Options, Tensor]:
    """The queries' offsets, and each request's count of keys."""
    mode, keys = batch.forward_mode, batch.seq_lens
    if mode.is_decode():
        longest = 1
    elif mode.is_target_verify():
        refuse({"ragged_verify_layout": getattr(batch.spec_info, "ragged_verify_layout", None)})
        longest = batch.spec_info.draft_token_num
        keys = keys + longest
    else:
        refuse({mode.name: mode.name not in ("EXTEND", "MIXED")})
        ends = batch.extend_seq_lens.cumsum(0, dtype=torch.int32)
        offsets = torch.nn.functional.pad(ends, (1, 0))
        return Options(cu_seqlens_q=offsets, max_seqlen_q=max(batch.extend_seq_lens_cpu)), keys
    end = (len(keys) + 1) * longest
    offsets = torch.arange(0, end, longest, dtype=torch.int32, device=keys.device)
    return Options(cu_seqlens_q=offsets, max_seqlen_q=longest), keys


def in_window_pool(
    queries: Options, keys: Tensor, rows: Tensor, reach: Reach, runner: Any
) -> Options:
    """That pool has slots of its own. Only those that some query can see are looked up."""
    offsets, longest = queries["cu_seqlens_q"], queries["max_seqlen_q"]
    assert offsets is not None
    assert longest is not None
    past = keys - offsets.diff()
    first = (past - (past % reach.keys if reach.is_chunk else reach.keys)).clamp(min=0)
    table = runner.req_to_token_pool.req_to_token
    columns = first[:, None] + torch.arange(reach.keys + longest, device=keys.device)
    # Past its last key, a row may hold anything.
    columns = torch.minimum(columns, keys[:, None] - 1).clamp(0, table.shape[1] - 1)
    slots = runner.runner_ids.ids_in(IdSpaceKind.SLIDING_WINDOW, table[rows[:, None], columns])
    return Options(block_table=slots.int(), seqused_k=keys - first)


def copy_trees(batch: ForwardBatch, trees: Tensor) -> None:
    """Fills (requests, n, n) with which draft tokens each draft token sees.

    SGLang's mask is flat. Each of its rows may start with the request's past, which is all seen.
    """
    mask, count = batch.spec_info.custom_mask, trees.shape[1]
    is_full = eagle_utils.default_tree_mask_mode() == TreeMaskMode.FULL_MASK
    past = (batch.seq_lens * is_full)[:, None, None]
    width, drafts = past + count, torch.arange(count, device=trees.device)
    places = count * (width.cumsum(0) - width) + drafts[:, None] * width + past + drafts
    # The requests that pad a graph's batch come last, and have no mask.
    trees[: len(places)] = mask[places.clamp(max=mask.numel() - 1)]
