"""FlashInfer's wrappers and functions, against its own conventions in float64."""

import math
from itertools import accumulate, pairwise
from unittest.mock import Mock

import pytest
import torch

import kiln
from kiln.compat import flashinfer
from random_calls import pack_bits
from support import E4M3, assert_same_bits, in_pages, integers, normal
from textbook import turned

HEADS, KV_HEADS, WIDTH, PAGE = 6, 2, 64, 16
VARIANTS = {
    "plain": {},
    "window": {"window_left": 20},
    "capped": {"logits_soft_cap": 2.0, "sm_scale": 0.3},
    "alibi": {"pos_encoding_mode": "ALIBI"},
    "alibi in a window": {"pos_encoding_mode": "ALIBI", "window_left": 9},
    "rope": {"pos_encoding_mode": "ROPE_LLAMA", "rope_scale": 2.0, "rope_theta": 500.0},
}


@pytest.fixture(params=list(VARIANTS))
def variant(request):
    return VARIANTS[request.param]


def one_request(q, k, v, causal=False, mask=None, **variant):
    """(out, lse to base 2)"""
    q, k, v = (x.double().repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (q, k, v))
    rows, keys = torch.arange(len(q), device=q.device), torch.arange(len(k), device=q.device)
    positions, mode = rows + len(k) - len(q), variant.get("pos_encoding_mode")
    if mode == "ROPE_LLAMA":
        rates = (
            variant["rope_theta"] ** -(torch.arange(32, device=q.device) / 32)
            / variant["rope_scale"]
        )
        q, k = turned(q, positions[:, None] * rates), turned(k, keys[:, None] * rates)
    scores = torch.einsum("qhd,khd->hqk", q, k) * variant.get("sm_scale", WIDTH**-0.5)
    if cap := variant.get("logits_soft_cap"):
        scores = cap * torch.tanh(scores / cap)
    if mode == "ALIBI":
        slopes = 2.0 ** torch.tensor([-2, -4, -6, -8, -1, -3], device=q.device)
        scores = scores + slopes[:, None, None] * (keys - rows[:, None])
    seen = keys >= positions[:, None] - variant.get("window_left", 10**6)
    seen &= (
        mask.view(len(q), -1) if mask is not None else (keys <= positions[:, None]) | (not causal)
    )
    scores = scores.masked_fill(~seen, -math.inf)
    out = torch.einsum("hqk,khd->qhd", scores.softmax(dim=2).nan_to_num(), v)
    return out, scores.logsumexp(dim=2).T / math.log(2)


def assert_near(results, expected):
    for actual, exact in zip(results, expected, strict=True):
        assert actual.is_contiguous()
        torch.testing.assert_close(actual.double(), exact, atol=3e-3, rtol=1e-3)


