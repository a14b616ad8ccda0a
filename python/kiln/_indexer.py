"""Picking the keys that each query attends to."""

from typing import Any

import torch
from torch import Tensor

from kiln import _native
from kiln._torch.operators import Given, Operator, Run
from kiln._torch.tensors import expect_tensor

_MOST_SCORES = 1 << 26  # Held at a time, unless the caller wants them all.


def select_keys(
    q: Tensor,
    k: Tensor,
    weights: Tensor,
    count: int,
    *,
    causal: bool = False,
    k_descale: Tensor | None = None,
    cu_seqlens_q: Tensor | None = None,
    cu_seqlens_k: Tensor | None = None,
    block_table: Tensor | None = None,
    seqused_k: Tensor | None = None,
    max_seqlen_k: int | None = None,
    return_scores: bool = False,
) -> Any:
    """For each query and head of k, the `count` keys with the highest scores, as `key_indices`.

    A score is the sum of weight * max(q·k, 0) over the heads of q that share that head of k.

    Args:
        q: (B, Sq, H, D), or (T, H, D) with `cu_seqlens_q`.
        k: Dense, packed or in pages, as for `attention`.
        weights: float32, which broadcasts to q without its last axis.
        k_descale: float32, which broadcasts to k without its last axis.
        max_seqlen_k: The most keys in a sequence. It only saves memory and time.
        return_scores: Also return (..., Hk, most keys) scores, with -inf for unseen keys.
    """
    tensors = {"q": q, "k": k, "weights": weights}
    optional = {"k_descale": k_descale, "cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    optional |= {"block_table": block_table, "seqused_k": seqused_k}
    tensors |= {name: x for name, x in optional.items() if x is not None}
    given: Given = {name: expect_tensor(name, x) for name, x in tensors.items()}
    for name, is_packed in ("q", cu_seqlens_q is not None), ("k", cu_seqlens_k is not None):
        if given[name].dim() != 4 - is_packed:
            raise ValueError(f"{name} must have {4 - is_packed} axes, not {given[name].dim()}")
    if max_seqlen_k is None:
        max_seqlen_k = k.shape[-3] * (1 if block_table is None else block_table.shape[-1])
    for name, number in ("count", count), ("max_seqlen_k", max_seqlen_k):
        if not isinstance(number, int | torch.SymInt) or number < 0:
            raise ValueError(f"{name} must be an integer that is not negative, not {number!r}")
    if not return_scores:  # Indices have no gradient to refuse.
        given = {name: x.detach() for name, x in given.items()}
    given |= {"count": count, "max_seqlen_k": max_seqlen_k}
    results = _select(given | {"causal": bool(causal), "return_scores": bool(return_scores)})
    return tuple(results) if return_scores else results[0]


def _selected(given: Given, run: Run) -> list[Tensor]:
    q, keys = given["q"], given["max_seqlen_k"]
    lists = *q.shape[:-2], given["k"].shape[-2]
    indices = q.new_empty((*lists, given["count"]), dtype=torch.int32)
    if given["return_scores"]:
        scores = q.new_full((*lists, keys), -torch.inf, dtype=torch.float32)
        run(given | {"indices": indices, "scores": scores.flatten(0, -3)})
        return [indices, scores]
    run(given | {"indices": indices})
    return [indices]


def _run(given: Given) -> None:
    if "scores" not in given:
        indices, keys = given["indices"], given["max_seqlen_k"]
        queries, heads = indices.shape[:-2].numel(), indices.shape[-2]
        rows = min(queries, _MOST_SCORES // max(heads * keys, 1) + 1)
        given["scores"] = indices.new_empty((rows, heads, keys), dtype=torch.float32)
    _native.index(given)


_select = Operator("select_keys", _selected, _run)
