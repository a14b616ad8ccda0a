from typing import Literal, Unpack, overload

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd.graph import increment_version

from kiln import _native
from kiln._attention import flops
from kiln._attention.arguments import arguments_of
from kiln._attention.autograd import attend, expect_differentiable, record
from kiln._attention.forward import forward, new_out
from kiln._attention.options import Options
from kiln._torch.operators import (
    Given,
    eagerly,
    has_tangents,
    is_recorded,
    is_unwatched,
    tensors_of,
)
from kiln._torch.tensors import autocast, expect_tensor, fill, is_autocasting

flops.register()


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
    """
    if out is None and is_autocasting():
        q, k, v = autocast(q), autocast(k), autocast(v)
        if "qv" in options:
            options["qv"] = autocast(options["qv"])
    given = arguments_of(q, k, v, options)
    given["out"] = out
    result: Tensor | tuple[Tensor, ...] | None
    if return_lse or return_stats or not is_unwatched():
        result = eagerly(_directly, given, bool(return_lse), bool(return_stats))
    else:
        result = _native.attend_if_plain(given, is_grad_enabled(), new_out)
    if result is None:
        return _unpacked(_by_operator(given, bool(return_lse), bool(return_stats)))
    if out is not None:
        increment_version(out)  # So that autograd notices if it had saved the old contents.
    return result


def _directly(given: Given, lse: bool, stats: bool) -> Tensor | tuple[Tensor, ...]:
    return _unpacked(forward(given, _native.attend, lse, stats))


def _unpacked(results: list[Tensor]) -> Tensor | tuple[Tensor, ...]:
    return results[0] if len(results) == 1 else tuple(results)


def _by_operator(given: Given, lse: bool, stats: bool) -> list[Tensor]:
    """kiln::attention returns new tensors, so its result is copied to any `out`."""
    if (out := given.pop("out")) is not None:
        if expect_tensor("out", out).requires_grad and is_grad_enabled():
            raise ValueError("out requires gradients, and gets none; pass out.detach()")
        has_fp8 = 1 in (given["q"].itemsize, out.itemsize) or given.get("precision")
        if has_fp8 and not given.get("out_dtype"):
            given["out_dtype"] = out.dtype
        if given.get("min_seqlen_q"):
            given["unwritten"] = out.clone()
    if (trains := is_recorded(given)) or has_tangents(given):
        _join_qv(given)
        expect_differentiable(tensors_of(given))  # torch.compile would hide the operator's error.
    given.update(with_lse=lse or trains, with_stats=stats, trains=trains)
    result, *rest = record(given) if trains and is_unwatched() else attend(given)
    if out is not None:
        fill({"out": out}, {"out": result})
    rows = rest[int(trains and not lse) :][: lse + 2 * stats]
    return [result if out is None else out, *rows]


def _join_qv(given: Given) -> None:
    """For a backward pass, `qv` and v become the starts of a wider q and k."""
    q, k, v, qv = given["q"], given["k"], given["v"], given.get("qv")
    fits = isinstance(qv, Tensor) and qv.shape == (*q.shape[:-1], v.shape[-1])
    if fits and k.shape[:-1] == v.shape[:-1] and q.dtype == given["qv"].dtype == k.dtype == v.dtype:
        given["q"], given["k"] = torch.cat([given.pop("qv"), q], -1), torch.cat([v, k], -1)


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
