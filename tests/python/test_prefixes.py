"""Sequences that start with the same pages read them once, and get the same results."""

import random

import pytest
import torch

import kiln
from support import E4M3, assert_same_bits, check_attention, integers, normal, offsets, reported

SHARED = 1  # The row of a step that has each sequence's shared keys.


class Forest:
    """Each sequence is a path: so many pages from each of some named runs, and then its own."""

    def __init__(self, device, paths, page_size=16, queries=None, heads=(4, 2), head_dim=64):
        runs, rows, self.lengths, pages = {}, [], [], 0
        for path, own in paths:
            row = []
            for name, count in [*path, (len(rows), -(-own // page_size))]:
                if name not in runs:
                    runs[name], pages = range(pages, pages + count), pages + count
                row += runs[name]
            rows.append(row)
            self.lengths.append(sum(count for _, count in path) * page_size + own)
        order, width = torch.randperm(pages + 1), max(map(len, rows))
        table = order[torch.tensor([row + [pages] * (width - len(row)) for row in rows])]

        queries = queries or [1] * len(paths)
        k, v = (normal(pages + 1, page_size, heads[1], head_dim, device=device) for _ in "kv")
        self.inputs = normal(sum(queries), heads[0], head_dim, device=device), k, v
        self.options = {
            "causal": True,
            "cu_seqlens_q": offsets(queries, device),
            "max_seqlen_q": max(queries),
            "block_table": table.to(device, torch.int32),
            "seqused_k": integers(self.lengths, device),
        }

    def shared(self, **options):
        step = kiln.plan_step(*self.inputs, **self.options | options)
        return step[SHARED, : len(self.lengths)].tolist() if step[0, 0] else None


def two_groups(device, **sizes):
    a, b = [("a", 41)], [("b", 24)]
    return Forest(device, [(a, 5), (b, 70), ([], 700), (a, 200), (b, 1), (a, 33)], **sizes)


def test_groups_are_found_in_any_order(device):
    forest = two_groups(device)
    assert forest.shared() == [640, 384, 0, 640, 384, 640]
    check_attention(*forest.inputs, **forest.options, share_prefixes=True)


def test_a_sequence_joins_the_group_that_saves_most(device):
    system = [("system", 16)]
    first, second = [*system, ("first", 112)], [*system, ("second", 112)]
    forest = Forest(device, [(path, 9) for path in (first, system, second, first, system, second)])
    assert forest.shared() == [2048, 256, 2048, 2048, 256, 2048]


def test_an_equal_page_after_unequal_ones_is_no_prefix(device):
    forest = Forest(device, [([(name, 3), ("same", 40)], 9) for name in "ab"])
    assert forest.shared() == [0, 0]
    check_attention(*forest.inputs, **forest.options, share_prefixes=True)


@pytest.mark.parametrize("seed", range(6))
def test_random_trees(device, seed):
    rng = random.Random(seed)
    page_size, queries = rng.choice([1, 16, 48]), 1 + seed % 2
    branches = [[]]
    for name in "abcde":
        branches.append([*rng.choice(branches), (name, rng.randrange(100, 600) // page_size + 1)])
    paths = [
        (rng.choice(branches), rng.randrange(queries, 90)) for _ in range(rng.randrange(8, 80))
    ]
    counts = [queries, *(rng.randrange(queries + 1) for _ in paths[1:])]
    forest = Forest(device, paths, page_size, counts)
    assert any(forest.shared())
    check_attention(*forest.inputs, **forest.options, share_prefixes=True)


def test_drafts_of_many_rows(device):
    paths = [([("a", 41)], 9), ([], 300), ([("a", 41)], 70), ([("a", 41)], 7)]
    forest = Forest(device, paths, queries=[4, 1, 3, 4], heads=(8, 2), head_dim=256)
    assert any(forest.shared())
    check_attention(*forest.inputs, **forest.options, share_prefixes=True)


def test_softcap_and_sinks(device):
    forest = two_groups(device)
    options = {"softcap": 2.0, "sinks": torch.full((4,), 6.0, device=device)}
    assert any(forest.shared(**options))
    check_attention(*forest.inputs, **forest.options, **options, share_prefixes=True)


@pytest.mark.parametrize("query_dtype", [torch.bfloat16, E4M3], ids=["bf16", "e4m3"])
@pytest.mark.parametrize("descales", [[[0.5, 2]], [[0.5, 2], [1, 3]] * 3], ids=["one", "own"])
def test_an_fp8_cache_shares_only_under_the_same_descales(device, query_dtype, descales):
    forest, factors = two_groups(device), torch.tensor(descales, device=device)
    q, k, v = forest.inputs
    forest.inputs = q.to(query_dtype), k.to(E4M3), v.to(E4M3)
    options = forest.options | {"k_descale": factors, "v_descale": factors}
    assert (forest.shared(**options) is not None) == (len(descales) == 1)
    shared, apart = (
        kiln.attention(*forest.inputs, **options, share_prefixes=on).float() for on in (True, False)
    )
    assert (shared - apart).norm() < (0.05 if query_dtype == E4M3 else 0.005) * apart.norm()


@pytest.mark.parametrize("option", [{"window": (500, 0)}, {"batch_invariant": True}], ids=str)
def test_options_that_forbid_it(device, option):
    forest = two_groups(device)
    assert forest.shared(**option) is None
    plain = kiln.attention(*forest.inputs, **forest.options, **option)
    step = kiln.plan_step(*forest.inputs, **forest.options)
    assert_same_bits(kiln.attention(*forest.inputs, **forest.options, **option, step=step), plain)


def test_a_step_serves_every_layer_and_spares_the_shared_pages_of_the_rest(device):
    forest = two_groups(device)
    step = kiln.plan_step(*forest.inputs, **forest.options)
    for _ in range(2):
        inputs = [torch.randn_like(x) for x in forest.inputs]
        expected = kiln.attention(*inputs, **forest.options, share_prefixes=True)
        assert_same_bits(kiln.attention(*inputs, **forest.options, step=step), expected)

    # Only the first of a group is asked where its prefix lies.
    forest.options["block_table"][3, :40] = 0
    out = torch.empty_like(expected)
    with reported("step", device, number="[35]"):
        kiln.attention(*inputs, **forest.options, step=step, out=out)
    assert_same_bits(out, expected)


@pytest.mark.parametrize("change", ["pages", "length", "queries"])
def test_a_step_that_is_out_of_date_is_reported(device, change):
    forest = Forest(device, [([("a", 20)], 9)] * 2)
    step = kiln.plan_step(*forest.inputs, **forest.options)
    table, lengths = forest.options["block_table"], forest.options["seqused_k"]
    lengths += 1  # Longer sequences on the same pages still share them.
    check_attention(*forest.inputs, **forest.options, step=step)

    if change == "pages":
        table[1, 15] = table[1, 0]
    elif change == "length":
        lengths[1] = 256
    else:
        forest.options["cu_seqlens_q"][1] = 0
    with reported("step", device, number="[01]" if change == "queries" else "1"):
        kiln.attention(*forest.inputs, **forest.options, step=step)


def test_a_step_for_other_heads_is_passed_over(device):
    forest = two_groups(device)
    step = kiln.plan_step(*forest.inputs, **forest.options)
    _, k, v = forest.inputs
    check_attention(normal(6, 12, 64, device=device), k, v, **forest.options, step=step)


def test_a_sequence_s_own_keys_reach_no_other(device):
    forest = two_groups(device)
    before = kiln.attention(*forest.inputs, **forest.options, share_prefixes=True)
    q, k, v = forest.inputs
    own = forest.options["block_table"][0, 41].long()
    q[0] = k[own] = v[own] = torch.nan
    after = kiln.attention(q, k, v, **forest.options, share_prefixes=True)
    assert_same_bits(after[1:], before[1:])


def test_a_bad_page_id_in_a_prefix_is_reported(device):
    forest = Forest(device, [([("a", 20)], 9)] * 2)
    step = kiln.plan_step(*forest.inputs, **forest.options)
    forest.options["block_table"][1, 2] = 10**6
    with reported("block_table", device):
        kiln.attention(*forest.inputs, **forest.options, step=step)


def test_a_step_that_is_too_small_is_refused():
    forest = two_groups("cpu")
    with pytest.raises(ValueError, match="step: 6 sequences need 10 columns"):
        kiln.attention(*forest.inputs, **forest.options, step=torch.zeros(8, 9, dtype=torch.int32))


@pytest.mark.gpu
def test_a_captured_step_follows_the_pages():
    forest = two_groups("cuda")

    def run():
        step = kiln.plan_step(*forest.inputs, **forest.options)
        return kiln.attention(*forest.inputs, **forest.options, step=step)

    run()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        out = run()
    for row, other in ((2, 0), (3, 1)):
        for name in ("block_table", "seqused_k"):
            forest.options[name][row] = forest.options[name][other]
        graph.replay()
        assert_same_bits(out, run())
