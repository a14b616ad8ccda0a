"""Block-sparse attention. Each row of blocks is a request, and its blocks are its pages."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from kiln.compat.flashinfer._call import Dtype, Result, Scale
from kiln.compat.flashinfer.prefill import BatchPrefillWithPagedKVCacheWrapper


class _Blocks:
    def __init__(self, float_workspace_buffer: Tensor, backend: str = "auto") -> None:
        self._rows = BatchPrefillWithPagedKVCacheWrapper(float_workspace_buffer, backend=backend)
        self.reset_workspace_buffer = self._rows.reset_workspace_buffer
        self.end_forward = self._rows.end_forward

    def _pages(self, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        size = self._rows._planned().ends[1][0]
        if len(tensors[0]) % size:
            raise ValueError(f"k: its {len(tensors[0])} keys do not fill blocks of {size}")
        k, v = (x.unflatten(0, (-1, size)) for x in tensors)
        return k, v


class BlockSparseAttentionWrapper(_Blocks):
    """The same blocks of R queries by C keys for all heads, as SciPy's BSR format lists them."""

    def plan(
        self,
        indptr: Tensor,
        indices: Tensor,
        M: int,
        N: int,
        R: int,
        C: int,
        num_qo_heads: int,
        num_kv_heads: int,
        head_dim: int,
        mask: Tensor | None = None,
        packed_mask: Tensor | None = None,
        causal: bool = False,
        *,
        o_data_type: Dtype = "float16",
        **more: Any,
    ) -> None:
        """`mask` is (blocks, R, C). `more` are as for paged prefill."""
        starts = (torch.arange(len(indptr)) * R).clamp(max=M)
        if mask is not None:
            counts = indptr.diff().tolist(), starts.diff().tolist()
            rows = zip(mask[indptr[0] : indptr[-1]].split(counts[0]), counts[1], strict=True)
            mask = torch.cat([blocks[:, :used].transpose(0, 1).flatten() for blocks, used in rows])
        pages = indptr, indices, torch.full_like(indptr[1:], C)
        sizes = num_qo_heads, num_kv_heads, head_dim, C
        more |= {"custom_mask": mask, "packed_custom_mask": packed_mask, "causal": causal}
        self._rows.plan(starts, *pages, *sizes, o_data_type=o_data_type, **more)

    def run(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        scale_q: Scale = None,
        scale_k: Scale = None,
        scale_v: Scale = None,
        out: Tensor | None = None,
        lse: Tensor | None = None,
        return_lse: bool = False,
        enable_pdl: bool | None = None,
    ) -> Result:
        """q is (M, H, D), and k and v are (N, Hk, D)."""
        scales = scale_q, scale_k, scale_v
        cache = self._pages(k, v)
        return self._rows.run(q, cache, *scales, out=out, lse=lse, return_lse=return_lse)

    begin_forward = plan


class VariableBlockSparseAttentionWrapper(_Blocks):
    """Each KV head has its own blocks, of any sizes. So the heads are put end to end."""

    def plan(
        self,
        block_mask_map: Tensor,
        block_row_sz: Tensor,
        block_col_sz: Tensor,
        num_qo_heads: int,
        num_kv_heads: int,
        head_dim: int,
        causal: bool = False,
        **more: Any,
    ) -> None:
        """The map is (Hk, rows, columns), and the sizes are (Hk, rows) and (Hk, columns)."""
        shown, widths = block_mask_map.bool(), block_col_sz[:, None].expand_as(block_mask_map)
        firsts = _offsets(block_col_sz)[:-1].view_as(block_col_sz)[:, None].expand_as(widths)
        counts = widths[shown]
        keys = (firsts[shown] - _offsets(counts)[:-1]).repeat_interleave(counts)
        keys += torch.arange(len(keys), device=keys.device)
        indptr = _offsets((widths * shown).sum(-1))
        pages = indptr, keys, torch.ones_like(indptr[1:])
        sizes = num_qo_heads // num_kv_heads, 1, head_dim, 1
        self._rows.plan(_offsets(block_row_sz), *pages, *sizes, causal=causal, **more)

    def run(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        out: Tensor | None = None,
        lse: Tensor | None = None,
        return_lse: bool = False,
        enable_pdl: bool | None = None,
    ) -> Result:
        """All are (heads, tokens, D), and the lse is (H, Sq).

        As in the original, `out` and `lse` receive the results as (Hk * Sq, H / Hk, ...).
        """
        rows = q.unflatten(0, (len(k), -1)).transpose(1, 2).flatten(0, 1)
        cache = self._pages(*(x.flatten(0, 1)[:, None] for x in (k, v)))
        results = self._rows.run(rows, cache, out=out, lse=lse, return_lse=return_lse)

        def by_head(x: Tensor) -> Tensor:
            return torch.unflatten(x, 0, (len(k), -1)).transpose(1, 2).flatten(0, 1).contiguous()

        if isinstance(results, Tensor):
            return by_head(results)
        return by_head(results[0]), by_head(results[1])


def _offsets(sizes: Tensor) -> Tensor:
    return pad(sizes.flatten().cumsum(0), (1, 0))
