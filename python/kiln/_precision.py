"""`precision="fp8"`: from a problem in a wider dtype to one in fp8, and back for its gradients."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor

from kiln._problem import Problem
from kiln._quantize import Quantized, Tokens
from kiln._spelling import Spelling
from kiln._tensors import FP8_CODES, e4m3_beside

BLOCK = 128


def narrow(problem: Problem) -> None:
    """Puts fp8 tensors and their descales in place of q, k and v, if `precision` asks for it."""
    if not problem.settings.pop("precision", None):
        return
    _check(problem)
    q = problem.tensors["q"]
    problem.settings.setdefault("scale", max(q.shape[-1], 1) ** -0.5)
    problem.settings.setdefault("out_dtype", q.dtype)
    problem.settings["descale_block"] = BLOCK, BLOCK, BLOCK
    for name in "qkv":
        values, descale = quantize_as(problem, name, problem.tensors[name], rotate=name != "v")
        problem.put(name, values)
        problem.put(f"{name}_descale", descale)


def quantize_as(problem: Problem, name: str, x: Tensor, rotate: bool = False) -> Quantized:
    with _tokens(problem, name, x) as tokens:
        return tokens.by_block(e4m3_beside(x), BLOCK, rotate)


def rotate_back(problem: Problem, name: str, gradient: Tensor, out: Tensor) -> Tensor:
    with _tokens(problem, f"{name}_gradient", gradient) as tokens:
        return tokens.rotate_back(out)


@contextmanager
def _tokens(problem: Problem, name: str, x: Tensor) -> Iterator[Tokens]:
    """Errors get attention's names."""
    side = "k" if name[0] in "kv" else "q"
    offsets, lengths = f"cu_seqlens_{side}", f"seqused_{side}"
    with Spelling(x=name, out=name, cu_seqlens=offsets, seqused=lengths):
        yield Tokens(x, problem.tensors.get(offsets), problem.tensors.get(lengths))


def _check(problem: Problem) -> None:
    """Refuses what quantising would hide."""
    q, k, v = (problem.tensors[name] for name in "qkv")
    if problem.described["q"][1] in FP8_CODES:
        raise ValueError("precision: q is fp8 already; give it descales instead")
    for name in "block_table", "page_indptr":
        if name in problem.tensors:
            raise ValueError(f"{name}: precision does not quantise pages; keep them in fp8 instead")
    for name in "q_descale", "k_descale", "v_descale", "descale_block", "qv":
        if name in problem.tensors or name in problem.settings:
            raise ValueError(f"{name} and precision exclude each other")
    for name, x in ("k", k), ("v", v):
        if x.dtype != q.dtype:
            raise ValueError(f"{name}: expected dtype {q.dtype}, got {x.dtype}")
    if k.shape[-1] != q.shape[-1]:
        raise ValueError(f"k: expected q's head size, {q.shape[-1]}, got {k.shape[-1]}")
