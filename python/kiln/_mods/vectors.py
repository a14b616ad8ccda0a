"""Short vectors in a mod, as in `(p[q] - p[kv]).square().sum()`. They are unrolled."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from kiln._mods.dtypes import INTEGER, REAL, convert, family
from kiln._mods.values import Indexed, Trace, Value, Vector


def elementwise(function: Callable[..., Value]) -> Callable[..., Any]:
    def mapped(trace: Trace, *given: object, **named: object) -> Value | Vector:
        for x in given:
            if isinstance(x, (Vector, Indexed)):
                rows = zip(*_broadcast(trace, given), strict=True)
                return Vector([function(trace, *row, **named) for row in rows])
        return function(trace, *given, **named)

    return mapped


def _as_vector(trace: Trace, x: object) -> object:
    if isinstance(x, Tensor) and x.dim() == 1:
        x = Indexed(trace, x, [])
    return x.vector() if isinstance(x, Indexed) else x


def _broadcast(trace: Trace, given: tuple[object, ...]) -> list[list[object]]:
    operands = [_as_vector(trace, x) for x in given]
    vectors = [x for x in operands if isinstance(x, Vector)]
    length = max([len(x.items) for x in vectors])
    highest = max([family(x.dtype) for x in vectors])

    def spread(x: object) -> list[object]:
        if isinstance(x, Vector):
            if len(x.items) not in (1, length):
                raise TypeError(f"vectors of {len(x.items)} and {length} elements do not broadcast")
            return [*x.items] * (length // len(x.items))
        if isinstance(x, (Value, Tensor)) and family(x.dtype) <= highest:
            x = trace.lift(x)  # As a number does, it takes the dtype of a vector in its family.
            x = Value(trace, x.step, x.dtype, x.axes, is_number=True)
        return [x] * length

    return [spread(x) for x in operands]


def _expect_last(dim: object) -> None:
    if isinstance(dim, bool) or dim not in (None, 0, -1):
        raise TypeError(f"a mod's vectors have one axis, so dim cannot be {dim!r}")


def _items(trace: Trace, input: object, dim: object) -> list[Any]:
    _expect_last(dim)
    x = _as_vector(trace, input)
    return x.items if isinstance(x, Vector) else [trace.lift(x)]


def _folded(items: list[Any], name: str) -> Any:
    total = items[0]
    for item in items[1:]:
        total = getattr(total, name)(item)
    return total


def _widened(items: list[Any]) -> list[Any]:
    """PyTorch sums reals in float32 at least, and all else in int64."""
    is_real = family(items[0].dtype) == REAL
    wide = torch.promote_types(items[0].dtype, torch.float32) if is_real else torch.int64
    return [convert(x, wide) for x in items]


def _rounded(total: Value, items: list[Any]) -> Value:
    return convert(total, items[0].dtype) if family(total.dtype) == REAL else total


def _sum(trace: Trace, input: object, dim: object = None) -> Value:
    items = _items(trace, input, dim)
    return _rounded(_folded(_widened(items), "add"), items)


def _mean(trace: Trace, input: object, dim: object = None) -> Value:
    items = _items(trace, input, dim)
    if family(items[0].dtype) != REAL:
        raise TypeError(f"mean needs reals, not {items[0].dtype}")
    return _rounded(_folded(_widened(items), "add") / len(items), items)


def _dot(trace: Trace, input: object, other: object) -> Value:
    xs, ys = _items(trace, input, None), _items(trace, other, None)
    if (len(xs), xs[0].dtype) != (len(ys), ys[0].dtype) or family(xs[0].dtype) < INTEGER:
        raise TypeError("dot needs two vectors of numbers, of one length and dtype")
    products = [x * y for x, y in zip(_widened(xs), _widened(ys), strict=True)]
    return convert(_folded(products, "add"), xs[0].dtype)


def _logical(name: str) -> Callable[..., Value]:
    return lambda trace, input, dim=None: _folded(
        [x.bool() for x in _items(trace, input, dim)], name
    )


def _extreme(name: str) -> Callable[..., Value]:
    def function(trace: Trace, input: object, dim: object = None) -> Value:
        """Ties share the gradient evenly, which a chain of maxima would not do."""
        items = _items(trace, input, dim)
        best: Any = _folded(items, name)
        if family(best.dtype) != REAL:
            return trace.lift(best)
        best = best.detach()
        ties = [(x == best) & best.isfinite() for x in items]
        slopes = [(x - best).float().where(tie, 0.0) for x, tie in zip(items, ties, strict=True)]
        count = _folded(_widened(ties), "add").clamp(min=1)
        return convert(best + _folded(slopes, "add") / count, best.dtype)

    return function


def _unsqueeze(trace: Trace, input: object, dim: object) -> Vector:
    _expect_last(dim)
    return Vector([trace.lift(input)])


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "sum": _sum,
    "mean": _mean,
    "dot": _dot,
    "matmul": _dot,
    "any": _logical("logical_or"),
    "all": _logical("logical_and"),
    "amax": _extreme("maximum"),
    "amin": _extreme("minimum"),
    "unsqueeze": _unsqueeze,
}
