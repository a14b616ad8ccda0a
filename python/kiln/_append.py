"""Filling a KV cache, and rotary embedding."""

from typing import Literal

import torch
from torch import Tensor

from kiln import _native
from kiln._spelling import Spelling
from kiln._torch.operators import Given, Operator, Run, WritingOperator
from kiln._torch.tensors import expect_tensor, tokens_first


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
    caches = {"k_cache": k_cache} if v_cache is None else {"k_cache": k_cache, "v_cache": v_cache}
    if kv_layout != "NHD":
        caches = {
            name: tokens_first(expect_tensor(name, x), kv_layout) for name, x in caches.items()
        }
    _append(
        {
            "k": k,
            "v": v,
            **caches,
            "written": [*caches],
            "positions": positions,
            "batch_indices": batch_indices,
            "block_table": block_table,
            "page_indptr": page_indptr,
            "page_indices": page_indices,
            "cos": cos,
            "sin": sin,
            "interleaved": bool(interleaved),
            "k_descale": k_descale,
            "v_descale": v_descale,
        }
    )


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
    given = {"x": expect_tensor("x", x), "cos": expect_tensor("cos", cos), "sin": sin}
    return _rotary(given | {"positions": positions, "interleaved": bool(interleaved)})[0]


def _turned(given: Given, run: Run) -> list[Tensor]:
    out = torch.zeros_like(given["x"], memory_format=torch.contiguous_format)
    with Spelling(k="x", k_cache="x"):
        run(given | {"k": given["x"], "k_cache": out, "keeps_places": True})
    return [out]


_append = WritingOperator("append", _native.append)
_rotary = Operator("rotary", _turned, _native.append)
