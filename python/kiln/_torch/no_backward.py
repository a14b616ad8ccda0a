"""Results that have no gradient, and say so if a backward pass reaches them."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, NoReturn, ParamSpec, TypeVar, cast

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

P = ParamSpec("P")
R = TypeVar("R")


def barred(result: Tensor, sources: Iterable[Tensor | None], reason: str) -> Tensor:
    """`result`, which was computed from `sources` with gradients off."""
    apply: Callable[..., Tensor] = _Barred.apply
    return apply(reason, result, *sources)


class _Barred(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(reason: str, result: Tensor, *sources: Tensor | None) -> Tensor:
        return result.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.reason = inputs[0]

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> NoReturn:
        raise NotImplementedError(ctx.reason)


def no_backward(name: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """As `torch.no_grad`, but the results of the function called `name` are `barred`."""
    reason = f"{name} has no backward pass; detach its result, or call it under torch.no_grad()"

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def call(*positional: P.args, **named: P.kwargs) -> R:
            if not torch.is_grad_enabled():
                return function(*positional, **named)
            with torch.no_grad():
                results = function(*positional, **named)
            sources = _tensors_in([*positional, *named.values()])
            if not any(x.requires_grad for x in sources):
                return results

            def bar(result: Tensor) -> Tensor:
                is_callers = any(result is x for x in sources)
                same = barred(result, sources, reason)
                return result.copy_(same) if is_callers else same

            return cast("R", tree_map_only(Tensor, bar, results))

        return call

    return decorate


def _tensors_in(values: Iterable[object]) -> list[Tensor]:
    found = []
    for x in values:
        if isinstance(x, Tensor):
            found.append(x)
        elif isinstance(x, (tuple, list)):
            found += _tensors_in(x)
        elif isinstance(x, dict):
            found += _tensors_in(x.values())
    return found
