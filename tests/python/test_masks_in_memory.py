"""Masks whose blocks are listed first, and biases that are loaded in bulk."""

import pytest
import torch

import kiln
from oracle import assert_accurate
from support import check_attention, check_gradients, constants_of, draw, normal

QUERIES, KEYS = 300, 520


def padding(device):
    lengths = torch.tensor([130, KEYS], device=device)
    return (torch.arange(KEYS, device=device) < lengths[:, None])[:, None, None]


def triangle(device):
    return torch.ones(QUERIES, KEYS, dtype=torch.bool, device=device).tril(-5)


def blocks_by_head(device):
    """Each block is hidden, whole or speckled."""
    shares = torch.randint(3, (4, 3, 5), device=device) / 2
    spread = shares.repeat_interleave(128, 1).repeat_interleave(128, 2)[:, :QUERIES, :KEYS]
    return torch.rand(spread.shape, device=device) < spread


@pytest.mark.parametrize("make", [padding, triangle, blocks_by_head])
def test_a_listed_mask(device, make, causal):
    inputs = draw(device, QUERIES, KEYS, batch=4 if make is blocks_by_head else 2)
    options = {"mask": make(device), "causal": causal}
    assert constants_of(*inputs, **options)["MASK_IS_LISTED"]
    check_attention(*inputs, **options)


@pytest.mark.parametrize("make", [padding, triangle])
def test_its_gradients(device, make):
    check_gradients(*draw(device, QUERIES, KEYS), mask=make(device))


def test_the_blocks_that_it_hides_are_not_read(device):
    q, k, v = draw(device, QUERIES, KEYS)
    v[0, 256:] = torch.nan
    assert kiln.attention(q, k, v, mask=padding(device)).isfinite().all()


@pytest.mark.parametrize("shape", [(2, 4, QUERIES, KEYS), (4, QUERIES, KEYS), (2, 1, 1, KEYS)])
def test_a_tiled_bias(device, shape, causal):
    inputs, bias = draw(device, QUERIES, KEYS), normal(*shape, device=device)
    assert constants_of(*inputs, bias=bias, causal=causal)["score"] == ["TiledBias"]
    check_gradients(*inputs, bias=bias, causal=causal)


@pytest.mark.parametrize("hidden", [-1e9, torch.finfo(torch.bfloat16).min, -torch.inf])
def test_padding_as_a_bias(device, hidden):
    inputs, mask = draw(device, QUERIES, KEYS), padding(device)
    bias = torch.where(mask, 0.0, hidden).bfloat16()
    out, lse = kiln.attention(*inputs, bias=bias, return_lse=True)
    assert_accurate(out, lse, *inputs, mask=mask)


@pytest.mark.gpu
@pytest.mark.parametrize("head_dim", [32, 96, 128])
def test_both_with_other_options(head_dim, dtype):
    inputs = draw("cuda", QUERIES, KEYS, head_dim=head_dim, dtype=dtype)
    bias = normal(4, QUERIES, KEYS, device="cuda", dtype=dtype)
    check_gradients(*inputs, bias=bias, mask=triangle("cuda"), softcap=20.0, window=(200, None))
