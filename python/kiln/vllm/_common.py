"""What vLLM's usual attention and its MLA have in common."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from vllm import envs
from vllm.config import VllmConfig, get_current_vllm_config
from vllm.platforms import current_platform
from vllm.v1.attention.backend import AttentionMetadataBuilder, CommonAttentionMetadata
from vllm.v1.kv_cache_interface import AttentionSpec

from kiln._attention.options import Options
from kiln._engines.faults import Faults
from kiln._engines.layer import INVARIANT, warm
from kiln.vllm import logger

FP8_CACHES = {
    **dict.fromkeys(["fp8", "fp8_e4m3"], current_platform.fp8_dtype()),
    "fp8_e5m2": torch.float8_e5m2,
}

faults = Faults(
    logger,
    {
        "block_table": "block_table_tensor",
        "cu_seqlens_k": "query_start_loc",
        "cu_seqlens_q": "query_start_loc",
        "seqused_k": "seq_lens",
        "sequence": "request",
    },
)


def layer_options(scale: float) -> Options:
    """Those of any layer. Refuses the features that vLLM does not ask a back end about."""
    config = get_current_vllm_config()
    parallel = config.parallel_config
    refused = {
        "decode_context_parallel_size": parallel.decode_context_parallel_size > 1,
        "prefill_context_parallel_size": parallel.prefill_context_parallel_size > 1,
        "rswa_window": config.model_config.rswa_window,
    }
    for name, is_asked in refused.items():
        if is_asked:
            raise NotImplementedError(f"Kiln's back end does not support {name}")
    options = Options(scale=float(scale))
    return options | INVARIANT if envs.VLLM_BATCH_INVARIANT else options


def paged(common: CommonAttentionMetadata, requests: int) -> Options:
    """The first so many requests, in vLLM's own buffers, which it fills before a graph's replay."""
    causal = common.causal
    if isinstance(causal, Tensor):  # Of an integer, the lowest byte. A copy would go stale.
        causal = causal[:requests].view(torch.bool)[:: causal.itemsize]
    return {
        "cu_seqlens_q": common.query_start_loc[: requests + 1],
        "seqused_k": common.seq_lens[:requests],
        "block_table": common.block_table_tensor[:requests],
        "max_seqlen_q": common.max_query_len,
        "causal": causal,
    }


class Builder(AttentionMetadataBuilder):
    """vLLM makes one for each group of layers, before it captures any graph. So it warms them."""

    def __init__(
        self,
        kv_cache_spec: AttentionSpec,
        layer_names: list[str],
        vllm_config: VllmConfig,
        device: torch.device,
    ) -> None:
        super().__init__(kv_cache_spec, layer_names, vllm_config, device)
        self.shares = bool(vllm_config.cache_config.enable_prefix_caching)
        layers = [vllm_config.compilation_config.static_forward_context[x] for x in layer_names]
        warm(
            (kind for layer in layers for kind in self.kinds_of(layer)),
            logger,
            device=device,
            page_sizes=[kv_cache_spec.block_size],
        )

    def kinds_of(self, layer: Any) -> Iterable[dict[str, Any]]:
        """Each kind of call that one of vLLM's layers may make, as `kiln.warm` takes it."""
        raise NotImplementedError
