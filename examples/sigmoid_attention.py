"""Causal attention whose weights are sigmoids, with a backward pass, under torch.compile.

Tensors are (batch x head, token, head size). With no softmax, blocks of keys simply add up.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

import kiln
import kiln.language as kl
from kiln.language import T, View, const, f32

BLOCK = 64


def weights_of(q: kl.Tile, k: kl.Tile, query: kl.i32, key: kl.i32, scale: f32, bias: f32) -> Any:
    """`query` and `key` are the first tokens of the two blocks."""
    is_seen = (key + kl.arange(BLOCK))[None, :] <= (query + kl.arange(BLOCK))[:, None]
    return kl.where(is_seen, kl.maths.sigmoid(kl.dot(q, k.T) * scale + bias), 0.0)


@kiln.jit
def forward(
    q: View[T, 3],
    k: View[T, 3],
    v: View[T, 3],
    out: View[T, 3],
    scale: f32,
    bias: f32,
    T: const = kl.bf16,
    WIDTH: const = 64,
) -> None:
    blocks, shape = kl.cdiv(q.shape[1], BLOCK), (BLOCK, WIDTH)
    for ticket in kl.tickets(q.shape[0] * blocks):
        head, query = ticket // blocks, ticket % blocks * BLOCK
        queries, total = kl.load(q[head, :, :], (query, 0), shape), kl.zeros(shape, f32)
        for key in range(0, query + BLOCK, BLOCK):
            keys = kl.load(k[head, :, :], (key, 0), shape)
            weights = weights_of(queries, keys, query, key, scale, bias)
            total = kl.dot(weights.to(T), kl.load(v[head, :, :], (key, 0), shape), total)
        kl.store(out[head, :, :], (query, 0), total.to(T))


@kiln.jit
def backward(
    q: View[T, 3],
    k: View[T, 3],
    v: View[T, 3],
    dout: View[T, 3],
    dq: View[f32, 3],  # It starts at zero, and every block of keys adds to it.
    dk: View[T, 3],
    dv: View[T, 3],
    scale: f32,
    bias: f32,
    T: const = kl.bf16,
    WIDTH: const = 64,
) -> None:
    blocks, shape = kl.cdiv(k.shape[1], BLOCK), (BLOCK, WIDTH)
    for ticket in kl.tickets(k.shape[0] * blocks):
        head, key = ticket // blocks, ticket % blocks * BLOCK
        keys = kl.load(k[head, :, :], (key, 0), shape)
        values = kl.load(v[head, :, :], (key, 0), shape)
        for_keys, for_values = kl.zeros(shape, f32), kl.zeros(shape, f32)
        for query in range(key, q.shape[1], BLOCK):
            queries = kl.load(q[head, :, :], (query, 0), shape)
            given = kl.load(dout[head, :, :], (query, 0), shape)
            weights = weights_of(queries, keys, query, key, scale, bias)
            slopes = (kl.dot(given, values.T) * weights * (1 - weights) * scale).to(T)
            for_values = kl.dot(weights.to(T).T, given, for_values)
            for_keys = kl.dot(slopes.T, queries, for_keys)
            kl.reduce_add(dq[head, :, :], (query, 0), kl.dot(slopes, keys))
        kl.store(dk[head, :, :], (key, 0), for_keys.to(T))
        kl.store(dv[head, :, :], (key, 0), for_values.to(T))


def numbers_for(q: Tensor) -> tuple[float, float]:
    """The scale, and a bias that keeps a row's weights near a sum of one."""
    return q.shape[2] ** -0.5, -math.log(q.shape[1])


class SigmoidAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        ctx.save_for_backward(q, k, v)
        out = torch.empty_like(v)
        forward.specialize(T=q.dtype, WIDTH=q.shape[2])(q, k, v, out, *numbers_for(q))
        return out

    @staticmethod
    def backward(ctx: Any, dout: Tensor) -> tuple[Tensor, ...]:
        q, k, v = ctx.saved_tensors
        dq, dk, dv = torch.zeros_like(q, dtype=torch.float32), *map(torch.empty_like, (k, v))
        kernel = backward.specialize(T=q.dtype, WIDTH=q.shape[2])
        kernel(q, k, v, dout.contiguous(), dq, dk, dv, *numbers_for(q))
        return dq.to(q.dtype), dk, dv


def plainly(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    scale, bias = numbers_for(q)
    return (q @ k.mT * scale + bias).sigmoid().tril() @ v


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    *inputs, dout = torch.randn(4, 6, 200, 64, dtype=torch.bfloat16, device=device)
    results = []
    compiled = torch.compile(SigmoidAttention.apply, fullgraph=True, backend="aot_eager")
    for attend, dtype in (compiled, torch.bfloat16), (plainly, torch.float64):
        own = [x.to(dtype, copy=True).requires_grad_() for x in inputs]
        out = attend(*own)
        results.append((out, *torch.autograd.grad(out, own, dout.to(dtype))))
    for name, found, exact in zip(("out", "dq", "dk", "dv"), *results, strict=True):
        print(f"{name}: relative error {(found - exact).norm() / exact.norm():.1e} against float64")


if __name__ == "__main__":
    main()
