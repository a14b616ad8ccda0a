"""Multi-head latent attention, on its compressed cache."""

import math

import torch
from torch import Tensor

import kiln
from kiln._spelling import Spelling
from kiln.compat._arguments import refuse
from kiln.compat.flashinfer._call import Dtype, Result, Run, Variant
from kiln.compat.flashinfer._wrapper import Plan, Wrapper, dtypes_of

_NAMES = {
    "q": "q_pe",
    "qv": "q_nope",
    "k": "kpe_cache",
    "v": "ckv_cache",
    "seqused_k": "kv_len_arr",
}


class BatchMLAPagedAttentionWrapper(Wrapper):
    def __init__(
        self,
        float_workspace_buffer: Tensor,
        use_cuda_graph: bool = False,
        qo_indptr: Tensor | None = None,
        kv_indptr: Tensor | None = None,
        kv_indices: Tensor | None = None,
        kv_len_arr: Tensor | None = None,
        backend: str = "auto",
    ) -> None:
        buffers = {
            "qo_indptr": qo_indptr,
            "kv_indptr": kv_indptr,
            "kv_indices": kv_indices,
            "kv_len_arr": kv_len_arr,
        }
        super().__init__(float_workspace_buffer, "NHD", use_cuda_graph, buffers, backend)

    def plan(
        self,
        qo_indptr: Tensor,
        kv_indptr: Tensor,
        kv_indices: Tensor,
        kv_len_arr: Tensor,
        num_heads: int,
        head_dim_ckv: int,
        head_dim_kpe: int,
        page_size: int,
        causal: bool,
        sm_scale: float,
        q_data_type: Dtype,
        kv_data_type: Dtype,
        use_profiler: bool = False,
    ) -> None:
        refuse(use_profiler=use_profiler or None)
        layout = self._queries(qo_indptr, "qo_indptr")
        layout |= self._counted_pages(kv_indptr, kv_indices, kv_len_arr)
        ends = (num_heads, head_dim_kpe), (page_size, 1, head_dim_kpe), (page_size, 1, head_dim_ckv)
        if head_dim_kpe == 0:
            ends = (num_heads, head_dim_ckv), ends[2], ends[2]
        variant = Variant(causal, sm_scale=sm_scale)
        self._plan = Plan(layout, variant, ends, dtypes_of(q_data_type, kv_data_type))

    def run(
        self,
        q_nope: Tensor,
        q_pe: Tensor,
        ckv_cache: Tensor,
        kpe_cache: Tensor,
        out: Tensor | None = None,
        lse: Tensor | None = None,
        return_lse: bool = False,
        *,
        return_lse_base_on_e: bool = False,
        ckv_scale: float | None = None,
        kpe_scale: float | None = None,
        ckv_scale_arr: Tensor | None = None,
    ) -> Result:
        """The queries are (T, H, ...), and the caches (pages, page size, ...)."""
        refuse(ckv_scale_arr=ckv_scale_arr)
        more: kiln.Options = {"qv": q_nope}
        dtype, cached, _ = self._planned().dtypes
        is_fp8 = cached.itemsize == 1
        if q_nope.dtype != dtype:
            raise ValueError(f"q_nope.dtype: the plan is for {dtype}, but got {q_nope.dtype}")
        if is_fp8 and None in (ckv_scale, kpe_scale):
            raise ValueError("ckv_scale and kpe_scale are required, since the cache is in fp8")
        for name, scale in ("ckv_scale", ckv_scale), ("kpe_scale", kpe_scale):
            if scale is not None and not (is_fp8 and 0 < scale < math.inf):
                raise ValueError(f"{name}: an fp8 cache needs a positive one, and others take none")
        if ckv_scale is not None and kpe_scale is not None:
            more["k_descale"] = q_pe.new_full((), kpe_scale, dtype=torch.float32)
            more["v_descale"] = q_pe.new_full((), ckv_scale, dtype=torch.float32)
        run = Run(out=out, lse=lse, return_lse=return_lse)
        run = run._replace(lse_unit=1.0) if return_lse_base_on_e else run
        latent = ckv_cache[:, :, None]
        if q_pe.shape[-1] == 0:  # With no rotary part, it is plain attention on the latent.
            with Spelling(_NAMES | {"q": "q_nope", "k": "ckv_cache"}):
                descales: kiln.Options = {"k_descale": more.get("v_descale"), "qv": None}
                return self._run((q_nope, latent, latent), run, more | descales)
        with Spelling(_NAMES):
            return self._run((q_pe, kpe_cache[:, :, None], latent), run, more)
