"""A mod that reads the query's position must be told where the queries stand, if that matters."""

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask

import kiln
from support import assert_same_bits, draw, draw_packed, in_pages, integers


def causal_mod(b, h, q, kv):
    return kv <= q


def test_unequal_lengths_need_top_left(device):
    of_query = torch.tensor([0] * 20 + [1] * 12, device=device)
    of_key = torch.tensor([0] * 16 + [1] * 48, device=device)
    q, k, v = draw(device, 32, 64, batch=1, heads=(1, 1))
    options = {"mask_mod": lambda b, h, q, kv: of_query[q] == of_key[kv]}
    with pytest.raises(ValueError, match=r"mask_mod reads the query's position.*top_left=True"):
        kiln.attention(q, k, v, **options)
    _, lse = kiln.attention(q * 0, k, v, return_lse=True, top_left=True, **options)
    assert lse.exp().round().sum() == 896


def test_what_leaves_the_choice_open():
    dense, square = draw("cpu", 1, 9), draw("cpu", 9, 9)
    packed, layout = draw_packed("cpu", [2, 3], [4, 3])
    for inputs, options in [
        (dense, {}),
        (dense, {"causal": False, "top_left": None, "query_offset": 8, "window": (-1, None)}),
        (square, {"seqused_k": integers([4, 9], "cpu")}),
        (packed, layout),
    ]:
        with pytest.raises(ValueError, match=r"score_mod reads .* top_left=False"):
            kiln.attention(*inputs, score_mod=lambda s, b, h, q, kv: s + q * kv, **options)


def test_what_settles_it():
    q, k, v = draw("cpu", 3, 40)
    pages, paged = in_pages([k, v], [40, 21], 16)
    packed, layout = draw_packed("cpu", [2, 30], [2, 30])
    for inputs, options in [
        ((q, k, v), {"top_left": False}),
        ((q, k, v), {"causal": True}),
        ((q, k, v), {"window": (5, None)}),
        ((q, k, v), {"seqused_k": integers([40, 21], "cpu")}),
        ((q, *pages), paged),
        (packed, layout),
    ]:
        found = kiln.attention(*inputs, mask_mod=causal_mod, **options)
        assert_same_bits(found, kiln.attention(*inputs, **options | {"causal": True}))


def test_a_mod_that_ignores_the_query_needs_no_choice():
    q, k, v = draw("cpu", 3, 40)
    found = kiln.attention(q, k, v, mask_mod=lambda b, h, q, kv: kv < 20)
    assert_same_bits(found, kiln.attention(q, k[:, :20], v[:, :20]))


@pytest.mark.parametrize("size", [128, 64])
def test_a_block_mask_cannot_be_moved(size):
    mask = create_block_mask(causal_mod, None, None, 256, 512, "cpu", BLOCK_SIZE=size)
    for name, value in ("query_offset", 256), ("key_offset", -1), ("top_left", False):
        with pytest.raises(ValueError, match=f"{name}.* and a BlockMask exclude each other"):
            kiln.attention(*draw("cpu", 256, 512), block_mask=mask, **{name: value})
