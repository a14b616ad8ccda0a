"""`precision="fp8"`: from a problem in a wider dtype to one in fp8, and back for its gradients."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from kiln._native import NARROW_BLOCK
from kiln._plans import narrow_plan
from kiln._problem import Problem
from kiln._quantize import Quantized, Tokens, new_descale, new_values
from kiln._spelling import Spelling
from kiln._tensors import FP8_CODES, current_stream, describe, e4m3_beside, workspace_beside


def narrow(problem: Problem) -> None:
    """Puts fp8 tensors and their descales in place of q, k and v, if `precision` asks for it.

    The keys lose their `key_centres`, which shifts each row's scores. The kernels undo that as
    `score_shift` if an option would notice. Otherwise it is left as `lse_shift`, for the caller.
    """
    settings = problem.settings
    if not settings.pop("precision", None):
        return
    _check(problem)
    q = problem.tensors["q"]
    settings.setdefault("scale", max(q.shape[-1], 1) ** -0.5)
    # These two are not for wide inputs.
    out_dtype, out_scale = settings.pop("out_dtype", q.dtype), problem.take("out_scale")
    arguments, recipe = problem.bind()
    plan, results = narrow_plan(recipe), _new_results(problem)
    workspace = workspace_beside(q, plan.workspace_bytes)
    described = {name: describe(name, x) for name, x in results.items()}
    plan.run(arguments, described, current_stream(recipe[0]), workspace.data_ptr())

    settings |= {"out_dtype": out_dtype, "descale_block": (NARROW_BLOCK,) * 3}
    if not (settings.get("softcap") or "score_mod" in settings or "sinks" in problem.tensors):
        results["lse_shift"] = results.pop("score_shift")
    if out_scale is not None:
        results["out_scale"] = out_scale
    if (rows := problem.tensors.get("cache_batch_idx")) is not None:
        results["cache_batch_idx"] = torch.arange(len(rows), dtype=rows.dtype, device=q.device)
    for name, x in results.items():
        problem.put(name, x)


def quantize_as(problem: Problem, name: str, x: Tensor) -> Quantized:
    with _tokens(problem, name, x) as tokens:
        return tokens.by_block(e4m3_beside(x), NARROW_BLOCK, rotate=False)


def rotate_back(problem: Problem, name: str, gradient: Tensor, out: Tensor) -> Tensor:
    with _tokens(problem, f"{name}_gradient", gradient) as tokens:
        return tokens.rotate_back(out)


def rotated(centres: Tensor) -> Tensor:
    return Tokens(centres[:, None], None, None).rotated()[:, 0]


def _new_results(problem: Problem) -> dict[str, Tensor]:
    q, k = problem.tensors["q"], problem.tensors["k"]
    batch, results = max(problem.sequences(), 0), {}
    for name in "qkv":
        x = problem.tensors[name]
        shape = x.shape if x.dim() == 3 else (batch, *x.shape[1:])
        results[name] = new_values(x, shape, e4m3_beside(x), rotate=name != "v")
        results[f"{name}_descale"] = new_descale(x, batch, NARROW_BLOCK)
    results["key_centres"] = q.new_empty((batch, *k.shape[-2:]), dtype=torch.float32)
    new_rows = q.new_zeros if problem.settings.get("min_seqlen_q") else q.new_empty
    return results | {"score_shift": new_rows(problem.row_shape(), dtype=torch.float32)}


@contextmanager
def _tokens(problem: Problem, name: str, x: Tensor) -> Iterator[Tokens]:
    """Errors get attention's names."""
    side = "k" if name[0] in "kv" else "q"
    offsets, lengths = f"cu_seqlens_{side}", f"seqused_{side}"
    with Spelling(x=name, out=name, cu_seqlens=offsets, seqused=lengths):
        yield Tokens(x, problem.tensors.get(offsets), problem.tensors.get(lengths))


def _check(problem: Problem) -> None:
    """Refuses what quantising would hide."""
    q, k = problem.tensors["q"], problem.tensors["k"]
    if problem.described["q"][1] in FP8_CODES:
        raise ValueError("precision: q is fp8 already; give it descales instead")
    for name in "block_table", "page_indptr":
        if name in problem.tensors:
            raise ValueError(f"{name}: precision does not quantise pages; keep them in fp8 instead")
    for name in "q_descale", "k_descale", "v_descale", "descale_block", "qv":
        if name in problem.tensors or name in problem.settings:
            raise ValueError(f"{name} and precision exclude each other")
    if k.dtype != q.dtype:
        raise ValueError(f"k: expected dtype {q.dtype}, got {k.dtype}")
    if k.shape[-1] != q.shape[-1]:
        raise ValueError(f"k: expected q's head size, {q.shape[-1]}, got {k.shape[-1]}")
