"""Attention over parts of the keys, and merging their states.

A state is an output (T, H, D), with its lse (T, H) to base 2.
"""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

import kiln
from kiln._torch.no_backward import no_backward
from kiln.compat.flashinfer._call import Dtype
from kiln.compat.flashinfer._wrapper import with_lse
from kiln.compat.flashinfer.decode import BatchDecodeWithPagedKVCacheWrapper
from kiln.compat.flashinfer.page import Cache, Layout
from kiln.compat.flashinfer.prefill import (
    BatchPrefillWithPagedKVCacheWrapper,
    single_prefill_with_kv_cache,
)

_with_state = with_lse(single_prefill_with_kv_cache)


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


class MultiLevelCascadeAttentionWrapper:
    """Each level groups the same queries in its own way, and gives each group its own pages."""

    def __init__(
        self,
        num_levels: int,
        float_workspace_buffer: Tensor,
        kv_layout: Layout = "NHD",
        use_cuda_graph: bool = False,
        qo_indptr_buf_arr: Sequence[Tensor] | None = None,
        paged_kv_indptr_buf_arr: Sequence[Tensor] | None = None,
        paged_kv_indices_buf_arr: Sequence[Tensor] | None = None,
        paged_kv_last_page_len_buf_arr: Sequence[Tensor] | None = None,
    ) -> None:
        lists: Any = (
            qo_indptr_buf_arr,
            paged_kv_indptr_buf_arr,
            paged_kv_indices_buf_arr,
            paged_kv_last_page_len_buf_arr,
        )
        self.is_cuda_graph_enabled = use_cuda_graph
        self._levels = [
            BatchPrefillWithPagedKVCacheWrapper(
                float_workspace_buffer, kv_layout, use_cuda_graph, *(x and x[level] for x in lists)
            )
            for level in range(num_levels)
        ]

    def reset_workspace_buffer(
        self, float_workspace_buffer: Tensor, int_workspace_buffers: Sequence[Tensor]
    ) -> None:
        for level, buffer in zip(self._levels, int_workspace_buffers, strict=True):
            level.reset_workspace_buffer(float_workspace_buffer, buffer)

    def plan(
        self,
        qo_indptr_arr: Sequence[Tensor],
        paged_kv_indptr_arr: Sequence[Tensor],
        paged_kv_indices_arr: Sequence[Tensor],
        paged_kv_last_page_len: Sequence[Tensor],
        num_qo_heads: int,
        num_kv_heads: int,
        head_dim: int,
        page_size: int,
        causal: bool = False,
        pos_encoding_mode: str = "NONE",
        **more: Any,
    ) -> None:
        """Only the last level can be causal. `more` are as for paged prefill."""
        lists = qo_indptr_arr, paged_kv_indptr_arr, paged_kv_indices_arr, paged_kv_last_page_len
        sizes = num_qo_heads, num_kv_heads, head_dim, page_size
        more["pos_encoding_mode"] = pos_encoding_mode
        for level, own in zip(self._levels, zip(*lists, strict=True), strict=True):
            level.plan(*own, *sizes, causal=causal and level is self._levels[-1], **more)

    def run(self, q: Tensor, paged_kv_cache: Cache) -> Tensor:
        outs, lses = zip(*[x.run_return_lse(q, paged_kv_cache) for x in self._levels], strict=True)
        return _merge(outs, [lse.mT for lse in lses])[0]

    begin_forward = plan
    forward = run


class BatchDecodeWithSharedPrefixPagedKVCacheWrapper:
    """All requests see the same keys that are in no pages, and then their own."""

    def __init__(self, float_workspace_buffer: Tensor, kv_layout: Layout = "NHD") -> None:
        self._own = BatchDecodeWithPagedKVCacheWrapper(float_workspace_buffer, kv_layout)
        self.reset_workspace_buffer = self._own.reset_workspace_buffer
        self.end_forward = self._own.end_forward

    def begin_forward(
        self,
        unique_kv_indptr: Tensor,
        unique_kv_indices: Tensor,
        unique_kv_last_page_len: Tensor,
        num_qo_heads: int,
        num_kv_heads: int,
        head_dim: int,
        page_size: int,
        data_type: Dtype = "float16",
    ) -> None:
        pages = unique_kv_indptr, unique_kv_indices, unique_kv_last_page_len
        sizes = num_qo_heads, num_kv_heads, head_dim, page_size
        self._own.plan(*pages, *sizes, q_data_type=data_type)

    def forward(
        self, q: Tensor, k_shared: Tensor, v_shared: Tensor, unique_kv_cache: Cache
    ) -> Tensor:
        layout = self._own._kv_layout
        shared = _with_state(q, k_shared, v_shared, kv_layout=layout)
        return merge_state(*shared, *self._own.run_return_lse(q, unique_kv_cache))[0]


class BatchPrefillWithSharedPrefixPagedKVCacheWrapper:
    """The same, with any number of queries for each request."""

    def __init__(self, float_workspace_buffer: Tensor, kv_layout: Layout = "NHD") -> None:
        self._own = BatchPrefillWithPagedKVCacheWrapper(float_workspace_buffer, kv_layout)
        self.reset_workspace_buffer = self._own.reset_workspace_buffer
        self.begin_forward, self.end_forward = self._own.plan, self._own.end_forward

    def forward(
        self,
        q: Tensor,
        k_shared: Tensor,
        v_shared: Tensor,
        unique_kv_cache: Cache,
        causal: bool = False,
        use_fp16_qk_reduction: bool = False,
        sm_scale: float | None = None,
        rope_scale: float | None = None,
        rope_theta: float | None = None,
    ) -> Tensor:
        shared = _with_state(
            q, k_shared, v_shared, kv_layout=self._own._kv_layout, sm_scale=sm_scale
        )
        own = self._own.forward_return_lse(q, unique_kv_cache, causal, sm_scale=sm_scale)
        return merge_state(*shared, *own)[0]
