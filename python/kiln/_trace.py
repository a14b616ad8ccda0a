"""Stand-ins for a mod's arguments, which write down in the tile language what is done to them."""

from __future__ import annotations

import math
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, NoReturn

import torch
from torch import Tensor

from kiln._native import MAX_RANK
from kiln._tensors import DTYPE_NAMES

# In rising order: arithmetic on two kinds gives the later.
KINDS = {"bool": torch.bool, "i32": torch.int32, "i64": torch.int64, "f32": torch.float32}
_LARGEST = 2**31 - 1


def kind_of(dtype: torch.dtype) -> str:
    if dtype.is_floating_point:
        return "f32"
    return "bool" if dtype == torch.bool else "i64" if dtype.itemsize == 8 else "i32"


class Trace:
    """The body of one mod, and the fields of the record that holds it.

    Numbers become fields as tensors do, so that the text does not change when they do. A tensor
    on another device is an error, unless the trace `copies` it.
    """

    def __init__(self, device: torch.device, copies: bool = False) -> None:
        self.device, self.copies = device, copies
        self.lines: list[str] = []
        self.fields: list[tuple[str, Tensor | float]] = []  # Each an annotation and its value.
        self.gathers = False  # Whether anything is loaded by query or by key.
        self.steps_by_key = 0  # How many lines depend on the key.
        self._seen: list[tuple[Tensor, str]] = []

    def emit(self, form: str, kind: str, *operands: Value) -> Value:
        name = f"t{len(self.lines)}"
        self.lines.append(f"{name} = " + form.format(*[x.text for x in operands]))
        axes = "".join([axis for axis in "sbhqk" if any(axis in x.axes for x in operands)])
        self.steps_by_key += "k" in axes
        return Value(self, name, kind, axes)

    def lift(self, x: object) -> Value:
        """Whatever may stand beside a `Value` in an operation."""
        if isinstance(x, Value):
            return x
        if isinstance(x, Tensor):
            return self._lift_tensor(x)
        if isinstance(x, bool):
            return Value(self, f"({x}).to(bool)", "bool")
        if isinstance(x, (int, Integral)):
            kind = "i32" if abs(int(x)) <= _LARGEST else "i64"
            return Value(self, self._field(kind, int(x)), kind)
        if isinstance(x, (float, Real)):
            return Value(self, self._field("f32", float(x)), "f32")
        if isinstance(x, Indexed):
            raise TypeError(f"a tensor of {x.tensor.dim()} axes has only {len(x.indices)} indices")
        raise TypeError(f"a {type(x).__name__} is neither a number nor a tensor")

    def load(self, tensor: Tensor, indices: list[Value]) -> Value:
        view = self._view(tensor)
        places = [self._place(view, axis, index) for axis, index in enumerate(indices)]
        kind = kind_of(tensor.dtype)
        form = f"load({view}[{', '.join(['{}'] * len(places))}]).to({kind})"
        value = self.emit(form + (" & 255" if tensor.dtype == torch.uint8 else ""), kind, *places)
        self.gathers = self.gathers or "q" in value.axes or "k" in value.axes
        return value

    def _lift_tensor(self, x: Tensor) -> Value:
        if x.numel() != 1:
            raise TypeError(f"a tensor of the shape {tuple(x.shape)} is used with no index")
        if x.is_cpu and self.device.type != "cpu" and not x.requires_grad:
            return self.lift(x.item())
        return self.load(x.reshape(1).to(self.device), [Value(self, "0", "i32", is_index=True)])

    def _field(self, annotation: str, value: Tensor | float) -> str:
        self.fields.append((annotation, value))
        return f"self.c{len(self.fields) - 1}"

    def _view(self, tensor: Tensor) -> str:
        for seen, name in self._seen:
            if seen is tensor:
                return name
        if tensor.device != self.device and not self.copies:
            raise TypeError(f"a captured tensor is on {tensor.device}, and q on {self.device}")
        held = tensor
        if tensor.dtype == torch.uint8:
            held = tensor.view(torch.int8)
        elif tensor.dtype == torch.float64:
            held = tensor.float()
        if held.dtype not in DTYPE_NAMES or held.dim() > MAX_RANK:
            raise TypeError(f"Kiln cannot read {held.dim()} axes of {held.dtype}")
        name = self._field(
            f"View[{DTYPE_NAMES[held.dtype]}, {held.dim()}, True]", held.to(self.device)
        )
        self._seen.append((tensor, name))
        return name

    def _place(self, view: str, axis: int, index: Value) -> Value:
        """As in PyTorch, a negative index counts from the end."""
        if index.kind not in ("i32", "i64"):
            raise TypeError(f"an index must be an integer, not {index.dtype}")
        if index.is_index:
            return index
        wrapped = f"where({{0}} < 0, {{0}} + {view}.shape[{axis}], {{0}})"
        if index.kind == "i64":
            wrapped = f"minimum(maximum({wrapped}, -1), {_LARGEST}).to(i32)"
        return self.emit(wrapped, "i32", index)


