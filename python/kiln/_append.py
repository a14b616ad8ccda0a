"""Filling a KV cache, and rotary embedding."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, Literal

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from kiln._native import LAYOUTS, ROTARY
from kiln._operator import has_no_memory, operator, writing_operator
from kiln._options import CONVERTERS
from kiln._plans import append_plan
from kiln._recipe import key_layout
from kiln._spelling import Spelling
from kiln._tensors import current_stream, describe, expect_tensor, refuse_gradients


def append(
    k: Tensor,
    v: Tensor | None,
    k_cache: Tensor,
    v_cache: Tensor | None,
    positions: Tensor,
    *,
    batch_indices: Tensor | None = None,
    block_table: Tensor | None = None,
    page_indptr: Tensor | None = None,
    page_indices: Tensor | None = None,
    kv_layout: Literal["NHD", "HND"] = "NHD",
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    interleaved: bool = False,
    k_descale: Tensor | None = None,
    v_descale: Tensor | None = None,
) -> None:
    """Writes new keys and values into caches, in any float dtype. fp8 saturates.

    Args:
        k: (B, S, Hk, D), or (T, Hk, D) with `batch_indices`.
        v: As k, but Dv wide. None, with `v_cache`, to write only keys.
        k_cache: (sequences, capacity, Hk, D), or (pages, page size, Hk, D) with a `block_table` or
            a list of pages, as `kiln.attention` takes them.
        positions: int32, broadcasts to (B, S) or (T): where each token is in its sequence. A
            negative one leaves the token out. One past the sequence's room is an error, which a
            GPU reports as `kiln.check` says.
        batch_indices: As `positions`: each token's sequence. By default its row.
        kv_layout: With "HND", heads come before tokens in the caches.
        cos: With `sin` and `interleaved`, turns the keys first, as `kiln.rotary` does.
        k_descale: Broadcasts to (Hk). The keys are divided by it.
    """
    caches = {"k_cache": expect_tensor("k_cache", k_cache), "v_cache": v_cache}
    if CONVERTERS["kv_layout"]("kv_layout", kv_layout) == "HND":
        caches = {name: _tokens_first(name, x) for name, x in caches.items() if x is not None}
    options = {"block_table": block_table, "page_indptr": page_indptr, "page_indices": page_indices}
    options |= {"k_descale": k_descale, "v_descale": v_descale}
    tensors = {name: CONVERTERS[name](name, x) for name, x in options.items() if x is not None}
    tensors |= {"v": v, "batch_indices": batch_indices, "cos": cos, "sin": sin, **caches}
    given = {name: x for name, x in tensors.items() if x is not None}
    refuse_gradients({"k": expect_tensor("k", k), **given})
    _append(k, positions, bool(interleaved), [name for name in caches if name in given], **given)


def rotary(
    x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, *, interleaved: bool = False
) -> Tensor:
    """x with each pair of a head's first 2n elements turned by its token's angle.

    Args:
        x: (B, S, H, D) or (T, H, D).
        cos: (positions, n), as is `sin`.
        positions: int32, broadcasts to (B, S) or (T). A negative one gives zeros.
        interleaved: Pairs 2i with 2i + 1, in place of i with i + n.
    """
    refuse_gradients({"x": expect_tensor("x", x), "cos": cos, "sin": sin})
    return _rotary(x, cos, sin, positions, bool(interleaved))


@writing_operator("append")
def _append(
    k: Tensor, positions: Tensor, interleaved: bool, written: Sequence[str], **tensors: Any
) -> None:
    _run(k, positions, tensors, interleaved, keeps_places=False)
    increment_version([tensors[name] for name in written])


@operator("rotary", itemgetter(0))
def _rotary(x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, interleaved: bool) -> Tensor:
    out = torch.zeros_like(x, memory_format=torch.contiguous_format)
    if not has_no_memory(x):
        tensors = {"k_cache": out, "cos": cos, "sin": sin}
        with Spelling(k="x", k_cache="x"):
            _run(x, positions, tensors, interleaved, keeps_places=True)
    return out


def _tokens_first(name: str, cache: Tensor) -> Tensor:
    return cache.transpose(1, 2) if expect_tensor(name, cache).dim() == 4 else cache


def _run(
    k: Tensor,
    positions: Tensor,
    others: Mapping[str, Tensor],
    interleaved: bool,
    keeps_places: bool,
) -> None:
    tensors = {"k": k, "positions": positions, **others}
    described = {name: describe(name, x) for name, x in tensors.items()}
    _, dtype, device, _, _ = described["k"]
    pairing = "interleaved" if interleaved else "halves"
    plan = append_plan(
        device,
        dtype=dtype,
        cache_dtype=described["k_cache"][1],
        cache_layout=LAYOUTS[key_layout((*described,))],
        rotary=ROTARY[pairing if "cos" in described or keeps_places else "none"],
        angle_dtype=described["cos"][1] if "cos" in described else 0,
        keeps_places=keeps_places,
    )
    plan.run(described, current_stream(device))
