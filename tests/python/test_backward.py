"""Gradients against float64, where they most often go wrong."""

import math
from functools import partial

import pytest
import torch

import kiln
from support import (
    amid_poison,
    assert_same_bits,
    check_gradients,
    differentiate,
    draw,
    draw_packed,
    learned,
    normal,
)


@pytest.mark.parametrize(("queries", "keys"), [(1, 1), (1, 129), (129, 127), (300, 427)])
def test_awkward_lengths(device, causal, queries, keys):
    check_gradients(*draw(device, queries, keys), causal=causal)


@pytest.mark.gpu
def test_many_tiles_for_each_multiprocessor(dtype, head_dim, causal):
    inputs = draw("cuda", 700, 900, dtype=dtype, batch=5, heads=(8, 4), head_dim=head_dim)
    check_gradients(*inputs, causal=causal)


@pytest.mark.parametrize(
    ("head_dim", "value_dim"),
    [(40, 40), (192, 128), *(pytest.param(d, d, marks=pytest.mark.gpu) for d in (1, 72, 111))],
)
def test_odd_sizes(device, head_dim, value_dim):
    q, k, v = draw(device, 70, 150, batch=1, heads=(14, 2), head_dim=head_dim)
    check_gradients(q, k, v[..., :value_dim], causal=True)


@pytest.mark.parametrize(("head_dim", "value_dim"), [(192, 128), (256, 256)])
@pytest.mark.parametrize("options", [{}, {"window": (20, 9), "softcap": 5.0}], ids=str)
def test_wide_heads_packed(device, head_dim, value_dim, options):
    (q, k, v), layout = draw_packed(device, [70, 0, 9], [150, 5, 70], head_dim=head_dim)
    check_gradients(q, k, v[..., :value_dim], **layout, **options)


@pytest.mark.gpu
@pytest.mark.parametrize("head_dim", [32, 64, 80])
@pytest.mark.parametrize("options", [{}, {"causal": True}, {"window": (20, 9)}], ids=str)
def test_many_short_sequences(head_dim, options):
    sizes = {"heads": (8, 4), "head_dim": head_dim}
    check_gradients(*draw("cuda", 70, 90, batch=50, **sizes), **options)
    lengths = torch.randint(150, (50,)).tolist()
    inputs, layout = draw_packed("cuda", lengths, lengths, **sizes)
    check_gradients(*inputs, **layout, **options)


@pytest.mark.parametrize(
    "head_dim", [64, *(pytest.param(d, marks=pytest.mark.gpu) for d in (9, 192))]
)
def test_on_few_keys_each_head_of_a_group_has_a_ticket(device, head_dim, request):
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(2)
    q, k, v = draw(device, 900, 40, batch=1, heads=(2, 1), head_dim=head_dim)
    out_gradient, options = torch.randn_like(q), {"window": (None, 5), "top_left": True}
    together = check_gradients(q, k, v, out_gradient, **options)
    repeated = (x.repeat(1, 1, 2, 1) for x in (k, v))
    *_, apart = differentiate(q, *repeated, out_gradient, **options)
    for name in "kv":
        assert_same_bits(together[name], apart[name].sum(2, keepdim=True))


@pytest.mark.parametrize(("batch", "queries", "keys"), [(0, 5, 5), (2, 0, 5), (2, 200, 0)])
def test_empty_work(device, causal, batch, queries, keys):
    q, k, v = draw(device, queries, keys, batch=batch)
    *_, gradients = differentiate(q, k, v, torch.randn_like(q), causal=causal)
    assert_same_bits(list(gradients.values()), [torch.zeros_like(x) for x in (q, k, v)])


def test_empty_packed_sequences(device):
    inputs, layout = draw_packed(device, [3, 0, 2], [0, 4, 2])
    gradients = check_gradients(*inputs, **layout)
    assert not any(
        gradients[name][:unused].any() for name, unused in [("q", 3), ("k", 4), ("v", 4)]
    )


def test_rows_after_the_last_sequence(device):
    inputs, layout = draw_packed(device, [4, 6], [4, 6], spare=2)
    out_gradient = torch.randn_like(inputs[0])
    for x in *inputs, out_gradient:
        x[10:] = math.nan
    gradients = check_gradients(*inputs, out_gradient, **layout)
    assert not any(x[10:].any() for x in gradients.values())


def test_nan_in_a_neighbouring_sequence(device):
    lengths = [70, 5, 130]
    inputs, layout = draw_packed(device, lengths, lengths)
    tensors = *inputs, torch.randn_like(inputs[0])
    expected = check_gradients(*tensors, **layout)
    for x in tensors:
        x.split(lengths)[1].fill_(math.nan)
    for name, gradient in differentiate(*tensors, **layout)[2].items():
        assert_same_bits(gradient.split(lengths)[::2], expected[name].split(lengths)[::2])


