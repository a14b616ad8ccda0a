"""Mods compute what eager PyTorch computes with int64 indices, in 32 bits where that is enough."""

import math

import pytest
import torch
import torch.nn.functional as F

import kiln
from examples import variants
from kiln._mods.expand import expand_mods
from support import assert_same_bits, draw, in_pages, learned, relative_error


def indices(heads, queries, keys, device):
    """b, h, q and kv, over (heads, queries, keys)."""
    ranges = (torch.arange(n, device=device) for n in (heads, queries, keys))
    h, q, kv = torch.meshgrid(*ranges, indexing="ij")
    return h * 0, h, q, kv


def keys_seen(mask_mod, heads, queries, keys, device):
    """With scores of zero, a row's lse counts them."""
    q, k = (torch.zeros(1, n, heads, 32, device=device).bfloat16() for n in (queries, keys))
    _, lse = kiln.attention(q, k, k, mask_mod=mask_mod, top_left=True, return_lse=True)
    return lse[0].exp().round().long().cpu()


def scores_of(formula, x):
    """With one key, the lse is the score. `formula` also gets the number of each of `x`."""
    q, k = x.view(1, -1, 1, 1), x.new_ones(1, 1, 1, 1)
    options = {"score_mod": lambda s, b, h, q, kv: formula(s, q), "top_left": True}
    return kiln.attention(q, k, k, return_lse=True, **options)[1].flatten()


def test_a_power_of_integers_is_an_integer(device):
    seen = keys_seen(lambda b, h, q, kv: (q - kv) % 3**h == 0, 4, 128, 128, device)
    assert seen.sum(1).tolist() == [16384, 5462, 1822, 612]


def test_a_square_of_distances_does_not_overflow(device):
    def score_mod(s, b, h, q, kv):
        return s - (q - kv) ** 2 / 200

    q, k, v = draw(device, 2, 60_000, batch=1, heads=(1, 1), head_dim=32)
    b, h, rows, keys = indices(1, 2, 60_000, device)
    scores = score_mod(q[0, :, 0].double() @ k[0, :, 0].double().T / 32**0.5, b, h, rows, keys)
    out = kiln.attention(q, k, v, score_mod=score_mod, top_left=True)
    assert relative_error(out[0, :, 0], scores[0].softmax(-1) @ v[0, :, 0].double()) < 0.01


def test_uint8_is_unsigned(device):
    pad = torch.zeros(40, dtype=torch.uint8, device=device)
    assert keys_seen(lambda b, h, q, kv: ~pad[kv] == 255, 1, 3, 40, device).tolist() == [[40] * 3]


def bucket(distance):
    """T5's, whose edges lie where a logarithm is whole."""
    return (torch.log((distance + 8).float() / 8) / math.log(128 / 8) * 8).long()


MASKS = {
    "whole quotients": lambda b, h, q, kv: (kv / (q + 1) == 1) | (kv / 41 == 3) | (41 / kv == 1),
    "blocks by true division": lambda b, h, q, kv: (q / 7).floor() == (kv / 7).floor(),
    "reals' floor division": lambda b, h, q, kv: kv * 0.1 // 0.1 == q,
    "reals' remainder": lambda b, h, q, kv: (kv - q) % 0.1 < 0.05,
    "whole real powers": lambda b, h, q, kv: (q - kv) % 3.0 ** (h + 1) == 0,
    "whole logarithms": lambda b, h, q, kv: torch.log2(kv + 1).floor() == q % 10,
    "buckets": lambda b, h, q, kv: bucket((q - kv).abs()) % 2 == 0,
    "a hash": lambda b, h, q, kv: (kv + 1) * 6364136223846793005 + q > 0,
    "a scaled remainder": lambda b, h, q, kv: kv % 4 * 2**28 > q,
    "shifts": lambda b, h, q, kv: (1 << kv % 70) >> q % 64 > 0,
    "a wrap of int32": lambda b, h, q, kv: kv.int() * 2**24 >= q,
    "half precision": lambda b, h, q, kv: (kv.bfloat16() + 1) * 3 == kv * 3 + 3,
    "NaN as a bound": lambda b, h, q, kv: torch.minimum((kv - q) / (kv - q), kv).clamp(0, 2) == 1,
}