class Indexed:
    """A captured tensor that has some of its indices."""

    def __init__(self, trace: Trace, tensor: Tensor, indices: list[Value]) -> None:
        self.trace, self.tensor, self.indices = trace, tensor, indices

    def __getitem__(self, index: object) -> Indexed | Value:
        more = index if isinstance(index, tuple) else (index,)
        indices = self.indices + [self.trace.lift(x) for x in more]
        if len(indices) > self.tensor.dim():
            raise TypeError(f"a tensor of {self.tensor.dim()} axes has {len(indices)} indices")
        if len(indices) < self.tensor.dim():
            return Indexed(self.trace, self.tensor, indices)
        return self.trace.load(self.tensor, indices)


class Value:
    """One number for each score. `OPERATIONS` gives it its operators and methods.

    Attributes:
        axes: What it depends on: the score, batch, head, query and key, as letters of "sbhqk".
        is_index: It is known to lie in range wherever it matters.
    """

    def __init__(
        self, trace: Trace, text: str, kind: str, axes: str = "", is_index: bool = False
    ) -> None:
        self.trace, self.text, self.kind = trace, text, kind
        self.axes, self.is_index = axes, is_index
        self.dtype, self.device = KINDS[kind], trace.device

    @classmethod
    def __torch_function__(
        cls, function: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> object:
        name, named = function.__name__.strip("_"), kwargs or {}
        if name == "getitem":
            more = args[1] if isinstance(args[1], tuple) else args[1:]
            return Indexed(_trace_among(*more), args[0], [])[args[1]]
        if name not in OPERATIONS:
            raise TypeError(f"torch.{name} is not supported")
        return OPERATIONS[name](_trace_among(*args, *named.values()), *args, **named)

    def __getattr__(self, name: str) -> NoReturn:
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


def _trace_among(*items: object) -> Trace:
    traces = [x.trace for x in items if isinstance(x, Value)]
    if not traces:
        raise TypeError("a mod's arguments cannot stand in a list")
    return traces[0]


def _widest(*values: Value) -> str:
    return [kind for kind in KINDS if any(x.kind == kind for x in values)][-1]


def _formula(form: str, kind: str | None = None, on_bools: str = "") -> Callable[..., Value]:
    """With no `kind`, the result has the widest of its operands'."""

    def operation(trace: Trace, *operands: object) -> Value:
        if len(operands) != (2 if "{1}" in form else 1):
            raise TypeError(f"{len(operands)} operands do not suit this operation")
        values = [trace.lift(x) for x in operands]
        widest = _widest(*values)
        if widest == "bool" and on_bools:
            return trace.emit(on_bools, "bool", *values)
        if kind is None and widest == "bool":
            return trace.emit(f"({form}).to(i32)", "i32", *values)
        return trace.emit(form, kind or widest, *values)

    return operation


def _bitwise(form: str) -> Callable[..., Value]:
    def operation(trace: Trace, *operands: object) -> Value:
        values = [trace.lift(x) for x in operands]
        if _widest(*values) == "f32":
            raise TypeError("bitwise operators do not take floats; put comparisons in brackets")
        return _formula(form, on_bools=form)(trace, *values)

    return operation


def _by_constant(form: str) -> Callable[..., Value]:
    """Dividing by an integer is much faster if the compiler sees it."""

    def operation(trace: Trace, x: object, divisor: object) -> Value:
        if type(divisor) is int and 0 < abs(divisor) <= _LARGEST:
            return _formula(form.format("{0}", f"({divisor})"))(trace, x)
        return _formula(form)(trace, x, divisor)

    return operation


def _divide(trace: Trace, x: object, y: object, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return OPERATIONS["floordiv"](trace, x, y)
    if rounding_mode is not None:
        raise TypeError(f"rounding_mode={rounding_mode!r} is not supported")
    # A reciprocal is quicker, but may leave a whole quotient of positions just short of itself.
    if isinstance(y, (int, float)) and y != 0 and "s" in trace.lift(x).axes:
        return OPERATIONS["mul"](trace, x, 1 / y)
    return _formula("{0}.to(f32) / {1}", "f32")(trace, x, y)


def _power(trace: Trace, base: object, exponent: object) -> Value:
    if isinstance(base, (int, float)) and base > 0:
        return OPERATIONS["exp2"](trace, OPERATIONS["mul"](trace, exponent, math.log2(base)))
    if isinstance(exponent, (int, float)) and exponent in range(-16, 17):
        product = " * ".join(["{0}"] * abs(int(exponent))) or "{0} * 0 + 1"
        form = product if exponent >= 0 else f"1.0 / ({product})"
        return _formula(form, None if type(exponent) is int and exponent >= 0 else "f32")(
            trace, _convert(trace, base, torch.float32) if type(exponent) is float else base
        )
    x, n = (_convert(trace, each, torch.float32) for each in (base, exponent))
    # A negative base has a power only if the exponent is whole.
    size = "exp2(log2(where(floor({1}) == {1}, abs({0}), {0})) * {1})"
    sign = "where(({0} < 0) & (floor({1} * 0.5) != {1} * 0.5), -1.0, 1.0)"
    return trace.emit(f"where({{1}} == 0, 1.0, {size} * {sign})", "f32", x, n)


def _where(trace: Trace, condition: object, input: object, other: object) -> Value:
    chooser, *sides = (trace.lift(x) for x in (condition, input, other))
    if chooser.kind != "bool":
        raise TypeError(f"where needs a bool condition, not {chooser.dtype}")
    return trace.emit("where({}, {}, {})", _widest(*sides), chooser, *sides)


def _clamp(trace: Trace, x: object, min: object = None, max: object = None) -> Value:
    raised = trace.lift(x) if min is None else OPERATIONS["maximum"](trace, x, min)
    return raised if max is None else OPERATIONS["minimum"](trace, raised, max)


def _convert(trace: Trace, x: object, *targets: object, **named: object) -> Value:
    """Takes devices too, which change nothing."""
    value = trace.lift(x)
    for target in *targets, *named.values():
        dtype = target.dtype if isinstance(target, (Tensor, Value)) else target
        if isinstance(dtype, torch.dtype):
            kind = kind_of(dtype)
            through = f".to({DTYPE_NAMES[dtype]})" if dtype in DTYPE_NAMES else ""
            wrap = " & 255" if dtype == torch.uint8 else ""
            value = trace.emit(f"{{}}{through}.to({kind}){wrap}", kind, value)
    return value


def _filled(
    trace: Trace,
    like: object,
    fill_value: object,
    dtype: torch.dtype | None = None,
    device: object = None,
) -> Value:
    return _convert(trace, fill_value, dtype or like)


def _to(dtype: torch.dtype) -> Callable[..., Value]:
    return lambda trace, x: _convert(trace, x, dtype)


_BINARY: dict[str, Callable[..., Value]] = {
    "add": _formula("{0} + {1}", on_bools="{0} | {1}"),
    "sub": _formula("{0} - {1}"),
    "mul": _formula("{0} * {1}", on_bools="{0} & {1}"),
    "truediv": _divide,
    "floordiv": _by_constant("{0} // {1}"),
    "mod": _by_constant("{0} % {1}"),
    "pow": _power,
    "and": _bitwise("{0} & {1}"),
    "or": _bitwise("{0} | {1}"),
    "xor": _bitwise("{0} ^ {1}"),
    "lshift": _bitwise("{0} << {1}"),
    "rshift": _bitwise("{0} >> {1}"),
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

OPERATIONS: dict[str, Callable[..., Value]] = {
    **_BINARY,
    **{name: _formula(f"{{0}} {sign} {{1}}", "bool") for name, sign in _COMPARISONS.items()},
    **{
        name: _formula(f"{name}({{0}}.to(f32))", "f32")
        for name in ("exp", "exp2", "log", "log2", "sqrt", "tanh")
    },
    "neg": _formula("-{0}"),
    "abs": _formula("abs({0})"),
    "invert": _bitwise("~{0}"),
    "floor": _formula("floor({0})"),
    "ceil": _formula("-floor(-{0})"),
    "sign": _formula("(({0} > 0).to(i32) - ({0} < 0).to(i32)).to({0}.dtype)"),
    "square": _formula("{0} * {0}"),
    "relu": _formula("where({0} > 0, {0}, 0)"),
    "reciprocal": _formula("1.0 / {0}", "f32"),
    "rsqrt": _formula("1.0 / sqrt({0}.to(f32))", "f32"),
    "log1p": _formula("log(1.0 + {0})", "f32"),
    "sigmoid": _formula("0.5 + 0.5 * tanh(0.5 * {0})", "f32"),
    "minimum": _formula("minimum({0}, {1})", on_bools="{0} & {1}"),
    "maximum": _formula("maximum({0}, {1})", on_bools="{0} | {1}"),
    "logical_and": _formula("{0}.to(bool) & {1}.to(bool)", "bool"),
    "logical_or": _formula("{0}.to(bool) | {1}.to(bool)", "bool"),
    "logical_xor": _formula("{0}.to(bool) ^ {1}.to(bool)", "bool"),
    "logical_not": _formula("~{0}.to(bool)", "bool"),
    "where": _where,
    "masked_fill": lambda trace, x, mask, value: _where(trace, mask, value, x),
    "clamp": _clamp,
    "clamp_min": lambda trace, x, min: _clamp(trace, x, min, None),
    "clamp_max": lambda trace, x, max: _clamp(trace, x, None, max),
    "to": _convert,
    "float": _to(torch.float32),
    "int": _to(torch.int32),
    "long": _to(torch.int64),
    "bool": _to(torch.bool),
    "full_like": _filled,
    "zeros_like": lambda trace, x, **named: _filled(trace, x, False, **named),
    "ones_like": lambda trace, x, **named: _filled(trace, x, True, **named),
    "new_zeros": lambda trace, x, size, **named: _filled(trace, x, False, **named),
    "new_ones": lambda trace, x, size, **named: _filled(trace, x, True, **named),
}
_SYNONYMS = {
    "truediv": ["div", "divide", "true_divide"],
    "floordiv": ["floor_divide"],
    "mod": ["remainder"],
    "and": ["bitwise_and"],
    "or": ["bitwise_or"],
    "xor": ["bitwise_xor"],
    "invert": ["bitwise_not"],
    "clamp": ["clip"],
    "to": ["type_as"],
}
OPERATIONS |= {other: OPERATIONS[name] for name, others in _SYNONYMS.items() for other in others}


def _give_methods() -> None:
    def method(operation: Callable[..., Value]) -> Callable[..., Value]:
        return lambda self, *rest, **named: operation(self.trace, self, *rest, **named)

    def reflected(operation: Callable[..., Value]) -> Callable[..., Value]:
        return lambda self, other: operation(self.trace, other, self)

    for name, operation in OPERATIONS.items():
        setattr(Value, name, method(operation))
    for name in *_BINARY, *_COMPARISONS, "neg", "abs", "invert":
        setattr(Value, f"__{name}__", method(OPERATIONS[name]))
    for name, operation in _BINARY.items():
        setattr(Value, f"__r{name}__", reflected(operation))
    # The method's condition comes second.
    where = method(lambda trace, x, condition, other: _where(trace, condition, x, other))
    setattr(Value, "where", where)  # noqa: B010


_give_methods()
