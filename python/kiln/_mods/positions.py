"""What a call's shapes and options say of the positions that its mods are given."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from torch import SymInt, Tensor

from kiln._mods.ranges import bits_of
from kiln._mods.values import BATCH, HEAD, KEY, QUERY
from kiln._mods.writing import Extents

_OF_CACHES = frozenset({"block_table", "page_indptr", "cache_batch_idx", "cache_leftpad", "qv"})
_RAGGED = _OF_CACHES | {"cu_seqlens_q", "cu_seqlens_k", "seqused_q", "seqused_k"}
_OVERHANG = 1024  # No tile reaches further past a sequence's ends.


class Positions:
    """`options` holds none that is None. Shapes that attention refuses give any answer here."""

    def __init__(self, q: Tensor, k: Tensor, options: Mapping[str, Any]) -> None:
        self.options = options
        *_, self.batches, self.queries, self.heads, _ = 1, 1, 1, 1, *q.shape
        *_, tokens, kv_heads, _ = 1, 1, 1, *k.shape
        self.keys = kv_heads if options.get("kv_layout") == "HND" else tokens
        self.is_mixed = q.dim() != k.dim()  # One side is packed, and the other is not.

    def extents(self) -> Extents:
        options, batches, keys = self.options, self.batches, self.keys
        if isinstance(offsets := options.get("cu_seqlens_q"), Tensor):
            batches = offsets.numel()
        if isinstance(table := options.get("block_table"), Tensor):
            keys *= table.shape[-1] if table.dim() else 0
        elif isinstance(pages := options.get("page_indices"), Tensor):
            keys *= pages.numel()

        query_offset, key_offset = self._offset("query_offset"), self._offset("key_offset")
        reach = max(self.queries, keys) + max(abs(query_offset), abs(key_offset)) + _OVERHANG
        unsigned = BATCH | HEAD | (KEY if key_offset >= 0 else 0)
        has_room = _RAGGED.isdisjoint(options) and self.queries <= keys
        if query_offset >= 0 and (options.get("top_left") or has_room):
            unsigned |= QUERY
        return Extents(bits_of(batches), bits_of(self.heads), bits_of(reach), unsigned)

    def is_ambiguous(self) -> bool:
        """Whether it matters if the first query or the last meets its key, and nothing says which.

        New tokens stand at the end of a cache. Lengths that lie on the device cannot be compared,
        so those of tensors with as many tokens are taken to be equal if both sides have them.
        """
        options = self.options
        if "top_left" in options or reads_positions(options) or not _OF_CACHES.isdisjoint(options):
            return False
        if "seqused_k" in options and (self.is_mixed or self.queries < self.keys):
            return False
        has_one_length = ("seqused_q" in options) != ("seqused_k" in options)
        return self.is_mixed or has_one_length or bool(self.queries != self.keys)

    def _offset(self, name: str) -> int:
        """The runtime refuses one that is no integer."""
        offset: int = self.options.get(name, 0)
        if isinstance(offset, (int, SymInt)):
            return offset
        return int(offset) if isinstance(offset, Integral) else 0


def reads_positions(options: Mapping[str, Any]) -> bool:
    """Whether a built-in option does, and so has said where the queries stand."""
    sides, causal = options.get("window"), options.get("causal")
    has_window = isinstance(sides, (tuple, list)) and any(x not in (None, -1) for x in sides)
    tensors = causal, options.get("causal_sequences"), options.get("alibi_slopes")
    has_tensor = any(isinstance(x, Tensor) for x in tensors)
    return bool(has_tensor or causal or has_window or options.get("chunk"))


def from_zero(tokens: int) -> Extents:
    """For `top_left=True` with no offsets, and at most so many queries and keys."""
    return Extents(position_bits=bits_of(tokens + _OVERHANG), unsigned=BATCH | HEAD | QUERY | KEY)
