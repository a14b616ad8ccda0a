"""An engine's attention layers as Kiln sees them, and compiling their kernels at start-up."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from logging import Logger
from typing import Any

import torch

import kiln
from kiln._attention.options import Options

# With any of these, sequences that start with the same pages still read them apart.
_PRECLUDE_SHARING = {"alibi_slopes", "chunk", "qv", "split", "window"}

# An engine cuts a prompt into steps as its batch allows, so `batch_invariant` is not enough: that
# chooses a kernel by the count of queries. These leave one kernel, whose rows are independent.
INVARIANT: Options = {"split": False, "pack_gqa": True}


@dataclass(eq=False)
class Layer:
    heads: int
    kv_heads: int
    head_dim: int
    value_dim: int
    options: Options
    """Those that are the same at every step. One that is off is left out."""
    may_share: bool = field(init=False)

    def __post_init__(self) -> None:
        self.may_share = _PRECLUDE_SHARING.isdisjoint(self.options)

    def kinds(self, *, shares: bool, **options: Any) -> list[dict[str, Any]]:
        """The calls that a `Step` makes with these further options, as `kiln.warm` takes them."""
        sizes = "heads", "kv_heads", "head_dim", "value_dim"
        kind = {name: getattr(self, name) for name in sizes} | {**self.options} | options
        sharing = [False, True] if shares and self.may_share else [False]
        return [kind | {"share_prefixes": each} for each in sharing]


def warm(
    kinds: Iterable[dict[str, Any]], logger: Logger, *, device: torch.device, **limits: Any
) -> None:
    """`limits` are more keywords of `kiln.warm`."""
    distinct: list[dict[str, Any]] = []
    for kind in kinds:
        plain = {name: True if isinstance(x, torch.Tensor) else x for name, x in kind.items()}
        if plain not in distinct:
            distinct.append(plain)
    start, before = time.perf_counter(), kiln.compile_count()
    kiln.warm(
        distinct, device=device, query_layouts=["packed"], unsplit=False, rotaries=[], **limits
    )
    compiled, seconds = kiln.compile_count() - before, time.perf_counter() - start
    logger.info("Kiln's kernels are loaded: %d were compiled, in %.1f s", compiled, seconds)
