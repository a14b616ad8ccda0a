"""The attention functions of vLLM's fork."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor

import kiln
from kiln._spelling import Spelling
from kiln._torch.no_backward import no_backward
from kiln._torch.tensors import expect_tensor
from kiln.compat._arguments import attend_as_given, masking, refuse, splitting, window_sides
from kiln.compat.flash_attn._conventions import lse_from_kiln
from kiln.compat.flash_attn_interface import get_scheduler_metadata

__all__ = [
    "compile_flash_attn_varlen_func_from_specs",
    "fa_version_unsupported_reason",
    "flash_attn_varlen_func",
    "get_scheduler_metadata",
    "is_fa_version_supported",
]

_NAMES = {
    "scale": "softmax_scale",
    "window": "window_size",
    "dropout": "dropout_p",
    "qv": "q_v",
    "causal_sequences": "dynamic_causal",
    "sinks": "s_aux",
    "cp_seqused_k": "cp_tot_seqused_k",
}


def is_fa_version_supported(fa_version: int, device: object = None) -> bool:
    return fa_version in (2, 3)


def fa_version_unsupported_reason(fa_version: int, device: object = None) -> str | None:
    return None if is_fa_version_supported(fa_version) else f"expected 2 or 3, got {fa_version!r}"


@no_backward("vllm_flash_attn")
def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    max_seqlen_q: int,
    cu_seqlens_q: Tensor,
    max_seqlen_k: int,
    cu_seqlens_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    q_v: Tensor | None = None,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Iterable[int] | None = None,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
    return_softmax_lse: bool = False,
    out: Tensor | None = None,
    scheduler_metadata: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    num_splits: int = 0,
    fa_version: int = 2,
    s_aux: Tensor | None = None,
    cp_world_size: int = 1,
    cp_rank: int = 0,
    cp_tot_seqused_k: Tensor | None = None,
    *,
    dynamic_causal: Tensor | None = None,
    output_scale: Tensor | None = None,
    mask_mod: object = None,
    aux_tensors: object = None,
) -> Tensor | tuple[Tensor, Tensor]:
    """`fa_version` only chooses whose conventions the lse follows."""
    if reason := fa_version_unsupported_reason(fa_version):
        raise ValueError(f"fa_version: {reason}")
    refuse(output_scale=output_scale, mask_mod=mask_mod, aux_tensors=aux_tensors)  # Version 4's.
    if (cu_seqlens_k is None) == (seqused_k is None):
        raise ValueError("give either cu_seqlens_k or seqused_k")
    if block_table is not None and seqused_k is None:
        raise ValueError("block_table needs seqused_k")
    if return_attn_probs:
        raise NotImplementedError("return_attn_probs is not supported; see return_softmax_lse")

    if softmax_scale is None and q_v is not None:  # Unlike FlashAttention 3, it counts only q.
        softmax_scale = expect_tensor("q", q).shape[-1] ** -0.5

    sides = (-1, -1) if window_size is None else window_sides(window_size, 2)
    options = masking(causal, *sides) | splitting(num_splits)
    options |= {
        "cu_seqlens_q": cu_seqlens_q,
        "cu_seqlens_k": cu_seqlens_k,
        "seqused_k": seqused_k,
        "block_table": block_table,
        "max_seqlen_q": max_seqlen_q,
        "qv": q_v,
        "dropout": dropout_p,
        "scale": softmax_scale,
        "softcap": softcap,
        "alibi_slopes": alibi_slopes,
        "sinks": s_aux,
    }
    # vLLM passes its descales whatever the dtype. They belong only to tensors in fp8.
    options |= {
        "q_descale": q_descale if _is_fp8(q) else None,
        "k_descale": k_descale if _is_fp8(k) else None,
        "v_descale": v_descale if _is_fp8(v) else None,
    }
    is_placed = options["causal"] or any(x is not None for x in (*_reach(options), dynamic_causal))
    if cp_world_size != 1 and is_placed:
        options |= {
            "cp_world_size": cp_world_size,
            "cp_rank": cp_rank,
            "cp_seqused_k": cp_tot_seqused_k,
        }
    if dynamic_causal is not None:
        options["causal"] = expect_tensor("dynamic_causal", dynamic_causal).bool()

    with Spelling(_NAMES):
        if not return_softmax_lse:
            return cast("Tensor", attend_as_given(q, k, v, out=out, **options))
        out, lse = attend_as_given(q, k, v, out=out, return_lse=True, **options)
    return out, lse_from_kiln(lse, k, max_seqlen_k, options) if fa_version == 2 else lse


def compile_flash_attn_varlen_func_from_specs(
    *,
    q_shape: tuple[int, ...],
    k_shape: tuple[int, ...],
    v_shape: tuple[int, ...],
    q_dtype: torch.dtype,
    causal: bool = False,
    window_size: Iterable[int] | None = None,
    dropout_p: float = 0.0,
    num_splits: int = 0,
    **hints: object,
) -> None:
    """Compiles the kernels for packed prompts with such heads, at any lengths."""
    layer = {"heads": q_shape[-2], "kv_heads": k_shape[-2], "head_dim": q_shape[-1]}
    layer["value_dim"] = v_shape[-1]
    sides = (-1, -1) if window_size is None else window_sides(window_size, 2)
    options = masking(causal, *sides) | splitting(num_splits) | {"dropout": dropout_p}
    kiln.warm(
        [{**layer, **options}],
        dtype=q_dtype,
        query_layouts=["packed"],
        key_layouts=["packed"],
        rotaries=(),
    )


def _is_fp8(x: object) -> bool:
    return isinstance(x, Tensor) and x.element_size() == 1


def _reach(options: kiln.Options) -> tuple[object, ...]:
    """The options, other than `causal`, that depend on where keys are."""
    return *(options["window"] or ()), options["alibi_slopes"]
