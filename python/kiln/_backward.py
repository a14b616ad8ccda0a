"""The backward pass, with no autograd."""

import warnings
from collections.abc import Collection, Mapping
from typing import NamedTuple, Unpack

import torch
from torch import Tensor
from torch.autograd.graph import increment_version

from kiln._block_mask import provide_block_mask
from kiln._mods import expand_mods, learning
from kiln._native import GRADIENTS, NARROW_BLOCK
from kiln._options import Options, factors, float_dtype
from kiln._plans import backward_plan
from kiln._precision import narrow, quantize_as, rotate_back, rotated
from kiln._problem import Problem
from kiln._tensors import FP8_CODES, current_stream, describe, expect_tensor, workspace_beside

_WIDEST = 256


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
    problem = Problem(q, k, v, expand_mods(q, k, options))
    problem.settle_seed(may_draw=False)
    check_differentiable(problem)
    if not wanted or not set(wanted) <= GRADIENTS.keys():
        raise ValueError(f"wanted must hold some of {', '.join(GRADIENTS)}, not {wanted!r}")
    for name in wanted:
        if name not in problem.tensors:
            raise ValueError(f"{name}: its gradient is wanted, but it is not given")

    places = {"q": q_gradient, "k": k_gradient, "v": v_gradient}
    given = {n: expect_tensor(f"{n}_gradient", x) for n, x in places.items() if x is not None}
    for name in given.keys() - set(wanted):
        raise ValueError(f"{name}_gradient is given, but {name} is not wanted")
    others = {"out": out, "lse": lse, "out_gradient": expect_tensor("out_gradient", out_gradient)}
    if lse_gradient is not None:
        others["lse_gradient"] = lse_gradient
    if out_gradient_descale is not None:
        if out_gradient.element_size() > 1:
            raise ValueError("out_gradient_descale: it is for an out_gradient in fp8")
        others["out_gradient_descale"] = factors("out_gradient_descale", out_gradient_descale)

    layout = options.get("kv_layout")
    gradients, delta = differentiate(problem, others, wanted, given, layout, has_all_keys=False)
    increment_version(list(given.values()))
    if "sinks" in gradients:
        gradients["sinks"] = gradients["sinks"].to(options["sinks"])
    return Gradients(**{name: gradients.get(name) for name in GRADIENTS}, delta=delta)


def differentiate(
    problem: Problem,
    others: dict[str, Tensor],
    wanted: Collection[str],
    places: dict[str, Tensor],
    kv_layout: str | None,
    has_all_keys: bool = True,
) -> tuple[dict[str, Tensor], Tensor]:
    """As `run_backward`, but in the caller's precision and layout, and into any `places` given."""

    def swapped(name: str, tensor: Tensor) -> Tensor:
        swaps = name in "kv" and kv_layout == "HND" and tensor.dim() >= 3
        return tensor.transpose(-3, -2) if swaps else tensor

    others |= {f"{name}_gradient": swapped(name, x) for name, x in places.items()}
    rotated_from = problem.tensors["q"].shape[-1] if "precision" in problem.settings else None
    narrow(problem)
    gradients, delta = run_backward(problem, others, wanted, rotated_from, has_all_keys)
    return {name: swapped(name, x) for name, x in gradients.items()} | places, delta


def check_differentiable(problem: Problem) -> None:
    for name in "block_table", "page_indptr":
        if name in problem.tensors:
            raise ValueError(f"{name}: keys in pages have no backward pass")
    if "out_scale" in problem.tensors:
        raise ValueError("out_scale: a scaled result has no backward pass")
    if problem.settings.get("out_dtype", torch.float32).itemsize == 1:
        raise ValueError("out_dtype: a result in fp8 has no backward pass; see kiln.fp8_training")
    for name in "q", "v":
        if (width := problem.tensors[name].shape[-1]) > _WIDEST:
            raise ValueError(
                f"{name}: the backward pass takes head sizes to {_WIDEST}, not {width}"
            )


def check_recorded(problem: Problem, wanted: Collection[str]) -> None:
    """As `check_differentiable`, for a call whose `wanted` tensors require gradients."""
    check_differentiable(problem)
    if problem.described["q"][1] in FP8_CODES:
        raise ValueError(
            "q: autograd would round the gradients of fp8 inputs to fp8, with no scale; "
            'use precision="fp8" on wider ones, or attention_backward'
        )
    for name in wanted:
        if name not in GRADIENTS and "." not in name:
            raise ValueError(f"{name} requires gradients, and gets none; pass {name}.detach()")


def new_remainder(q: Tensor, v: Tensor, options: Mapping[str, object]) -> Tensor | None:
    """Room for what rounding to 16 bits takes from out, which the backward pass needs."""
    needed = q.element_size() == 2 and not options.get("precision")
    return q.new_empty(*q.shape[:-1], v.shape[-1]) if needed else None


