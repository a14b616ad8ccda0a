"""Few queries on a long cache: split keys, fp8 caches, MLA and batch invariance."""

import math

import pytest
import torch

import kiln
from oracle import Fp8Oracle, Oracle
from random_calls import RandomCall
from support import (
    E4M3,
    E5M2,
    assert_same_bits,
    check_attention,
    dirty_workspaces,
    draw,
    guarded_attention,
    in_pages,
    integers,
    normal,
    offsets,
    reported,
)

MODES = {
    "balanced": {"split_keys": 64},
    "invariant": {"batch_invariant": True, "split_keys": 100},
    "whole": {"split": False},
}


@pytest.fixture(params=list(MODES))
def mode(request):
    return MODES[request.param]


@pytest.fixture
def pieces(monkeypatch):
    """After a call, gives how many pieces each sequence had. Every workspace starts as 0xFF."""
    seen = dirty_workspaces(monkeypatch)

    def read(batch, packed=False):
        columns = batch + 1 + 2 * packed
        # Counters come first. The table's running sum of tickets starts at zero, and rises.
        lines = seen[-1][:1024].view(torch.int32).view(-1, 32)
        start = 128 * int(((lines[:, 0] == 0) & (lines[:, 1] > 0)).nonzero()[0])
        table = seen[-1][start : start + 16 * columns].view(torch.int32).view(4, -1)
        counts = table[1].diff().tolist()
        return counts[1:-1] if packed else counts

    return read


def paged_call(device, queries, lengths, page_size=16, **sizes):
    q, k, v = draw(device, queries, max(lengths), batch=len(lengths), **sizes)
    (k, v), layout = in_pages((k, v), lengths, page_size)
    return (q, k, v), layout | {"causal": True}


@pytest.mark.parametrize("page_size", [1, 16, 48, 256])
@pytest.mark.parametrize("queries", [1, 4])
def test_ragged_batches(device, mode, queries, page_size):
    inputs, layout = paged_call(device, queries, [700, 0, 1, 129, 1500, 3], page_size)
    check_attention(*inputs, **layout, **mode)


@pytest.mark.parametrize("head_dim", [40, 72, 111, 128, 256])
def test_odd_sizes(device, dtype, head_dim):
    inputs, layout = paged_call(device, 1, [900, 70], heads=(14, 2), head_dim=head_dim, dtype=dtype)
    check_attention(*inputs, **layout, **MODES["invariant"])


def test_a_long_sequence_is_split_and_its_short_neighbours_are_not(device, pieces):
    inputs, layout = paged_call(device, 1, [40, 4000, 50], heads=(4, 1), head_dim=36)
    check_attention(*inputs, **layout)
    short, long, other = pieces(3)
    assert short == other == 1 < long


def test_only_the_keys_in_a_window_count(device, pieces):
    inputs, layout = paged_call(device, 1, [4000], heads=(4, 1), head_dim=36)
    check_attention(*inputs, **layout, chunk=256)
    assert pieces(1) == [1]
    check_attention(*inputs, **layout, window=(2000, 0))
    assert pieces(1)[0] > 1


@pytest.mark.parametrize(("longest", "window"), [(300, None), (3000, (200, 0))])
def test_few_keys_need_no_table_of_pieces(device, monkeypatch, longest, window):
    queries, lengths = [1, 150, 0, 2], [longest, 150, 50, 200]
    (_, k, v), layout = paged_call(device, 1, lengths)
    q = normal(sum(queries) + 5, 4, 64, device=device)
    layout |= {"cu_seqlens_q": offsets(queries, device, start=2), "window": window}
    seen = dirty_workspaces(monkeypatch)
    check_attention(q, k, v, **layout)
    assert (seen[-1] == 0xFF).all()


@pytest.mark.parametrize("queries", [1, 2], ids=["8 rows", "16 rows"])
def test_few_rows_take_one_kernel_however_many_the_sequences(device, queries, monkeypatch):
    lengths = [1200, *((37 * i) % 300 for i in range(220)), 900]
    inputs, layout = paged_call(device, queries, lengths, heads=(7, 1), head_dim=32)
    assert kiln.cache.entry_for(*inputs, **layout)["name"].startswith("attention_decode")
    dirty_workspaces(monkeypatch)
    check_attention(*inputs, **layout)


@pytest.mark.parametrize(("queries", "head_dim"), [(4, 192), (3, 256)])
def test_two_warps_share_the_rows_of_a_draft(device, queries, head_dim, monkeypatch):
    inputs, layout = paged_call(device, queries, [900, 0, 2, 130], heads=(8, 2), head_dim=head_dim)
    assert kiln.cache.entry_for(*inputs, **layout)["name"].startswith("attention_decode")
    dirty_workspaces(monkeypatch)
    check_attention(*inputs, **layout)


