"""SGLang's attention layers in Kiln's terms, and what Kiln refuses of them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sglang.srt.layers.radix_attention import AttentionType, RadixAttention
from sglang.srt.mem_cache.kv.alloc.id_space import IdSpaceKind
from sglang.srt.runtime_context import get_exec

from kiln._attention.options import Options
from kiln._engines.layer import INVARIANT, Layer


@dataclass(frozen=True)
class Reach:
    """How far back a layer sees: so many keys, or to the start of a chunk of so many."""

    keys: int
    is_chunk: bool


@dataclass
class Described:
    layer: Layer
    has_sinks: bool
    reach: Reach | None
    is_in_window_pool: bool
    is_latent: bool
    """MLA on its cache."""
    is_projected: bool
    """MLA on keys that the model has projected from a prompt's own latents."""


def refuse(asked: Mapping[str, object]) -> None:
    for name, is_asked in asked.items():
        if is_asked:
            raise NotImplementedError(f"Kiln's back end does not support {name}")


def describe_layers(runner: Any) -> Iterator[tuple[RadixAttention, Described]]:
    for owner in runner.model.modules():
        for module in owner.children():
            if isinstance(module, RadixAttention):
                # Sinks come only with each call, but their kernels are needed before.
                has_sinks = any("sink" in name for name, _ in owner.named_parameters(recurse=False))
                yield module, _describe(module, has_sinks, runner)


def _describe(module: RadixAttention, has_sinks: bool, runner: Any) -> Described:
    refuse(
        {
            "is_cross_attention": module.is_cross_attention,
            "logit_capping_method": module.logit_capping_method != "tanh",
            "out_dtype": module.out_dtype,
            "pos_encoding_mode": module.pos_encoding_mode != "NONE",
            "window_anchor_at_start": module.window_anchor_at_start,
            "xai_temperature_len": module.xai_temperature_len > 0,
        }
    )
    options = Options(scale=module.scaling, causal=module.attn_type == AttentionType.DECODER)
    if get_exec().deterministic.enable_deterministic_inference:
        options |= INVARIANT
    if module.logit_cap:
        options["softcap"] = module.logit_cap
    reach = None
    if (window := module.sliding_window_size) >= 0:  # It leaves out the query's own key.
        options["window"], reach = (window, window), Reach(window, is_chunk=False)
    if module.use_irope and (chunk := runner.attention_chunk_size):
        options["chunk"], reach = chunk, Reach(chunk, is_chunk=True)

    router, config = runner.token_to_kv_pool.layer_router, runner.model_config
    is_in_window_pool = router.plays(module.layer_id, IdSpaceKind.SLIDING_WINDOW)
    refuse({"a layer with no window in the windows' pool": is_in_window_pool and not reach})
    head_dim, value_dim = module.qk_head_dim, module.v_head_dim
    is_mla = runner.use_mla_backend
    is_latent = is_mla and head_dim == config.kv_lora_rank + config.qk_rope_head_dim
    if is_latent:
        head_dim -= value_dim
    layer = Layer(module.tp_q_head_num, module.tp_k_head_num, head_dim, value_dim, options)
    return Described(
        layer, has_sinks, reach, is_in_window_pool, is_latent, is_mla and not is_latent
    )