def run_backward(
    problem: Problem,
    others: dict[str, Tensor],
    wanted: Collection[str],
    rotated_from: int | None,
    has_all_keys: bool = True,
) -> tuple[dict[str, Tensor], Tensor]:
    """Returns the `wanted` gradients, and delta.

    `others` has out, lse, their gradients, and any of the wanted ones that have a place already.
    If q and k are rotated, `rotated_from` is their head size before that.
    """
    q, incoming = problem.tensors["q"], others["out_gradient"]
    if incoming.dim() and incoming.stride(-1) != 1:  # A copy is quicker than the strided kernels.
        others["out_gradient"] = incoming.contiguous()
    in_fp8 = _prepare_fp8(problem, others) if problem.described["q"][1] in FP8_CODES else (0, 0)
    if captured := {name: problem.tensors[name] for name in wanted if "." in name}:
        problem.settings["score_mod"] = learning(problem.settings["score_mod"], captured)
        wanted = {*wanted, "q"}  # The kernel that learns them computes it anyway.
    _settle_determinism(problem, captured)
    has_centres = _undo_centring(problem, others, has_all_keys)
    turned = [name for name in "qk" if rotated_from and name in wanted]
    places = {name: others.pop(f"{name}_gradient", None) for name in turned}
    for name in wanted:
        if f"{name}_gradient" not in others:
            others[f"{name}_gradient"] = _new_gradient(problem, name)
    *outer, tokens = problem.row_shape()
    others["row_terms"] = q.new_empty((*outer, 2, tokens), dtype=torch.float32)

    problem.described |= {name: describe(name, tensor) for name, tensor in others.items()}
    block_mask = provide_block_mask(problem, backward=True)
    arguments, recipe = problem.bind()
    flags = sum(GRADIENTS.get(name, 0) for name in set(wanted))
    deterministic = problem.settings.get("deterministic", False)
    plan = backward_plan(recipe, flags, deterministic, in_fp8, block_mask, has_centres)
    workspace = workspace_beside(q, plan.workspace_bytes)
    plan.run(arguments, current_stream(recipe[0]), workspace.data_ptr())

    gradients = {name: others[f"{name}_gradient"] for name in wanted}
    for name, place in places.items():
        found = gradients[name]
        out = found.new_empty(*found.shape[:-1], rotated_from or 0) if place is None else place
        gradients[name] = rotate_back(problem, name, found, out)
    if "bias" in gradients:
        bias = problem.tensors["bias"]
        gradients["bias"] = gradients["bias"].sum_to_size(bias.shape).to(bias.dtype)
    gradients |= {name: gradients[name].to(x.dtype) for name, x in captured.items()}
    return gradients, others["row_terms"].select(-2, 1)


def _prepare_fp8(problem: Problem, others: dict[str, Tensor]) -> tuple[int, int]:
    """Leaves out_gradient in fp8, and returns its dtype and block."""
    out = expect_tensor("out", others["out"])
    problem.settings.setdefault("out_dtype", float_dtype("out's dtype", out.dtype))
    block = problem.settings.get("descale_block", (0,))[0] * ("out_gradient_descale" in others)
    if others["out_gradient"].element_size() > 1:
        pair = quantize_as(problem, "out_gradient", others["out_gradient"])
        (others["out_gradient"], others["out_gradient_descale"]), block = pair, NARROW_BLOCK
    return describe("out_gradient", others["out_gradient"])[1], block


def _settle_determinism(problem: Problem, captured: Collection[str]) -> None:
    """Follows `torch.use_deterministic_algorithms`, whose `warn_only` asks not to be refused."""
    if not torch.are_deterministic_algorithms_enabled():
        return
    if captured and torch.is_deterministic_algorithms_warn_only_enabled():
        warnings.warn("score_mod: its captures' gradients are not deterministic", stacklevel=1)
    else:
        problem.settings["deterministic"] = True


def _undo_centring(problem: Problem, others: dict[str, Tensor], has_all_keys: bool) -> bool:
    """Returns whether the centres of the keys have a share in the gradient of q.

    They have none if the gradients of each row's scores add up to zero.
    """
    centres, shift = problem.take("key_centres"), problem.take("lse_shift")
    if shift is not None:
        others["lse"] = others["lse"] - shift
    if centres is None or (shift is not None and has_all_keys and "lse_gradient" not in others):
        return False
    others["key_centres"] = rotated(centres)
    return True


def _new_gradient(problem: Problem, name: str) -> Tensor:
    tensor = problem.tensors[name]
    if "." in name:
        return tensor.new_zeros(tensor.shape, dtype=torch.float32)
    if name == "bias":
        shape = _score_shape(problem) if problem.settings.get("deterministic") else tensor.shape
        return tensor.new_zeros(shape, dtype=torch.float32)
    skips = name == "q" and problem.settings.get("min_seqlen_q")
    dtype = problem.settings.get("out_dtype") if name in "qkv" else None
    return (torch.zeros_like if skips else torch.empty_like)(tensor, dtype=dtype)


def _score_shape(problem: Problem) -> tuple[int, ...]:
    """That of the bias, with no axis broadcast."""
    k, bias = problem.tensors["k"], problem.tensors["bias"]
    keys = bias.shape[-1] if bias.dim() else 1
    return *problem.row_shape(), k.shape[-3] if keys == 1 else keys
