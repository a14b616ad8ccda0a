"""FlashInfer's wrappers for cascades, sparse blocks and sinks, and its rarer arguments."""

import math
from functools import partial

import pytest
import torch

from kiln.compat import flash_mla, flashinfer
from support import E4M3, E5M2, assert_same_bits, in_pages, integers, normal, offsets
from test_flashinfer import HEADS, KV_HEADS, PAGE, WIDTH, Batch, assert_near, one_request

SIZES = HEADS, KV_HEADS, WIDTH


@pytest.mark.parametrize("dtype", [E4M3, E5M2], ids=["e4m3", "e5m2"])
def test_fp8_queries_with_scales_by_position(device, dtype):
    batch = Batch(device, kv_dtype=dtype)
    batch.q = batch.q.to(dtype)
    wrapper, inputs = batch.paged(q_data_type=dtype, o_data_type=torch.float16)
    scales = [torch.full((n,), x, device=device) for n, x in [(6, 0.5), (2, 0.5), (2, 2.0)]]
    out = wrapper.run(*inputs, *scales)
    exact = batch.expected(sm_scale=0.25 / 8)[0] * 2
    assert out.dtype == torch.float16
    assert (out - exact).norm() < (0.04 if dtype == E4M3 else 0.001) * exact.norm()
    with pytest.raises(TypeError, match="all by position"):
        wrapper.run(*inputs, scales[0])


def test_items_see_only_the_prefix_and_themselves(device):
    batch = Batch(device, queries=(12, 7), keys=(15, 9))
    prefixes, places = [5, 2], [[0, 1, 2, 3, 0, 1, 2, 0, 1, 0], [0, 1, 2, 0, 1, 2, 0, 0, 0, 0]]
    masks = []
    for queries, keys, prefix, own in zip(batch.queries, batch.keys, prefixes, places, strict=True):
        items = torch.tensor([0] * prefix + own)[:keys]
        numbers = (items == 0).cumsum(0)
        seen = (torch.arange(keys) < prefix) | (numbers[:, None] == numbers) & (items > 0)
        masks.append(seen.tril()[-queries:].to(device))
    options = {
        "prefix_len_ptr": torch.tensor(prefixes).to(torch.uint32),
        "token_pos_in_items_ptr": torch.tensor(places).flatten().to(torch.uint16),
        "token_pos_in_items_len": 10,
    }
    for wrapper, inputs in batch.paged(**options), batch.ragged(**options):
        assert_near(wrapper.run_return_lse(*inputs), batch.expected(masks))


def test_a_fast_plan_takes_a_graphs_buffers_as_they_are(device):
    batch = Batch(device, queries=(2, 2, 2))
    buffers = [x.to(device, copy=True) for x in batch.pages]
    wrapper = flashinfer.CUDAGraphBatchDecodeWithPagedKVCacheWrapper(batch.workspace, *buffers)
    wrapper.plan = partial(flashinfer.fast_decode_plan, wrapper)
    wrapper.plan(*map(torch.zeros_like, buffers), *SIZES, PAGE, window_left=20, q_len_per_req=2)
    expected = batch.expected(causal=True, window_left=20)
    assert_near(wrapper.run_return_lse(batch.q, batch.caches), expected)
    wrapper.plan(*buffers, *SIZES, PAGE, q_len_per_req=2, o_data_type=torch.float8_e4m3fn)
    assert wrapper.run(batch.q, batch.caches).dtype == torch.float8_e4m3fn


def test_batch_attention_and_the_wrapper_for_sinks(device):
    batch = Batch(device)
    wrapper, lengths = flashinfer.BatchAttention(device=device), integers(batch.keys, "cpu")
    spare = torch.cat([batch.pages[0], batch.pages[0][-1:]])
    types = {"q_data_type": torch.float16, "kv_data_type": torch.float16}
    lists = batch.qo_indptr, spare, batch.pages[1], lengths
    wrapper.plan(*lists, *SIZES, WIDTH, PAGE, True, logits_soft_cap=2.0, **types)
    assert_near(wrapper.run(batch.q, batch.caches), batch.expected(causal=True, logits_soft_cap=2))

    wrapper = flashinfer.BatchAttentionWithAttentionSinkWrapper(batch.workspace, **types)
    wrapper.plan(batch.qo_indptr, *batch.pages, *SIZES, PAGE)
    sinks, (out, lse) = normal(HEADS, device=device), batch.expected(sm_scale=0.2)
    expected = out * (lse * math.log(2) - sinks).sigmoid()[..., None]
    assert_near([wrapper.run(batch.q, batch.caches, sinks, 0.2)], [expected])


