"""Sizes at which 16-bit counts and 32-bit offsets overflow. Large tensors are barely touched."""

import pytest
import torch

import kiln
from oracle import assert_accurate
from support import (
    assert_same_bits,
    check_gradients,
    differentiate,
    draw,
    draw_packed,
    guarded_attention,
    integers,
    offsets,
)

pytestmark = pytest.mark.xdist_group("gigabytes")  # One at a time.

every_axis = pytest.mark.parametrize("axis", [0, 1, 2], ids=["batch", "token", "head"])


def spread(tensors, axis):
    """Copies of (3, 3, 3, width) tensors, with a stride of 2**30 on one axis."""
    first = tensors[0]
    memory = first.new_empty(2**31 + len(tensors) * first.numel())
    strides = list(first.stride())
    strides[axis] = 2**30
    starts = range(0, len(tensors) * first.numel(), first.numel())
    return [
        memory.as_strided(x.shape, strides, start).copy_(x)
        for x, start in zip(tensors, starts, strict=True)
    ]


@pytest.mark.parametrize(("batch", "heads"), [(70_000, 1), (1, 70_000)])
def test_more_work_than_a_grid_axis_holds(device, batch, heads):
    q, k, v = draw(device, 1, 1, batch=batch, heads=(heads, heads))
    assert torch.equal(guarded_attention(q, k, v)[0], v)


def test_more_packed_sequences_than_a_grid_axis_holds(device):
    (q, k, v), layout = draw_packed(device, [1] * 70_000, [1] * 70_000, heads=(1, 1))
    assert torch.equal(guarded_attention(q, k, v, **layout)[0], v)


@every_axis
def test_offsets_past_32_bits(device, axis):
    q, k, v = draw(device, 3, 3, batch=3, heads=(3, 3))
    *inputs, out = spread([q, k, v, torch.zeros_like(q)], axis)
    assert_same_bits(kiln.attention(*inputs, out=out), kiln.attention(q, k, v))


@every_axis
def test_gradients_past_32_bits(device, axis):
    q, k, v = draw(device, 3, 3, batch=3, heads=(3, 3))
    out_gradient = torch.randn_like(q)
    out, lse = kiln.attention(q, k, v, return_lse=True)
    expected = kiln.attention_backward(out_gradient, q, k, v, out, lse)[:3]
    *given, dq, dk, dv = spread([out_gradient, q, k, v, out, q, q, q], axis)
    kiln.attention_backward(*given, lse, q_gradient=dq, k_gradient=dk, v_gradient=dv)
    assert_same_bits((dq, dk, dv), expected)


def test_packed_keys_past_32_bits(device):
    (q, k, v), layout = draw_packed(device, [5, 70], [130, 9])
    start = 2**31 // (4 * 64)
    far_k, far_v = k.new_empty(start + len(k), 2, 2, 64).unbind(1)
    far_k[start:], far_v[start:] = k, v
    far_layout = layout | {"cu_seqlens_k": offsets([130, 9], device, start)}
    expected = kiln.attention(q, k, v, **layout)
    assert_same_bits(kiln.attention(q, far_k, far_v, **far_layout), expected)


@pytest.mark.parametrize("page_size", [16, 256])
def test_pages_past_32_bits(device, page_size):
    """Each page takes 32 KiB, so 70,000 pass 2**31 bytes, and 140,000 as many elements."""
    q, k, v = draw(device, 3, page_size, batch=3, heads=(4, 1))
    q, ids = q[:1], [70_000, 0, 140_000]
    memory = k.new_empty(140_004, 2**14)
    far_k, far_v = (memory[i:, : page_size * 64].unflatten(1, k.shape[1:]) for i in (0, 1))
    far_k[ids], far_v[ids] = k, v
    options = {"seqused_k": integers([3 * page_size], device), "causal": True, "window": (999, 0)}
    expected = kiln.attention(q, k, v, block_table=integers([[0, 1, 2]], device), **options)
    out = kiln.attention(
        q, far_k[:140_001], far_v[:140_001], block_table=integers([ids], device), **options
    )
    assert_same_bits(out, expected)


def test_last_rows_of_a_bias_past_32_bits(device):
    length, rows, keys = 70_000, slice(-100, None), slice(-150, None)
    q, k, v = draw(device, length, length, batch=1, heads=(1, 1))
    # Rows overlap, to save memory, but the window gives each a place of its own.
    bias = torch.empty_strided((length, length), (2**15, 1), dtype=q.dtype, device=device)
    corner = bias[rows, keys].normal_()
    out, lse = kiln.attention(q, k, v, bias=bias, window=(50, 0), return_lse=True)
    inputs = q[:, rows], k[:, keys], v[:, keys]
    assert_accurate(out[:, rows], lse[..., rows], *inputs, bias=corner, window=(50, 0))


@pytest.mark.parametrize(
    ("device", "batch", "heads"),
    [
        ("cpu", 20_000, 1),
        pytest.param("cuda", 20_000, 16, marks=pytest.mark.gpu),
        pytest.param("cuda", 70_000, 1, marks=pytest.mark.gpu),
        pytest.param("cuda", 1, 70_000, marks=pytest.mark.gpu),
    ],
)
def test_backward_equals_its_pieces(device, batch, heads):
    q, k, v = draw(device, 2, 2, batch=batch, heads=(heads, heads))
    tensors = q, k, v, torch.randn_like(q)
    *_, whole = differentiate(*tensors)
    for end in slice(30), slice(-30, None):
        piece = [x[end, :, end] for x in tensors]
        gradients = check_gradients(*piece)
        assert_same_bits({name: x[end, :, end] for name, x in whole.items()}, gradients)
    assert all(x.isfinite().all() for x in whole.values())
