"""Slices, gathers, scatters and strides on every target, through kernels of tests/kernels/."""

import math

import pytest
import torch
from torch import float16, float32, int32

from support import Guarded, assert_holds, assert_same_bits, load, whole

MOST, LEAST = 2**31 - 1, -(2**31)


def take(x, *indices):
    """x[indices], with zeros for what lies outside."""
    inside = [(i >= 0) & (i < size) for i, size in zip(indices, x.shape, strict=False)]
    padded = x.new_zeros([size + 1 for size in x.shape])
    padded[tuple(slice(size) for size in x.shape)] = x
    picked = padded[tuple(i.where(ok, -1) for i, ok in zip(indices, inside, strict=True))]
    return picked[..., :-1] if len(indices) < x.dim() else picked


def add_at(x, rows, cols, values):
    """A copy of x with values added at each (row, col) that lies inside."""
    rows, cols = torch.broadcast_tensors(rows, cols)
    inside = (rows >= 0) & (rows < x.shape[0]) & (cols >= 0) & (cols < x.shape[1])
    return x.index_put((rows[inside], cols[inside]), values[inside], accumulate=True)


@pytest.mark.parametrize(
    ("top", "height", "left", "right"),
    [
        (0, 150, 0, 45),
        (7, 100, 3, 21),
        (-5, 999, -1, 999),
        (20, -1, 9, 4),
        (149, 5, 44, 45),
        (LEAST, MOST, LEAST, MOST),
        (MOST, MOST, MOST, LEAST),
        (3, MOST, 1, MOST),
    ],
)
def test_slices(device, top, height, left, right):
    def cut(tensor):
        return tensor[max(top, 0) :, max(left, 0) : max(right, 0)][: max(height, 0)]

    x = whole(150, 45, device=device, limit=1000)
    for row, col in [(0, 0), (-3, -2), (-1, 0), (90, 17), (100, 18), (MOST, 0), (LEAST, MOST)]:
        shapes = x.shape, (128, 32), (128,), (1,)
        y, block, picked, element = (Guarded(shape, float32, device) for shape in shapes)
        shape = Guarded((2,), int32, device)
        outputs = y.tensor.zero_(), block.tensor, picked.tensor, element.tensor, shape.tensor
        load("slices")(x, *outputs, top, height, left, right, row, col)

        rows, cols = row + torch.arange(128, device=device), col + torch.arange(32, device=device)
        expected = take(cut(x), rows[:, None], cols)
        assert_holds(block, expected)
        assert_holds(picked, expected[:, 0])
        assert_holds(element, expected[0, :1])
        assert_holds(shape, torch.tensor(cut(x).shape, device=device))
        filled = torch.zeros_like(x)
        cut(filled).copy_(add_at(cut(filled), rows[:, None], cols, torch.ones_like(expected)))
        assert_holds(y, filled)


def test_sliced_dot(device):
    """What lies outside a slice may be NaN, and may be another ticket's to write."""
    spans = [(0, 1, 40), (1, 130, 1), (140, 135, 9), (150, 406, 33), (406, 420, 0), (430, 999, 40)]
    a, b = (whole(rows, 64, device=device, dtype=float16, limit=3) for rows in (500, 64))
    a[130:150] = a[420:430] = b[40:] = math.nan
    c = Guarded(a.shape, float16, device)
    load("sliced_dot")(a, b, torch.tensor(spans, dtype=int32, device=device), c.tensor.fill_(7))

    expected = torch.full_like(a, 7)
    for first, end, depth in spans:
        expected[first:end] = a[first:end, :depth].float() @ b[:depth].float()
    assert_holds(c, expected)


