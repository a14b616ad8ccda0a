"""Attention's operators: what each computes, and the shapes of its results."""

from collections.abc import Collection, Iterable
from typing import Any

import torch
from torch import Tensor

from kiln import _flops
from kiln._backward import (
    attention_backward,
    check_recorded,
    differentiate,
    new_remainder,
    run_backward,
)
from kiln._forward import run_forward
from kiln._operator import define
from kiln._precision import narrow
from kiln._problem import Problem


def _forward(
    stats: bool, is_recorded: bool, unwritten: Tensor | None = None, **given: Any
) -> list[Tensor]:
    """Returns out and lse, then highest and total if `stats`, then any remainder.

    Where `min_seqlen_q` skips a sequence, out is as `unwritten`.
    """
    remainder = _remainder(given, is_recorded)
    problem = _problem(given, remainder)
    narrow(problem)
    out = None if unwritten is None else unwritten.clone(memory_format=torch.contiguous_format)
    return run_forward(problem, out, True, stats) + ([] if remainder is None else [remainder])


def _blank_forward(stats: bool, is_recorded: bool, **given: Any) -> list[Tensor]:
    q, v = given["q"], given["v"]
    dtype = given.get("out_dtype", torch.bfloat16 if q.element_size() == 1 else q.dtype)
    out = q.new_empty((*q.shape[:-1], v.shape[-1]), dtype=dtype)
    results = out, *(_blank_rows(q) for _ in range(1 + 2 * stats)), _remainder(given, is_recorded)
    return [x for x in results if x is not None]


def recorded_backward(
    wanted: Collection[str], remainder: Tensor | None, **given: Any
) -> list[Tensor]:
    """Returns the `wanted` gradients and delta, from what autograd has saved.

    A call that bypassed the dispatcher has saved its inputs as the kernels took them, and adds
    `rotated_from`. The operator has saved its own arguments.
    """
    names = "out", "lse", "out_gradient", "lse_gradient"
    others = {name: x for name in names if (x := given.pop(name)) is not None}
    if "rotated_from" in given:
        rotated_from = given.pop("rotated_from")
        gradients, delta = run_backward(_problem(given, remainder), others, wanted, rotated_from)
    else:
        check_recorded(problem := _problem(given, remainder), wanted)
        gradients, delta = differentiate(problem, others, wanted, {}, given.get("kv_layout"))
    return [*(gradients[name] for name in wanted), delta]


def _backward(**given: Any) -> list[Tensor]:
    return _laid_out(recorded_backward(**given), given)


def _gradients(**given: Any) -> list[Tensor]:
    """As `attention_backward`. Returns the `wanted` gradients and delta."""
    found = attention_backward(**given)
    return _laid_out([*(getattr(found, name) for name in given["wanted"]), found.delta], given)


def _blank_gradients(device: str | None = None, **given: Any) -> list[Tensor]:
    def blank(name: str) -> Tensor:
        x: Tensor = given[name]
        dtype = given["out"].dtype if x.element_size() == 1 else x.dtype
        if name in ("q", "k") and given.get("rotated_from"):
            return x.new_empty((*x.shape[:-1], given["rotated_from"]), dtype=dtype, device=device)
        return torch.empty_like(x, dtype=dtype, device=device)

    return [*map(blank, given["wanted"]), _blank_rows(given["q"], device)]


def _laid_out(found: Iterable[Tensor], given: dict[str, Any]) -> list[Tensor]:
    """Compiled code relies on the dtypes and strides of the blanks."""

    def as_blank(x: Tensor, blank: Tensor) -> Tensor:
        if (x.dtype, x.stride(), x.storage_offset()) == (blank.dtype, blank.stride(), 0):
            return x
        return x.new_empty_strided(blank.shape, blank.stride(), dtype=blank.dtype).copy_(x)

    return [*map(as_blank, found, _blank_gradients("meta", **given))]


def _blank_rows(q: Tensor, device: str | None = None) -> Tensor:
    *slabs, tokens, heads, _ = q.shape
    return q.new_empty((*slabs, heads, tokens), dtype=torch.float32, device=device)


def _remainder(given: dict[str, Any], is_recorded: bool) -> Tensor | None:
    return new_remainder(given["q"], given["v"], given) if is_recorded else None


def _problem(given: dict[str, Any], remainder: Tensor | None) -> Problem:
    problem = Problem(given.pop("q"), given.pop("k"), given.pop("v"), given)
    problem.settle_seed(may_draw=False)
    if remainder is not None:
        problem.put("remainder", remainder)
    return problem


forward = define("attention", _forward, _blank_forward)
backward = define("attention_backward", _backward, _blank_gradients)
gradients = define("attention_gradients", _gradients, _blank_gradients)
_flops.formulas |= {
    torch.ops.kiln.attention: _flops.forward,
    torch.ops.kiln.attention_backward: _flops.backward,
    torch.ops.kiln.attention_gradients: _flops.backward,
}
