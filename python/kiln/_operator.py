"""Making PyTorch operators of functions that hand addresses to the C API."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch._library.custom_ops import CustomOpDef
from torch._subclasses.fake_tensor import FakeTensor

from kiln._dispatch import are_plain, is_jit_tracing, is_watched, refuse_what_operators_lose
from kiln._flops import inform_counters
from kiln._packing import SCHEMA, Packed, pack, unpack

P = ParamSpec("P")
R = TypeVar("R")
Body = Callable[..., Any]  # From arguments by name to a tensor, or several.


def has_no_memory(x: Tensor) -> bool:
    """Whether it is only a shape, so that a call on it allocates its results and runs nothing."""
    return isinstance(x, FakeTensor) or x.is_meta


def operands(given: Mapping[str, object]) -> Packed:
    refuse_what_operators_lose(given)
    if not torch.compiler.is_dynamo_compiling():
        inform_counters()
    return pack(given)


def define(name: str, real: Body, fake: Body) -> CustomOpDef:
    """The operator kiln::`name`, which takes `operands` and returns a list of new tensors."""

    def results(body: Body, packed: Sequence[Any]) -> list[Tensor]:
        found = body(**_checked(unpack(*packed)))
        found = [found] if isinstance(found, Tensor) else found
        return [x.clone() if any(x is given for given in packed[0]) else x for x in found]

    def each_in_turn(info: Any, axes: Sequence[Any], tensors: list[Tensor], *rest: Any) -> Any:
        pairs = list(zip(tensors, axes[0], strict=True))
        parts = [
            defined([x if axis is None else x.select(axis, index) for x, axis in pairs], *rest)
            for index in range(info.batch_size)
        ]
        stacks = [torch.stack(part) for part in zip(*parts, strict=True)]
        return stacks, [0] * len(stacks)

    defined = torch.library.custom_op(
        f"kiln::{name}",
        lambda *packed: results(real, packed),
        mutates_args=(),
        schema=f"({SCHEMA}) -> Tensor[]",
    )
    defined.register_fake(lambda *packed: results(fake, packed))
    defined.register_vmap(each_in_turn)
    return defined


def operator(
    name: str, result: Callable[[list[Tensor]], Any] = list
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Makes a function an operator wherever it needs to be one.

    The function returns a tensor or several, and `result` makes the same from a list of them. It
    must launch nothing if its input `has_no_memory`.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        defined = define(name, function, function)
        return _either(function, lambda given: result(defined(*operands(given))))

    return decorate


def writing_operator(name: str) -> Callable[[Callable[P, None]], Callable[P, None]]:
    """As `operator`, for a function that only writes into the tensors that its `written` names."""

    def decorate(function: Callable[P, None]) -> Callable[P, None]:
        def run(body: Body, written: list[Tensor], *packed: Any) -> None:
            given = unpack(*packed)
            body(**_checked(given | dict(zip(given["written"], written, strict=True))))

        def call(given: dict[str, Any]) -> None:
            if is_jit_tracing():
                raise NotImplementedError(f"torch.jit.trace would drop what kiln::{name} writes")
            refuse_what_operators_lose(given)
            defined([given.pop(each) for each in given["written"]], *pack(given))

        defined = torch.library.custom_op(
            f"kiln::{name}",
            lambda *packed: run(function, *packed),
            mutates_args=["written"],
            schema=f"(Tensor(a!)[] written, {SCHEMA}) -> ()",
        )
        defined.register_fake(lambda *packed: run(lambda **_: None, *packed))
        return _either(function, call)

    return decorate


def _either(direct: Callable[P, R], dispatched: Callable[[dict[str, Any]], R]) -> Callable[P, R]:
    names = tuple(inspect.signature(direct).parameters)

    @wraps(direct)
    def call(*positional: P.args, **named: P.kwargs) -> R:
        if is_watched() or not are_plain((*positional, *named.values())):
            return dispatched({names[index]: x for index, x in enumerate(positional)} | named)
        return direct(*positional, **named)

    return call


def _checked(given: dict[str, Any]) -> dict[str, Any]:
    """A traced graph comes here with no other check, and so does a call with one meta tensor."""
    with torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.ADInplaceOrView, False):
        refuse_what_operators_lose(given)  # It takes a view to find a tangent.
    (first, device), *others = [(n, x.device) for n, x in given.items() if isinstance(x, Tensor)]
    for name, other in others:
        if other != device:
            raise ValueError(f"{name} is on {other}, but {first} is on {device}")
    return given
