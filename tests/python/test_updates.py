"""Kernels that load from a view and then store to it."""

import pytest
import torch

import kiln
import kiln.language as kl
from kiln.language import T, View, const, f32
from support import whole


@kiln.jit
def centre(x: View[T, 2], T: const = f32):
    """Takes its sum from each row, in two walks."""
    for ticket in kl.tickets(kl.cdiv(x.shape[0], 128)):
        total = kl.zeros(128, f32)
        for start in range(0, x.shape[1], 32):
            total = total + kl.sum(kl.load(x, (ticket * 128, start), (128, 32)).to(f32), axis=1)
        for start in range(0, x.shape[1], 32):
            at = ticket * 128, start
            kl.store(x, at, (kl.load(x, at, (128, 32)) - total[:, None]).to(T))


@kiln.jit
def exchange(x: View[T, 2], y: View[T, 2], T: const = f32):
    """x is overwritten before the dot that takes it."""
    for ticket in kl.tickets(x.shape[0] // 128):
        at, shape = (ticket * 128, 0), (128, 128)
        left, right = kl.load(x, at, shape), kl.load(y, at, shape)
        kl.store(x, at, right.T)
        kl.store(y, at, kl.dot(left, right).to(T))


@kiln.jit
def reverse(x: View[kl.i32, 1]):
    """Each thread stores what another has loaded."""
    for ticket in kl.tickets(x.shape[0] // 256):
        places = ticket * 256 + kl.arange(256)
        kl.store(x[places], kl.load(x[ticket * 512 + 255 - places]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_in_a_loop(device, dtype):
    x = whole(300, 104, device=device, dtype=dtype, limit=3)
    expected = x - x.sum(1, keepdim=True)
    centre.specialize(T=dtype)(x)
    assert torch.equal(x, expected)


def test_a_dot_takes_what_was_there_before_a_store(device):
    x, y = (whole(384, 128, device=device, dtype=torch.float16, limit=3) for _ in "xy")
    left, right = (each.view(3, 128, 128).float() for each in (x, y))
    exchange.specialize(T=torch.float16)(x, y)
    assert torch.equal(y.view_as(left).float(), left @ right)
    assert torch.equal(x.view_as(left).float(), right.mT)


def test_threads_wait_for_each_others_loads(device):
    x = torch.arange(1024, dtype=torch.int32, device=device)
    expected = x.view(4, 256).flip(1).flatten()
    reverse(x)
    assert torch.equal(x, expected)


def test_under_torch_compile():
    def twice(x):
        reverse(x)
        y = x + 1
        reverse(y)
        return y

    x = torch.arange(256, dtype=torch.int32)
    y = torch.compile(twice, fullgraph=True, backend="aot_eager")(x)
    assert (x.tolist(), y.tolist()) == ([*range(255, -1, -1)], [*range(1, 257)])


def test_an_updated_tensor_overlaps_nothing():
    x = torch.zeros(128, 128, dtype=torch.float16)
    with pytest.raises(ValueError, match=r"^x: the kernel writes it, so it must not overlap y"):
        exchange.specialize(T=torch.float16)(x, x)
    with pytest.raises(ValueError, match=r"^x: the kernel updates it, so its elements must not"):
        centre(torch.zeros(8).expand(4, 8))
