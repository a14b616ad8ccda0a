"""Ring attention, on Gloo over loopback. torchrun runs this file as each rank."""

import os
import weakref
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import kiln
from examples import variants
from kiln import distributed
from kiln.distributed import gather, ring_attention, shard
from support import ROOT, assert_same_bits, differentiate, draw, learned, torchrun


@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_equal_one(ranks):
    assert torchrun(ranks, __file__).count("agrees") == ranks


def test_the_example():
    assert float(torchrun(2, ROOT / "examples" / "ring.py").split()[-1]) < 0.02


def compare(tokens, **options):
    q, k, v = draw("cpu", tokens, tokens, dtype=torch.float32, head_dim=32)
    incoming = torch.randn_like(q)
    out, _, gradients = differentiate(q, k, v, incoming, **options)
    shares = learned(shard(q), shard(k), shard(v))
    share = ring_attention(*shares, **options)
    found = share, *torch.autograd.grad(share, shares, shard(incoming))
    torch.testing.assert_close(
        [*map(gather, found)], [out, *gradients.values()], rtol=1e-5, atol=1e-5
    )


def check_far_positions():
    """Among four ranks, the product fits 32 bits within a share, and not across the sequence."""
    shares = [*map(shard, draw("cpu", 3600, 3600, batch=1, heads=(1, 1), head_dim=32))]
    out = ring_attention(*shares, mask_mod=lambda b, h, q, kv: (q - kv) * (q - kv) * 250 >= 0)
    torch.testing.assert_close(out, ring_attention(*shares), rtol=0.01, atol=1e-3)


def check_memory_and_balance():
    """Beside its own share, a rank holds half a share in use and half a share in flight."""
    q, k, v = map(shard, draw("cpu", 256, 256))
    held, peaks, pairs = weakref.WeakSet(), [], []
    pass_on = distributed._Ring.pass_on

    def watched(ring, sent, received):
        held.update(x.untyped_storage() for x in sent + received)
        peaks.append(sum(x.nbytes() for x in held))
        return pass_on(ring, sent, received)

    def counted(q, k, v, **options):
        pairs.append(q.shape[1] * k.shape[1])
        return kiln.attention(q, k, v, **options)

    with (
        mock.patch.object(distributed._Ring, "pass_on", watched),
        mock.patch.object(distributed, "attention", counted),
    ):
        ring_attention(q, k, v, causal=True)
    assert max(peaks) == k.nbytes + v.nbytes
    work = [None] * dist.get_world_size()
    dist.all_gather_object(work, sum(pairs))
    assert len(set(work)) == 1


def main():
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    compare(8, causal=True)
    compare(200)
    compare(200, causal=True, window=(60, 0), alibi_slopes=torch.rand(4) / 8)
    compare(200, **variants.documents((torch.rand(2, 200) < 0.03).cumsum(1)))
    wide = learned(*map(shard, draw("cpu", 64, 64, dtype=torch.float32)))
    with torch.autocast("cpu", torch.bfloat16):
        out = ring_attention(*wide)
    narrow = ring_attention(*(x.bfloat16() for x in wide))
    assert_same_bits(*((x, *torch.autograd.grad(x.sum(), wide)) for x in (out, narrow)))
    check_far_positions()
    check_memory_and_balance()
    with pytest.raises(ValueError, match="dropout: ring attention does not take it"):
        ring_attention(*draw("cpu", 4, 4), dropout=0.1)
    os.write(1, b"agrees\n")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
