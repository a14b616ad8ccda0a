"""A schedule changes speed and rounding, never meaning: sizes and keys that no table ships."""

import math

import pytest
import torch

import kiln
from oracle import assert_accurate
from support import ROOT, Guarded, assert_holds, draw, library_file, load, whole


def rings(depth, *views):
    return {"rings": dict.fromkeys(views, depth)}


def attend(q, k, v, causal, **choices):
    batch, queries, heads, head_dim = q.shape
    kernel = kiln.load(
        library_file("attention_forward.tile"),
        T="f16" if q.dtype == torch.float16 else "bf16",
        HEAD_DIM=head_dim,
        visible=["causal"] if causal else [],
        **choices,
    )
    out = Guarded(q.shape, q.dtype, q.device)
    lse = Guarded((batch, heads, queries), torch.float32, q.device)
    status = torch.zeros(8, dtype=torch.int32, device=q.device)
    kernel(q, k, v, out.tensor, lse.tensor, status, head_dim**-0.5)
    return out.result(), lse.result()


@pytest.mark.parametrize(
    ("head_dim", "block_q", "block_k", "schedule"),
    [
        (16, 64, 16, {}),  # One warpgroup, and the 32-byte swizzle.
        (80, 128, 176, {"dot_stages": [0, 1], "turns": True}),
        (96, 192, 48, {"dot_stages": [0, 1], **rings(3, "q", "k", "v")}),  # The 64-byte swizzle.
        (32, 256, 64, {"dot_stages": [0, 1], "strided_tickets": True}),  # Two strips a warp.
        (64, 256, 64, {"warpgroups": 4, "dot_stages": [0, 1], "turns": True}),
        (64, 128, 64, {"dot_stages": [0, 1], "turns": True, **rings(1, "q", "k", "v")}),
        (64, 128, 64, {"dot_stages": [1, 0]}),
        (128, 64, 64, {"split_columns": True}),
        (128, 64, 48, {"dot_stages": [0, 1], "late_warpgroups": 2}),
        (64, 64, 64, {"dot_stages": [0, 1], "late_warpgroups": 1, "late_registers": 96}),
        (128, 64, 128, {"ticket_lead": 0, "read_once": ["k", "v"]}),
        (64, 128, 64, {"ticket_lead": 0, "dot_stages": [0, 1], **rings(1, "q", "k", "v")}),
        (128, 128, 128, {"dot_stages": [0, 1], "head_start": 7, "ticket_lead": 256}),
        (64, 128, 32, {"dot_stages": [0, 1], "head_start": 256, "in_registers": ["q"]}),
        (256, 128, 80, rings(2, "k", "v")),  # No room left to stage the output.
    ],
)
def test_attention(device, causal, head_dim, block_q, block_k, schedule):
    inputs = draw(device, 601, 333, batch=41 if device == "cuda" else 1, head_dim=head_dim)
    sizes = {"BLOCK_Q": block_q, "BLOCK_K": block_k, "SECTION_BYTES": 1 << 20}
    if schedule.keys() & {"split_columns", "late_warpgroups"}:
        sizes["SPECULATE"] = False  # It reduces rows, and rescales, inside a row-wise branch.
    results = attend(*inputs, causal, schedule=schedule, **sizes)
    assert_accurate(*results, *inputs, causal=causal)


@pytest.mark.parametrize(
    ("block_q", "block_k", "schedule"),
    [
        (192, 128, {"dot_stages": [0, 1], "turns": True}),
        (192, 16, {"dot_stages": [0, 1], "turns": True, **rings(1, "q", "k", "v")}),
        (256, 32, {"turns": True}),
        (128, 64, {}),
        (64, 128, {"split_columns": True}),  # Its warpgroups meet, so none skips.
    ],
)
def test_warpgroups_that_skip_blocks_give_the_same_bits(device, causal, block_q, block_k, schedule):
    head_dim = 128 if "split_columns" in schedule else 64
    inputs = draw(device, 401, 333, batch=41 if device == "cuda" else 1, head_dim=head_dim)
    sizes = {"BLOCK_Q": block_q, "BLOCK_K": block_k, "SPECULATE": False}
    skipping, plain = (
        attend(*inputs, causal, schedule=schedule, SKIP_ROWS=skips, **sizes)
        for skips in (True, False)
    )
    assert all(map(torch.equal, skipping, plain))


