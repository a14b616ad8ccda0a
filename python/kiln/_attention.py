from collections.abc import Mapping
from functools import wraps
from typing import Any, Literal, Unpack, overload

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from kiln import _backward, _dispatched, _native
from kiln._autograd import run_with_autograd
from kiln._dispatch import are_plain, is_watched
from kiln._forward import run_forward
from kiln._mods import expand_mods
from kiln._options import Options
from kiln._precision import narrow
from kiln._problem import Problem
from kiln._repeat import repeat, run_and_remember
from kiln._tensors import autocast, expect_tensor

_NEVER_REPEATED = frozenset(["dropout", "dropout_seed", "precision"])


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    return_lse: Literal[False] = False,
    return_stats: Literal[False] = False,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor: ...


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    return_lse: Literal[True],
    return_stats: Literal[False] = False,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> tuple[Tensor, Tensor]: ...


@overload
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    return_lse: bool = False,
    return_stats: bool = False,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor | tuple[Tensor, ...]: ...


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    return_lse: bool = False,
    return_stats: bool = False,
    out: Tensor | None = None,
    **options: Unpack[Options],
) -> Tensor | tuple[Tensor, ...]:
    """softmax(scale * q @ k.T) @ v for each head, on the tensors' device and its current stream.

    The first call with a set of options compiles a kernel, or finds it in the cache. q, k and v are
    copied only to change their `precision`, or under autocast. A query that sees no key gives
    zeros, and an lse of -inf. Gradients reach q, k, v, bias, sinks and what `score_mod` captures,
    from the result and from lse.

    Args:
        q: (B, Sq, H, D), or (T, H, D) if packed; float8_e4m3fn, float16, bfloat16 or float32.
        k: (B, Sk, Hk, D), (T, Hk, D) if packed, or (pages, page size, Hk, D). Hk divides H.
            It has q's dtype, or beside one of 16 bits either kind of fp8.
        v: As k, but Dv wide.
        return_lse: Also returns the natural log-sum-exp of the scores, as float32 (B, H, Sq), or
            (H, T) if packed.
        return_stats: Also returns, after that and shaped as it, each query's highest score and its
            sum of exp(score - highest).
        out: Where to write the result: as q, but Dv wide. It may not overlap an input.
        options: `kiln.Options` describes them.
            Which keys are seen: causal, window, leading_keys, chunk, top_left, query_offset,
            key_offset, mask, mask_bits, mask_offsets.
            The weights: scale, softcap, alibi_slopes, bias, sinks, dropout, dropout_seed.
            Your own: score_mod, mask_mod, block_mask.
            Layouts: cu_seqlens_q, cu_seqlens_k, seqused_q, seqused_k, min_seqlen_q, block_table,
            page_indptr, page_indices, last_page_len, kv_layout.
            fp8: precision, q_descale, k_descale, v_descale, descale_block, out_dtype, out_scale.
            Serving: qv, cache_batch_idx, cache_leftpad, cp_world_size, cp_rank, cp_seqused_k,
            split, split_keys, batch_invariant, max_seqlen_q.
            Others: pack_gqa, deterministic.
    """
    if torch._C._is_any_autocast_enabled() and out is None:
        q, k, v = autocast(q), autocast(k), autocast(v)
        if "qv" in options:
            options["qv"] = autocast(options["qv"])
    given: Mapping[str, Any] = options
    if "score_mod" in options or "mask_mod" in options or "block_mask" in options:
        given = expand_mods(expect_tensor("q", q), expect_tensor("k", k), options)
    call = q, k, v, given, out, bool(return_lse), bool(return_stats)
    results = None if is_watched() else _bypass(*call)
    if results is None:
        results = _dispatched.forward(*call)
    return results[0] if len(results) == 1 else tuple(results)


def _bypass(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    given: Mapping[str, Any],
    out: Tensor | None,
    lse: bool,
    stats: bool,
) -> list[Tensor] | None:
    """As `run_forward`, but None if a tensor needs the dispatcher."""
    records = torch.is_grad_enabled() and torch._C._any_requires_grad(q, k, v, out, **given)
    may_repeat = not records and _NEVER_REPEATED.isdisjoint(given)
    results = repeat(q, k, v, given, out, lse, stats) if may_repeat else None
    if results is None:
        if not are_plain((q, k, v, out, *given.values())):
            return None
        problem = Problem(q, k, v, given)
        problem.settle_seed(may_draw=True)
        if records:
            return run_with_autograd(problem, out, lse, stats)
        if may_repeat:
            results = run_and_remember(problem, [q, k, v], given, out, lse, stats)
        else:
            narrow(problem)
            results = run_forward(problem, out, lse, stats)
    if out is not None:
        increment_version(out)  # So that autograd notices if it had saved the old contents.
    return results


@wraps(_backward.attention_backward)
def attention_backward(
    out_gradient: Tensor, q: Tensor, k: Tensor, v: Tensor, out: Tensor, lse: Tensor, **named: Any
) -> _backward.Gradients:
    named = expand_mods(q, k, named)
    if is_watched() or not are_plain((out_gradient, q, k, v, out, lse, *named.values())):
        tensors = {"q": q, "k": k, "v": v, "out": out, "lse": lse, "out_gradient": out_gradient}
        return _dispatched.backward(tensors, **named)
    return _backward.attention_backward(out_gradient, q, k, v, out, lse, **named)


def check(device: torch.device | str | int | None = None) -> None:
    """Raises ValueError, once, if attention on a GPU has found a bad offset, length or page id.

    It waits for nothing, so call it after `torch.cuda.synchronize()`. The next attention call on
    that device would raise the same error. On the CPU, the call at fault raises it itself.

    Args:
        device: By default, every GPU.
    """
    if device is None:
        for index in range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0):
            _native.check(index)
    elif (chosen := torch.device(device)).type == "cuda":
        _native.check(torch.cuda.current_device() if chosen.index is None else chosen.index)
