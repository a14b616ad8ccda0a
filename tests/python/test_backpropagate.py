"""The compiler's derivatives against PyTorch's, through kernels of tests/kernels/."""

import torch
from torch import bfloat16, float32

import kiln
from support import Guarded, assert_holds, load, normal, whole

FUNCTIONS = [
    lambda x, y: x,
    lambda x, y: y * 2 + 0 * x,
    lambda x, y: x * x - y * -x + (y - x),
    lambda x, y: x / y + y / x,
    lambda x, y: (x * y + x) + (y * x + 1),
    lambda x, y: (x - 2).abs() + x.floor() * x,
    lambda x, y: x.maximum(y) + 3 * y.minimum(x),
    lambda x, y: torch.where(x > y, x * x, 5 * x),
    lambda x, y: x.sqrt() + x.exp2() + x.log2() + x.exp() + x.log(),
    lambda x, y: x * y + x.int(),  # A conversion between floats passes its gradient on unrounded.
    lambda x, y: 3 * (x / 3).tanh(),
]


def test_every_derivative(device):
    # Quarters from 1 to 4 give ties for maximum and minimum, and zeros for abs.
    x, y = (torch.randint(4, 17, (300, 13), device=device) / 4 for _ in range(2))
    given = normal(*x.shape, device=device, dtype=float32)
    out = Guarded((len(FUNCTIONS), *x.shape), float32, device)
    load("gradients")(x, y, given, out.tensor)

    source = x.double().requires_grad_()
    losses = [(function(source, y.double()) * given).sum() for function in FUNCTIONS]
    expected = [torch.autograd.grad(loss, source)[0] for loss in losses]
    # Each is a few roundings of terms below 64 * given. A GPU's tanh is good only to 2**-11.
    errors = ((out.result() - torch.stack(expected)) / given).abs().amax(dim=(1, 2))
    assert errors[:-1].max() <= 64 * 2**-21, errors
    assert errors[-1] <= (2**-9 if device == "cuda" else 2**-20)


def test_gradients_of_loads(device):
    x, given = (whole(300, 32, device=device, limit=3) for _ in range(2))
    ids = torch.randint(0, 20, (32,), device=device)
    bias = whole(300, 20, device=device, dtype=bfloat16, limit=3)
    gains, shifts = whole(300, device=device, limit=3), whole(32, device=device, limit=3)
    inputs = x, bias, gains, torch.tensor([2.0], device=device), shifts
    gradients = [Guarded(tensor.shape, float32, device) for tensor in inputs]
    load("learned")(x, ids.int(), given, *inputs[1:], *(g.tensor.zero_() for g in gradients))

    x, bias, gains, scale, shifts = leaves = [t.double().requires_grad_() for t in inputs]
    loss = (((x + bias[:, ids]) * gains[:, None] * scale + shifts * x) * given).sum()
    for actual, expected in zip(gradients, torch.autograd.grad(loss, leaves), strict=True):
        assert_holds(actual, expected)


def test_a_vector_of_one_element_is_stretched(device, tmp_path):
    (tmp_path / "stretch.tile").write_text(
        "@kernel\ndef stretch(x: View[f32, 1], gain: View[f32, 1], gradient: View[f32, 1]):\n"
        "    for _ in tickets(1):\n"
        "        a, g = load(x, 0, 32), load(gain, 0, 1)\n"
        "        store(gradient, 0, backpropagate(a * g, a, g))\n"
    )
    x, gradient = whole(32, device=device, limit=3), Guarded((1,), float32, device)
    kiln.load(tmp_path / "stretch.tile")(x, torch.ones(1, device=device), gradient.tensor)
    assert_holds(gradient, x.square().sum()[None])
