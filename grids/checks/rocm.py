"""The ROCm grids' checks of kiln.compat.flash_attn, in fp16 and fp8 against float32."""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from grids.checks.inputs import Batch, Source
from grids.checks.measures import Measure, close, relative, share_apart
from grids.checks.reference import Answer, Rules, attend
from kiln.compat import flash_attn as package
from kiln.compat.flash_attn import flash_attn_interface as flash_attn

TOLERANCE = 0.01


def forward(source: Source, *, causal: bool, varlen: bool, **sizes: int) -> list[Measure]:
    batch = _draw(source, varlen, torch.half, False, **sizes)
    layout = _Layout(batch, varlen)
    inputs = map(layout.tokens, (batch.q, batch.k, batch.v))
    function: Any = flash_attn.flash_attn_varlen_func if varlen else flash_attn.flash_attn_func
    out, lse, _ = function(*inputs, *layout.offsets, causal=causal, return_attn_probs=True)

    exact = attend(batch, Rules(causal), torch.float32, gradients=False)
    return [
        close("out", out, layout.tokens(exact.out), TOLERANCE),
        close("lse", lse, layout.rows(_lse_of(exact)), TOLERANCE),
    ]


def backward(source: Source, *, causal: bool, varlen: bool, **sizes: int) -> list[Measure]:
    """The backward pass alone, fed the reference's out and lse."""
    batch = _draw(source, varlen, torch.half, False, **sizes)
    layout = _Layout(batch, varlen)
    exact = attend(batch, Rules(causal), torch.float32, gradients=True)
    out = exact.out.half()
    gradients = [torch.full_like(x, torch.nan) for x in (batch.q, batch.k, batch.v)]

    function: Any = (
        flash_attn._flash_attn_varlen_backward if varlen else flash_attn._flash_attn_backward
    )
    delta = function(
        *map(layout.tokens, (batch.out_gradient, batch.q, batch.k, batch.v, out)),
        layout.rows(_lse_of(exact)),
        *map(layout.tokens, gradients),
        *layout.offsets,
        dropout_p=0.0,
        softmax_scale=sizes["head_dim"] ** -0.5,
        causal=causal,
        window_size_left=-1,
        window_size_right=-1,
        softcap=0.0,
        alibi_slopes=None,
        deterministic=False,
    )

    exact_delta = (out.float() * batch.out_gradient).sum(dim=2).T
    pairs = zip(("dq", "dk", "dv"), gradients, exact.gradients, strict=True)
    return [
        close("delta", delta, layout.rows(exact_delta), TOLERANCE),
        *(close(*pair, TOLERANCE) for pair in pairs),
    ]


def fp8(
    source: Source, *, causal: bool, varlen: bool, stacked: bool, **sizes: int
) -> list[Measure]:
    """The upstream rule passes NaN, and zeros in long rows, so L2 errors have bounds too."""
    batch = _draw(source, varlen, torch.float32, stacked, **sizes)
    layout = _Layout(batch, varlen)
    leaves = [x.clone().requires_grad_() for x in (batch.q, batch.k, batch.v)]
    arguments: list[Any] = [*map(layout.tokens, leaves), *layout.offsets]
    if stacked:
        arguments = [layout.tokens(torch.stack(leaves, dim=1)), *layout.offsets[::2]]
    function = getattr(package, f"flash_attn{'_varlen' * varlen}{'_qkvpacked' * stacked}_fp8_func")
    out, lse, _ = function(*arguments, causal=causal, return_attn_probs=True)
    gradients = torch.autograd.grad(out, leaves, layout.tokens(batch.out_gradient))

    exact = attend(batch, Rules(causal), torch.float32, gradients=True)
    pairs = [
        ("out", out, layout.tokens(exact.out)),
        *zip(("dq", "dk", "dv"), gradients, exact.gradients, strict=True),
    ]
    measures = [
        share_apart(*pair, 0.25, 0.005)
        for pair in [*pairs, ("lse", lse, layout.rows(_lse_of(exact)))]
    ]
    if min(sizes["queries"], sizes["keys"]) >= 128 and sizes["head_dim"] >= 32:
        measures += [
            relative(f"{name} L2", x, y, 2, 0.07 if name == "out" else 0.12) for name, x, y in pairs
        ]
    return measures


class _Layout:
    """Shows packed tensors as the dense or the varlen functions have them."""

    def __init__(self, batch: Batch, varlen: bool) -> None:
        self._sequences = None if varlen else len(batch.query_lengths)
        self.offsets = batch.varlen() if varlen else ()

    def tokens(self, x: Tensor) -> Tensor:
        return x.unflatten(0, (self._sequences, -1)) if self._sequences else x

    def rows(self, x: Tensor) -> Tensor:
        return self.tokens(x.T).mT.contiguous()


def _draw(
    source: Source,
    varlen: bool,
    dtype: torch.dtype,
    same_cuts: bool,
    *,
    batch: int,
    heads: int,
    kv_heads: int,
    queries: int,
    keys: int,
    head_dim: int,
) -> Batch:
    def lengths(mean: int) -> list[int]:
        if not varlen:
            return [mean] * batch
        cuts = sorted(source.random.sample(range(1, batch * mean), batch - 1))
        return [end - first for first, end in pairwise([0, *cuts, batch * mean])]

    of_queries = lengths(queries)
    of_keys = of_queries if same_cuts else lengths(keys)
    return source.batch((of_queries, of_keys), (heads, kv_heads), head_dim, dtype)


def _lse_of(answer: Answer) -> Tensor:
    """flash_attn has +inf for a row with no key."""
    return answer.lse.masked_fill(answer.lse == -torch.inf, torch.inf)
