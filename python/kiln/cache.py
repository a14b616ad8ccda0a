"""The cache: which dots each kernel has and which instructions they became, and its upkeep."""

import json
from typing import TypedDict, Unpack

from torch import Tensor

from kiln import _native
from kiln._attention.arguments import arguments_of
from kiln._attention.forward import forward
from kiln._attention.options import Options
from kiln._torch.operators import Given

__all__ = ["Dot", "Entry", "NotFp8Error", "entry_for", "fp8", "prune", "verify"]


class Dot(TypedDict):
    places: list[str]
    """Its file and line, and then those of each call that led there."""
    lhs: str
    rhs: str
    accumulator: str
    instructions: dict[str, int]
    """How often each is in the code. The CPU has none: it widens, and multiplies in f32."""
    fp8: bool


class Entry(TypedDict):
    name: str
    path: str
    target: str | None
    """None if the entry is damaged."""
    dots: list[Dot]
    fp8: bool
    """Whether no dot is anything else."""


class NotFp8Error(RuntimeError):
    pass


def fp8(*, require: bool = False) -> list[Entry]:
    """The cache's entries. With `require`, raises unless they have dots, and all are fp8."""
    report = json.loads(_native.cache_fp8())
    entries: list[Entry] = report["entries"]
    if require and not report["fp8"]:
        culprits = ", ".join(entry["name"] for entry in entries if not entry["fp8"])
        raise NotFp8Error(f"not fp8: {culprits}" if culprits else "the cache has no dots")
    return entries


def entry_for(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    return_lse: bool = False,
    return_stats: bool = False,
    **options: Unpack[Options],
) -> Entry:
    """That of the forward kernel that `kiln.attention` runs for these, with no autograd."""
    reports = []

    def describe(call: Given) -> None:
        reports.append(_native.describe_kernel(call))

    given = arguments_of(q, k, v, options | {"dropout_seed": 0})
    forward(given, describe, return_lse, return_stats)
    entry: Entry = json.loads(reports[0])
    return entry


def verify() -> list[str]:
    """Checks every byte of every entry, and gives the names of those that are damaged."""
    return [entry["name"] for entry in json.loads(_native.cache_list()) if not entry["manifest"]]


def prune(max_size: int | str | None = None) -> list[str]:
    """Removes damaged entries, and then the least recently used. Gives their names.

    Args:
        max_size: What the rest must fit in: bytes, or such as "500M". By default
            KILN_CACHE_MAX_SIZE.
    """
    report = json.loads(_native.cache_prune(None if max_size is None else str(max_size)))
    removed: list[str] = report["removed"]
    return removed
