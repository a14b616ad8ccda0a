"""float32 keeps its bits on every device, though a GPU's tensor cores multiply 16 at a time."""

import pytest
import torch

import kiln
from support import ROOT, check_attention, check_gradients, differentiate, draw, relative_error


def plain(q, k, v, out_gradient, softcap=None):
    """The output and gradients of eager PyTorch, in the dtype of the inputs."""
    leaves = [x.detach().requires_grad_() for x in (q, k, v)]
    q, k, v = (x.transpose(1, 2) for x in leaves)
    scores = q @ k.mT * q.shape[-1] ** -0.5
    scores = softcap * (scores / softcap).tanh() if softcap else scores
    out = (scores.softmax(-1) @ v).transpose(1, 2)
    return out, *torch.autograd.grad(out, leaves, out_gradient)


@pytest.mark.parametrize("softcap", [None, 50.0])
@pytest.mark.parametrize("deviation", [1, 2, 6])
def test_as_exact_as_eager(device, deviation, softcap):
    inputs = [deviation * x for x in draw(device, 197, 197, dtype=torch.float32, heads=(2, 2))]
    inputs.append(torch.randn_like(inputs[0]))
    out, _, gradients = differentiate(*inputs, softcap=softcap)
    exact = plain(*(x.double() for x in inputs), softcap)
    found = out, *gradients.values()
    for ours, eager, wanted in zip(found, plain(*inputs, softcap), exact, strict=True):
        assert relative_error(ours, wanted) < min(4 * relative_error(eager, wanted), 1e-4)


@pytest.mark.parametrize("head_dim", [20, 96, 128, 256])
def test_gradients(device, head_dim, causal):
    check_gradients(*draw(device, 150, 140, dtype=torch.float32, head_dim=head_dim), causal=causal)


def test_the_widest_heads(device):
    q, k, v = draw(device, 70, 90, dtype=torch.float32, batch=1, heads=(2, 1), head_dim=576)
    check_attention(q, k, v[..., :512].contiguous())


def test_a_long_row_of_one_sign_does_not_drift(device):
    q, k, v = draw(device, 16, 16384, dtype=torch.float32, batch=1, heads=(1, 1))
    out = kiln.attention(q, k, v + 100, split=False)
    exact, *_ = plain(q.double(), k.double(), v.double() + 100, torch.zeros_like(out).double())
    assert relative_error(out, exact) < 2e-6


def test_a_dot_of_your_own_keeps_every_bit_and_the_whole_range(device):
    sizes = torch.logspace(-25, 38, 128, device=device)[:, None]
    a = (1 + 2.4 * torch.rand(128, 128, device=device)) * sizes
    a[-1, 0] = torch.finfo().max
    b, c = torch.eye(128, device=device).flip(0), torch.empty_like(a)
    kiln.load(ROOT / "examples" / "matmul.tile", T=torch.float32, BLOCK_N=128)(a, b, c)
    assert torch.equal(c, a.flip(1))