def test_a_wrong_hint_of_the_queries_costs_only_speed(device):
    queries, lengths = [1, 70, 0, 2], [2000, 300, 50, 1100]
    (_, k, v), layout = paged_call(device, 1, lengths)
    q = normal(sum(queries) + 25, 4, 64, device=device)
    packing = offsets(queries, device, start=12)
    check_attention(q, k, v, cu_seqlens_q=packing, max_seqlen_q=1, **layout)


def test_queries_beyond_float16_on_an_fp8_cache(device):
    (q, k, v), layout = paged_call(device, 1, [700, 90], dtype=torch.bfloat16)
    k, v = k.to(E4M3), v.to(E4M3)
    plain = kiln.attention(q, k, v, scale=0.125, **layout)
    for gain in (2.0**40, 2.0**-40):
        assert_same_bits(kiln.attention(q * gain, k, v, scale=0.125 / gain, **layout), plain)


def test_prefill_and_decode_in_one_batch(device, mode, pieces):
    queries, lengths = [1, 300, 0, 2, 1, 70], [3000, 300, 50, 1100, 1, 500]
    (_, k, v), layout = paged_call(device, 1, lengths)
    q = normal(sum(queries) + 5, 4, 64, device=device)
    check_attention(q, k, v, cu_seqlens_q=offsets(queries, device, start=2), **layout, **mode)
    if mode is MODES["invariant"]:
        assert pieces(6, packed=True) == [16, 1, 1, 11, 1, 1]


def test_a_sink_counts_once(device, mode):
    inputs, layout = paged_call(device, 2, [2000], heads=(4, 1))
    check_attention(*inputs, **layout, **mode, sinks=torch.full((4,), 8.0, device=device))


def test_pieces_keep_their_weights_when_all_scores_are_huge(device):
    q, k, v = draw(device, 1, 330, heads=(1, 1))
    out = kiln.attention(q.fill_(-125), k.fill_(1000), v, **MODES["invariant"])
    torch.testing.assert_close(out.double(), v.double().mean(1, keepdim=True), atol=1e-3, rtol=0)