@pytest.mark.parametrize("name", MASKS)
def test_masks(device, name):
    expected = MASKS[name](*indices(2, 150, 600, "cpu")).sum(-1)
    assert 0 < expected.sum() < 2 * 150 * 600
    assert torch.equal(keys_seen(MASKS[name], 2, 150, 600, device), expected)


def test_a_quotient_that_is_two_bits_off_is_put_right(tmp_path):
    """As NVIDIA's may be. The simulator and the CPU divide exactly."""
    source = tmp_path / "refine.tile"
    source.write_text(
        "from aten import refined\n\n@kernel\ndef refine(x: View[f32, 2], out: View[f32, 1]):\n"
        "    for t in tickets(out.shape[0] // 128):\n"
        "        row = lambda i: load(x[i, :], t * 128, 128)\n"
        "        store(out, t * 128, refined(row(0), row(1), row(2)))\n"
    )
    x, y = torch.randint(1, 2**16, (2, 2**16)).float()
    rough = ((x / y).view(torch.int32) + torch.randint(-2, 3, x.shape).int()).view(torch.float32)
    out = torch.empty_like(x)
    kiln.load(source)(torch.stack([rough, x, y]), out)
    assert torch.equal(out, x / y)


def test_the_logarithm_of_a_sigmoid_has_a_finite_gradient(device):
    inputs = draw(device, 64, 64, heads=(2, 2), head_dim=32)
    q, k, v = learned(*inputs)
    out = kiln.attention(q, k, v, scale=1.0, score_mod=lambda s, *_: s.sigmoid().log())
    (found,) = torch.autograd.grad(out.sum(), q)

    q, k, v = learned(*(x.double().transpose(1, 2) for x in inputs))
    (exact,) = torch.autograd.grad(((q @ k.mT).sigmoid().log().softmax(-1) @ v).sum(), q)
    assert relative_error(found, exact.transpose(1, 2)) < 0.02


SLOPES = {
    "sigmoid": lambda x: x.sigmoid().clamp(min=1e-38).log(),
    "exp": lambda x: x.clamp(-95, 80).exp().log(),
    "log1p": lambda x: (x * x * 1e-12).log1p() * 1e8,
    "pow": lambda x: x.abs().clamp(max=9) ** 1.5 + 1.01**x + x**0,
    "ties": lambda x: x.clamp(0, 1) + torch.maximum(x, x * x) / 99 + F.relu(x) + x.abs(),
    "rsqrt": lambda x: (x * x + 1e-12).rsqrt().tanh(),
}


@pytest.mark.parametrize("name", SLOPES)
def test_gradients_at_the_edges(device, name):
    x = torch.tensor([-100, -80, -30, -18, -1, 0, 0.5, 1, 18, 30, 100], device=device)
    (shift,) = learned(torch.zeros_like(x))
    found = scores_of(lambda s, q: SLOPES[name](s + shift[q]), x)
    expected = SLOPES[name](x + shift)
    torch.testing.assert_close(found, expected, rtol=2e-5, atol=1e-5)
    slopes = [torch.autograd.grad(each.sum(), shift)[0] for each in (found, expected)]
    is_finite = slopes[1].isfinite()
    assert is_finite.sum() >= 9
    torch.testing.assert_close(slopes[0][is_finite], slopes[1][is_finite], rtol=1e-4, atol=1e-5)


def test_what_is_hidden_adds_nothing_to_a_captures_gradient(device):
    """The logarithm is not finite for later keys, nor for the scores of zero past the ends."""
    q, k, v = (x.abs() for x in draw(device, 50, 50, batch=1, heads=(1, 1)))
    (weight,) = learned(torch.tensor(0.5, device=device))

    def score_mod(s, b, h, q, kv):
        return weight * (s * (q - kv + 1)).log()

    lse = kiln.attention(q, k, v, score_mod=score_mod, causal=True, return_lse=True)[1]
    _, _, rows, keys = indices(1, 50, 50, device)
    scores = score_mod(
        q[0, :, 0].float() @ k[0, :, 0].float().T / 8, 0, 0, rows, keys.minimum(rows)
    )
    exact = scores.masked_fill(keys > rows, -math.inf).logsumexp(-1)
    found, expected = (torch.autograd.grad(x.sum(), weight) for x in (lse, exact))
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=0)


