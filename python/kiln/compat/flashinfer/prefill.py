"""Prefill: any number of queries for each request."""

from functools import partial

import torch
from torch import Tensor

import kiln
from kiln.compat._arguments import refuse
from kiln.compat.flashinfer._call import (
    Dtype,
    Result,
    Run,
    Scale,
    Variant,
    attend,
    check_backend,
    optional_dtype,
)
from kiln.compat.flashinfer._wrapper import (
    Plan,
    Wrapper,
    as_bools,
    check_lengths,
    check_pages,
    dtypes_of,
    invariance,
    items,
    with_lse,
)
from kiln.compat.flashinfer.page import Cache, Layout, get_seq_lens, tokens_first


def single_prefill_with_kv_cache(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    scale_q: Scale = None,
    scale_k: Scale = None,
    scale_v: Scale = None,
    o_dtype: Dtype | None = None,
    custom_mask: Tensor | None = None,
    packed_custom_mask: Tensor | None = None,
    causal: bool = False,
    kv_layout: Layout = "NHD",
    pos_encoding_mode: str = "NONE",
    use_fp16_qk_reduction: bool = False,
    sm_scale: float | None = None,
    window_left: int = -1,
    logits_soft_cap: float | None = None,
    rope_scale: float | None = None,
    rope_theta: float | None = None,
    backend: str = "auto",
    return_lse: bool = False,
    kv_cache_sf: tuple[Tensor, Tensor] | None = None,
    k_scale: float | None = None,
    v_scale: float | None = None,
) -> Result:
    """q is (Sq, H, D), and `custom_mask` (Sq, Sk)."""
    check_backend(backend)
    k, v = tokens_first(k, v, kv_layout)
    layout: kiln.Options = {}
    if packed_custom_mask is not None:
        ends = torch.arange(2, dtype=torch.int32, device=q.device) * packed_custom_mask.numel()
        layout = {"mask_bits": packed_custom_mask.flatten(), "mask_offsets": ends}
    elif custom_mask is not None:
        layout = {"mask": as_bools(custom_mask).reshape(len(q), len(k))}
    variant = Variant(
        causal,
        pos_encoding_mode,
        window_left,
        logits_soft_cap,
        sm_scale,
        rope_scale,
        rope_theta,
        optional_dtype("o_dtype", o_dtype),
    )
    run = Run(scale_q, _times(scale_k, k_scale), _times(scale_v, v_scale), return_lse=return_lse)
    if kv_cache_sf is not None:
        of_keys, of_values = tokens_first(*kv_cache_sf, kv_layout)
        run = run._replace(cache_scales=(of_keys[None], of_values[None]))
    return attend((q[None], k[None], v[None]), layout, variant, run)


single_prefill_with_kv_cache_return_lse = partial(single_prefill_with_kv_cache, return_lse=True)


def _times(scale: Scale, factor: float | None) -> Scale:
    return scale if factor is None else factor if scale is None else scale * factor


