"""PyTorch's functions, with its names for their parameters, as steps of a trace."""

import math
import operator
from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any

import torch
from torch import Tensor, float32

from kiln._mods import vectors
from kiln._mods.dtypes import BOOL, INTEGER, REAL, apply, convert, family, promote
from kiln._mods.ranges import fits, is_fixed
from kiln._mods.values import SCORE, StandIn, Trace, Value

Function = Callable[..., Value]
_HALVES = torch.float16, torch.bfloat16
_PYTHON_TYPES = {bool: torch.bool, int: torch.int64, float: torch.float64}


def _unary(name: str, at_least: int) -> Function:
    def function(trace: Trace, input: object) -> Value:
        x = trace.lift(input)
        return apply(trace, name, promote(x, at_least=at_least), x)

    return function


def _binary(name: str, at_least: int = BOOL) -> Function:
    def function(trace: Trace, input: object, other: object) -> Value:
        x, y = trace.lift(input), trace.lift(other)
        return apply(trace, name, promote(x, y, at_least=at_least), x, y)

    return function


def _comparison(name: str) -> Function:
    def function(trace: Trace, input: object, other: object) -> Value:
        x, y = trace.lift(input), trace.lift(other)
        compared = apply(trace, name, promote(x, y), x, y)
        compared.dtype = torch.bool
        return compared

    return function


def _on_bits(name: str, *operands: Value, at_least: int = BOOL) -> Value:
    dtype = promote(*operands, at_least=at_least)
    if dtype.is_floating_point:
        raise TypeError("bitwise operators do not take floats; put comparisons in brackets")
    return operands[0].trace.emit(name, dtype, *operands)


def _bitwise(name: str, at_least: int = BOOL) -> Function:
    return lambda trace, input, other: _on_bits(
        name, trace.lift(input), trace.lift(other), at_least=at_least
    )


def _logical(name: str) -> Function:
    return lambda trace, input, other: trace.emit(
        name, torch.bool, trace.lift(input), trace.lift(other)
    )


def _rounding(name: str) -> Function:
    def function(trace: Trace, input: object) -> Value:
        x = trace.lift(input)
        dtype = promote(x)
        return apply(trace, name if dtype.is_floating_point else "to", dtype, x)

    return function


def _sum(name: str, at_least: int) -> Function:
    def function(trace: Trace, input: object, other: object, *, alpha: object = None) -> Value:
        x, y = trace.lift(input), trace.lift(other)
        dtype = promote(x, y, at_least=at_least)
        if alpha is None:
            return apply(trace, name, dtype, x, y)
        times = trace.lift(alpha)
        if dtype.is_floating_point:
            return apply(trace, "fma", dtype, y, times if name == "add" else times.neg(), x)
        if times.dtype.is_floating_point:
            raise TypeError(f"alpha must be an integer beside {dtype}")
        return apply(trace, name, dtype, x, apply(trace, "mul", dtype, y, times))

    return function


def _scaled(name: str, dtype: torch.dtype, x: Value, y: Value) -> Value:
    """A Python number that multiplies or divides is not first rounded to 16 bits."""
    if dtype in _HALVES and y.is_number:
        return convert(apply(x.trace, name, float32, convert(x, dtype), y), dtype)
    return apply(x.trace, name, dtype, x, y)


def _mul(trace: Trace, input: object, other: object) -> Value:
    x, y = trace.lift(input), trace.lift(other)
    return _scaled("mul", promote(x, y), x, y)


def _divisor(trace: Trace, x: Value, other: object) -> Value:
    """Dividing integers is much faster if the compiler sees by what."""
    if type(other) is int and not x.dtype.is_floating_point and is_fixed(other):
        number = operator.index(other)
        if number != 0 and fits((number, number), torch.int64):
            return trace.constant(number)
    return trace.lift(other)


def _division(name: str) -> Function:
    def function(trace: Trace, input: object, other: object) -> Value:
        x = trace.lift(input)
        y = _divisor(trace, x, other)
        dtype = promote(x, y, at_least=INTEGER)
        return (
            _scaled(name, dtype, x, y)
            if name == "floor_divide"
            else apply(trace, name, dtype, x, y)
        )

    return function


def _div(trace: Trace, input: object, other: object, *, rounding_mode: object = None) -> Value:
    if rounding_mode == "floor":
        return _FUNCTIONS["floor_divide"](trace, input, other)
    if rounding_mode == "trunc":
        return _cut_quotient(trace, input, other)
    if rounding_mode is not None:
        raise TypeError(f"rounding_mode={rounding_mode!r} is not supported")
    x, y = trace.lift(input), trace.lift(other)
    dtype = promote(x, y, at_least=REAL)
    # A reciprocal is quicker, but may leave a whole quotient of positions just short of itself.
    if y.is_number and x.axes & SCORE and dtype == float32:
        return apply(trace, "mul", dtype, x, apply(trace, "reciprocal", dtype, y))
    return _scaled("div", dtype, x, y)