def test_more_sequences_than_a_tile(device, pieces):
    lengths = [(37 * i) % 400 for i in range(150)]
    inputs, layout = paged_call(device, 1, lengths, heads=(2, 1), head_dim=32)
    check_attention(*inputs, **layout, **MODES["invariant"])
    assert pieces(150) == [max(length // 100, 1) for length in lengths]


@pytest.mark.parametrize("seed", range(2000, 2024))
def test_random_calls(device, seed):
    call = RandomCall(seed, device)
    print(call)
    call.options.pop("return_stats", None)
    mode = {"split_keys": 1 + seed % 50, "batch_invariant": seed % 3 > 0}
    check_attention(*call.inputs, aligned=call.aligned, **call.options, **mode)


@pytest.mark.parametrize("head_dim", [64, 128])
def test_a_requests_bits_depend_on_neither_batch_nor_pages(device, head_dim):
    q, k, v = draw(device, 1, 4000, batch=1, head_dim=head_dim)
    options = {"causal": True, "batch_invariant": True, "return_lse": True}
    out, lse = kiln.attention(q, k, v, **options)

    lengths = [4000 if i == 40 else 1 + 41 * i for i in range(64)]
    queries = [1 if i % 9 else 30 for i in range(64)]
    place = sum(queries[:40])
    crowd = normal(sum(queries), *q.shape[2:], device=device)
    crowd[place] = q[0, 0]
    for page_size in 1, 16, 256:
        caches = [torch.cat([x] * 64) for x in (k, v)]
        caches, layout = in_pages(caches, lengths, page_size)
        packing = offsets(queries, device)
        outs, lses = kiln.attention(crowd, *caches, cu_seqlens_q=packing, **layout, **options)
        assert_same_bits((outs[place], lses[:, place]), (out[0, 0], lse[0, :, 0]))


def test_nor_do_a_prompts(device):
    q, k, v = draw(device, 300, 700, batch=1, head_dim=128)
    options = {"causal": True, "batch_invariant": True}
    out = kiln.attention(q, k, v, **options)

    queries, lengths = [1, 300, 256, 257], [500, 700, 300, 600]
    crowd = normal(sum(queries), *q.shape[2:], device=device)
    crowd[1:301] = q[0]
    for page_size in 1, 256:
        caches, layout = in_pages([torch.cat([x] * 4) for x in (k, v)], lengths, page_size)
        layout["cu_seqlens_q"] = offsets(queries, device)
        outs, _ = check_attention(crowd, *caches, **layout, **options)
        assert_same_bits(outs[1:301], out[0])


@pytest.mark.parametrize(("kind", "queries"), [(E4M3, 1), (E5M2, 3), (E4M3, 150)])
def test_an_fp8_cache_under_16_bit_queries(device, dtype, kind, queries, head_dim):
    lengths = [900, 200]
    q, k, v = draw(device, queries, 900, dtype=dtype, head_dim=head_dim)
    descales = 2.0 ** torch.tensor([[[-3, -1], [1, 0]], [[2, -2], [-4, 1]]], device=device)
    k, v = ((x / d[:, None, :, None]).to(kind) for x, d in zip((k, v), descales, strict=True))
    caches, layout = in_pages((k, v), lengths, 16)
    options = {"causal": True, "k_descale": descales[0], "v_descale": descales[1]}
    out, lse = guarded_attention(q, *caches, **layout, **options, split_keys=100)

    k, v = (x.float() * d[:, None, :, None] for x, d in zip((k, v), descales, strict=True))
    oracle = Oracle(q, k.to(dtype), v.to(dtype), causal=True, seqused_k=layout["seqused_k"])
    oracle.check_out(out)
    oracle.check_lse(lse)


@pytest.mark.parametrize("page_size", [1, 16])
def test_an_fp8_cache_under_fp8_queries(device, mode, page_size):
    inputs = [x.to(E4M3) for x in draw(device, 2, 1200, head_dim=128)]
    caches, layout = in_pages(inputs[1:], [1200, 77], page_size)
    options = {"causal": True, "out_dtype": torch.float32}
    out, lse = guarded_attention(inputs[0], *caches, **layout, **options, **mode)
    oracle = Fp8Oracle(*(x.float() for x in inputs), causal=True, seqused_k=layout["seqused_k"])
    oracle.check_out(out)
    oracle.check_lse(lse)


@pytest.mark.parametrize(("heads", "queries", "page_size"), [(16, 1, 64), (128, 2, 16), (5, 3, 1)])
def test_mla(device, mode, heads, queries, page_size):
    lengths = [700, 65]
    q, latent, _ = draw(device, queries, 700, heads=(heads, 1), head_dim=576)
    (cache,), layout = in_pages([latent], lengths, page_size)
    together = check_attention(q, cache, cache[..., :512], causal=True, **layout, **mode)

    apart = [x.contiguous() for x in (q[..., 512:], cache[..., 512:], cache[..., :512])]
    results = guarded_attention(*apart, qv=q[..., :512], causal=True, **layout, **mode)
    assert_same_bits(results, together)


@pytest.mark.parametrize("sizes", [(32, 96), (64, 256), (64, 320), (128, 512)], ids=str)
def test_value_queries_of_other_sizes(device, sizes):
    q, k, _ = draw(device, 3, 200, head_dim=sum(sizes))
    (q_rest, qv), (k_rest, v) = q.split(sizes, dim=-1), k.split(sizes, dim=-1)
    out, lse = guarded_attention(q_rest, k_rest, v, qv=qv, softcap=9.0)
    oracle = Oracle(q, k, v, softcap=9.0)
    oracle.check_out(out)
    oracle.check_lse(lse)


@pytest.mark.parametrize("query_dtype", [torch.bfloat16, E4M3], ids=["bf16", "e4m3"])
def test_mla_in_fp8(device, query_dtype):
    q, latent, _ = draw(device, 1, 600, heads=(16, 1), head_dim=576)
    q, latent = q.to(query_dtype), latent.to(E4M3)
    (cache,), layout = in_pages([latent], [600, 100], 64)
    factors = {"k_descale": 2.0, "v_descale": 0.5}
    options = {name: torch.tensor(x, device=device) for name, x in factors.items()} | layout
    parts = q[..., 512:], cache[..., 512:], cache[..., :512]
    kind, wide = (Fp8Oracle, torch.float32) if query_dtype == E4M3 else (Oracle, query_dtype)
    out, lse = guarded_attention(*parts, qv=q[..., :512], out_dtype=wide, split_keys=64, **options)

    keys = latent.to(wide)
    keys = torch.cat([keys[..., :512] * 0.5, keys[..., 512:] * 2], dim=-1)
    oracle = kind(q.to(wide), keys, keys[..., :512], seqused_k=layout["seqused_k"])
    oracle.check_out(out)
    oracle.check_lse(lse)


@pytest.mark.parametrize(("heads", "queries"), [(16, 1), (8, 1), (5, 3)])
def test_mla_on_an_fp8_cache_with_few_rows(device, dtype, heads, queries):
    lengths = [700, 0, 65]
    q, latent, _ = draw(device, queries, 700, dtype=dtype, batch=3, heads=(heads, 1), head_dim=576)
    if dtype == torch.bfloat16:  # Beyond float16, in which the dots are made.
        q[..., :512] *= 2**20
    latent, scale = latent.to(E4M3), 0.2 / q.abs().max().item()
    (cache,), layout = in_pages([latent], lengths, 64)
    parts = q[..., 512:], cache[..., 512:], cache[..., :512]
    options = {"causal": True, "scale": scale, "sinks": torch.randn(heads, device=device)}
    out, lse = guarded_attention(*parts, qv=q[..., :512], **options, **layout)

    keys = latent.to(dtype)
    oracle = Oracle(q, keys, keys[..., :512], seqused_k=layout["seqused_k"], **options)
    oracle.check_out(out)
    oracle.check_lse(lse)


def test_rows_of_a_cache_are_picked_and_padded(device, mode):
    q, k, v = draw(device, 2, 600, batch=3)
    rows, pads, ends = [2, 0], [130, 0], [555, 40]
    expected = []
    for batch, (row, pad, end) in enumerate(zip(rows, pads, ends, strict=True)):
        for x in k, v:
            x[row, :pad], x[row, end:] = math.nan, math.nan
        own = (x[row, None, pad:end] for x in (k, v))
        expected.append(Oracle(q[batch, None], *own, causal=True))
    lists = {"cache_batch_idx": rows, "cache_leftpad": pads, "seqused_k": ends}
    options = {name: integers(x, device) for name, x in lists.items()}
    out, lse = guarded_attention(q[:2], k, v, causal=True, **options, **mode)
    for batch, oracle in enumerate(expected):
        oracle.check_out(out[batch, None])
        oracle.check_lse(lse[batch, None])


def test_keys_dealt_to_several_devices(device):
    q, k, v = draw(device, 5, 400)
    lengths, shards = integers([400, 6], device), 3
    parts = [
        kiln.attention(
            q,
            k[:, rank::shards],
            v[:, rank::shards],
            causal=True,
            seqused_k=(lengths - rank + shards - 1) // shards,
            cp_world_size=shards,
            cp_rank=rank,
            cp_seqused_k=lengths,
            return_lse=True,
        )
        for rank in range(shards)
    ]
    out, lse = kiln.merge(*zip(*parts, strict=True))
    oracle = Oracle(q, k, v, causal=True, seqused_k=lengths)
    oracle.check_lse(lse)
    torch.testing.assert_close(
        out.transpose(1, 2).double(), oracle.exact.steps.out, atol=0.02, rtol=0
    )


@pytest.mark.parametrize(
    ("name", "place", "value"),
    [("block_table", (1, 60), 10**6), ("block_table", (1, 0), -1), ("seqused_k", 1, 10**6)],
)
def test_bad_metadata_in_any_piece_is_reported(device, name, place, value):
    inputs, layout = paged_call(device, 1, [10, 1000])
    layout[name][place] = value
    with reported(name, device):
        kiln.attention(*inputs, **layout, **MODES["invariant"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": True, "return_stats": True}, "split: a merged result has no statistics"),
        ({"split": False, "split_keys": 9}, "split_keys: it is given, but keys are not split"),
        ({"cp_world_size": 2}, "cp_world_size: it needs causal"),
        ({"cp_world_size": 2, "cp_rank": 2}, "cp_rank: expected 0 to 1"),
        ({"k_descale": torch.ones(())}, "k_descale: it is for e4m3 inputs"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=f"^{message}"):
        kiln.attention(*draw("cpu", 1, 9), **options)


@pytest.mark.gpu
@pytest.mark.parametrize("invariant", [False, True])
def test_a_graph_captured_at_one_length_is_right_at_another(invariant):
    inputs, layout = paged_call("cuda", 1, [1024] * 3)
    layout["seqused_k"].fill_(64)

    def step():
        return kiln.attention(*inputs, **layout, batch_invariant=invariant, split_keys=256)

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = step()
    for lengths in [900, 900, 900], [5, 1024, 0]:
        layout["seqused_k"].copy_(integers(lengths, "cuda"))
        graph.replay()
        assert_same_bits(out, step())
        Oracle(*inputs, **layout).check_out(out)
