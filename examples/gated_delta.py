"""Runs gated_delta.tile, and compares it with the rule taken one token at a time."""

from pathlib import Path

import torch
from torch.nn.functional import logsigmoid, normalize

import kiln

device = "cuda" if torch.cuda.is_available() else "cpu"
batch, tokens, heads, width = 2, 200, 3, 128
q, k, v = torch.randn(3, batch, tokens, heads, width, device=device)
k = normalize(k + 1, dim=-1)  # Keys that are alike make the tokens of a chunk depend on each other.
q, k, v = q.bfloat16(), k.bfloat16(), v.bfloat16()
gates, betas = torch.randn(2, batch, tokens, heads, device=device)
gates, betas, out = logsigmoid(gates + 4), betas.sigmoid(), torch.empty_like(v)

file, solvers = Path(__file__).with_name("gated_delta.tile"), k.new_empty(*k.shape[:3], 64)
kiln.load(file, kernel="solve", WIDTH=width)(k, gates, betas, solvers)
kiln.load(file, kernel="scan", WIDTH=width)(q, k, v, gates, solvers, out, width**-0.5)

state = torch.zeros(batch, heads, width, width, dtype=torch.float64, device=device)
exact = torch.empty_like(v, dtype=torch.float64)
for token in range(tokens):
    query, key, value = (x[:, token, :, None].double() for x in (q, k, v))
    state = state * gates[:, token, :, None, None].exp()
    state = state + key.mT * betas[:, token, :, None, None] * (value - key @ state)
    exact[:, token] = (query @ state)[:, :, 0] * width**-0.5
print(f"out: relative error {(out - exact).norm() / exact.norm():.1e} against float64")
