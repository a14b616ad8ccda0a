"""The operator kiln::attention, and its gradients."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from kiln import _native
from kiln._attention.backward import DIFFERENTIABLE, differentiate
from kiln._attention.forward import STATISTICS, forward, kept_for_backward
from kiln._attention.tangents import tangents_of
from kiln._torch.no_backward import barred
from kiln._torch.operators import Given, Operator, Run, is_transformed, tensors_of


def _attend(given: Given, run: Run) -> list[Tensor]:
    """Where `min_seqlen_q` skips a sequence, out is as "unwritten"."""
    if (start := given.pop("unwritten", None)) is not None:
        given["out"] = start.clone(memory_format=torch.contiguous_format)
    return forward(given, run, given.pop("with_lse"), given.pop("with_stats"))


class _Call:
    """All of a call but its tensors. torch.func does not look into this."""

    __slots__ = "names", "others"

    def __init__(self, names: Sequence[str], others: Given) -> None:
        self.names, self.others = names, others

    def given(self, tensors: Sequence[Tensor]) -> Given:
        return dict(zip(self.names, tensors, strict=True), **self.others)


def record(given: Given) -> Sequence[Tensor]:
    """A graph that was traced with no gradients may not have asked for the lse."""
    tensors, others = {}, {}
    for name, x in given.items():
        if isinstance(x, Tensor):
            tensors[name] = x
        else:
            others[name] = x
    expect_differentiable(tensors)
    others["with_lse"] = True
    apply: Callable[..., Sequence[Tensor]] = (_Transformed if is_transformed() else _Eager).apply
    results = apply(_Call([*tensors], others), *tensors.values())
    return results if given["with_lse"] else (results[0], *results[2:])


class _Transformed(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(attend(call.given(tensors)))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        """Tensors are kept only by `save_for_backward`, where checkpointing can drop them."""
        call, *tensors = inputs
        saved, others = dict(zip(call.names, tensors, strict=True)), call.others.copy()
        saved.pop("unwritten", None)
        saved["out"], saved["lse"], *rest = output
        if forward_ad._current_level >= 0:
            ctx.whole, ctx.results = _Call([*saved], others), len(output)
            ctx.save_for_forward(*saved.values())
        if others.pop("with_stats"):
            del rest[: len(STATISTICS)]
        if others.pop("trains"):
            saved.update(zip(kept_for_backward(saved | others), rest, strict=True))
        if "narrowed_q" in saved:
            del saved["q"], saved["k"], saved["v"]
        del others["with_lse"]
        ctx.inputs, ctx.call = call.names, _Call([*saved], others)
        ctx.save_for_backward(*saved.values())
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*output[2:])

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *_gradients(ctx, ctx.needs_input_grad[1:], incoming[0], incoming[1])

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        given = ctx.whole.given(ctx.saved_tensors)
        moved = {name: x for name, x in zip(ctx.inputs, tangents, strict=True) if x is not None}
        with torch.no_grad():
            found = [*tangents_of(attend, given, moved)]
        if torch.is_grad_enabled():
            sources = [*tensors_of(given).values(), *moved.values()]
            found = [barred(x, sources, "attention's tangent has no gradient") for x in found]
        return *found, *[None] * (ctx.results - 2)


class _Eager(torch.autograd.Function):
    """The same in the older form, which torch.func cannot use, and which is quicker to call."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
        _Transformed.setup_context(ctx, inputs, output := _Transformed.forward(*inputs))
        return output

    backward = staticmethod(_Transformed.backward)
    jvp = staticmethod(_Transformed.jvp)


def expect_differentiable(tensors: dict[str, Tensor]) -> None:
    if tensors["q"].element_size() == 1:
        raise ValueError(
            "q: autograd would round the gradients of fp8 inputs to fp8, with no scale; "
            'use precision="fp8" on wider ones, or attention_backward'
        )
    for name, x in tensors.items():
        if x.requires_grad and name not in DIFFERENTIABLE and "." not in name:
            raise ValueError(f"{name} requires gradients, and gets none; pass {name}.detach()")


def _gradients(
    ctx: Any, needs: Iterable[bool], of_out: Tensor | None, of_lse: Tensor | None
) -> list[Tensor | None]:
    """One, or None, for each of `ctx.inputs`."""
    given = ctx.call.given(ctx.saved_tensors)
    given["out_gradient"] = torch.zeros_like(given["out"]) if of_out is None else of_out
    given |= {"lse_gradient": of_lse, "has_all_keys": of_lse is None}
    wanted = [name for name, needed in zip(ctx.inputs, needs, strict=True) if needed]
    with torch.no_grad():
        *found, _ = differentiate(given | {"wanted": wanted})
    if torch.is_grad_enabled():
        sources = tensors_of(given).values()
        found = [barred(x, sources, "attention has no double backward") for x in found]
    return [*map(dict(zip(wanted, found, strict=True)).get, ctx.inputs)]


attend = Operator("attention", _attend, _native.attend, record)
