"""What a mod may do means what it means in PyTorch, and the rest is refused at the user's line."""

import math

import pytest
import torch

import kiln
from support import draw

SMALL = torch.tensor([3, 200, 0, 7], dtype=torch.uint8)
WIDE = torch.tensor([[0.5, -2.0], [1.5, 3.0]], dtype=torch.float64)
FLAGS = torch.tensor([True, False, True])

# Each takes a float and an integer, of either sign.
FORMULAS = [
    lambda x, n: (x + n) * (2 - x) / 3 - 1 / (n * n + 1) + -x + n / 4,
    lambda x, n: n // 3 + n % 3 + n // -4 + n % -4 + 100 // (n * n + 1) + x // 0.75 + x % 0.75,
    lambda x, n: (n & 5) + (n | 2) + (n ^ 3) + ~n + (n << 1) + (n >> 1) + (1 << abs(n) % 4),
    lambda x, n: x**2 + 2**x + (x * x + 1) ** 0.5 + (x * x + 1) ** -2 + n**2 / 50 + x**0,
    lambda x, n: ((x > 0) & (n <= 2) | (n == 4) ^ ~(n != 1)) * 2 + (x < n).float() + (n >= 0).int(),
    lambda x, n: x ** (n % 4) + (x * x + 1) ** (n / 9) + (x * 0) ** (n * 0),
    lambda x, n: ((n + 9) * 41 / 41).floor(),
    lambda x, n: torch.exp(x) + torch.exp2(x) + torch.log(x.abs() + 1) + torch.log2(n * n + 1),
    lambda x, n: x.tanh() + x.sigmoid() + x.relu() + x.square() + (x * x + 1).rsqrt() + x.sign(),
    lambda x, n: x.floor() + x.ceil() + x.abs().sqrt() + x.abs().log1p() + (x + 9).reciprocal(),
    lambda x, n: torch.where(n > 0, x, 2.0) + x.where(n < 3, n) + x.masked_fill(n == 1, 5),
    lambda x, n: x.clamp(-1, 1) + torch.clamp(n, min=2) + n.clamp_max(1) + torch.maximum(x, -x),
    lambda x, n: x.long() + x.to(torch.bfloat16).float() + n.bool() + n.to(x.dtype).div(3),
    lambda x, n: torch.logical_and(n, x > 0) + torch.logical_not(n) * 2 + torch.ones_like(x),
    lambda x, n: x + SMALL[n % 4] + FLAGS[n % 3] + WIDE[n % 2][-1] * WIDE[0, n % 2 - 2],
    lambda x, n: (
        torch.tensor(2.5) * x + (n.long() * 2**33 // 2**32) + torch.div(n, 2, rounding_mode="floor")
    ),
]


@pytest.mark.parametrize("formula", FORMULAS, ids=range(len(FORMULAS)))
def test_operations(formula):
    """With one key, the lse is the score."""
    x, n = torch.linspace(-2.9, 2.9, 19), torch.arange(-9, 10)
    q, k = x.view(1, -1, 1, 1), torch.ones(1, 1, 1, 1)
    options = {"score_mod": lambda s, b, h, q, kv: formula(s, q - 9), "top_left": True}
    _, lse = kiln.attention(q, k, k, return_lse=True, **options)
    expected = torch.stack([*map(formula, x, n)]).float()
    torch.testing.assert_close(lse.flatten(), expected, rtol=1e-5, atol=1e-5)


MISTAKES = {
    "use torch.where": lambda s, b, h, q, kv: s if q > kv else 0,
    "chained comparisons": lambda s, b, h, q, kv: s * (0 < q < 5),
    "torch.maximum": lambda s, b, h, q, kv: max(s, 0),
    "needs a Python number": lambda s, b, h, q, kv: s + math.exp(q),
    "this needs a Python": lambda s, b, h, q, kv: s + [1, 2][h],
    "torch.tan is not supported": lambda s, b, h, q, kv: torch.tan(s),
    "item is not supported": lambda s, b, h, q, kv: s.item(),
    "is used with no index": lambda s, b, h, q, kv: s + WIDE,
    "reduce the vector": lambda s, b, h, q, kv: FLAGS[WIDE[h].float() > 0],
    "has 2 indices": lambda s, b, h, q, kv: s + FLAGS[h, q],
    "index must be an integer": lambda s, b, h, q, kv: FLAGS[s],
    "put comparisons in brackets": lambda s, b, h, q, kv: s > 0 & s,
    "a slice is neither": lambda s, b, h, q, kv: WIDE[:, h].sum(),
    "exp does not take out=": lambda s, b, h, q, kv: torch.exp(s, out=torch.empty(())),
    "round does not take decimals=": lambda s, b, h, q, kv: s.round(decimals=1),
    "rounding_mode='up'": lambda s, b, h, q, kv: s.div(2, rounding_mode="up"),
    "torch.add_ is not supported": lambda s, b, h, q, kv: torch.zeros(()).add_(s),
    "sub needs all the bits of float64": lambda s, b, h, q, kv: WIDE[0, q] - WIDE[0, kv],
    "lt needs all the bits of float64": lambda s, b, h, q, kv: s * (WIDE[0, q] < 0.1),
    "int64 needs all the bits": lambda s, b, h, q, kv: (q.double() / 3).long(),
    "cannot compute in torch.uint16": lambda s, b, h, q, kv: q.to(torch.uint16),
    "cannot compute in torch.float8": lambda s, b, h, q, kv: s.to(torch.float8_e5m2),
    "would name an axis": lambda s, b, h, q, kv: torch.max(s, 0),
    "does not fit int64": lambda s, b, h, q, kv: q * 2**63,
}


@pytest.mark.parametrize("cause", MISTAKES)
def test_a_mistake_names_the_line_the_cause_and_what_is_allowed(cause):
    line = MISTAKES[cause].__code__.co_firstlineno
    message = rf"score_mod, at .*test_tracing.py:{line}: .*{cause}.*A mod may use"
    with pytest.raises(kiln.TraceError, match=message):
        kiln.attention(*draw("cpu", 4, 4), score_mod=MISTAKES[cause])


@pytest.mark.parametrize(
    ("mod", "message"),
    [
        (lambda b, h, q, kv: q - kv, "mask_mod must return a bool"),
        (lambda b, h, q, kv: None, "NoneType is neither"),
        (lambda q, kv: q > kv, "takes 2 positional arguments"),
        (3, "mask_mod must be a function"),
    ],
)
def test_a_mod_of_the_wrong_kind(mod, message):
    with pytest.raises(TypeError, match=message):
        kiln.attention(*draw("cpu", 4, 4), mask_mod=mod)
