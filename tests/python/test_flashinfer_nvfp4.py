"""FlashInfer's caches of NVFP4 give the bits of a 16-bit cache with the same numbers."""

import pytest
import torch

from kiln.compat import flashinfer
from support import E4M3, assert_same_bits, reported
from test_flashinfer import HEADS, KV_HEADS, PAGE, VARIANTS, WIDTH, Batch

MAGNITUDES = [0, 0.5, 1, 1.5, 2, 3, 4, 6]


def in_nvfp4(like):
    """(random codes, their scales, the numbers that they stand for), shaped after `like`."""
    if not isinstance(like, torch.Tensor):
        return tuple(zip(*map(in_nvfp4, like), strict=True))
    codes = torch.randint(16, like.shape, device=like.device)
    scales = (torch.rand(*like.shape[:-1], like.shape[-1] // 16, device=like.device) / 2).to(E4M3)
    numbers = torch.tensor(MAGNITUDES, device=like.device)[codes % 8] * (1 - codes // 8 * 2)
    numbers *= scales.float().repeat_interleave(16, dim=-1)
    packed = codes[..., ::2] + 16 * codes[..., 1::2]
    return packed.to(torch.uint8), scales, numbers.to(like.dtype)


@pytest.mark.parametrize(
    ("kind", "kv_layout", "variant"),
    [("paged", "NHD", "rope"), ("paged", "HND", "plain"), ("decode", "HND", "plain")],
)
def test_pages(device, kind, kv_layout, variant):
    batch = Batch(device, queries=(1, 1, 1)) if kind == "decode" else Batch(device)
    plain, (q, cache) = getattr(batch, kind)(kv_layout, **VARIANTS[variant])
    wrapper, _ = getattr(batch, kind)(kv_layout, **VARIANTS[variant], kv_data_type=torch.uint8)
    packed, scales, numbers = in_nvfp4(cache)
    assert_same_bits(
        wrapper.run(q, packed, kv_cache_sf=scales, k_scale=0.5, v_scale=2.0),
        plain.run(q, numbers, k_scale=0.5, v_scale=2.0),
    )


def test_tokens_in_no_pages(device):
    batch = Batch(device)
    plain, (q, *kv) = batch.ragged("HND")
    wrapper, _ = batch.ragged("HND", kv_data_type=torch.uint8)
    packed, scales, numbers = in_nvfp4(kv)
    scales = [x.view(torch.uint8) for x in scales]
    assert_same_bits(wrapper.run(q, *packed, kv_cache_sf=scales), plain.run(q, *numbers))

    q, single = q.bfloat16(), flashinfer.single_prefill_with_kv_cache
    assert_same_bits(
        single(q, *packed, kv_layout="HND", kv_cache_sf=scales),
        single(q, *(x.bfloat16() for x in numbers), kv_layout="HND"),
    )


def test_refusals():
    batch = Batch("cpu")
    wrapper, (q, cache) = batch.paged(kv_data_type=torch.uint8)
    packed, scales, _ = in_nvfp4(cache)
    with pytest.raises(ValueError, match=r"^kv_cache_sf is required"):
        wrapper.run(q, packed)
    with pytest.raises(ValueError, match=r"^kv_cache_sf: expected e4m3 .* for v"):
        wrapper.run(q, packed, kv_cache_sf=(scales[0], scales[1][..., 1:]))
    with pytest.raises(ValueError, match=r"^k: with kv_cache_sf it must be uint8"):
        batch.paged()[0].run(q, cache, kv_cache_sf=scales)

    other = flashinfer.BatchPrefillWithPagedKVCacheWrapper(batch.workspace, backend="trtllm-gen")
    other.plan(batch.qo_indptr, *batch.pages, HEADS, KV_HEADS, WIDTH, PAGE, kv_data_type="uint8")
    with pytest.raises(NotImplementedError, match="in trtllm-gen's order"):
        other.run(q, packed, kv_cache_sf=scales)


def test_a_copy_of_the_pages_does_not_hide_a_bad_id(device):
    batch = Batch(device)
    indptr, indices, _ = batch.pages
    indices[indptr[1]] = len(batch.caches[0])
    wrapper, (q, cache) = batch.paged(kv_data_type=torch.uint8)
    packed, scales, _ = in_nvfp4(cache)
    with reported("page_indices", device):
        wrapper.run(q, packed, kv_cache_sf=scales)
    with reported("page_indices", device):
        batch.paged(**VARIANTS["rope"])[0].run(q, cache)


def test_it_compiles_whole():
    wrapper, (q, cache) = Batch("cpu").paged(kv_data_type=torch.uint8)
    packed, scales, _ = in_nvfp4(cache)
    compiled = torch.compile(wrapper.run, fullgraph=True, backend="aot_eager")
    assert_same_bits(
        compiled(q, packed, kv_cache_sf=scales), wrapper.run(q, packed, kv_cache_sf=scales)
    )
