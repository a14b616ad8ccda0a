"""Kiln as scaled_dot_product_attention, and as aten's flash operators."""

import random
from functools import partial

import pytest
import torch
from torch.nn.attention import (
    SDPBackend,
    activate_flash_attention_impl,
    list_flash_attention_impls,
    restore_flash_attention_impl,
    sdpa_kernel,
)
from torch.nn.attention.bias import causal_lower_right, causal_upper_left
from torch.nn.functional import scaled_dot_product_attention

import kiln
from gradients import with_gradients
from kiln import sdpa
from kiln.compat import _aten
from support import assert_same_bits, draw, draw_packed, in_pages, integers, learned, normal


def assert_as_pytorchs(function, *inputs, **options):
    """Kiln may be twice as far from float64 as PyTorch's own steps in the same dtype."""

    def textbook(q, k, v):
        mask = options.get("attn_mask")
        cast = (
            {"attn_mask": mask.to(q.dtype)} if mask is not None and mask.is_floating_point() else {}
        )
        with sdpa_kernel(SDPBackend.MATH):
            return scaled_dot_product_attention(q, k, v, **options | cast)

    actual = with_gradients(lambda *x: function(*x, **options), *inputs)
    exact = with_gradients(textbook, *(x.double() for x in inputs))
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)
    plain = with_gradients(textbook, *inputs)
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(False)
    for ours, theirs, truth, factor in zip(actual, plain, exact, (2, 3, 3, 3), strict=True):
        assert ours.shape == truth.shape
        assert (ours - truth).abs().max() <= factor * (theirs - truth).abs().max()


@pytest.mark.parametrize(
    ("query", "key", "mask", "options"),
    [
        ((2, 4), (2, 4), None, {"is_causal": True, "scale": 0.2}),
        ((2, 4), (2, 2), (2, 1), {"enable_gqa": True}),
        ((2, 4), (1, 1), (), {}),
        ((3,), (3,), (3,), {}),
        ((), (), None, {}),
        ((2, 3, 2), (2, 1, 2), (2, 1, 1), {}),
    ],
)
@pytest.mark.parametrize("additive", [False, True])
def test_sdpa(device, query, key, mask, options, additive):
    shapes = (*query, 50, 32), (*key, 70, 32), (*key, 70, 48)
    if mask is not None:
        numbers = normal(*mask, 50, 70, device=device)
        options = options | {"attn_mask": numbers if additive else numbers > 0}
    inputs = [normal(*shape, device=device) for shape in shapes]
    assert_as_pytorchs(kiln.scaled_dot_product_attention, *inputs, **options)


def random_call(choose, device):
    """([query, key, value], options), which PyTorch need not accept."""
    outer = [choose([1, 2, 3, 3, 3, 3, 0]) for _ in range(choose([0, 1, 1, 2]))]
    heads, gqa = choose([1, 2, 6]), choose([False, True])
    queries, keys = (choose([0, 1, 1, 5, 5, 9, 9, 70, 70]) for _ in range(2))

    def some_of(axes):
        return [choose([x, x, 1]) for x in axes[choose([0, 0, 0, 1, 2]) :]]

    def tensor(*shape):
        x = torch.randn(shape, device=device)
        return choose([x, x.transpose(0, -2).contiguous().transpose(0, -2)]) if x.dim() > 1 else x

    counts = [heads, *(choose([1, 2, 3, heads]) if gqa else heads for _ in "kv")]
    ends = (queries, 8), (keys, 8), (keys, choose([8, 24]))
    inputs = [tensor(*some_of([*outer, n]), *end) for n, end in zip(counts, ends, strict=True)]
    options = {"enable_gqa": gqa, "scale": choose([None, -0.5]), "dropout_p": choose([0] * 9 + [1])}
    mask = tensor(*some_of([*outer, heads, queries, keys]))
    masks = [None, mask > -0.5, mask, mask.masked_fill(mask < -0.5, -torch.inf)]
    return inputs, options | choose([{"is_causal": True}, *({"attn_mask": x} for x in masks)])


def test_it_takes_what_pytorch_takes(device):
    choose, compared = random.Random(0).choice, 0
    for number in range(300):
        inputs, options = random_call(choose, device)
        try:
            with sdpa_kernel(SDPBackend.MATH):
                expected = with_gradients(partial(scaled_dot_product_attention, **options), *inputs)
        except (RuntimeError, IndexError):
            continue
        found = with_gradients(partial(kiln.scaled_dot_product_attention, **options), *inputs)
        torch.testing.assert_close(
            found, expected, rtol=1e-3, atol=1e-3, msg=f"{number}: {{}}".format
        )
        compared += 1
    assert compared > 150


@pytest.mark.filterwarnings("ignore:Lower right causal bias")
@pytest.mark.parametrize("lengths", [(5, 12), (12, 5), (7, 7)], ids=str)
@pytest.mark.parametrize("bias", [causal_lower_right, causal_upper_left])
def test_a_causal_bias_is_its_mask(device, bias, lengths):
    inputs = [x.transpose(1, 2) for x in draw(device, *lengths, heads=(2, 2))]
    diagonal = lengths[1] - lengths[0] if bias is causal_lower_right else 0
    mask = torch.ones(lengths, dtype=torch.bool, device=device).tril(diagonal)

    def attend(*inputs, attn_mask):
        return kiln.scaled_dot_product_attention(*inputs, bias(*lengths))

    assert_as_pytorchs(attend, *inputs, attn_mask=mask)


