"""The forms in which serving engines give their lengths, caches, scales and masks."""

import math

import pytest
import torch

import kiln
from oracle import Fp8Oracle, Oracle, assert_within
from support import (
    E4M3,
    E5M2,
    assert_same_bits,
    check_attention,
    check_gradients,
    draw,
    guarded_attention,
    in_pages,
    integers,
    normal,
    offsets,
    reported,
)

LENGTHS = [300, 9, 141]


class Step:
    """Packed queries on pages. A step of "drafts" decodes, and a "mixed" one also has a prompt."""

    def __init__(self, device, kind="drafts"):
        self.counts = {"drafts": [4, 1, 3], "mixed": [140, 1, 3]}[kind]
        self.q = normal(sum(self.counts), 4, 64, device=device)
        _, *self.dense = draw(device, 0, max(LENGTHS), batch=len(LENGTHS))
        self.caches, self.options = in_pages(self.dense, LENGTHS, 16)
        self.options |= {"cu_seqlens_q": offsets(self.counts, device)}
        self.options |= {"max_seqlen_q": max(self.counts)}

    def check(self, **options):
        return check_attention(self.q, *self.caches, **self.options | options)

    def run(self, **options):
        return kiln.attention(self.q, *self.caches, **self.options | options)


@pytest.fixture(params=["drafts", "mixed"])
def step(request, device):
    return Step(device, request.param)


def chance(*shape, device):
    return torch.rand(shape, device=device) < 0.6


def test_lengths_of_64_bits_need_no_other_kernel(step):
    expected, compiled = step.check(causal=True), kiln.compile_count()
    every_other = step.options["seqused_k"].long().repeat_interleave(2)[::2]
    assert_same_bits(step.check(causal=True, seqused_k=every_other), expected)
    assert kiln.compile_count() == compiled


@pytest.mark.parametrize("length", [2**32 + 9, 2**31, 9 - 2**32])
def test_no_length_wraps_round(device, length):
    with reported("seqused_k", device):
        Step(device).run(causal=True, seqused_k=torch.tensor([300, length, 141], device=device))


@pytest.mark.parametrize("kind", [E4M3, E5M2], ids=["e4m3", "e5m2"])
def test_a_cache_of_bytes(device, kind):
    step = Step(device)
    step.caches = [x.to(kind) for x in step.caches]
    expected = step.run()
    step.caches = [x.view(torch.uint8) for x in step.caches]
    assert_same_bits(step.run(kv_dtype=kind), expected)


@pytest.mark.parametrize("shape", [(3, 2), (2,)], ids=str)
def test_a_descale_of_q_for_each_kv_head(step, shape):
    step.q, step.caches = step.q.to(E4M3), [x.to(E4M3) for x in step.caches]
    descale = torch.rand(shape, device=step.q.device) + 0.5
    expected = step.run(q_descale=descale.repeat_interleave(2, dim=-1))
    assert_same_bits(step.run(q_descale=descale), expected)
    assert not torch.equal(step.run(), expected)


@pytest.mark.parametrize("dtype", [E4M3, torch.bfloat16], ids=["e4m3", "bf16"])
def test_a_descale_for_each_token_and_head(step, dtype):
    """They are powers of two, so that the oracle's keys and values are exact."""
    device, kind, wide = step.q.device, Oracle, dtype
    if dtype == E4M3:
        kind, wide = Fp8Oracle, torch.float32
    unused = step.caches[0][..., 0].isnan()
    descales = 2.0 ** torch.randint(-1, 2, (2, *unused.shape), device=device)
    descales.masked_fill_(unused, math.nan)
    q, caches = step.q.to(dtype), [x.to(E4M3) for x in step.caches]
    options = step.options | {"causal": True}
    given = {"k_descale": descales[0].mT, "v_descale": descales[1].mT, "token_descales": True}
    by_head = [x.transpose(1, 2) for x in caches]
    out, lse = guarded_attention(q, *by_head, kv_layout="HND", out_dtype=wide, **given, **options)

    values = ((x.float() * d[..., None]).to(wide) for x, d in zip(caches, descales, strict=True))
    oracle = kind(q.to(wide), *values, **options)
    oracle.check_out(out)
    oracle.check_lse(lse)


def test_a_wide_rotary_part_beside_an_fp8_latent(device):
    width = 512 if device == "cuda" else 64
    q, k, _ = draw(device, 2, 300, heads=(16, 1), head_dim=width + 32)
    (latent, rotary), layout = in_pages(k.split([width, 32], dim=-1), [300, 70], 64)
    latent, descale = latent.to(E4M3), torch.tensor(0.5, device=device)
    options = {"qv": q[..., :width], "v_descale": descale, "split_keys": 64}
    out, lse = guarded_attention(q[..., width:], rotary, latent, **options, **layout)

    values = latent.to(q.dtype) * 0.5
    oracle = Oracle(q, torch.cat([values, rotary], dim=-1), values, **layout)
    oracle.check_out(out)
    oracle.check_lse(lse)


