"""What the programs that call the originals need of the drop-ins, beyond attention itself."""

from itertools import product

import pytest
import torch

import kiln
from kiln.compat import aiter, flash_attn, flashinfer
from kiln.compat import flash_attn_interface as flash_attn_3
from kiln.compat.flash_attn.layers import rotary
from kiln.compat.flash_attn.ops.triton.rotary import apply_rotary
from support import E4M3, ROOT, assert_same_bits, draw, in_pages, learned, offsets, run_script


def test_a_setting_reaches_a_new_process_and_transformers_sees_it():
    script = f"""
        import site, sys
        site.addpackage({str(ROOT / "python")!r}, "kiln_compat.pth", None)
        assert "torch" not in sys.modules
        from importlib.metadata import packages_distributions, version
        assert version("flash-attn") == "2.8.3"
        assert packages_distributions()["flash_attn_interface"] == ["flash_attn_3"]

        import torch
        from unittest.mock import patch
        from transformers.utils import import_utils
        with patch.object(import_utils, "is_torch_cuda_available", lambda: True):
            assert import_utils.is_flash_attn_2_available()
            assert import_utils.is_flash_attn_3_available()
        from flash_attn.layers.rotary import apply_rotary_emb
        from flash_attn_3.flash_attn_interface import flash_attn_func
        assert flash_attn_func.__module__.startswith("kiln.")
    """
    run_script(script, KILN_COMPAT="all")


@pytest.mark.gpu
def test_transformers_takes_it_for_flash_attention_2():
    script = """
        import kiln.compat, torch
        kiln.compat.install()
        from tiny_models import tiny_model
        model = tiny_model("llama", "eager").cuda().half()
        ids = torch.randint(3, 50, (2, 30), device="cuda")
        mask = torch.arange(30, device="cuda") < torch.tensor([[30], [11]], device="cuda")
        wanted = model(ids, mask.long()).logits[mask]
        model.set_attn_implementation("flash_attention_2")
        found = model(ids, mask.long()).logits[mask]
        from transformers import modeling_flash_attention_utils as utils
        assert utils._flash_varlen_fn.__module__.startswith("kiln.")
        assert (found - wanted).abs().max() < 0.01 * wanted.abs().max()
    """
    run_script(script)


@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_and_its_gradient(device, interleaved):
    (x,), angles = (
        learned(torch.randn(2, 9, 3, 40, device=device)),
        torch.rand(12, 16, device=device),
    )
    cos, sin, incoming = angles.cos(), angles.sin(), torch.randn_like(x)
    found = rotary.apply_rotary_emb(x, cos, sin, interleaved, seqlen_offsets=3)
    wanted = rotary.apply_rotary_emb_torch(x, cos[3:], sin[3:], interleaved)
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, incoming) for y in (found, wanted)))
    back = apply_rotary(found, cos, sin, 3, interleaved=interleaved, conjugate=True)
    torch.testing.assert_close(back, x)


def test_the_rotary_layer_turns_q_and_k_in_place(device):
    (given,) = learned(torch.randn(2, 9, 8, 32, device=device))
    qkv, incoming = given.clone(), torch.randn_like(given)
    assert rotary.RotaryEmbedding(32, base=100, device=device)(qkv, num_heads_q=4) is qkv
    angles = torch.outer(torch.arange(9.0), 100 ** -(torch.arange(16) / 16)).to(device)
    turned = rotary.apply_rotary_emb_torch(given[:, :, :6], angles.cos(), angles.sin())
    wanted = torch.cat([turned, given[:, :, 6:]], 2)
    torch.testing.assert_close(qkv, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(y, given, incoming) for y in (qkv, wanted)))


