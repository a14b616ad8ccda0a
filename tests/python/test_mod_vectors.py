"""Short vectors in mods, and the steps whose gradient a mod cannot follow."""

import pytest
import torch
from torch.func import vmap

import kiln
from support import learned

TOKENS = 24
POINTS, WEIGHTS = torch.randn(2, TOKENS, 3, generator=torch.Generator().manual_seed(0))
PICKS = torch.arange(TOKENS * 4).view(TOKENS, 4) * 7 % TOKENS
TERMS = {
    "distance": lambda s, p, q, kv: -(p[q] - p[kv]).square().sum(),
    "dot": lambda s, p, q, kv: torch.dot(p[q], p[kv]) + p[q] @ WEIGHTS.to(p)[kv],
    "weighted mean": lambda s, p, q, kv: (p[kv] * WEIGHTS.to(p)[0] * s).mean(dim=-1),
    "slices": lambda s, p, q, kv: (2 / (3 + p[q, :2].abs()))[1] * p[kv][1:].sum(),
    "extremes": lambda s, p, q, kv: (p[q].round() * s).amax() - torch.amin(p[kv].relu(), 0),
    "membership": lambda s, p, q, kv: (PICKS.to(p.device)[q] == kv.unsqueeze(-1)).any(dim=-1) * s,
    "counting": lambda s, p, q, kv: (p[q] < p[kv]).sum() * 3 + (p[q] > 0).all(),
}


def by_pytorch(score_mod, q, k, v):
    scores, places = q[0, :, 0] @ k[0, :, 0].T / 4, torch.arange(TOKENS, device=q.device)
    across = vmap(score_mod, (0, None, None, None, 0))
    return (
        vmap(across, (0, None, None, 0, None))(scores, 0, 0, places, places).softmax(1) @ v[0, :, 0]
    )


def by_kiln(score_mod, q, k, v):
    return kiln.attention(q, k, v, score_mod=score_mod)[0, :, 0]


@pytest.mark.parametrize("name", TERMS)
def test_as_pytorch(device, name):
    q, k, v, points = learned(*torch.randn(3, 1, TOKENS, 1, 16, device=device), POINTS.to(device))

    def results(attend):
        out = attend(lambda s, b, h, q, kv: s + TERMS[name](s, points, q, kv), q, k, v)
        return out, torch.autograd.grad(out.square().sum(), (q, points), materialize_grads=True)

    torch.testing.assert_close(results(by_kiln), results(by_pytorch), atol=2e-4, rtol=2e-4)


def test_a_vector_keeps_its_dtype_beside_a_scalar_and_compiles_whole():
    q, k, v = torch.randn(3, 1, TOKENS, 1, 16)
    coarse, fine = POINTS.bfloat16(), WEIGHTS[:, 0]

    def score_mod(s, b, h, q, kv):
        return s + (coarse[q] + fine[kv]).sum()

    terms = [[(coarse[i] + fine[j]).sum() for j in range(TOKENS)] for i in range(TOKENS)]
    expected = kiln.attention(q, k, v, bias=torch.tensor(terms).float())[0, :, 0]
    for attend in by_kiln, torch.compile(by_kiln, fullgraph=True, backend="aot_eager"):
        torch.testing.assert_close(attend(score_mod, q, k, v), expected)


@pytest.mark.parametrize(
    ("message", "term"),
    [
        ("has only 1 indices", lambda q: torch.ones(4, 4, 4)[q].sum()),
        ("1 to 128 elements, not 129", lambda q: torch.ones(4, 129)[q].sum()),
        ("vectors of 3 and 4 elements", lambda q: (POINTS[q] + PICKS[q]).sum()),
        ("dim cannot be 1", lambda q: POINTS[q].sum(1)),
        ("does not take keepdim", lambda q: POINTS[q].sum(0, keepdim=True)),
    ],
)
def test_refusals(message, term):
    with pytest.raises(kiln.TraceError, match=message):
        by_kiln(lambda s, b, h, q, kv: s + term(q), *torch.randn(3, 1, 4, 1, 16))


class StraightThrough(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.round()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


@pytest.mark.parametrize("step", [StraightThrough.apply, torch.no_grad()(lambda x: x.round())])
@pytest.mark.parametrize("learner", ["q", "table"])
@pytest.mark.parametrize("compiles", [False, True], ids=["eager", "compiled"])
def test_a_gradient_of_the_mods_own_is_refused(step, learner, compiles):
    (q, k, v), table = torch.randn(3, 1, TOKENS, 1, 16), torch.randn(TOKENS)
    attend = torch.compile(by_kiln, backend="aot_eager") if compiles else by_kiln

    def score_mod(s, b, h, q, kv):
        return step(s) if learner == "q" else s + step(table[kv])

    torch.compiler.reset()
    out = attend(score_mod, q, k, v)
    (q if learner == "q" else table).requires_grad_()
    with pytest.raises(kiln.TraceError, match="whose gradient Kiln cannot follow"):
        attend(score_mod, q, k, v)
    with pytest.raises(kiln.TraceError, match="whose gradient Kiln cannot follow"):
        kiln.attention_backward(v, q, k, v, v, v[..., 0].mT, score_mod=score_mod)
    with torch.no_grad():
        assert torch.equal(attend(score_mod, q, k, v), out)
