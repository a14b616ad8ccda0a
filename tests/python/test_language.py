"""The tile language on every target, through the small kernels of tests/kernels/.

Inputs lie amid NaNs and outputs in poisoned memory. Most inputs are small whole numbers, whose sums
are exact in any order, so most results must equal PyTorch's.
"""

import math

import pytest
import torch
from torch import bfloat16, float16, float32, int32, int64
from torch.nn.functional import pad

import kiln
from support import KERNELS, ROOT, Guarded, amid_poison, assert_holds, load, normal, whole


@pytest.mark.parametrize("path", sorted(KERNELS.glob("*.tile")), ids=lambda path: path.stem)
def test_compiles_for_hopper_with_no_gpu(path):
    assert [kernel["name"] for kernel in kiln.load(path).compile("sm_90a")["kernels"]] == [
        path.stem
    ]


@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        (1, 1, 1),
        (128, 256, 64),
        (127, 257, 65),
        (300, 77, 1001),
        (2177, 300, 9),  # More rows of blocks than one band holds.
        (5, 7, 0),
        (0, 7, 5),
    ],
)
def test_matmul(device, dtype, m, n, k):
    check_matmul(device, dtype, m, n, k)


@pytest.mark.gpu
def test_large_matmul(dtype):
    check_matmul("cuda", dtype, 5000, 4099, 1111)


def test_matmul_of_unaligned_blocks(device):
    a, b = (whole(*shape, device=device, dtype=float16) for shape in [(128, 64), (64, 64)])
    for column in [0, 3, -5]:
        c = Guarded((128, 64), float32, device)
        load("shifted_dot")(a, b, c.tensor, column)
        assert_holds(c, pad(a, (-column, column)).double() @ pad(b, (-column, column)).double())


def check_matmul(device, dtype, m, n, k):
    a, b = (whole(*shape, device=device, dtype=dtype, limit=3) for shape in [(m, k), (k, n)])
    c = Guarded((m, n), dtype, device)
    kiln.load(ROOT / "examples" / "matmul.tile", T=dtype)(a, b, c.tensor)
    assert_holds(c, a.double() @ b.double())


OPERANDS = {
    "plain": lambda x: x,
    "transposed": lambda x: x.mT,
    "computed": lambda x: x + 1,
    "computed_transposed": lambda x: (x + 1).mT,
}


@pytest.mark.parametrize(
    ("left", "right"),
    [*((left, "plain") for left in OPERANDS), *(("plain", right) for right in list(OPERANDS)[1:])],
)
def test_dot_operands(device, left, right):
    count = 300 if device == "cuda" else 3
    a, b = (whole(count, 128, 128, device=device, dtype=float16, limit=4) for _ in range(2))
    c = Guarded(a.shape, float32, device)
    load("dot_operands", left=left, right=right)(a, b, c.tensor)
    assert_holds(c, OPERANDS[left](a.double()) @ OPERANDS[right](b.double()))


@pytest.mark.parametrize(("queries", "keys"), [(128, 128), (300, 700)])
def test_backward_shape(device, queries, keys):
    shapes = (queries, 64), (keys, 64), (queries, 128)
    q, k, do = (whole(*shape, device=device, dtype=bfloat16) for shape in shapes)
    dq, dk, dv = (Guarded(shape, float32, device) for shape in [q.shape, k.shape, (128, keys)])
    load("backward")(q, k, do, dq.tensor.fill_(5), dk.tensor, dv.tensor)

    q, k, do = q.double(), k.double(), do.double()
    s = q @ k.T
    assert_holds(dq, 5 + s @ k)
    assert_holds(dk, s.T @ q)
    assert_holds(dv, do.T @ s)


def test_math(device):
    x, y = (amid_poison(3 * normal(300, 13, device=device, dtype=float32)) for _ in range(2))
    a, b = x.double(), y.double()
    expected = [
        *(a + b, a - b, a * b, a / b, -a, a.abs(), a.maximum(b), a.minimum(b), a * b + 0.5),
        torch.where((a < b) & (b >= 0) | (a > 1), a, -math.inf),
        *(a.floor(), a.abs().sqrt(), a.exp2(), a.abs().log2(), (a / 4).exp(), a.abs().log()),
        a.tanh(),
    ]
    out = Guarded((len(expected), *x.shape), float32, device)
    load("math")(x, y, out.tensor)
    # A GPU's own instructions are good to two units in the last place; its logarithm near 1 only
    # to 2**-22, and its tanh to 2**-11.
    actual, expected = out.result().double(), torch.stack(expected)
    torch.testing.assert_close(actual[:-1], expected[:-1], rtol=2**-21, atol=2**-22)
    torch.testing.assert_close(actual[-1], expected[-1], rtol=2**-10, atol=2**-22)


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (float32, bfloat16),
        (float32, float16),
        (bfloat16, float16),
        (float16, bfloat16),
        (float16, float32),
        (float32, int32),
        (int32, bfloat16),
        (int32, int64),
        (int64, float32),
    ],
    ids=str,
)
def test_casts(device, source, target):
    x = amid_poison((1000 * normal(200, 29, device=device, dtype=float32)).to(source))
    if source.is_floating_point and target.is_floating_point:
        ties = [1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11]
        x[0, :10] = torch.tensor([*ties, math.inf, -math.inf, math.nan, 1e5, 1e-6, 1e-9])
    y = Guarded(x.shape, target, device)
    load("casts", FROM=source, TO=target)(x, y.tensor)
    assert_holds(y, x)