def test_flash_attention_3s_other_entries(device):
    q, k, v = inputs = draw(device, 20, 20)
    out, lse, _, _ = flash_attn_3._flash_attn_forward(q, k, v, causal=True)
    packed = flash_attn_3.flash_attn_qkvpacked_func(
        torch.cat(inputs, 2), causal=True, num_heads_q=4
    )
    assert_same_bits(packed, out)

    dq, dk, dv = gradients = [*map(torch.empty_like, inputs)]
    flash_attn_3._flash_attn_backward(q, *inputs, out, lse, dq=dq, dk=dk, dv=dv, is_causal=True)
    again = flash_attn_3.flash_attn_func(*(inputs := learned(*inputs)), causal=True)
    torch.testing.assert_close(
        gradients, [*torch.autograd.grad(again, inputs, q)], atol=0.05, rtol=0.02
    )

    outs, lses = torch.randn(3, 2, 5, 4, 16, device=device), torch.randn(3, 2, 5, 4, device=device)
    wanted = (outs * lses.softmax(0)[..., None]).sum(0), lses.logsumexp(0)
    torch.testing.assert_close(flash_attn_3.flash_attn_combine(outs, lses), wanted)


def test_only_asking_for_a_gradient_that_there_is_not_fails(device):
    q, k, v = draw(device, 20, 32)
    narrow = flash_attn_3.flash_attn_func(*learned(*(x.to(E4M3) for x in (q, k, v))))
    pages, layout = in_pages([k, v], [32, 32], 16)
    bounds = offsets([20, 20], device), offsets([32, 32], device), 20, 32
    paged = flash_attn.flash_attn_varlen_func(
        *learned(q.flatten(0, 1), *pages), *bounds, block_table=layout["block_table"]
    )
    for out in narrow, paged:
        with pytest.raises(NotImplementedError, match="on pages or in fp8 has no backward"):
            out.sum().backward()


def test_aiter_on_a_pool_of_tokens(device):
    q, k, v = draw(device, 20, 32)
    slots = torch.randperm(64, device=device)
    pools = (x.flatten(0, 1)[slots.argsort()] for x in (k, v))
    lists = offsets([20, 20], device), offsets([32, 32], device), slots.int()
    found = aiter.mha_batch_prefill_func(q.flatten(0, 1), *pools, *lists, 20, 32, causal=True)
    wanted = kiln.attention(q, k, v, causal=True).flatten(0, 1)
    torch.testing.assert_close(found, wanted, atol=0.02, rtol=0.02)


def test_flashinfer_appends_to_the_cache_of_mla(device):
    new, cache = torch.randn(3, 80, device=device), torch.zeros(4, 2, 80, device=device)
    batches, positions, pages, starts, last = (
        torch.tensor(x, dtype=torch.int32, device=device)
        for x in ([0, 0, 1], [1, 2, 0], [3, 0, 2], [0, 2, 3], [1, 1])
    )
    parts, caches = new.split(64, -1), cache.split(64, -1)
    flashinfer.append_paged_mla_kv_cache(*parts, batches, positions, *caches, pages, starts, last)
    wanted = torch.zeros_like(cache)
    wanted[[3, 0, 2], [1, 0, 0]] = new
    assert torch.equal(cache, wanted)


def test_they_compile_whole():
    q, k, v = draw("cpu", 20, 20, heads=(2, 2))
    cos, lengths = torch.rand(32, 16), torch.tensor([7, 20], dtype=torch.int32)

    def everything(q, k, v):
        packed, bounds = (
            [x.flatten(0, 1) for x in (q, k, v)],
            torch.arange(3, dtype=torch.int32) * 20,
        )
        return [
            flash_attn.flash_attn_func(q, k, v, causal=True),
            flash_attn.flash_attn_qkvpacked_func(torch.stack([q, k, v], 2)),
            flash_attn.flash_attn_varlen_func(*packed, bounds, bounds, 20, 20),
            flash_attn.flash_attn_with_kvcache(q, k, v, cache_seqlens=lengths),
            flash_attn_3.flash_attn_func(q, k, v),
            rotary.apply_rotary_emb(q, cos, cos),
        ]

    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    assert_same_bits(compiled(q, k, v), everything(q, k, v))


@pytest.mark.parametrize("compiled", [False, True])
def test_autocast_leaves_inputs_of_16_bits_alone(device, compiled):
    q, k, v = draw(device, 20, 20, dtype=torch.float16)
    calls = (
        lambda: flash_attn.flash_attn_func(q, k, v),
        lambda: flash_attn.flash_attn_with_kvcache(q, k, v),
        lambda: flash_attn_3.flash_attn_func(q, k, v),
        lambda: aiter.flash_attn_func(q, k, v),
        lambda: flashinfer.single_prefill_with_kv_cache(q[0], k[0], v[0]),
    )
    for call in calls[:1] if compiled else calls:
        with torch.autocast(device, torch.bfloat16):
            found = (torch.compile(call, backend="eager", fullgraph=True) if compiled else call)()
        assert_same_bits(found, call())
    with torch.autocast(device, torch.bfloat16):
        assert flash_attn.flash_attn_func(q.float(), k, v).dtype == torch.bfloat16


