"""Many queries on a cache in pages. Their tiles and dtypes on sm_90a are not those of decode."""

import math

import pytest
import torch

import kiln
from oracle import Oracle
from support import check_attention, draw, guarded_attention, in_pages, normal

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
LENGTHS = [500, 150]


def paged(device, page_size, kind=None, **sizes):
    """(q, [k, v], those in pages, options)"""
    q, *dense = draw(device, 140, max(LENGTHS), **sizes)
    dense = [x.to(kind or x.dtype) for x in dense]
    caches, layout = in_pages(dense, LENGTHS, page_size)
    return q, dense, caches, layout | {"causal": True}


def check_descaled(results, q, dense, descales, layout, kind=Oracle):
    """The descales must be powers of two, or zero."""
    k, v = (x.float() * d[:, None, :, None] for x, d in zip(dense, descales, strict=True))
    oracle = kind(q, k.to(q.dtype), v.to(q.dtype), causal=True, seqused_k=layout["seqused_k"])
    oracle.check_out(results[0])
    oracle.check_lse(results[1])


@pytest.mark.parametrize(
    ("head_dim", "page_size", "window"),
    [(128, 16, None), (128, 1, 100), (64, 16, 127), (64, 4, None), (256, 16, 300), (512, 16, None)],
)
def test_pages_windows_and_sinks(device, head_dim, page_size, window):
    q, _, caches, layout = paged(device, page_size, heads=(6, 2), head_dim=head_dim)
    sinks, reach = normal(6, device=device), window and (window, 0)
    check_attention(q, *caches, **layout, window=reach, sinks=sinks, split=True)


@pytest.mark.parametrize("group", [3, 127, 129, 300])
def test_groups_smaller_and_larger_than_a_tile(device, group):
    check_attention(*draw(device, 30, 40, batch=1, heads=(group, 1)), causal=True, split=True)


def test_a_leap_in_one_piece_keeps_its_weight_beside_the_others_and_a_sink(device):
    """Speculation leaves that piece's peak 40 below its highest score."""
    q, k, v = (x.zero_() for x in draw(device, 100, 1024, batch=1, heads=(1, 1)))
    q[..., 0], k[:, 512, :, 0], v[:, 512] = 8, 40, 1
    k_with_rival = k.index_put((torch.tensor([0]), torch.tensor([0])), k[0, 512] * 2.5)
    sinks = torch.tensor([100.0], device=device)
    for out in (
        kiln.attention(q, k_with_rival, v, split_keys=512),
        kiln.attention(q, k, v, sinks=sinks),
    ):
        torch.testing.assert_close(out, torch.full_like(out, math.exp(-60)), rtol=2**-7, atol=0)


def test_a_query_that_sees_only_a_low_sink(device):
    q, k, v = draw(device, 140, 100)
    _, lse = check_attention(q, k, v, causal=True, sinks=torch.full((4,), -200.0, device=device))
    assert (lse[..., :40] == -200).all()


@pytest.mark.parametrize(
    ("head_dim", "page_size", "kind"), [(128, 16, E4M3), (64, 1, E5M2), (96, 256, E4M3)]
)
def test_an_fp8_cache_with_descales_of_any_sign(device, dtype, head_dim, page_size, kind):
    q, dense, caches, layout = paged(device, page_size, kind, dtype=dtype, head_dim=head_dim)
    descales = torch.tensor([[[-0.5, 1], [2, 0]], [[4, -1], [0.25, 1]]], device=device)
    results = guarded_attention(q, *caches, **layout, k_descale=descales[0], v_descale=descales[1])
    check_descaled(results, q, dense, descales, layout)


@pytest.mark.parametrize("size", [2.0**-40, 2.0**40])
def test_queries_beyond_the_range_of_float16(device, size):
    q, dense, caches, layout = paged(device, 16, E4M3, head_dim=128)
    q[:, ::2] *= size
    q[:, 1] = 0
    descales = torch.ones(2, 2, 2, device=device)
    descales[0] = min(1 / size, 1)
    results = guarded_attention(q, *caches, **layout, k_descale=descales[0])
    check_descaled(results, q, dense, descales, layout)
