"""A call that is like an earlier one shares its kernels, and nothing else."""

import pytest
import torch

import kiln
from oracle import assert_accurate
from support import draw, shifted


def test_it_takes_new_options_and_a_new_out(device):
    q, k, v = draw(device, 1, 90, batch=2)
    calls = [
        {"seqused_k": torch.tensor(x, dtype=torch.int32, device=device), "out": torch.empty_like(q)}
        for x in ([3, 90], [50, 7])
    ]
    for call in calls:
        assert kiln.attention(q, k, v, **call) is call["out"]
    for call in calls:
        kiln._native.forget()
        assert torch.equal(call["out"], kiln.attention(q, k, v, seqused_k=call["seqused_k"]))


def test_a_tensor_that_is_converted_is_converted_again(device):
    q, k, v = draw(device, 5, 9)
    for sinks in [torch.randn(q.shape[2], device=device, dtype=torch.bfloat16) for _ in range(2)]:
        expected = kiln.attention(q, k, v, sinks=sinks.float())
        assert torch.equal(kiln.attention(q, k, v, sinks=sinks), expected)


def test_an_address_that_is_aligned_otherwise_gets_its_own_plan(device):
    q, k, v = draw(device, 5, 9)
    kiln.attention(q, k, v, return_lse=True)
    assert_accurate(*kiln.attention(shifted(q), k, v, return_lse=True), q, k, v)


def test_other_strides_and_other_things_are_noticed(device):
    q, k, v = draw(device, 5, 9)
    expected = kiln.attention(q, k, v)
    assert torch.equal(kiln.attention(q, k, torch.cat([v, v], 2)[:, :, : v.shape[2]]), expected)
    with pytest.raises(TypeError, match="v must be"):
        kiln.attention(q, k, None)
    with pytest.raises(ValueError, match=r"^v\b"):
        kiln.attention(q, k, v.float())


@pytest.mark.parametrize(("name", "good", "bad"), [("chunk", 4, 4.0), ("window", (1, 0), (1.0, 0))])
def test_an_equal_value_of_a_wrong_type_is_still_refused(name, good, bad):
    inputs = draw("cpu", 5, 9)
    kiln.attention(*inputs, **{name: good})
    with pytest.raises(TypeError, match=name):
        kiln.attention(*inputs, **{name: bad})


def test_a_mod_reads_the_tensor_that_it_captures_now(device):
    q, k, v = draw(device, 5, 9)
    for bias in [torch.randn(9, device=device) for _ in range(2)]:
        out = kiln.attention(q, k, v, score_mod=lambda s, b, h, i, j, bias=bias: s + bias[j])
        torch.testing.assert_close(out, kiln.attention(q, k, v, bias=bias), rtol=0.01, atol=0.01)
