"""The check of FlashInfer's ragged wrapper."""

import math
from itertools import accumulate

import torch

from grids.checks import reference
from grids.checks.inputs import Batch, Source
from grids.checks.measures import Measure, close
from grids.flashinfer import HEADS, VALUE_DIM
from kiln.compat import flashinfer

DTYPES = {"bf16": (torch.bfloat16, 0.01), "fp16": (torch.float16, 0.001)}  # With out's tolerance.
LSE_TOLERANCE = 0.001


def ragged(
    source: Source,
    queries: list[int],
    keys: list[int],
    kv_heads: int,
    head_dim: int,
    dtype: str,
    scale: float,
    causal: bool,
    one_buffer: bool = False,
) -> list[Measure]:
    kind, tolerance = DTYPES[dtype]
    shapes = (HEADS, head_dim), (kv_heads, head_dim), (kv_heads, VALUE_DIM)
    widths = [*map(math.prod, shapes)]
    if one_buffer:
        parts = source.normal(sum(keys), sum(widths)).to(kind).split(widths, dim=1)
    else:
        sizes = zip((queries, keys, keys), widths, strict=True)
        parts = tuple(source.normal(sum(lengths), width).to(kind) for lengths, width in sizes)
    q, k, v = (part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True))

    workspace = torch.empty(0, dtype=torch.uint8, device=source.device)
    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(workspace, "NHD", backend="cutlass")
    qo_indptr, kv_indptr = (torch.tensor([0, *accumulate(x)]).int() for x in (queries, keys))
    wrapper.plan(
        qo_indptr,
        kv_indptr,
        HEADS,
        kv_heads,
        head_dim,
        head_dim_vo=VALUE_DIM,
        causal=causal,
        sm_scale=scale,
        q_data_type=kind,
    )
    out, lse = wrapper.run(q, k, v, return_lse=True)

    rules = reference.Rules(causal, scale=scale)
    answer = reference.attend(
        Batch(q, k, v, out, queries, keys), rules, torch.float32, gradients=False
    )
    return [
        close("out", out, answer.out, tolerance),
        close("lse", lse, answer.lse.T / math.log(2), LSE_TOLERANCE),
    ]
