"""Many queries on a cache in pages. Their tiles and dtypes on sm_90a are not those of decode."""

import math

import pytest
import torch

import kiln
from oracle import Fp8Oracle, Oracle
from support import check_attention, draw, guarded_attention, in_pages, normal, relative_error
from test_warm import attending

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
    ("head_dim", "page_size", "kind"),
    [(128, 16, E4M3), (64, 1, E5M2), (96, 256, E4M3), (256, 16, E4M3)],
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


@pytest.mark.parametrize("queries", [2, 140])
def test_precision_rounds_each_query_by_itself(device, dtype, queries):
    """These are e4m3 times a power of two for each row, so rounding loses nothing."""
    q, dense, caches, layout = paged(device, 16, E4M3, dtype=dtype, head_dim=128)
    q = q[:, :queries].to(E4M3).to(dtype) * 2.0 ** -torch.randint(6, (queries, 4, 1)).to(q)
    descales = torch.tensor([[[-0.5, 1], [2, 1]], [[4, -1], [0.25, 1]]], device=device)
    options = layout | {"precision": "fp8", "k_descale": descales[0], "v_descale": descales[1]}
    results = guarded_attention(q, *caches, **options, out_dtype=torch.float32)
    check_descaled(results, q.float(), dense, descales, layout, Fp8Oracle)


def test_precision_on_an_fp8_cache_is_near_the_wide_result(device):
    q, _, caches, layout = paged(device, 16, E4M3, head_dim=128)
    out = kiln.attention(q, *caches, **layout, precision="fp8")
    assert out.dtype == q.dtype
    assert 0.01 < relative_error(out, kiln.attention(q, *caches, **layout)) < 0.05
    assert kiln.cache.entry_for(q, *caches, **layout, precision="fp8")["fp8"]


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (E5M2, {}, "precision: k and v must be e4m3 or as wide as q, not e5m2"),
        (E4M3, {"q_descale": torch.ones(1)}, "q_descale and precision exclude each other"),
    ],
)
def test_what_precision_refuses_of_a_cache(kind, options, message):
    q, _, caches, layout = paged("cpu", 16, kind)
    with pytest.raises(ValueError, match=message):
        kiln.attention(q, *caches, **layout, precision="fp8", **options)


def test_warm_up_finds_the_kernel_that_rounds_queries(tmp_path):
    layer = {"heads": 4, "head_dim": 64, "dtype": torch.bfloat16, "kv_dtype": E4M3}
    limits = {"query_layouts": ["packed"], "key_layouts": ["block_table"], "max_tokens": 2}
    layers = [layer | {"precision": "fp8"}]
    paths = kiln.warm(layers, bundle=tmp_path, target="cpu", **limits, unsplit=False, rotaries=[])
    assert {(x["T"], x["Q_T"]) for x in attending(paths)} == {("e4m3", "bf16")}
