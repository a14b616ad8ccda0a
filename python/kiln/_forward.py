"""The forward pass, with no autograd."""

from math import prod

import torch
from torch import Tensor

from kiln._block_mask import provide_block_mask
from kiln._native import Arguments, Plan
from kiln._plans import forward_plan
from kiln._problem import Problem
from kiln._tensors import DTYPE_CODES, FP8_CODES, current_stream, describe, workspace_beside
from kiln._tiling import choose_tiling

# What each result holds for a query that sees no key.
_BLANKS = {"lse": -torch.inf, "highest": -torch.inf, "total": 0.0}


def run_forward(problem: Problem, out: Tensor | None, lse: bool, stats: bool) -> list[Tensor]:
    """Returns out, then lse if asked, then highest and total if `stats`."""
    plan, arguments, results = prepare_forward(problem, out, lse, stats)
    launch(problem, plan, arguments)
    if (shift := problem.tensors.get("lse_shift")) is not None:
        for rows in results[1 : 1 + lse + stats]:
            rows.add_(shift)
    return results


def launch(problem: Problem, plan: Plan, arguments: Arguments) -> int:
    """Returns the size of the workspace that it took."""
    _, _, device, shape, _ = problem.described["q"]
    size = plan.workspace_bytes(problem.sequences(), prod(shape[:-2]), shape[-2])
    workspace = workspace_beside(problem.tensors["q"], size)
    plan.run(arguments, current_stream(device), workspace.data_ptr(), size)
    return size


def prepare_forward(
    problem: Problem, out: Tensor | None, lse: bool, stats: bool
) -> tuple[Plan, Arguments, list[Tensor]]:
    """All but the run itself."""
    q, described = problem.tensors["q"], problem.described
    _, dtype, device, shape, _ = described["q"]
    described.pop("lse_shift", None)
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
