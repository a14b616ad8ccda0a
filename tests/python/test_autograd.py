"""How attention fits into autograd, and what `attention_backward` takes and gives.

test_backward.py holds the numerics.
"""

import weakref

import pytest
import torch

import kiln
from support import assert_same_bits, draw, poisoned_allocations


def learning(device="cpu", **sizes):
    return [x.requires_grad_() for x in draw(device, 6, 9, **{"heads": (2, 2)} | sizes)]


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_nothing_is_recorded_with_gradients_off(mode):
    q, k, v = learning()
    expected = kiln.attention(q, k, v)
    with mode():
        results = kiln.attention(q, k, v), kiln.attention(q, k, v, out=torch.empty_like(q))
    for out in results:
        assert not out.requires_grad
        assert torch.equal(out, expected)


def test_gradients_pass_through_a_given_out(device):
    inputs = learning(device)
    expected = torch.autograd.grad(kiln.attention(*inputs).sum(), inputs)
    whole = inputs[0].new_zeros(2, *inputs[0].shape)
    out = whole[1]
    assert kiln.attention(*inputs, out=out, return_lse=True)[0] is out
    assert_same_bits(torch.autograd.grad(whole.sum(), inputs), expected)


def test_statistics_take_no_gradient():
    out, lse, highest, total = kiln.attention(*learning(), return_lse=True, return_stats=True)
    assert [x.requires_grad for x in (out, lse, highest, total)] == [True, True, False, False]
    torch.testing.assert_close(highest + total.log(), lse)


def test_gradients_are_never_dropped_silently():
    q, k, v = learning()
    with pytest.raises(ValueError, match=r"^out requires gradients"):
        kiln.attention(q.detach(), k.detach(), v.detach(), out=q)
    with pytest.raises(ValueError, match=r"^alibi_slopes requires gradients"):
        kiln.attention(q, k, v, alibi_slopes=torch.ones(2, dtype=q.dtype, requires_grad=True))
    with pytest.raises(ValueError, match=r"^block_table: it is for serving, and has no backward"):
        kiln.attention(q, k, v, block_table=torch.zeros(2, 1, dtype=torch.int32))
    with pytest.raises(ValueError, match=r"^q's head_dim: the backward pass in fp8 takes 1 to"):
        kiln.attention(*learning(head_dim=512), precision="fp8")
    (gradient,) = torch.autograd.grad(kiln.attention(q, k, v).sum(), q, create_graph=True)
    with pytest.raises(NotImplementedError, match="double backward"):
        (gradient + q).sum().backward()


def test_autograd_notices_what_attention_overwrites():
    q, k, v = draw("cpu", 6, 9, heads=(2, 2))
    out, lse = kiln.attention(q, k, v, return_lse=True)
    for overwrite in (
        lambda x: kiln.attention(q, k, v, out=x),
        lambda x: kiln.attention_backward(out, q, k, v, out, lse, q_gradient=x),
    ):
        saved = torch.ones_like(q)
        loss = (saved * torch.ones_like(q, requires_grad=True)).sum()
        overwrite(saved)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


def test_every_tensor_is_saved_where_autograd_sees_it():
    q, k, v = learning()
    lengths = torch.tensor([9, 4], dtype=torch.int32)
    out = kiln.attention(q, k, v, seqused_k=lengths)
    lengths[1] = 5
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()

    doubled = 2 * q
    reference = weakref.ref(doubled)
    with torch.autograd.graph.saved_tensors_hooks(lambda x: None, lambda x: x):
        out = kiln.attention(doubled, k, v, seqused_k=lengths)
    del doubled
    assert reference() is None


def test_backward_by_hand_equals_autograd(device):
    """In float32, where autograd has no remainder to add to out."""
    q, k, v = (x.detach().float().requires_grad_() for x in learning(device))
    k, v = (x.detach().transpose(1, 2).contiguous().requires_grad_() for x in (k, v))
    sinks = torch.randn(2, dtype=q.dtype, device=device, requires_grad=True)
    options = {"kv_layout": "HND", "sinks": sinks}
    out, lse = kiln.attention(q, k, v, return_lse=True, **options)
    seeds = torch.randn_like(out), torch.randn_like(lse)
    expected = torch.autograd.grad((out, lse), (q, k, v, sinks), seeds)

    place = torch.empty_like(k)
    wanted = {"wanted": ["q", "k", "v", "sinks"], "k_gradient": place, "lse_gradient": seeds[1]}
    gradients = kiln.attention_backward(seeds[0], q, k, v, out, lse, **wanted, **options)
    assert gradients.k is place
    assert gradients.bias is None
    assert_same_bits((*gradients[:3], gradients.sinks), expected)
    delta = (out.float() * seeds[0].float()).sum(-1).transpose(1, 2) - seeds[1]
    torch.testing.assert_close(gradients.delta, delta)


@pytest.mark.parametrize("options", [{}, {"window": (9, 9)}], ids=["one pass", "two"])
def test_a_lone_key_gives_q_and_k_no_gradient(device, options):
    q, k, v = (x.requires_grad_() for x in draw(device, 6, 1, heads=(2, 2)))

    def gradients(loss, **more):
        out, lse = kiln.attention(q, k, v, return_lse=True, **options, **more)
        return torch.autograd.grad(loss(out, lse), (q, k))

    assert not any(x.any() for x in gradients(lambda out, _: out.square().sum()))
    assert all(x.any() for x in gradients(lambda _, lse: lse.sum()))
    sinks = torch.zeros(2, device=device)
    assert all(x.any() for x in gradients(lambda out, _: out.square().sum(), sinks=sinks))


@pytest.mark.parametrize("options", [{}, {"window": (3, 3)}, {"precision": "fp8"}], ids=str)
def test_keys_that_no_head_reads(device, options):
    q, k, v = learning(device, heads=(0, 2))
    with poisoned_allocations():
        gradients = torch.autograd.grad(kiln.attention(q, k, v, **options).sum(), (k, v))
    assert not any(x.any() for x in gradients)