def in_place(x, n):
    small = same = n.to(torch.uint8)
    small *= n + 90
    F.relu(doubled := x * 2, inplace=True)
    return same + doubled


FLAG = torch.tensor(True)
KEYWORDS = {
    "relu": lambda x, n: F.relu(x) + F.relu(n - 3, inplace=False),
    "in place": in_place,
    "alpha": lambda x, n: torch.add(x, n, alpha=0.5) + n.sub(other=n % 3, alpha=4),
    "trunc": lambda x, n: torch.div(n - 5, 3, rounding_mode="trunc") + x.div(2, rounding_mode=None),
    "by name": lambda x, n: torch.pow(input=x, exponent=2) + torch.exp(input=x, out=None),
    "Python's types": lambda x, n: x.to(int) + n.to(dtype=torch.int8, copy=True) * 50,
    "a tensor's where": lambda x, n: FLAG.to(x.device).where(x > 0, n > 99) * 1.0,
}


@pytest.mark.parametrize("name", KEYWORDS)
def test_keywords_and_methods(device, name):
    x = torch.arange(-4, 5, device=device) * 0.75
    expected = KEYWORDS[name](x, torch.arange(9, device=device)).float()
    torch.testing.assert_close(scores_of(KEYWORDS[name], x), expected, rtol=1e-5, atol=1e-5)


def test_a_negative_query_counts_from_the_end(device):
    table = torch.randn(9, device=device)
    q, k = torch.zeros(1, 9, 1, 1, device=device), torch.zeros(1, 1, 1, 1, device=device)
    options = {"score_mod": lambda s, b, h, q, kv: table[q] + table[kv], "top_left": False}
    _, lse = kiln.attention(q, k, k, return_lse=True, key_offset=-2, **options)
    torch.testing.assert_close(lse.flatten(), table[torch.arange(-8, 1)] + table[-2])


def test_offsets_and_pages_count_towards_overflow(device):
    q, *cache = draw(device, 1, 64, batch=1, heads=(1, 1), head_dim=32)
    pages, layout = in_pages(cache, [64], 16)
    long = {"block_table": layout["block_table"].repeat(1, 1000)}
    long["seqused_k"] = layout["seqused_k"] * 1000
    options = {"mask_mod": lambda b, h, q, kv: q * q > 0}
    assert kiln.attention(q, *pages, **long, **options).any()
    assert kiln.attention(q, *cache, query_offset=60_000, top_left=True, **options).any()


