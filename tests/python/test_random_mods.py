"""Random mods, over all operators and dtypes, against eager PyTorch with int64 indices.

Each head of a call computes another expression, so that one kernel tries many.
"""

import random
from contextlib import suppress

import pytest
import torch

import kiln
from kiln._mods.expand import trace_mod
from random_calls import seeds
from random_mods import (
    BY_INTERVALS,
    DTYPES,
    LENGTH,
    ROUGH,
    SATURATING,
    SMOOTH,
    STEPS,
    Drawer,
    answer,
    draw_captures,
)
from support import is_gpu

BATCH, QUERIES, KEYS = 2, 48, 37
LEAVES = [
    *["s"] * 12,
    *["b", "h", "q", "q", "q", "kv", "kv", "kv", "q - kv", "q - kv"],
    *[f"{name}[{place} % {LENGTH}]" for name in DTYPES for place in ("q", "kv")],
    *[f"one_{name}" for name in DTYPES],
]


def heads_for(device):
    """A GPU's compiler takes far longer over each."""
    return 4 if is_gpu(device) else LENGTH


def draw_offsets(rng):
    reach = rng.choice([0, 0, 100, 60_000, 2**28])
    names = "query_offset", "key_offset"
    return {name: rng.randint(-reach // 2, reach) for name in names} | {"top_left": True}


def is_refused(expression, captures):
    """Only for the sake of float64."""

    def mod(s, b, h, q, kv):
        return expression.evaluate({"s": s, "b": b, "h": h, "q": q, "kv": kv} | captures)

    try:
        trace_mod("score_mod", mod, torch.device("cpu"))
    except kiln.TraceError as error:
        if "needs all the bits of float64" in str(error):
            return True
        raise AssertionError(str(expression)) from error
    return False


def check(what, found, expected, allowed):
    """Returns how many elements it could judge."""
    found = found.detach().cpu()
    is_wrong = allowed.isfinite() & ~((found - expected).abs() <= allowed)
    for place in map(tuple, is_wrong.nonzero().tolist()):
        pytest.fail(f"{what} at {place}: {found[place]}, not {expected[place]} ± {allowed[place]}")
    return int(allowed.isfinite().sum())


@seeds(cpu=range(10), cuda=range(3))
def test_scores_and_their_gradients(device, seed, record_property):
    """Each query sees one key, so its lse is its score: the distance from PyTorch's value."""
    rng, heads = random.Random(seed), heads_for(device)
    torch.manual_seed(seed)
    tables, offsets = draw_captures(), draw_offsets(rng)
    ones = {f"one_{name}": x[0] for name, x in tables.items()}
    scores = (3 * torch.randn(BATCH, QUERIES)).bfloat16().float()
    scores[:, :6] = torch.tensor([0, 1, -1, 2, 30, -95])
    keys = torch.randint(KEYS, (BATCH, QUERIES)) + offsets["key_offset"]
    arguments = {
        "s": scores,
        "b": torch.arange(BATCH)[:, None].expand_as(keys),
        "q": (torch.arange(QUERIES) + offsets["query_offset"]).expand_as(keys),
        "kv": keys,
        **tables,
        **{name: x.expand_as(keys) for name, x in ones.items()},
    }

    expressions, answers, refused = [], [], 0
    while len(expressions) < heads:
        names = arguments | {"h": torch.full_like(keys, len(expressions))}
        forms = 2 * (SMOOTH + ROUGH + SATURATING) + STEPS
        expression = Drawer(rng, names, forms, LEAVES).draw(rng.randint(1, 4))
        if is_refused(expression, tables | ones):
            refused += 1
            continue
        with suppress(RuntimeError):  # PyTorch cannot differentiate some functions beside a bool.
            answers.append(answer(expression, names))
            expressions.append(expression)

    def stacked(part):
        return torch.stack([part(each) for each in answers], 1).to(device)

    whole, real = stacked(lambda x: x.value.long()), stacked(lambda x: x.value.float())
    unit, keys = stacked(lambda x: x.unit), keys.to(device)
    shift = torch.zeros_like(real, requires_grad=True)
    captures = {name: x.to(device) for name, x in (tables | ones).items()}

    def mask_mod(b, h, q, kv):
        return kv == keys[b, q - offsets["query_offset"]]

    def score_mod(s, b, h, q, kv):
        at, result = (b, h, q - offsets["query_offset"]), 0.0
        s, wanted, is_seen = s + shift[at], real[at], mask_mod(b, h, q, kv)
        for head, expression in enumerate(expressions):
            own = {"s": s.where(is_seen & (h == head), 0), "b": b, "h": h, "q": q, "kv": kv}
            value = expression.evaluate(own | captures)
            assert value.dtype == answers[head].value.dtype, str(expression)
            if value.dtype.is_floating_point:
                x = value.float()
                differs = (x != wanted) & ((x == x) | (wanted == wanted))
                distance = torch.where(wanted.abs() < torch.inf, (x - wanted) * unit[at], differs)
            else:
                distance = value.long() != whole[at]
            result = torch.where(h == head, distance, result)
        return result

    q = scores[..., None, None].repeat(1, 1, heads, 1).to(device)
    k = torch.ones(BATCH, KEYS, heads, 1, device=device)
    mods = {"score_mod": score_mod, "mask_mod": mask_mod}
    _, lse = kiln.attention(q, k, k, return_lse=True, **mods, **offsets)
    lse.backward(torch.ones_like(lse))

    values = gradients = 0
    for head, (expression, right) in enumerate(zip(expressions, answers, strict=True)):
        allowed = right.value_error * right.unit
        allowed += 1e-6 * (allowed > 0)  # The lse's own error.
        values += check(f"{expression}, less PyTorch's", lse[:, head], 0 * right.unit, allowed)
        has_slope = (allowed < 1) & right.value.float().isfinite() & right.gradient.isfinite()
        allowed = right.gradient_error.where(has_slope, torch.inf)
        check(f"the gradient of {expression}", shift.grad[:, head], right.gradient, allowed)
        gradients += int((allowed.isfinite() & (right.gradient != 0)).sum())
    assert values > 0.7 * lse.numel()
    counts = {"expressions": heads, "refused": refused, "values": values, "gradients": gradients}
    for name, count in counts.items():
        record_property(name, count)


@seeds(cpu=range(6), cuda=range(3))
def test_masks_hide_and_skip_no_more_than_they_should(device, seed):
    """With scores of zero, a row's lse counts its keys."""
    rng, heads = random.Random(seed), heads_for(device)
    torch.manual_seed(seed)
    tables, offsets = draw_captures(), draw_offsets(rng)
    queries, keys = 200, 520
    b, q, kv = torch.meshgrid(*map(torch.arange, (BATCH, queries, keys)), indexing="ij")
    arguments = {"b": b, "q": q + offsets["query_offset"], "kv": kv + offsets["key_offset"]}

    expressions, limits, counts = [], [], []
    while len(expressions) < heads:
        names = arguments | tables | {"h": torch.full_like(b, len(expressions))}
        few = {name: x[:, ::40, ::40] if x.dim() == 3 else x for name, x in names.items()}
        expression = Drawer(rng, few, BY_INTERVALS, ["kv", "q", "kv - q"]).draw(3, False)
        try:
            value = expression.evaluate(names)
        except RuntimeError:  # A divisor of zero.
            continue
        limit = value.flatten()[rng.randrange(value.numel())].item()
        if not value.is_floating_point() and (value > limit).any():
            expressions.append(expression)
            limits.append(limit)
            counts.append((value <= limit).sum(-1))
    captures = {name: x.to(device) for name, x in tables.items()}

    def mask_mod(b, h, q, kv):
        names, result = {"b": b, "h": h, "q": q, "kv": kv} | captures, False
        for head, expression in enumerate(expressions):
            result = torch.where(h == head, expression.evaluate(names) <= limits[head], result)
        return result

    q, k = (torch.zeros(BATCH, n, heads, 32, device=device).bfloat16() for n in (queries, keys))
    _, lse = kiln.attention(q, k, k, return_lse=True, mask_mod=mask_mod, **offsets)
    for head, expression in enumerate(expressions):
        found = lse[:, head].exp().round().long().cpu()
        assert torch.equal(found, counts[head]), f"{expression} <= {limits[head]}"
