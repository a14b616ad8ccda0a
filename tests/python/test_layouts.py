"""Aligned views give the bits of contiguous tensors, and others are as accurate."""

import pytest
import torch

import kiln
from oracle import assert_accurate
from support import amid_poison, check_attention, draw, normal, shifted


def assert_as_if_contiguous(q, k, v, causal):
    out, _ = check_attention(q, k, v, causal=causal)
    compact = (x.clone(memory_format=torch.contiguous_format) for x in (q, k, v))
    assert torch.equal(out, kiln.attention(*compact, causal=causal))


def test_padded_on_every_axis(device, head_dim, causal):
    inputs = draw(device, 150, 201, head_dim=head_dim)
    assert_as_if_contiguous(*map(amid_poison, inputs), causal)


def test_packed_qkv(device, causal):
    qkv = amid_poison(normal(2, 150, 3, 4, 64, device=device))
    assert_as_if_contiguous(*qkv.unbind(2), causal)


def test_heads_before_tokens(device, causal):
    inputs = [amid_poison(x.transpose(1, 2)).transpose(1, 2) for x in draw(device, 150, 201)]
    assert_as_if_contiguous(*inputs, causal)


def test_every_other_token(device, causal):
    inputs = draw(device, 300, 401)
    for x in inputs:
        x[:, 1::2] = torch.nan
    assert_as_if_contiguous(*(x[:, ::2] for x in inputs), causal)


@pytest.mark.parametrize("axis", [0, 1, 2], ids=["batch", "token", "head"])
def test_expanded_keys(device, causal, axis):
    q, k, v = draw(device, 150, 201)
    assert_as_if_contiguous(q, amid_poison(k.narrow(axis, 0, 1)).expand_as(k), v, causal)


def test_any_stride_on_an_axis_of_one(device):
    inputs = draw(device, 150, 201, batch=1, heads=(1, 1))
    assert_as_if_contiguous(*(x.as_strided(x.shape, (7, 64, 3, 1)) for x in inputs), False)


def with_odd_strides(x):
    return x.new_empty(*x.shape[:3], x.shape[3] + 1)[..., :-1].copy_(x)


def every_other_element(x):
    return x.new_empty(*x.shape, 2)[..., 0].copy_(x)


@pytest.mark.parametrize("misalign", [shifted, with_odd_strides, every_other_element])
@pytest.mark.parametrize("name", ["q", "k", "v", "out"])
def test_misaligned_view(device, name, misalign):
    """These take another kernel, which may round otherwise."""
    inputs = draw(device, 150, 201, dtype=torch.float16)
    arguments = dict(zip("qkv", inputs, strict=True), out=torch.zeros_like(inputs[0]))
    arguments[name] = misalign(arguments[name])
    assert_accurate(*kiln.attention(**arguments, return_lse=True), *inputs)


def test_a_mask_thirteen_keys_wide(device):
    mask = shifted(torch.rand(2, 4, 50, 13, device=device) < 0.5)
    check_attention(*draw(device, 50, 13), mask=mask)
