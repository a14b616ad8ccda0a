"""Kiln under torch.compile and autocast, and as scaled_dot_product_attention."""

import shutil

import pytest
import torch
from torch.nn.attention import (
    SDPBackend,
    activate_flash_attention_impl,
    list_flash_attention_impls,
    restore_flash_attention_impl,
    sdpa_kernel,
)
from torch.nn.attention.flex_attention import create_block_mask
from torch.nn.functional import scaled_dot_product_attention

import kiln
from examples import variants
from kiln import _ops, sdpa
from support import assert_same_bits, draw, draw_packed, in_pages, learned, normal


@pytest.fixture(autouse=True)
def _forget_compiled_functions():
    torch.compiler.reset()


def with_gradients(function, *inputs):
    inputs = learned(*inputs)
    out = function(*inputs)
    incoming = torch.linspace(-1, 1, out.numel(), device=out.device).view(out.shape).to(out.dtype)
    return out, *torch.autograd.grad(out, inputs, incoming)


def test_opcheck(device):
    packed, layout = draw_packed(device, [5, 30], [9, 30])
    dense = dict(zip("qkv", learned(*draw(device, 20, 33)), strict=True))
    (bias,) = learned(normal(4, 20, 33, device=device))
    for arguments, stats in [
        (dense | {"causal": True, "scale": 0.3, "window": (7, None)}, False),
        (dense | {"bias": bias, "dropout": 0.2, "dropout_seed": 3, "is_recorded": True}, True),
        (dict(zip("qkv", learned(*packed), strict=True)) | layout, False),
    ]:
        torch.library.opcheck(_ops.attention, (*_ops.pack(arguments), stats))

    given = {name: x.detach() for name, x in dense.items()}
    out, lse = kiln.attention(**given, return_lse=True)
    given |= {"out": out, "lse": lse, "out_gradient": out.clone(), "wanted": ["q", "v"]}
    torch.library.opcheck(_ops.attention_backward, _ops.pack(given))


def test_one_graph_serves_all_lengths(device):
    def attend(q, k, v):
        out, lse = kiln.attention(q, k, v, causal=True, window=(30, 0), return_lse=True)
        return out + lse.mT[..., None]

    compiled = torch.compile(attend, fullgraph=True, dynamic=True, backend="aot_eager")
    for number, lengths in enumerate([(37, 50), (130, 300), (9, 11)]):
        inputs = draw(device, *lengths, batch=3)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            assert_same_bits(with_gradients(compiled, *inputs), with_gradients(attend, *inputs))


@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs g++")
def test_mods_are_compiled_in_by_inductor(device):
    ids = (torch.rand(2, 300, device=device) < 0.01).cumsum(1)

    def attend(q, k, v, table):
        return kiln.attention(q, k, v, **variants.documents(ids), **variants.relative_bias(table))

    inputs = *draw(device, 300, 300), torch.randn(4, 21, device=device)
    found = with_gradients(torch.compile(attend, fullgraph=True), *inputs)
    expected = with_gradients(attend, *inputs)
    assert_same_bits(found[:4], expected[:4])
    torch.testing.assert_close(found[4], expected[4], rtol=1e-3, atol=1e-3)


def test_a_block_mask_pages_and_fp8_compile_too(device):
    q, k, v = draw(device, 200, 200)
    mask = create_block_mask(lambda b, h, q, kv: kv <= q, None, None, 200, 200, device)
    pages, layout = in_pages([k, v], [200, 31], 16)

    def attend():
        return (
            kiln.attention(q, k, v, block_mask=mask),
            kiln.attention(q[:, :1], *pages, **layout),
            kiln.attention(q, k, v, precision="fp8"),
            kiln.scaled_dot_product_attention(q, q, q, is_causal=True),
        )

    assert_same_bits(torch.compile(attend, fullgraph=True, backend="aot_eager")(), attend())


def test_compiled_dropout_draws_anew_and_backward_replays_it(device):
    q, k, v = draw(device, 64, 64, heads=(2, 2))
    attend = torch.compile(kiln.attention, fullgraph=True, backend="aot_eager")
    (v,) = learned(torch.eye(64, device=device, dtype=q.dtype)[:, None].expand_as(v).contiguous())
    weights, again = (attend(q, k, v, dropout=0.5) for _ in range(2))
    assert not torch.equal(weights, again)
    (gradient,) = torch.autograd.grad(weights, v, v.detach())
    assert torch.equal(gradient.transpose(1, 3) == 0, weights == 0)


def test_compiled_dropout_has_the_eager_gradients(device):
    def attend(q, k, v):
        return kiln.attention(q, k, v, causal=True, dropout=0.3, dropout_seed=5)

    inputs = draw(device, 64, 64)
    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager")
    assert_same_bits(with_gradients(compiled, *inputs), with_gradients(attend, *inputs))


@pytest.mark.parametrize("compiled", [False, True])
def test_mistakes_are_named(compiled):
    attend = torch.compile(kiln.attention, backend="aot_eager") if compiled else kiln.attention
    q, k, v = draw("cpu", 20, 20)
    for name, tensor in ("alibi_slopes", torch.ones(4)), ("qv", q):
        with pytest.raises(ValueError, match=f"{name} requires gradients, and gets none"):
            attend(q, k, v, **{name: tensor.clone().requires_grad_()}).sum().backward()
    for out in q.float(), torch.cat([q, q]):
        with pytest.raises(ValueError, match=r"^out"):
            attend(q, k, v, out=out)
    with pytest.raises(ValueError, match="qv and precision exclude each other"):
        attend(q, k, v, qv=q, precision="fp8")


@pytest.mark.parametrize("compiled", [False, True])
def test_autocast(device, compiled):
    def attend(q, k, v):
        with torch.autocast(device, torch.bfloat16):
            return kiln.attention(q, k, v, causal=True)

    inputs = draw(device, 40, 40, dtype=torch.float32)
    function = torch.compile(attend, fullgraph=True, backend="aot_eager") if compiled else attend
    by_hand = with_gradients(
        lambda *wide: kiln.attention(*(x.bfloat16() for x in wide), causal=True), *inputs
    )
    assert_same_bits(with_gradients(function, *inputs), by_hand)


@pytest.mark.gpu
def test_cuda_graphs():
    attend = torch.compile(kiln.attention, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):
        inputs = draw("cuda", 300, 300)
        assert_same_bits(attend(*inputs, causal=True), kiln.attention(*inputs, causal=True))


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


def test_the_flash_operators_of_aten():
    """They are registered for CUDA alone, so here they stand in on the CPU."""
    assert "kiln" in list_flash_attention_impls()
    aten, overrides = torch.ops.aten, sdpa._Overrides("CPU")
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
        found = with_gradients(attend, q, k, v)
    finally:
        restore_flash_attention_impl()
    assert_same_bits(found, with_gradients(lambda *x: kiln.attention(*x, causal=True), q, k, v))
