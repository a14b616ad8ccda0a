"""Multi-head latent attention, on its compressed cache."""

from torch import Tensor

from kiln._spelling import Spelling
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
    ) -> None:
        layout = self._queries(qo_indptr, "qo_indptr") | {
            "page_indptr": self._keep("kv_indptr", kv_indptr, "kv_indptr"),
            "page_indices": self._keep("kv_indices", kv_indices, "kv_indices", may_be_shorter=True),
            "seqused_k": self._keep("kv_len_arr", kv_len_arr, "kv_len_arr"),
        }
        ends = (num_heads, head_dim_kpe), (page_size, 1, head_dim_kpe), (page_size, 1, head_dim_ckv)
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
    ) -> Result:
        """The queries are (T, H, ...), and the caches (pages, page size, ...)."""
        run = Run(out=out, lse=lse, return_lse=return_lse)
        run = run._replace(lse_unit=1.0) if return_lse_base_on_e else run
        with Spelling(_NAMES):
            return self._run((q_pe, kpe_cache[:, :, None], ckv_cache[:, :, None]), run, qv=q_nope)
