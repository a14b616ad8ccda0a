"""Memory that no sequence uses may hold anything, and outputs there are zero."""

import math

import pytest
import torch

import kiln
from support import (
    assert_same_bits,
    check_attention,
    draw,
    draw_packed,
    guarded_attention,
    integers,
    normal,
)


def assert_same_as_with_zeros(*inputs, **options):
    with_zeros = check_attention(*(x.nan_to_num(0) for x in inputs), **options)
    assert_same_bits(guarded_attention(*inputs, **options), with_zeros)


def test_empty_packed_sequences(device):
    inputs, layout = draw_packed(device, [3, 0, 2], [0, 4, 2])
    out, lse = check_attention(*inputs, **layout)
    assert not out[:3].any()
    assert (lse[:, :3] == -math.inf).all()


def test_rows_after_the_last_sequence(device):
    inputs, layout = draw_packed(device, [4, 6], [4, 6], spare=2)
    for x in inputs:
        x[10:] = math.nan
    assert_same_as_with_zeros(*inputs, **layout)
    out, lse = guarded_attention(*inputs, **layout)
    assert not out[10:].any()
    assert (lse[:, 10:] == -math.inf).all()


@pytest.mark.parametrize("spoiled", range(3))
def test_nan_in_a_neighbouring_sequence(device, spoiled):
    queries, keys = [70, 5, 130], [100, 200, 3]
    inputs, layout = draw_packed(device, queries, keys)
    expected_out, expected_lse = check_attention(*inputs, **layout)
    for x, lengths in zip(inputs, [queries, keys, keys], strict=True):
        x.split(lengths)[spoiled].fill_(math.nan)
    out, lse = guarded_attention(*inputs, **layout)
    for batch in {0, 1, 2} - {spoiled}:
        assert_same_bits(out.split(queries)[batch], expected_out.split(queries)[batch])
        assert_same_bits(lse.T.split(queries)[batch], expected_lse.T.split(queries)[batch])


def test_nan_past_the_used_lengths(device):
    q, k, v = draw(device, 150, 300, batch=3)
    queries, keys = [150, 1, 77], [5, 300, 129]
    for batch in range(3):
        q[batch, queries[batch] :] = k[batch, keys[batch] :] = v[batch, keys[batch] :] = math.nan
    lengths = {"seqused_q": integers(queries, device), "seqused_k": integers(keys, device)}
    assert_same_as_with_zeros(q, k, v, **lengths)


@pytest.mark.parametrize("page_size", [16, 256])  # Less than a block of keys, and more.
@pytest.mark.parametrize(("length", "left"), [(5, 1000), (700, 0), (700, 37), (700, 300)])
def test_nan_in_spare_pages_and_behind_the_window(device, page_size, length, left):
    queries, pages = 3, 2048 // page_size
    table = torch.randperm(pages, device=device)[: pages // 2]
    seen = torch.arange(max(length - queries - left, 0), length, device=device)
    k, v = torch.full((2, pages, page_size, 2, 64), math.nan, dtype=torch.bfloat16, device=device)
    for x in k, v:
        x[table[seen // page_size], seen % page_size] = normal(len(seen), 2, 64, device=device)
    layout = {"block_table": table[None].int(), "seqused_k": integers([length], device)}
    q = normal(1, queries, 4, 64, device=device)
    assert_same_as_with_zeros(q, k, v, **layout, causal=True, window=(left, None))


def test_short_sequences_can_be_left_unwritten(device):
    queries = [2, 140, 3, 4]
    inputs, layout = draw_packed(device, queries, [50, 150, 9, 9])
    expected, _ = check_attention(*inputs, **layout, min_seqlen_q=3)
    for short in expected.split(queries)[::2]:
        short.fill_(7)
    out = kiln.attention(*inputs, **layout, min_seqlen_q=3, out=torch.full_like(expected, 7))
    assert_same_bits(out, expected)


def test_a_request_has_the_same_bits_alone_and_among_others(device, causal):
    lengths = [*range(1, 32), 4000, *range(32, 64)]
    inputs, layout = draw_packed(device, lengths, lengths)
    own = slice(sum(lengths[:31]), sum(lengths[:32]))
    among_others = kiln.attention(*inputs, causal=causal, **layout)[own]
    layout = dict.fromkeys(layout, integers([0, 4000], device))
    alone = kiln.attention(*(x[own] for x in inputs), causal=causal, **layout)
    assert_same_bits(among_others, alone)


def test_an_empty_row_merged_with_an_empty_sink(device):
    sinks = torch.full((4,), -torch.inf, device=device)
    out, lse = guarded_attention(*draw(device, 5, 2), causal=True, sinks=sinks)
    assert (out[:, :3] == 0).all()
    assert (lse[..., :3] == -torch.inf).all()
    assert out.isfinite().all()
