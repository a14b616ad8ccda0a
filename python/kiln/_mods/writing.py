"""A trace's steps as lines of the tile language.

Every real is held in f32, and rounded after each step if its dtype is narrower. Every integer is
held in i32 if its range allows and in i64 otherwise, whatever its dtype, and is wrapped to that
dtype only where its range demands it.
"""

from typing import Any, NamedTuple

import torch

from kiln._mods import ranges
from kiln._mods.ranges import OF_DTYPE, Range, fits
from kiln._mods.values import BATCH, HEAD, KEY, QUERY, SCORE, Step

_ARGUMENTS = {BATCH: "at.batch", HEAD: "at.head", QUERY: "at.query", KEY: "at.key"}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}

_ON_ANY = {
    "add": "{} + {}",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "neg": "-{}",
    "abs": "abs({})",
    "where": "where({}, {}, {})",
}
# Any other function of reals is in kernels_src/lib/aten.tile.
_ON_REALS = _ON_ANY | {"floor": "floor({})", "sqrt": "sqrt({})", "fma": "fma({}, {}, {})"}
_ON_INTEGERS = _ON_ANY | {
    "floor_divide": "{} // {}",
    "remainder": "{} % {}",
    "minimum": "minimum({}, {})",
    "maximum": "maximum({}, {})",
    "and": "{} & {}",
    "or": "{} | {}",
    "xor": "{} ^ {}",
    "invert": "~{}",
    "lshift": "{} << {}",
    "rshift": "{} >> {}",
}
_ON_BOOLS = _ON_INTEGERS | {
    **dict.fromkeys(["add", "maximum"], "{} | {}"),
    **dict.fromkeys(["mul", "minimum"], "{} & {}"),
}

# What brings a number into each dtype that is narrower than it may be held.
_NARROWINGS = {
    torch.float16: "({}).to(f16).to(f32)",
    torch.bfloat16: "({}).to(bf16).to(f32)",
    torch.uint8: "(({}).to(i32) & 255)",
    torch.int8: "({}).to(i8).to(i32)",
    torch.int16: "({}).to(i16).to(i32)",
    torch.int32: "({}).to(i32)",
}
_LARGEST = 2**31 - 1


class Extents(NamedTuple):
    """What is known of a mod's arguments. By default, only that each fits an i32."""

    batch_bits: int = 31
    head_bits: int = 31
    position_bits: int = 31  # Also of those outside the sequences that a tile covers.
    unsigned: int = BATCH | HEAD  # Those that are not negative within the sequences.


class _Term(NamedTuple):
    text: str
    dtype: torch.dtype
    range: Range = (0, 1)  # Of an integer.
    is_wide: bool = False  # It is held in i64.
    is_unsigned: bool = False  # Wherever it matters, though its range does not say so.


class Body(NamedTuple):
    imports: list[str]
    lines: list[str]
    result: str


def write(steps: tuple[Step, ...], result: int, extents: Extents) -> Body:
    writer = _Writer(extents)
    for step in steps:
        writer.add(step)
    return Body(sorted(writer.imports), writer.lines, writer.terms[result].text)


