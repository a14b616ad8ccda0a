"""Gradients on rows that are peaked, tied, huge or wholly biased are as good as eager PyTorch's."""

import pytest
import torch

import kiln
from oracle import SUM
from support import check_gradients, differentiate, draw, learned

KEYS = 200
LOWEST = torch.finfo(torch.float32).min


def eager(q, k, v, out_gradient, bias=0):
    leaves = learned(q, k, v)
    q, k, v = (x.transpose(1, 2) for x in leaves)
    scores = (q @ k.mT * q.shape[-1] ** -0.5 + bias).to(torch.promote_types(q.dtype, torch.float32))
    out = (scores.softmax(-1).to(q.dtype) @ v).transpose(1, 2)
    return dict(zip("qkv", torch.autograd.grad(out, leaves, out_gradient), strict=True))


def assert_as_good_as_eager(*inputs, **options):
    """Where eager is exact by luck, what f32 rounds in the sum that gives delta is allowed."""
    *_, gradients = differentiate(*inputs, **options)
    exact, theirs = eager(*(x.double() for x in inputs)), eager(*inputs)
    q, k, v, out_gradient = (x.float().abs() for x in inputs)
    slack = SUM * (out_gradient * v.amax(dim=1, keepdim=True)).sum(dim=3, keepdim=True)
    slack = slack * q.shape[-1] ** -0.5
    floors = {"q": slack.max() * k.max(), "k": (slack * q).sum(dim=1).max(), "v": 0}
    for name, ours in gradients.items():
        errors = [(x - exact[name]).abs().max() for x in (ours, theirs[name])]
        assert errors[0] <= 3 * errors[1] + floors[name], name


def with_maxima(device, dtype, head_dim, places, lead):
    """The keys at `places` have the same scores, which beat the others by about `lead`."""
    q, k, v = draw(device, 130, 700, dtype=dtype, batch=1, heads=(2, 2), head_dim=head_dim)
    q[..., 0], k[..., 0] = 4, 0
    q[..., 1::2], k[:, places, :, ::2] = 0, k[:, places[:1], :, ::2]
    k[:, places, :, 0] = lead * head_dim**0.5 / 4
    return q, k, 2 + v.abs(), torch.rand_like(q)


@pytest.mark.parametrize("lead", [6, 8, 20, 35])
@pytest.mark.parametrize("places", [[0], [699], [3, 690], [300, 301]], ids=str)
@pytest.mark.parametrize("head_dim", [64, 128])
def test_peaked_and_tied_rows_of_values_of_one_sign(device, dtype, head_dim, places, lead):
    assert_as_good_as_eager(*with_maxima(device, dtype, head_dim, places, lead))


def test_tied_rows_leave_no_bias_in_the_gradient(device):
    inputs = with_maxima(device, torch.bfloat16, 64, [3, 690], 20)
    exact = eager(*(x.double() for x in inputs))["q"]
    ours, theirs = (
        (x["q"] - exact)[..., 0].mean().abs() for x in (differentiate(*inputs)[2], eager(*inputs))
    )
    assert ours <= 3 * theirs + 2**-10


def test_keys_that_are_split_keep_the_remainder(device):
    inputs = with_maxima(device, torch.bfloat16, 64, [3, 690], 20)
    q, k, v, out_gradient = inputs[0][:, :3], *inputs[1:3], inputs[3][:, :3]
    assert_as_good_as_eager(q, k, v, out_gradient, batch_invariant=True, split_keys=128)


@pytest.mark.parametrize("score", [3e3, -1e6, 8e10, -1e30])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_huge_equal_scores_share_the_gradient(device, dtype, score):
    q, k, v = draw(device, 130, KEYS, dtype=dtype, heads=(2, 2))
    q, k = q.fill_(abs(score / 8) ** 0.5), k.fill_(score / 8 / abs(score / 8) ** 0.5)
    *_, gradients = differentiate(q, k, v, torch.ones_like(q))
    torch.testing.assert_close(gradients["v"], torch.full_like(v, 130 / KEYS), rtol=2**-7, atol=0)


@pytest.mark.parametrize("deviation", [1e3, 1e6])
def test_huge_scores_that_differ(device, deviation):
    q, k, v = draw(device, 130, KEYS, heads=(2, 2))
    *_, gradients = differentiate(q * deviation, k, v, torch.ones_like(q))
    total = gradients["v"].float().sum(dim=1)
    torch.testing.assert_close(total, torch.full_like(total, 130), rtol=2**-7, atol=0)


def wholly_biased(device, by):
    """As left padding gives: the first three queries have the same bias on every key."""
    bias = torch.zeros(2, 1, 70, KEYS, device=device)
    bias[0, :, :3] = by
    return bias


@pytest.mark.parametrize("by", [-1e4, -1e9, LOWEST, 1e9])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_wholly_biased_rows(device, dtype, by):
    q, k, v = draw(device, 70, KEYS, dtype=dtype, heads=(2, 2))
    inputs, bias = (q, k, v, torch.ones_like(q)), wholly_biased(device, by)
    *_, gradients = differentiate(*inputs, bias=bias)
    theirs = eager(*(x.float() for x in inputs), bias)
    tolerance = 2**-5 if dtype == torch.bfloat16 else 2**-9
    for name in "qkv":
        assert (gradients[name] - theirs[name]).abs().max() < tolerance * theirs[name].abs().max()
    assert gradients["bias"].sum(dim=-1).abs().max() < tolerance


@pytest.mark.parametrize(
    "options",
    [{}, {"precision": "fp8"}, {"causal": True}, {"sinks": torch.full((2,), -2e9)}],
    ids="-".join,
)
def test_each_wholly_biased_row_has_a_weight_of_one_without_autograd(device, options):
    q, k, v = draw(device, 70, KEYS, heads=(2, 2))
    options = {name: x.to(device) if torch.is_tensor(x) else x for name, x in options.items()}
    options["bias"] = torch.full((1,), -1e9, device=device)
    out, lse = kiln.attention(q, k, v, return_lse=True, **options)
    found = kiln.attention_backward(torch.ones_like(q), q, k, v, out, lse, wanted="v", **options)
    total = found.v.float().sum(dim=1)
    torch.testing.assert_close(total, torch.full_like(total, 70), rtol=0.03, atol=0)


def test_a_score_mod_that_biases_whole_rows(device):
    q, k, v = draw(device, KEYS, KEYS, heads=(2, 2))
    options = {"score_mod": lambda score, b, h, q, kv: torch.where(q < 50, score - 1e9, score)}
    *_, gradients = differentiate(q, k, v, torch.ones_like(q), **options)
    total = gradients["v"].float().sum(dim=1)
    torch.testing.assert_close(total, torch.full_like(total, KEYS), rtol=2**-7, atol=0)


@pytest.mark.parametrize("scale", [0.0, 0.125])
def test_a_huge_sink(device, scale):
    check_gradients(
        *draw(device, 70, KEYS), scale=scale, sinks=torch.tensor([0, 2e3, 1e9, 1.0], device=device)
    )


def test_some_of_the_keys_of_a_huge_row_get_their_share(device):
    q, k, v = draw(device, 70, KEYS, dtype=torch.float32, heads=(2, 2))
    incoming, bias = torch.randn_like(q), torch.full((1,), 2e3, device=device)
    results = kiln.attention(q, k, v, bias=bias, return_lse=True)
    whole = kiln.attention_backward(incoming, q, k, v, *results, bias=bias)
    part = kiln.attention_backward(incoming, q, k[:, :90], v[:, :90], *results, bias=bias)
    torch.testing.assert_close(part.v, whole.v[:, :90], rtol=0, atol=1e-3)
