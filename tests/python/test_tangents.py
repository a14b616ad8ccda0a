"""Forward-mode derivatives, against those of the formula in float64."""

import pytest
import torch
from torch.autograd import forward_ad

import kiln
from support import draw, learned


def formula(q, k, v, bias=0, sinks=None):
    k, v = (x.repeat_interleave(2, 2) for x in (k, v))
    scores = torch.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5 + bias
    is_seen = torch.ones(scores.shape[2:], device=q.device).tril(k.shape[1] - q.shape[1]) > 0
    lse = (scores := scores.where(is_seen, -torch.inf)).logsumexp(-1)
    lse = lse if sinks is None else lse.logaddexp(sinks[:, None])
    return torch.einsum("bhqk,bkhd->bqhd", (scores - lse[..., None]).exp(), v), lse


def attend(q, k, v, **options):
    return kiln.attention(q, k, v, causal=True, return_lse=True, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_jvp(device, dtype):
    inputs, tangents = (tuple(draw(device, 70, 150, dtype=dtype)) for _ in range(2))
    extras = {"bias": torch.randn(70, 150, device=device), "sinks": torch.randn(4, device=device)}

    def tangents_by(function, dtype):
        given = (tuple(x.to(dtype) for x in group) for group in (inputs, tangents))
        own = extras if function is attend else {n: x.to(dtype) for n, x in extras.items()}
        return torch.func.jvp(lambda *x: function(*x, **own), *given)[1]

    found, plain = tangents_by(attend, dtype), tangents_by(formula, dtype)
    for ours, theirs, exact in zip(found, plain, tangents_by(formula, torch.float64), strict=True):
        assert (ours - exact).abs().max() <= 3 * (theirs - exact).abs().max()


@pytest.mark.parametrize("index", [0, 1, 2])
def test_one_dual_tensor_in_training(device, index):
    inputs, results = learned(*draw(device, 70, 150, dtype=torch.float32)), []
    tangent = torch.randn_like(inputs[index])
    for function in formula, attend:
        with forward_ad.dual_level():
            duals = [*inputs]
            duals[index] = forward_ad.make_dual(inputs[index], tangent)
            out, moved = forward_ad.unpack_dual(function(*duals)[0])
        results.append([moved, *torch.autograd.grad(out, inputs, moved.detach())])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    with pytest.raises(NotImplementedError, match="tangent has no gradient"):
        moved.sum().backward()


def test_what_it_cannot_derive_is_refused_by_name():
    q, k, v = draw("cpu", 5, 5, dtype=torch.float32)
    for name, value in ("softcap", 5.0), ("dropout", 0.5), ("score_mod", lambda x, *_: x * x):
        with pytest.raises(NotImplementedError, match=f"^{name} has no forward-mode"):
            torch.func.jvp(lambda q, options={name: value}: attend(q, k, v, **options), (q,), (q,))
    with pytest.raises(NotImplementedError, match=r"^bias is a dual tensor"):
        torch.func.jvp(lambda x: attend(q, k, v, bias=x), *2 * [(torch.ones(5, 5),)])
