"""kiln.fp8_training, against the recipe's own steps in float32."""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

import kiln
from grids.checks.inputs import Source
from grids.checks.measures import Measure, relative
from kiln import fp8_training

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
BOUND = 0.075
KEYS_AT_ONCE = 64


class Scaled:
    """A tensor rounded as the recipe has it, at the scale that its own amax calls for."""

    def __init__(self, x: Tensor, dtype: torch.dtype, amax: Tensor | None = None) -> None:
        self.amax, largest = x.abs().max() if amax is None else amax, torch.finfo(dtype).max
        self.scale = torch.where(self.amax > 0, (largest / self.amax).log2().trunc().exp2(), 1)
        self.stored = (x * self.scale).clamp(-largest, largest).to(dtype)
        self.value = self.stored.float() / self.scale


def check(
    source: Source,
    *,
    batch: int,
    longest: int,
    heads: int,
    head_dim: int,
    lengths: str,
    data: str,
    dropout: float,
    all_e5m2: bool,
) -> list[Measure]:
    counts = {
        "full": [longest] * batch,
        "random": [source.random.randrange(1, longest) for _ in range(batch)],
        "linear": [1 + (longest - 1) * i // (batch - 1) for i in range(batch)],
    }[lengths]
    offsets = torch.tensor([0, *accumulate(counts)], dtype=torch.int32, device=source.device)
    used = torch.arange(longest, device=source.device) < offsets.diff()[:, None]
    gradients = E5M2 if all_e5m2 else E4M3
    qkv = Scaled(_draw(source, data, sum(counts), 3, heads, head_dim), E4M3)
    d_o = Scaled(_draw(source, data, sum(counts), heads, head_dim), gradients)
    philox = torch.tensor([source.random.getrandbits(63), 4], device=source.device)

    def padded(x: Tensor) -> Tensor:
        """From (T, H, ...) to (B, H, S, ...)."""
        return x.new_zeros(batch, longest, *x.shape[1:]).index_put((used,), x).transpose(1, 2)

    def packed(x: Tensor) -> Tensor:
        return x.transpose(1, 2)[used]

    q, k, v = map(padded, qkv.value.unbind(1))
    kept = kiln.dropout_mask(qkv.value[:, 0], longest, dropout, philox, cu_seqlens_q=offsets)
    kept, gain, scale = padded(kept.transpose(0, 1)), 1 / (1 - dropout), head_dim**-0.5
    scores = (q @ k.mT * scale).masked_fill_(~used[:, None, None, :], -torch.inf)
    out, m, z_inv = _forward(scores, kept, v)
    m, z_inv = (x * used[:, None, :, None] for x in (m, z_inv))
    o = Scaled(packed(out * z_inv * gain), E4M3)

    weights = (scores - m).exp_().mul_(z_inv)
    s = Scaled(weights * kept, E4M3, z_inv.max())
    delta = padded((d_o.value * o.value).sum(dim=-1, keepdim=True))
    dp = Scaled(scale * weights * (padded(d_o.value) @ v.mT * kept * gain - delta), E5M2)
    parts = dp.value @ k, dp.value.mT @ q, s.value.mT @ padded(d_o.value) * gain
    d_qkv = Scaled(torch.stack([packed(x) for x in parts], dim=1), gradients)

    shared: dict[str, Any] = {
        "d_scale_qkv": 1 / qkv.scale,
        "q_scale_s": s.scale,
        "dropout": dropout,
    }
    forward = fp8_training.forward(
        qkv.stored, offsets, longest, q_scale_o=o.scale, philox=philox, **shared
    )
    shared |= {"d_scale_do": 1 / d_o.scale, "q_scale_dp": dp.scale, "q_scale_dqkv": d_qkv.scale}
    backward = fp8_training.backward(d_o.stored, qkv.stored, offsets, forward, **shared)

    found = backward.d_qkv.float() * backward.d_scale_dqkv
    pairs = {
        "o": (forward.o.float() * forward.d_scale_o, o.value),
        "m": (forward.m, m),
        "z_inv": (forward.z_inv, z_inv),
        **{f"d{name}": (found[:, i], d_qkv.value[:, i]) for i, name in enumerate("qkv")},
    }
    numbers = forward._asdict() | backward._asdict()
    for name, expected in ("s", s), ("o", o), ("dp", dp), ("dqkv", d_qkv):
        pairs[f"amax_{name}"] = numbers[f"amax_{name}"], expected.amax
        pairs[f"d_scale_{name}"] = numbers[f"d_scale_{name}"], 1 / expected.scale
    # One element is an amax, and a tie in rounding dP to e5m2 can move that by a quarter. So this
    # one is held to the largest of the gradients that were just compared.
    largest = torch.finfo(gradients).max
    stored = (backward.amax_dqkv * d_qkv.scale).clamp(max=largest).to(gradients)
    pairs["amax_dqkv"] = stored.float() / d_qkv.scale, found.abs().max()
    return [relative(name, *pair, 1, BOUND) for name, pair in pairs.items()]


def _draw(source: Source, data: str, *shape: int) -> Tensor:
    if data == "normal":
        return source.normal(*shape)
    uniform = source.uniform(*shape)
    return (5 * uniform).floor() - 2 if data == "integers" else torch.ones_like(uniform)


def _forward(scores: Tensor, kept: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """(the sum of rounded weights times values, m, z_inv)"""
    out, m, total = torch.zeros_like(v), scores[..., :1], torch.zeros_like(v[..., :1])
    for first in range(0, v.shape[2], KEYS_AT_ONCE):
        keys = slice(first, first + KEYS_AT_ONCE)
        before, m = m, torch.maximum(m, scores[..., keys].amax(dim=-1, keepdim=True))
        weights, decay = (scores[..., keys] - m).exp(), (before - m).exp()
        total = total * decay + weights.sum(dim=-1, keepdim=True)
        out = out * decay + (256 * weights * kept[..., keys]).to(E4M3).float() @ v[:, :, keys] / 256
    return out, m, 1 / total
