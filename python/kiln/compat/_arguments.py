"""Arguments that several libraries spell alike, as Kiln's options."""

import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

import kiln
from kiln._torch.no_backward import no_backward
from kiln._torch.tensors import expect_tensor, is_autocasting, number


def attention(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Any:
    """The originals refuse a gradient only once it is asked for, and callers rely on that."""
    has_pages = options.get("block_table") is not None or "page_indptr" in options
    is_inference = has_pages or getattr(k, "itemsize", None) == 1
    return (_for_inference if is_inference else attend_as_given)(q, k, v, **options)


def attend_as_given(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Any:
    """The originals take a tensor of one element for a number, and autocast leaves them alone."""
    if isinstance(options.get("max_seqlen_q"), Tensor):  # It is not worth a wait for the GPU.
        del options["max_seqlen_q"]
    if "scale" in options:
        options["scale"] = number("softmax_scale", options["scale"])
    if is_autocasting() and _needs_no_cast(q, k, v):
        with torch.autocast(q.device.type, enabled=False):
            return kiln.attention(q, k, v, **options)
    return kiln.attention(q, k, v, **options)


_for_inference = no_backward("attention on pages or in fp8")(attend_as_given)


def _needs_no_cast(*inputs: Tensor) -> bool:
    wide = {
        x.dtype
        for name, x in zip("qkv", inputs, strict=True)
        if expect_tensor(name, x).itemsize > 1
    }
    return len(wide) == 1 and torch.float32 not in wide


def splitting(num_splits: int) -> kiln.Options:
    """0 is automatic, and 1 is how callers ask for batch invariance. For more, Kiln chooses."""
    if num_splits == 1:
        return {"split": False, "batch_invariant": True}
    return {"split": True if num_splits > 1 else None}


def window_sides(window_size: Iterable[int] | Tensor, *counts: int) -> list[int]:
    """The numbers in `window_size`, which must be as many as one of `counts`."""
    try:
        sides = [operator.index(side) for side in window_size]
    except TypeError:
        raise TypeError(f"window_size must hold integers, but is {window_size!r}") from None
    if len(sides) not in counts:
        allowed = " or ".join(map(str, counts))
        raise ValueError(f"window_size must hold {allowed} integers, not {len(sides)}")
    return sides


def masking(causal: bool, left: int, right: int) -> kiln.Options:
    """A negative side is unbounded, and `causal` is a right side of zero."""
    causal = bool(causal) or right == 0
    window = None if left < 0 else left, None if causal or right < 0 else right
    return {"causal": causal, "window": window}


def lengths_between(name: str, offsets: Tensor) -> Tensor:
    if expect_tensor(name, offsets).ndim != 1:
        raise ValueError(f"{name} must be (batch + 1), not {tuple(offsets.shape)}")
    return offsets.diff()


def varlen(
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    block_table: Tensor | None = None,
    max_seqlen_q: int | None = None,
) -> kiln.Options:
    """With pages, `cu_seqlens_k` gives only the lengths."""
    for name, offsets in ("cu_seqlens_q", cu_seqlens_q), ("cu_seqlens_k", cu_seqlens_k):
        if offsets is None:
            raise TypeError(f"{name} must be a torch.Tensor, not None")
    queries: kiln.Options = {"cu_seqlens_q": cu_seqlens_q}
    if isinstance(max_seqlen_q, int) and max_seqlen_q > 0:  # It is only a hint.
        queries["max_seqlen_q"] = max_seqlen_q
    if block_table is None:
        return queries | {"cu_seqlens_k": cu_seqlens_k}
    lengths = lengths_between("cu_seqlens_k", cu_seqlens_k)
    return queries | {"block_table": block_table, "seqused_k": lengths}


def unstack(name: str, stacked: Tensor, count: int) -> tuple[Tensor, ...]:
    """Views of the parts of (..., count, heads, head size)."""
    if expect_tensor(name, stacked).ndim < 4 or stacked.shape[-3] != count:
        shape = tuple(stacked.shape)
        raise ValueError(f"{name} must be (..., {count}, heads, head size), not {shape}")
    return stacked.unbind(-3)


def refuse(**unsupported: object) -> None:
    for name, value in unsupported.items():
        if value is not None:
            raise NotImplementedError(f"{name} is not supported, and must be None")


def seed_for(q: Tensor, dropout_p: float | None) -> Tensor | None:
    """The seed that Kiln would draw. If q is no tensor, Kiln will say so."""
    return kiln.draw_seed(q.device) if dropout_p and isinstance(q, Tensor) else None
