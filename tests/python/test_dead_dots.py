"""A mod that ignores the score leaves dots unused that the schedule tables count."""

import pytest
import torch

import kiln
from support import draw, learned, relative_error


def by_position(score, b, h, q, kv):
    return (kv - q) / 64


@pytest.mark.parametrize("head_dim", [64, 128, 256])
def test_the_weights_follow_from_the_mod_alone(device, head_dim):
    q, k, v = learned(*draw(device, 300, 300, head_dim=head_dim))
    out = kiln.attention(q, k, v, score_mod=by_position)
    incoming = torch.randn_like(out)
    out.backward(incoming)

    values = v.detach().double().requires_grad_()
    weights = (torch.arange(300, device=device).double() / 64).softmax(0)
    averages = torch.einsum("s,bshd->bhd", weights, values)
    exact = averages.repeat_interleave(q.shape[2] // v.shape[2], 1)[:, None].expand_as(out)
    exact.backward(incoming.double())
    rounding = torch.finfo(out.dtype).eps
    assert relative_error(out, exact) < rounding
    assert relative_error(v.grad, values.grad) < rounding
    assert not q.grad.any()
    assert not k.grad.any()
