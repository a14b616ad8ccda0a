"""fp8 attention where it usually goes wrong: long rows, outliers, zeros and overflow."""

import pytest
import torch

import kiln
from kiln.compat import flash_attn, flash_attn_interface
from support import (
    E4M3,
    assert_same_bits,
    differentiate,
    draw,
    draw_packed,
    integers,
    normal,
    oracle_for,
    relative_error,
    reported,
)
from textbook import Problem

LONG = 131_072


def exact(q, k, v, **options):
    """In float64. The inputs are dense."""
    problem = Problem(q, k, **options)
    return problem.attend(problem.operands(q.double(), k.double(), v.double())).out.transpose(1, 2)


def per_head(q, k, v):
    pairs = dict(zip("qkv", map(kiln.quantize, (q, k, v)), strict=True))
    descales = {f"{name}_descale": pair.descale for name, pair in pairs.items()}
    return {name: pair.values for name, pair in pairs.items()} | descales


@pytest.mark.parametrize("head_dim", [128, 256])
@pytest.mark.parametrize("noise", [0, 1])
def test_long_rows_keep_their_sums(device, head_dim, noise):
    q, k, v = draw(device, 16, LONG, batch=1, heads=(1, 1), head_dim=head_dim)
    v = 1 + noise * v
    wanted = exact(q, k, v)
    for out in kiln.attention(**per_head(q, k, v)), kiln.attention(q, k, v, precision="fp8"):
        assert ((out - wanted).abs() / wanted).max() < 0.02
        assert relative_error(out, wanted) < 0.01


@pytest.mark.parametrize("rise", [20, 2000])
def test_scores_that_keep_rising(device, rise):
    """No weight may pass e4m3's range while the reference lags behind the highest score."""
    q, k = (torch.zeros(1, size, 1, 32, device=device) for size in (200, 8192))
    q[..., 0], k[0, :, 0, 0] = 1, torch.linspace(0, 16, 8192, device=device)
    v = 1 + 0.25 * torch.randn_like(k)
    inputs = [x.to(E4M3) for x in (q, k, v)]
    out = kiln.attention(*inputs, scale=rise / 16)
    assert relative_error(out, exact(*inputs, scale=rise / 16)) < 0.01


def test_small_weights_add_up_beside_a_large_one(device):
    """Each is 2**-20 of the peak, which e4m3 cannot span, and all are a tenth of the row."""
    q, k, v = (torch.zeros(1, size, 1, 32, device=device) for size in (1, LONG, LONG))
    q[..., 0], k[:, -1, :, 0], v[:, :-1] = 1, 14, 1
    out = kiln.attention(q.to(E4M3), k.to(E4M3), v.to(E4M3), scale=1.0)
    assert relative_error(out, exact(q, k, v, scale=1.0)) < 0.01


def test_rotation_and_blocks_halve_the_error_on_outliers(device):
    errors = []
    for _ in range(4):
        inputs = draw(device, 1024, 4096, batch=1, heads=(4, 4), head_dim=128)
        q, k, v = (
            x + 10 * torch.randn_like(x) * (torch.rand_like(x.float()) < 0.001) for x in inputs
        )
        results = kiln.attention(q, k, v, precision="fp8"), kiln.attention(**per_head(q, k, v))
        errors.append([relative_error(out, exact(q, k, v)) for out in results])
    rotated, plain = torch.tensor(errors).mean(dim=0).tolist()
    print(f"relative L2 error: {rotated:.4f} by precision, {plain:.4f} by head")
    assert rotated <= 0.5 * plain


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"causal": True, "dropout": 0.1},
        {"window": (100, 20), "softcap": 5.0, "scale": 0.1},
    ],
    ids=["plain", "dropout", "window"],
)
@pytest.mark.parametrize(("head_dim", "packed"), [(40, False), (128, True), (256, False)])
def test_precision_under_autograd(device, head_dim, packed, options):
    inputs, layout = draw(device, 150, 270, head_dim=head_dim), {}
    if packed:
        inputs, layout = draw_packed(
            device, [150, 0, 131], [270, 5, 140], spare=3, head_dim=head_dim
        )
    if "dropout" in options:
        options = options | {"dropout_seed": kiln.draw_seed(torch.device(device))}
    out_gradient = normal(*inputs[0].shape, device=device)
    out, _, gradients = differentiate(*inputs, out_gradient, precision="fp8", **layout, **options)

    oracle = oracle_for(*inputs, **layout, **options)
    gather, run = oracle.problem.queries.gather, oracle.exact
    wanted = torch.autograd.grad(
        run.steps.out, [*run.inputs.values()], gather(out_gradient).double()
    )
    assert relative_error(gather(out), run.steps.out) < 0.07
    for x, gradient, expected in zip(inputs, gradients.values(), wanted, strict=True):
        assert (gradient.shape, gradient.dtype) == (x.shape, x.dtype)
        assert relative_error(gradient, expected) < 0.12


