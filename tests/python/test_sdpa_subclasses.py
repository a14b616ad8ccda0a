"""Kiln's SDPA on jagged tensors and on DTensors."""

import pytest
import torch
import torch.distributed as dist
from torch.distributed.tensor import DTensor, Shard, init_device_mesh
from torch.nn.functional import scaled_dot_product_attention
from torch.testing._internal.distributed.fake_pg import FakeStore

import kiln
from support import learned


def test_jagged(device, causal):
    values, lengths = learned(*torch.randn(3, 50, 2, 32, device=device)), [7, 43]
    bounds = torch.tensor([0, 7, 50], device=device)
    nested = [torch.nested.nested_tensor_from_jagged(x, bounds).transpose(1, 2) for x in values]
    out = kiln.scaled_dot_product_attention(*nested, is_causal=causal)
    assert out.shape == nested[0].shape
    found = out.transpose(1, 2).values()
    each = zip(*(x.transpose(0, 1).split(lengths, 1) for x in values), strict=True)
    wanted = torch.cat([scaled_dot_product_attention(*x, is_causal=causal) for x in each], 1)
    wanted = wanted.transpose(0, 1)
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(
        *(torch.autograd.grad(y, values, values[0]) for y in (found, wanted))
    )


@pytest.fixture
def mesh():
    """This process is the first of two ranks, which never need to talk."""
    dist.init_process_group("fake", store=FakeStore(), rank=0, world_size=2)
    yield init_device_mesh("cpu", (2,))
    dist.destroy_process_group()


@pytest.mark.parametrize("axis", [0, 1])
def test_shards(mesh, axis):
    own, mask = learned(*torch.randn(3, 2, 2, 20, 32)), torch.rand(20, 20) < 0.9
    out = kiln.scaled_dot_product_attention(
        *(DTensor.from_local(x, mesh, [Shard(axis)]) for x in own), mask
    )
    assert (out.placements, out.shape[axis]) == ((Shard(axis),), 4)
    both = out.to_local(), scaled_dot_product_attention(*own, mask)
    torch.testing.assert_close(*both)
    torch.testing.assert_close(*(torch.autograd.grad(y, own, own[0]) for y in both))


def test_what_would_need_other_ranks_is_refused(mesh):
    by_head, by_token = (
        DTensor.from_local(torch.randn(2, 2, 20, 32), mesh, [Shard(i)]) for i in (1, 2)
    )
    with pytest.raises(ValueError, match="sharded by batch or by head"):
        kiln.scaled_dot_product_attention(by_token, by_token, by_token)
    with pytest.raises(ValueError, match=r"^attn_mask learns or varies along axis 1"):
        kiln.scaled_dot_product_attention(by_head, by_head, by_head, torch.zeros(4, 20, 20))
