"""Attention under autograd.

`_save` and `_differentiate` are the one formula. PyTorch takes it in three forms: for a call that
bypasses the dispatcher, for the operator, and for the transforms of torch.func.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from kiln import _ops
from kiln._backward import check_recorded, new_remainder
from kiln._dispatch import are_plain, is_watched
from kiln._forward import run_forward
from kiln._no_backward import barred
from kiln._operator import operands
from kiln._packing import unpack
from kiln._precision import narrow
from kiln._problem import Problem
from kiln._tensors import expect_tensor


def _save(
    ctx: Any, given: Mapping[str, Any], out: Tensor, lse: Tensor, remainder: Tensor | None
) -> None:
    """Tensors are kept only by `save_for_backward`, where checkpointing can drop them."""
    tensors = {"out": out, "remainder": remainder, "lse": lse}
    tensors |= {name: x for name, x in given.items() if isinstance(x, Tensor)}
    ctx.names = tuple(tensors)
    ctx.settings = {name: x for name, x in given.items() if name not in tensors}
    ctx.save_for_backward(*tensors.values())
    ctx.set_materialize_grads(False)


def _differentiate(
    ctx: Any, needs: Iterable[bool], incoming: Sequence[Tensor | None], may_bypass: bool = False
) -> list[Tensor | None]:
    """A gradient or None for each name in `ctx.inputs`."""
    saved = dict(zip(ctx.names, ctx.saved_tensors, strict=True))
    saved["out_gradient"] = torch.zeros_like(saved["out"]) if incoming[0] is None else incoming[0]
    saved["lse_gradient"] = incoming[1]
    wanted = [name for name, needed in zip(ctx.inputs, needs, strict=True) if needed]
    given = saved | ctx.settings | {"wanted": wanted}
    with torch.no_grad():
        if may_bypass and not is_watched() and are_plain(saved.values()):
            *found, _ = _ops.recorded_backward(**given)
        else:
            *found, _ = _ops.backward(*operands(given))
    if torch.is_grad_enabled():
        found = [barred(x, saved.values(), "attention has no double backward") for x in found]
    return [*map(dict(zip(wanted, found, strict=True)).get, ctx.inputs)]


def run_with_autograd(problem: Problem, out: Tensor | None, lse: bool, stats: bool) -> list[Tensor]:
    """As `run_forward`."""
    inputs = problem.tensors | ({} if out is None else {"out": expect_tensor("out", out)})
    check_recorded(problem, [name for name, x in inputs.items() if x.requires_grad])
    apply: Callable[..., tuple[Tensor, ...]] = _Attention.apply
    result, sums, *statistics = apply(problem, out, stats, *problem.tensors.values())
    if out is not None:  # Autograd lets a function with several results write into no view.
        result = out.copy_(result)
    return [result, *[sums] * lse, *statistics]


class _Attention(torch.autograd.Function):
    """With `precision`, it saves only the copies in fp8."""

    @staticmethod
    def forward(
        ctx: Any, problem: Problem, template: Tensor | None, stats: bool, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        start = None if template is None else template.clone()
        ctx.inputs = tuple(problem.tensors)
        rotated_from = tensors[0].shape[-1] if "precision" in problem.settings else None
        narrow(problem)
        taken = problem.tensors.copy()
        remainder = new_remainder(taken["q"], taken["v"], problem.settings)
        if remainder is not None:
            problem.put("remainder", remainder)
        out, lse, *statistics = run_forward(problem, start, True, stats)
        _save(ctx, taken | problem.settings | {"rotated_from": rotated_from}, out, lse, remainder)
        ctx.mark_non_differentiable(*statistics)
        return out, lse, *statistics

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        needs = ctx.needs_input_grad[3:]
        return None, None, None, *_differentiate(ctx, needs, incoming, may_bypass=True)


def call_operator(given: Mapping[str, Any]) -> Sequence[Tensor]:
    """The results of kiln::attention."""
    tensors, *rest = operands(given)
    if torch._C._are_functorch_transforms_active():
        apply: Callable[..., tuple[Tensor, ...]] = _Transformed.apply
        return apply(_Opaque(rest), *tensors)
    results: list[Tensor] = _ops.forward(tensors, *rest)
    return results


def _save_operands(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    given = unpack(*inputs)
    ctx.inputs = [name for name, x in given.items() if isinstance(x, Tensor)]
    # What backward returns for the integers and the reals. An empty list counts as one of tensors.
    ctx.blanks = [None if numbers else [] for numbers in inputs[1:3]]
    remainder = output[-1] if len(output) > 2 + 2 * given["stats"] else None
    for name in "stats", "is_recorded", "unwritten":
        given.pop(name, None)
    _save(ctx, given, output[0], output[1], remainder)
    ctx.mark_non_differentiable(*output[2:])


def _differentiate_operands(ctx: Any, incoming: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return _differentiate(ctx, ctx.needs_input_grad[0], incoming), *ctx.blanks, None


_ops.forward.register_autograd(_differentiate_operands, setup_context=_save_operands)


@dataclass(frozen=True)
class _Opaque:
    """Operands that torch.func is not to look into."""

    operands: Sequence[Any]


class _Transformed(torch.autograd.Function):
    """torch.func cannot use a formula that is registered with an operator."""

    generate_vmap_rule = True

    @staticmethod
    def forward(rest: _Opaque, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(_ops.forward(list(tensors), *rest.operands))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        _save_operands(ctx, (inputs[1:], *inputs[0].operands), output)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *_differentiate(ctx, ctx.needs_input_grad[1:], incoming)
