"""The fp8 functions of flash_attn's ROCm Triton back end.

Inputs, results and gradients are wider floats; only the products are in fp8.
"""

from collections.abc import Iterable

from torch import Tensor

import kiln
from kiln._spelling import Spelling
from kiln.compat._arguments import refuse, unstack, varlen
from kiln.compat.flash_attn.flash_attn_interface import Longest, Result, _attend, _options


def flash_attn_fp8_func(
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
    descale_q: None = None,
    descale_k: None = None,
    descale_v: None = None,
    descale_do: None = None,
) -> Result:
    """As `flash_attn_func`."""
    refuse(descale_q=descale_q, descale_k=descale_k, descale_v=descale_v, descale_do=descale_do)
    options = _options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _in_fp8((q, k, v), None, options, deterministic, return_attn_probs)


def flash_attn_qkvpacked_fp8_func(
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
    """As `flash_attn_qkvpacked_func`."""
    q, k, v = unstack("qkv", qkv, 3)
    options = _options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    return _in_fp8((q, k, v), None, options, deterministic, return_attn_probs)


def flash_attn_varlen_fp8_func(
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
    block_table: None = None,
) -> Result:
    """As `flash_attn_varlen_func`."""
    refuse(block_table=block_table)
    options = _options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    options |= varlen(cu_seqlens_q, cu_seqlens_k)
    longest = max_seqlen_q, max_seqlen_k
    return _in_fp8((q, k, v), longest, options, deterministic, return_attn_probs)


def flash_attn_varlen_qkvpacked_fp8_func(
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
    """As `flash_attn_varlen_qkvpacked_func`."""
    q, k, v = unstack("qkv", qkv, 3)
    options = _options(dropout_p, softmax_scale, causal, window_size, softcap, alibi_slopes)
    with Spelling({"cu_seqlens_q": "cu_seqlens"}):
        options |= varlen(cu_seqlens, cu_seqlens)
        longest = max_seqlen, max_seqlen
        return _in_fp8((q, k, v), longest, options, deterministic, return_attn_probs)


def _in_fp8(
    inputs: tuple[Tensor, Tensor, Tensor],
    longest: Longest,
    options: kiln.Options,
    deterministic: bool,
    return_attn_probs: bool,
) -> Result:
    if isinstance(inputs[0], Tensor) and inputs[0].element_size() == 1:
        raise ValueError(f"q: this quantises wider floats itself, and takes no {inputs[0].dtype}")
    return _attend(
        inputs, longest, options | {"precision": "fp8"}, deterministic, return_attn_probs
    )
