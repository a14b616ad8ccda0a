"""From `score_mod`, `mask_mod` and `block_mask` to plain options: text, tensors and numbers.

A mod becomes a record in the tile language, and what it captures the options "score_mod.c0" and so
on, as the C API names them.
"""

import traceback
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from kiln._mods.disguise import call_in_disguise
from kiln._mods.flex import from_flex
from kiln._mods.functions import give_methods
from kiln._mods.positions import Positions
from kiln._mods.values import BATCH, HEAD, KEY, QUERY, SCORE, Step, Trace
from kiln._mods.writing import Extents, write

give_methods()

_STEPS_OF_A_LIGHT_MASK = 6  # Longer ones spill from the tiles of the built-in masks.
_MODS = {"score_mod": (SCORE, BATCH, HEAD, QUERY, KEY), "mask_mod": (BATCH, HEAD, QUERY, KEY)}
_ANY_EXTENTS = Extents()
_WHOSE_POSITIONS = (
    "reads the query's position, and a sequence's queries and keys may differ in number. Pass "
    "top_left=True to count both from 0, as FlexAttention does, or top_left=False to put the last "
    "query at the last key, as in decoding."
)
_ALLOWED = (
    "A mod may use Python's arithmetic, comparison and bitwise operators; numbers; captured "
    "tensors, indexed down to one element; and torch's where, minimum, maximum, clamp, abs, exp, "
    "log, sqrt, tanh and the others that docs/variants.md lists."
)
_OWN_GRADIENT = (
    "score_mod computes under torch.no_grad() or in an autograd.Function, whose gradient Kiln "
    "cannot follow. Write x.detach(), or x + (y - x).detach() for y with the gradient of x."
)
_LIBRARIES = str(Path(__file__).parents[1]), str(Path(torch.__file__).parent)


class TraceError(TypeError):
    """A mod did something that cannot be compiled."""


def expand_mods(
    q: Tensor, k: Tensor, given: Mapping[str, Any], is_backward: bool = False
) -> dict[str, Any]:
    """Traces on every call, since what a function captures may have changed.

    The text is right for these shapes and offsets, and for smaller ones.
    """
    options = dict(given)
    if not isinstance(options.get("block_mask"), (bool, type(None))):
        options.update(from_flex(options.pop("block_mask"), q, k, options))
    names = [name for name in _MODS if not isinstance(options.get(name), (str, type(None)))]
    if not names:
        return options
    positions = Positions(q, k, {name: x for name, x in options.items() if x is not None})
    extents, is_ambiguous = positions.extents(), positions.is_ambiguous()
    sources = None if is_backward else (q, k)
    for name in names:
        with torch.set_grad_enabled(is_backward or torch.is_grad_enabled()):
            traced = trace_mod(name, options[name], q.device, False, extents, is_ambiguous, sources)
        traced["mods_gather"] = traced["mods_gather"] or options.get("mods_gather", False)
        options.update(traced)
    return options


def trace_mod(
    name: str,
    mod: Callable[..., object],
    device: torch.device,
    copies: bool = False,
    extents: Extents = _ANY_EXTENTS,
    is_ambiguous: bool = False,
    sources: Sequence[Tensor] | None = (),
) -> dict[str, Any]:
    """The options for one mod.

    `extents` and `is_ambiguous` are as `Positions` gives them. Scores are computed from `sources`,
    and with None they have a gradient in any case.
    """
    if not callable(mod):
        raise TypeError(f"{name} must be a function, not {type(mod).__name__}")
    trace, is_score = Trace(device, copies), name == "score_mod"
    arguments = [trace.argument(axis) for axis in _MODS[name]]
    try:
        # Asked any earlier, the answer could outlive a graph break.
        if torch.compiler.is_dynamo_compiling():
            returned = call_in_disguise(mod, arguments, sources or ())
        else:
            returned = mod(*arguments)
        result = trace.lift(returned)
    except (TypeError, AttributeError) as error:
        if torch.compiler.is_dynamo_compiling():
            raise  # Dynamo cannot chain errors. It runs the call again eagerly.
        raise TraceError(f"{name}{_users_line(error)}: {error}. {_ALLOWED}") from error
    hides_gradient = is_score and trace.hides_gradient and torch.is_grad_enabled()
    if hides_gradient and (sources is None or trace.learning(sources)):
        raise TraceError(_OWN_GRADIENT)
    if not is_score and result.dtype != torch.bool:
        raise TraceError(f"mask_mod must return a bool, not {result.dtype}")
    if is_ambiguous and result.axes & QUERY:
        raise ValueError(f"{name} {_WHOSE_POSITIONS}")

    spell = _record if torch.compiler.is_dynamo_compiling() else _remembered_record
    text = spell(name, (*trace.annotations,), (*trace.steps,), result.step, result.axes, extents)
    is_heavy = trace.gathers or (not is_score and trace.steps_by_key > _STEPS_OF_A_LIGHT_MASK)
    options: dict[str, Any] = {name: text, "mods_gather": is_heavy}
    for number, value in enumerate(trace.captures):
        is_held = isinstance(value, Tensor) and not is_score and value.requires_grad
        options[f"{name}.c{number}"] = value.detach() if is_held else value  # type: ignore[union-attr]
    if not is_score:
        options["mask_gathers"] = trace.gathers and bool(result.axes & (QUERY | KEY))
        options["mask_ignores_batch"] = (result.axes & BATCH) == 0
        options["mask_ignores_head"] = (result.axes & HEAD) == 0
    return options


def _record(
    name: str,
    annotations: tuple[str, ...],
    steps: tuple[Step, ...],
    result: int,
    axes: int,
    extents: Extents,
) -> str:
    imports, body, returned = write(steps, result, extents)
    signature = "at: At"
    if name == "score_mod":
        signature = "score: Tile, at: At"
        returned += ".to(f32)" if axes & SCORE else ".to(f32) + zeros(score.shape, f32)"
    lines = [f"from aten import {', '.join(imports)}", ""] if imports else []
    lines += ["@record", f"class {name}:"]
    lines += [f"    c{number}: {annotation}" for number, annotation in enumerate(annotations)]
    lines += ["", f"    def __call__(self, {signature}) -> Tile:"]
    lines += [f"        {line}" for line in [*body, f"return {returned}"]]
    return "\n".join(lines) + "\n"


_remembered_record = lru_cache(maxsize=1024)(_record)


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