@pytest.mark.parametrize(("integer", "limit"), [(int32, 50), (int64, 2**40)], ids=["i32", "i64"])
def test_integers(device, integer, limit):
    a = whole(300, 16, device=device, dtype=integer, limit=limit)
    b = whole(300, 16, device=device, dtype=integer, limit=50)
    divisor = torch.where(b == 0, 1, b)
    expected = [
        *(a + b * 3 - 7, a // divisor, a % divisor, a // 8, a % 8, -(-a // 5)),
        (a & b) | (~a ^ 85),
        (a << 3) + (a >> 2),
        a.maximum(b) - a.abs().minimum(-b),
        a <= b,
        torch.arange(a.numel(), device=device).view(a.shape),
    ]
    out = Guarded((len(expected), *a.shape), integer, device)
    load("integers", T=integer)(a, b, out.tensor)
    assert_holds(out, torch.stack(expected))


@pytest.mark.parametrize("element", [float32, int32], ids=["f32", "i32"])
@pytest.mark.parametrize("axis", [1, 0], ids=["rows", "columns"])
def test_reductions(device, axis, element):
    x = whole(5, 128, 40, device=device, dtype=element, limit=1000)
    x[1] -= 2000  # No maximum may start from zero,
    x[2] += 2000  # and no minimum.
    folded = Guarded((5, 3, x.shape[2 - axis]), element, device)
    centred = Guarded(x.shape, element, device)
    load("reductions", T=element, AXIS=axis)(x, folded.tensor, centred.tensor)
    dim = axis + 1
    assert_holds(folded, torch.stack([x.sum(dim), x.amax(dim), x.amin(dim)], dim=1))
    assert_holds(centred, x - x.amax(dim, keepdim=True))


@pytest.mark.parametrize(("element", "size"), [(float32, 96), (int32, 32), (int32, 5)])
def test_running_sums(device, element, size):
    x = whole(3, size, device=device, dtype=element, limit=20)
    sums, scaled = (Guarded(shape, element, device) for shape in [(3, 2, size), (3, size, 8)])
    load("running_sums", T=element, SIZE=size)(x, sums.tensor, scaled.tensor)
    assert_holds(sums, torch.stack([x.cumsum(1), x.flip(1).cumsum(1).flip(1)], dim=1))
    matrix = x[:, :, None] * torch.arange(8, device=device)
    assert_holds(scaled, matrix * matrix.amax(2, keepdim=True).cumsum(1))


@pytest.mark.parametrize("element", [float32, float16], ids=["f32", "f16"])
def test_transpose(device, element):
    x = whole(200, 300, device=device, dtype=element, limit=500)
    flipped, mixed = Guarded(x.T.shape, element, device), Guarded(x.shape, element, device)
    load("transpose", T=element)(x, flipped.tensor, mixed.tensor)
    assert_holds(flipped, x.T)
    blocks = pad(x, (0, 84, 0, 56)).view(2, 128, 3, 128)
    assert_holds(mixed, x + 2 * blocks.transpose(1, 3).reshape(256, 384)[:200, :300])


def test_scalars(device):
    picks = whole(400, device=device, dtype=int32, limit=6)
    table = whole(7, 128, device=device, limit=9)
    rows = Guarded((400, 128), float32, device)
    echo, count = Guarded((400,), int32, device), Guarded((1,), int32, device)
    load("scalars")(picks, table, 0.5, 2, rows.tensor, echo.tensor.fill_(-9), count.tensor.fill_(3))

    picked = pad(table, (0, 0, 10, 10))[picks + 2 + 10]  # Rows outside the table read as zero.
    assert_holds(rows, picked * picked[:, :1] * 0.5)
    assert_holds(echo, pad(picks[:-1], (1, 0), value=-9))
    assert_holds(count, 3 + picks.sum(dim=0, keepdim=True))


PLACES = [(0, 0), (-5, -8), (3, 1), (-100, -13), (120, 67), (-128, 0), (0, 75), (10**9, -(10**9))]


@pytest.mark.parametrize("element", [float16, float32], ids=["f16", "f32"])
@pytest.mark.parametrize(
    ("source", "target"),
    [*((place, (0, 0)) for place in PLACES), *(((1, 3), place) for place in PLACES)],
    ids=str,
)
def test_offsets(device, element, source, target):
    x = whole(150, 75, device=device, dtype=element, limit=1000)
    y = Guarded(x.shape, element, device)
    load("offsets", T=element)(x, y.tensor.fill_(7), *source, *target)

    def covered(place):
        """Which elements of a tile at `place` lie inside x, and where."""
        rows = place[0] + torch.arange(128, device=device)[:, None].expand(128, 64)
        cols = place[1] + torch.arange(64, device=device).expand(128, 64)
        inside = (rows >= 0) & (rows < 150) & (cols >= 0) & (cols < 75)
        return inside, (rows[inside], cols[inside])

    (loaded, loaded_from), (stored, stored_to) = covered(source), covered(target)
    tile, expected = x.new_zeros(128, 64), torch.full_like(x, 7)
    tile[loaded] = x[loaded_from]
    expected[stored_to] = tile[stored]
    assert_holds(y, expected)


@pytest.mark.parametrize("limit", [-100.0, 10.0, 100.0])
def test_branches(device, limit):
    x = whole(7, 128, 32, device=device, limit=4)
    x[:, 5, 9], x[:, 127, 31], x[:, 70, 0] = 20, 30, -40
    y, odd = Guarded(x.shape, float32, device), Guarded(x.shape, float32, device)
    load("branches")(x, limit, y.tensor, odd.tensor.zero_())

    i = torch.arange(7, device=device)[:, None, None]
    tile = torch.where(i % 3 == 0, x + 1, torch.where((i % 3 == 1) & (limit > 0), 2 * x, -x))
    assert_holds(odd, tile * (i % 2))
    assert_holds(y, tile - (tile.amax(dim=2, keepdim=True) - limit).clamp(min=0))


@pytest.mark.parametrize("depth", [0, 64, 200])
def test_nested_loops(device, depth):
    a = whole(5, 128, depth, device=device, dtype=bfloat16)
    b = whole(5, depth, 64, device=device, dtype=bfloat16)
    c, steps = Guarded((6, 128, 64), float32, device), Guarded((6,), int32, device)
    load("nested_loops")(a, b, c.tensor, steps.tensor)

    totals = [torch.zeros(128, 64, device=device).double()]
    for product in a.double() @ b.double():
        totals.append(2 * totals[-1] + product)
    assert_holds(c, torch.stack(totals))
    assert_holds(steps, torch.arange(6, device=device) * math.ceil(depth / 64))


MASKS = {
    "window": lambda rows, cols, size: (cols <= rows) & (cols > rows - size),
    "block_diagonal": lambda rows, cols, size: rows // size == cols // size,
}


@pytest.mark.parametrize("size", [1, 64, 100, 300, 5000])
@pytest.mark.parametrize(("queries", "keys"), [(700, 700), (900, 333)])
@pytest.mark.parametrize("mask", MASKS)
def test_masks(device, mask, queries, keys, size):
    q, k, v = (whole(n, 64, device=device, dtype=bfloat16) for n in (queries, keys, keys))
    out = Guarded(q.shape, float32, device)
    load("masked", visible=mask)(q, k, v, size, out.tensor)
    rows, cols = torch.arange(queries, device=device)[:, None], torch.arange(keys, device=device)
    assert_holds(out, (q.double() @ k.double().T * MASKS[mask](rows, cols, size)) @ v.double())


@pytest.mark.parametrize("mask", MASKS)
def test_hidden_blocks_are_skipped(device, mask):
    """A block that ran would spread its NaNs, since 0 * NaN is NaN."""
    q, k, v = (whole(1024, 64, device=device, dtype=bfloat16) for _ in range(3))
    clean, out = (torch.empty(1024, 64, device=device) for _ in range(2))
    masked = load("masked", visible=mask)
    masked(q, k, v, 100, clean)
    v[:256] = v[768:] = math.nan
    masked(q, k, v, 100, out)
    assert torch.equal(out[384:640], clean[384:640])


def test_hooks_bring_their_parameters(device):
    x, offsets = whole(5, 128, device=device, limit=9), whole(200, device=device, limit=9)
    y = Guarded(x.shape, float32, device)
    load("hooks")(x, 3.0, offsets.half(), 7, y.tensor)
    assert_holds(y, x * 3 + offsets[7:135])

    named = {"steps.gain": 0.5, "steps.first": 2, "steps.offsets": offsets}
    load("hooks", steps=["Shift", "negate", "Scale"], T=float32)(x, y=y.tensor, **named)
    assert_holds(y, -(x + offsets[2:130]) / 2)


def copy_kernel(folder, name, steps):
    path = folder / "copy.tile"
    path.write_text(
        f"@kernel\ndef {name}(x: View[f32, 1], y: View[f32, 1]):\n"
        f"    for _ in tickets(1):\n        a = load(x, 0, 64)\n{steps}        store(y, 0, a)\n"
    )
    return kiln.load(path)


@pytest.mark.parametrize("name", ["nan", "true", "null"])
def test_a_kernels_name_may_look_like_a_yaml_value(name, tmp_path):
    (kernel,) = copy_kernel(tmp_path, name, "").compile("gfx942")["kernels"]
    assert kernel["name"] == name


def test_a_long_chain_of_arithmetic(tmp_path):
    steps = "        for i in unrolled(100):\n            for j in unrolled(50): a = abs(a - 1)\n"
    x, y = torch.arange(64.0) + 5000, torch.empty(64)
    copy_kernel(tmp_path, "chain", steps)(x, y)
    assert torch.equal(y, x - 5000)