def test_what_it_cannot_compute_is_refused_by_name():
    x = torch.randn(1, 2, 5, 8)
    jagged = torch.nested.nested_tensor([x[0], x[0, :1]], layout=torch.jagged)
    for name, changes in [
        ("query", dict.fromkeys(["query", "key", "value"], x.double())),
        ("query", {"query": jagged}),
        ("key", {"key": x.half()}),
        ("key", {"key": causal_upper_left(5, 8)}),
        ("value", {"value": torch.randn(1, 2, 5, 1024)}),
        ("value", {"value": torch.randn(1, 3, 5, 8), "enable_gqa": True}),
        ("attn_mask", {"attn_mask": torch.ones(5, 5, dtype=torch.int32)}),
        ("attn_mask", {"attn_mask": causal_lower_right(5, 6)}),
        ("attn_mask", {"attn_mask": causal_lower_right(5, 5), "is_causal": True}),
        ("dropout_p", {"dropout_p": 1.5}),
    ]:
        with pytest.raises((TypeError, ValueError), match=rf"^{name}\b"):
            kiln.scaled_dot_product_attention(**{"query": x, "key": x, "value": x} | changes)


def test_the_flash_operators_of_aten():
    """They are registered for CUDA alone, so here they stand in on the CPU."""
    assert "kiln" in list_flash_attention_impls()
    aten, overrides = torch.ops.aten, sdpa.Overrides("CPU")
    q, k, v = (x.transpose(1, 2) for x in draw("cpu", 70, 70, heads=(4, 4)))

    def by_head(*inputs, **options):
        return aten._scaled_dot_product_flash_attention(*inputs, **options)[0]

    def by_token(*inputs, is_causal):
        swapped = (x.transpose(1, 2) for x in inputs)
        out, *_ = aten._flash_attention_forward(*swapped, None, None, 70, 70, 0.0, is_causal, False)
        return out.transpose(1, 2)

    try:
        assert_as_pytorchs(by_head, q, k, v, is_causal=True, scale=0.2)
        assert_as_pytorchs(by_token, q, k, v, is_causal=True)
    finally:
        overrides.remove()


@pytest.mark.gpu
def test_as_the_flash_implementation():
    q, k, v = draw("cuda", 300, 300, heads=(4, 4))

    def attend(*inputs):
        swapped = (x.transpose(1, 2) for x in inputs)
        with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
            return scaled_dot_product_attention(*swapped, is_causal=True).transpose(1, 2)

    activate_flash_attention_impl("kiln")
    try:
        inputs = learned(q, k, v)
        found = (out := attend(*inputs)), *torch.autograd.grad(out, inputs, q)
    finally:
        restore_flash_attention_impl()
    results = kiln.attention(q, k, v, causal=True, return_lse=True)
    gradients = kiln.attention_backward(q, q, k, v, *results, causal=True)
    assert_same_bits(found, (results[0], *gradients[:3]))


def flash_forward(inputs, layout, **options):
    """As later releases of PyTorch call the override, with keywords that this one's lacks."""
    return _aten._forward(*inputs, *layout, 0, 0, 0.0, True, False, **options)


def test_one_split_makes_a_sequence_independent_of_its_batch(device):
    q, k, v = draw(device, 1, 6000, batch=3, heads=(4, 1), dtype=torch.float16)
    pages, layout = in_pages([k, v], [2000, 6000, 6000], 256)

    def first_of(count):
        own = {name: x[:count] for name, x in layout.items()}
        offsets = torch.arange(count + 1, dtype=torch.int32, device=device)
        out, lse, *_ = flash_forward((q[:count, 0], *pages), (offsets, None), num_splits=1, **own)
        return out[0], lse[:, 0]

    assert_same_bits(first_of(1), first_of(3))


def test_the_other_keywords_of_the_flash_operators(device):
    inputs, layout = draw_packed(device, [5, 30], [9, 30])
    own = {"seqused_k": integers([7, 30], device), "alibi_slopes": torch.rand(4, device=device)}
    shared = {"scale": 0.2, "window_size_left": 6, "window_size_right": -1}
    options = layout | {"causal": True, "scale": 0.2, "window": (6, None), "return_lse": True}
    found = flash_forward(inputs, layout.values(), **shared, **own)
    assert_same_bits(found[:2], kiln.attention(*inputs, **options, **own))

    leaves = learned(*inputs)
    for name, x in own.items():
        with pytest.raises(ValueError, match=f"^{name}: PyTorch does not pass it to backward"):
            flash_forward(leaves, layout.values(), **{name: x})
    with pytest.raises(TypeError, match="softcap"):
        flash_forward(inputs, layout.values(), softcap=1.0)

    out = torch.empty_like(inputs[0])
    common = *layout.values(), 0, 0, 0.0, True
    lse = _aten._forward_in_place(out, *inputs, *common, False, **shared)
    assert_same_bits((out, lse), kiln.attention(*inputs, **options))
    seeds = torch.randn_like(out), torch.randn_like(lse)
    arguments = seeds[0], *inputs, out, lse, *common, *found[2:4]
    gradients = _aten._backward(*arguments, grad_logsumexp=seeds[1], **shared)
    options.pop("return_lse")
    expected = kiln.attention_backward(*arguments[:6], lse_gradient=seeds[1], **options)
    assert_same_bits(gradients, expected[:3])
