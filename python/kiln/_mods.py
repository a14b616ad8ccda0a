"""From `score_mod`, `mask_mod` and `block_mask` to plain options: text, tensors and numbers.

A mod becomes a record in the tile language, and what it captures the options "score_mod.c0" and so
on, as the C API names them.
"""

import traceback
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kiln._flex import from_flex
from kiln._trace import Trace, Value

_STEPS_OF_A_LIGHT_MASK = 6  # Longer ones spill from the tiles of the built-in masks.
_ARGUMENTS = {"b": "at.batch", "h": "at.head", "q": "at.query", "k": "at.key"}
_ALLOWED = (
    "A mod may use Python's arithmetic, comparison and bitwise operators; numbers; captured "
    "tensors, indexed down to one element; and torch's where, minimum, maximum, clamp, abs, exp, "
    "log, sqrt, tanh and the others that docs/variants.md lists."
)
_LIBRARIES = str(Path(__file__).parent), str(Path(torch.__file__).parent)


class TraceError(TypeError):
    """A mod did something that cannot be compiled."""


class _TupleIndices(TorchFunctionMode):
    """torch.compile does not look for a `Value` in a tuple of indices."""

    def __torch_function__(
        self, function: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> object:
        index = args[1] if function is Tensor.__getitem__ else None
        if isinstance(index, tuple) and any(isinstance(x, Value) for x in index):
            return Value.__torch_function__(function, types, args)
        return function(*args, **(kwargs or {}))


def expand_mods(q: Tensor, k: Tensor, given: Mapping[str, Any]) -> dict[str, Any]:
    """Traces on every call, since what a function captures may have changed."""
    options = dict(given)
    if not isinstance(options.get("block_mask"), (bool, type(None))):
        options.update(from_flex(options.pop("block_mask"), q, k, options))
    for name in "score_mod", "mask_mod":
        mod = options.get(name)
        if mod is not None and not isinstance(mod, str):
            traced = trace_mod(name, mod, q.device)
            traced["mods_gather"] = traced["mods_gather"] or options.get("mods_gather", False)
            options.update(traced)
    return options


def trace_mod(
    name: str, mod: Callable[..., object], device: torch.device, copies: bool = False
) -> dict[str, Any]:
    if not callable(mod):
        raise TypeError(f"{name} must be a function, not {type(mod).__name__}")
    trace, is_score = Trace(device, copies), name == "score_mod"
    arguments = [Value(trace, text, "i32", axis, True) for axis, text in _ARGUMENTS.items()]
    if is_score:
        arguments.insert(0, Value(trace, "score", "f32", "s"))
    try:
        with _TupleIndices() if torch.compiler.is_compiling() else nullcontext():
            returned = mod(*arguments)
        result = trace.lift(returned)
    except (TypeError, AttributeError) as error:
        raise TraceError(f"{name}{_users_line(error)}: {error}. {_ALLOWED}") from error

    if is_score:
        shaped = "" if "s" in result.axes else " + zeros(score.shape, f32)"
        signature, text = "score: Tile, at: At", f"{result.text}.to(f32){shaped}"
    elif result.kind == "bool":
        signature, text = "at: At", result.text
    else:
        raise TraceError(f"mask_mod must return a bool, not {result.dtype}")
    lines = ["@record", f"class {name}:"]
    lines += [f"    c{number}: {field[0]}" for number, field in enumerate(trace.fields)]
    lines += ["", f"    def __call__(self, {signature}) -> Tile:"]
    lines += [f"        {line}" for line in [*trace.lines, f"return {text}"]]

    is_heavy = trace.gathers or (not is_score and trace.steps_by_key > _STEPS_OF_A_LIGHT_MASK)
    options: dict[str, Any] = {name: "\n".join(lines) + "\n", "mods_gather": is_heavy}
    for number, (_, value) in enumerate(trace.fields):
        is_fixed = isinstance(value, Tensor) and not is_score
        options[f"{name}.c{number}"] = value.detach() if is_fixed else value  # type: ignore[union-attr]
    if not is_score:
        options["mask_axes"] = result.axes if trace.gathers else result.axes.strip("qk")
    return options


def learning(text: str, captures: Mapping[str, Tensor]) -> str:
    """A traced `score_mod` that also adds to the gradients of those captures."""
    names = {name.removeprefix("score_mod."): x.dim() for name, x in captures.items()}
    fields = "".join(f"    {name}_gradient: View[f32, {n}, True]\n" for name, n in names.items())
    pairs = "".join(f"(self.{name}, self.{name}_gradient), " for name in names)
    method = f"\n    def learned(self) -> tuple:\n        return ({pairs})\n"
    return text.replace("class score_mod:\n", "class score_mod:\n" + fields) + method


def _users_line(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    return f", at {own[-1].filename}:{own[-1].lineno}" if own else ""
