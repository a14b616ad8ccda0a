"""A model's mask, which stays a function and is never written out."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

from kiln._mods import trace_mod

# The makers, in transformers, of masks that causality, a window and documents describe in full.
_PLAIN = frozenset(
    {"make_mask", "and_masks", "causal_mask_function", "bidirectional_mask_function"}
    | {"sliding_window_overlay", "sliding_window_bidirectional_overlay"}
    | {"packed_sequence_mask_function", "remap_positions_for_packed_sequence"}
)


class Mask(BlockMask):
    """It is a `BlockMask` only since transformers passes nothing else on untouched."""

    def __init__(self, function: Callable[..., Any], shape: tuple[int, ...], padded: bool) -> None:
        self.function, self._shape, self.padded = function, shape, padded
        self._traced: dict[torch.device, dict[str, Any]] = {}

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    def __repr__(self) -> str:
        return f"kiln mask of the shape {self.shape}"

    __str__ = __repr__

    def to(self, device: torch.device | str) -> "Mask":
        """It holds no blocks to move."""
        return self

    def contiguous(self) -> "Mask":
        """Some releases of transformers ask this of any mask."""
        return self

    def is_plain(self) -> bool:
        if self.padded or torch.compiler.is_compiling():
            return False
        return _PLAIN.issuperset(_makers(self.function))

    def options(self, device: torch.device, given: Mapping[str, Any]) -> dict[str, Any]:
        """The layers on one device share a trace, and a copy of the tensors that it reads."""
        if device not in self._traced:
            if given.get("cu_seq_lens_q") is None or self.padded:
                function = self._within_documents(given.get("position_ids"))
            else:
                function = self._within_offsets(given["cu_seq_lens_q"], given["cu_seq_lens_k"])
            traced = trace_mod("mask_mod", function, device, copies=True)
            self._traced[device] = traced | {"top_left": True}
        return self._traced[device]

    def _within_offsets(self, starts: Tensor, key_starts: Tensor) -> Callable[..., Any]:
        def documents(offsets: Tensor, length: int) -> Tensor:
            tokens = torch.arange(self.shape[0] * length, device=offsets.device).view(-1, length)
            return torch.bucketize(tokens, offsets.long(), out_int32=True, right=True)

        ours, theirs = documents(starts, self.shape[2]), documents(key_starts, self.shape[3])
        return lambda b, h, q, kv: self.function(b, h, q, kv) & (ours[b, q] == theirs[b, kv])

    def _within_documents(self, position_ids: Tensor | None) -> Callable[..., Any]:
        """transformers finds packed documents itself only if the model keeps no cache."""
        batch, _, queries, keys = self.shape
        if position_ids is None or self.padded or torch.compiler.is_compiling():
            return self.function
        if batch != 1 or queries != keys or position_ids.shape != (1, keys):
            return self.function
        restarts = position_ids[0].diff(prepend=position_ids[0, :1] - 1) <= 0
        if not restarts.any():
            return self.function
        document = restarts.cumsum(0, dtype=torch.int32)
        return lambda b, h, q, kv: self.function(b, h, q, kv) & (document[q] == document[kv])


def _makers(function: Any) -> Iterator[str]:
    """The outermost name of a function, and of each that it closes over."""
    yield getattr(function, "__qualname__", "").partition(".")[0]
    for cell in getattr(function, "__closure__", None) or ():
        held = cell.cell_contents
        for part in filter(callable, held if isinstance(held, tuple) else [held]):
            yield from _makers(part)


def make_mask(
    batch_size: int,
    q_length: int,
    kv_length: int,
    mask_function: Callable[..., Any],
    q_offset: int | Tensor = 0,
    kv_offset: int = 0,
    attention_mask: Tensor | None = None,
    **_: object,
) -> Mask:
    if isinstance(q_offset, Tensor):
        q_offset = q_offset.clone()  # A static cache moves it on before attention runs.

    def function(b: Any, h: Any, q: Any, kv: Any) -> Any:
        key = kv + kv_offset
        visible = mask_function(b, h, q + q_offset, key)
        # Past its end, as in the unfilled part of a static cache, the padding reads as False.
        return visible if attention_mask is None else visible & attention_mask[b, key]

    return Mask(function, (batch_size, 1, q_length, kv_length), attention_mask is not None)
