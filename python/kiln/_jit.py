"""Kernels that are written in a Python file.

The tile language is a subset of Python, so such a kernel is compiled from its own text. That of the
functions and classes that it uses goes with it. Each keeps its lines, so errors point to them.
"""

import ast
import inspect
import textwrap
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from kiln import language
from kiln._kernel import Kernel, kernel_of
from kiln._torch.tensors import DTYPE_NAMES

_ABSENT = object()
_DTYPES = {*DTYPE_NAMES.values()}


def jit(function: Callable[..., None]) -> Kernel:
    """Makes a kernel of a function in the tile language. Define what it uses above it."""
    if not inspect.isfunction(function) or function.__name__ == "<lambda>":
        raise TypeError(f"kiln.jit needs a function that def made, not {function!r}")
    file = Path(inspect.getfile(function)).absolute()
    return kernel_of((str(file), "{}", None, _Program(function).text()), function.__name__)


class _Program:
    def __init__(self, kernel: Callable[..., None]) -> None:
        self._kernel = kernel
        self._named: dict[str, object] = {}
        self._lines: dict[int, str] = {}  # Of the kernel's own file, by their numbers.
        self._appendix: list[str] = []  # Imports, and what other files define.
        self._add(kernel)

    def text(self) -> str:
        own = [self._lines.get(number, "") for number in range(1, max(self._lines) + 1)]
        return "\n".join([*own, *dict.fromkeys(self._appendix), ""])

    def _claim(self, name: str, value: object) -> bool:
        """Whether the name is new. All that a kernel uses shares one scope."""
        is_new = name not in self._named
        if self._named.setdefault(name, value) != value:
            raise ValueError(f"{self._kernel.__name__} uses two things named {name}; rename one")
        return is_new

    def _add(self, definition: Any) -> str:
        name: str = definition.__name__
        if not self._claim(name, definition):
            return name
        found, first = inspect.getsourcelines(definition)
        source = textwrap.dedent("".join(found))
        lines, (tree,) = source.encode().splitlines(), ast.parse(source).body
        assert isinstance(tree, ast.FunctionDef | ast.ClassDef)
        is_kernel = definition is self._kernel
        edits = dict.fromkeys(tree.decorator_list if is_kernel else [], "kernel")
        bound = _bound_in(tree)
        names = {name: x for name, x in _surroundings(definition).items() if name not in bound}
        for node, spelling in self._edits(tree, names):
            if spelling in bound:  # As in `max = kl.max(x)`.
                self._appendix.append(f"outer_{spelling} = {spelling}")
            edits.setdefault(node, f"outer_{spelling}" if spelling in bound else spelling)
        for node in sorted(edits, key=lambda node: -node.col_offset):
            line = lines[node.lineno - 1]
            before, after = line[: node.col_offset], line[node.end_col_offset :]
            lines[node.lineno - 1] = before + edits[node].encode() + after
        if is_kernel and not tree.decorator_list:
            lines, first = [b"@kernel", *lines], max(first - 1, 1)
        numbered = {first + index: line.decode() for index, line in enumerate(lines)}
        is_beside = inspect.getfile(definition) == inspect.getfile(self._kernel)
        if is_beside and self._lines.keys().isdisjoint(numbered):
            self._lines |= numbered
        else:
            self._appendix.append("\n".join(numbered.values()))
        return name

    def _edits(self, node: ast.AST, names: Mapping[str, Any]) -> Iterator[tuple[ast.expr, str]]:
        """The tile language's spelling of each thing that comes from outside a definition."""
        is_on_one_line = isinstance(node, ast.expr) and node.lineno == node.end_lineno
        if is_on_one_line and (spelling := self._spell(_look_up(node, names))):
            assert isinstance(node, ast.expr)
            yield node, spelling
        else:
            for child in ast.iter_child_nodes(node):
                yield from self._edits(child, names)

    def _spell(self, value: object) -> str | None:
        """With None, the text stays, and the compiler says that it does not know the name."""
        if isinstance(value, language.Word):
            module, _, name = value.spelling.rpartition(".")
            if not module:
                self._claim(name, value)
                return name
            self._appendix.append(f"from {module} import {name} as {module}_{name}")
            return f"{module}_{name}"
        if value is None or isinstance(value, bool | int | float):
            return f"({value})"
        if isinstance(value, torch.dtype):
            return DTYPE_NAMES.get(value)
        if isinstance(value, tuple):
            items = [self._spell(item) for item in value]
            return f"({''.join(f'{item}, ' for item in items)})" if all(items) else None
        if inspect.isfunction(value) or inspect.isclass(value):
            if value.__module__ == language.__name__:
                return value.__name__
            if value.__module__.partition(".")[0] not in ("builtins", "kiln", "torch", "typing"):
                return self._add(value) if value.__name__.isidentifier() else None
        return None


def _surroundings(definition: Any) -> Mapping[str, Any]:
    scopes = [vars(inspect.getmodule(definition) or language)]
    for function in vars(definition).values() if inspect.isclass(definition) else [definition]:
        if inspect.isfunction(function):
            scopes[:0] = dict(inspect.getclosurevars(function).nonlocals), function.__globals__
    return ChainMap(*scopes)


def _bound_in(tree: ast.AST) -> set[str]:
    bound = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name):
                bound.add(name)
    return bound


def _look_up(node: ast.AST, names: Mapping[str, Any]) -> object:
    match node:
        case ast.Name(name):
            return names.get(name, _ABSENT)
        case ast.Attribute(inner, name):
            owner = _look_up(inner, names)
            is_module = isinstance(owner, language.Word) and owner.spelling not in _DTYPES
            if inspect.ismodule(owner) or is_module:
                return getattr(owner, name, _ABSENT)
    return _ABSENT
