"""The custom operators that stand for Kiln's calls under torch.compile.

An operator's schema is fixed and attention's options are many, so a call is packed into lists of
tensors, integers and reals, and a `form` that says which is which. Integers may be symbolic.
"""

import ast
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from kiln._backward import check_recorded, differentiate, new_remainder
from kiln._forward import run_forward
from kiln._precision import narrow
from kiln._problem import Problem

Packed = tuple[list[Tensor], list[int], list[float], str]


def pack(arguments: Mapping[str, object]) -> Packed:
    tensors: list[Tensor] = []
    integers: list[int] = []
    reals: list[float] = []

    def spell(value: object) -> str:
        if isinstance(value, Tensor):
            tensors.append(value)
            return "['tensor']"
        if isinstance(value, (tuple, list)):
            return "(" + "".join([spell(item) + "," for item in value]) + ")"
        if isinstance(value, (int, torch.SymInt)) and not isinstance(value, bool):
            integers.append(value)  # type: ignore[arg-type]
            return "['integer']"
        if isinstance(value, (float, torch.SymFloat)):
            reals.append(value)  # type: ignore[arg-type]
            return "['real']"
        return f"['{value}']" if isinstance(value, torch.dtype) else repr(value)

    entries = [f"'{name}':{spell(x)}," for name, x in arguments.items() if x is not None]
    return tensors, integers, reals, "{" + "".join(entries) + "}"


_parse = lru_cache(maxsize=256)(ast.literal_eval)


def unpack(
    tensors: list[Tensor], integers: list[int], reals: list[float], form: str
) -> dict[str, Any]:
    lists = {"tensor": iter(tensors), "integer": iter(integers), "real": iter(reals)}

    def fill(item: object) -> object:
        if isinstance(item, list):
            return next(lists[item[0]]) if item[0] in lists else getattr(torch, item[0][6:])
        return tuple(map(fill, item)) if isinstance(item, tuple) else item

    return {name: fill(item) for name, item in _parse(form).items()}


def traced_attention(
    arguments: dict[str, Any], out: Tensor | None, lse: bool, stats: bool
) -> list[Tensor]:
    """As `run_forward`. `arguments` has q, k, v and the options."""
    q = arguments["q"]
    if arguments.get("dropout") and arguments.get("dropout_seed") is None:
        arguments["dropout_seed"] = torch.randint(2**63 - 1, (1,), device=q.device)
    if out is not None and arguments.get("min_seqlen_q"):
        raise ValueError("out and min_seqlen_q exclude each other under torch.compile")
    if out is not None and (q.element_size() == 1 or arguments.get("precision")):
        arguments.setdefault("out_dtype", out.dtype)
    arguments["is_recorded"] = torch.is_grad_enabled() and any(
        isinstance(x, Tensor) and x.requires_grad for x in arguments.values()
    )
    result, sums, *rest = attention(*pack(arguments), stats)
    if out is not None and (out.shape != result.shape or out.dtype != result.dtype):
        raise ValueError(
            f"out: expected {result.dtype} of the shape {tuple(result.shape)}, "
            f"got {out.dtype} of the shape {tuple(out.shape)}"
        )
    return [result if out is None else out.copy_(result), *[sums] * lse, *rest[: 2 * stats]]


@torch.library.custom_op("kiln::attention", mutates_args=())
def attention(
    tensors: list[Tensor], integers: list[int], reals: list[float], form: str, stats: bool
) -> list[Tensor]:
    """Returns out and lse, then highest and total if `stats`, then any remainder."""
    given = unpack(tensors, integers, reals, form)
    remainder = _remainder(given)
    problem = _problem(given, remainder)
    narrow(problem)
    return run_forward(problem, None, True, stats) + ([] if remainder is None else [remainder])


@attention.register_fake
def _(
    tensors: list[Tensor], integers: list[int], reals: list[float], form: str, stats: bool
) -> list[Tensor]:
    given = unpack(tensors, integers, reals, form)
    q, v = given["q"], given["v"]
    dtype = given.get("out_dtype", torch.bfloat16 if q.element_size() == 1 else q.dtype)
    *slabs, tokens, heads, _ = q.shape
    rows = [q.new_empty((*slabs, heads, tokens), dtype=torch.float32) for _ in range(1 + 2 * stats)]
    results = q.new_empty((*q.shape[:-1], v.shape[-1]), dtype=dtype), *rows, _remainder(given)
    return [x for x in results if x is not None]


@torch.library.custom_op("kiln::attention_backward", mutates_args=())
def attention_backward(
    tensors: list[Tensor], integers: list[int], reals: list[float], form: str
) -> list[Tensor]:
    """Returns a contiguous gradient for each name in "wanted"."""
    given = unpack(tensors, integers, reals, form)
    wanted, remainder = given.pop("wanted"), given.pop("remainder", None)
    names = ["out", "lse", "out_gradient", "lse_gradient"]
    others = {name: given.pop(name) for name in names if name in given}
    places = {name: given[name].new_empty(given[name].shape) for name in "qkv" if name in wanted}
    if "q" in places and given.get("min_seqlen_q"):
        places["q"].zero_()
    problem = _problem(given.copy(), remainder)
    check_recorded(problem, wanted)
    gradients, _ = differentiate(problem, others, wanted, places, given.get("kv_layout"))
    return [gradients[name].to(given[name].dtype).contiguous() for name in wanted]


@attention_backward.register_fake
def _(tensors: list[Tensor], integers: list[int], reals: list[float], form: str) -> list[Tensor]:
    given = unpack(tensors, integers, reals, form)
    return [given[name].new_empty(given[name].shape) for name in given["wanted"]]


def _remainder(given: dict[str, Any]) -> Tensor | None:
    return new_remainder(given["q"], given["v"], given) if given.get("is_recorded") else None


def _problem(given: dict[str, Any], remainder: Tensor | None) -> Problem:
    given.pop("is_recorded", None)
    problem = Problem(given.pop("q"), given.pop("k"), given.pop("v"), given)
    problem.settle_seed(may_draw=False)
    if remainder is not None:
        problem.put("remainder", remainder)
    return problem


def _remember(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    tensors, *ctx.rest, stats = inputs
    remainder = output[-1] if len(output) > 2 + 2 * stats else None
    ctx.save_for_backward(*output[:2], remainder, *tensors)
    ctx.mark_non_differentiable(*output[2:])


def _backward(ctx: Any, incoming: list[Tensor | None]) -> tuple[Any, ...]:
    out, lse, remainder, *tensors = ctx.saved_tensors
    given = unpack(tensors, *ctx.rest)
    names = [name for name, x in given.items() if isinstance(x, Tensor)]
    wanted = [name for name, needed in zip(names, ctx.needs_input_grad[0], strict=True) if needed]
    out_gradient = torch.zeros_like(out) if incoming[0] is None else incoming[0]
    given |= {"out": out, "lse": lse, "out_gradient": out_gradient, "lse_gradient": incoming[1]}
    gradients = attention_backward(*pack(given | {"remainder": remainder, "wanted": wanted}))
    by_name = dict(zip(wanted, gradients, strict=True))
    # An empty list counts as one of tensors.
    return [*map(by_name.get, names)], *(None if x else [] for x in ctx.rest[:2]), None, None


attention.register_autograd(_backward, setup_context=_remember)