@pytest.mark.parametrize("rotary", [64, 0])
def test_mla_on_an_fp8_cache(device, rotary):
    q, latent = (
        normal(*shape, 512 + rotary, device=device).half() for shape in [(2, 16), (1, 40, 1)]
    )
    (cache,), layout = in_pages([latent := latent.to(E4M3)], [40], 32)
    wrapper = flashinfer.BatchMLAPagedAttentionWrapper(q.new_empty(0))
    lists = [0, 2], [0, 2, 2], layout["block_table"].flatten().tolist(), [40]
    wrapper.plan(
        *(integers(x, device) for x in lists), 16, 512, rotary, 32, True, 0.05, q.dtype, E4M3
    )
    parts = *q.split([512, rotary], -1), *cache[:, :, 0].split([512, rotary], -1)
    keys = latent[0].double() * torch.tensor([0.5] * 512 + [2.0] * rotary, device=device)
    found = wrapper.run(*parts, return_lse=True, ckv_scale=0.5, kpe_scale=2.0)
    assert_near(found, one_request(q, keys, keys[..., :512], True, sm_scale=0.05))
    with pytest.raises(ValueError, match=r"^ckv_scale and kpe_scale are required"):
        wrapper.run(*parts)
    with pytest.raises(ValueError, match=r"^kpe_scale: an fp8 cache needs a positive one"):
        wrapper.run(*parts, ckv_scale=0.5, kpe_scale=0.0)


@pytest.mark.parametrize("queries", [(1, 1), (5, 20)], ids=["decode", "prefill"])
def test_cascades(device, queries):
    batch = Batch(device, queries=(0, *queries), keys=(48, 30, 20))
    indptr, indices, last = batch.pages
    starts, shared = batch.qo_indptr[1:], batch.own(0)
    expected = [
        one_request(q, *map(torch.cat, zip(shared, batch.own(index + 1), strict=True)), True)[0]
        for index, q in enumerate(batch.q.split(queries))
    ]
    levels = [starts[::2], starts], [indptr[:2], indptr[1:]], [indices] * 2, [last[:1], last[1:]]
    wrapper = flashinfer.MultiLevelCascadeAttentionWrapper(2, batch.workspace)
    wrapper.plan(*levels, *SIZES, PAGE, causal=True)
    assert_near([wrapper.run(batch.q, batch.caches)], [torch.cat(expected)])

    if max(queries) == 1:
        wrapper = flashinfer.BatchDecodeWithSharedPrefixPagedKVCacheWrapper(batch.workspace)
        wrapper.begin_forward(indptr[1:], indices, last[1:], *SIZES, PAGE)
        out = wrapper.forward(batch.q, *shared, batch.caches)
    else:
        wrapper = flashinfer.BatchPrefillWithSharedPrefixPagedKVCacheWrapper(batch.workspace)
        wrapper.begin_forward(starts, indptr[1:], indices, last[1:], *SIZES, PAGE)
        out = wrapper.forward(batch.q, *shared, batch.caches, causal=True)
    assert_near([out], [torch.cat(expected)])


@pytest.mark.parametrize("masks_within", [False, True])
def test_blocks_of_one_size(device, masks_within):
    batch, shown = Batch(device, (14,), (40,)), normal(4, 5, device=device) > 0
    shown[1] = False
    within = (normal(4, 5, 4, 8, device=device) > 0) | (not masks_within)
    lists = offsets(shown.sum(1).tolist(), device), shown.nonzero()[:, 1]
    wrapper = flashinfer.BlockSparseAttentionWrapper(batch.workspace)
    mask = within[shown] if masks_within else None
    wrapper.plan(*lists, 14, 40, 4, 8, *SIZES, mask)
    dense = (within & shown[..., None, None]).transpose(1, 2).reshape(16, 40)[:14]
    assert_near(wrapper.run(batch.q, *batch.own(0), return_lse=True), batch.expected([dense]))


def test_blocks_of_any_sizes(device):
    batch, shown = Batch(device, (14,), (40,)), normal(2, 2, 3, device=device) > -0.3
    heights, widths = (
        integers([[4, 10], [13, 1]], device),
        integers([[1, 9, 30], [20, 15, 5]], device),
    )
    wrapper = flashinfer.VariableBlockSparseAttentionWrapper(batch.workspace)
    wrapper.plan(shown, heights, widths, *SIZES)
    out, lse = wrapper.run(*(x.transpose(0, 1) for x in (batch.q, *batch.own(0))), return_lse=True)
    for head, group in enumerate([slice(0, 3), slice(3, 6)]):
        dense = shown[head].repeat_interleave(heights[head], 0).repeat_interleave(widths[head], 1)
        expected = (x[:, group].transpose(0, 1) for x in batch.expected([dense]))
        assert_near((out[group], lse[group]), expected)


def test_they_compile_whole():
    batch, one = Batch("cpu"), Batch("cpu", queries=(1, 1, 1))
    picks = torch.randint(300, (80, 1, 8), dtype=torch.int32)
    planned = batch.ragged(), batch.paged(causal=True), one.decode()

    def everything(q, k, v):
        state = flashinfer.single_prefill_with_kv_cache(q, k, v, causal=True, return_lse=True)
        return [
            *flashinfer.merge_state(*state, *state),
            *flash_mla.flash_mla_sparse_fwd(q, k[:, :1], picks, 0.1, 32),
            flashinfer.single_decode_with_kv_cache(q[0], k, v),
            *(wrapper.run_return_lse(*inputs)[0] for wrapper, inputs in planned),
        ]

    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    assert_same_bits(compiled(batch.q, *batch.own(0)), everything(batch.q, *batch.own(0)))
