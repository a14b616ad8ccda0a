"""The forward kernel with its weights made as e4m3 codes, beside the one with exact weights."""

import functools

import pytest
import torch

import kiln
from support import E4M3, assert_same_bits, library_file, normal, relative_error


def forward(q, k, v, scale=0.125, causal=False, v_descale=None, **constants):
    """(out, lse) of one head of (token, 64) tensors. A `v_descale` has one for each 128 keys."""
    out = torch.full((1, len(q), 1, v.shape[1]), torch.nan, device=q.device)
    lse, status = out.new_empty(1, 1, len(q)), torch.zeros(16, dtype=torch.int32, device=q.device)
    hooks, fields = {"visible": ["causal"] * causal}, {}
    if v_descale is not None:
        hooks["v_descale"] = "PerWideBlock"
        named = {"factors": v_descale[None, None], "tokens": 128, "packed": False}
        fields = {f"v_descale.{name}": value for name, value in named.items()}
    kinds = {"T": "e4m3", "OUT_T": "f32", "HEAD_DIM": q.shape[1], "VALUE_DIM": v.shape[1]}
    kernel = kiln.load(library_file("attention_forward.tile"), **kinds, **hooks, **constants)
    kernel(*(x.to(E4M3)[None, :, None] for x in (q, k, v)), out, lse, status, scale, **fields)
    return out[0, :, 0], lse[0, 0]


coded = functools.partial(forward, EXACT_WEIGHTS=False, SPECULATE=True, BLOCK_K=128)


def exact(q, k, v, scale=0.125, causal=False):
    scores = q.double() @ k.double().T * scale
    if causal:
        hidden = torch.ones_like(scores, dtype=torch.bool).triu(len(k) - len(q) + 1)
        scores = scores.masked_fill(hidden, -torch.inf)
    return scores.softmax(1).nan_to_num() @ v.double(), scores.logsumexp(1)


def draw(device, queries, keys):
    return [normal(size, 64, device=device, dtype=torch.float32) for size in (queries, keys, keys)]


def rounded(*tensors):
    return [x.to(E4M3).float() for x in tensors]


@pytest.mark.parametrize("kind", ["normal", "wide", "outliers", "sinks of 7", "sinks of 9"])
def test_the_error_is_near_that_of_exact_weights(device, kind):
    """With the rounding of the inputs counted in both."""
    q, k, v = draw(device, 512, 4096)
    if kind == "wide":
        q = 3 * q
    if kind == "outliers":
        q, k, v = (x + 10 * torch.randn_like(x) * (torch.rand_like(x) < 0.001) for x in (q, k, v))
    if kind.startswith("sinks"):
        q[:, 0], k[:, 0], k[::2348, 0] = 8, 0, int(kind[-1])
    out, lse = coded(q, k, v)
    wanted = exact(q, k, v)[0]
    assert relative_error(out, wanted) <= 1.15 * relative_error(forward(q, k, v)[0], wanted)
    assert (lse - exact(*rounded(q, k, v))[1]).abs().max() < 0.09


@pytest.mark.parametrize("noise", [0, 1])
def test_long_rows_keep_their_sums(device, noise):
    q, k, v = draw(device, 16, 131_072)
    q, k, v = rounded(q, k, 1 + noise * v)
    wanted = exact(q, k, v)[0]
    assert ((coded(q, k, v)[0] - wanted).abs() / wanted).max() < 0.01


@pytest.mark.parametrize("place", [0, 1000, -1])
def test_small_weights_add_up_beside_a_large_one(device, place):
    """Each is 2**-16 of the peak. Only those in the peak's own block may vanish."""
    q, k, v = (torch.zeros(size, 64, device=device) for size in (1, 16_384, 16_384))
    q[:, 0], k[place, 0], v[:], v[place] = 8, 11, 1, 0
    assert relative_error(coded(q, k, v)[0], exact(q, k, v)[0]) < 0.02


@pytest.mark.parametrize("scale", [2.0**-5, 1, -1, 2.0**10, 2.0**100, -(2.0**100)])
def test_scores_that_leap_from_block_to_block(device, scale):
    """Each row's scores are one column of k, which has a size of its own in each block."""
    _, k, v = draw(device, 1, 1024)
    k *= 2.0 ** torch.randint(-6, 6, (8, 64), device=device).repeat_interleave(128, dim=0)
    k[-128:, :32] = 0  # These rows start with a small anchor at any scale.
    k[torch.randint(1024 - 128, (64,)), range(64)] = 448 if scale > 0 else -448
    q, k, v = rounded(torch.eye(64, device=device), k, v)
    assert relative_error(coded(q, k, v, scale)[0], exact(q, k, v, scale)[0]) < 0.04


@pytest.mark.parametrize("key", [0, 500, 1023])
def test_a_nan_reaches_the_rows_that_see_it(device, key):
    q, k, v = draw(device, 1024, 1024)
    clean = coded(q, k, v, causal=True)[0]
    k[key, 5] = q[77, 0] = -torch.nan
    out, is_spoilt = coded(q, k, v, causal=True)[0], torch.arange(1024, device=device) >= key
    is_spoilt[77] = True
    assert out[is_spoilt].isnan().all()
    assert_same_bits(out[~is_spoilt], clean[~is_spoilt])


def test_rows_that_see_no_key(device):
    q, k, v = rounded(*draw(device, 400, 300))
    out, lse = coded(q, k, v, causal=True)
    assert not out[:100].any()
    assert (lse[:100] == -torch.inf).all()
    assert relative_error(out, exact(q, k, v, causal=True)[0]) < 0.04


def test_a_rows_bits_do_not_depend_on_its_neighbours(device):
    q, k, v = draw(device, 128, 2048)
    first = coded(q, k, v)[0]
    q[1::2] *= 30
    assert_same_bits(coded(q, k, v)[0][::2], first[::2])


def test_values_with_a_descale_for_each_block(device):
    q, k, v = rounded(*draw(device, 128, 1280))
    descale = torch.tensor([1, 1, 0.5, -2, -2, 0, 3, 1e-20, 1, 1], device=device)
    wanted = exact(q, k, v * descale.repeat_interleave(128)[:, None])[0]
    assert relative_error(coded(q, k, v, v_descale=descale)[0], wanted) < 0.04
