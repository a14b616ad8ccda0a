"""The part of an engine's step that all its layers have in common."""

from typing import Unpack

import torch
from torch import Tensor

from kiln import _native
from kiln._attention.arguments import arguments_of
from kiln._attention.options import Options
from kiln._torch.operators import Given, Operator, Run


def _plan(given: Given, run: Run) -> list[Tensor]:
    q, offsets = given["q"], given.get("cu_seqlens_q")
    batch = q.shape[0] if offsets is None else offsets.shape[0] - 1
    shape = _native.STEP_ROWS, batch + _native.STEP_SPARE_COLUMNS
    given["step"] = step = q.new_empty(shape, dtype=torch.int32)
    run(given)
    return [step]


def plan_step(q: Tensor, k: Tensor, v: Tensor, **options: Unpack[Options]) -> Tensor:
    """Finds the sequences that start with the same pages, once for all of a step's layers.

    It takes the arguments of one layer's `attention`, and reads only their lengths and page ids.
    Give the result as `step` to the calls that have the same. It can be captured in a CUDA graph.
    """
    return _plan_step(arguments_of(q, k, v, options))[0]


_plan_step = Operator("plan_step", _plan, _native.plan_step)