def test_a_tensor_may_stand_for_a_number(device):
    """transformers passes the longest of the packed documents that way."""
    q, k, v = (x[0] for x in draw(device, 20, 20))
    starts, longest, scale = offsets([5, 15], device), torch.tensor(15), torch.tensor(0.25)
    varlen = flash_attn_3.flash_attn_varlen_func
    found = varlen(q, k, v, starts, starts, longest, longest, softmax_scale=scale)
    assert_same_bits(found, varlen(q, k, v, starts, starts, 15, 15, softmax_scale=0.25))
    sdpa = kiln.scaled_dot_product_attention
    assert_same_bits(sdpa(q, q, q, scale=scale), sdpa(q, q, q, scale=0.25))
    with pytest.raises(ValueError, match="scale requires gradients"):
        sdpa(q, q, q, scale=scale.requires_grad_())


def test_rotary_in_place_keeps_the_rows_of_no_sequence(device):
    x, angles = torch.randn(9, 2, 16, device=device), torch.rand(9, 8, device=device)
    cos, sin, wanted = angles.cos(), angles.sin(), x.clone()
    wanted[:6] = rotary.apply_rotary_emb_torch(x[:6], cos[:6], sin[:6])
    rotary.apply_rotary_emb(x, cos, sin, inplace=True, cu_seqlens=offsets([6], device))
    torch.testing.assert_close(x, wanted)


@pytest.mark.parametrize(
    ("kind", "compiled"),
    [*product(["leaf", "computed"], [False, True]), ("view of a leaf", False), ("unbound", False)],
)
def test_rotary_in_place_under_autograd(kind, compiled):
    source, (cos, sin) = torch.randn(2, 2, 5, 3, 2, 16), torch.randn(2, 5, 8)
    turn = rotary.apply_rotary_emb_qkv_
    if compiled:
        turn = torch.compile(turn, fullgraph=True, backend="aot_eager")
    leaf = (source[0] if kind in ("leaf", "computed") else source).clone().requires_grad_()
    qkv = {
        "leaf": lambda: leaf,
        "view of a leaf": lambda: leaf[0],
        "computed": leaf.clone,
        "unbound": lambda: leaf.clone().unbind()[0],
    }[kind]()
    found = turn(qkv, cos, sin)

    x = source[0].requires_grad_()
    turned = [rotary.apply_rotary_emb_torch(x[:, :, part], cos, sin) for part in (0, 1)]
    wanted = torch.stack([*turned, x[:, :, 2]], dim=2)
    torch.testing.assert_close((found, qkv), (wanted, wanted))
    found.backward(source[1])
    wanted.backward(source[1])
    torch.testing.assert_close(leaf.grad if leaf.shape == x.shape else leaf.grad[0], x.grad)


def test_a_subclass_of_the_rotary_layer_reads_its_tables():
    layer = rotary.RotaryEmbedding(8, base=16)
    layer._update_cos_sin_cache(3, device=torch.device("cpu"), dtype=torch.float32)
    angles = torch.outer(torch.arange(3.0), 0.5 ** torch.arange(4))
    torch.testing.assert_close((layer._cos_cached, layer._sin_cached), (angles.cos(), angles.sin()))


def test_pages_need_to_say_where_their_keys_end():
    q, k, v = draw("cpu", 16, 16)
    ids, last = torch.tensor([0, 1], dtype=torch.int32), torch.tensor([5], dtype=torch.int32)
    lists = offsets([16], "cpu"), offsets([2], "cpu"), ids
    with pytest.raises(ValueError, match="kv_last_page_lens: "):
        aiter.mha_batch_prefill_func(q[0], k, v, *lists, 16, 21)
    with pytest.raises(ValueError, match="last_page_len: a block_table does not say"):
        kiln.attention(q[:1], k, v, block_table=ids[None], last_page_len=last)
