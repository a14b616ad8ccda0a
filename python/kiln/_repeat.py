"""Calls that differ from an earlier one only in where their tensors lie, as a model's layers do.

Sorting and describing the arguments is most of what a call costs the host, so these skip it.
"""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from kiln._forward import launch, prepare_forward
from kiln._native import Arguments, Plan
from kiln._plans import runs
from kiln._problem import Problem
from kiln._tensors import current_stream

_REMEMBERED = 256
_SIMPLE = frozenset([bool, int, float, str, torch.dtype, type(None)])
# Inductor's allocators, which take a third of the time of `torch.empty`.
_allocators: Any = torch._C._dynamo.guards


class Run(NamedTuple):
    plan: Plan
    arguments: Arguments
    device: int
    new_results: list[tuple[tuple[int, ...], tuple[int, ...], torch.dtype]]
    workspace_bytes: int


def run_or_repeat(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    options: Mapping[str, Any],
    out: Tensor | None,
    lse: bool,
    stats: bool,
) -> list[Tensor]:
    """As `run_forward`, for a call that needs no seed and no quantising."""
    given = {"q": q, "k": k, "v": v, **options, "out": out}
    form, addresses = _form_of(given, lse, stats)
    run: Run | None = runs.get(form)
    results = [] if out is None else [out]
    if run is not None and (run.device < 0 or run.device == torch._C._cuda_getDevice()):
        plan, arguments, device, new_results, size = run
        empty = _allocators._empty_strided_cpu if device < 0 else _allocators._empty_strided_cuda
        for layout in new_results:
            results.append(result := empty(*layout))
            addresses.append(result.data_ptr())
        workspace = empty((size,), (1,), torch.uint8)
        plan.run_at(arguments, addresses, current_stream(device), workspace.data_ptr(), size)
        return results

    problem, old = Problem(q, k, v, options), len(results)
    plan, arguments, results = prepare_forward(problem, out, lse, stats)
    size = launch(problem, plan, arguments)
    # A call that converts a tensor, fills one, or has a mod that captures any cannot be repeated.
    addresses += [result.data_ptr() for result in results[old:]]
    is_as_given = addresses == [each[0] for each in problem.described.values()]
    is_plain = not (options.get("min_seqlen_q") or any("." in name for name in options))
    if form is not None and is_as_given and is_plain:
        if len(runs) >= _REMEMBERED:
            runs.clear()
        layouts = [(tuple(x.shape), x.stride(), x.dtype) for x in results[old:]]
        runs[form] = Run(plan, arguments, q.get_device(), layouts, size)
    return results


def _form_of(given: Mapping[str, Any], lse: bool, stats: bool) -> tuple[Hashable, list[int]]:
    """All of a call but its tensors' addresses, and those. An unusual call has no form."""
    form: list[object] = [lse, stats, *given]
    addresses = []
    try:
        for x in given.values():
            kind = type(x)
            if kind is Tensor:
                addresses.append(address := x.data_ptr())
                form += x.shape, x.stride(), x.dtype, x.device, address & 15
            elif kind in _SIMPLE:
                form += kind, x
            elif kind is tuple and _SIMPLE.issuperset(map(type, x)):
                form.append(repr(x))
            else:
                return None, []
    except RuntimeError:  # A tensor has no memory of its own.
        return None, []
    return tuple(form), addresses
