"""Filling a KV cache, and rotary embedding."""

from typing import Literal

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd.graph import increment_version

from kiln import _native
from kiln._spelling import Spelling
from kiln._torch.operators import Given, Operator, Run, WritingOperator, is_unwatched
from kiln._torch.tensors import descales_by_token, expect_tensor, tokens_first


def append(
    k: Tensor,
    v: Tensor | None,
    k_cache: Tensor,
    v_cache: Tensor | None,
    positions: Tensor | None = None,
    *,
    slot_mapping: Tensor | None = None,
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
    token_descales: bool = False,
    kv_dtype: torch.dtype | None = None,
) -> None:
    """Writes new keys and values into caches, in any float dtype. fp8 saturates.

    Args:
        k: (B, S, Hk, D), or (T, Hk, D) with `slot_mapping` or `batch_indices`.
        v: As k, but Dv wide. None, with `v_cache`, to write only keys.
        k_cache: (sequences, capacity, Hk, D), or (pages, page size, Hk, D) with a `block_table` or
            a list of pages, as `kiln.attention` takes them.
        positions: int32 or int64, broadcasts to (B, S) or (T): where each token is in its sequence.
            A negative one leaves the token out. One past the sequence's room is an error, which a
            GPU reports as `kiln.check` says.
        slot_mapping: As `positions`: each token's page times the page size, plus its place in that
            page. It needs no page ids, and `positions` only for the angles. The caches may then
            also be (slots, Hk, D).
        batch_indices: As `positions`: each token's sequence. By default its row.
        kv_layout: With "HND", heads come before tokens in the caches.
        cos: With `sin` and `interleaved`, turns the keys first, as `kiln.rotary` does.
        k_descale: Broadcasts to (Hk). The keys are divided by it.
        token_descales: Gives each head of each token the descale that it needs, and writes that to
            `k_descale` and `v_descale`, which are then as the caches without their last axis.
        kv_dtype: The kind of fp8 in caches of uint8.
    """
    given: Given = {
        "k": k,
        "v": v,
        "k_cache": k_cache,
        "v_cache": v_cache,
        "positions": positions,
        "slot_mapping": slot_mapping,
        "batch_indices": batch_indices,
        "block_table": block_table,
        "page_indptr": page_indptr,
        "page_indices": page_indices,
        "cos": cos,
        "sin": sin,
        "interleaved": bool(interleaved),
        "k_descale": k_descale,
        "v_descale": v_descale,
        "kv_dtype": kv_dtype,
    }
    written = ["k_cache"] if v_cache is None else ["k_cache", "v_cache"]
    if kv_layout != "NHD":
        given |= {x: tokens_first(expect_tensor(x, given[x]), kv_layout) for x in written}
    if token_descales:
        descales = descales_by_token(given, kv_layout)
        given |= descales | {"token_descales": True}
        written += descales
    if is_unwatched() and _native.append_if_plain(given, is_grad_enabled()):
        increment_version([given[name] for name in written])
    else:
        _append(given | {"written": written})


def rotary(
    x: Tensor, cos: Tensor, sin: Tensor, positions: Tensor, *, interleaved: bool = False
) -> Tensor:
    """x with each pair of a head's first 2n elements turned by its token's angle.

    Args:
        x: (B, S, H, D) or (T, H, D).
        cos: (positions, n), as is `sin`.
        positions: int32 or int64, broadcasts to (B, S) or (T). A negative one gives zeros.
        interleaved: Pairs 2i with 2i + 1, in place of i with i + n.
    """
    given = {"x": expect_tensor("x", x), "cos": expect_tensor("cos", cos), "sin": sin}
    return _rotary(given | {"positions": positions, "interleaved": bool(interleaved)})[0]


def _turned(given: Given, run: Run) -> list[Tensor]:
    out = torch.empty_like(given["x"], memory_format=torch.contiguous_format)
    with Spelling({"k": "x", "k_cache": "x"}):
        run(given | {"k": given["x"], "k_cache": out, "keeps_places": True})
    return [out]


_append = WritingOperator("append", _native.append)
_rotary = Operator("rotary", _turned, _native.append)
