"""Merging attention's results over disjoint keys."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kiln._operator import has_no_memory, operator
from kiln._plans import merge_plan
from kiln._tensors import current_stream, describe, expect_tensor, refuse_gradients


def merge(
    outs: Tensor | Sequence[Tensor], lses: Tensor | Sequence[Tensor], *, base_2: bool = False
) -> tuple[Tensor, Tensor]:
    """The output and the lse of attention over the keys of all the parts together.

    Args:
        outs: The parts' outputs, each (B, Sq, H, Dv) or (T, H, Dv), in a list or stacked along a
            first axis. A list of more than two is copied.
        lses: Theirs likewise, each (B, H, Sq) or (H, T). A part whose lse is infinite saw no key.
        base_2: The lses are logarithms to base 2.
    """
    tensors = _stacks("outs", outs) | _stacks("lses", lses)
    refuse_gradients(tensors)
    return _merge(bool(base_2), **tensors)


@operator("merge", tuple)
def _merge(base_2: bool, **tensors: Tensor) -> tuple[Tensor, Tensor]:
    out, lse = (tensors[name].new_empty(tensors[name].shape[1:]) for name in ("outs", "lses"))
    if not has_no_memory(out):
        tensors |= {"out": out, "lse": lse}
        described = {name: describe(name, x) for name, x in tensors.items()}
        _, dtype, device, _, _ = described["outs"]
        merge_plan(device, dtype=dtype, base_2=base_2).run(described, current_stream(device))
    return out, lse


def _stacks(name: str, parts: Tensor | Sequence[Tensor]) -> dict[str, Tensor]:
    if isinstance(parts, Tensor):
        return {name: parts}
    if not isinstance(parts, Sequence) or not parts:
        raise TypeError(f"{name} must be a tensor, or a list of one or more")
    first, *rest = (expect_tensor(f"each of {name}", part) for part in parts)
    if any(part.shape != first.shape for part in rest):
        raise ValueError(f"{name}: the parts differ in shape")
    if len(rest) == 1:
        return {name: first[None], f"more_{name}": rest[0][None]}
    return {name: torch.stack([first, *rest])}
