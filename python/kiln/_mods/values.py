"""Stand-ins for a mod's arguments, and the list of steps that using them makes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from numbers import Integral, Real
from typing import Any, ClassVar, NoReturn

import torch
from torch import Tensor

from kiln._mods.ranges import bits_of
from kiln._native import MAX_RANK
from kiln._torch.tensors import DTYPE_NAMES

SCORE, BATCH, HEAD, QUERY, KEY, LEARNED = 1, 2, 4, 8, 16, 32

_LONGEST_VECTOR = 128
_READ_AS = {torch.uint8: torch.int8, torch.float64: torch.float32}

# An operation; the dtype that it works in; the earlier steps that it takes; and a detail:
#   "argument": which one.  "constant": its value.  "number": its field and its bits.
#   "load": its field.
Step = tuple[str, torch.dtype, tuple[int, ...], Any]


class Trace:
    """The steps of one mod, and the fields of the record that holds it.

    Numbers become fields as tensors do, so that the text does not change when they do. A tensor
    on another device is an error, unless the trace `copies` it.
    """

    def __init__(self, device: torch.device, copies: bool = False) -> None:
        self.device, self.copies = device, copies
        self.steps: list[Step] = []
        self.annotations: list[str] = []  # Of each field,
        self.captures: list[Tensor | float] = []  # and its value.
        self.gathers = False  # Whether anything is loaded by query or by key.
        self.steps_by_key = 0  # How many operations depend on the key.
        self.hides_gradient = False  # Whether a real that may learn was computed with autograd off.
        self._seen: list[tuple[Tensor, int]] = []

    def emit(
        self, name: str, dtype: torch.dtype, *operands: Value, detail: Any = None, axes: int = 0
    ) -> Value:
        for x in operands:
            axes |= x.axes
        self.steps_by_key += axes & KEY != 0
        if axes & (SCORE | LEARNED) and dtype.is_floating_point and not torch.is_grad_enabled():
            self.hides_gradient = True
        self.steps.append((name, dtype, tuple([x.step for x in operands]), detail))
        return Value(self, len(self.steps) - 1, dtype, axes)

    def learning(self, sources: Sequence[Tensor]) -> list[Tensor]:
        """Those of `sources`, and of the captures so far, that require gradients."""
        return [x for x in (*sources, *self.captures) if isinstance(x, Tensor) and x.requires_grad]

    def argument(self, axis: int) -> Value:
        return self._leaf("argument", torch.float32 if axis == SCORE else torch.int64, axis, axis)

    def constant(self, number: int) -> Value:
        """A number that the compiler sees."""
        dtype = torch.bool if isinstance(number, bool) else torch.int64
        return self._leaf("constant", dtype, number)

    def lift(self, x: object) -> Value:
        """Whatever may stand beside a `Value` in an operation."""
        if isinstance(x, Value):
            return x
        if isinstance(x, bool):
            return self.constant(True) if x else self.constant(False)
        if isinstance(x, (int, torch.SymInt)):
            return self._integer(x)  # type: ignore[arg-type]
        if isinstance(x, (float, torch.SymFloat)):
            field = self._field("f32", x)  # type: ignore[arg-type]
            return self._leaf("number", torch.float32, (field, 0))
        if isinstance(x, Tensor):
            return self._lift_tensor(x)
        if isinstance(x, Real):
            return self.lift(int(x) if isinstance(x, Integral) else float(x))
        if isinstance(x, Indexed):
            raise x.unfinished()
        if isinstance(x, Vector):
            raise TypeError("this needs one number, so reduce the vector, as with sum or any")
        raise TypeError(f"a {type(x).__name__} is neither a number nor a tensor")

    def load(self, tensor: Tensor, indices: list[Value]) -> Value:
        for index in indices:
            if index.dtype.is_floating_point or index.dtype == torch.bool:
                raise TypeError(f"an index must be an integer, not {index.dtype}")
        axes = LEARNED if tensor.requires_grad else 0
        value = self.emit("load", tensor.dtype, *indices, detail=self._view(tensor), axes=axes)
        self.gathers = self.gathers or value.axes & (QUERY | KEY) != 0
        return value

    def _leaf(self, name: str, dtype: torch.dtype, detail: Any, axis: int = 0) -> Value:
        self.steps.append((name, dtype, (), detail))
        return Value(self, len(self.steps) - 1, dtype, axis, is_number=axis == 0)

    def _integer(self, number: int) -> Value:
        bits = bits_of(number)
        if bits > 63 and number != -(2**63):
            raise TypeError(f"{number} does not fit int64")
        field = self._field("i32" if bits < 32 else "i64", number)
        return self._leaf("number", torch.int64, (field, max(bits, 1)))

    def _lift_tensor(self, x: Tensor) -> Value:
        if x.numel() != 1:
            raise TypeError(f"a tensor of the shape {tuple(x.shape)} is used with no index")
        is_elsewhere = x.is_cpu and self.device.type != "cpu"
        if is_elsewhere and not x.requires_grad and _READ_AS.get(x.dtype, x.dtype) in DTYPE_NAMES:
            return self.emit("to", x.dtype, self.lift(x.item()))
        return self.load(x.reshape(1).to(self.device), [self.constant(0)])

    def _field(self, annotation: str, value: Tensor | float) -> int:
        self.annotations.append(annotation)
        self.captures.append(value)
        return len(self.captures) - 1

    def _view(self, tensor: Tensor) -> int:
        for seen, field in self._seen:
            if seen is tensor:
                return field
        held = tensor
        if tensor.device != self.device:
            if not self.copies:
                raise TypeError(f"a captured tensor is on {tensor.device}, and q on {self.device}")
            held = held.to(self.device)
        if (dtype := _READ_AS.get(held.dtype)) is not None:
            held = held.to(dtype) if dtype.is_floating_point else held.view(dtype)
        if held.dtype not in DTYPE_NAMES or held.dim() > MAX_RANK:
            raise TypeError(f"Kiln cannot read {held.dim()} axes of {held.dtype}")
        field = self._field(f"View[{DTYPE_NAMES[held.dtype]}, {held.dim()}, True]", held)
        self._seen.append((tensor, field))
        return field


class StandIn:
    """What a mod takes for a tensor. `functions` adds its methods."""

    functions: ClassVar[dict[str, Callable[..., Any]]] = {}  # Each takes the trace first.
    trace: Trace
    dtype: torch.dtype

    @property
    def device(self) -> torch.device:
        return self.trace.device

    @classmethod
    def __torch_function__(
        cls, function: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> object:
        name, named = function.__name__.removeprefix("__").removesuffix("__"), kwargs or {}
        if name == "getitem":
            more = args[1] if isinstance(args[1], tuple) else args[1:]
            return Indexed(_trace_among(*more), args[0], [])[args[1]]
        if name not in StandIn.functions:
            raise TypeError(f"torch.{name} is not supported")
        trace = _trace_among(*args, *named.values())
        if function is Tensor.where:
            return trace.lift(args[0]).where(*args[1:], **named)
        if name == "tanh" and not torch.is_grad_enabled() and str(function) == "approx.tanh":
            with torch.enable_grad():  # attn-gym's, whose autograd.Function has tanh's own slope.
                return StandIn.functions[name](trace, *args, **named)
        return StandIn.functions[name](trace, *args, **named)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{name} is not supported")

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "if, and, or, not, min, max and chained comparisons need one answer, but the mod runs "
            "for all scores at once; use torch.where, &, |, ~, torch.minimum and torch.maximum"
        )

    def __index__(self) -> NoReturn:
        raise TypeError("this needs a Python number, but the mod runs for all scores at once")

    def __float__(self) -> NoReturn:
        self.__index__()


class Vector(StandIn):
    """A tensor of one short axis. Each element takes steps of its own."""

    def __init__(self, items: list[Value]) -> None:
        self.trace, self.dtype, self.items = items[0].trace, items[0].dtype, items

    def __getitem__(self, index: int | slice) -> Value | Vector:
        return Vector(self.items[index]) if isinstance(index, slice) else self.items[index]


class Indexed(StandIn):
    """A captured tensor that has some of its indices. With all but one, it acts as a vector."""

    def __init__(self, trace: Trace, tensor: Tensor, indices: list[Value]) -> None:
        self.trace, self.tensor, self.indices, self.dtype = trace, tensor, indices, tensor.dtype

    def unfinished(self) -> TypeError:
        return TypeError(
            f"a tensor of {self.tensor.dim()} axes has only {len(self.indices)} indices"
        )

    def vector(self, part: slice | None = None) -> Vector:
        if len(self.indices) + 1 != self.tensor.dim():
            raise self.unfinished()
        places = [*range(operator.index(self.tensor.shape[-1]))]
        places = places if part is None else places[part]
        if not 0 < len(places) <= _LONGEST_VECTOR:
            raise TypeError(f"a vector has 1 to {_LONGEST_VECTOR} elements, not {len(places)}")
        rows = [[*self.indices, self.trace.constant(place)] for place in places]
        return Vector([self.trace.load(self.tensor, indices) for indices in rows])

    def __getitem__(self, index: object) -> StandIn:
        more = index if isinstance(index, tuple) else (index,)
        if more and isinstance(more[-1], slice):
            leading = self.indices + [self.trace.lift(x) for x in more[:-1]]
            return Indexed(self.trace, self.tensor, leading).vector(more[-1])
        indices = self.indices + [self.trace.lift(x) for x in more]
        if len(indices) > self.tensor.dim():
            raise TypeError(f"a tensor of {self.tensor.dim()} axes has {len(indices)} indices")
        if len(indices) < self.tensor.dim():
            return Indexed(self.trace, self.tensor, indices)
        return self.trace.load(self.tensor, indices)


class Value(StandIn):
    """A tensor of no axes, as FlexAttention gives a mod.

    Attributes:
        step: The one that makes it.
        axes: What it depends on, as a sum of SCORE, BATCH, HEAD, QUERY, KEY and LEARNED.
        is_number: It is a Python number, and so takes the dtype of a tensor beside it.
    """

    def __init__(
        self, trace: Trace, step: int, dtype: torch.dtype, axes: int, is_number: bool = False
    ) -> None:
        self.trace, self.step, self.dtype = trace, step, dtype
        self.axes, self.is_number = axes, is_number

    def become(self, other: Value) -> Value:
        """Changes in place, so that all names for it see the change."""
        self.step, self.dtype, self.axes = other.step, other.dtype, other.axes
        return self


def _trace_among(*items: object) -> Trace:
    traces = [x.trace for x in items if isinstance(x, StandIn)]
    if not traces:
        raise TypeError("a mod's arguments cannot stand in a list")
    return traces[0]
