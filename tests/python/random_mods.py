"""Random expressions over a mod's arguments and captures, and what eager PyTorch makes of them."""

import math
import random
import re
from functools import cache
from typing import NamedTuple

import torch
import torch.nn.functional as F

LENGTH = 16  # Of each captured tensor.
DTYPES = [
    *["bool", "uint8", "int8", "int16", "int32", "int64"],
    *["float16", "bfloat16", "float32", "float64"],
]
NUMBERS = [
    *[True, 0, 1, -1, 2, 3, -3, 5, 7, 8, 31, 41, 64, 200, 255, -300, 1000, 65536, 100003],
    *[2**31 - 1, -(2**31), 2**31, 2**40 + 1, 6364136223846793005],
    *[0.0, 0.1, 0.5, -0.75, 1.0, 2.0, 2.5, 3.0, -7.0, 41.0, 1e-3, 1e4, math.inf],
]

# `x`, `y` and `z` are expressions. `n` and `m` may also be Python numbers.
# These have one right answer, unless they are given a rough operand.
SMOOTH = [
    *["x + n", "n + x", "x - n", "n - x", "x * n", "n * x", "x / y", "n / x", "-x", "abs(x)"],
    *["x.square()", "x.reciprocal()", "x.detach()", "x.float()", "x.double()", "x.half()"],
    *["x.bfloat16()", "torch.where(c, n, m)", "x.where(c, y)", "x.masked_fill(c, n)"],
]
# These jump, or their gradients do, and so take no rough operand. Adding 0 drops a zero's sign.
STEPS = [
    *[f"x {sign} n" for sign in ("==", "!=", "<", "<=", ">", ">=", "%", "&", "|", "^", "<<", ">>")],
    *[f"n {sign} x" for sign in ("<", "%", "&", "<<", ">>")],
    *["(x // n).detach()", "(n // x).detach()", "torch.fmod(x, n)", "~x", "x << y % 40"],
    *[f"torch.div(x, n, rounding_mode={mode!r})" for mode in ("floor", "trunc")],
    *[f"x.{name}()" for name in ("floor", "ceil", "trunc", "round", "sign", "logical_not")],
    *[f"torch.logical_{name}(x, y)" for name in ("and", "or", "xor")],
    *[f"torch.{name}(x, y) + False" for name in ("minimum", "maximum", "min", "max")],
    *["x.isfinite()", "x.isinf()", "torch.isnan(x)", "F.leaky_relu(x)", "F.leaky_relu(x, 0.3)"],
    *["x.clamp(n, m) + False", "x.clamp(min=n) + False", "x.clamp_max(n) + False"],
    *["F.relu(x) + False", "torch.full_like(x, n)", "torch.ones_like(x)", "x.type_as(y)"],
    *[f"x.to(torch.{name})" for name in DTYPES[:6]],
    *[f"{name}[x.long() % {2 * LENGTH} - {LENGTH}]" for name in DTYPES],
]
# These are right to a few parts in a million, if they give reals.
ROUGH = [
    *[f"x.{name}()" for name in ("exp", "exp2", "log", "log2", "log1p", "sqrt", "rsqrt")],
    *["x / n", "x ** n", "n ** x", "x ** (y % 7)", "n ** (x % 70)", "x ** 2", "x ** 3"],
    *["torch.add(x, y, alpha=3)", "torch.sub(x, y, alpha=-2)"],
    *["torch.logaddexp(x, y)", "F.softplus(x)", "F.softplus(x, beta=0.3, threshold=25)"],
]
# The slopes of these are differences, whose error does not shrink with them.
SATURATING = ["x.tanh()", "x.sigmoid()", "x.expm1()", "F.silu(x)", "F.logsigmoid(x)"]
SATURATING += ["x.atan()", "x.erf()"]
# Masks that are made of these may let the compiler skip blocks.
BY_INTERVALS = [
    *["x + n", "x - n", "n - x", "x * n", "x // n", "x % n", "abs(x)", "-x", "x.clamp(n, m)"],
    *["torch.minimum(x, y)", "torch.maximum(x, y)", "torch.where(x < y, z, n)", "x.int()"],
    *["x + y", "x - y", "x + int32[b]", "x * int64[h]", "x + int64[h]", "3 ** (x % 7)"],
]

_OPERAND = re.compile(r"\b[xyzcnm]\b")


@cache
def _compiled(form):
    return compile(form, "<form>", "eval")


class Expression(NamedTuple):
    form: str
    operands: dict
    is_rough: bool = False

    def __str__(self):
        return _OPERAND.sub(lambda name: f"({self.operands[name[0]]})", self.form)

    def evaluate(self, names, spoil=None):
        """`spoil` may change each step's result."""
        given = {
            name: x.evaluate(names, spoil) if isinstance(x, Expression) else x
            for name, x in self.operands.items()
        }
        value = eval(_compiled(self.form), {"torch": torch, "F": F, **names}, given)
        return value if spoil is None else spoil(self, value, given)


def draw_captures():
    """A tensor of each dtype, with its extremes among ordinary numbers."""
    captures = {}
    for name in DTYPES:
        dtype = getattr(torch, name)
        if dtype.is_floating_point:
            values = (3 * torch.randn(LENGTH, dtype=torch.float64)).to(dtype)
            values[:7] = torch.tensor([0, 1, -2, 0.5, 300, math.inf, math.nan])
        elif dtype == torch.bool:
            values = torch.rand(LENGTH) < 0.5
        else:
            values = torch.randint(-100, 100, (LENGTH,)).to(dtype)
            values[:4] = torch.tensor([1, 2, torch.iinfo(dtype).min, torch.iinfo(dtype).max])
        captures[name] = values[torch.randperm(LENGTH)]
    return captures


