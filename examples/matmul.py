"""Loads matmul.tile and runs it, on the GPU if there is one."""

from pathlib import Path

import torch

import kiln

device = "cuda" if torch.cuda.is_available() else "cpu"
a = torch.randn(1000, 520, dtype=torch.float16, device=device)
b = torch.randn(520, 776, dtype=torch.float16, device=device)
c = torch.empty(1000, 776, dtype=torch.float16, device=device)

matmul = kiln.load(Path(__file__).with_name("matmul.tile"), T=torch.float16)
matmul(a, b, c)

exact = a.double() @ b.double()
print(f"{device}: relative error {(c - exact).norm() / exact.norm():.1e} against float64")
