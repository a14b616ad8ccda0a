"""Attention to the keys that `key_indices` lists."""

import pytest
import torch

import kiln
from oracle import Oracle
from support import (
    E4M3,
    as_saved,
    assert_same_bits,
    differentiate,
    draw,
    draw_packed,
    in_pages,
    learned,
    normal,
    reported,
)

QUERIES, KEYS = 5, 200


def lists(device, *rows, count=90, limit=KEYS):
    """Unsorted, with repeats and -1. One row has no key at all."""
    ids = torch.randint(limit, (*rows, count), device=device)
    ids[torch.rand(ids.shape, device=device) < 0.2] = -1
    ids.view(-1, count)[1] = -1
    return ids


def as_bias(ids, heads, keys=KEYS, block=1):
    """A key that is listed n times has its score raised by log(n)."""
    times = (ids[..., None] == torch.arange(keys, device=ids.device) // block).sum(-2)
    return times.float().log().repeat_interleave(heads // ids.shape[-2], -2).transpose(-3, -2)


def check(q, k, v, ids, block=1, **options):
    out_gradient = normal(*q.shape[:-1], v.shape[-1], device=q.device, dtype=q.dtype)
    picks = {"key_indices": ids, "key_indices_block": block}
    out, lse, gradients = differentiate(q, k, v, out_gradient, **picks, **options)
    oracle = Oracle(q, k, v, bias=as_bias(ids, q.shape[-2], k.shape[-3], block), **options)
    oracle.check_out(out)
    oracle.check_lse(lse)
    saved = as_saved(kiln.attention(*learned(q, k, v), **picks, **options))
    oracle.check_gradients(gradients, saved, out_gradient, None)


def test_grouped_heads(device, causal):
    inputs = draw(device, QUERIES, KEYS, heads=(6, 2))
    check(*inputs, lists(device, 2, QUERIES, 2), causal=causal)


def test_blocks_with_sinks_and_one_list_for_all_heads(device):
    ids = lists(device, 2, QUERIES, 1, count=4, limit=9).int()  # The last block is partial.
    sinks = torch.randn(4, device=device)
    check(*draw(device, QUERIES, KEYS), ids, block=24, sinks=sinks)


@pytest.mark.parametrize("gap", [None, 0, 63, 64, 2100])
def test_a_long_list_with_one_gap_or_none(device, gap):
    q, k, v = draw(device, 1, KEYS, batch=1, heads=(2, 1))
    ids = torch.randint(KEYS, (1, 1, 1, 2150), device=device)
    if gap is not None:
        ids[..., gap] = -1
    # A place with no key has a score of zero, which would outweigh these.
    q, k = -q.abs(), k.abs()
    found = kiln.attention(q, k, v, key_indices=ids)
    Oracle(q, k, v, bias=as_bias(ids, 2)).check_out(found)


def test_packed(device):
    inputs, layout = draw_packed(device, [3, 0, 2], [KEYS, 9, 150], spare=2)
    ids = lists(device, 7, 2, limit=150)
    found = kiln.attention(*inputs, key_indices=ids, **layout)
    Oracle(*inputs, bias=as_bias(ids, 4), **layout).check_out(found)


def test_mla_with_more_heads_than_a_tile(device):
    q, k = normal(1, 2, 72, 576, device=device), normal(1, KEYS, 1, 576, device=device)
    ids = lists(device, 1, 2, 1)
    check(q, k, k[..., :512].clone(), ids)
    found = kiln.attention(q, k, k[..., :512], key_indices=ids)
    Oracle(q, k, k[..., :512], bias=as_bias(ids, 72)).check_out(found)


@pytest.mark.parametrize("cached", [torch.bfloat16, E4M3], ids=["bf16", "e4m3"])
def test_pages(device, cached):
    q, *dense = draw(device, QUERIES, KEYS)
    dense, ids = [x.to(cached) for x in dense], lists(device, 2, QUERIES, 2, limit=150)
    paged, layout = in_pages(dense, [KEYS, 150], 16)
    found = kiln.attention(q, *paged, key_indices=ids, **layout)
    Oracle(q, *(x.bfloat16() for x in dense), bias=as_bias(ids, 4)).check_out(found)


@pytest.mark.parametrize("bad", [KEYS, -2, 2**40, -(2**40)])
@pytest.mark.parametrize("place", [77, 2100])
def test_an_index_out_of_range_is_reported_and_reads_nothing(device, bad, place):
    inputs, ids = draw(device, QUERIES, KEYS), lists(device, 2, QUERIES, 2, count=place + 13)
    ids[1, 3, 0, place] = -1
    wanted = kiln.attention(*inputs, key_indices=ids)
    ids[1, 3, 0, place], out = bad, torch.empty_like(wanted)
    with reported("key_indices", device):
        kiln.attention(*inputs, key_indices=ids, out=out)
    assert_same_bits(out, wanted)


@pytest.mark.parametrize(
    "options", [{"dropout": 0.5}, {"split": True}, {"precision": "fp8"}, {"deterministic": True}]
)
def test_refusals(options):
    inputs, ids = learned(*draw("cpu", QUERIES, KEYS)), lists("cpu", 2, QUERIES, 2)
    with pytest.raises(ValueError, match="key_indices"):
        kiln.attention(*inputs, key_indices=ids, **options).sum().backward()
