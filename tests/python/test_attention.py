"""kiln.attention against float64, over shapes and values."""

import math

import pytest
import torch

import kiln
from oracle import assert_accurate
from support import check_attention, constants_of, draw, draw_packed, guarded_attention, in_pages

every_head_sharing = pytest.mark.parametrize(
    "heads", [(2, 2), (4, 2), (3, 1)], ids=["mha", "gqa", "mqa"]
)


@every_head_sharing
@pytest.mark.parametrize(
    ("queries", "keys"), [(1, 1), (1, 129), (127, 127), (129, 129), (300, 127), (1023, 1024)]
)
def test_awkward_lengths(device, dtype, head_dim, causal, heads, queries, keys):
    batch = 1 if device == "cpu" and queries > 1000 else 2
    inputs = draw(device, queries, keys, dtype=dtype, batch=batch, heads=heads, head_dim=head_dim)
    check_attention(*inputs, causal=causal)


@pytest.mark.gpu
@pytest.mark.xdist_group("gigabytes")
@pytest.mark.parametrize(
    ("batch", "queries", "keys", "heads"),
    [(2, 4096, 4096, (16, 16)), (3, 2500, 3333, (14, 2)), (5, 3001, 1900, (9, 1))],
    ids=["mha", "gqa", "mqa"],
)
def test_many_tiles_for_each_multiprocessor(dtype, head_dim, causal, batch, queries, keys, heads):
    q, k, v = draw("cuda", queries, keys, dtype=dtype, batch=batch, heads=heads, head_dim=head_dim)
    out, lse = guarded_attention(q, k, v, causal=causal)
    for head in range(heads[0]):  # One at a time, to bound the oracle's memory.
        own, shared = [head], [head * heads[1] // heads[0]]
        inputs = q[:, :, own], k[:, :, shared], v[:, :, shared]
        assert_accurate(out[:, :, own], lse[:, own], *inputs, causal=causal)


@pytest.mark.parametrize(("queries", "keys"), [(70, 70), (400, 90)])
def test_many_short_sequences(device, head_dim, causal, queries, keys):
    """Each block of threads goes from one short or empty piece of work straight to the next."""
    batch = 300 if device == "cuda" else 5
    check_attention(*draw(device, queries, keys, batch=batch, head_dim=head_dim), causal=causal)


def test_makes_its_own_output(device, causal):
    q, k, v = draw(device, 200, 150)
    out, lse = kiln.attention(q, k, v, causal=causal, return_lse=True)
    assert_accurate(out, lse, q, k, v, causal=causal)
    assert out.is_contiguous()
    assert torch.equal(kiln.attention(q, k, v, causal=causal), out)


@pytest.mark.parametrize(("queries", "keys"), [(5, 2), (700, 3)])
def test_rows_that_see_no_key(device, dtype, head_dim, queries, keys):
    inputs = draw(device, queries, keys, dtype=dtype, head_dim=head_dim)
    out, lse = check_attention(*inputs, causal=True)
    assert (out[:, : queries - keys] == 0).all()
    assert (lse[..., : queries - keys] == -math.inf).all()


@pytest.mark.parametrize(
    ("batch", "queries", "keys"), [(0, 5, 5), (2, 0, 5), (2, 200, 0), (0, 0, 0)]
)
def test_empty_work(device, causal, batch, queries, keys):
    q, k, v = draw(device, queries, keys, batch=batch)
    out, lse = guarded_attention(q, k, v, causal=causal)
    assert torch.equal(out, torch.zeros_like(q))
    assert torch.equal(lse, torch.full((batch, 4, queries), -math.inf, device=device))
    assert torch.equal(kiln.attention(q, k, v, causal=causal), out)


@pytest.mark.parametrize(("head_dim", "value_dim"), [(40, 40), (72, 72), (111, 111), (192, 128)])
def test_odd_sizes(device, head_dim, value_dim):
    q, k, v = draw(device, 150, 201, heads=(14, 2), head_dim=head_dim)
    for queries in q, q[:, -1:]:
        check_attention(queries, k, v[..., :value_dim], causal=True, pack_gqa=True)


def test_the_lse_is_a_natural_logarithm(device):
    q, k, v = draw(device, 3, 8)
    _, lse = guarded_attention(torch.zeros_like(q), k, v)
    assert lse.flatten().tolist() == pytest.approx([math.log(8)] * lse.numel(), rel=1e-6)


def test_leading_keys_biased_by_the_lowest_float(device):
    q, k, v = draw(device, 300, 300)
    bias = torch.zeros(300, 300, device=device)
    bias[:, :256] = torch.finfo(bias.dtype).min
    for flipped in [], [1]:  # Whichever end a kernel starts from.
        out, lse = guarded_attention(q, k.flip(flipped), v.flip(flipped), bias=bias.flip(flipped))
        assert_accurate(out, lse, q, k[:, 256:], v[:, 256:])


def test_a_window_of_one_key(device):
    q, k, v = draw(device, 200, 200, heads=(2, 2))
    assert torch.equal(guarded_attention(q, k, v, window=(0, 0))[0], v)


@pytest.mark.parametrize(
    "window", [(1, 2**31 - 1), (2**31 - 1, 2**31 - 1), (2**40, 2**62)], ids=str
)
def test_a_window_wider_than_any_position(device, window):
    q, k, v = draw(device, 8, 2, heads=(2, 2))
    assert_accurate(*guarded_attention(q, k, v, window=window), q, k, v)


@pytest.mark.parametrize("scale", [0, -1.0, 1.0, 1e-3])
def test_scales(device, causal, scale):
    check_attention(*draw(device, 200, 170), causal=causal, scale=scale)


def test_equal_scores_leave_out_the_padding(device, dtype):
    q, k, v = draw(device, 37, 37, dtype=dtype)
    _, lse = check_attention(torch.zeros_like(q), k, v)
    assert lse.flatten().tolist() == pytest.approx([math.log(37)] * lse.numel(), rel=1e-6)


@pytest.mark.parametrize("keys", [1, 4, 512])
@pytest.mark.parametrize(
    ("dtype", "query", "key"),
    [
        (torch.bfloat16, 1e5, 1e5),
        (torch.bfloat16, 1e5, -1e5),
        (torch.float16, 6e4, 6e4),
        (torch.bfloat16, 125, -1000),  # With 64 terms and a scale of 1/8, a score of -1e6.
        (torch.float16, 125, -1000),
    ],
    ids=str,
)
def test_huge_equal_scores_give_the_mean(device, dtype, query, key, keys):
    q, k, v = draw(device, 130, keys, dtype=dtype, heads=(2, 2))
    q, k, v = q.fill_(query), k.fill_(key), (4 * v).round()  # Whole numbers sum exactly.
    out, lse = guarded_attention(q, k, v)
    assert torch.equal(out, v.double().mean(dim=1, keepdim=True).to(dtype).expand_as(out))
    score = 8 * q.max().item() * k.max().item()
    torch.testing.assert_close(
        lse, torch.full_like(lse, score + math.log(keys)), rtol=2**-18, atol=0
    )


@pytest.mark.parametrize("climb", [20, 200, 4000, -20, -200, -4000])
def test_scores_that_rise_or_fall_steadily(device, dtype, causal, climb):
    q, k, v = draw(device, 200, 1000, dtype=dtype, batch=1, heads=(2, 1))
    q[..., 0] = 8  # Cancels the scale.
    k[..., 0] = torch.linspace(0, climb, 1000, device=device)[:, None]
    check_attention(q, k, v, causal=causal)


@pytest.mark.parametrize("deviation", [16, 64])
def test_widely_spread_scores(device, dtype, head_dim, causal, deviation):
    q, k, v = draw(device, 260, 700, dtype=dtype, batch=1, heads=(2, 1), head_dim=head_dim)
    check_attention(q * deviation, k, v, causal=causal)


def test_a_nan_stays_in_its_own_row(device):
    q, k, v = draw(device, 200, 200)
    expected_out, expected_lse = guarded_attention(q, k, v)
    q[1, 77, 2, 5] = expected_out[1, 77, 2] = expected_lse[1, 2, 77] = math.nan
    actual, expected = guarded_attention(q, k, v), (expected_out, expected_lse)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def test_repeated_calls_give_the_same_bits(device, head_dim, causal):
    batch, repeats = (24, 100) if device == "cuda" else (1, 3)
    inputs = draw(device, 515, 643, batch=batch, head_dim=head_dim)
    first = kiln.attention(*inputs, causal=causal, return_lse=True)
    for _ in range(repeats):
        again = kiln.attention(*inputs, causal=causal, return_lse=True)
        assert all(map(torch.equal, again, first))


def test_many_short_sequences_get_low_tiles(device):
    inputs = draw(device, 49, 49, batch=96, heads=(4, 4), head_dim=32)
    assert constants_of(*inputs)["FEW_ROWS"]
    check_attention(*inputs)


@pytest.mark.gpu
@pytest.mark.parametrize("page_size", [1, 16])
def test_a_narrow_window_gets_small_tiles(dtype, page_size):
    q, *dense = draw("cuda", 700, 900, dtype=dtype, heads=(64, 8))
    caches, layout = in_pages(dense, [900, 750], page_size)
    options = layout | {"causal": True, "window": (127, 0), "sinks": torch.randn(64, device="cuda")}
    for split in False, True:
        assert constants_of(q, *caches, **options, split=split)["FEW_KEYS"]
        check_attention(q, *caches, **options, split=split)


@pytest.mark.gpu
@pytest.mark.parametrize("head_dim", [32, 64, 80, 128])
@pytest.mark.parametrize("longest", [49, 200])
@pytest.mark.parametrize("heads", [(8, 8), (8, 2)])
def test_few_keys_get_small_tiles(dtype, causal, head_dim, longest, heads):
    sizes = {"dtype": dtype, "heads": heads, "head_dim": head_dim}
    lengths = torch.randint(longest, (90,)).tolist()
    packed, layout = draw_packed("cuda", lengths, lengths, **sizes)
    dense = draw("cuda", longest, longest, batch=90, **sizes)
    for inputs, options in (dense, {}), (packed, layout | {"max_seqlen_q": longest}):
        assert constants_of(*inputs, causal=causal, **options)["FEW_KEYS"]
        check_attention(*inputs, causal=causal, **options)


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16, torch.float64])
def test_sinks_of_any_dtype_and_stride(device, kind):
    q, k, v = draw(device, 9, 20)
    sinks = (
        torch.tensor([-3.3, 0.0, 1.7, -torch.inf], device=device).repeat_interleave(2).to(kind)[::2]
    )
    found = kiln.attention(q, k, v, sinks=sinks, return_lse=True)
    expected = kiln.attention(q, k, v, sinks=sinks.float(), return_lse=True)
    assert all(map(torch.equal, found, expected))
