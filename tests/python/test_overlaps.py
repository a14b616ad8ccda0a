"""An output that shares memory with another tensor is right, or refused before anything runs."""

import pytest
import torch

import kiln
from support import assert_same_bits, draw, integers


def refused(first, second):
    return pytest.raises(
        ValueError, match=f"{first}: it is written, so it must not overlap {second}"
    )


@pytest.mark.parametrize("name", ["k", "v"])
def test_out_over_the_keys_or_values(device, name):
    inputs = dict(zip("qkv", draw(device, 200, 200, heads=(2, 2)), strict=True))
    before = inputs[name].clone()
    kiln.attention(**inputs, out=torch.empty_like(before))  # The next call repeats this one.
    with refused("out", name):
        kiln.attention(**inputs, out=inputs[name])
    assert_same_bits(inputs[name], before)


@pytest.mark.parametrize("options", [{}, {"causal": True}, {"split_keys": 128}], ids=str)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_out_may_be_q(device, dtype, options):
    q, k, v = draw(device, 200, 600, dtype=dtype, head_dim=128)
    expected = kiln.attention(q, k, v, **options)
    assert_same_bits(kiln.attention(q, k, v, out=q, **options), expected)


def test_but_not_where_several_tickets_read_it_nor_a_part_of_it(device):
    q, k, v = draw(device, 200, 200, head_dim=384)
    with refused("out", "q"):
        kiln.attention(q, k, v, out=q)
    q, k, v = draw(device, 201, 200)
    with refused("out", "q"):
        kiln.attention(q[:, 1:], k, v, out=q[:, :-1])


def test_out_over_a_bias_or_a_capture(device):
    q, k, v = draw(device, 64, 64, batch=1, heads=(1, 1))
    out = torch.zeros_like(q)
    with refused("out", "bias"):
        kiln.attention(q, k, v, out=out, bias=out[0, :, 0])
    table = out.view(-1)
    with refused("out", "score_mod"):
        kiln.attention(q, k, v, out=out, score_mod=lambda score, b, h, q, kv: score + table[kv])


def test_tensors_that_only_interleave(device):
    whole = torch.randn(2, 70, 8, 2, 64, dtype=torch.bfloat16, device=device)
    q, k, v, incoming, out, *places = whole.unbind(2)
    expected, lse = kiln.attention(q, k, v, return_lse=True)
    assert_same_bits(kiln.attention(q, k, v, out=out), expected)
    named = {f"{name}_gradient": x for name, x in zip("qkv", places, strict=True)}
    kiln.attention_backward(incoming, q, k, v, out, lse, **named)
    assert_same_bits(places, list(kiln.attention_backward(incoming, q, k, v, out, lse)[:3]))


@pytest.mark.parametrize(
    ("written", "read"),
    [("q", "out_gradient"), ("k", "k"), ("v", "q"), ("q", "out"), ("k", "q_gradient")],
)
def test_a_gradient_over_anything_else(device, written, read):
    given = dict(zip("qkv", draw(device, 70, 70, heads=(2, 2)), strict=True))
    given["out"], given["lse"] = kiln.attention(**given, return_lse=True)
    given |= {name: torch.randn_like(given["q"]) for name in ("out_gradient", "q_gradient")}
    with refused(f"{written}_gradient", read):
        kiln.attention_backward(**given | {f"{written}_gradient": given[read]})


def test_caches_over_the_new_tokens_or_one_another(device):
    _, cache, other = draw(device, 1, 8)
    positions = integers([1], device)
    with refused("k_cache", "k"):
        kiln.append(cache[:, :1], other[:, :1].clone(), cache, other, positions)
    with refused("v_cache", "k_cache"):
        kiln.append(other[:, :1], other[:, 1:2], cache, cache, positions)


def test_paged_caches_may_lie_a_page_apart_in_one_pool(device):
    _, k, v = draw(device, 1, 1)
    pool = k.new_zeros(2 * len(k) + 1, 4, *k.shape[2:])
    table = integers([[2 * sequence] for sequence in range(len(k))], device)
    kiln.append(k, v, pool[:-1], pool[1:], integers([3], device), block_table=table)
    assert torch.equal(pool[:-1:2, 3:], k)
    assert torch.equal(pool[1::2, 3:], v)


def test_an_output_whose_rows_run_into_one_another(device):
    q, k, v = draw(device, 8, 8)
    out = torch.empty_like(q).as_strided(q.shape, (2048, 256, 32, 1))
    with pytest.raises(ValueError, match="out: an output must not overlap itself"):
        kiln.attention(q, k, v, out=out)