@pytest.mark.parametrize("zeros", ["qkvo", "q", "k", "v", "o"])
def test_zeros_give_no_nan(device, zeros):
    tensors = dict(zip("qkvo", draw(device, 140, 140) + draw(device, 140, 1)[:1], strict=True))
    q, k, v, out_gradient = (x * (name not in zeros) for name, x in tensors.items())
    out, lse, gradients = differentiate(q, k, v, out_gradient, precision="fp8")
    results = out, kiln.attention(**per_head(q, k, v))
    assert all(x.isfinite().all() for x in (*results, lse, *gradients.values()))
    if "v" in zeros:
        assert not any(x.any() for x in results)
    if "o" in zeros:
        assert not any(x.any() for x in gradients.values())


def test_an_output_in_fp8_saturates(device):
    q, k, _ = (x.to(E4M3) for x in draw(device, 70, 200))
    signs = torch.randn(64, device=device).sign()
    v = (448 * signs).expand(k.shape).contiguous().to(E4M3)
    out = kiln.attention(q, k, v, out_dtype=E4M3, out_scale=torch.tensor(1e6, device=device))
    assert_same_bits(out.float(), (448 * signs).expand(q.shape))


def test_scores_far_beyond_the_range_of_exp_pick_one_key(device):
    q, k, v = (x.to(E4M3) for x in draw(device, 70, 200, heads=(2, 2)))
    huge = torch.tensor(1e15, device=device)
    out = kiln.attention(q, k, v, q_descale=huge, k_descale=huge, out_dtype=torch.float32)
    best, runner_up = (
        torch.einsum("bqhd,bkhd->bqhk", q.double(), k.double()).topk(2).values.unbind(-1)
    )
    clear = best - runner_up > 0.1
    assert out.isfinite().all()
    torch.testing.assert_close(out[clear], exact(q, k, v, scale=1e6).float()[clear])


def test_flash_attention_3_has_a_descale_for_each_kv_head(device):
    q, k, v = (x.to(E4M3) for x in draw(device, 130, 200, heads=(6, 2)))
    descales = 0.5 + torch.rand(3, 2, 2, device=device)
    named = dict(zip(["q_descale", "k_descale", "v_descale"], descales, strict=True))
    out = flash_attn_interface.flash_attn_func(q, k, v, causal=True, **named)
    factors = descales[0].repeat_interleave(3, dim=1), *descales[1:]
    values = [x.float() * y[:, None, :, None] for x, y in zip((q, k, v), factors, strict=True)]
    assert out.dtype == torch.bfloat16
    assert relative_error(out, exact(*values, causal=True)) < 0.04


def test_descales_that_end_early_are_reported(device):
    (q, k, v), layout = draw_packed(device, [10, 10], [20, 100], heads=(2, 2))
    inputs, short = [x.to(E4M3) for x in (q, k, v)], torch.ones(2, 2, 1, device=device)
    with reported("descale", device):
        kiln.attention(*inputs, k_descale=short, descale_block=(0, 32, 0), **layout)


ONE = torch.tensor(1.0)
PAGES = {"block_table": integers([[0], [1]], "cpu"), "seqused_k": integers([9, 9], "cpu")}


@pytest.mark.parametrize(
    ("dtype", "options", "message"),
    [
        (torch.bfloat16, {"precision": "fp4"}, "precision must be"),
        (torch.bfloat16, {"precision": "fp8", "q_descale": ONE}, "q_descale and precision"),
        (torch.bfloat16, {"precision": "fp8", **PAGES}, "block_table: precision"),
        (torch.bfloat16, {"k_descale": ONE}, "k_descale: it is for e4m3"),
        (torch.bfloat16, {"out_scale": ONE}, "out_scale: it is for e4m3"),
        (torch.bfloat16, {"out_dtype": torch.float32}, "out_dtype: it is for e4m3"),
        (torch.float8_e5m2, {}, "expected e4m3, f16"),
        (E4M3, {"precision": "fp8"}, "precision: q is fp8 already"),
        (E4M3, {"v_descale": torch.ones(3)}, "v_descale"),
        (E4M3, {"descale_block": 4}, "q_descale"),
        (E4M3, {"out_dtype": torch.int32}, "out_dtype is torch.int32"),
    ],
)
def test_refusals(dtype, options, message):
    inputs = (x.to(dtype) for x in draw("cpu", 9, 9))
    with pytest.raises(ValueError, match=message):
        kiln.attention(*inputs, **options)


def test_precision_refuses_keys_that_are_wider_than_the_queries():
    q, k, v = draw("cpu", 9, 9)
    with pytest.raises(ValueError, match=r"^k: expected the shape .*, 32\), got .*, 64\)"):
        kiln.attention(q[..., :32], k, v, precision="fp8")


def test_fp8_inputs_are_refused_where_gradients_would_be_fp8_too():
    q, k, v = (x.to(E4M3) for x in draw("cpu", 9, 9))
    with pytest.raises(ValueError, match="fp8"):
        kiln.attention(q.requires_grad_(), k, v)
    with pytest.raises(ValueError, match="q: this quantises"):
        flash_attn.flash_attn_fp8_func(q, k, v)