@pytest.mark.parametrize("width", [64, 40, 13])
def test_gathered_dot(device, width):
    count = 300 if device == "cuda" else 3
    pool = whole(9, 12, width, device=device, dtype=float16, limit=3)
    ids = torch.randint(-20, 160, (count, 128), device=device)
    places = (torch.randperm(count * 128, device=device) - 5).view(count, 128)
    c = Guarded((count * 128 - 10, 128), float16, device)
    load("gathered_dot")(pool, ids.int(), places.int(), c.tensor)

    rows = take(pool, ids // 16, ids % 16).float()
    products = (rows @ rows.flip(1).mT).flatten(end_dim=1)
    assert_holds(c, products[places.flatten().argsort()][5:-5])


COLUMNS = {
    "random": lambda: torch.randint(-3, 30, (24,)),
    "adjacent": lambda: torch.arange(24) - 2,
    "equal": lambda: torch.full((24,), 5),
    "outside": lambda: torch.full((24,), MOST),
    "wild": lambda: torch.tensor([LEAST, MOST, 4, -1] * 6),
}


@pytest.mark.parametrize("columns", COLUMNS)
def test_gathers_and_scatters(device, columns):
    x = whole(40, 25, device=device, limit=1000)
    rows, cols = torch.randint(-3, 44, (128,), device=device), COLUMNS[columns]().to(device)
    rows[5], rows[77] = LEAST, MOST
    shapes = (128, 24), (128, 24), (128,), (2, *x.shape)
    lines, elements, vector, sums = (Guarded(shape, float32, device) for shape in shapes)
    marks = Guarded(x.shape, int32, device)
    outputs = lines.tensor, elements.tensor, vector.tensor, sums.tensor.fill_(1)
    load("gathers")(x, rows.int(), cols.int(), *outputs, marks.tensor.zero_())

    places = [(rows[:, None], torch.arange(3, 27, device=device)), (rows[:, None], cols)]
    assert_holds(lines, take(x, *places[0]))
    assert_holds(elements, take(x, *places[1]))
    assert_holds(vector, take(x, rows, rows))
    assert_holds(sums, torch.stack([add_at(torch.ones_like(x), *p, take(x, *p)) for p in places]))
    hits = add_at(torch.zeros_like(x), *places[1], x.new_ones(128, 24))
    assert_holds(marks, 7 * (hits > 0))


@pytest.mark.parametrize(("low", "high"), [(0, 40), (7, 7), (-3, 50), (LEAST, MOST)])
def test_a_clamped_distance_as_an_index(device, low, high):
    x, table = whole(128, 500, device=device, limit=100), whole(41, device=device, limit=1000)
    shifted, sums = Guarded(x.shape, float32, device), Guarded(table.shape, float32, device)
    load("clamped")(x, table, low, high, shifted.tensor, sums.tensor.zero_())

    rows, cols = (torch.arange(size, device=device) for size in x.shape)
    distance = (cols - rows[:, None] - 200).clamp(low, high)
    assert_holds(shifted, x + take(table, distance))
    assert_holds(sums, add_at(x.new_zeros(1, 41), rows[0], distance, x)[0])


LAYOUTS = {
    "unaligned": lambda x: x[:150, 1:46],
    "transposed": lambda x: x[:45, :150].T,
    "every_third": lambda x: x[:150, :135:3],
    "one_column": lambda x: x[:150, :1].expand(150, 45),
    "one_row": lambda x: x[:1, :45].expand(150, 45),
}


@pytest.mark.parametrize("element", [float32, float16, torch.bool], ids=["f32", "f16", "bool"])
@pytest.mark.parametrize(
    ("source", "target"),
    [
        *((source, "unaligned") for source in LAYOUTS),
        ("unaligned", "transposed"),
        ("transposed", "every_third"),
    ],
)
def test_strided_views(device, element, source, target):
    values = torch.randint(0, 2 if element == torch.bool else 999, (150, 150), device=device)
    x = LAYOUTS[source](values.to(element))
    y, z, expected = (torch.ones(150, 150, dtype=element, device=device) for _ in range(3))
    load("strided", T=element)(x, LAYOUTS[target](y), LAYOUTS[target](z))
    LAYOUTS[target](expected).copy_(x)
    assert torch.equal(y, expected)
    assert torch.equal(z, expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
def test_reduce_max(device, dtype):
    x = (100 * torch.randn(300, 64, device=device) - 10 * torch.arange(64, device=device)).to(dtype)
    highest = torch.full((64,), -300, dtype=dtype, device=device)
    expected = torch.maximum(x[1:].amax(0), highest)
    x[0] = torch.nan if dtype.is_floating_point else -1000
    load("maxima", T=dtype)(x, highest)
    assert_same_bits(highest, expected)
