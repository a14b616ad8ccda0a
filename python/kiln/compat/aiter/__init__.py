"""The attention functions of AMD's `aiter` package.

`how_v3_bf16_cvt` and `num_splits` are tuning hints, for which Kiln has no use.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

import kiln
from kiln._spelling import Spelling
from kiln.compat._arguments import (
    attention,
    lengths_between,
    masking,
    seed_for,
    varlen,
    window_sides,
)
from kiln.compat.aiter import dtypes

__all__ = ["dtypes", "flash_attn_func", "flash_attn_varlen_func", "mha_batch_prefill_func"]

Result = Tensor | tuple[Tensor, ...]  # out alone, or followed by those of lse and randval asked for

_NAMES = {
    "dropout": "dropout_p",
    "scale": "softmax_scale",
    "softcap": "logits_soft_cap",
    "window": "window_size",
    "leading_keys": "window_size",
    "sinks": "sink_ptr",
    "page_indptr": "kv_indptr",
    "page_indices": "kv_page_indices",
    "last_page_len": "kv_last_page_lens",
}


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Iterable[int] | Tensor = (-1, -1, 0),
    bias: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = True,
    return_lse: bool = False,
    return_attn_probs: bool = False,
    how_v3_bf16_cvt: int = 1,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_kv: Tensor | None = None,
    sink_ptr: Tensor | None = None,
    num_splits: int = 0,
) -> Result:
    """q, k and v are (batch, tokens, heads, head size). Offsets only say how many are in use."""
    options = _options(dropout_p, softmax_scale, causal, window_size, bias, alibi_slopes, sink_ptr)
    if cu_seqlens_q is not None:
        options["seqused_q"] = lengths_between("cu_seqlens_q", cu_seqlens_q)
    if cu_seqlens_kv is not None:
        options["seqused_k"] = lengths_between("cu_seqlens_kv", cu_seqlens_kv)
    options["deterministic"] = bool(deterministic)
    return _attend((q, k, v), None, None, options, return_lse, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    min_seqlen_q: int = 0,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    logits_soft_cap: float = 0.0,
    causal: bool = False,
    window_size: Iterable[int] | Tensor = (-1, -1, 0),
    bias: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_lse: bool = False,
    return_attn_probs: bool = False,
    how_v3_bf16_cvt: int = 1,
    block_table: Tensor | None = None,
    out: Tensor | None = None,
    cu_seqlens_q_padded: Tensor | None = None,
    cu_seqlens_k_padded: Tensor | None = None,
    sink_ptr: Tensor | None = None,
) -> Result:
    """q, k and v are (tokens, heads, head size). Padded offsets say where sequences start."""
    options = _options(dropout_p, softmax_scale, causal, window_size, bias, alibi_slopes, sink_ptr)
    options |= varlen(cu_seqlens_q, cu_seqlens_k, block_table, max_seqlen_q)
    if cu_seqlens_q_padded is not None:
        options["cu_seqlens_q"] = cu_seqlens_q_padded
        options["seqused_q"] = lengths_between("cu_seqlens_q", cu_seqlens_q)
    if cu_seqlens_k_padded is not None:
        options["cu_seqlens_k"] = cu_seqlens_k_padded
        options["seqused_k"] = lengths_between("cu_seqlens_k", cu_seqlens_k)
    options["min_seqlen_q"], options["softcap"] = min_seqlen_q, logits_soft_cap
    options["deterministic"] = bool(deterministic)
    return _attend((q, k, v), out, max_seqlen_k, options, return_lse, return_attn_probs)


def mha_batch_prefill_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    kv_indptr: Tensor,
    kv_page_indices: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    logits_soft_cap: float = 0.0,
    causal: bool = False,
    window_size: Iterable[int] | Tensor = (-1, -1),
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_lse: bool = False,
    return_attn_probs: bool = False,
    out: Tensor | None = None,
    *,
    kv_last_page_lens: Tensor | None = None,
    sink_ptr: Tensor | None = None,
) -> Result:
    """k and v are (pages, page size, heads, head size), or pools of tokens without the second."""
    options = _options(dropout_p, softmax_scale, causal, window_size, None, alibi_slopes, sink_ptr)
    options |= {"cu_seqlens_q": cu_seqlens_q, "max_seqlen_q": max_seqlen_q}
    options |= {"page_indptr": kv_indptr, "page_indices": kv_page_indices}
    options |= {"last_page_len": kv_last_page_lens, "softcap": logits_soft_cap}
    k, v = (x[:, None] if x.ndim == 3 else x for x in (k, v))
    if kv_last_page_lens is None and k.shape[1] > 1:
        raise ValueError(
            "kv_last_page_lens: pages of several tokens need it, to say where keys end"
        )
    return _attend((q, k, v), out, max_seqlen_k, options, return_lse, return_attn_probs)


def _options(
    dropout_p: float,
    softmax_scale: float | None,
    causal: bool,
    window_size: Iterable[int] | Tensor,
    bias: Tensor | None,
    alibi_slopes: Tensor | None,
    sink_ptr: Tensor | None,
) -> kiln.Options:
    left, right, *leading = window_sides(window_size, 2, 3)
    return masking(causal, left, right) | {
        "leading_keys": leading[0] if leading and left >= 0 else 0,
        "dropout": dropout_p,
        "scale": softmax_scale,
        "bias": bias,
        "alibi_slopes": alibi_slopes,
        "sinks": sink_ptr,
    }


def _attend(
    inputs: tuple[Tensor, Tensor, Tensor],
    out: Tensor | None,
    longest_keys: int | None,
    options: kiln.Options,
    return_lse: bool,
    return_randval: bool,
) -> Result:
    q, k, _ = inputs
    seed = options["dropout_seed"] = seed_for(q, options["dropout"])
    with Spelling(_NAMES):
        result, lse = attention(*inputs, return_lse=True, out=out, **options)

    extras = [lse] if return_lse else []
    if return_randval and seed is None:
        extras.append(q.new_empty(0, dtype=torch.uint8))
    elif return_randval and seed is not None:
        keys = k.shape[1] if longest_keys is None else int(longest_keys)
        offsets = options.get("cu_seqlens_q")
        kept = kiln.dropout_mask(q, keys, options["dropout"] or 0.0, seed, cu_seqlens_q=offsets)
        extras.append((~kept).to(torch.uint8) * 255)  # Either side of the threshold, at any rate.
    return (result, *extras) if extras else result
