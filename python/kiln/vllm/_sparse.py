"""MLA over the keys that an indexer picks, as in DeepSeek-V3.2.

The indexer is vLLM's, and leaves each query's positions in a buffer. Every query runs as MQA.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from vllm.v1.attention.backend import AttentionCGSupport, CommonAttentionMetadata

from kiln._attention.options import Options
from kiln._engines.latent import LatentRows
from kiln._engines.step import Step, store
from kiln.vllm._common import Builder, faults, paged
from kiln.vllm._mla import KilnMLAImpl, KilnMLAMetadata

SCALED_CACHE = "fp8_ds_mla"


class KilnSparseMetadataBuilder(Builder):
    _cudagraph_support = AttentionCGSupport.ALWAYS

    def kinds_of(self, layer: Any) -> Iterable[dict[str, Any]]:
        impl: KilnSparseImpl = layer.impl
        dtype = self.vllm_config.model_config.dtype
        cached = {"kv_dtype": impl.fp8 or self.kv_cache_spec.dtype, "key_layouts": ["block_table"]}
        if impl.is_scaled:
            cached |= {"kv_dtype": torch.float8_e4m3fn, "wide_keys": True, "latent_descales": True}
        return impl.mqa.kinds(
            shares=False, dtype=dtype, causal=True, qv=True, key_indices=True, **cached
        )

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: CommonAttentionMetadata,
        fast_build: bool = False,
    ) -> KilnMLAMetadata:
        faults.begin_step(self.device)
        requests, tokens = common_attn_metadata.num_reqs, common_attn_metadata.num_actual_tokens
        step = Step(faults, paged(common_attn_metadata, requests), shares=False)
        return KilnMLAMetadata(tokens, requests, tokens, 0, step, None)


class KilnSparseImpl(KilnMLAImpl):
    is_sparse = True
    supports_dense_mha_prefill = False

    def __init__(
        self,
        *,
        kv_cache_dtype: str,
        indexer: Any,
        topk_indices_buffer: Tensor,
        **others: Any,
    ) -> None:
        """A layer with no indexer of its own takes the picks of the layer before."""
        super().__init__(kv_cache_dtype=kv_cache_dtype, **others)
        self.is_scaled = kv_cache_dtype == SCALED_CACHE
        self.topk_indices_buffer = indexer.topk_indices_buffer if indexer else topk_indices_buffer

    def record_logical_topk_ready(self) -> None:
        """The picks are read on the stream that writes them, so no event is needed."""

    def _write(
        self, latent: Tensor, rotary: Tensor, cache: Tensor, slots: Tensor, scale: Tensor
    ) -> None:
        if not self.is_scaled:
            super()._write(latent, rotary, cache, slots, scale)
            return
        rows = LatentRows.of(cache)
        store(faults, rotary, None, (rows.rotary.unsqueeze(2), None), slots)
        parts = rows.descales.shape[-1], -1  # Each is written as a head would be.
        new, kept = (x.unflatten(-1, parts) for x in (latent, rows.latent))
        store(faults, new, None, (kept, None), slots, token_descales=True, k_descale=rows.descales)

    def _keys_of(
        self, cache: Tensor, scale: Tensor, queries: int
    ) -> tuple[Tensor, Tensor, Options]:
        picks = Options(key_indices=self.topk_indices_buffer[:queries, None])
        if self.is_scaled:
            rows = LatentRows.of(cache.unsqueeze(2))
            return rows.rotary, rows.latent, rows.options() | picks
        rotary, latent, descales = super()._keys_of(cache, scale, queries)
        return rotary, latent, descales | picks