class Batch:
    """Its offsets are on the CPU."""

    def __init__(self, device, queries=(1, 70, 9), keys=(300, 70, 33), kv_dtype=torch.float16):
        self.queries, self.keys = queries, keys
        self.workspace = torch.empty(2**20, dtype=torch.uint8, device=device)
        self.q = normal(sum(queries), HEADS, WIDTH, device=device).half()
        self.dense = [
            normal(len(keys), max(keys), KV_HEADS, WIDTH, device=device).to(kv_dtype) for _ in "kv"
        ]
        self.qo_indptr = integers([0, *accumulate(queries)], "cpu")

        self.caches, layout = in_pages(self.dense, keys, PAGE)
        counts = [-(-length // PAGE) for length in keys]
        self.pages = (
            integers([0, *accumulate(counts)], "cpu"),
            torch.cat([row[:n] for row, n in zip(layout["block_table"], counts, strict=True)]),
            integers([(length - 1) % PAGE + 1 for length in keys], "cpu"),
        )

    def own(self, index):
        return [x[index, : self.keys[index]] for x in self.dense]

    def expected(self, masks=None, **variant):
        parts = [
            one_request(self.q[first:end], *self.own(i), mask=masks and masks[i], **variant)
            for i, (first, end) in enumerate(pairwise(self.qo_indptr.tolist()))
        ]
        return [torch.cat(part) for part in zip(*parts, strict=True)]

    def ragged(self, kv_layout="NHD", **options):
        """(a planned wrapper, the arguments of its run)"""
        wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(self.workspace, kv_layout)
        kv_indptr = integers([0, *accumulate(self.keys)], "cpu")
        wrapper.plan(self.qo_indptr, kv_indptr, HEADS, KV_HEADS, WIDTH, **options)
        k, v = map(torch.cat, zip(*map(self.own, range(len(self.keys))), strict=True))
        return wrapper, (self.q, *(x.transpose(0, 1) if kv_layout == "HND" else x for x in (k, v)))

    def cache(self, kv_layout):
        return (
            torch.stack(self.caches, dim=1).transpose(2, 3) if kv_layout == "HND" else self.caches
        )

    def paged(self, kv_layout="NHD", **options):
        wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(self.workspace, kv_layout)
        wrapper.plan(self.qo_indptr, *self.pages, HEADS, KV_HEADS, WIDTH, PAGE, **options)
        return wrapper, (self.q, self.cache(kv_layout))

    def decode(self, kv_layout="NHD", **options):
        wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(self.workspace, kv_layout)
        wrapper.plan(*self.pages, HEADS, KV_HEADS, WIDTH, PAGE, **options)
        return wrapper, (self.q, self.cache(kv_layout))


@pytest.mark.parametrize("kind", ["ragged", "paged"])
def test_prefill(device, kind, variant, causal):
    batch = Batch(device)
    wrapper, inputs = getattr(batch, kind)("HND" if causal else "NHD", causal=causal, **variant)
    results = wrapper.run(*inputs, return_lse=True)
    assert_near(results, batch.expected(causal=causal, **variant))

    wrapper, inputs = getattr(batch, kind)()
    assert_same_bits(wrapper.forward_return_lse(*inputs, causal=causal, **variant), results)


def test_decode(device, variant):
    batch = Batch(device, queries=(1, 1, 1))
    wrapper, inputs = batch.decode("HND", **variant)
    expected = batch.expected(**variant)
    assert_near(wrapper.run_return_lse(*inputs), expected)
    single = flashinfer.single_decode_with_kv_cache(
        batch.q[0], *batch.own(0), **variant, return_lse=True
    )
    assert_near(single, [x[0] for x in expected])


def test_single_prefill(device, variant, causal):
    batch = Batch(device, queries=(40,), keys=(90,))
    results = flashinfer.single_prefill_with_kv_cache(
        batch.q, *batch.own(0), causal=causal, **variant, return_lse=True
    )
    assert_near(results, batch.expected(causal=causal, **variant))


@pytest.mark.parametrize("packed", [False, True], ids=["bools", "bits"])
def test_a_custom_mask_overrides_causal(device, packed):
    batch = Batch(device)
    masks = [
        normal(q * k, device=device) > 0 for q, k in zip(batch.queries, batch.keys, strict=True)
    ]

    def options(masks):
        given = torch.cat([*map(pack_bits, masks)] if packed else masks)
        return {"causal": True, "packed_custom_mask" if packed else "custom_mask": given}

    expected = batch.expected(masks)
    for wrapper, inputs in batch.ragged(**options(masks)), batch.paged(**options(masks)):
        assert_near(wrapper.run(*inputs, return_lse=True), expected)
    single = flashinfer.single_prefill_with_kv_cache_return_lse(
        batch.q[-9:], *batch.own(2), **options(masks[2:])
    )
    assert_near(single, [x[-9:] for x in expected])


@pytest.mark.parametrize("kv_dtype", [torch.float16, E4M3], ids=["f16", "e4m3"])
@pytest.mark.parametrize("as_tensor", [False, True], ids=["numbers", "tensors"])
def test_scales_and_given_results(device, kv_dtype, as_tensor):
    batch = Batch(device, queries=(2, 2, 2), kv_dtype=kv_dtype)
    wrapper, inputs = batch.decode(kv_data_type=kv_dtype)
    scales = {"q_scale": 0.5, "k_scale": 4.0, "v_scale": 0.25}
    if as_tensor:
        scales = {name: torch.tensor(x, device=device) for name, x in scales.items()}
    out, lse = torch.empty_like(batch.q), torch.empty(6, HEADS, device=device)
    assert wrapper.run(*inputs, **scales, out=out, lse=lse, q_len_per_req=2) is out
    exact, exact_lse = batch.expected(causal=True, sm_scale=2 / 8)
    assert_near((out, lse), (exact / 4, exact_lse))


def test_the_lse_is_to_base_2_and_a_sink_is_in_it(device):
    batch = Batch(device, queries=(1,), keys=(7,))
    batch.q.zero_()
    wrapper, inputs = batch.decode()
    _, lse = wrapper.run(*inputs, return_lse=True, sinks=torch.zeros(HEADS, device=device))
    assert lse.tolist() == [pytest.approx([3] * HEADS)]


def test_hints_for_other_back_ends_change_nothing():
    batch = Batch("cpu")
    wrapper, inputs = batch.paged(
        seq_lens_q=batch.qo_indptr.diff(), max_token_per_sequence=70, max_sequence_kv=300
    )
    assert wrapper.workspace_size(batch.qo_indptr, *batch.pages) == (0, 0)
    out = wrapper.run(*inputs, skip_softmax_threshold_scale_factor=1000.0)
    assert_same_bits(out, batch.paged()[0].run(*inputs))


def test_a_window_that_only_the_run_has_is_honoured(device):
    batch = Batch(device)
    wrapper, inputs = batch.paged(causal=True)
    assert_near(
        [wrapper.run(*inputs, window_left=5)], batch.expected(causal=True, window_left=5)[:1]
    )
    assert_near([wrapper.run(*inputs)], batch.expected(causal=True)[:1])


@pytest.mark.parametrize("mode", [{"fixed_split_size": 4}, {"disable_split_kv": True}], ids=str)
def test_batch_invariance(device, mode, monkeypatch):
    monkeypatch.setattr(kiln, "attention", attention := Mock(wraps=kiln.attention))
    batch = Batch(device, queries=(1, 1, 1))
    wrapper, (q, cache) = batch.decode(**mode)
    together = wrapper.run(q, cache)
    indptr, indices, last = batch.pages
    wrapper.plan(indptr[:2], indices, last[:1], HEADS, KV_HEADS, WIDTH, PAGE, **mode)
    assert_same_bits(wrapper.run(q[:1], cache), together[:1])
    assert [call.kwargs["batch_invariant"] for call in attention.call_args_list] == [True, True]


def test_each_run_sees_its_own_plan_while_the_stream_is_busy(device):
    first, second = Batch(device, (1, 1), (40, 500)), Batch(device, (1, 1, 1), (9, 9, 200))
    wrapper, inputs = first.decode()
    wrapper.run(*inputs)
    copies = [[x.to(device, copy=True) for x in batch.pages] for batch in (first, second)]
    if device == "cuda":
        torch.cuda._sleep(100_000_000)
    outs = []
    for batch, lists in zip((first, second), copies, strict=True):
        wrapper.plan(*lists, HEADS, KV_HEADS, WIDTH, PAGE)
        lists[1].zero_()
        outs.append(wrapper.run(batch.q, batch.caches))
    assert_near(outs, [batch.expected()[0] for batch in (first, second)])


def test_graph_mode_plans_into_the_callers_buffers(device):
    batch = Batch(device, queries=(1, 1), keys=(900, 1000))
    buffers = [torch.zeros(size, dtype=torch.int32, device=device) for size in (3, 200, 2)]
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
        batch.workspace, "NHD", True, False, *buffers
    )
    sizes, (indptr, indices, last) = (HEADS, KV_HEADS, WIDTH, PAGE), batch.pages
    wrapper.plan(integers([0, 4, 8], "cpu"), indices[:8], last, *sizes)
    out = wrapper.run(batch.q, batch.caches)
    if device == "cuda":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            wrapper.run(batch.q, batch.caches, out=out)

    wrapper.plan(indptr, indices, last, *sizes)
    assert buffers[0].tolist() == indptr.tolist()
    graph.replay() if device == "cuda" else wrapper.run(batch.q, batch.caches, out=out)
    assert_near([out], batch.expected()[:1])
    with pytest.raises(ValueError, match="indptr has 2 entries, but paged_kv_indptr_buffer has 3"):
        wrapper.plan(indptr[:2], indices, last[:1], *sizes)


@pytest.mark.parametrize("natural", [False, True], ids=["base 2", "base e"])
def test_mla(device, causal, natural):
    q, latent = (
        normal(5, 16, 576, device=device).half(),
        normal(2, 300, 1, 576, device=device).half(),
    )
    (cache,), layout = in_pages([latent], [300, 45], 32)
    wrapper = flashinfer.mla.BatchMLAPagedAttentionWrapper(q.new_empty(0))
    lists = [0, 2, 5], [0, 10, 20], layout["block_table"].flatten().tolist(), [300, 45]
    sizes = 16, 512, 64, 32
    wrapper.plan(*(integers(x, device) for x in lists), *sizes, causal, 0.05, q.dtype, q.dtype)
    parts = *q.split(512, dim=-1), *cache[:, :, 0].split(512, dim=-1)
    out, lse = wrapper.run(*parts, return_lse=True, return_lse_base_on_e=natural)
    for rows, keys in (slice(0, 2), latent[0]), (slice(2, 5), latent[1, :45]):
        expected = one_request(q[rows], keys, keys[..., :512], causal, sm_scale=0.05)
        assert_near((out[rows], lse[rows] / (math.log(2) if natural else 1)), expected)


def test_merging(device):
    q, k, v = (normal(count, HEADS, WIDTH, device=device).half() for count in (4, 90, 90))
    attend = flashinfer.single_prefill_with_kv_cache_return_lse
    a, b, c = (attend(q, *piece) for piece in zip(k.split(30), v.split(30), strict=True))
    stacks = (torch.stack(part, dim=1) for part in zip(a, b, c, strict=True))
    assert_near(flashinfer.merge_states(*stacks), one_request(q, k, v))
    merged = flashinfer.merge_state(*a, *b)
    assert_near(merged, one_request(q, k[:60], v[:60]))

    expected = [torch.cat([whole[:3], own[3:]]) for whole, own in zip(merged, a, strict=True)]
    flashinfer.merge_state_in_place(*a, *b, mask=torch.arange(4, device=device) < 3)
    assert_same_bits(list(a), expected)


@pytest.mark.parametrize("kv_layout", ["NHD", "HND"])
def test_append(device, kv_layout):
    batch = Batch(device)
    indptr, indices, last = (x.to(device) for x in batch.pages)
    lengths = flashinfer.get_seq_lens(indptr, last, PAGE)
    places = flashinfer.get_batch_indices_positions(batch.qo_indptr.to(device), lengths, 80)
    assert places[0].tolist() == [0] + [1] * 70 + [2] * 9
    assert places[1].tolist() == [299, *range(70), *range(24, 33)]
    given = [torch.empty_like(x) for x in places]
    flashinfer.get_batch_indices_positions(batch.qo_indptr.to(device), lengths, 80, *given)
    assert_same_bits(given, list(places))

    wrapper, (q, cache) = batch.paged(kv_layout)
    new = [normal(80, KV_HEADS, WIDTH, device=device).half() for _ in "kv"]
    flashinfer.append_paged_kv_cache(*new, *places, cache, indices, indptr, last, kv_layout)
    for dense, tokens in zip(batch.dense, new, strict=True):
        dense[places] = tokens
    assert_near(wrapper.run_return_lse(q, cache), batch.expected())


def test_refusals():
    batch = Batch("cpu")
    wrapper, (q, cache) = batch.paged()
    decoder = flashinfer.BatchDecodeWithPagedKVCacheWrapper
    for message, call in {
        "q.dtype: the plan is for torch.float16": lambda: wrapper.run(q.bfloat16(), cache),
        "k: the plan is for": lambda: wrapper.run(q, [x[:, :8] for x in cache]),
        "out: expected dtype": lambda: wrapper.run(q, cache, out=q.float()),
        "call plan before run": lambda: decoder(batch.workspace).run(q, cache),
        "backend must be one of": lambda: decoder(batch.workspace, backend="other"),
        "jit_args is not supported": lambda: decoder(batch.workspace, jit_args=[]),
        "kv_layout must be": lambda: decoder(batch.workspace, "DHN"),
        "pos_encoding_mode is 'ROPE'": lambda: batch.paged(pos_encoding_mode="ROPE"),
        "seq_lens_q: they differ": lambda: batch.paged(seq_lens_q=integers([1, 9, 70], "cpu")),
        "custom_mask has 5 entries": lambda: batch.paged(custom_mask=torch.ones(5, dtype=bool)),
        "custom_mask must be true where": lambda: flashinfer.single_prefill_with_kv_cache(
            q, q, q, custom_mask=torch.zeros(len(q), len(q))
        ),
    }.items():
        with pytest.raises((ValueError, RuntimeError), match=f"^{message}"):
            call()
