"""What Kiln tells vLLM that it can do. vLLM refuses anything else by name."""

from typing import ClassVar

import torch
from vllm.config import get_current_vllm_config_or_none
from vllm.v1.attention.backend import AttentionBackend, MultipleOf
from vllm.v1.attention.backends import utils

from kiln._engines.latent import TOKEN_BYTES
from kiln.vllm._attention import KilnImpl, KilnMetadataBuilder
from kiln.vllm._common import FP8_CACHES, Builder
from kiln.vllm._mla import KilnMLAImpl, KilnMLAMetadataBuilder
from kiln.vllm._sparse import SCALED_CACHE, KilnSparseImpl, KilnSparseMetadataBuilder


class _Backend(AttentionBackend):
    supported_dtypes: ClassVar = [torch.float16, torch.bfloat16, torch.float32]
    supported_kv_cache_dtypes: ClassVar = ["auto", "float16", "bfloat16", *FP8_CACHES]

    @staticmethod
    def get_name() -> str:
        return "KILN"

    @staticmethod
    def get_supported_kernel_block_sizes(kv_cache_spec: object = None) -> list[MultipleOf]:
        """Any size would work. But vLLM picks some itself, and those should divide a tile."""
        return [MultipleOf(16)]

    @classmethod
    def supports_batch_invariance(cls) -> bool:
        return True


class KilnBackend(_Backend):
    forward_includes_kv_cache_update = False

    @staticmethod
    def get_impl_cls() -> type[KilnImpl]:
        return KilnImpl

    @staticmethod
    def get_builder_cls() -> type[KilnMetadataBuilder]:
        return KilnMetadataBuilder

    @classmethod
    def supports_head_size(cls, head_size: int) -> bool:
        return head_size <= 512

    @classmethod
    def supports_attn_type(cls, attn_type: str) -> bool:
        return attn_type in ("decoder", "encoder", "encoder_only", "encoder_decoder")

    @classmethod
    def supports_sliding_window(cls) -> bool:
        return True

    @classmethod
    def supports_sink(cls) -> bool:
        return True

    @classmethod
    def supports_non_causal(cls) -> bool:
        return True

    @classmethod
    def supports_per_head_quant_scales(cls) -> bool:
        return True

    # Later releases than 0.26 lay out the cache themselves, and do not ask these two.

    @staticmethod
    def get_kv_cache_shape(
        num_blocks: int,
        block_size: int,
        num_kv_heads: int,
        head_size: int,
        cache_dtype_str: str = "",
    ) -> tuple[int, ...]:
        return num_blocks, num_kv_heads, block_size, 2 * head_size

    @staticmethod
    def get_kv_cache_stride_order(include_num_layers_dimension: bool = False) -> tuple[int, ...]:
        """FLASH_ATTN's, so that the two can exchange pages through a connector."""
        orders = {"NHD": ((0, 2, 1, 3), (1, 0, 3, 2, 4)), "HND": ((0, 1, 2, 3), (1, 2, 0, 3, 4))}
        return orders[utils.get_kv_cache_layout()][include_num_layers_dimension]


class KilnMLABackend(_Backend):
    @staticmethod
    def get_impl_cls() -> type[KilnMLAImpl]:
        return KilnMLAImpl

    @staticmethod
    def get_builder_cls() -> type[Builder]:
        return KilnMLAMetadataBuilder

    @classmethod
    def is_mla(cls) -> bool:
        return True

    @staticmethod
    def get_kv_cache_shape(
        num_blocks: int,
        block_size: int,
        num_kv_heads: int,
        head_size: int,
        cache_dtype_str: str = "",
    ) -> tuple[int, ...]:
        return num_blocks, block_size, TOKEN_BYTES if cache_dtype_str == SCALED_CACHE else head_size


class KilnSparseBackend(KilnMLABackend):
    supported_kv_cache_dtypes: ClassVar = [*_Backend.supported_kv_cache_dtypes, SCALED_CACHE]

    @staticmethod
    def get_impl_cls() -> type[KilnMLAImpl]:
        return KilnSparseImpl

    @staticmethod
    def get_builder_cls() -> type[Builder]:
        return KilnSparseMetadataBuilder

    @classmethod
    def is_sparse(cls) -> bool:
        return True


def __getattr__(name: str) -> type[_Backend]:
    """vLLM has one class for each name, and MLA needs its own. So `Chosen` follows the model."""
    if name != "Chosen":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    config = get_current_vllm_config_or_none()
    model = config and config.model_config
    if not model or not model.use_mla:
        return KilnBackend
    return KilnSparseBackend if hasattr(model.hf_text_config, "index_topk") else KilnMLABackend
