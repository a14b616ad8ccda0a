"""The forward pass: making its results, which the runtime then fills."""

import torch
from torch import Tensor

from kiln._native import NARROW_BLOCK
from kiln._quantize import new_descale, new_values
from kiln._torch.operators import Given, Run
from kiln._torch.tensors import e4m3_beside, expect_float

STATISTICS = "highest", "total"
_NARROWED = tuple(
    f"narrowed_{name}"
    for name in ("q", "k", "v", "q_descale", "k_descale", "v_descale", "key_centres", "score_shift")
)


def forward(given: Given, run: Run, lse: bool, stats: bool) -> list[Tensor]:
    """Returns out, then any lse and statistics, and then what is kept if it "trains".

    Where `min_seqlen_q` skips a sequence, new results are as for a query that sees no key.
    """
    skips = given.get("min_seqlen_q")
    if (out := given.get("out")) is None:
        given["out"] = out = new_out(given)
    results = [out]
    for name in ("lse",) * lse + STATISTICS * stats:
        given[name] = rows = new_rows(given["q"])
        results.append(rows.fill_(0.0 if name == "total" else -torch.inf) if skips else rows)
    if given.get("trains"):
        results += (kept := _new_kept(given))
        given.update(zip(kept_for_backward(given), kept, strict=True))
    run(given)
    return results


def kept_for_backward(given: Given) -> tuple[str, ...]:
    """In 16 bits that is what rounding takes from out, and under `precision` the copies in fp8."""
    if given.get("precision"):
        return _NARROWED
    return ("remainder",) if given["q"].element_size() == 2 else ()


def new_rows(q: Tensor, *terms: int) -> Tensor:
    """Room for a number, or for so many, for each query of each head."""
    shape = tuple(q.shape)  # Slicing a torch.Size takes several times as long.
    return q.new_empty(shape[:-3] + shape[-2:-1] + terms + shape[-3:-2], dtype=torch.float32)


def new_out(given: Given) -> Tensor:
    q: Tensor = given["q"]
    if (dtype := given.get("out_dtype")) is not None:
        expect_float("out_dtype", dtype)
    elif q.itemsize == 1:
        dtype = torch.bfloat16
    out = q.new_empty(tuple(q.shape)[:-1] + tuple(given["v"].shape)[-1:], dtype=dtype)
    return out.zero_() if given.get("min_seqlen_q") else out


def _new_kept(given: Given) -> list[Tensor]:
    if not given.get("precision"):
        return [torch.empty_like(given["out"]) for _ in kept_for_backward(given)]
    q, k, v, offsets = given["q"], given["k"], given["v"], given.get("cu_seqlens_q")
    batch = q.shape[0] if offsets is None else max(offsets.numel() - 1, 0)
    return [
        *(new_values(x, e4m3_beside(q), rotate=True) for x in (q, k)),
        new_values(v, e4m3_beside(q), rotate=False),
        *(new_descale(x, batch, NARROW_BLOCK) for x in (q, k, v)),
        q.new_empty((batch, *k.shape[-2:]), dtype=torch.float32),
        new_rows(q),
    ]
