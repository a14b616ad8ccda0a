"""Decode: the same few queries for each request."""

from typing import Any

from torch import Tensor

from kiln.compat._arguments import refuse
from kiln.compat.flashinfer._call import Dtype, Result, Run, Scale, Variant, attend, optional_dtype
from kiln.compat.flashinfer._wrapper import (
    Plan,
    Wrapper,
    check_pages,
    dtypes_of,
    invariance,
    with_lse,
)
from kiln.compat.flashinfer.page import Cache, Layout, tokens_first


def single_decode_with_kv_cache(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    kv_layout: Layout = "NHD",
    pos_encoding_mode: str = "NONE",
    use_tensor_cores: bool = False,
    q_scale: Scale = None,
    k_scale: Scale = None,
    v_scale: Scale = None,
    window_left: int = -1,
    logits_soft_cap: float | None = None,
    sm_scale: float | None = None,
    rope_scale: float | None = None,
    rope_theta: float | None = None,
    return_lse: bool = False,
) -> Result:
    """q is (H, D)."""
    k, v = tokens_first(k, v, kv_layout)
    variant = Variant(
        True, pos_encoding_mode, window_left, logits_soft_cap, sm_scale, rope_scale, rope_theta
    )
    run = Run(q_scale, k_scale, v_scale, return_lse=return_lse)
    result = attend((q[None, None], k[None], v[None]), {"split": True}, variant, run)
    return result[0] if isinstance(result, Tensor) else (result[0][0], result[1][0])


class BatchDecodeWithPagedKVCacheWrapper(Wrapper):
    def __init__(
        self,
        float_workspace_buffer: Tensor,
        kv_layout: Layout = "NHD",
        use_cuda_graph: bool = False,
        use_tensor_cores: bool = False,
        paged_kv_indptr_buffer: Tensor | None = None,
        paged_kv_indices_buffer: Tensor | None = None,
        paged_kv_last_page_len_buffer: Tensor | None = None,
        backend: str = "auto",
        jit_args: object = None,
    ) -> None:
        refuse(jit_args=jit_args)
        buffers = {
            "paged_kv_indptr_buffer": paged_kv_indptr_buffer,
            "paged_kv_indices_buffer": paged_kv_indices_buffer,
            "paged_kv_last_page_len_buffer": paged_kv_last_page_len_buffer,
        }
        super().__init__(float_workspace_buffer, kv_layout, use_cuda_graph, buffers, backend)
        self.use_tensor_cores = use_tensor_cores
        self._batch, self._queries_each = 0, 1

    def plan(
        self,
        indptr: Tensor,
        indices: Tensor,
        last_page_len: Tensor,
        num_qo_heads: int,
        num_kv_heads: int,
        head_dim: int,
        page_size: int,
        pos_encoding_mode: str = "NONE",
        window_left: int = -1,
        logits_soft_cap: float | None = None,
        q_data_type: Dtype | None = "float16",
        kv_data_type: Dtype | None = None,
        o_data_type: Dtype | None = None,
        data_type: Dtype | None = None,
        sm_scale: float | None = None,
        rope_scale: float | None = None,
        rope_theta: float | None = None,
        non_blocking: bool = True,
        *,
        block_tables: Tensor | None = None,
        seq_lens: Tensor | None = None,
        fixed_split_size: int | None = None,
        disable_split_kv: bool = False,
        q_len_per_req: int = 1,
    ) -> None:
        """`data_type` stands in for the type of q, or of the cache, that is None."""
        variant = Variant(
            True,
            pos_encoding_mode,
            window_left,
            logits_soft_cap,
            sm_scale,
            rope_scale,
            rope_theta,
            optional_dtype("o_data_type", o_data_type),
        )
        layout = self._pages(indptr, indices, last_page_len, "buffer")
        check_pages(seq_lens, block_tables, (indptr, indices, last_page_len), page_size)
        layout |= invariance(fixed_split_size, disable_split_kv, page_size)
        page = page_size, num_kv_heads, head_dim
        dtypes = dtypes_of(q_data_type or data_type or "float16", kv_data_type or data_type)
        self._plan = Plan(layout, variant, ((num_qo_heads, head_dim), page, page), dtypes)
        self._batch, self._queries_each = len(last_page_len), q_len_per_req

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
        q_len_per_req: int | None = None,
        skip_softmax_threshold_scale_factor: float | None = None,
        kv_cache_sf: Cache | None = None,
    ) -> Result:
        """q is (B * q_len_per_req, H, D)."""
        self._planned()
        each = q_len_per_req or self._queries_each
        if len(q) != self._batch * each:
            raise ValueError(
                f"q: expected {self._batch * each} queries, for {self._batch} requests and a "
                f"q_len_per_req of {each}, but got {len(q)}"
            )
        q = q.unflatten(0, (self._batch, each))
        run = Run(q_scale, k_scale, v_scale, out, lse, return_lse, sinks).scaled_by(scales)
        return self._run_on_pages(q, paged_kv_cache, kv_cache_sf, run, window_left=window_left)

    def forward(
        self,
        q: Tensor,
        paged_kv_cache: Cache,
        pos_encoding_mode: str = "NONE",
        q_scale: Scale = None,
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
                True,
                pos_encoding_mode,
                window_left,
                logits_soft_cap,
                sm_scale,
                rope_scale,
                rope_theta,
            )
        )
        return self.run(
            q,
            paged_kv_cache,
            q_scale=q_scale,
            k_scale=k_scale,
            v_scale=v_scale,
            return_lse=return_lse,
        )

    begin_forward = plan
    run_return_lse = with_lse(run)
    forward_return_lse = with_lse(forward)


class CUDAGraphBatchDecodeWithPagedKVCacheWrapper(BatchDecodeWithPagedKVCacheWrapper):
    def __init__(
        self,
        workspace_buffer: Tensor,
        indptr_buffer: Tensor,
        indices_buffer: Tensor,
        last_page_len_buffer: Tensor,
        kv_layout: Layout = "NHD",
        use_tensor_cores: bool = False,
    ) -> None:
        buffers = indptr_buffer, indices_buffer, last_page_len_buffer
        super().__init__(workspace_buffer, kv_layout, True, use_tensor_cores, *buffers)


def fast_decode_plan(
    self: BatchDecodeWithPagedKVCacheWrapper,
    indptr: Tensor,
    indices: Tensor,
    last_page_len: Tensor,
    num_qo_heads: int,
    num_kv_heads: int,
    head_dim: int,
    page_size: int,
    pos_encoding_mode: str = "NONE",
    window_left: int = -1,
    logits_soft_cap: float | None = None,
    q_data_type: Dtype | None = None,
    kv_data_type: Dtype | None = None,
    *,
    global_override_indptr_cpu: Tensor | None = None,
    **more: Any,
) -> None:
    """As `plan`, but for a graph the caller has filled the wrapper's buffers itself."""
    kept: Any = self._buffers
    if kept is not None:
        requests = len(last_page_len)
        indptr, indices, last_page_len = kept.values()
        if len(last_page_len) != requests:
            raise ValueError(f"last_page_len: a graph's batch stays at {len(last_page_len)}")
    pages = indptr, indices, last_page_len
    sizes = num_qo_heads, num_kv_heads, head_dim, page_size
    variant: Any = pos_encoding_mode, window_left, logits_soft_cap, q_data_type, kv_data_type
    more.setdefault("o_data_type", self._plan.variant.out_dtype if self._plan else None)
    # Engines put this in place of the wrapper's own `plan`.
    BatchDecodeWithPagedKVCacheWrapper.plan(self, *pages, *sizes, *variant, **more)
