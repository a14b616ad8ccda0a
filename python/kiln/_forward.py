"""The forward pass, with no autograd. Every warm call runs this code."""

from math import prod

import torch
from torch import Tensor

from kiln._block_mask import provide_block_mask
from kiln._native import Arguments, Plan
from kiln._plans import forward_plan, plain_plan
from kiln._problem import Problem
from kiln._tensors import DTYPE_CODES, FP8_CODES, current_stream, describe, workspace_beside
from kiln._tiling import choose_tiling, folding_pays, splitting_pays

# What each result holds for a query that sees no key.
_BLANKS = {"lse": -torch.inf, "highest": -torch.inf, "total": 0.0}


def run_forward(problem: Problem, out: Tensor | None, lse: bool, stats: bool) -> list[Tensor]:
    """Returns out, then lse if asked, then highest and total if `stats`."""
    plan, arguments, results = prepare_forward(problem, out, lse, stats)
    _, _, device, shape, _ = problem.described["q"]
    size = plan.workspace_bytes(problem.sequences(), prod(shape[:-2]), shape[-2])
    workspace = workspace_beside(problem.tensors["q"], size)
    plan.run(arguments, current_stream(device), workspace.data_ptr(), size)
    return results


def prepare_forward(
    problem: Problem, out: Tensor | None, lse: bool, stats: bool
) -> tuple[Plan, Arguments, list[Tensor]]:
    """All but the run itself."""
    q, described = problem.tensors["q"], problem.described
    _, dtype, device, shape, _ = described["q"]
    skips = problem.settings.get("min_seqlen_q")
    if out is not None:
        described["out"] = describe("out", out)
        if dtype in FP8_CODES and out.is_floating_point():
            problem.settings.setdefault("out_dtype", out.dtype)
    else:
        width = described["v"][3][-1]
        if dtype in FP8_CODES:
            wider = problem.settings.get("out_dtype", torch.bfloat16)
            out, dtype = q.new_empty(shape := (*shape[:-1], width), dtype=wider), DTYPE_CODES[wider]
        elif width == shape[-1]:  # The quicker way to say the same.
            out = torch.empty_like(q, memory_format=torch.contiguous_format)
        else:
            out = q.new_empty(shape := (*shape[:-1], width))
        described["out"] = out.data_ptr(), dtype, device, shape, out.stride()
        if skips:
            out.zero_()

    results = [out]
    for name in ("lse",) * lse + ("highest", "total") * stats:
        rows = q.new_empty(problem.row_shape(), dtype=torch.float32)
        results.append(rows.fill_(_BLANKS[name]) if skips else rows)
        described[name] = describe(name, rows)

    tiling = choose_tiling(problem, stats, provide_block_mask(problem, backward=False))
    arguments, recipe = problem.bind()
    return forward_plan(recipe, tiling, stats), arguments, results


def run_plain(q: Tensor, k: Tensor, v: Tensor, causal: object, scale: object) -> Tensor | None:
    """The commonest call, in half the time that it takes through a `Problem`.

    Returns None for anything unusual, which `run_forward` then runs or refuses.
    """
    described = {"q": describe("q", q), "k": describe("k", k), "v": describe("v", v)}
    _, dtype, device, shape, _ = described["q"]
    key_shape = described["k"][3]
    is_usual = type(causal) is bool and (scale is None or type(scale) is float)
    if dtype in FP8_CODES or not (
        is_usual and len(shape) == len(key_shape) == 4 and key_shape == described["v"][3]
    ):
        return None
    if splitting_pays(shape[1], key_shape[1]) or described["k"][1] != dtype or shape[3] > 512:
        return None

    out = torch.empty_like(q, memory_format=torch.contiguous_format)
    described["out"] = out.data_ptr(), dtype, device, shape, out.stride()
    arguments = Arguments(described, 0, 0)
    fold = folding_pays(shape[1], shape[2], key_shape[2])
    plan = plain_plan(device, dtype, shape[3], arguments.strided, fold, causal, scale)
    workspace = workspace_beside(q, size := plan.workspace_bytes(0, 0, 0))
    plan.run(arguments, current_stream(device), workspace.data_ptr(), size)
    return out
