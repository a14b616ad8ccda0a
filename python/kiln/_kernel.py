from __future__ import annotations

import json
import weakref
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import count
from numbers import Integral, Real
from operator import index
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
_Parameters = tuple[tuple[str, int, bool], ...]  # Each one's name, rank, and if it is written.
_Identity = tuple["_native.Source", str | None, str]

_editions = count()
_alive: weakref.WeakValueDictionary[object, _Loads] = weakref.WeakValueDictionary()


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
    return kernel_of(_with((str(file), "{}", None, None), schedule, constants), kernel)


def kernel_of(source: _native.Source, name: str | None) -> Kernel:
    loads = _Loads(source, name)
    return Kernel(loads.identity, loads)


class Kernel:
    """What `kiln.load` and `kiln.jit` give. Call it with tensors and scalars."""

    def __init__(self, identity: _Identity, kept: _Loads) -> None:
        """It works by `identity` alone, which `torch.compile` can take for a constant."""
        self._identity, self._kept = identity, kept

    def __call__(self, /, *positional: Tensor | float, **named: Tensor | float) -> None:
        """Launches on the tensors' device and its current stream."""
        tensors = [x for x in (*positional, *named.values()) if isinstance(x, Tensor)]
        if not tensors:
            raise TypeError("a kernel needs at least one tensor, which says where it runs")
        device = tensors[0].get_device() if tensors[0].is_cuda else -1
        parameters = _parameters(self._identity, device)

        bound = _bind([name for name, _, _ in parameters], positional, named)
        given = {  # The dots keep them clear of the operator's own names.
            f".{name}": expect_tensor(name, bound[name]) if rank else _scalar(name, bound[name])
            for name, rank, _ in parameters
        }
        written = [f".{name}" for name, _, is_written in parameters if is_written]
        _launch(given | {"kernel": self._identity, "device": device, "written": written})

    def specialize(
        self, *, schedule: Mapping[str, Any] | None = None, **constants: Constant
    ) -> Kernel:
        """The same kernel with other constants or another schedule, given as to `kiln.load`."""
        fixed = {name: index(x) if type(x) is int else x for name, x in constants.items()}
        return Kernel(_specialized(self._identity, schedule, fixed), self._kept)

    def compile(self, target: str) -> dict[str, Any]:
        """Compiles into the cache for a target, with no GPU, and returns the manifest."""
        configure_nvrtc()
        manifest: dict[str, Any] = json.loads(_native.compile(self._identity[0], target))
        return manifest


class _Loads:
    """One kernel on the devices where it has run, and its variants."""

    def __init__(self, source: _native.Source, name: str | None) -> None:
        self.identity = source, name, str(next(_editions))  # A file may change between two loads.
        _alive[self.identity] = self
        self.variants: dict[_native.Source, _Loads] = {}
        self._loaded: dict[int, tuple[_native.Kernel, _Parameters]] = {}

    def on(self, device: int) -> tuple[_native.Kernel, _Parameters]:
        if device not in self._loaded:
            kernel = _native.Kernel(*self.identity[:2], device)
            self._loaded[device] = kernel, tuple(kernel.parameters)
        return self._loaded[device]


def _with(
    source: _native.Source, schedule: Mapping[str, Any] | None, constants: Mapping[str, Constant]
) -> _native.Source:
    file, earlier, chosen, text = source
    spelled = {name: _constant(name, value) for name, value in constants.items()}
    chosen = chosen if schedule is None else json.dumps(dict(schedule))
    return file, json.dumps(json.loads(earlier) | spelled), chosen, text


def _loads_of(identity: _Identity) -> _Loads:
    """A traced graph may outlive the `Kernel`, so an identity names the source."""
    return _alive.get(identity) or _reloaded(*identity)


@cache
def _reloaded(source: _native.Source, name: str | None, edition: str) -> _Loads:
    return _Loads(source, name)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _parameters(identity: _Identity, device: int) -> _Parameters:
    return _loads_of(identity).on(device)[1]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _specialized(
    identity: _Identity, schedule: Mapping[str, Any] | None, constants: Mapping[str, Constant]
) -> _Identity:
    variants, source = _loads_of(identity).variants, _with(identity[0], schedule, constants)
    if source not in variants:
        variants[source] = _Loads(source, identity[1])
    return variants[source].identity


def _run(given: Given) -> None:
    kernel, parameters = _loads_of(given["kernel"]).on(given["device"])
    kernel.launch({name: given[f".{name}"] for name, _, _ in parameters})


_launch = WritingOperator("launch", _run)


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
