from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kiln._backward import check_recorded, new_remainder, run_backward
from kiln._forward import run_forward
from kiln._precision import narrow
from kiln._problem import Problem
from kiln._tensors import expect_tensor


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
    @staticmethod
    def forward(
        ctx: Any, problem: Problem, template: Tensor | None, stats: bool, *tensors: Tensor
    ) -> tuple[Tensor, ...]:
        start = None if template is None else template.clone()
        ctx.inputs = tuple(problem.tensors)
        ctx.rotated_from = tensors[0].shape[-1] if "precision" in problem.settings else None
        narrow(problem)
        ctx.names, ctx.settings = tuple(problem.tensors), problem.settings
        q, _, v = (tensors := tuple(problem.tensors.values()))[:3]
        remainder = new_remainder(q, v, problem.settings)
        if remainder is not None:
            problem.put("remainder", remainder)
        out, lse, *statistics = run_forward(problem, start, True, stats)
        # Tensors are kept only by `save_for_backward`, where checkpointing can drop them.
        ctx.save_for_backward(out, remainder, lse, *tensors)
        ctx.mark_non_differentiable(*statistics)
        ctx.set_materialize_grads(False)
        return out, lse, *statistics

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():
            raise NotImplementedError("create_graph=True: attention has no double backward")
        out, remainder, lse, q, k, v, *tensors = ctx.saved_tensors
        problem = Problem(q, k, v, ctx.settings | dict(zip(ctx.names[3:], tensors, strict=True)))
        if remainder is not None:
            problem.put("remainder", remainder)
        out_gradient, lse_gradient = incoming[:2]
        others = {"out": out, "lse": lse}
        others["out_gradient"] = torch.zeros_like(out) if out_gradient is None else out_gradient
        if lse_gradient is not None:
            others["lse_gradient"] = lse_gradient

        needs = zip(ctx.inputs, ctx.needs_input_grad[3:], strict=True)
        wanted = [name for name, needed in needs if needed]
        gradients, _ = run_backward(problem, others, wanted, ctx.rotated_from)
        return None, None, None, *map(gradients.get, ctx.inputs)
