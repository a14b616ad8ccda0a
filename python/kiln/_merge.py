"""Merging attention's results over disjoint keys."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from kiln import _native
from kiln._torch.operators import Given, Operator, Run, eagerly, refuse_gradients
from kiln._torch.tensors import expect_tensor, fill


def merge(
    outs: Tensor | Sequence[Tensor],
    lses: Tensor | Sequence[Tensor],
    *,
    base_2: bool = False,
    out: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The output and the lse of attention over the keys of all the parts together.

    Args:
        outs: The parts' outputs, each (B, Sq, H, Dv) or (T, H, Dv), in a list or stacked along a
            first axis. A list of more than two is copied.
        lses: Theirs likewise, each (B, H, Sq) or (H, T). A part whose lse is infinite saw no key.
        base_2: The lses are logarithms to base 2.
        out: Where to write the output. It may not overlap a part.
    """
    given = _stacks("outs", outs) | _stacks("lses", lses) | {"base_2": bool(base_2)}
    if out is None:
        out, lse = _merge(given)
    elif results := eagerly(_merged, given | {"out": out}, _native.merge):
        increment_version(out)
        lse = results[1]
    else:
        refuse_gradients({"out": out})
        merged, lse = _merge(given)
        fill({"out": expect_tensor("out", out)}, {"out": merged})
    return out, lse


def _merged(given: Given, run: Run) -> list[Tensor]:
    for name, parts in ("out", given["outs"]), ("lse", given["lses"]):
        if name not in given:
            given[name] = parts.new_empty(parts.shape[1:])
    run(given)
    return [given["out"], given["lse"]]


def _stacks(name: str, parts: Tensor | Sequence[Tensor]) -> Given:
    if isinstance(parts, Tensor):
        return {name: expect_tensor(name, parts)}
    if not isinstance(parts, Sequence) or not parts:
        raise TypeError(f"{name} must be a tensor, or a list of one or more")
    first, *rest = (expect_tensor(f"each of {name}", part) for part in parts)
    if any(part.shape != first.shape for part in rest):
        raise ValueError(f"{name}: the parts differ in shape")
    if len(rest) == 1:
        return {name: first[None], f"more_{name}": rest[0][None]}
    return {name: torch.stack([first, *rest])}


_merge = Operator("merge", _merged, _native.merge)
