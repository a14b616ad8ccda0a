"""`score_mod` and `mask_mod`, in every pass and layout."""

import json

import pytest
import torch

import kiln
from examples import variants
from flex import check_against_flex, eager_flex
from support import (
    E4M3,
    ROOT,
    amid_poison,
    as_saved,
    assert_same_bits,
    differentiate,
    draw,
    draw_packed,
    in_pages,
    learned,
    oracle_for,
    relative_error,
    run_python,
)


def causal_mod(b, h, q, kv):
    return kv <= q


def test_documents(device):
    ids = (torch.rand(2, 500, device=device) < 0.01).cumsum(1)
    check_against_flex(*draw(device, 500, 500), lambda: variants.documents(ids))


def test_prefix_lm(device):
    prefix = torch.tensor([30, 290], device=device)
    check_against_flex(*draw(device, 333, 333), lambda: variants.prefix_lm(prefix))


def test_neighbourhood(device):
    check_against_flex(*draw(device, 437, 437), lambda: variants.neighbourhood(23, 19, 2))


def test_relative_bias(device):
    table = torch.randn(4, 41, device=device)
    check_against_flex(*draw(device, 150, 150), variants.relative_bias, table)


@pytest.mark.nvrtc
def test_the_examples_run_and_do_not_spill_on_hopper(tmp_path):
    cache, bundle = tmp_path / "cache", tmp_path / "bundle"
    printed = run_python(ROOT / "examples" / "variants.py", KILN_CACHE_DIR=cache)
    assert "The table's gradient" in printed

    run_python("-m", "kiln", "warm", cache, "--target", "sm_90a", "--out", bundle)
    manifests = [json.loads(file.read_text()) for file in bundle.glob("*/manifest.json")]
    assert len([manifest for manifest in manifests if "sources" in manifest["variant"]]) >= 12
    for manifest in manifests:
        assert (manifest["loadable"], manifest["warnings"]) == ("kernel.cubin", [])


def test_captures_of_each_shape_get_gradients(device):
    def variant(by_query, by_key, by_both):
        def score_mod(s, b, h, q, kv):
            return torch.tanh(s * by_query[q]) * by_both[h, q % 5, kv % 7] + by_key[b, kv]

        return {"score_mod": score_mod, "mask_mod": lambda b, h, q, kv: (q + kv + h) % 3 != 0}

    captures = [1 + torch.rand(shape, device=device) for shape in [(70,), (2, 131), (4, 5, 7)]]
    check_against_flex(*draw(device, 70, 131), variant, *captures, top_left=True)


def test_captures_of_few_elements_get_exact_gradients():
    """In 16 bits, the ratio of two such errors would be a matter of chance."""
    inputs = *draw("cpu", 70, 70, dtype=torch.float32), 1 + torch.rand(1), 1 + torch.rand(4)
    incoming = torch.randn_like(inputs[0])

    def gradients(attention, dtype):
        q, k, v, gain, by_head = learned(*(x.to(dtype) for x in inputs))
        out = attention(
            q, k, v, score_mod=lambda s, b, h, q, kv: torch.tanh(s * gain[b * 0]) * by_head[h]
        )
        return torch.cat(torch.autograd.grad(out, (gain, by_head), incoming.to(dtype))).float()

    found, exact = gradients(kiln.attention, torch.float32), gradients(eager_flex, torch.float64)
    torch.testing.assert_close(found, exact, rtol=1e-5, atol=2e-5)


def test_a_tensor_of_no_axes_gets_a_gradient(device):
    q, k, v = draw(device, 70, 70)
    gain, (same,) = torch.tensor(1.5, device=device, requires_grad=True), learned(q)
    kiln.attention(
        same, k, v, score_mod=lambda s, b, h, q, kv: s * gain
    ).float().square().sum().backward()
    assert gain.grad.item() == pytest.approx((same.grad.float() * q).sum().item() / 1.5, rel=0.01)


def test_a_capture_may_be_all_that_learns(device):
    inputs, table = draw(device, 40, 40), torch.randn(4, 9, device=device, requires_grad=True)
    options = variants.relative_bias(table)
    alone = torch.autograd.grad(kiln.attention(*inputs, **options).sum(), table)
    together = torch.autograd.grad(kiln.attention(*learned(*inputs), **options).sum(), table)
    torch.testing.assert_close(alone, together, rtol=1e-4, atol=1e-4)
    with pytest.raises(ValueError, match=r"score_mod: .* deterministic"):
        kiln.attention(*inputs, **options, deterministic=True).sum().backward()


def test_a_slope_that_is_infinite_outside_the_sequences_does_no_harm(device):
    def variant(weight):
        return {"score_mod": lambda s, b, h, q, kv: s * weight[h] / (50 - kv) / (q + 1) * 30}

    check_against_flex(*draw(device, 50, 50), variant, 1 + torch.rand(4, device=device))


def test_a_users_causal_mask_gives_the_bits_of_the_built_in_one(device):
    q, k, v = draw(device, 300, 401)
    tensors = q, k, v, torch.randn_like(q)
    written = differentiate(*tensors, mask_mod=causal_mod, top_left=False)
    in_two_passes = {"window": (401, None)} if device == "cpu" else {}  # It hides no more keys.
    assert_same_bits(written, differentiate(*tensors, causal=True, **in_two_passes))


