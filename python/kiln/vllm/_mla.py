"""vLLM's multi-head latent attention.

The cache holds a latent and a rotary part for each token. There are two ways to attend to them:

- As MQA, on the cache itself, with queries that vLLM has projected to the latent's width.
- As MHA, on keys and values that are projected from it. That takes about a third of the
  arithmetic for each query, so it is for prompts.

vLLM gives the start of a batch to `forward_mqa`, and the rest to `forward_mha`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.v1.attention.backend import AttentionCGSupport, CommonAttentionMetadata, MLAAttentionImpl

import kiln
from kiln._attention.options import Options
from kiln._engines.layer import Layer
from kiln._engines.step import Step, store
from kiln.vllm._common import FP8_CACHES, Builder, faults, layer_options, paged
from kiln.vllm._prompts import FEW_QUERIES, Prompts, first_prompt


@dataclass
class KilnMLAMetadata:
    num_actual_tokens: int
    num_decodes: int
    num_decode_tokens: int
    num_prefills: int
    decode: Step
    prompts: Prompts | None
    prefill: None = None  # What vLLM's own back ends for prompts would read.
    shardq: None = None  # And its context parallelism.


class KilnMLAMetadataBuilder(Builder):
    _cudagraph_support = AttentionCGSupport.UNIFORM_BATCH
    reorder_batch_threshold = FEW_QUERIES
    piece_keys: int

    def kinds_of(self, layer: Any) -> Iterable[dict[str, Any]]:
        impl: KilnMLAImpl = layer.impl
        # vLLM sets memory aside for projecting so many keys. Joining their parts doubles it.
        self.piece_keys = layer.chunked_prefill_workspace_size // 2
        dtype = self.vllm_config.model_config.dtype
        cached = {"kv_dtype": impl.fp8 or self.kv_cache_spec.dtype, "key_layouts": ["block_table"]}
        yield from impl.mqa.kinds(shares=False, dtype=dtype, causal=True, qv=True, **cached)
        for causal in [] if envs.VLLM_BATCH_INVARIANT else [True, False]:
            yield from impl.mha.kinds(
                shares=False, dtype=dtype, causal=causal, key_layouts=["packed"]
            )

    def build(
        self,
        common_prefix_len: int,
        common_attn_metadata: CommonAttentionMetadata,
        fast_build: bool = False,
    ) -> KilnMLAMetadata:
        faults.begin_step(self.device)
        common = common_attn_metadata
        requests, tokens = common.num_reqs, common.num_actual_tokens
        # Which way a request takes would depend on its place in the batch.
        first = requests if envs.VLLM_BATCH_INVARIANT else first_prompt(common)
        batch, prompts, decode_tokens = paged(common, first), None, tokens
        if first < requests:
            prompts = Prompts(common, first, self.kv_cache_spec.block_size, self.piece_keys)
            starts = common.query_start_loc_cpu[: first + 1]
            decode_tokens = int(starts[-1])
            batch["max_seqlen_q"] = max(starts.diff().tolist(), default=1)
        step = Step(faults, batch, shares=False)
        return KilnMLAMetadata(tokens, first, decode_tokens, requests - first, step, prompts)


class KilnMLAImpl(MLAAttentionImpl):
    supports_dcp = supports_pcp = False

    def __init__(
        self,
        *,
        num_heads: int,
        head_size: int,
        scale: float,
        kv_cache_dtype: str,
        kv_lora_rank: int,
        qk_nope_head_dim: int,
        qk_rope_head_dim: int,
        v_head_dim: int,
        kv_b_proj: torch.nn.Module,
        **others: Any,
    ) -> None:
        for name in "alibi_slopes", "logits_soft_cap", "sinks", "sliding_window":
            if others.get(name) is not None:
                raise NotImplementedError(f"Kiln's back end does not support {name} with MLA")
        self.num_heads, self.head_size, self.scale = num_heads, head_size, scale
        self.fp8, self.kv_b_proj = FP8_CACHES.get(kv_cache_dtype), kv_b_proj
        self.stored = kv_lora_rank, qk_rope_head_dim
        self.projected = qk_nope_head_dim, v_head_dim
        options, head_dim = layer_options(scale), qk_nope_head_dim + qk_rope_head_dim
        self.mqa = Layer(num_heads, 1, qk_rope_head_dim, kv_lora_rank, options)
        self.mha = Layer(num_heads, num_heads, head_dim, v_head_dim, options)

    def do_kv_cache_update(
        self,
        kv_c_normed: Tensor,
        k_pe: Tensor,
        kv_cache: Tensor,
        slot_mapping: Tensor | None,
        kv_cache_dtype: str,
        k_scale: Tensor,
        skip_scale: bool = False,
    ) -> None:
        if slot_mapping is not None and kv_cache.numel():
            self._write(kv_c_normed, k_pe, kv_cache, slot_mapping.flatten(), k_scale)

    def forward_mqa(
        self, q: tuple[Tensor, Tensor], cache: Tensor, attn_metadata: KilnMLAMetadata, layer: Any
    ) -> tuple[Tensor, None]:
        q_latent, q_rotary = q
        rotary, latent, more = self._keys_of(cache, layer._k_scale, len(q_latent))
        out, more["qv"] = q_latent.new_empty(q_latent.shape), q_latent
        attn_metadata.decode.attend(self.mqa, q_rotary, rotary, latent, out, **more)
        return out, None

    def forward_mha(
        self,
        q: Tensor,
        kv_c_normed: Tensor,
        k_pe: Tensor,
        cache: Tensor,
        attn_metadata: KilnMLAMetadata,
        k_scale: Tensor,
        output: Tensor,
        output_scale: Tensor | None = None,
    ) -> None:
        prompts = attn_metadata.prompts
        assert prompts is not None
        assert output_scale is None  # vLLM gives one only if the metadata has a `prefill`.
        out = output.view(-1, self.num_heads, self.mha.value_dim)
        own = self._project(kv_c_normed, k_pe)
        if not prompts.pieces:
            faults.call(kiln.attention, q, *own, out=out, **prompts.own | self.mha.options)
            return

        merged, lse = self._attend(q, *own, prompts.own)
        for piece in prompts.pieces:
            rows = piece.gather(cache).to(q.dtype)
            latent, rotary = (rows * k_scale if self.fp8 else rows).split(self.stored, dim=-1)
            past = self._project(latent.contiguous(), rotary[:, None])
            part, part_lse = self._attend(q, *past, piece.batch)
            into = out if piece is prompts.pieces[-1] else None
            merged, lse = kiln.merge([merged, part], [lse, part_lse], out=into)

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, batch: Options) -> tuple[Tensor, Tensor]:
        options = batch | self.mha.options
        out, lse = faults.call(kiln.attention, q, k, v, return_lse=True, **options)
        return out, lse

    def _project(self, latent: Tensor, rotary: Tensor) -> tuple[Tensor, Tensor]:
        """Each head's keys and values. All heads have the same rotary part."""
        both = self.kv_b_proj(latent)[0].view(-1, self.num_heads, sum(self.projected))
        plain, values = both.split(self.projected, dim=-1)
        return torch.cat([plain, rotary.expand(-1, self.num_heads, -1)], dim=-1), values

    def _write(
        self, latent: Tensor, rotary: Tensor, cache: Tensor, slots: Tensor, scale: Tensor
    ) -> None:
        caches, descales = self._parts_of(cache), self._descales(scale)
        store(faults, rotary, latent[:, None], caches, slots, **descales)

    def _keys_of(
        self, cache: Tensor, scale: Tensor, queries: int
    ) -> tuple[Tensor, Tensor, Options]:
        """k, v and the options with which so many queries read them."""
        return *self._parts_of(cache), self._descales(scale)

    def _parts_of(self, cache: Tensor) -> tuple[Tensor, Tensor]:
        """The rotary part as keys and the latent as values, of (pages, page size, both)."""
        pages = (cache.view(self.fp8) if self.fp8 else cache).unsqueeze(2)
        latent, rotary = pages.split_with_sizes(self.stored, dim=-1)
        return rotary, latent

    def _descales(self, scale: Tensor) -> Options:
        return {"k_descale": scale, "v_descale": scale} if self.fp8 else {}
