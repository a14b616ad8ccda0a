"""The backward pass, with no autograd."""

import warnings
from collections.abc import Collection, Sequence
from typing import NamedTuple, Unpack

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from kiln import _native
from kiln._attention.arguments import arguments_of
from kiln._attention.forward import new_rows
from kiln._attention.options import Options
from kiln._mods.expand import learning
from kiln._torch.operators import Given, Operator, Run, eagerly
from kiln._torch.tensors import expect_tensor, fill, present, tokens_first

DIFFERENTIABLE = "q", "k", "v", "bias", "sinks"


class Gradients(NamedTuple):
    """Each has the shape and dtype of its tensor, or is None if it was not wanted.

    Those of fp8 inputs have out's dtype, and are with respect to the descaled values.
    """

    q: Tensor | None
    k: Tensor | None
    v: Tensor | None
    bias: Tensor | None
    sinks: Tensor | None
    delta: Tensor
    """As lse: the sum of out * out_gradient over each head's width, less lse_gradient."""


@torch.no_grad()
def attention_backward(
    out_gradient: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    out: Tensor,
    lse: Tensor,
    *,
    lse_gradient: Tensor | None = None,
    out_gradient_descale: Tensor | None = None,
    wanted: Collection[str] = ("q", "k", "v"),
    q_gradient: Tensor | None = None,
    k_gradient: Tensor | None = None,
    v_gradient: Tensor | None = None,
    **options: Unpack[Options],
) -> Gradients:
    """The gradients of one call of `attention`, for callers that do without autograd.

    Args:
        out_gradient: As `out`. For fp8 it is quantised by block, unless it is fp8 already.
        q, k, v, options: As in that call. Dropout needs its `dropout_seed`.
        out, lse: What it returned. If k and v are only some of the keys, give the results that are
            merged over all of them; the gradient of q is then these keys' share.
        lse_gradient: As `lse`; by default zeros.
        out_gradient_descale: For an `out_gradient` in fp8; as `q_descale`, with the same block.
        wanted: Any of "q", "k", "v", "bias" and "sinks".
        q_gradient, k_gradient, v_gradient: Where to write those.
    """
    given = arguments_of(q, k, v, options, is_backward=True)
    if not wanted or not set(wanted) <= set(DIFFERENTIABLE):
        raise ValueError(f"wanted must hold some of {', '.join(DIFFERENTIABLE)}, not {wanted!r}")
    given["wanted"] = names = [name for name in DIFFERENTIABLE if name in wanted]
    for name in names:
        if given.get(name) is None:
            raise ValueError(f"{name}: its gradient is wanted, but it is not given")
        expect_tensor(name, given[name])
    for name, x in ("out", out), ("lse", lse), ("out_gradient", out_gradient):
        given[name] = expect_tensor(name, x)
    given |= present(lse_gradient=lse_gradient, out_gradient_descale=out_gradient_descale)

    def swapped(name: str, x: Tensor) -> Tensor:
        return tokens_first(x, options.get("kv_layout")) if name[0] in "kv" else x

    own = present(q_gradient=q_gradient, k_gradient=k_gradient, v_gradient=v_gradient)
    for name in own:
        if name[0] not in names:
            raise ValueError(f"{name} is given, but {name[0]} is not wanted")
    places = {name: swapped(name, x) for name, x in own.items()}
    if results := eagerly(_backward, given | places, _native.differentiate):
        *found, terms = results
        increment_version([*places.values()])
    else:
        *found, terms = differentiate(given)
        fill(places, {f"{name}_gradient": x for name, x in zip(names, found, strict=True)})

    gradients = dict.fromkeys(DIFFERENTIABLE) | {
        name: own.get(f"{name}_gradient", swapped(name, x))
        for name, x in zip(names, found, strict=True)
    }
    return Gradients(**gradients, delta=terms[..., 1, :])


def _backward(given: Given, run: Run) -> Sequence[Tensor]:
    """The gradients of those that "wanted" names, and then the terms of each row."""
    wanted = given.pop("wanted")
    if (incoming := given["out_gradient"]).dim() and incoming.stride(-1) != 1:
        given["out_gradient"] = incoming.contiguous()  # That is quicker than strided kernels.
    if captured := {name: given[name] for name in wanted if "." in name}:
        given["score_mod"] = learning(given["score_mod"], captured)
    _settle_determinism(given, captured)

    given["row_terms"] = new_rows(_input(given, "q"), 2)
    for name in [*wanted, "q"] if captured else wanted:  # The kernel that learns them gives q's.
        if f"{name}_gradient" not in given:
            given[f"{name}_gradient"] = _new_gradient(name, given)
    is_sparse = given.get("key_indices") is not None
    summed = [f"{name}_gradient" for name in "kv" if name in wanted and is_sparse]
    sums = {name: torch.zeros_like(given[name], dtype=torch.float32) for name in summed}
    run(given | sums)
    for name, total in sums.items():
        given[name].copy_(total)

    def finished(name: str) -> Tensor:
        gradient: Tensor = given[f"{name}_gradient"]
        if name in ("q", "k", "v"):
            return gradient
        return gradient.sum_to_size(given[name].shape).to(given[name].dtype)

    return [*map(finished, wanted), given["row_terms"]]


def _settle_determinism(given: Given, captured: Collection[str]) -> None:
    """Follows `torch.use_deterministic_algorithms`, whose `warn_only` asks not to be refused."""
    if not torch.are_deterministic_algorithms_enabled():
        return
    if captured and torch.is_deterministic_algorithms_warn_only_enabled():
        warnings.warn("score_mod: its captures' gradients are not deterministic", stacklevel=1)
    else:
        given["deterministic"] = True


def _input(given: Given, name: str) -> Tensor:
    """Or its copy in fp8, if only that was kept."""
    tensor: Tensor = given[name if name in given else f"narrowed_{name}"]
    return tensor


def _new_gradient(name: str, given: Given) -> Tensor:
    out: Tensor = given["out"]
    if name not in ("q", "k", "v"):
        shape = given[name].shape
        if name == "bias" and given.get("deterministic"):  # It has no axis that is broadcast.
            keys = _input(given, "k").shape[-3] if shape[-1:] in ((), (1,)) else shape[-1]
            shape = *given["row_terms"].shape[:-2], given["row_terms"].shape[-1], keys
        return out.new_zeros(shape, dtype=torch.float32)

    if name in given:
        is_narrow = given.get("precision") or given["q"].itemsize == 1
        gradient = torch.empty_like(given[name], dtype=out.dtype if is_narrow else None)
    else:  # Its copy may be wider.
        width = given["out" if name == "v" else "narrowed_key_centres"].shape[-1]
        gradient = out.new_empty((*_input(given, name).shape[:-1], width))
    return gradient.zero_() if name == "q" and given.get("min_seqlen_q") else gradient


differentiate = Operator("attention_backward", _backward, _native.differentiate)
