"""Backward in fp8, whose scales come from bounds: long sums, tiny weights, and uneven blocks."""

import pytest
import torch

import kiln
from support import E4M3, assert_same_bits, differentiate, draw, normal, relative_error


@pytest.fixture
def sizes(device):
    """The CPU shares its kernels with other tests."""
    return {"batch": 1, "heads": (2, 1), "head_dim": 64 if device == "cpu" else 128}


def errors(found, q, k, v, incoming, scale=None):
    inputs = [x.double().requires_grad_() for x in (q, k, v)]
    heads_first = (x.transpose(1, 2) for x in inputs)
    out = torch.nn.functional.scaled_dot_product_attention(
        *heads_first, scale=scale, enable_gqa=True
    )
    exact = torch.autograd.grad(out, inputs, incoming.double().transpose(1, 2))
    return {name: relative_error(found[name], x) for name, x in zip("qkv", exact, strict=True)}


def from_wider(q, k, v, incoming):
    return differentiate(q, k, v, incoming, precision="fp8")[2]


def test_the_error_on_normal_inputs_and_the_same_bits_again(device, sizes):
    inputs = draw(device, 1024, 1024, **sizes)
    incoming = torch.randn_like(inputs[0])
    found = from_wider(*inputs, incoming)
    assert max(errors(found, *inputs, incoming).values()) < 0.085
    assert_same_bits(from_wider(*inputs, incoming), found)


@pytest.mark.parametrize("gain", [1, 0], ids=["normal weights", "equal weights"])
def test_a_long_sum_of_one_sign(device, sizes, gain):
    """Tensor cores would lose a fifth of it, and equal weights may all be rounded one way."""
    q, k, v = draw(device, 16_384, 290, **sizes)
    inputs, incoming = (gain * q, k, v), 1 + torch.randn_like(q)
    assert errors(from_wider(*inputs, incoming), *inputs, incoming)["v"] < 0.01


def test_blocks_of_very_different_sizes(device, sizes):
    """Each block of queries has a gradient as accurate as if it were alone."""
    q, k, v = draw(device, 384, 512, **sizes)
    gains = torch.tensor([1e-12, 1, 1e12], device=device).repeat_interleave(128).view(-1, 1, 1)
    incoming = torch.randn_like(q)
    found = from_wider(q, k, v, (incoming * gains).to(q))
    found["q"] = found["q"] / gains
    assert errors(found, q, k, v, incoming)["q"] < 0.09


def test_tiny_weights_on_values_that_do_not_fill_their_range(device, sizes):
    """A bound that followed from the format alone would leave these gradients no bits."""
    q, k, v = draw(device, 16, 131_072, **sizes)
    q, k, v, incoming = (x.to(E4M3) for x in (q, k, v / 16, normal(*q.shape, device=device)))
    out, lse = kiln.attention(q, k, v, return_lse=True)
    found = kiln.attention_backward(incoming, q, k, v, out, lse)._asdict()
    assert max(errors(found, q, k, v, incoming).values()) < 0.06
