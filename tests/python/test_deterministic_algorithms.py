"""`torch.use_deterministic_algorithms` means what `deterministic=True` does."""

import pytest
import torch

import kiln
from support import assert_same_bits, draw, learned


@pytest.fixture(autouse=True)
def deterministic_algorithms():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def test_a_shared_bias_has_one_gradient(device):
    q, k, v = draw(device, 130, 130, batch=16, heads=(2, 2))
    (bias,) = learned(torch.randn(2, 130, 130, device=device))

    def gradient(**options):
        return torch.autograd.grad(kiln.attention(q, k, v, bias=bias, **options), bias, q)

    found = [gradient() for _ in range(6)]
    torch.use_deterministic_algorithms(False)
    assert_same_bits(found, [gradient(deterministic=True)] * 6)


def test_a_learned_capture_is_refused_unless_a_warning_was_asked_for(device):
    inputs, (gain,) = draw(device, 9, 9), learned(torch.ones(4, device=device))

    def loss():
        return kiln.attention(*inputs, score_mod=lambda x, b, h, q, kv: x * gain[h]).sum()

    with pytest.raises(ValueError, match=r"score_mod: .* no fixed order"):
        loss().backward()
    torch.use_deterministic_algorithms(True, warn_only=True)
    with pytest.warns(UserWarning, match="not deterministic"):
        loss().backward()
    assert gain.grad.abs().min() > 0
