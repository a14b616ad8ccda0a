"""What a drop-in is given is honoured or refused: gradients, defaults and equal bits."""

from unittest.mock import Mock

import pytest
import torch

import kiln
from kiln.compat import aiter, flash_attn, flashinfer, vllm_flash_attn
from kiln.compat import flash_attn_interface as flash_attn_3
from kiln.compat.flash_attn import flash_attn_interface as entries
from oracle import Oracle
from support import (
    E4M3,
    assert_same_bits,
    differentiate,
    draw,
    draw_packed,
    in_pages,
    integers,
    learned,
    normal,
    offsets,
)

# Each takes q, k, v and `causal`, and returns out and the lse first.
WITH_LSE = {
    "flash_attn": lambda *x, **y: flash_attn.flash_attn_func(*x, **y, return_attn_probs=True),
    "its entry": lambda *x, causal: entries._flash_attn_forward(
        *x, 0.0, None, causal, -1, -1, 0.0, None, False
    ),
    "flash_attn_3": lambda *x, **y: flash_attn_3.flash_attn_func(*x, **y, return_attn_probs=True),
    "aiter": lambda *x, **y: aiter.flash_attn_func(*x, **y, return_lse=True),
}


@pytest.mark.parametrize("library", WITH_LSE)
def test_halves_that_are_merged_by_their_lses_have_the_whole_s_gradients(device, library):
    q, k, v = learned(*draw(device, 20, 60, dtype=torch.float32))
    halves = zip(k.chunk(2, 1), v.chunk(2, 1), strict=True)
    parts = [WITH_LSE[library](q, *half, causal=False) for half in halves]
    lse = torch.logaddexp(parts[0][1], parts[1][1])
    out = sum(part[0] * (part[1] - lse).exp().mT[..., None] for part in parts)
    out_gradient = torch.randn_like(out)
    expected = differentiate(q, k, v, out_gradient)[2].values()
    found = torch.autograd.grad(out, (q, k, v), out_gradient)
    torch.testing.assert_close(found, tuple(expected), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("library", [*WITH_LSE, "alibi"])
def test_an_infinite_or_shifted_lse_passes_its_gradient_on(device, library):
    inputs = learned(*draw(device, 5, 2))
    options = {"causal": True}
    if library == "alibi":
        library, options["alibi_slopes"] = "flash_attn", torch.rand(4, device=device)
    out, lse, *_ = WITH_LSE[library](*inputs, **options)
    seeds = torch.randn_like(out), torch.randn_like(lse)
    assert lse[..., :3].isinf().all()
    expected = differentiate(*inputs, seeds[0], seeds[1] * lse.isfinite(), **options)[2].values()
    assert_same_bits(torch.autograd.grad((out, lse), inputs, seeds), tuple(expected))


def vllm(q, k, v, **options):
    lengths = offsets([q.shape[1]] * len(q), q.device)
    return vllm_flash_attn.flash_attn_varlen_func(
        q.flatten(0, 1), k, v, q.shape[1], lengths, k.shape[1], **options
    )


def test_functions_for_inference_refuse_a_backward_pass(device):
    q, k, v = draw(device, 1, 9)
    used, place = integers([9, 9], device), torch.empty_like(q[:, 0])
    for attend in [
        lambda q: flash_attn.flash_attn_with_kvcache(q, k, v, return_softmax_lse=True)[1],
        lambda q: flash_attn_3.flash_attn_with_kvcache(q, k, v),
        lambda q: vllm(q, k, v, seqused_k=used),
        lambda q: (vllm(q, k, v, seqused_k=used, out=place), place)[1],
        lambda q: flashinfer.single_decode_with_kv_cache(q[0, 0], k[0], v[0]),
        lambda q: flashinfer.single_prefill_with_kv_cache(q[0], k[0], v[0], return_lse=True)[1],
        lambda q: flashinfer.merge_states(q, q[..., 0])[0],
    ]:
        expected = attend(q).clone()
        assert not expected.requires_grad
        (leaf,) = learned(q)
        assert_same_bits(found := attend(leaf), expected)
        with pytest.raises(NotImplementedError, match="has no backward pass"):
            (found.sum() + leaf.sum()).backward()


def test_each_library_s_default_scale_with_qv(device):
    q, k, v = draw(device, 3, 40)
    qv, used = torch.randn_like(q), integers([40, 40], device)
    out = vllm(q, k, v, seqused_k=used, q_v=qv.flatten(0, 1), fa_version=3)
    joined = torch.cat([q, qv], -1), torch.cat([k, v], -1), v
    Oracle(*joined, scale=64**-0.5).check_out(out.view_as(q))
    for function in flash_attn_3.flash_attn_func, flash_attn_3.flash_attn_with_kvcache:
        Oracle(*joined, scale=128**-0.5).check_out(function(q, k, v, qv=qv))


def test_one_split_makes_a_request_independent_of_its_batch(device, monkeypatch):
    """A long prompt beside it would otherwise change its tiles."""
    monkeypatch.setattr(kiln, "attention", attention := Mock(wraps=kiln.attention))
    q = normal(601, 8, 64, device=device)
    pages, layout = in_pages(draw(device, 0, 2000)[1:], [2000, 900], 256)

    def first_of(queries):
        own = {name: x[: len(queries)] for name, x in layout.items()}
        lengths = max(queries), offsets(queries, device), 2000
        out, lse = vllm_flash_attn.flash_attn_varlen_func(
            q[: sum(queries)], *pages, *lengths, num_splits=1, return_softmax_lse=True, **own
        )
        return out[0], lse[:, 0]

    assert_same_bits(first_of([1]), first_of([1, 600]))
    assert [call.kwargs["batch_invariant"] for call in attention.call_args_list] == [True, True]


@pytest.mark.parametrize("is_prefill", [False, True])
def test_flashinfer_s_second_account_of_the_pages_must_agree(device, is_prefill):
    workspace = torch.empty(0, device=device)
    lists = [integers(x, device) for x in ([0, 2, 3], [5, 1, 4], [3, 16])]
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(workspace)
    if is_prefill:
        wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(workspace)
        lists.insert(0, offsets([1, 1], device))

    def plan(**others):
        wrapper.plan(*lists, 4, 2, 64, 16, **{n: integers(x, device) for n, x in others.items()})

    plan(seq_lens=[19, 16], block_tables=[[5, 1, 0], [4, 9, 9]])
    for name, wrong in [
        ("seq_lens", [18, 16]),
        ("block_tables", [[1, 5], [4, 0]]),
        ("block_tables", [[5], [4]]),
    ]:
        with pytest.raises(ValueError, match=f"^{name}: they differ"):
            plan(**{name: wrong})


def test_flashinfer_s_ragged_wrapper(device):
    inputs, layout = draw_packed(device, [5, 30], [9, 30], dtype=torch.float16)
    inputs = [x.to(E4M3) for x in inputs]
    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(inputs[0].new_empty(0))
    arguments = *layout.values(), 4, 2, 64
    with pytest.raises(ValueError, match=r"^seq_lens: they differ"):
        wrapper.plan(*arguments, seq_lens=integers([9, 29], device))
    wrapper.plan(*arguments, seq_lens=integers([9, 30], device), q_data_type=E4M3)
    assert_same_bits(wrapper.run(*inputs), kiln.attention(*inputs, **layout))  # In bfloat16.
