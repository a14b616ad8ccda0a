"""The aiter grid's check: Kiln may be a few times as far from float32 as plain PyTorch is."""

import math

import torch
from torch import Tensor

from grids.checks.inputs import Source
from grids.checks.measures import Measure, close, largest_error
from grids.checks.reference import Rules, attend
from kiln.compat import aiter

MOST_PADDING = 20
OUT_FACTOR, GRADIENT_FACTOR, LEAST_BOUND = 4, 10, 0.01


def varlen(
    source: Source,
    *,
    batch: int,
    heads: int,
    kv_heads: int,
    lengths: tuple[int, int],
    head_dim: int,
    dtype: str,
    dropout: float,
    causal: bool,
    window: bool,
    alibi: bool,
    deterministic: bool,
    return_lse: bool,
    return_attn_probs: bool,
) -> list[Measure]:
    random = source.random
    queries, keys = (
        [random.randint(max(most - MOST_PADDING, 1), most) for _ in range(batch)]
        for most in lengths
    )
    data = source.batch((queries, keys), (heads, kv_heads), head_dim, getattr(aiter.dtypes, dtype))
    sides = (random.randrange(lengths[1]), random.randrange(lengths[1])) if window else None
    slopes = source.uniform(batch, heads) if alibi else None
    returns_randval = return_attn_probs or dropout > 0

    q, k, v = (x.requires_grad_() for x in (data.q, data.k, data.v))
    result = aiter.flash_attn_varlen_func(
        q,
        k,
        v,
        *data.varlen(),
        dropout_p=dropout,
        causal=causal,
        window_size=torch.tensor(sides) if sides else (-1, -1),
        alibi_slopes=slopes,
        deterministic=deterministic,
        return_lse=return_lse,
        return_attn_probs=returns_randval,
    )
    out, *extras = result if isinstance(result, tuple) else (result,)
    assert isinstance(result, tuple) == bool(extras), "a lone result must not be a tuple"
    assert len(extras) == return_lse + returns_randval, f"{len(extras)} results follow out"
    gradients = torch.autograd.grad(out, (q, k, v), data.out_gradient) if return_lse else ()

    kept = extras[-1] <= math.floor(255 * (1 - dropout)) if dropout else None
    rules = Rules(causal, sides, slopes, dropout, kept)
    exact = attend(data, rules, torch.float32, gradients=return_lse)
    plain = attend(data, rules, q.dtype, gradients=return_lse)

    measures = [_beside_plain("out", out, plain.out, exact.out, OUT_FACTOR)]
    if return_lse:
        measures.append(close("lse", extras[0], exact.lse, LEAST_BOUND))
        rows = zip(("dq", "dk", "dv"), gradients, plain.gradients, exact.gradients, strict=True)
        measures += [_beside_plain(*row, GRADIENT_FACTOR) for row in rows]
    if kept is not None:
        measures.append(_share_dropped(kept[:, :, : min(keys)], dropout))
    return measures


def _beside_plain(name: str, ours: Tensor, plain: Tensor, exact: Tensor, factor: int) -> Measure:
    bound = max(factor * largest_error(plain, exact), LEAST_BOUND)
    return Measure(name, largest_error(ours, exact), bound)


def _share_dropped(kept: Tensor, dropout: float) -> Measure:
    """The reference replays any mask, so this holds the mask to its rate, within a byte's step."""
    deviation = math.sqrt(dropout * (1 - dropout) / kept.numel())
    share = 1 - int(kept.count_nonzero()) / kept.numel()
    return Measure("dropout rate", abs(share - dropout), 1 / 256 + 6 * deviation)
