"""Calls whose kernels have changed since variants.json was recorded from a run of this."""

import torch

import kiln

q, k, v = torch.randn(3, 1, 40, 2, 32, dtype=torch.bfloat16, requires_grad=True)
kiln.attention(q.float(), k.float(), v.float()).sum().backward()
kiln.attention(q, k, v, causal=True).sum().backward()
kiln.attention(q, k, v, precision="fp8").sum().backward()
kiln.attention(q, k, v, precision="fp8", softcap=5.0).sum().backward()
with torch.no_grad():
    kiln.attention(q[:, :1], k, v, precision="fp8", cache_batch_idx=torch.zeros(1).int())
