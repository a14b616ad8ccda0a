"""Attention's operations, for FlopCounterMode. As for PyTorch's own, hidden pairs count too."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from kiln._torch.flop_counters import formulas
from kiln._torch.packing import unpack


def register() -> None:
    formulas[torch.ops.kiln.attention] = _formula(_forward)
    formulas[torch.ops.kiln.attention_backward] = _formula(_backward)


def _formula(products: Callable[[Mapping[str, Tensor]], int]) -> Callable[..., int]:
    def count(*packed: Any, out_val: object) -> int:
        named = unpack(*packed).items()
        given = {name.removeprefix("narrowed_"): x for name, x in named if x is not None}
        return 2 * _pairs(given) * products(given)

    return count


def _forward(given: Mapping[str, Tensor]) -> int:
    return given["q"].shape[-1] + given["v"].shape[-1] * (2 if "qv" in given else 1)


def _backward(given: Mapping[str, Tensor]) -> int:
    """The scores again, and two products for each of forward's."""
    return 3 * given.get("key_centres", given["q"]).shape[-1] + 2 * given["v"].shape[-1]


def _pairs(given: Mapping[str, Any]) -> int:
    """Of a query and a key, over all heads. Where lengths are fake, the most that shapes allow."""
    q, k = given["q"], given["k"]
    keys = k.shape[-3]
    if (ids := given.get("key_indices")) is not None:
        return int(q.shape[:-1].numel() * ids.shape[-1] * max(given.get("key_indices_block", 1), 1))
    if type(q) is not Tensor or q.is_meta:
        table, listed = given.get("block_table"), given.get("page_indices")
        pages = table.shape[1] if table is not None else 1 if listed is None else len(listed)
        most: int = q.shape[:-1].numel() * keys * pages
        return most

    def lengths(side: str, otherwise: Any) -> Any:
        used, offsets = given.get(f"seqused_{side}"), given.get(f"cu_seqlens_{side}")
        if used is not None:
            return used.long()
        return otherwise if offsets is None else offsets.diff().long()

    if "block_table" in given:
        keys *= given["block_table"].shape[1]
    elif "page_indptr" in given:
        keys = (given["page_indptr"].diff().long() - 1) * keys + given.get("last_page_len", keys)
        keys = keys.clamp(min=0)
    queries = lengths("q", q.new_full(q.shape[:1], q.shape[1], dtype=torch.int64))
    return int((queries * (lengths("k", keys) - given.get("cache_leftpad", 0))).sum() * q.shape[-2])
