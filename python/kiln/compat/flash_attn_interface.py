"""The `flash_attn_interface` module of FlashAttention 3.

`sm_margin`, `max_seqlen_k` and `scheduler_metadata` are tuning hints, for which Kiln has no use.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

import kiln
from kiln._spelling import Spelling
from kiln._torch.no_backward import no_backward
from kiln.compat._arguments import attention, masking, splitting, unstack, window_sides
from kiln.compat._kvcache import NewTokens, extend

__all__ = [
    "flash_attn_combine",
    "flash_attn_func",
    "flash_attn_qkvpacked_func",
    "flash_attn_varlen_func",
    "flash_attn_with_kvcache",
    "get_scheduler_metadata",
]

Result = Tensor | tuple[Tensor, Tensor]  # out, or (out, lse)

_NAMES = {"scale": "softmax_scale", "window": "window_size", "chunk": "attention_chunk"}
_PAGES = {"block_table": "page_table"}
_CACHES = {"k": "k_cache", "v": "v_cache", "seqused_k": "cache_seqlens"}


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: Iterable[int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Result:
    """q, k and v are (batch, tokens, heads, head size)."""
    options = _options(softmax_scale, causal, window_size, attention_chunk, softcap, pack_gqa)
    options |= _descales(q_descale, k_descale, v_descale) | {"qv": qv}
    options |= _splitting(num_splits)
    return _attend(q, k, v, options, deterministic, return_attn_probs)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    softmax_scale: float | None = None,
    causal: bool = False,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: Iterable[int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    deterministic: bool = False,
    num_heads_q: int | None = None,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Result:
    """qkv is (batch, tokens, 3, H, D), or with `num_heads_q` (batch, tokens, H + 2 Hk, D)."""
    if num_heads_q is None or qkv.ndim == 5:
        q, k, v = unstack("qkv", qkv, 3)
    else:
        q, k, v = qkv[:, :, :num_heads_q], *qkv[:, :, num_heads_q:].chunk(2, dim=2)
    options = _options(softmax_scale, causal, window_size, attention_chunk, softcap, None)
    options |= _descales(q_descale, k_descale, v_descale)
    return _attend(q, k, v, options, deterministic, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    qv: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    window_size: Iterable[int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    deterministic: bool = False,
    sm_margin: int = 0,
    return_attn_probs: bool = False,
) -> Result:
    """q, k and v are (tokens, heads, head size)."""
    options = _options(softmax_scale, causal, window_size, attention_chunk, softcap, pack_gqa)
    options |= _descales(q_descale, k_descale, v_descale) | {"qv": qv}
    options |= _splitting(num_splits)
    options |= {
        "cu_seqlens_q": cu_seqlens_q,
        "cu_seqlens_k": cu_seqlens_k,
        "seqused_q": seqused_q,
        "seqused_k": seqused_k,
        "max_seqlen_q": max_seqlen_q,
    }
    return _attend(q, k, v, options, deterministic, return_attn_probs)


@no_backward("flash_attn_with_kvcache")
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    qv: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: Tensor | int | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    page_table: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    max_seqlen_q: int | None = None,
    rotary_seqlens: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Iterable[int] = (-1, -1),
    attention_chunk: int = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Tensor | None = None,
    num_splits: int = 0,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
    return_softmax_lse: bool = False,
) -> Result:
    """Writes k and v into the caches at `cache_seqlens`, which it leaves alone, and attends."""
    options = _options(softmax_scale, causal, window_size, attention_chunk, softcap, pack_gqa)
    options |= _descales(q_descale, k_descale, v_descale) | splitting(num_splits)
    options |= {
        "qv": qv,
        "cu_seqlens_q": cu_seqlens_q,
        "max_seqlen_q": max_seqlen_q,
        "block_table": page_table,
        "cache_batch_idx": cache_batch_idx,
        "cache_leftpad": cache_leftpad,
    }
    new = NewTokens(
        k, v, rotary_cos, rotary_sin, rotary_interleaved, cu_seqlens_k_new, rotary_seqlens
    )
    with Spelling(_PAGES):
        q = extend(q, (k_cache, v_cache), cache_seqlens, new, options)
        with Spelling(_CACHES):
            return _attend(q, k_cache, v_cache, options, False, return_softmax_lse)


@no_backward("flash_attn_combine")
def flash_attn_combine(
    out_partial: Tensor,
    lse_partial: Tensor,
    out: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    """The parts are (splits, batch, tokens, heads, ...), and the lse (batch, tokens, heads)."""
    with Spelling({"outs": "out_partial", "lses": "lse_partial"}):
        merged, lse = kiln.merge(out_partial, lse_partial.mT)
    return merged.to(out_dtype or merged.dtype) if out is None else out.copy_(merged), lse.mT


def _flash_attn_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    k_new: Tensor | None = None,
    v_new: Tensor | None = None,
    qv: Tensor | None = None,
    out_: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    cu_seqlens_k_new: Tensor | None = None,
    seqused_q: Tensor | None = None,
    seqused_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    page_table: Tensor | None = None,
    kv_batch_idx: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    seqlens_rotary: Tensor | None = None,
    q_descale: Tensor | None = None,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size_left: int = -1,
    window_size_right: int = -1,
    attention_chunk: int = 0,
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    scheduler_metadata: Tensor | None = None,
    num_splits: int = 1,
    pack_gqa: bool | None = None,
    sm_margin: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """out and the lse, and two empty tensors where the original has those of its splits."""
    window_size = window_size_left, window_size_right
    options = _options(softmax_scale, causal, window_size, attention_chunk, softcap, pack_gqa)
    options |= _descales(q_descale, k_descale, v_descale) | _splitting(num_splits)
    options |= {
        "qv": qv,
        "cu_seqlens_q": cu_seqlens_q,
        "cu_seqlens_k": cu_seqlens_k,
        "seqused_q": seqused_q,
        "max_seqlen_q": max_seqlen_q,
        "block_table": page_table,
        "cache_batch_idx": kv_batch_idx,
        "cache_leftpad": leftpad_k,
    }
    angles = rotary_cos, rotary_sin, rotary_interleaved
    with Spelling(_PAGES):
        new = NewTokens(k_new, v_new, *angles, cu_seqlens_k_new, seqlens_rotary)
        out, lse = _attend(extend(q, (k, v), seqused_k, new, options), k, v, options, False, True)
    return out if out_ is None else out_.copy_(out), lse, lse.new_empty(0), lse.new_empty(0)


def _flash_attn_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    sequed_q: Tensor | None = None,  # The original's spelling.
    sequed_k: Tensor | None = None,
    max_seqlen_q: int | None = None,
    max_seqlen_k: int | None = None,
    dq: Tensor | None = None,
    dk: Tensor | None = None,
    dv: Tensor | None = None,
    softmax_scale: float | None = None,
    is_causal: bool = False,
    window_size_left: int = -1,
    window_size_right: int = -1,
    softcap: float = 0.0,
    deterministic: bool = False,
    sm_margin: int = 0,
) -> Tensor:
    """Fills dq, dk and dv, and returns the sum of out * dout for each row, shaped as the lse."""
    window_size = window_size_left, window_size_right
    options = _options(softmax_scale, is_causal, window_size, 0, softcap, None)
    options |= {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    options |= {"seqused_q": sequed_q, "seqused_k": sequed_k, "deterministic": bool(deterministic)}
    with torch.no_grad(), Spelling(_NAMES):
        return kiln.attention_backward(
            dout, q, k, v, out, softmax_lse, q_gradient=dq, k_gradient=dk, v_gradient=dv, **options
        ).delta


def get_scheduler_metadata(
    batch_size: int,
    max_seqlen_q: int,
    max_seqlen_k: int,
    num_heads_q: int,
    num_heads_kv: int,
    headdim: int,
    cache_seqlens: Tensor,
    *hints: object,
    **named_hints: object,
) -> Tensor:
    """It holds nothing, since each call schedules itself on the device."""
    return cache_seqlens.new_empty(0, dtype=torch.int32)


def _splitting(num_splits: int) -> kiln.Options:
    """Where 1 is the default, it asks for nothing more than no split."""
    return {"split": False} if num_splits == 1 else splitting(num_splits)


def _descales(q: Tensor | None, k: Tensor | None, v: Tensor | None) -> kiln.Options:
    return {"q_descale": q, "k_descale": k, "v_descale": v}


def _options(
    softmax_scale: float | None,
    causal: bool,
    window_size: Iterable[int],
    attention_chunk: int,
    softcap: float,
    pack_gqa: bool | None,
) -> kiln.Options:
    return masking(causal, *window_sides(window_size, 2)) | {
        "scale": softmax_scale,
        "chunk": attention_chunk,
        "softcap": softcap,
        "pack_gqa": pack_gqa,
    }


def _attend(
    q: Tensor, k: Tensor, v: Tensor, options: kiln.Options, deterministic: bool, return_lse: bool
) -> Result:
    options["deterministic"] = bool(deterministic)
    with Spelling(_NAMES):
        if not return_lse:
            alone: Tensor = attention(q, k, v, **options)
            return alone
        out, lse = attention(q, k, v, return_lse=True, **options)
    return out, lse if k.numel() else torch.full_like(lse, math.inf)
