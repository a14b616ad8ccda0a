"""Block masks: FlexAttention's own, and those that a plan builds."""

import pytest
import torch
from torch.nn.attention.flex_attention import BlockMask, create_block_mask

import kiln
from flex import check_against_flex
from kiln._mods.flex import LISTS_BY_KEY, LISTS_BY_QUERY
from support import (
    Guarded,
    assert_same_bits,
    differentiate,
    draw,
    draw_packed,
    integers,
    learned,
    library_file,
    oracle_for,
    reported,
    wait_and_check,
)


def scattered(device):
    """Each batch and head has hidden, partial and full blocks, in no order, in 500 x 700."""
    kinds = torch.randint(3, (2, 4, 4, 6), device=device)

    def mask_mod(b, h, q, kv):
        kind = kinds[b, h, q // 128, kv // 128]
        return (kind == 2) | ((kind == 1) & ((q + kv) % 3 == 0))

    return mask_mod


def listed(counts, indices):
    rows = zip(counts.flatten(), indices.flatten(0, 2).tolist(), strict=True)
    return [sorted(row[:n]) for n, row in rows]


@pytest.mark.parametrize("by_key", [False, True])
def test_built_lists_are_flexs(device, by_key):
    (q, k, _), theirs = draw(device, 640, 768), create_block_mask(causal, 1, 1, 640, 768, device)
    names = "q" if by_key else "kv"
    expected = [
        getattr(theirs, f"{kind}{names}_{part}")
        for kind in ("", "full_")
        for part in ("num_blocks", "indices")
    ]
    hooks = {"key_blocks": "None", "query_blocks": "BlockLists"} if by_key else {}
    source = library_file("block_mask.tile")
    lists = [torch.full_like(x, -7) for x in expected]
    kiln.load(source, visible=["causal"], place=["top_left"], **hooks)(q, k, 0, *lists)
    assert listed(*lists[:2]) == listed(*expected[:2])
    assert listed(*lists[2:]) == listed(*expected[2:])


def causal(b, h, q, kv):
    return kv <= q


@pytest.mark.parametrize("head_dim", [64, 128, 256])
def test_a_built_mask(device, head_dim):
    inputs, mask_mod = draw(device, 500, 700, head_dim=head_dim), scattered(device)
    check_against_flex(*inputs, lambda: {"mask_mod": mask_mod}, top_left=True)


@pytest.mark.parametrize("size", [128, 64, (256, 128)], ids=str)
def test_flexs_own(device, size):
    mask = create_block_mask(scattered(device), 2, 4, 500, 700, device, BLOCK_SIZE=size)
    check_against_flex(*draw(device, 500, 700), lambda: {"block_mask": mask})


def test_one_that_is_shared_by_all_heads_goes_with_other_options(device):
    q, k, v = draw(device, 300, 300, heads=(4, 4))
    tensors, options = (q, k, v, torch.randn_like(q)), {"softcap": 5.0, "window": (100, None)}
    mask = create_block_mask(causal, None, None, 300, 300, device)
    expected = differentiate(*tensors, causal=True, **options)
    for given in {"block_mask": mask}, {"mask_mod": causal, "block_mask": True}:
        found = differentiate(*tensors, **given, **options)
        torch.testing.assert_close(found, expected, rtol=0.02, atol=0.01)


def test_hidden_blocks_in_the_middle_are_never_read(device):
    q, k, v = draw(device, 640, 640, batch=1, heads=(2, 2))
    tensors, group = (q, k, v, torch.randn_like(q)), torch.arange(640, device=device) // 128 % 2
    options = {"mask_mod": lambda b, h, q, kv: group[q] == group[kv]}
    out, _, gradients = differentiate(*tensors, **options)
    for x in tensors:
        x[:, group == 1] = torch.nan
    spoiled, _, others = differentiate(*tensors, **options)
    for found, expected in zip(
        [spoiled, *others.values()], [out, *gradients.values()], strict=True
    ):
        assert_same_bits(found[:, group == 0], expected[:, group == 0])


def test_lists_alone_decide_if_there_is_no_mod(device):
    counts, indices = integers([[[1, 1]]], device), integers([[[[1, 0], [0, 0]]]], device)
    mask, inputs = BlockMask.from_kv_blocks(counts, indices), draw(device, 256, 256)
    half = torch.arange(256, device=device) // 128
    oracle = oracle_for(*inputs, mask=half[:, None] != half)
    oracle.check_out(kiln.attention(*inputs, block_mask=mask))


def test_bad_lists_cause_no_stray_access(device):
    q, k, v = draw(device, 300, 300)
    mask = create_block_mask(causal, None, None, 300, 300, device)
    for x in mask.as_tuple():
        if isinstance(x, torch.Tensor):
            x.copy_(torch.randint_like(x, -(2**31), 2**31 - 1))
    out = Guarded(q.shape, q.dtype, device)
    with pytest.raises(ValueError, match="block_mask: kv_num_blocks"):  # noqa: PT012
        kiln.attention(q, k, v, out=out.tensor, block_mask=mask)
        wait_and_check(device)
    assert out.result().isfinite().all()


@pytest.mark.parametrize("value", [-1, 4])
@pytest.mark.parametrize("name", LISTS_BY_QUERY + LISTS_BY_KEY)
def test_a_list_out_of_range_is_reported(device, name, value):
    inputs = learned(*draw(device, 300, 300))
    mask = create_block_mask(causal, 2, 4, 300, 300, device)
    getattr(mask, name)[1, 3, 0 if name in LISTS_BY_KEY else 1].view(-1)[0] = value
    with reported(name.removeprefix("full_"), device):
        out = kiln.attention(*inputs, block_mask=mask)
        if name in LISTS_BY_KEY:
            out.sum().backward()


def test_what_does_not_go_with_one_is_refused():
    inputs, mask = draw("cpu", 300, 300), create_block_mask(causal, 3, 1, 300, 300, "cpu")
    built = {"mask_mod": causal, "block_mask": True}
    lengths = {"seqused_k": integers([1, 2], "cpu"), "top_left": True}
    for options, message in [
        ({"block_mask": mask}, r"kv_num_blocks: expected the shape \(batch, "),
        ({"block_mask": mask, "mask_mod": causal}, "exclude each other"),
        ({"block_mask": True}, "block_mask: it is built from a mask_mod"),
        (built | {"split": True}, "block_mask: it excludes split keys"),
        (built | lengths, "block_mask: it excludes seqused_k"),
    ]:
        with pytest.raises(ValueError, match=message):
            kiln.attention(*inputs, **options)
    with pytest.raises(ValueError, match="block_mask is for the lengths"):
        kiln.attention(*draw("cpu", 300, 301), block_mask=mask)
    packed, layout = draw_packed("cpu", [300], [300])
    with pytest.raises(ValueError, match="block_mask: it excludes cu_seqlens_q"):
        kiln.attention(*packed, **layout, **built)


@pytest.mark.parametrize(
    "option", [{"causal": True}, {"alibi_slopes": torch.ones(4)}], ids=["causal", "alibi"]
)
def test_it_moves_no_other_mask_unasked(option):
    inputs = draw("cpu", 200, 300)
    mask = create_block_mask(lambda b, h, q, kv: kv >= 0, None, None, 200, 300, "cpu")
    with pytest.raises(ValueError, match="top_left: a BlockMask counts queries from 0"):
        kiln.attention(*inputs, block_mask=mask, **option)
    found = kiln.attention(*inputs, block_mask=mask, top_left=True, **option)
    torch.testing.assert_close(
        found, kiln.attention(*inputs, top_left=True, **option), atol=0.02, rtol=0
    )
