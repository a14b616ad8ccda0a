"""`attention` and `attention_backward` by way of their operators."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor

from kiln import _ops, _options
from kiln._autograd import call_operator
from kiln._backward import Gradients
from kiln._dispatch import refuse_what_operators_lose
from kiln._dropout import draw_seed, seed_on
from kiln._native import GRADIENTS
from kiln._operator import operands
from kiln._tensors import expect_tensor


def forward(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    options: Mapping[str, Any],
    out: Tensor | None,
    lse: bool,
    stats: bool,
) -> list[Tensor]:
    """As `run_forward`."""
    given = _arguments({"q": q, "k": k, "v": v}, options)
    if given.get("dropout") and "dropout_seed" not in given:
        given["dropout_seed"] = draw_seed(q.device)
    if out is not None and (q.element_size() == 1 or "precision" in given):
        given.setdefault("out_dtype", expect_tensor("out", out).dtype)
    if out is not None and given.get("min_seqlen_q"):
        given["unwritten"] = expect_tensor("out", out).detach().clone()
    # Within vmap, a tensor does not tell whether it requires gradients.
    is_recorded = torch.is_grad_enabled() and (
        torch._C._are_functorch_transforms_active()
        or any(isinstance(x, Tensor) and x.requires_grad for x in given.values())
    )
    result, sums, *rest = call_operator(given | {"stats": stats, "is_recorded": is_recorded})
    return [*_placed({"out": result}, {"out": out}), *[sums] * lse, *rest[: 2 * stats]]


@torch.no_grad()
def backward(
    tensors: dict[str, Tensor], wanted: Collection[str] = ("q", "k", "v"), **options: Any
) -> Gradients:
    """As `attention_backward`, whose positional arguments are in `tensors`."""
    places = {name: options.pop(name, None) for name in ("q_gradient", "k_gradient", "v_gradient")}
    for name in "lse_gradient", "out_gradient_descale":
        if (x := options.pop(name, None)) is not None:
            tensors[name] = x
    given = _arguments(tensors, options)
    names = [name for name in GRADIENTS if name in wanted and name in given]
    if not names or len(names) != len(set(wanted)):
        raise ValueError(f"wanted must hold some of {', '.join(GRADIENTS)} that are given")
    for name, place in places.items():
        if place is not None and name[0] not in names:
            raise ValueError(f"{name} is given, but {name[0]} is not wanted")

    *found, delta = _ops.gradients(*operands(given | {"wanted": names}))
    found = _placed({f"{name}_gradient": x for name, x in zip(names, found, strict=True)}, places)
    gradients = dict(zip(names, found, strict=True))
    return Gradients(**{name: gradients.get(name) for name in GRADIENTS}, delta=delta)


def _arguments(tensors: Mapping[str, Tensor], options: Mapping[str, Any]) -> dict[str, Any]:
    """Checks what the shapes of the results rest on. The operator checks the rest when it runs."""
    given: dict[str, Any] = {name: expect_tensor(name, x) for name, x in tensors.items()}
    refuse_what_operators_lose(given)
    for name in "qkv":
        if given[name].is_nested or given[name].dim() not in (3, 4):
            raise ValueError(f"{name} must be a dense tensor with 3 or 4 axes")
    for name, x in options.items():
        if "." not in name and name not in _options.CONVERTERS:
            raise TypeError(f"{name} is not an option of attention")
        if x is not None:
            given[name] = x
    if (seed := given.pop("dropout_seed", None)) is not None and given.get("dropout"):
        given["dropout_seed"] = seed_on(given["q"].device, _options.seed("dropout_seed", seed))
    return given


def _placed(results: dict[str, Tensor], places: Mapping[str, Tensor | None]) -> list[Tensor]:
    """The results, each copied into the caller's tensor if there is one."""
    given = {name: expect_tensor(name, x) for name, x in places.items() if x is not None}
    refuse_what_operators_lose(given)
    for name, place in given.items():
        x = results[name]
        if (place.shape, place.dtype, place.device) != (x.shape, x.dtype, x.device):
            raise ValueError(
                f"{name}: expected {x.dtype} {tuple(x.shape)} on {x.device}, "
                f"got {place.dtype} {tuple(place.shape)} on {place.device}"
            )
    for name, place in given.items():
        place.copy_(results[name])
    return list((results | given).values())
