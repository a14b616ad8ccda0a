"""FlashMLA's functions, against their definitions in float64."""

import torch

from kiln.compat import flash_mla
from support import E4M3, in_pages


def exact(q, keys, is_seen, sinks):
    """For (queries, heads, 576) on each query's own keys: out, the highest scores and the lse."""
    scores = (q.double() @ keys.double().mT / 24).where(is_seen[:, None], -torch.inf)
    lse = scores.logsumexp(-1)
    weights = (scores - lse.logaddexp(sinks.double())[..., None]).exp().nan_to_num()
    return weights @ keys[..., :512].double(), scores.amax(-1), lse.where(lse.isfinite(), torch.inf)


def assert_near(found, wanted):
    torch.testing.assert_close(found, wanted, atol=0.02, rtol=0.02, check_dtype=False)


def picks(device, *shape):
    """Some are out of range for 64 keys, and one list is cut to nothing."""
    indices = torch.randint(-1, 70, (*shape, 40), dtype=torch.int32, device=device)
    lengths = torch.tensor([40, 0, 17], dtype=torch.int32, device=device)
    is_listed = torch.arange(40, device=device) < lengths[:, None, None]
    return indices, lengths, (is_listed & (indices >= 0) & (indices < 64)).flatten(0, 1)


def test_sparse_prefill(device):
    q, kv = (torch.randn(*x, 576, device=device).bfloat16() for x in ((3, 8), (64, 1)))
    indices, lengths, is_seen = picks(device, 3, 1)
    sinks = torch.randn(8, device=device)
    found = flash_mla.flash_mla_sparse_fwd(q, kv, indices, 1 / 24, 512, sinks, lengths)
    assert_near(found, exact(q, kv[indices[:, 0] % 64, 0], is_seen, sinks))


def test_sparse_decode_on_the_cache_of_656_bytes(device):
    q, sinks = torch.randn(3, 2, 8, 576, device=device).bfloat16(), torch.randn(8, device=device)
    latent, scales = torch.randn(64, 512, device=device).to(E4M3), torch.rand(64, 4, device=device)
    rotary = torch.randn(64, 64, device=device).bfloat16()
    cache = torch.cat([x.view(torch.uint8) for x in (latent, scales, rotary)], 1).view(4, 16, 1, -1)
    indices, lengths, is_seen = picks(device, 3, 2)
    sparse = {"indices": indices, "topk_length": lengths, "attn_sink": sinks}
    out, lse = flash_mla.flash_mla_with_kvcache(
        q, cache, None, None, 512, *flash_mla.get_mla_metadata(), is_fp8_kvcache=True, **sparse
    )
    keys = torch.cat([latent.float() * scales.repeat_interleave(128, 1), rotary], 1)
    wanted = exact(q.flatten(0, 1), keys[indices.flatten(0, 1) % 64], is_seen, sinks)
    assert_near((out.flatten(0, 1), lse.mT.flatten(0, 1)), wanted[::2])


def test_dense_decode(device):
    q, k = (torch.randn(2, *x, 576, device=device).bfloat16() for x in ((1, 8), (48, 1)))
    (pages,), layout = in_pages([k], [48, 5], 16)
    out, lse = flash_mla.flash_mla_with_kvcache(q, pages, *layout.values(), 512, causal=True)
    is_seen = torch.arange(48, device=device) < layout["seqused_k"][:, None]
    wanted = exact(q[:, 0], k[:, :, 0], is_seen, torch.tensor(-torch.inf, device=device))
    assert_near((out[:, 0], lse[..., 0]), wanted[::2])
