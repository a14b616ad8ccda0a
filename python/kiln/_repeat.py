"""Calls that differ from an earlier one only in where their tensors lie, as a model's layers do.

Sorting and describing the arguments is most of what a call costs the host, so these skip it. They
check and allocate tensors as `torch.compile`'s code does, in a fraction of the usual time.
"""

import operator
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kiln._forward import launch, prepare_forward
from kiln._native import Arguments, Plan
from kiln._plans import REMEMBERED, backward_plan, forward_plan, training_plan
from kiln._problem import Problem
from kiln._tensors import current_stream

_SIMPLE = frozenset([bool, int, float, str, torch.dtype, type(None)])
_guards: Any = torch._C._dynamo.guards


class Run(NamedTuple):
    # Whether each has its class, dispatch keys, dtype, device, shape and strides.
    fits: list[Callable[[Tensor], bool]]
    plan: Plan
    arguments: Arguments
    device: int
    new_results: list[tuple[tuple[int, ...], tuple[int, ...], torch.dtype]]
    workspace_bytes: int


runs: dict[Hashable, Run] = {}


def forget() -> None:
    """The next call of attention plans anew."""
    runs.clear()
    for plans in (forward_plan, backward_plan, training_plan):
        plans.cache_clear()


def repeat(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    options: Mapping[str, Any],
    out: Tensor | None,
    lse: bool,
    stats: bool,
) -> list[Tensor] | None:
    """As `run_forward`, but None if no such call is remembered."""
    tensors = [q, k, v]
    run = runs.get(_form_of(tensors, options, out, lse, stats))
    if run is None or not all(map(operator.call, run.fits, tensors)):
        return None
    _, plan, arguments, device, new_results, size = run
    if device >= 0 and device != torch._C._cuda_getDevice():
        return None
    empty = _guards._empty_strided_cpu if device < 0 else _guards._empty_strided_cuda
    made = [empty(*layout) for layout in new_results]
    addresses = [x.data_ptr() for x in tensors + made]
    workspace = empty((size,), (1,), torch.uint8)
    if not plan.run_at(arguments, addresses, current_stream(device), workspace.data_ptr(), size):
        return None
    return made if out is None else [out, *made]


def run_and_remember(
    problem: Problem,
    tensors: list[Tensor],
    options: Mapping[str, Any],
    out: Tensor | None,
    lse: bool,
    stats: bool,
) -> list[Tensor]:
    """As `run_forward`, with no seed and no quantising. `tensors` are the caller's q, k and v."""
    plan, arguments, results = prepare_forward(problem, out, lse, stats)
    size = launch(problem, plan, arguments)
    made = results if out is None else results[1:]
    form = _form_of(tensors, options, out, lse, stats)
    if form is not None and _only_passed_on(problem, tensors + made):
        if len(runs) >= REMEMBERED:
            runs.clear()
        static = {"dynamic_dims_sizes": None, "dynamic_dims_strides": None}
        fits = [_guards.TensorGuards(x, **static).check for x in tensors]
        layouts = [(tuple(x.shape), x.stride(), x.dtype) for x in made]
        runs[form] = Run(fits, plan, arguments, tensors[0].get_device(), layouts, size)
    return results


def _form_of(
    tensors: list[Tensor], options: Mapping[str, Any], out: Tensor | None, lse: bool, stats: bool
) -> Hashable:
    """What tells a call from others, or None if it is unusual. Adds its other tensors."""
    if not type(tensors[0]) is type(tensors[1]) is Tensor or tensors[0].is_nested:
        return None
    form: list[object] = [tensors[0].shape, tensors[1].numel(), lse, stats, out is None]
    form += options
    for x in options.values():
        kind = type(x)
        if kind is Tensor:
            tensors.append(x)
            form.append(kind)
        elif kind in _SIMPLE:
            form += kind, x
        elif kind is tuple and _SIMPLE.issuperset(map(type, x)):
            form.append(repr(x))
        else:
            return None
    if out is not None:
        tensors.append(out)
    return tuple(form)


def _only_passed_on(problem: Problem, tensors: list[Tensor]) -> bool:
    """Whether the call converted none of them, filled none, and has no mod that captures any."""
    if problem.settings.get("min_seqlen_q") or any("." in name for name in problem.described):
        return False
    return [x.data_ptr() for x in tensors] == [each[0] for each in problem.described.values()]
