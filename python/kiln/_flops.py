"""Attention's operations, for FlopCounterMode. As for PyTorch's own, hidden pairs count too."""

import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from kiln._packing import unpack

formulas: dict[object, Callable[..., int]] = {}  # By operator.


def inform_counters() -> None:
    """Gives the formulas to the counters that are running, and to all later ones.

    Registering them ahead would import Triton, and miss a counter made before Kiln's first use.
    """
    if (module := sys.modules.get("torch.utils.flop_counter")) is None:
        return
    counters = [getattr(mode, "counter", None) for mode in _get_current_dispatch_mode_stack()]
    for owner in module, *(x for x in counters if isinstance(x, module.FlopCounterMode)):
        for operator, formula in formulas.items():
            owner.flop_registry.setdefault(operator, formula)


def forward(*packed: Any, out_val: object) -> int:
    given = unpack(*packed)
    width, value_width = given["q"].shape[-1], given["v"].shape[-1]
    products: int = width + value_width * (2 if "qv" in given else 1)
    return 2 * _pairs(given) * products


def backward(*packed: Any, out_val: object) -> int:
    """The scores again, and two products for each of forward's."""
    given = unpack(*packed)
    width = given.get("rotated_from") or given["q"].shape[-1]
    products: int = 3 * width + 2 * given["v"].shape[-1]
    return 2 * _pairs(given) * products


def _pairs(given: Mapping[str, Any]) -> int:
    """Of a query and a key, over all heads. Where lengths are fake, the most that shapes allow."""
    q, k = given["q"], given["k"]
    keys = k.shape[-2 if given.get("kv_layout") == "HND" else -3]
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