def _cut_quotient(trace: Trace, input: object, other: object) -> Value:
    x: Any = trace.lift(input)
    y: Any = _divisor(trace, x, other)
    dtype = promote(x, y, at_least=INTEGER)
    if dtype.is_floating_point:
        return apply(trace, "trunc", dtype, _scaled("div", dtype, x, y))
    x, y, zero = convert(x, dtype), convert(y, dtype), trace.constant(0)
    return convert(x // y + ((x % y != zero) & ((x < zero) != (y < zero))), dtype)


def _fmod(trace: Trace, input: object, other: object) -> Value:
    x = trace.lift(input)
    y = _divisor(trace, x, other)
    dtype = promote(x, y, at_least=INTEGER)
    if dtype.is_floating_point:
        return apply(trace, "fmod", dtype, x, y)
    return apply(trace, "sub", dtype, x, _mul(trace, _cut_quotient(trace, x, y), y))


# The exponents that PyTorch, too, multiplies out.
_POWERS: dict[float, Callable[[Any], Value]] = {
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: lambda x: x.sqrt(),
    -0.5: lambda x: x.rsqrt(),
    -1: lambda x: x.reciprocal(),
    -2: lambda x: (x * x).reciprocal(),
}


def _pow(trace: Trace, input: object, exponent: object) -> Value:
    """PyTorch refuses an integer to a negative Python number, which here gives a real."""
    x = trace.lift(input)
    if isinstance(exponent, (int, float)) and is_fixed(exponent):
        is_real = isinstance(exponent, float) or exponent < 0
        x = convert(x, promote(x, at_least=REAL if is_real else INTEGER))
        if exponent in _POWERS:
            return _POWERS[exponent](x)
        exponent = _divisor(trace, x, exponent)
    return _binary("pow", INTEGER)(trace, x, exponent)


def _where(trace: Trace, condition: object, input: object, other: object) -> Value:
    chooser, x, y = trace.lift(condition), trace.lift(input), trace.lift(other)
    if chooser.dtype != torch.bool:
        raise TypeError(f"where needs a bool condition, not {chooser.dtype}")
    return apply(trace, "where", promote(x, y), chooser, x, y)


def _masked_fill(trace: Trace, input: object, mask: object, value: object) -> Value:
    x = trace.lift(input)
    return _where(trace, mask, _filled(trace, x, value), x)


def _clamp(trace: Trace, input: object, min: object = None, max: object = None) -> Value:
    x = trace.lift(input)
    bounds = {name: trace.lift(y) for name, y in (("min", min), ("max", max)) if y is not None}
    dtype = promote(x, *bounds.values())
    for side, bound in bounds.items():
        on_integers = "maximum" if side == "min" else "minimum"
        x = apply(
            trace, f"clamp_{side}" if dtype.is_floating_point else on_integers, dtype, x, bound
        )
    return x


def _sign(trace: Trace, input: object) -> Value:
    x, zero = trace.lift(input), trace.constant(False)
    return apply(
        trace, "or" if x.dtype == torch.bool else "sub", promote(x), x.gt(zero), x.lt(zero)
    )


def _extreme(name: str) -> Function:
    def function(trace: Trace, input: object, other: object) -> Value:
        if not isinstance(other, (Tensor, Value)):
            raise TypeError("a number beside max or min would name an axis; use clamp")
        return _FUNCTIONS[name](trace, input, other)

    return function


def _is_infinite(trace: Trace, input: object) -> Value:
    return _FUNCTIONS["eq"](trace, _to(trace, input, float32).abs(), math.inf)


def _is_nan(trace: Trace, input: object) -> Value:
    x = _to(trace, input, float32)
    return _FUNCTIONS["ne"](trace, x, x)


def _is_finite(trace: Trace, input: object) -> Value:
    return _FUNCTIONS["lt"](trace, _to(trace, input, float32).abs(), math.inf)


def _into(x: Value, result: Value, inplace: bool) -> Value:
    return x.become(result) if inplace else result


def _relu(trace: Trace, input: object, inplace: bool = False) -> Value:
    x, zero = trace.lift(input), trace.constant(False)
    return _into(x, _where(trace, x.le(zero), zero, x), inplace)


def _leaky_relu(
    trace: Trace, input: object, negative_slope: object = 0.01, inplace: bool = False
) -> Value:
    x, zero = trace.lift(input), trace.constant(False)
    return _into(x, _where(trace, x.gt(zero), x, _mul(trace, x, negative_slope)), inplace)


def _gelu(trace: Trace, input: object, approximate: str = "none") -> Value:
    if approximate not in ("none", "tanh"):
        raise TypeError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    return _unary("gelu" if approximate == "none" else "tanh_gelu", REAL)(trace, input)


def _silu(trace: Trace, input: object, inplace: bool = False) -> Value:
    x = trace.lift(input)
    return _into(x, _unary("silu", REAL)(trace, x), inplace)


def _softplus(trace: Trace, input: object, beta: object = 1.0, threshold: object = 20.0) -> Value:
    x = trace.lift(input)
    dtype = promote(x, at_least=REAL)
    wide = torch.promote_types(dtype, float32)  # Its two numbers are not rounded to 16 bits.
    return convert(
        apply(trace, "softplus", wide, x, trace.lift(beta), trace.lift(threshold)), dtype
    )


def _to(
    trace: Trace,
    input: object,
    *targets: object,
    dtype: object = None,
    device: object = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: object = None,
) -> Value:
    """Takes devices too, which change nothing."""
    x = trace.lift(input)
    for target in *targets, dtype:
        if isinstance(target, (Tensor, Value)):
            x = convert(x, target.dtype)
        elif isinstance(target, torch.dtype):
            x = convert(x, target)
        elif isinstance(target, type):
            if target not in _PYTHON_TYPES:
                raise TypeError(f"a mod cannot compute in {target.__name__}")
            x = convert(x, _PYTHON_TYPES[target])
    return trace.emit("to", x.dtype, x) if copy else x


def _conversion(dtype: torch.dtype) -> Function:
    return lambda trace, input: convert(trace.lift(input), dtype)


def _filled(
    trace: Trace, input: object, fill_value: object, *, dtype: object = None, device: object = None
) -> Value:
    like = trace.lift(input).dtype if dtype is None else dtype
    if isinstance(fill_value, float) and isinstance(like, torch.dtype) and family(like) == INTEGER:
        fill_value = int(fill_value)  # float32 may not hold it.
    return _to(trace, fill_value, like)


def _like(fill: bool) -> Function:
    return lambda trace, input, *, dtype=None, device=None: _filled(trace, input, fill, dtype=dtype)


def _new(fill: bool) -> Function:
    return lambda trace, input, size, *, dtype=None, device=None: _filled(
        trace, input, fill, dtype=dtype
    )


_COMPARISONS = "eq", "ne", "lt", "le", "gt", "ge"
_REAL_FUNCTIONS = (
    "exp",
    "exp2",
    "expm1",
    "log",
    "log2",
    "log1p",
    "sqrt",
    "rsqrt",
    "tanh",
    "sigmoid",
    "sin",
    "cos",
    "atan",
    "erf",
)
_CONVERSIONS = {
    "bool": torch.bool,
    "byte": torch.uint8,
    "char": torch.int8,
    "short": torch.int16,
    "int": torch.int32,
    "long": torch.int64,
    "half": torch.float16,
    "bfloat16": torch.bfloat16,
    "float": float32,
    "double": torch.float64,
}

_FUNCTIONS: dict[str, Function] = {
    "add": _sum("add", BOOL),
    "sub": _sum("sub", INTEGER),
    "mul": _mul,
    "div": _div,
    "floor_divide": _division("floor_divide"),
    "remainder": _division("remainder"),
    "fmod": _fmod,
    "pow": _pow,
    "square": lambda trace, input: _pow(trace, input, 2),
    "neg": _unary("neg", INTEGER),
    "abs": _unary("abs", INTEGER),
    "sign": _sign,
    "relu": _relu,
    "leaky_relu": _leaky_relu,
    "silu": _silu,
    "gelu": _gelu,
    "softplus": _softplus,
    "log_sigmoid": _unary("log_sigmoid", REAL),
    "logaddexp": _binary("logaddexp", REAL),
    "isfinite": _is_finite,
    "isinf": _is_infinite,
    "isnan": _is_nan,
    **{name: _unary(name, REAL) for name in (*_REAL_FUNCTIONS, "reciprocal")},
    **{name: _rounding(name) for name in ("floor", "ceil", "trunc", "round", "detach")},
    **{name: _comparison(name) for name in _COMPARISONS},
    **{name: _bitwise(name) for name in ("and", "or", "xor")},
    **{name: _bitwise(name, INTEGER) for name in ("lshift", "rshift")},
    "invert": lambda trace, input: _on_bits("invert", trace.lift(input)),
    **{f"logical_{name}": _logical(name) for name in ("and", "or", "xor")},
    "logical_not": lambda trace, input: trace.emit("invert", torch.bool, trace.lift(input)),
    **{name: _binary(name) for name in ("minimum", "maximum")},
    "min": _extreme("minimum"),
    "max": _extreme("maximum"),
    "where": _where,
    "masked_fill": _masked_fill,
    "clamp": _clamp,
    "clamp_min": lambda trace, input, min: _clamp(trace, input, min, None),
    "clamp_max": lambda trace, input, max: _clamp(trace, input, None, max),
    "to": _to,
    "type_as": lambda trace, input, other: _to(trace, input, other),  # noqa: PLW0108
    **{name: _conversion(dtype) for name, dtype in _CONVERSIONS.items()},
    "full_like": _filled,
    "zeros_like": _like(False),
    "ones_like": _like(True),
    "new_zeros": _new(False),
    "new_ones": _new(True),
}
_SYNONYMS = {
    "div": ["truediv", "divide", "true_divide"],
    "floor_divide": ["floordiv"],
    "remainder": ["mod"],
    "and": ["bitwise_and"],
    "or": ["bitwise_or"],
    "xor": ["bitwise_xor"],
    "lshift": ["bitwise_left_shift"],
    "rshift": ["bitwise_right_shift"],
    "invert": ["bitwise_not"],
    "clamp": ["clip"],
}
_FUNCTIONS |= {other: _FUNCTIONS[name] for name, others in _SYNONYMS.items() for other in others}
_OPERATORS = [
    *["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"],
    *["and", "or", "xor", "lshift", "rshift"],
]


def _checking_keywords(name: str, function: Function) -> Function:
    parameters = signature(function).parameters.values()
    known = frozenset(x.name for x in parameters if x.kind != Parameter.VAR_POSITIONAL)

    def checked(trace: Trace, *given: object, **named: object) -> Value:
        if not named:
            return function(trace, *given)
        for keyword, value in named.items():
            if keyword not in known and value is not None:
                raise TypeError(f"{name} does not take {keyword}= in a mod")
        return function(trace, *given, **{key: x for key, x in named.items() if key in known})

    return checked


def _method(function: Function) -> Function:
    return lambda self, *given, **named: function(self.trace, self, *given, **named)


def _operator(function: Function) -> Function:
    return lambda self, other: function(self.trace, self, other)


def _reflected(function: Function) -> Function:
    return lambda self, other: function(self.trace, other, self)


def _in_place(function: Function) -> Function:
    """It keeps its dtype. Where PyTorch refuses that, as for `q /= 2`, the dtype rises."""

    def method(self: Value, *given: object, **named: object) -> Value:
        result = function(self.trace, self, *given, **named)
        can_cast = family(result.dtype) <= family(self.dtype)
        return self.become(convert(result, self.dtype) if can_cast else result)

    return method


def _over(self: Value, other: object) -> Value:
    """A Python number over a tensor rounds twice."""
    product: Value = self.reciprocal().mul(other)
    return product


def _methods(functions: dict[str, Function]) -> dict[str, Function]:
    methods = {name: _method(function) for name, function in functions.items()}
    for name in _OPERATORS:
        methods[f"__{name}__"] = _operator(functions[name])
        methods[f"__r{name}__"] = _reflected(functions[name])
    return {
        **methods,
        **{f"__{name}__": _operator(functions[name]) for name in (*_COMPARISONS, "matmul")},
        **{f"__{name}__": _method(functions[name]) for name in ("neg", "abs", "invert")},
        # These take their operands in another order than the functions do.
        "__rtruediv__": _over,
        "__rdiv__": _over,
        "__rmul__": methods["__mul__"],
        "where": lambda self, condition, other: functions["where"](
            self.trace, condition, self, other
        ),
    }


def give_methods() -> None:
    checked = {name: _checking_keywords(name, each) for name, each in _FUNCTIONS.items()}
    StandIn.functions = {name: vectors.elementwise(each) for name, each in checked.items()}
    for name, each in vectors.FUNCTIONS.items():
        StandIn.functions[name] = _checking_keywords(name, each)
    for name, method in _methods(StandIn.functions).items():
        setattr(StandIn, name, method)
    for name, each in checked.items():
        setattr(Value, f"{name}_", _in_place(each))
    for name in _OPERATORS:
        setattr(Value, f"__i{name}__", _in_place(_FUNCTIONS[name]))