class BatchPrefillWithRaggedKVCacheWrapper(Wrapper):
    def __init__(
        self,
        float_workspace_buffer: Tensor,
        kv_layout: Layout = "NHD",
        use_cuda_graph: bool = False,
        qo_indptr_buf: Tensor | None = None,
        kv_indptr_buf: Tensor | None = None,
        custom_mask_buf: Tensor | None = None,
        mask_indptr_buf: Tensor | None = None,
        backend: str = "auto",
        jit_args: object = None,
        jit_kwargs: object = None,
    ) -> None:
        refuse(jit_args=jit_args, jit_kwargs=jit_kwargs)
        buffers = {
            "qo_indptr_buf": qo_indptr_buf,
            "kv_indptr_buf": kv_indptr_buf,
            "custom_mask_buf": custom_mask_buf,
            "mask_indptr_buf": mask_indptr_buf,
        }
        super().__init__(float_workspace_buffer, kv_layout, use_cuda_graph, buffers, backend)

    def plan(
        self,
        qo_indptr: Tensor,
        kv_indptr: Tensor,
        num_qo_heads: int,
        num_kv_heads: int,
        head_dim_qk: int,
        head_dim_vo: int | None = None,
        custom_mask: Tensor | None = None,
        packed_custom_mask: Tensor | None = None,
        causal: bool = False,
        pos_encoding_mode: str = "NONE",
        use_fp16_qk_reduction: bool = False,
        window_left: int = -1,
        logits_soft_cap: float | None = None,
        sm_scale: float | None = None,
        rope_scale: float | None = None,
        rope_theta: float | None = None,
        q_data_type: Dtype = "float16",
        kv_data_type: Dtype | None = None,
        o_data_type: Dtype | None = None,
        non_blocking: bool = True,
        prefix_len_ptr: Tensor | None = None,
        token_pos_in_items_ptr: Tensor | None = None,
        token_pos_in_items_len: int = 0,
        max_item_len_ptr: Tensor | None = None,
        *,
        seq_lens: Tensor | None = None,
        seq_lens_q: Tensor | None = None,
        max_token_per_sequence: int | None = None,
        max_sequence_kv: int | None = None,
        fixed_split_size: int | None = None,
        disable_split_kv: bool = False,
    ) -> None:
        variant = Variant(
            causal,
            pos_encoding_mode,
            window_left,
            logits_soft_cap,
            sm_scale,
            rope_scale,
            rope_theta,
            optional_dtype("o_data_type", o_data_type),
        )
        layout = self._queries(qo_indptr, "qo_indptr_buf", seq_lens_q)
        layout["cu_seqlens_k"] = self._keep("kv_indptr", kv_indptr, "kv_indptr_buf")
        check_lengths(seq_lens, kv_indptr.diff())
        layout |= self._mask(custom_mask, packed_custom_mask, qo_indptr.diff(), kv_indptr.diff())
        layout |= items(prefix_len_ptr, token_pos_in_items_ptr, token_pos_in_items_len, self.device)
        layout |= invariance(fixed_split_size, disable_split_kv, 1)
        ends = (
            (num_qo_heads, head_dim_qk),
            (num_kv_heads, head_dim_qk),
            (num_kv_heads, head_dim_vo or head_dim_qk),
        )
        self._plan = Plan(layout, variant, ends, dtypes_of(q_data_type, kv_data_type))

    def run(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        *scales: Scale,
        q_scale: Scale = None,
        k_scale: Scale = None,
        v_scale: Scale = None,
        out: Tensor | None = None,
        lse: Tensor | None = None,
        return_lse: bool = False,
        enable_pdl: bool | None = None,
        o_scale: float | None = None,
        kv_cache_sf: Cache | None = None,
    ) -> Result:
        """`o_scale` multiplies the output, as `v_scale` does."""
        run = Run(q_scale, k_scale, v_scale, out, lse, return_lse).scaled_by(scales)
        run = run._replace(v_scale=_times(run.v_scale, o_scale))
        if kv_cache_sf is not None:
            pair = kv_cache_sf.unbind(1) if isinstance(kv_cache_sf, Tensor) else kv_cache_sf
            run = run._replace(cache_scales=tokens_first(pair[0], pair[1], self._kv_layout))
        # Of the wrappers, only this one widens the result of queries in fp8 unasked.
        widens = q.element_size() == 1 and out is None and not self._planned().variant.out_dtype
        inputs = q, *tokens_first(k, v, self._kv_layout)
        return self._run(inputs, run, out_dtype=torch.bfloat16 if widens else None)

    def forward(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        causal: bool = False,
        pos_encoding_mode: str = "NONE",
        use_fp16_qk_reduction: bool = False,
        window_left: int = -1,
        logits_soft_cap: float | None = None,
        sm_scale: float | None = None,
        rope_scale: float | None = None,
        rope_theta: float | None = None,
        *,
        return_lse: bool = False,
    ) -> Result:
        """As `run`, but these options replace the plan's."""
        self._vary(
            Variant(
                causal,
                pos_encoding_mode,
                window_left,
                logits_soft_cap,
                sm_scale,
                rope_scale,
                rope_theta,
            )
        )
        return self.run(q, k, v, return_lse=return_lse)

    begin_forward = plan
    run_return_lse = with_lse(run)
    forward_return_lse = with_lse(forward)