class Drawer:
    """Draws only what PyTorch computes, and defines, for these values of the `names`."""

    def __init__(self, rng: random.Random, names, forms, leaves):
        self.rng, self.names, self.forms, self.leaves = rng, names, forms, leaves

    def draw(self, depth, may_be_rough=True):
        while True:
            form = self.rng.choice(self.forms if depth else self.leaves)
            passes_rough = may_be_rough and form not in STEPS
            operands = {
                name: self._operand(name, depth, passes_rough)
                for name in sorted(set(_OPERAND.findall(form)))
            }
            try:
                expression = self._judged(Expression(form, operands))
            except (RuntimeError, TypeError, OverflowError):
                continue
            if expression is not None and (may_be_rough or not expression.is_rough):
                return expression

    def _operand(self, name, depth, may_be_rough):
        if name in "nm" and self.rng.random() < 0.5:
            return self.rng.choice(NUMBERS)
        if name == "c":
            return Expression("x > y", {side: self.draw(0, False) for side in "xy"})
        return self.draw(self.rng.choice([depth - 1, self.rng.randrange(depth)]), may_be_rough)

    def _judged(self, expression):
        form, parts = expression.form, expression.operands
        given = {
            name: x.evaluate(self.names) if isinstance(x, Expression) else x
            for name, x in parts.items()
        }
        if _may_trap(form, given):
            return None
        value = expression.evaluate(self.names)
        if _is_undefined(form, given, value):
            return None
        inherits = any(x.is_rough for x in parts.values() if isinstance(x, Expression))
        is_rough = value.is_floating_point() and form in ROUGH + SATURATING
        if inherits and not value.is_floating_point():
            return None
        return expression._replace(is_rough=inherits or is_rough or value.dtype == torch.float64)


def _divides(form):
    return any(sign in form for sign in ("%", "//", "fmod", "rounding_mode"))


def _may_trap(form, given):
    """A processor traps on the lowest integer over -1."""
    tensors = [torch.as_tensor(x) for x in given.values()]
    tensors = [x.long() for x in tensors if not x.is_floating_point()]
    has_lowest = any(((x == -(2**31)) | (x == -(2**63))).any() for x in tensors)
    return _divides(form) and has_lowest and any((x.int() == -1).any() for x in tensors)


def _is_undefined(form, given, value):
    reals = [x for x in given.values() if torch.as_tensor(x).is_floating_point()]
    if form == "x ** n" and reals and isinstance(n := given["n"], torch.Tensor):
        # PyTorch's gradient takes n - 1 in the dtype of n, where the lowest integer wraps.
        return not n.is_floating_point() and bool(((n < 0) & (n + -1 > 0)).any())
    if _divides(form) and value.is_floating_point() and "n" in given and "**" not in form:
        sizes = [torch.as_tensor(given[name], dtype=torch.float64).log2() for name in "xn"]
        spread = (sizes[0] - sizes[1]).abs()
        return bool((spread.isfinite() & (spread > 60)).any())
    cuts = any(word in form for word in (".to(", ".long()", ".int()", "type_as", "full", "fill"))
    if cuts and reals and (".long()" in form or not value.is_floating_point()):
        limit = (
            2**31
            if ".long()" in form or value.dtype == torch.bool
            else torch.iinfo(value.dtype).max
        )
        return not all((torch.as_tensor(x).double().abs() < limit).all() for x in reals)
    return False


def _noise(x):
    """Some parts in a million, or in 16 bits a unit of the last place, each of either sign."""
    limits = torch.finfo(torch.float32 if x.dtype == torch.float64 else x.dtype)
    share = max(4e-6, 1.01 * limits.eps)
    size = (x.detach().double().abs() + limits.tiny).nan_to_num(0, 0) * share
    return size * (2 * torch.randint(2, x.shape) - 1)


def _spoil(expression, value, given):
    if not value.is_floating_point():
        return value
    if expression.form in SATURATING and given["x"].requires_grad:
        x = given["x"].where(given["x"].isfinite(), 0)
        value = value + ((x - x.detach()) * _noise(torch.ones_like(value))).to(value.dtype)
    if expression.is_rough:
        value = (value + _noise(value)).to(value.dtype).where(value != 0, value)
    if value.requires_grad:
        value = value.clone()
        value.register_hook(lambda x: (x + _noise(x)).to(x.dtype))
    return value


class Answer(NamedTuple):
    """An error that is not finite leaves that element open."""

    value: torch.Tensor
    value_error: torch.Tensor
    unit: torch.Tensor  # About the reciprocal of the value's size.
    gradient: torch.Tensor  # Of value * unit, by the score.
    gradient_error: torch.Tensor


def answer(expression, names):
    """The errors are four times the most that spoiling each rough step changes in a few tries."""
    exact = expression.evaluate(names)
    unit = 2 ** -exact.double().abs().nan_to_num(1).clamp(1e-4, 1e4).log2().round().float()

    def run(spoil):
        score = names["s"].clone().requires_grad_()
        value = expression.evaluate(names | {"s": score}, spoil).double()
        if value.requires_grad:
            value.backward(unit.double())
        return value.detach(), torch.zeros_like(score) if score.grad is None else score.grad

    def distance(x, y):
        return torch.where((x == y) | (x.isnan() & y.isnan()), 0, (x - y).abs())

    plain, tries = run(None), [run(_spoil) for _ in range(12)]
    errors = [
        4 * torch.stack([distance(plain[part], each[part]) for each in tries]).amax(0)
        for part in range(2)
    ]
    subnormal = torch.finfo(torch.float32).tiny * unit  # PyTorch may give zero for such a slope.
    return Answer(exact, errors[0], unit, plain[1], errors[1] + subnormal)