def test_the_usual_mods_keep_to_32_bits():
    ids, slopes = torch.zeros(1, 8, dtype=torch.int32), torch.zeros(4)
    q = torch.empty(1, 1, 4, 8).expand(1, 2**24, 4, 8)
    for options in [
        {"mask_mod": lambda b, h, q, kv: (kv <= q + 7) & (q - kv < 4096) | (q // 64 == kv // 64)},
        {"score_mod": lambda s, b, h, q, kv: s - slopes[h] * (q - kv).abs() + (kv + h) % 3**h},
        variants.documents(ids),
        variants.prefix_lm(ids[0]),
        variants.neighbourhood(4096, 4096, 5),
        variants.relative_bias(torch.zeros(4, 257)),
    ]:
        (name,) = options
        assert "i64" not in expand_mods(q, q, options)[name]


def test_new_lengths_and_numbers_compile_only_once_more_for_64_bits(device):
    def attend(keys, n):
        inputs = draw(device, 3, keys, batch=1, heads=(1, 1))
        kiln.attention(
            *inputs, causal=True, split=False, mask_mod=lambda b, h, q, kv: kv * n + q > n
        )
        return kiln.compile_count()

    first = attend(5, 0)
    assert [attend(300, 1), attend(4000, -77), attend(40, 100_000)] == [first] * 3
    assert [attend(4000, 2**20), attend(9, 2**30)] == [first + 1] * 2


def test_under_torch_compile_a_new_number_compiles_nothing(device):
    def attend(q, k, v, n, gain):
        return kiln.attention(
            q,
            k,
            v,
            mask_mod=lambda b, h, q, kv: (kv < n) & (kv <= q + n) | (q % 2 == 0),
            score_mod=lambda s, b, h, q, kv: F.relu(s * gain) - (q - kv).abs() / n,
        )

    torch.compiler.reset()
    compiled = torch.compile(attend, fullgraph=True, backend="aot_eager")
    counts = set()
    for call, (length, n) in enumerate([(40, 5), (50, 9), (300, 17), (2000, 100_000), (64, -3)]):
        arguments = *draw(device, length, length, batch=1, heads=(1, 1)), n, 0.5
        with torch.compiler.set_stance("fail_on_recompile" if call > 1 else "default"):
            assert_same_bits(compiled(*arguments), attend(*arguments))
        counts.add(kiln.compile_count())
    assert len(counts) == 1


def test_under_torch_compile_each_operator_means_the_same():
    table = torch.randn(3, 3)

    def formula(x, n):
        reflected = 1 - x + 2 / (n + 1) + 2**x + 9 // (n + 1) + 9 % (n + 1) + (1 << n) + (6 & n)
        chosen = torch.where(~(n > 3) | (n == 7), -x, x.abs()).to(x.dtype).where(n != 2, n.float())
        chosen /= 3
        return reflected + chosen + table[n % 3][1] * table[1, n // 3] + in_place(x, n)

    x = torch.arange(-4, 5) * 0.75
    torch.compiler.reset()
    compiled = torch.compile(scores_of, fullgraph=True, backend="eager")
    assert_same_bits(compiled(formula, x), scores_of(formula, x))
    with pytest.raises(kiln.TraceError, match=r"use torch\.where"):
        torch.compile(scores_of, backend="eager")(lambda x, n: x if n > 0 else -x, x)


def test_a_step_that_torch_compile_hides_is_not_lost():
    """PyTorch 2.16 shows no mode the builtin `abs`, so there this runs eagerly."""
    x = torch.arange(-4, 5) * 0.75
    torch.compiler.reset()
    found = torch.compile(scores_of, backend="eager")(lambda x, n: abs(x) * 2 + abs(n - 4), x)
    assert found.tolist() == pytest.approx([10, 7.5, 5, 2.5, 0, 2.5, 5, 7.5, 10])


def test_an_exported_mod_may_read_a_dynamic_length():
    class Half(torch.nn.Module):
        def forward(self, x):
            n = x.shape[1]
            return kiln.attention(x, x, x, mask_mod=lambda b, h, q, kv: (kv < n // 2) | (q % n < 3))

    short, long = (draw("cpu", n, n)[0] for n in (20, 50))
    exported = torch.export.export(Half(), (short,), dynamic_shapes=[{1: torch.export.Dim.DYNAMIC}])
    assert_same_bits(exported.module()(long), Half()(long))


def test_under_torch_compile_any_number_may_be_a_symbol(device):
    table = torch.randn(7, 3, device=device)

    def attend(q, k, v, n, gain):
        def score_mod(s, b, h, q, kv):
            s *= gain
            return s / gain**2 + table[q // n % 7, kv % 3] + (kv % n) ** n / 50 + 2**-h * (n > 2)

        return kiln.attention(q, k, v, score_mod=score_mod, top_left=True, query_offset=n)

    torch.compiler.reset()
    compiled = torch.compile(attend, fullgraph=True, dynamic=True, backend="aot_eager")
    for call, (n, gain) in enumerate([(3, 0.5), (4, 0.5)]):
        arguments = *draw(device, 30 + n, 50 + n), n, gain
        with torch.compiler.set_stance("fail_on_recompile" if call else "default"):
            assert_same_bits(compiled(*arguments), attend(*arguments))
