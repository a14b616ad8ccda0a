"""Merging results over disjoint keys."""

import math
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import kiln
from support import Guarded, assert_same_bits, draw


@pytest.mark.parametrize("form", ["list", "stacked", "packed"])
@pytest.mark.parametrize("cuts", [[200], [1, 199], [50, 0, 20, 100, 30]], ids=str)
def test_parts_give_the_whole(device, cuts, form):
    q, k, v = draw(device, 9, 200, head_dim=40, dtype=torch.float16)
    expected = kiln.attention(q, k, v, return_lse=True)
    pieces = zip(k.split(cuts, dim=1), v.split(cuts, dim=1), strict=True)
    parts = [kiln.attention(q, *piece, return_lse=True) for piece in pieces]
    if form == "packed":
        parts, expected = [(out[1], lse[1]) for out, lse in parts], [x[1] for x in expected]
    outs, lses = zip(*parts, strict=True)
    out, lse = kiln.merge(*(map(torch.stack, (outs, lses)) if form == "stacked" else (outs, lses)))
    torch.testing.assert_close(out, expected[0], atol=1e-3, rtol=2e-3)
    torch.testing.assert_close(lse, expected[1])


def test_an_empty_part_counts_for_nothing_whatever_it_holds(device):
    outs = torch.tensor([[math.nan, math.nan, 1], [math.nan, 2, 5]], device=device)
    lses = torch.tensor([[-math.inf, math.inf, 1], [-math.inf, -1e30, 1]], device=device)
    out, lse = kiln.merge(outs[..., None, None], lses[:, None], base_2=True)
    torch.testing.assert_close(out.flatten().cpu(), torch.tensor([0.0, 2, 3]))
    torch.testing.assert_close(lse.flatten().cpu(), torch.tensor([-math.inf, -1e30, 2]))


@pytest.mark.parametrize("mode", [nullcontext, partial(FlopCounterMode, display=False)])
def test_the_output_goes_where_it_is_told(device, mode):
    outs, lses = torch.randn(2, 5, 3, 40, device=device), torch.randn(2, 3, 5, device=device)
    out = Guarded((5, 3, 40), outs.dtype, device)
    with mode():
        returned, lse = kiln.merge(outs, lses, out=out.tensor)
        with pytest.raises(ValueError, match=r"^out: expected"):
            kiln.merge(outs, lses, out=out.tensor[1:])
    assert returned is out.tensor
    assert_same_bits((out.result(), lse), kiln.merge(outs, lses))


def test_refusals():
    out, lse = torch.zeros(5, 2, 8), torch.zeros(2, 5)
    with pytest.raises(ValueError, match=r"^lses: expected the shape \(parts, heads, queries\)"):
        kiln.merge([out, out], [lse.T, lse.T])
    with pytest.raises(ValueError, match=r"^outs: the parts differ"):
        kiln.merge([out, out[1:]], [lse, lse])