class _Writer:
    def __init__(self, extents: Extents) -> None:
        self.extents = extents
        self.terms: list[_Term] = []  # One for each step.
        self.lines: list[str] = []
        self.imports: set[str] = set()

    def add(self, step: Step) -> None:
        name, dtype, places, detail = step
        operands = [self.terms[place] for place in places]
        if not operands:
            self.terms.append(self._leaf(name, dtype, detail))
        elif name == "load":
            self.terms.append(self._named(self._load(f"self.c{detail}", dtype, operands)))
        else:
            self.terms.append(self._named(self._operation(name, dtype, operands)))

    def _named(self, term: _Term) -> _Term:
        name = f"t{len(self.lines)}"
        self.lines.append(f"{name} = {term.text}")
        return _Term(name, term.dtype, term.range, term.is_wide, term.is_unsigned)

    def _leaf(self, name: str, dtype: torch.dtype, detail: Any) -> _Term:
        if name == "number":
            field, bits = detail
            return _Term(f"self.c{field}", dtype, ranges.of_bits(bits), bits > 31)
        if name == "constant":
            is_wide = not fits((detail, detail), torch.int32)
            kind = "bool" if dtype == torch.bool else "i64" if is_wide else "i32"
            return _Term(f"({detail}).to({kind})", dtype, (int(detail), int(detail)), is_wide)
        if detail == SCORE:
            return _Term("score", dtype)
        batch, head, position, unsigned = self.extents
        bits = min(batch if detail == BATCH else head if detail == HEAD else position, 31)
        low, high = ranges.of_bits(bits)
        span = low if detail in (QUERY, KEY) else 0, high
        return _Term(_ARGUMENTS[detail], dtype, span, is_unsigned=unsigned & detail != 0)

    def _load(self, view: str, dtype: torch.dtype, indices: list[_Term]) -> _Term:
        places = [self._place(f"{view}.shape[{axis}]", x) for axis, x in enumerate(indices)]
        text = f"load({view}[{', '.join(places)}])"
        if dtype.is_floating_point:
            return _Term(f"{text}.to(f32)", dtype)
        if dtype in _NARROWINGS:
            text += ".to(i32) & 255" if dtype == torch.uint8 else ".to(i32)"
        return _Term(text, dtype, OF_DTYPE[dtype], dtype == torch.int64)

    def _place(self, extent: str, index: _Term) -> str:
        """As in PyTorch, a negative index counts from the end."""
        text = index.text
        if index.range[0] < 0 and not index.is_unsigned:
            text = f"where({text} < 0, {text} + {extent}, {text})"
        return f"minimum(maximum({text}, -1), {_LARGEST}).to(i32)" if index.is_wide else text

    def _operation(self, name: str, dtype: torch.dtype, operands: list[_Term]) -> _Term:
        chooser = [operands[0].text] if name == "where" else []
        terms = [_converted(x, dtype) for x in operands[len(chooser) :]]
        texts = chooser + [x.text for x in terms]
        if name == "to":
            return terms[0]
        if name in _COMPARISONS:
            return _Term(f" {_COMPARISONS[name]} ".join(texts), torch.bool)
        if dtype == torch.bool:
            return _Term(_ON_BOOLS[name].format(*texts), dtype)
        if dtype.is_floating_point:
            text = _ON_REALS[name].format(*texts) if name in _ON_REALS else self._call(name, texts)
            return _Term(_NARROWINGS.get(dtype, "{}").format(text), dtype)

        span = ranges.RULES[name](*[x.range for x in terms])
        is_wide = any(x.is_wide for x in terms) or not fits(span, torch.int32)
        texts = chooser + [x.text + (".to(i64)" if is_wide else "") for x in terms]
        if name == "pow":
            bits = max(ranges.size_of(terms[1].range).bit_length(), 1)
            text = self._call("integer_pow", [*texts, str(min(bits, 64 if is_wide else 32))])
        else:
            text = _ON_INTEGERS[name].format(*texts)
        return _wrapped(_Term(text, dtype, span, is_wide), dtype)

    def _call(self, name: str, texts: list[str]) -> str:
        self.imports.add(f"aten_{name}")
        return f"aten_{name}({', '.join(texts)})"


def _converted(x: _Term, dtype: torch.dtype) -> _Term:
    if x.dtype == dtype:
        return x
    if dtype == torch.bool:
        return _Term(f"{x.text}.to(bool)", dtype)
    if dtype.is_floating_point:
        return _Term(_NARROWINGS.get(dtype, "{}").format(f"{x.text}.to(f32)"), dtype)
    if x.dtype.is_floating_point:
        return _wrapped(_Term(f"{x.text}.to(i64)", dtype, OF_DTYPE[torch.int64], True), dtype)
    return _Term(f"{x.text}.to(i32)", dtype) if x.dtype == torch.bool else _wrapped(x, dtype)


def _wrapped(x: _Term, dtype: torch.dtype) -> _Term:
    if fits(x.range, dtype):
        return _Term(x.text, dtype, x.range, x.is_wide, x.is_unsigned)
    text = _NARROWINGS.get(dtype, "{}").format(x.text)
    return _Term(text, dtype, OF_DTYPE[dtype], dtype == torch.int64)