@pytest.mark.parametrize("kv_layout", ["NHD", "HND"])
@pytest.mark.parametrize("width", [512, 320])
def test_a_descale_for_each_part_of_a_latent(device, width, kv_layout):
    q, k, _ = draw(device, 2, 150, heads=(16, 1), head_dim=width + 32)
    descales = 2.0 ** torch.randint(-3, 1, (*k.shape[:3], -(-width // 128)), device=device)
    tokens = *k.split([width, 32], dim=-1), descales
    (latent, rotary, descales), layout = in_pages(tokens, [150, 70], 64)
    latent = latent.to(E4M3)
    values = (latent.float() * descales.repeat_interleave(128, -1)[..., :width]).to(q.dtype)
    oracle = Oracle(q, torch.cat([values, rotary], dim=-1), values, **layout)

    if kv_layout == "HND":
        latent, rotary, descales = (x.transpose(1, 2) for x in (latent, rotary, descales))
    options = {"qv": q[..., :width], "v_descale": descales, "latent_descales": True, **layout}
    out, lse = guarded_attention(q[..., width:], rotary, latent, kv_layout=kv_layout, **options)
    oracle.check_out(out)
    oracle.check_lse(lse)


def test_an_fp8_output_from_16_bit_queries(step):
    scale, largest = torch.tensor(1000.0, device=step.q.device), torch.finfo(E4M3).max
    out = torch.empty_like(step.q, dtype=E4M3)
    step.run(causal=True, out=out, out_scale=scale, split_keys=64)
    assert_same_bits(step.run(causal=True, out_dtype=E4M3, out_scale=scale, split_keys=64), out)

    oracle = Oracle(step.q, *step.caches, causal=True, **step.options)
    exact = (oracle.exact.steps.out.detach() * scale).clamp(-largest, largest)
    bound = 2**-4 * exact.abs() + scale * oracle.out_error()
    assert exact.abs().max() == largest
    assert_within("out", oracle.problem.queries.gather(out.float()), exact, bound)


def test_only_some_sequences_are_causal(step):
    for flags in [True, False, False], [False, True, True]:
        step.check(causal=torch.tensor(flags, device=step.q.device))


def test_the_gradients_of_such_a_batch(device):
    check_gradients(*draw(device, 140, 150), causal=torch.tensor([False, True], device=device))


@pytest.mark.parametrize("batch", [(), (3,)], ids=["shared", "own"])
def test_a_tree_masks_only_the_drafts(step, batch):
    size = max(step.counts) + 1
    step.check(tree_mask=chance(*batch, size, size, device=step.q.device))


def test_a_tree_that_is_too_small_is_reported(device):
    step = Step(device)
    with reported("tree_mask", device):
        step.run(cu_seqlens_q=offsets([1, 4, 3], device), tree_mask=chance(3, 3, device=device))


def test_a_flat_mask_of_bools(step):
    device, sizes = step.q.device, [q * k for q, k in zip(step.counts, LENGTHS, strict=True)]
    mask, starts = chance(sum(sizes), device=device), offsets(sizes, device).long()
    step.check(mask=mask, mask_offsets=starts)
    starts[2] -= 1
    with reported("mask_offsets", device):
        step.run(mask=mask, mask_offsets=starts)


@pytest.mark.parametrize("page_size", [16, 128])
def test_rows_of_a_block_table_are_picked_and_padded(step, page_size):
    device, pads = step.q.device, [0, 131, 5, 0]
    dense = [torch.cat([x[:1], x]) for x in step.dense]
    for row, pad in enumerate(pads):
        for x in dense:
            x[row, :pad] = math.nan
    step.caches, layout = in_pages(dense, [0, 300, 200, 77], page_size)
    layout["block_table"][1, : 131 // page_size] = -1
    rows = torch.tensor([1, 3, 2], device=device)
    step.options |= {"block_table": layout["block_table"], "seqused_k": layout["seqused_k"][rows]}
    step.options |= {"cache_leftpad": integers(pads, device)[rows], "causal": True}
    step.check(cache_batch_idx=rows)
    rows[1] = 4
    with reported("cache_batch_idx", device):
        step.run(cache_batch_idx=rows)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seqused_k": torch.ones(3)}, "seqused_k: expected dtype i32 or i64, got f32"),
        ({"causal": torch.ones(2).bool()}, r"causal_sequences: expected the shape \(batch\)"),
        ({"causal": True, "causal_sequences": torch.ones(3).bool()}, "causal and causal_sequences"),
        ({"token_descales": True}, "token_descales: it is for e4m3 inputs"),
        ({"wide_keys": True}, "wide_keys: they go with qv"),
        ({"latent_descales": True}, "latent_descales: they go with qv"),
        ({"out_scale": torch.ones(())}, "out_scale: it is for e4m3 inputs"),
        ({"kv_dtype": E4M3}, "k: expected dtype e4m3"),
        (
            {"mask": torch.ones(9), "mask_offsets": torch.zeros(4).int()},
            "mask: expected dtype bool",
        ),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=f"^{message}"):
        Step("cpu").run(**options)


def test_bytes_are_refused_unless_their_kind_is_named():
    step = Step("cpu")
    step.caches = [x.byte() for x in step.caches]
    with pytest.raises(ValueError, match=r"^k holds bytes, so kv_dtype must say"):
        step.run()
    with pytest.raises(
        ValueError, match=r"^kv_dtype is torch.float16, but bytes can only hold fp8"
    ):
        step.run(kv_dtype=torch.float16)
