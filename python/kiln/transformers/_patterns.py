"""Which keys each query sees, from transformers' function of positions to Kiln's options."""

from collections.abc import Callable
from inspect import getclosurevars
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionMaskInterface

from kiln._mods.expand import trace_mod
from kiln._mods.positions import from_zero
from kiln.transformers._documents import Documents, Packing, may_read

_eager_mask = AttentionMaskInterface()["eager"]


class Pattern:
    """A mask as transformers describes it. The arguments are those of its makers of masks."""

    def __init__(
        self,
        batch_size: int,
        q_length: int,
        kv_length: int,
        mask_function: Callable[..., Any],
        q_offset: int | Tensor = 0,
        kv_offset: int = 0,
        attention_mask: Tensor | None = None,
        **others: Any,
    ) -> None:
        self.shape = batch_size, 1, q_length, kv_length
        self.function, self.padding, self.others = mask_function, attention_mask, others
        # A static cache moves its offset on before attention runs.
        self.q_offset = q_offset.clone() if isinstance(q_offset, Tensor) else q_offset
        self.kv_offset = kv_offset
        # Whether positions may mark documents. Two stacks of layers would not share them.
        self.may_be_packed = not getattr(others.get("config"), "is_encoder_decoder", False)
        self._known: dict[torch.device, tuple[Packing, dict[str, Any]]] = {}

    def write(self, dtype: torch.dtype, may_skip: bool = False) -> Tensor | None:
        """Eager attention's mask. With `may_skip`, that is None if it has nothing to hide."""
        mask: Tensor | None = _eager_mask(
            batch_size=self.shape[0],
            q_length=self.shape[2],
            kv_length=self.shape[3],
            mask_function=self.function,
            q_offset=self.q_offset,
            kv_offset=self.kv_offset,
            attention_mask=self.padding,
            dtype=dtype,
            **(self.others if may_skip else {**self.others, "allow_is_bidirectional_skip": False}),
        )
        return mask

    def options(self, device: torch.device, packing: Packing) -> dict[str, Any]:
        """The layers on one device share a trace, and a copy of the tensors that it reads."""
        if device not in self._known or not self._known[device][0].is_same(packing):
            self._known[device] = packing, self._options(device, packing)
        return self._known[device][1]

    def _options(self, device: torch.device, packing: Packing) -> dict[str, Any]:
        documents = packing.documents(self.shape, self.padding)
        if documents is not None and packing.may_flatten and self._is_whole():
            options = _built_in(self.function, documents) if may_read(documents.of_query) else None
            if options is not None:
                return options | packing.layout()

        def mask_mod(b: Any, h: Any, q: Any, kv: Any) -> Any:
            key = kv + self.kv_offset
            visible = self.function(b, h, q + self.q_offset, key)
            if self.padding is not None:
                # Past its end, as in the unfilled part of a static cache, it reads as False.
                visible = visible & self.padding[b, key]
            return visible if documents is None else visible & documents.mask_mod(b, h, q, kv)

        extents = from_zero(max(self.shape[2:]))
        traced = trace_mod("mask_mod", mask_mod, device, copies=True, extents=extents)
        return traced | {"top_left": True}

    def _is_whole(self) -> bool:
        """Whether the queries and the keys are the same tokens, and all in use."""
        is_first = isinstance(self.q_offset, int) and self.q_offset == self.kv_offset == 0
        return is_first and self.padding is None and self.shape[2] == self.shape[3]


def _built_in(function: Callable[..., Any], documents: Documents) -> dict[str, Any] | None:
    """The options that hide what `function` hides within each document, if any are known to."""
    if getattr(function, "__module__", None) != "transformers.masking_utils":
        return None
    match function.__qualname__.partition(".")[0], getclosurevars(function).nonlocals:
        case "bidirectional_mask_function", _:
            return {}
        case "causal_mask_function", _:
            return {"causal": True}
        case "sliding_window_overlay", {"sliding_window": int(width)} if width > 0:
            return {"window": (width - 1, -1)}
        case "sliding_window_bidirectional_overlay", {"sliding_window": int(reach)} if reach >= 0:
            return {"window": (reach, reach)}
        case "packed_sequence_mask_function", {"packed_sequence_mask": numbers}:
            return {} if documents.step_by(numbers, 0) else None
        case "remap_positions_for_packed_sequence", {"mask_function": inner, "position_ids": ids}:
            return _built_in(inner, documents) if documents.step_by(ids, 1) else None
        case "and_masks", {"mask_functions": parts}:
            options: dict[str, Any] = {}
            for part in parts:
                more = _built_in(part, documents)
                if more is None or more.keys() & options.keys():
                    return None
                options |= more
            return options
    return None
