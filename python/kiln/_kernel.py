from __future__ import annotations

import json
import weakref
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import count
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kiln import _native
from kiln._nvrtc import configure_nvrtc
from kiln._torch.operators import Given, WritingOperator
from kiln._torch.tensors import DTYPE_NAMES, expect_tensor

Item = bool | int | float | str | torch.dtype | None
Constant = Item | Sequence[Item]
_Parameters = list[tuple[str, int, bool]]  # Each one's name and rank, and whether it is written.

_editions = count()
_alive: weakref.WeakValueDictionary[object, Kernel] = weakref.WeakValueDictionary()


def load(
    path: str | PathLike[str],
    /,
    *,
    kernel: str | None = None,
    schedule: Mapping[str, Any] | None = None,
    **constants: Constant,
) -> Kernel:
    """A kernel of a .tile file. It is compiled for each device at its first call there.

    Args:
        path: The file.
        kernel: Which kernel, if the file has several.
        schedule: Replaces the choice of the schedule table beside the file.
        constants: Values for the kernel's `const` and `Hook` parameters. A string names a dtype, or
            a function or record of the file. A list holds several. Each field of a record becomes a
            parameter, such as "visible.left".
    """
    file = Path(path).absolute()
    file.stat()  # A wrong path is reported here, not at the first call.
    spelled = {name: _constant(name, value) for name, value in constants.items()}
    chosen = None if schedule is None else json.dumps(dict(schedule))
    return Kernel((str(file), json.dumps(spelled), chosen), kernel)


class Kernel:
    """What `kiln.load` gives. Call it with tensors and scalars, by position or by name."""

    def __init__(self, source: _native.Source, name: str | None) -> None:
        self._source = source
        self._name = name
        self._identity = source, name, next(_editions)  # The file may change between two loads.
        _alive[self._identity] = self
        self._loaded: dict[int, tuple[_native.Kernel, _Parameters]] = {}

    def __call__(self, /, *positional: Tensor | float, **named: Tensor | float) -> None:
        """Launches on the tensors' device and its current stream."""
        first = next((x for x in (*positional, *named.values()) if isinstance(x, Tensor)), None)
        if first is None:
            raise TypeError("a kernel needs at least one tensor, which says where it runs")
        device = first.get_device() if first.is_cuda else -1
        _, parameters = self._on(device)

        bound = _bind([name for name, _, _ in parameters], positional, named)
        given = {  # The dots keep them clear of the operator's own names.
            f".{name}": expect_tensor(name, bound[name]) if rank else _scalar(name, bound[name])
            for name, rank, _ in parameters
        }
        written = [f".{name}" for name, _, is_written in parameters if is_written]
        _launch(given | {"kernel": self._identity, "device": device, "written": written})

    def _on(self, device: int) -> tuple[_native.Kernel, _Parameters]:
        if device not in self._loaded:
            kernel = _native.Kernel(self._source, self._name, device)
            self._loaded[device] = kernel, kernel.parameters
        return self._loaded[device]

    def compile(self, target: str) -> dict[str, Any]:
        """Compiles into the cache for a target, with no GPU, and returns the manifest."""
        configure_nvrtc()
        manifest: dict[str, Any] = json.loads(_native.compile(self._source, target))
        return manifest


def _run(given: Given) -> None:
    """A traced graph may outlive the `Kernel`, so it names the file."""
    owner = _alive.get(given["kernel"]) or _reloaded(*given["kernel"])
    kernel, parameters = owner._on(given["device"])
    kernel.launch({name: given[f".{name}"] for name, _, _ in parameters})


_launch = WritingOperator("launch", _run)


@cache
def _reloaded(source: _native.Source, name: str | None, edition: int) -> Kernel:
    return Kernel(source, name)


def _bind(names: list[str], positional: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    def refusal(problem: str) -> TypeError:
        return TypeError(f"{problem}; the kernel takes ({', '.join(names)})")

    if len(positional) > len(names):
        raise refusal(f"{len(positional)} arguments are too many")
    given = dict(zip(names, positional, strict=False))
    for name, value in named.items():
        if name not in names:
            raise refusal(f"{name} is not a parameter")
        if name in given:
            raise refusal(f"{name} is given twice")
        given[name] = value
    if len(given) < len(names):
        raise refusal(f"{next(name for name in names if name not in given)} is missing")
    return given


def _scalar(name: str, value: object) -> float:
    if isinstance(value, Integral):
        if not -(2**63) <= int(value) < 2**63:
            raise ValueError(f"{name} is {value}, which does not fit 64 bits")
        return int(value)
    if isinstance(value, Real):
        return float(value)
    raise TypeError(f"{name} must be a number, not {type(value).__name__}")


def _constant(name: str, value: object) -> object:
    if value is None:
        return "None"
    if isinstance(value, bool | str):
        return value
    if isinstance(value, list | tuple):
        return [_constant(name, item) for item in value]
    if isinstance(value, torch.dtype):
        if value not in DTYPE_NAMES:
            raise ValueError(f"{name} is {value}, which Kiln does not support")
        return DTYPE_NAMES[value]
    return _scalar(name, value)
