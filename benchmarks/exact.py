"""The answers in float64, and how far an output is from them."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

CHECKED_ROWS = 67  # A prime, so that the rows fall at many places within a tile.
GRADIENT_ROWS = 64  # Judged together, since one row's gradient may be zero.


def checked_rows(count: int, device: str) -> Tensor:
    return torch.linspace(0, count - 1, CHECKED_ROWS, device=device).long()


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    rows: Tensor,
    causal: bool,
    left: int | None,
    sinks: Tensor | None = None,
) -> Tensor:
    """Some rows of one sequence. Each tensor is (tokens, heads, head size)."""
    grouped = q[rows].double().unflatten(1, (k.shape[1], -1))
    scores = torch.einsum("qhgd,khd->hgqk", grouped, k.double()) / math.sqrt(q.shape[2])
    ahead = torch.arange(len(k), device=k.device) - (rows[:, None] + len(k) - len(q))
    if causal:
        scores = scores.masked_fill(ahead > 0, -math.inf)
    if left is not None:
        scores = scores.masked_fill(ahead < -left, -math.inf)
    lse = scores.logsumexp(dim=-1, keepdim=True)
    if sinks is not None:
        lse = lse.logaddexp(sinks.double().view(k.shape[1], -1, 1, 1))
    return torch.einsum("hgqk,khd->qhgd", (scores - lse).exp(), v.double()).flatten(1, 2)


def gradients(
    inputs: Sequence[Tensor], out_gradient: Tensor, causal: bool, left: int | None
) -> tuple[Tensor, ...]:
    """Of one sequence's q, k and v."""
    q, k, v = (x.detach().double().requires_grad_() for x in inputs)
    out = attention(q, k, v, torch.arange(len(q), device=q.device), causal, left)
    return torch.autograd.grad(out, (q, k, v), out_gradient.double())


def worst_row_error(actual: Tensor, exact: Tensor) -> float:
    """The largest relative L2 error of any one row; NaN if there is a NaN."""
    return float(((actual - exact).norm(dim=-1) / exact.norm(dim=-1)).max())


def worst_block_error(actual: Sequence[Tensor], exact: Sequence[Tensor]) -> float:
    """Likewise, of any block of tokens in any of several tensors."""

    def blocks(tensors: Sequence[Tensor]) -> Tensor:
        return torch.cat([x.reshape(-1, GRADIENT_ROWS * x.shape[-1]) for x in tensors])

    return worst_row_error(blocks(actual), blocks(exact))
