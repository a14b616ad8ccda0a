"""vLLM's decoder, encoder and cross attention."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.model_executor.layers.attention.prefill_prefix_lm_attention import (
    PrefillPrefixLMAttention,
)
from vllm.platforms import current_platform
from vllm.v1.attention.backend import AttentionCGSupport, AttentionImpl, CommonAttentionMetadata

from kiln._attention.options import Options
from kiln._engines.layer import Layer
from kiln._engines.step import Step, store
from kiln.vllm._common import FP8_CACHES, Builder, faults, layer_options, paged

_CACHELESS = "encoder", "encoder_only"


@dataclass
class KilnMetadata:
    num_actual_tokens: int
    slot_mapping: Tensor
    step: Step


class KilnMetadataBuilder(Builder):
    _cudagraph_support = AttentionCGSupport.ALWAYS
    supports_draft_decode_metadata_update = True
    has_cache: bool

    def kinds_of(self, layer: Any) -> Iterable[dict[str, Any]]:
        impl: KilnImpl = layer.impl
        self.has_cache = impl.has_cache
        kind = {
            "dtype": layer.dtype,
            "key_layouts": ["block_table" if impl.has_cache else "packed"],
        }
        if impl.has_cache and layer.kv_cache_dtype != "auto":
            kind["kv_dtype"] = impl.fp8 or layer.kv_cache_torch_dtype
        for mask in self._masks_of(layer):
            yield from impl.layer.kinds(shares=self.shares, **kind, **mask)

    def _masks_of(self, layer: Any) -> list[dict[str, bool]]:
        full, causal = {"causal": False}, {"causal": True}
        if layer.attn_type != "decoder" or isinstance(layer, PrefillPrefixLMAttention):
            return [full]
        if self.vllm_config.model_config.is_diffusion:
            return [causal, full, {"causal_sequences": True}]
        return [causal, full] if layer.impl.may_see_ahead else [causal]

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: CommonAttentionMetadata,
        fast_build: bool = False,
    ) -> KilnMetadata:
        faults.begin_step(self.device)
        common = common_attn_metadata
        if self.has_cache:
            step = Step(faults, paged(common, common.num_reqs), shares=self.shares)
        else:
            offsets, longest = common.query_start_loc, common.max_query_len
            batch = Options(cu_seqlens_q=offsets, cu_seqlens_k=offsets, max_seqlen_q=longest)
            step = Step(faults, batch, shares=False)
        return KilnMetadata(common.num_actual_tokens, common.slot_mapping, step)

    def update_draft_decode_metadata(self, metadata: KilnMetadata) -> None:
        """A step reads vLLM's own buffers, and plans whenever it runs."""


class KilnImpl(AttentionImpl):
    supports_dcp = False

    def __init__(
        self,
        num_heads: int,
        head_size: int,
        scale: float,
        num_kv_heads: int,
        alibi_slopes: list[float] | None,
        sliding_window: int | None,
        kv_cache_dtype: str,
        logits_soft_cap: float | None = None,
        attn_type: str = "decoder",
        kv_sharing_target_layer_name: str | None = None,
        sinks: Tensor | None = None,
    ) -> None:
        self.num_heads, self.num_kv_heads, self.head_size = num_heads, num_kv_heads, head_size
        self.scale, self.kv_cache_dtype = scale, kv_cache_dtype
        self.has_cache = attn_type not in _CACHELESS
        self.fp8 = FP8_CACHES.get(kv_cache_dtype) if self.has_cache else None
        config = get_current_vllm_config()  # A draft model has its own.
        self.may_see_ahead = config.attention_config.use_non_causal
        # This changes the graph that vLLM compiles, so its setting is in a config that vLLM hashes.
        narrows = config.additional_config.get("kiln_fp8_queries", current_platform.supports_fp8())
        # In fp8 a row's rounding depends on its neighbours in the tile.
        may_narrow = self.fp8 == FP8_CACHES["fp8"] and not envs.VLLM_BATCH_INVARIANT
        self.supports_quant_query_input = narrows and may_narrow

        options = layer_options(scale)
        if sliding_window is not None:  # A causal mask hides the right side.
            options["window"] = sliding_window - 1, sliding_window - 1
        if logits_soft_cap:
            options["softcap"] = logits_soft_cap
        if alibi_slopes is not None:
            options["alibi_slopes"] = torch.tensor(alibi_slopes, dtype=torch.float32)
        if sinks is not None:
            options["sinks"] = sinks
        self.layer = Layer(num_heads, num_kv_heads, head_size, head_size, options)
        self._cache: Tensor | None = None

    def do_kv_cache_update(
        self, layer: Any, key: Tensor, value: Tensor, kv_cache: Tensor, slot_mapping: Tensor
    ) -> None:
        if self.has_cache and kv_cache.numel():
            store(
                faults, key, value, self._halves_of(kv_cache), slot_mapping, **self._descales(layer)
            )

    def forward(
        self,
        layer: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        kv_cache: Tensor,
        attn_metadata: KilnMetadata | None,
        output: Tensor,
        output_scale: Tensor | None = None,
        output_block_scale: Tensor | None = None,
    ) -> Tensor:
        if output_scale is not None or output_block_scale is not None:
            raise NotImplementedError("Kiln's back end does not support output_scale")
        if attn_metadata is None:  # vLLM is measuring its memory.
            return output.zero_()
        if self.has_cache:
            key, value = self._halves_of(kv_cache)
        descales = self._descales(layer)
        if query.itemsize == 1:
            descales["q_descale"] = layer._q_scale
        # Padding lies in no request, so it gets zeros.
        attn_metadata.step.attend(self.layer, query, key, value, output, **descales)
        return output

    def _descales(self, layer: Any) -> Options:
        return {"k_descale": layer._k_scale, "v_descale": layer._v_scale} if self.fp8 else {}

    def _halves_of(self, cache: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and values in (pages, Hk, page size, 2 D). Views are slow to make."""
        if cache is not self._cache:
            pages = (cache.view(self.fp8) if self.fp8 else cache).transpose(1, 2)
            self._halves = pages[..., : self.head_size], pages[..., self.head_size :]
            self._cache = cache
        return self._halves
