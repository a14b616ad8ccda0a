"""FlashAttention 2's functions, and the entries beneath them that ring attention libraries call."""

from collections.abc import Iterable

import torch
from torch import Tensor

import kiln
from kiln._spelling import Spelling
from kiln.compat._arguments import (
    attention,
    masking,
    refuse,
    seed_for,
    splitting,
    unstack,
    varlen,
    window_sides,
)
from kiln.compat.flash_attn._conventions import block_width, lse_from_kiln, lse_to_kiln, s_dmask
from kiln.compat.flash_attn._kvcache import (
    flash_attn_with_kvcache as flash_attn_with_kvcache,  # noqa: PLC0414 - it lives here upstream.
)

Result = Tensor | tuple[Tensor, Tensor, Tensor]  # out, or (out, lse, S_dmask)
Longest = tuple[int, int] | None  # Of packed queries and keys.

USE_TRITON_ROCM = False

_NAMES = {
    "dropout": "dropout_p",
    "dropout_seed": "rng_state",
    "scale": "softmax_scale",
    "window": "window_size",
    "out_gradient": "dout",
    "lse": "softmax_lse",
    "q_gradient": "dq",
    "k_gradient": "dk",
    "v_gradient": "dv",
}


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Iterable[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Result:
    """q, k and v are (batch, tokens, heads, head size)."""
    options = _options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _attend((q, k, v), None, options, deterministic, return_attn_probs)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Iterable[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Result:
    """kv is (batch, tokens, 2, kv heads, head size)."""
    k, v = unstack("kv", kv, 2)
    options = _options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _attend((q, k, v), None, options, deterministic, return_attn_probs)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Iterable[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Result:
    """qkv is (batch, tokens, 3, heads, head size)."""
    q, k, v = unstack("qkv", qkv, 3)
    options = _options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _attend((q, k, v), None, options, deterministic, return_attn_probs)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Iterable[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Result:
    """q, k and v are (tokens, heads, head size), or k and v (pages, page, kv heads, head size)."""
    options = _options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    options |= varlen(cu_seqlens_q, cu_seqlens_k, block_table, max_seqlen_q)
    longest = max_seqlen_q, max_seqlen_k
    return _attend((q, k, v), longest, options, deterministic, return_attn_probs)


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Iterable[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Result:
    """kv is (tokens, 2, kv heads, head size)."""
    k, v = unstack("kv", kv, 2)
    options = _options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    options |= varlen(cu_seqlens_q, cu_seqlens_k, max_seqlen_q=max_seqlen_q)
    longest = max_seqlen_q, max_seqlen_k
    return _attend((q, k, v), longest, options, deterministic, return_attn_probs)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Iterable[int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Result:
    """qkv is (tokens, 3, heads, head size)."""
    q, k, v = unstack("qkv", qkv, 3)
    options = _options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    with Spelling({"cu_seqlens_q": "cu_seqlens"}):
        options |= varlen(cu_seqlens, cu_seqlens, max_seqlen_q=max_seqlen)
        longest = max_seqlen, max_seqlen
        return _attend((q, k, v), longest, options, deterministic, return_attn_probs)


# Callers read these signatures with `inspect`, so they take no decorators.


def _flash_attn_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float,
    softmax_scale: float | None,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    return_softmax: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """(out, lse, S_dmask, rng_state)"""
    window_size = window_size_left, window_size_right
    options = _options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _forward((q, k, v), None, options, return_softmax)


def _flash_attn_varlen_forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float | None,
    causal: bool,
    window_size_left: int = -1,
    window_size_right: int = -1,
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    return_softmax: bool = False,
    block_table: Tensor | None = None,
    leftpad_k: Tensor | None = None,
    seqused_k: Tensor | None = None,
    zero_tensors: bool = False,  # Kiln always writes every element.
    num_splits: int = 0,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """(out, lse, S_dmask, rng_state)"""
    refuse(leftpad_k=leftpad_k)
    window_size = window_size_left, window_size_right
    options = _options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    options |= varlen(cu_seqlens_q, cu_seqlens_k, block_table, max_seqlen_q) | splitting(num_splits)
    if seqused_k is not None:
        options["seqused_k"] = seqused_k
    return _forward((q, k, v), (max_seqlen_q, max_seqlen_k), options, return_softmax)


def _flash_attn_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    dropout_p: float,
    softmax_scale: float | None,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
) -> Tensor:
    """Fills dq, dk and dv, and returns the sum of out * dout for each row, shaped as the lse."""
    window_size = window_size_left, window_size_right
    options = _options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    options["deterministic"] = bool(deterministic)
    return _backward(dout, (q, k, v), out, softmax_lse, (dq, dk, dv), None, options, rng_state)


def _flash_attn_varlen_backward(
    dout: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    softmax_lse: Tensor,
    dq: Tensor | None,
    dk: Tensor | None,
    dv: Tensor | None,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float,
    softmax_scale: float | None,
    causal: bool,
    window_size_left: int,
    window_size_right: int,
    softcap: float,
    alibi_slopes: Tensor | None,
    deterministic: bool,
    rng_state: Tensor | None = None,
    zero_tensors: bool = False,
) -> Tensor:
    """As `_flash_attn_backward`."""
    window_size = window_size_left, window_size_right
    options = _options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    options |= varlen(cu_seqlens_q, cu_seqlens_k)
    options["deterministic"] = bool(deterministic)
    longest = max_seqlen_q, max_seqlen_k
    return _backward(dout, (q, k, v), out, softmax_lse, (dq, dk, dv), longest, options, rng_state)


_wrapped_flash_attn_forward = _flash_attn_forward
_wrapped_flash_attn_varlen_forward = _flash_attn_varlen_forward
_wrapped_flash_attn_backward = _flash_attn_backward
_wrapped_flash_attn_varlen_backward = _flash_attn_varlen_backward


def _get_block_size_n(device: object, head_dim: int, is_dropout: bool, is_causal: bool) -> int:
    """How many keys share one running maximum in S_dmask."""
    return block_width(head_dim, is_dropout)


def _options(
    dropout_p: float,
    softmax_scale: float | None,
    causal: bool,
    window_size: Iterable[int],
    softcap: float,
    alibi_slopes: Tensor | None,
) -> kiln.Options:
    return masking(causal, *window_sides(window_size, 2)) | {
        "dropout": dropout_p,
        "scale": softmax_scale,
        "softcap": softcap,
        "alibi_slopes": alibi_slopes,
    }


def _attend(
    inputs: tuple[Tensor, Tensor, Tensor],
    longest: Longest,
    options: kiln.Options,
    deterministic: bool,
    return_attn_probs: bool,
) -> Result:
    options["deterministic"] = bool(deterministic)
    if return_attn_probs:
        return _forward(inputs, longest, options, return_softmax=True)[:3]
    with Spelling(_NAMES):
        out: Tensor = attention(*inputs, **options)
    return out


def _forward(
    inputs: tuple[Tensor, Tensor, Tensor],
    longest: Longest,
    options: kiln.Options,
    return_softmax: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    q, k, _ = inputs
    return_softmax = return_softmax and bool(options["dropout"])
    if return_softmax and "block_table" in options:
        raise NotImplementedError("block_table cannot be combined with returning S_dmask")
    seed = options["dropout_seed"] = seed_for(q, options["dropout"])
    with Spelling(_NAMES):
        out, lse = attention(*inputs, return_lse=True, **options)

    queries, keys = map(int, longest or (q.shape[1], k.shape[1]))
    weights = q.new_empty(0)
    if return_softmax:
        with torch.no_grad():
            weights = s_dmask(inputs, out, lse, (queries, keys), options)
    rng_state = q.new_zeros(2, dtype=torch.int64) if seed is None else seed.repeat(2)
    return out, lse_from_kiln(lse, k, keys, options), weights, rng_state


def _backward(
    dout: Tensor,
    inputs: tuple[Tensor, Tensor, Tensor],
    out: Tensor,
    softmax_lse: Tensor,
    gradients: tuple[Tensor | None, Tensor | None, Tensor | None],
    longest: Longest,
    options: kiln.Options,
    rng_state: Tensor | None,
) -> Tensor:
    if options["dropout"]:
        if rng_state is None:
            raise ValueError("rng_state must be the forward call's, since dropout_p is not zero")
        options["dropout_seed"] = rng_state[:1]
    k, (dq, dk, dv) = inputs[1], gradients
    with torch.no_grad(), Spelling(_NAMES):
        lse = lse_to_kiln(softmax_lse, k, k.shape[1] if longest is None else longest[1], options)
        return kiln.attention_backward(
            dout, *inputs, out, lse, q_gradient=dq, k_gradient=dk, v_gradient=dv, **options
        ).delta
