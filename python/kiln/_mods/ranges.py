"""Bounds on a mod's integers. They come from how many bits each input has, not from its value."""

import operator
from collections.abc import Callable

import torch

Range = tuple[int, int]  # Both ends are included.

_DTYPES = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
OF_DTYPE = {torch.bool: (0, 1)} | {x: (torch.iinfo(x).min, torch.iinfo(x).max) for x in _DTYPES}
_USUAL_BITS = 28  # A sum of eight such numbers fits 32 bits.


def is_fixed(number: float) -> bool:
    """Whether it is no symbol that torch.compile or a tracer lets vary."""
    if type(number) in (int, float) and not torch.compiler.is_compiling():
        return True
    # It imports SymPy, which takes a second.
    from torch.fx.experimental.symbolic_shapes import has_static_value  # noqa: PLC0415

    return has_static_value(number)


def bits_of(number: int) -> int:
    """At least as many as its magnitude has. One answer serves all usual values of a symbol."""
    if is_fixed(number):
        return operator.index(number).bit_length()
    from torch.fx.experimental.symbolic_shapes import guard_or_false  # noqa: PLC0415

    return _USUAL_BITS if guard_or_false(abs(number) < 2**_USUAL_BITS) else 63


def of_bits(bits: int) -> Range:
    return 1 - 2**bits, 2**bits - 1


def fits(inner: Range, dtype: torch.dtype) -> bool:
    low, high = OF_DTYPE[dtype]
    return low <= inner[0] and inner[1] <= high


def size_of(x: Range) -> int:
    return max(-x[0], x[1])


def _hull(x: Range, y: Range) -> Range:
    return min(x[0], y[0]), max(x[1], y[1])


def _at_corners(apply: Callable[[int, int], int]) -> Callable[[Range, Range], Range]:
    """For what only rises, or only falls, with each operand."""

    def rule(x: Range, y: Range) -> Range:
        corners = [apply(a, b) for a in x for b in y]
        return min(corners), max(corners)

    return rule


def _quotient(x: Range, y: Range) -> Range:
    if y[0] > 0 or y[1] < 0:
        return _at_corners(operator.floordiv)(x, y)
    return -size_of(x), size_of(x)


def _bitwise(x: Range, y: Range) -> Range:
    low, high = _hull(x, y)
    past = 2 ** max(-1 - low, high).bit_length()
    return -past if low < 0 else 0, past - 1


def _and(x: Range, y: Range) -> Range:
    highs = [high for low, high in (x, y) if low >= 0]
    return (0, min(highs)) if highs else _bitwise(x, y)


def _shifted_left(x: Range, count: Range) -> Range:
    most = min(max(count[1], 0), 64)
    return _hull((x[0] << most, x[1] << most), (0, 0))


def _power(x: Range, n: Range) -> Range:
    """Of every product that the exponent's bits can pick."""
    most = n[1] if n[0] == n[1] else 2 ** size_of(n).bit_length() - 1
    size = max(size_of(x), 1) ** min(max(most, 1), 64)
    return -size if x[0] < 0 else 0, size


# For each operation, the range of its result if that had no end of bits. The compiler skips blocks
# by interval arithmetic, which overflows no more than the mod does if no rule here is tighter.
RULES: dict[str, Callable[..., Range]] = {
    "add": _at_corners(operator.add),
    "sub": _at_corners(operator.sub),
    "mul": _at_corners(operator.mul),
    "minimum": _at_corners(lambda a, b: min(a, b)),  # noqa: PLW0108
    "maximum": _at_corners(lambda a, b: max(a, b)),  # noqa: PLW0108
    "floor_divide": _quotient,
    "remainder": lambda x, y: (min(y[0] + 1, 0), max(y[1] - 1, 0)),
    "pow": _power,
    "and": _and,
    "or": _bitwise,
    "xor": _bitwise,
    "lshift": _shifted_left,
    "rshift": lambda x, count: _hull(x, (0, 0)),
    "neg": lambda x: (-x[1], -x[0]),
    "abs": lambda x: (0, size_of(x)),
    "invert": lambda x: (~x[1], ~x[0]),
    "where": _hull,
}
