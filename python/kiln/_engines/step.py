"""One forward pass of an engine: its batch, and the plan that all its layers share."""

from typing import Any, Unpack

from torch import Tensor

import kiln
from kiln._attention.options import Options
from kiln._engines.faults import Faults
from kiln._engines.layer import Layer

# Sharing prefixes costs each layer a launch, and serves only steps that decode.
_FEWEST_SHARERS = 4
_MOST_QUERIES = 16


class Step:
    def __init__(self, faults: Faults, batch: Options, *, shares: bool) -> None:
        """`batch` has the offsets, the lengths and the pages, and `max_seqlen_q`.

        With `shares`, the engine may have given the same pages to several sequences.
        """
        offsets, longest = batch["cu_seqlens_q"], batch["max_seqlen_q"]
        assert offsets is not None
        assert longest is not None
        self._faults, self._batch = faults, batch
        self._shares = shares and len(offsets) > _FEWEST_SHARERS and longest <= _MOST_QUERIES
        self._planner: Layer | None = None
        self._plan: Tensor | None = None

    def attend(
        self, layer: Layer, q: Tensor, k: Tensor, v: Tensor, out: Tensor, **more: Unpack[Options]
    ) -> None:
        options = self._batch | layer.options | more
        if self._shares and layer.may_share:
            # The first layer plans, each time that it runs. So the plan is part of any CUDA graph
            # that holds the layers, and follows whatever the engine writes into its buffers.
            if self._planner is None or self._planner is layer:
                self._planner = layer
                self._plan = self._faults.call(kiln.plan_step, q, k, v, **options)
            options["step"] = self._plan
        else:
            options["share_prefixes"] = False
        self._faults.call(kiln.attention, q, k, v, out=out, **options)


def store(
    faults: Faults,
    k: Tensor,
    v: Tensor | None,
    caches: tuple[Tensor, Tensor | None],
    slots: Tensor,
    **descales: Any,
) -> None:
    """Writes new tokens into a cache. They and their slots may be padded to different counts."""
    if k.shape[0] != slots.shape[0]:
        count = min(k.shape[0], slots.shape[0])
        k, v, slots = k[:count], None if v is None else v[:count], slots[:count]
    faults.call(kiln.append, k, v, *caches, slot_mapping=slots, **descales)
