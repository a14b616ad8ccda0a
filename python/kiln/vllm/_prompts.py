"""The requests that MLA takes as MHA, and the pieces in which it reads their cached tokens."""

from dataclasses import dataclass

import torch
from torch import Tensor
from vllm.utils.platform_utils import is_pin_memory_available
from vllm.v1.attention.backend import CommonAttentionMetadata

from kiln._attention.options import Options

# At DeepSeek's sizes, projecting a cached key pays from about 170 queries on.
FEW_QUERIES = 128


def first_prompt(common: CommonAttentionMetadata) -> int:
    """From this request on, each has many queries or no cached token.

    The host knows the lengths of those exactly. For a request that speculates it has only a bound.
    """
    first: int = common.num_reqs
    if common.max_query_len > FEW_QUERIES and common.seq_lens_cpu_upper_bound is not None:
        queries = common.query_start_loc_cpu.diff().tolist()
        keys = common.seq_lens_cpu_upper_bound.tolist()
        while first and (queries[first - 1] > FEW_QUERIES or queries[first - 1] == keys[first - 1]):
            first -= 1
    return first


@dataclass
class Piece:
    pages: Tensor
    places: Tensor
    """Of each token: its page, and its place there."""
    batch: Options

    def gather(self, cache: Tensor) -> Tensor:
        """A bad page id must not stop the device. The request's next decode step reports it."""
        return cache[self.pages.clamp(0, len(cache) - 1), self.places]


class Prompts:
    def __init__(
        self, common: CommonAttentionMetadata, first: int, page_size: int, piece_keys: int
    ) -> None:
        """The requests from `first` on. Their cached tokens are put end to end, and then cut."""
        table = common.block_table_tensor[first : common.num_reqs]
        starts = common.query_start_loc_cpu[first : common.num_reqs + 1]
        cached = common.seq_lens_cpu_upper_bound[first : common.num_reqs] - starts.diff()
        bounds = torch.stack(
            [starts - starts[0], torch.nn.functional.pad(cached.cumsum(0), (1, 0))]
        )
        bounds = bounds.int().pin_memory() if is_pin_memory_available() else bounds.int()
        offsets, ends = bounds.to(table.device, non_blocking=True)

        queries = Options(cu_seqlens_q=offsets, max_seqlen_q=common.max_query_len)
        self.own = queries | Options(cu_seqlens_k=offsets, causal=True)
        self.pieces = []
        for start in range(0, total := int(cached.sum()), piece_keys):
            tokens = torch.arange(start, min(start + piece_keys, total), device=table.device)
            owners = torch.searchsorted(ends, tokens, right=True) - 1
            positions = tokens - ends[owners]
            columns = (positions // page_size).clamp(max=table.shape[1] - 1)
            keys = Options(cu_seqlens_k=(ends - start).clamp(0, len(tokens)))
            self.pieces.append(Piece(table[owners, columns], positions % page_size, queries | keys))
