"""A schedule changes speed and rounding, never meaning: sizes and keys that no table ships."""

import pytest
import torch

import kiln
from oracle import assert_accurate
from support import ROOT, Guarded, assert_holds, draw, load, whole


def rings(depth, *views):
    return {"rings": dict.fromkeys(views, depth)}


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
        (256, 128, 80, rings(2, "k", "v")),  # No room left to stage the output.
    ],
)
def test_attention(device, causal, head_dim, block_q, block_k, schedule):
    kernel = kiln.load(
        ROOT / "kernels_src" / "attention_forward.tile",
        schedule=schedule,
        HEAD_DIM=head_dim,
        BLOCK_Q=block_q,
        BLOCK_K=block_k,
        SECTION_BYTES=1 << 20,
        visible=["causal"] if causal else [],
    )
    batch = 41 if device == "cuda" else 1
    q, k, v = draw(device, 601, 333, batch=batch, head_dim=head_dim)
    out = Guarded(q.shape, q.dtype, device)
    lse = Guarded((batch, q.shape[2], q.shape[1]), torch.float32, device)
    status = torch.zeros(8, dtype=torch.int32, device=device)
    kernel(q, k, v, out.tensor, lse.tensor, status, head_dim**-0.5)
    assert_accurate(out.result(), lse.result(), q, k, v, causal=causal)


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