class BatchPrefillWithPagedKVCacheWrapper(Wrapper):
    def __init__(
        self,
        float_workspace_buffer: Tensor,
        kv_layout: Layout = "NHD",
        use_cuda_graph: bool = False,
        qo_indptr_buf: Tensor | None = None,
        paged_kv_indptr_buf: Tensor | None = None,
        paged_kv_indices_buf: Tensor | None = None,
        paged_kv_last_page_len_buf: Tensor | None = None,
        custom_mask_buf: Tensor | None = None,
        mask_indptr_buf: Tensor | None = None,
        backend: str = "auto",
        jit_args: object = None,
        jit_kwargs: object = None,
    ) -> None:
        refuse(jit_args=jit_args, jit_kwargs=jit_kwargs)
        buffers = {
            "qo_indptr_buf": qo_indptr_buf,
            "paged_kv_indptr_buf": paged_kv_indptr_buf,
            "paged_kv_indices_buf": paged_kv_indices_buf,
            "paged_kv_last_page_len_buf": paged_kv_last_page_len_buf,
            "custom_mask_buf": custom_mask_buf,
            "mask_indptr_buf": mask_indptr_buf,
        }
        super().__init__(float_workspace_buffer, kv_layout, use_cuda_graph, buffers, backend)

    def plan(
        self,
        qo_indptr: Tensor,
        paged_kv_indptr: Tensor,
        paged_kv_indices: Tensor,
        paged_kv_last_page_len: Tensor,
        num_qo_heads: int,
        num_kv_heads: int,
        head_dim_qk: int,
        page_size: int,
        head_dim_vo: int | None = None,
        custom_mask: Tensor | None = None,
        packed_custom_mask: Tensor | None = None,
        causal: bool = False,
        pos_encoding_mode: str = "NONE",
        use_fp16_qk_reduction: bool = False,
        sm_scale: float | None = None,
        window_left: int = -1,
        logits_soft_cap: float | None = None,
        rope_scale: float | None = None,
        rope_theta: float | None = None,
        q_data_type: Dtype = "float16",
        kv_data_type: Dtype | None = None,
        o_data_type: Dtype | None = None,
        non_blocking: bool = True,
        prefix_len_ptr: Tensor | None = None,
        token_pos_in_items_ptr: Tensor | None = None,
        token_pos_in_items_len: int = 0,
        max_item_len_ptr: Tensor | None = None,
        *,
        seq_lens: Tensor | None = None,
        seq_lens_q: Tensor | None = None,
        block_tables: Tensor | None = None,
        max_token_per_sequence: int | None = None,
        max_sequence_kv: int | None = None,
        fixed_split_size: int | None = None,
        disable_split_kv: bool = False,
    ) -> None:
        variant = Variant(
            causal,
            pos_encoding_mode,
            window_left,
            logits_soft_cap,
            sm_scale,
            rope_scale,
            rope_theta,
            optional_dtype("o_data_type", o_data_type),
        )
        layout = self._queries(qo_indptr, "qo_indptr_buf", seq_lens_q)
        pages = paged_kv_indptr, paged_kv_indices, paged_kv_last_page_len
        layout |= self._pages(*pages, "buf")
        check_pages(seq_lens, block_tables, pages, page_size)
        if custom_mask is not None or packed_custom_mask is not None:
            keys = get_seq_lens(paged_kv_indptr.cpu(), paged_kv_last_page_len.cpu(), page_size)
            layout |= self._mask(custom_mask, packed_custom_mask, qo_indptr.diff(), keys)
        layout |= items(prefix_len_ptr, token_pos_in_items_ptr, token_pos_in_items_len, self.device)
        layout |= invariance(fixed_split_size, disable_split_kv, page_size)
        page = page_size, num_kv_heads
        ends = (
            (num_qo_heads, head_dim_qk),
            (*page, head_dim_qk),
            (*page, head_dim_vo or head_dim_qk),
        )
        self._plan = Plan(layout, variant, ends, dtypes_of(q_data_type, kv_data_type))

    def run(
        self,
        q: Tensor,
        paged_kv_cache: Cache,
        *scales: Scale,
        q_scale: Scale = None,
        k_scale: Scale = None,
        v_scale: Scale = None,
        out: Tensor | None = None,
        lse: Tensor | None = None,
        return_lse: bool = False,
        enable_pdl: bool | None = None,
        window_left: int | None = None,
        sinks: Tensor | None = None,
        skip_softmax_threshold_scale_factor: float | None = None,
        kv_cache_sf: Cache | None = None,
    ) -> Result:
        run = Run(q_scale, k_scale, v_scale, out, lse, return_lse, sinks).scaled_by(scales)
        return self._run_on_pages(q, paged_kv_cache, kv_cache_sf, run, window_left=window_left)

    def forward(
        self,
        q: Tensor,
        paged_kv_cache: Cache,
        causal: bool = False,
        pos_encoding_mode: str = "NONE",
        use_fp16_qk_reduction: bool = False,
        k_scale: Scale = None,
        v_scale: Scale = None,
        window_left: int = -1,
        logits_soft_cap: float | None = None,
        sm_scale: float | None = None,
        rope_scale: float | None = None,
        rope_theta: float | None = None,
        *,
        return_lse: bool = False,
    ) -> Result:
        """As `run`, but these options replace the plan's."""
        self._vary(
            Variant(
                causal,
                pos_encoding_mode,
                window_left,
                logits_soft_cap,
                sm_scale,
                rope_scale,
                rope_theta,
            )
        )
        return self.run(q, paged_kv_cache, k_scale=k_scale, v_scale=v_scale, return_lse=return_lse)

    begin_forward = plan
    run_return_lse = with_lse(run)
    forward_return_lse = with_lse(forward)
