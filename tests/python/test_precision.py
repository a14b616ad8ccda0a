"""`precision="fp8"` quantises the tokens that attention reads, and centres the keys."""

import pytest
import torch

import kiln
from random_calls import draw_call, seeds
from support import (
    assert_same_bits,
    differentiate,
    draw,
    draw_packed,
    integers,
    learned,
    poisoned_allocations,
    relative_error,
    wait_and_check,
)

FP8 = {"precision": "fp8"}


def in_float32(*inputs, **options):
    """The other tests hold this to float64."""
    return kiln.attention(*(x.float() for x in inputs), **options)


@pytest.mark.parametrize("lengths", [None, [256, 200, 129, 131]])
@pytest.mark.parametrize(
    ("rows", "padding"),
    [([2, 0, 3, 1], None), (None, [0, 5, 64, 100]), ([4, 4, 1, 4], [0, 5, 64, 100])],
)
def test_the_rows_and_padding_of_a_cache(device, rows, padding, lengths):
    q, k, v = draw(device, 1, 256, batch=5 if rows else 4, heads=(2, 2))
    q, v = q[:4], v * torch.logspace(0, 3, len(v), device=device).view(-1, 1, 1, 1).to(v)
    given = {"cache_batch_idx": rows, "cache_leftpad": padding, "seqused_k": lengths}
    options = {name: integers(x, device) for name, x in given.items() if x}
    for row, count in enumerate(padding if not rows else []):
        k[row, :count] = v[row, :count] = torch.nan
    with poisoned_allocations():
        out = kiln.attention(q, k, v, **FP8, **options)
    for ours, wanted in zip(out, in_float32(q, k, v, **options), strict=True):
        assert relative_error(ours, wanted) < 0.09


def test_a_bad_row_of_a_cache_is_reported(device):
    """On a GPU, attention may already hear of what quantising has found."""
    with pytest.raises(ValueError, match=r"cache_batch_idx.*sequence 1"):  # noqa: PT012
        kiln.attention(*draw(device, 1, 9), cache_batch_idx=integers([0, 2], device), **FP8)
        wait_and_check(device)


@pytest.mark.parametrize("junk", [1e6, torch.inf, torch.nan])
@pytest.mark.parametrize("options", [{"window": (32, 0)}, {"chunk": 100}], ids=str)
def test_keys_before_the_window_change_no_bit(device, options, junk):
    q, k, v = draw(device, 8, 256)
    clean = kiln.attention(q, k, v, **FP8, **options)
    assert relative_error(clean, in_float32(q, k, v, **options)) < 0.06
    k[:, :200] = v[:, :200] = junk
    assert_same_bits(kiln.attention(q, k, v, **FP8, **options), clean)


def test_huge_keys_that_a_mask_hides_do_not_spoil_the_centre(device):
    q, k, v = draw(device, 64, 1024)
    k[:, 128:] = 1e4
    mask = torch.arange(1024, device=device) < 128
    out = kiln.attention(q, k, v, mask=mask, **FP8)
    assert relative_error(out, in_float32(q, k, v, mask=mask)) < 0.06


@seeds(cpu=range(4000, 4006), cuda=range(4000, 4016))
def test_random_calls(device, seed):
    call = draw_call(device, seed, backward=True)
    given = call.out_gradient(), call.lse_gradient() if call.chance(0.4) else None
    out, _, gradients = differentiate(*call.inputs, *given, **FP8, **call.options)
    wide = [x.float() for x in (*call.inputs, given[0])]
    wanted, _, exact = differentiate(*wide, given[1], **call.options)
    assert (out - wanted).norm() <= 0.25 * wanted.norm()
    assert (gradients["v"] - exact["v"]).norm() <= 0.25 * exact["v"].norm()
    assert all(x.isfinite().all() for x in gradients.values())


def offset_keys(inputs, offset):
    """Their mean is `offset` times their spread."""
    q, k, v = (x.float() for x in inputs)
    return q, k + offset * torch.randn(k.shape[-2:], device=k.device), v


def seeing(what, device):
    return {
        "nothing": {},
        "causal": {"causal": True},
        "bias": {"bias": torch.randn(300, device=device)},
        "sinks": {"sinks": torch.randn(4, device=device)},
        "softcap": {"softcap": 50.0},
        "score_mod": {"score_mod": lambda score, b, h, q, kv: score + (score / 2).tanh()},
    }[what]


@pytest.mark.parametrize("offset", [10, 30])
@pytest.mark.parametrize("what", ["nothing", "causal", "bias", "sinks", "softcap", "score_mod"])
def test_keys_that_share_an_offset(device, what, offset):
    inputs, options = offset_keys(draw(device, 300, 300), offset), seeing(what, device)
    incoming = torch.randn_like(inputs[0])
    out, lse, gradients = differentiate(*inputs, incoming, **FP8, **options)
    wanted, true_lse, exact = differentiate(*inputs, incoming, **options)
    assert relative_error(out, wanted) < 0.08
    assert (lse - true_lse).abs().mean() < 0.02
    for name in "qkv":
        assert relative_error(gradients[name], exact[name]) < 0.12, name


def test_the_statistics_and_the_gradient_of_the_lse_are_of_the_true_scores(device):
    inputs, layout = draw_packed(device, [70, 0, 130], [150, 3, 200], head_dim=40)
    inputs = offset_keys(inputs, 10)
    ours, theirs = (kiln.attention(*inputs, return_stats=True, **x, **layout) for x in (FP8, {}))
    assert (ours[1] - theirs[1]).abs().mean() < 0.1
    incoming = torch.randn_like(ours[0]), torch.randn_like(ours[1])
    ours, theirs = (differentiate(*inputs, *incoming, **x, **layout)[2] for x in (FP8, {}))
    for name in "qkv":
        assert relative_error(ours[name], theirs[name]) < 0.09, name


def test_shares_of_the_gradient_over_keys_with_other_centres_add_up(device):
    q, k, v = learned(*offset_keys(draw(device, 100, 256, heads=(16, 16)), 1))
    with torch.no_grad():
        k[:, 128:] += 0.5
    incoming = torch.randn_like(q)
    out, lse = kiln.attention(q, k, v, return_lse=True)
    (exact,) = torch.autograd.grad(out, q, incoming)
    halves = zip(k.chunk(2, dim=1), v.chunk(2, dim=1), strict=True)
    shares = [kiln.attention_backward(incoming, q, *half, out, lse, **FP8).q for half in halves]
    assert relative_error(sum(shares), exact) < 0.1
