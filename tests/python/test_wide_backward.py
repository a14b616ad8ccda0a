"""Head sizes above 256, whose gradients are computed in parts."""

import pytest
import torch

import kiln
from support import assert_same_bits, check_gradients, learned, normal

ON_A_GPU = [(512, 512), (320, 128), (64, 448)]


def draw(device, head_dim, value_dim, dtype=torch.bfloat16):
    shapes = (70, 2, head_dim), (150, 1, head_dim), (150, 1, value_dim)
    return [normal(2, *shape, device=device, dtype=dtype) for shape in shapes]


@pytest.mark.parametrize(
    ("device", "sizes"),
    [("cpu", (576, 512)), *(pytest.param("cuda", x, marks=pytest.mark.gpu) for x in ON_A_GPU)],
)
def test_gradients(device, sizes):
    check_gradients(*draw(device, *sizes), causal=True)


def test_a_bias_learns_once(device):
    bias = normal(2, 70, 150, device=device, dtype=torch.float32)
    check_gradients(*draw(device, 300, 32), bias=bias)


def test_qv_is_the_start_of_a_wider_query(device):
    q, k, v = learned(*draw(device, 64, 512))
    (qv,) = inputs = learned(normal(2, 70, 2, 512, device=device))
    inputs += q, k, v
    found = kiln.attention(q, k, v, qv=qv, causal=True)
    wanted = kiln.attention(torch.cat([qv, q], -1), torch.cat([v, k], -1), v, causal=True)
    incoming = torch.randn_like(found)
    assert_same_bits(*(torch.autograd.grad(x, inputs, incoming) for x in (found, wanted)))
    with torch.no_grad():
        torch.testing.assert_close(
            found, kiln.attention(q, k, v, qv=qv, causal=True), atol=0.02, rtol=0
        )