@pytest.mark.parametrize(("queries", "keys"), [(5, 2), (700, 3)])
def test_rows_that_see_no_key(device, queries, keys):
    lse_gradient = torch.randn(2, 4, queries, device=device)
    gradients = check_gradients(*draw(device, queries, keys), None, lse_gradient, causal=True)
    assert not gradients["q"][:, : queries - keys].any()


@pytest.mark.parametrize("score", [0, -200, 200])
def test_a_tile_s_padding_has_no_weight(device, score):
    """A padding key scores zero, and its weight, exp(-lse), would overflow."""
    q, k, v = draw(device, 37, 37)
    q[..., 0], k[..., 0] = 8, score
    check_gradients(q, k, v)


@pytest.mark.parametrize("scale", [0, -1.0, 1.0])
def test_scales(device, scale):
    check_gradients(*draw(device, 100, 70), causal=True, scale=scale)


AWKWARD = {
    "amid poison": amid_poison,
    "heads first": lambda x: x.transpose(1, 2).contiguous().transpose(1, 2),
    "by column": lambda x: x.mT.contiguous().mT,
    "one for all tokens": lambda x: x[:, :1].expand_as(x),
    "as from a sum": lambda x: x[0, 0, 0, 0].expand_as(x),
    "odd stride on an axis of one": lambda x: x.as_strided(x.shape, (7, *x.stride()[1:])),
}


@pytest.mark.parametrize("form", AWKWARD)
def test_awkward_strides_of_the_output_s_gradient(device, form):
    q, k, v = draw(device, 150, 201, batch=1)
    check_gradients(q, k, v, AWKWARD[form](torch.randn_like(q)))


def test_expanded_keys(device):
    q, k, v = draw(device, 150, 201)
    check_gradients(q, k[:1].expand_as(k), v[:, :, :1].expand_as(v))


@pytest.mark.parametrize("shape", [(2, 4, 70, 150), (70, 150), (2, 1, 1, 150), (4, 70, 1)], ids=str)
def test_bias_and_sinks_under_a_softcap(device, shape):
    options = {"bias": torch.randn(shape, device=device), "sinks": torch.randn(4, device=device)}
    lse_gradient = torch.randn(2, 4, 70, device=device)
    check_gradients(*draw(device, 70, 150), None, lse_gradient, softcap=2.0, **options)


def test_a_lone_key_s_score_has_no_gradient_under_dropout(device):
    """The rounded output alone would leave about 0.02."""
    q, k, v = draw(device, 200, 200, head_dim=128)
    *_, gradients = differentiate(q, k, v, torch.randn_like(q), window=(0, 0), dropout=0.17)
    assert max(gradients[name].abs().max() for name in "qk") < 2e-4


def test_only_the_lse_is_used(device):
    q, k, v = learned(*draw(device, 70, 150))
    lse_gradient = torch.randn(2, 4, 70, device=device)
    expected = check_gradients(q, k, v, torch.zeros_like(q), lse_gradient)
    kiln.attention(q, k, v, return_lse=True)[1].backward(lse_gradient)
    assert_same_bits({"q": q.grad, "k": k.grad, "v": v.grad}, expected)


@pytest.mark.parametrize("name", "qkv")
def test_only_one_input_is_learned(device, name):
    inputs = dict(zip("qkv", draw(device, 70, 150), strict=True))
    out_gradient = torch.randn_like(inputs["q"])
    *_, expected = differentiate(*inputs.values(), out_gradient)
    inputs[name].requires_grad_()
    kiln.attention(**inputs).backward(out_gradient)
    assert_same_bits(inputs[name].grad, expected[name])


def test_repeated_calls_give_the_same_bits(device, causal):
    length, heads, repeats = (2048, (16, 2), 200) if device == "cuda" else (515, (4, 1), 3)
    q, k, v = draw(device, length, length, heads=heads, head_dim=128 if device == "cuda" else 64)
    out_gradient, options = torch.randn_like(q), {"causal": causal, "deterministic": True}
    *_, first = differentiate(q, k, v, out_gradient, **options)
    differences = 0
    for _ in range(repeats):
        *_, again = differentiate(q, k, v, out_gradient, **options)
        differences += sum((again[name] != first[name]).sum() for name in first)
    assert differences == 0


@pytest.mark.gpu
def test_memory_grows_with_tokens_only():
    for length in 16_384, 131_072:
        q, k, v = learned(*normal(3, 1, length, 2, 64, device="cuda"))
        out_gradient = torch.randn_like(q)
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        kiln.attention(q, k, v, causal=True, deterministic=True).backward(out_gradient)
        results = 5 * q.nbytes  # out, its remainder and the gradients.
        extra = torch.cuda.max_memory_allocated() - before - results
        print(f"{length} tokens: {extra} bytes beyond the results")
        assert extra <= 16 * 2 * length + 2**20  # A few numbers for each row.
        assert all(x.grad.isfinite().all() for x in (q, k, v))
