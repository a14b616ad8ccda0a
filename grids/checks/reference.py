"""Attention in plain PyTorch, with autograd for its gradients."""

import threading
from dataclasses import dataclass
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple

import torch
from torch import Tensor

from grids.checks.inputs import Batch

MOST_SCORES = 2**28  # At a time, unless one group of heads has more.
_TURN = threading.Lock()  # The scores take gigabytes, so one case at a time has them.


@dataclass(frozen=True)
class Rules:
    causal: bool
    window: tuple[int, int] | None = None
    slopes: Tensor | None = None  # (batch, heads)
    dropout: float = 0.0
    kept: Tensor | None = None  # (heads, query tokens, most keys)
    scale: float | None = None


class Answer(NamedTuple):
    out: Tensor
    lse: Tensor  # (heads, tokens), -inf for a row with no key
    gradients: list[Tensor]  # Of q, k and v, if they were asked for.


def attend(batch: Batch, rules: Rules, dtype: torch.dtype, *, gradients: bool) -> Answer:
    """Computes in `dtype`, and gives the answer in float32."""
    inputs = [x.detach().to(dtype) for x in (batch.q, batch.k, batch.v)]
    tokens, heads, _ = batch.q.shape
    kv_heads = batch.k.shape[1]
    group = heads // kv_heads
    answer = Answer(
        batch.q.new_empty(tokens, heads, batch.v.shape[2], dtype=torch.float32),
        batch.q.new_empty(heads, tokens, dtype=torch.float32),
        [torch.empty_like(x, dtype=torch.float32) for x in inputs if gradients],
    )

    spans = zip(_spans(batch.query_lengths), _spans(batch.key_lengths), strict=True)
    with _TURN:
        for index, (rows, keys) in enumerate(spans):
            pairs = batch.query_lengths[index] * batch.key_lengths[index]
            step = max(MOST_SCORES // max(group * pairs, 1), 1)
            for first in range(0, kv_heads, step):
                own, shared = (
                    slice(first * group, (first + step) * group),
                    slice(first, first + step),
                )
                places = (rows, own), (keys, shared), (keys, shared)
                leaves = [
                    x[at].requires_grad_(gradients) for x, at in zip(inputs, places, strict=True)
                ]
                slopes = None if rules.slopes is None else rules.slopes[index, own]
                kept = None if rules.kept is None else rules.kept[own, rows, : len(leaves[1])]

                out, lse = _attend_one(leaves, rules, slopes, kept)
                answer.out[rows, own], answer.lse[own, rows] = out.detach(), lse
                if gradients:
                    parts = torch.autograd.grad(
                        out, leaves, batch.out_gradient[rows, own].to(dtype)
                    )
                    for whole, at, part in zip(answer.gradients, places, parts, strict=True):
                        whole[at] = part
    return answer


def _spans(lengths: list[int]) -> list[slice]:
    return list(starmap(slice, pairwise([0, *accumulate(lengths)])))


def _attend_one(
    inputs: list[Tensor], rules: Rules, slopes: Tensor | None, kept: Tensor | None
) -> tuple[Tensor, Tensor]:
    q, k, v = (x.transpose(0, 1) for x in inputs)
    k, v = (x.repeat_interleave(len(q) // len(x), dim=0) for x in (k, v))
    keys = k.shape[1]
    positions = torch.arange(keys - q.shape[1], keys, device=q.device)
    ahead = torch.arange(keys, device=q.device) - positions[:, None]

    hidden = ahead > 0 if rules.causal else torch.zeros_like(ahead, dtype=torch.bool)
    if rules.window:
        hidden |= (ahead < -rules.window[0]) | (ahead > rules.window[1])

    scores = q @ k.mT * (rules.scale or q.shape[2] ** -0.5)
    if slopes is not None:
        scores = scores - slopes[:, None, None] * ahead.abs()
    scores = scores.masked_fill(hidden, -torch.inf)
    weights = scores.softmax(dim=2).to(v.dtype)
    weights = weights.masked_fill(hidden if kept is None else hidden | ~kept, 0)
    out = weights @ v / (1 - rules.dropout)
    return out.transpose(0, 1), scores.detach().logsumexp(dim=2)
