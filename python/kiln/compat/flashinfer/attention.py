"""Two more spellings of attention on pages."""

from typing import Any

import torch
from torch import Tensor

from kiln.compat._arguments import refuse
from kiln.compat.flashinfer._call import Dtype, Result, Run, Scale, Variant
from kiln.compat.flashinfer._wrapper import Plan, Wrapper, dtypes_of
from kiln.compat.flashinfer.page import Cache, Layout
from kiln.compat.flashinfer.prefill import BatchPrefillWithPagedKVCacheWrapper


class BatchAttention(Wrapper):
    """For a batch that mixes prompts and decode steps, with lengths in tokens."""

    def __init__(self, kv_layout: Layout = "NHD", device: torch.device | str = "cuda") -> None:
        super().__init__(torch.empty(0, device=device), kv_layout, False, {}, "auto")

    def plan(
        self,
        qo_indptr: Tensor,
        kv_indptr: Tensor,
        kv_indices: Tensor,
        kv_len_arr: Tensor,
        num_qo_heads: int,
        num_kv_heads: int,
        head_dim_qk: int,
        head_dim_vo: int,
        page_size: int,
        causal: bool = False,
        sm_scale: float | None = None,
        logits_soft_cap: float | None = None,
        q_data_type: Dtype = torch.bfloat16,
        kv_data_type: Dtype = torch.bfloat16,
        use_profiler: bool = False,
    ) -> None:
        refuse(use_profiler=use_profiler or None)
        layout = self._queries(qo_indptr, "qo_indptr")
        layout |= self._counted_pages(kv_indptr, kv_indices, kv_len_arr)
        page = page_size, num_kv_heads
        ends = (num_qo_heads, head_dim_qk), (*page, head_dim_qk), (*page, head_dim_vo)
        variant = Variant(causal, logits_soft_cap=logits_soft_cap, sm_scale=sm_scale)
        self._plan = Plan(layout, variant, ends, dtypes_of(q_data_type, kv_data_type))

    def run(
        self,
        q: Tensor,
        kv_cache: Cache,
        out: Tensor | None = None,
        lse: Tensor | None = None,
        k_scale: Scale = None,
        v_scale: Scale = None,
        logits_soft_cap: float = 0.0,
        *,
        kv_cache_sf: Cache | None = None,
    ) -> Result:
        """Always gives the lse too. A cap replaces the plan's."""
        run = Run(None, k_scale, v_scale, out, lse, return_lse=True)
        cap = logits_soft_cap or None
        return self._run_on_pages(q, kv_cache, kv_cache_sf, run, logits_soft_cap=cap)


class BatchAttentionWithAttentionSinkWrapper(BatchPrefillWithPagedKVCacheWrapper):
    def __init__(
        self,
        *positional: Any,
        pos_encoding_mode: str = "NONE",
        use_fp16_qk_reduction: bool = False,
        q_data_type: Dtype = torch.bfloat16,
        kv_data_type: Dtype = torch.bfloat16,
        head_dim_qk: int = 128,
        head_dim_vo: int = 128,
        window_left: int = -1,
        **named: Any,
    ) -> None:
        """The original compiles a kernel for these keywords. `plan` is told them again."""
        super().__init__(*positional, **named)
        self._pos_encoding_mode = pos_encoding_mode

    def run(  # type: ignore[override]
        self,
        q: Tensor,
        paged_kv_cache: Cache,
        sink: Tensor,
        sm_scale: float,
        *,
        out: Tensor | None = None,
        lse: Tensor | None = None,
        return_lse: bool = False,
        enable_pdl: bool | None = None,
    ) -> Result:
        run = Run(out=out, lse=lse, return_lse=return_lse, sinks=sink)
        changes = {"sm_scale": sm_scale, "pos_encoding_mode": self._pos_encoding_mode}
        return self._run_on_pages(q, paged_kv_cache, None, run, **changes)
