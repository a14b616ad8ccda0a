"""Slices, concatenation and running sums of tiles, and the library of functions."""

import pytest
import torch
from torch.nn.functional import gelu

from support import load


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_parts(device, dtype):
    x, out = torch.randint(-9, 9, (64, 40), device=device), torch.zeros(8, 64, 64, device=device)
    load("parts", T=dtype)(x.to(dtype), out)
    wanted = [
        x[5:12, 27:],
        torch.cat([x[:, 20:], x[:, :3], x[:, 9:10]], 1),
        torch.cat([x[60:], x[:28]]),
        x.cumsum(0),
        x.flip(1).cumsum(1).flip(1),
        torch.cat([x[10:, 3], x[-2, :7]])[None],
        (x.argmax(1) + 100 * x.argmin(1))[:, None],
        (x.argmax(0) + x[7, 9] + x[-2].argmin())[None],
    ]
    for found, part in zip(out, wanted, strict=True):
        assert torch.equal(found[: part.shape[0], : part.shape[1]], part.float())


def test_functions_and_their_slopes(device):
    sizes = torch.logspace(-20, 6.6, 3000, device=device)
    x = torch.cat([sizes, -sizes, torch.linspace(-7, 7, 3001, device=device)])
    load("functions")(x, out := x.new_empty(5, 2, len(x)))
    for found, function in zip(
        out, [torch.sin, torch.cos, torch.atan, torch.erf, gelu], strict=True
    ):
        value = function(exact := x.double().requires_grad_())
        wanted = torch.stack([value.detach(), *torch.autograd.grad(value.sum(), exact)])
        torch.testing.assert_close(found.double(), wanted, rtol=1e-6, atol=6e-7)
