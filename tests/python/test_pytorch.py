"""Kiln under torch.compile and autocast."""

import shutil

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask

import kiln
from examples import variants
from gradients import with_gradients
from kiln._attention import autograd, backward
from kiln._torch.packing import pack
from support import assert_same_bits, draw, draw_packed, in_pages, learned, normal


@pytest.fixture(autouse=True)
def _forget_compiled_functions():
    torch.compiler.reset()


def test_opcheck(device):
    packed, layout = draw_packed(device, [5, 30], [9, 30])
    dense = dict(zip("qkv", learned(*draw(device, 20, 33)), strict=True))
    (bias,) = learned(normal(4, 20, 33, device=device))
    seed = kiln.draw_seed(device)
    for arguments, flag in [
        (dense | {"causal": True, "scale": 0.3, "window": (7, None)}, False),
        (dense | {"bias": bias, "dropout": 0.2, "dropout_seed": seed}, True),
        (dict(zip("qkv", learned(*packed), strict=True)) | layout, False),
    ]:
        flags = {"with_lse": True, "with_stats": flag, "trains": flag}
        torch.library.opcheck(autograd.attend.overload, pack(arguments | flags))

    given = {name: x.detach().mT.contiguous().mT for name, x in dense.items()}
    out, lse = kiln.attention(**given, return_lse=True)
    given |= {"out": out, "lse": lse, "out_gradient": out.clone(), "wanted": ["q", "v"]}
    torch.library.opcheck(backward.differentiate.overload, pack(given))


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
    with pytest.raises(ValueError, match="alibi_slopes requires gradients, and gets none"):
        attend(q, k, v, alibi_slopes=torch.ones(4, requires_grad=True)).sum().backward()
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


@pytest.mark.parametrize(
    ("backend", "budget"), [*(("aot_eager", x) for x in (0.9, 0.5, 0.0)), ("inductor", 0.5)]
)
def test_a_memory_budget_never_redraws_a_seed(device, backend, budget):
    """With the identity as v, the result shows forward's mask, and v's gradient backward's."""

    def attend(q, k, v, w):
        return [kiln.attention(q.sin(), k.sin(), x * 2, dropout=0.5) for x in (v, w)]

    q, k, v = draw(device, 64, 64, heads=(2, 2))
    eye = torch.eye(64, device=device, dtype=q.dtype)[:, None].expand_as(v).contiguous()
    q, k, v, w = learned(q, k, eye, eye.clone())
    with torch._functorch.config.patch(activation_memory_budget=budget):
        weights = torch.compile(attend, fullgraph=budget > 0, backend=backend)(q, k, v, w)
    assert not torch.equal(*weights)
    for own, gradient in zip(
        weights, torch.autograd.grad(weights, (v, w), (eye, eye)), strict=True
    ):
        assert torch.equal(gradient.transpose(1, 3) == 0, own == 0)