def test_an_arithmetic_mask_skips_blocks(device):
    """A block that was computed would multiply a weight of zero by NaN."""
    q, k, v = draw(device, 1500, 1500, batch=1, heads=(1, 1))
    reach = torch.tensor([40], device=device)  # An int64.

    def mask_mod(b, h, q, kv):
        return torch.where(q < 100, kv < 10, (q - kv).abs() - reach[h] <= 0)

    expected = kiln.attention(q, k, v, mask_mod=mask_mod)
    v[:, :100], v[:, 1400:] = torch.nan, torch.nan
    assert_same_bits(kiln.attention(q, k, v, mask_mod=mask_mod)[:, 700:800], expected[:, 700:800])


def as_mods(slopes, left):
    return {
        "score_mod": lambda s, b, h, q, kv: s - slopes[h] * (q - kv).abs(),
        "mask_mod": lambda b, h, q, kv: (kv <= q) & (q - kv <= left),
    }


def check_as_built_in(q, k, v, **layout):
    slopes = torch.rand(q.shape[-2], device=q.device) / 8
    out, lse = kiln.attention(q, k, v, return_lse=True, **as_mods(slopes, 150), **layout)
    oracle = oracle_for(q, k, v, alibi_slopes=slopes, window=(150, 0), **layout)
    oracle.check_out(out)
    oracle.check_lse(lse)


def test_packed(device):
    inputs, layout = draw_packed(device, [3, 0, 200, 70], [90, 5, 200, 260], spare=7)
    layout["top_left"] = False
    check_as_built_in(*inputs, **layout)

    slopes, incoming = torch.rand(4, device=device) / 8, torch.randn_like(inputs[0])
    options = as_mods(slopes, 50) | layout
    *_, gradients = differentiate(*inputs, incoming, **options)
    saved = as_saved(kiln.attention(*learned(*inputs), **options))
    oracle = oracle_for(*inputs, alibi_slopes=slopes, window=(50, 0), **layout)
    oracle.check_gradients(gradients, saved, incoming, None)


@pytest.mark.parametrize("queries", [1, 3])
def test_paged_decode(device, queries):
    q, *cache = draw(device, queries, 900, heads=(8, 2))
    pages, layout = in_pages(cache, [900, 77], 16)
    check_as_built_in(q, *pages, **layout)


def test_fp8(device):
    inputs = [x.to(E4M3) for x in draw(device, 200, 200)]
    slopes = torch.rand(4, device=device) / 8
    out = kiln.attention(*inputs, **as_mods(slopes, 90))
    built_in = kiln.attention(*inputs, alibi_slopes=slopes, window=(90, 0))
    assert relative_error(out, built_in.double()) < 0.01
    assert kiln.cache.entry_for(*inputs, **as_mods(slopes, 90))["fp8"]


def test_new_contents_shapes_and_numbers_compile_nothing(device):
    inputs = draw(device, 40, 40)

    def attend(heads, left):
        return kiln.attention(*inputs, **as_mods(torch.rand(heads, device=device), left))

    first, compiled = attend(4, 10), kiln.compile_count()
    assert not torch.equal(attend(9, 20), first)
    assert kiln.compile_count() == compiled


def test_a_function_needs_no_source(device):
    inputs = draw(device, 40, 40)
    typed_in = eval("lambda b, h, q, kv: kv <= q")
    assert_same_bits(
        kiln.attention(*inputs, mask_mod=typed_in), kiln.attention(*inputs, causal=True)
    )


@pytest.mark.parametrize("stride", [1, 1000, 2**40, -(2**40)])
def test_an_index_out_of_range_reads_zero(device, stride):
    inputs, table = draw(device, 40, 40), amid_poison(torch.randn(8, device=device))
    (table,) = learned(table)
    strides = torch.tensor([stride], device=device)
    out = kiln.attention(*inputs, score_mod=lambda s, b, h, q, kv: s + table[kv * strides[0]])
    places = torch.arange(40, device=device) * stride
    bias = table[places.clamp(0, 7)] * ((places >= 0) & (places < 8))
    expected = kiln.attention(*inputs, bias=bias)
    assert_same_bits(out, expected)
    found, wanted = (torch.autograd.grad(x.float().square().sum(), table) for x in (out, expected))
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-4)


def test_mods_may_be_text(device):
    inputs = draw(device, 40, 40)
    text = "@record\nclass mask_mod:\n    left: i32\n\n    def __call__(self, at):\n"
    text += "        return at.key >= at.query - self.left\n"
    out = kiln.attention(*inputs, mask_mod=text, **{"mask_mod.left": 5})
    assert_same_bits(out, kiln.attention(*inputs, window=(5, None)))
    for captures, message in [
        ({}, "mask_mod.left: the mod has this field, but it is not given"),
        ({"mask_mod.left": 5, "mask_mod.up": 1}, "mask_mod.up: .* no such field"),
        ({"mask_mod.left": 5, "score_mod.x": 1}, "score_mod.x: .* no such mod"),
        ({"mask_mod.left": 0.5}, "mask_mod.left: expected an integer"),
    ]:
        with pytest.raises(ValueError, match=message):
            kiln.attention(*inputs, mask_mod=text, **captures)
    with pytest.raises(kiln.CompileError, match=r"<mask_mod>:6:\d+"):
        kiln.attention(*inputs, mask_mod=text.replace("at.key", "at.kee"))
