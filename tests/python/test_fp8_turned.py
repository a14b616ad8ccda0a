"""Long calls in fp8, which transpose their values once, before the kernel that attends."""

import pytest
import torch

import kiln
from oracle import Fp8Oracle
from support import E4M3, constants_of, dirty_workspaces, normal, offsets, relative_error


@pytest.fixture(autouse=True)
def _dirty(monkeypatch):
    """0xFF is NaN in e4m3, so a part of the copy that is read but not written shows."""
    dirty_workspaces(monkeypatch)


def draw(device, queries, keys, head_dim):
    kv_heads = 2 if device == "cuda" else 1
    shapes = (*queries, 4 * kv_heads), (*keys, kv_heads), (*keys, kv_heads)
    return [normal(*shape, head_dim, device=device) for shape in shapes]


def is_turned(*inputs, **options):
    return constants_of(*inputs, **options)["turned"] == "TurnedValues"


WIDER = [pytest.param("cuda", size, marks=pytest.mark.gpu) for size in (64, 128, 160, 256)]


@pytest.mark.parametrize(("device", "head_dim"), [("cpu", 32), *WIDER])
@pytest.mark.parametrize("return_lse", [False, True], ids=["codes", "exact weights"])
def test_dense(device, head_dim, return_lse):
    batch = 2 if device == "cuda" else 1
    inputs = [x.to(E4M3) for x in draw(device, (batch, 1030), (batch, 1100), head_dim)]
    assert is_turned(*inputs)
    found = kiln.attention(*inputs, return_lse=return_lse)
    out = found[0] if return_lse else found
    Fp8Oracle(*(x.bfloat16() for x in inputs)).check_out(out)


@pytest.mark.gpu
def test_packed_and_quantised(causal):
    lengths = [5000, 0, 77, 3333, 128, 4000]
    inputs = draw("cuda", [sum(lengths) + 9], [sum(lengths) + 9], 128)
    packing = offsets(lengths, "cuda", start=4)
    options = {"cu_seqlens_q": packing, "cu_seqlens_k": packing, "causal": causal}
    wanted = kiln.attention(*inputs, **options)
    for x in inputs:
        x[:4], x[-5:] = torch.nan, torch.nan
    assert is_turned(*inputs, **options, precision="fp8")
    assert relative_error(kiln.attention(*inputs, **options, precision="fp8"), wanted) < 0.065