@pytest.mark.parametrize("rise", [0, 4, 12, 30, 50, 200, -200, 1000])
def test_a_speculative_softmax_whose_scores_rise(device, dtype, causal, rise):
    """By so much with every 128 keys, from the last: within each limit, past it, and past f32."""
    q, k, v = draw(device, 601, 500, batch=1, dtype=dtype)
    q[..., 0] = 8
    k[..., 0] = rise * (3 - torch.arange(500, device=device) // 128)[:, None]
    assert_accurate(*attend(q, k, v, causal, SPECULATE=True), q, k, v, causal=causal)


@pytest.mark.parametrize("key", [1e5, -1e5])
def test_a_speculative_softmax_of_huge_scores(device, key):
    q, k, v = draw(device, 5, 300, batch=1, dtype=torch.bfloat16)
    out, _ = attend(q.fill_(1e5), k.fill_(key), v.fill_(3), False, SPECULATE=True)
    assert (out == 3).all()


def test_a_speculative_softmax_keeps_small_weights_across_a_leap(device):
    q, k, v = (x.zero_() for x in draw(device, 5, 1024, batch=1, dtype=torch.bfloat16))
    q[..., 0], k[:, 512, :, 0], k[:, 0, :, 0], v[:, 512] = 8, 40, 100, 1
    out, _ = attend(q, k, v, False, SPECULATE=True)
    torch.testing.assert_close(out, torch.full_like(out, math.exp(-60)), rtol=2**-7, atol=0)


def test_a_row_that_is_weighed_again_leaves_its_neighbours_bits(device, dtype):
    q, k, v = draw(device, 128, 500, batch=1, dtype=dtype)
    before, _ = attend(q, k, v, False, SPECULATE=True)
    q[:, ::2] *= 300
    after, lse = attend(q, k, v, False, SPECULATE=True)
    assert_accurate(after, lse, q, k, v)
    assert torch.equal(after[:, 1::2], before[:, 1::2])


@pytest.mark.parametrize(
    ("blocks", "schedule"),
    [
        ((64, 16, 16), {}),
        ((64, 128, 32), {"split_columns": True}),
        ((256, 96, 32), {"turns": True}),
        ((192, 80, 48), {"dot_stages": [1], **rings(5, "a", "b")}),
    ],
)
def test_matmul(device, blocks, schedule):
    sizes = dict(zip(["BLOCK_M", "BLOCK_N", "BLOCK_K"], blocks, strict=True))
    m, n, k = (3001, 2003, 515) if device == "cuda" else (301, 203, 115)
    a, b = (whole(*shape, device=device, dtype=torch.bfloat16) for shape in [(m, k), (k, n)])
    c = Guarded((m, n), torch.bfloat16, device)
    kiln.load(ROOT / "examples" / "matmul.tile", schedule=schedule, **sizes)(a, b, c.tensor)
    assert_holds(c, a.double() @ b.double())


@pytest.mark.parametrize("stages", [[0, 0, 1, 1], [0, 1, 0, 0], [0, 0, 0, 1]])
@pytest.mark.parametrize("depth", [1, 2])
def test_slots_and_shared_tiles_across_a_rotation(device, stages, depth):
    shapes = (700, 64), (300, 64), (700, 128)
    q, k, do = (whole(*shape, device=device, dtype=torch.bfloat16) for shape in shapes)
    dq, dk, dv = (Guarded(shape, torch.float32, device) for shape in [q.shape, k.shape, (128, 300)])
    schedule = {"dot_stages": stages, "turns": True, **rings(depth, "q", "do")}
    load("backward", schedule=schedule)(q, k, do, dq.tensor.zero_(), dk.tensor, dv.tensor)

    s = q.double() @ k.double().T
    assert_holds(dq, s @ k.double())
    assert_holds(dk, s.T @ q.double())
    assert_holds(dv, do.double().T @ s)
