"""e4m3 and e5m2 in users' kernels: the same bits on every target."""

import pytest
import torch

from support import E4M3, E5M2, Guarded, assert_holds, assert_same_bits, load

fp8_dtypes = pytest.mark.parametrize("fp8", [E4M3, E5M2], ids=["e4m3", "e5m2"])


def cast(x, dtype):
    rows = x.new_zeros(-(-len(x) // 32), 32)
    rows.view(-1)[: len(x)] = x
    out = torch.empty_like(rows, dtype=dtype)
    load("casts", FROM=x.dtype, TO=dtype)(rows, out)
    return out.view(-1)[: len(x)]


def every(fp8, device):
    return torch.arange(256, device=device).to(torch.uint8).view(fp8)


@fp8_dtypes
@pytest.mark.parametrize("wider", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_every_number_widens_exactly(device, fp8, wider):
    x = every(fp8, device)
    torch.testing.assert_close(cast(x, wider), x.to(wider), rtol=0, atol=0, equal_nan=True)


@fp8_dtypes
@pytest.mark.parametrize("wider", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_rounding_is_to_nearest_even_and_saturates(device, fp8, wider):
    numbers, largest = every(fp8, device).float().nan_to_num().sort().values, torch.finfo(fp8).max
    ties = (numbers[1:] + numbers[:-1]) / 2
    beyond = numbers.new_tensor([torch.inf, 3e38, 1.1 * largest, 1e-30, 1e-45, torch.nan])
    x = torch.cat([numbers, ties, ties * (1 + 2**-23), ties * (1 - 2**-24), beyond, -beyond])
    x = x.to(wider)
    expected, actual = x.float().clamp(-largest, largest).to(fp8), cast(x, fp8)
    assert_same_bits(actual.float().isnan(), x.isnan())
    assert_same_bits(*(y.view(torch.uint8)[~x.isnan()] for y in (actual, expected)))


@fp8_dtypes
def test_casts_with_integers_and_the_other_kind(device, fp8):
    largest, other = torch.finfo(fp8).max, E5M2 if fp8 == E4M3 else E4M3
    for x in torch.arange(-70_000, 70_000, 7, device=device).int(), every(other, device):
        expected = x.float().clamp(-largest, largest).to(fp8).float()
        torch.testing.assert_close(cast(x, fp8).float(), expected, rtol=0, atol=0, equal_nan=True)
    x = torch.tensor([0, -0.75, 3.5, -448], device=device).to(fp8)
    assert cast(x, torch.int32).tolist() == [0, 0, 3, -448]
    assert cast(x, torch.bool).tolist() == [False, True, True, True]


def check_product(device, a_dtype=E4M3, b_dtype=E4M3, n=64, k=64, **kind):
    def draw(rows, columns, dtype, transposed):
        shape = (columns, rows) if transposed else (rows, columns)
        whole = torch.randint(-3, 4, (shape[0], -(-shape[1] // 16) * 16 + 16), device=device)
        stored = whole.to(dtype)[:, bool(kind.get("STRIDED")) :][:, : shape[1]]
        return stored, stored.double().T if transposed else stored.double()

    depth = 304 if kind.get("INTERLEAVED") else 300
    a, exact_a = draw(400, depth, a_dtype, kind.get("A_TRANSPOSED"))
    b, exact_b = draw(depth, n - 3, b_dtype, kind.get("B_TRANSPOSED"))
    if kind.get("INTERLEAVED"):
        order = [0, 1, 8, 9, 2, 3, 10, 11, 4, 5, 12, 13, 6, 7, 14, 15]
        exact_a = exact_a.unflatten(1, (-1, 16))[..., order].flatten(1)
    c = Guarded((400, n - 3), torch.float32, device)
    load("fp8_dots", A=a_dtype, B=b_dtype, N=n, K=k, **kind)(a, b, c.tensor)
    assert_holds(c, exact_a @ exact_b)


@pytest.mark.parametrize("a_transposed", [False, True])
@pytest.mark.parametrize("b_transposed", [False, True])
@pytest.mark.parametrize("kind", ["plain", "COMPUTED", "STRIDED"])
def test_operands_from_anywhere(device, a_transposed, b_transposed, kind):
    flags = {"A_TRANSPOSED": a_transposed, "B_TRANSPOSED": b_transposed}
    check_product(device, **flags | ({} if kind == "plain" else {kind: True}))


@pytest.mark.parametrize(("n", "k"), [(16, 32), (48, 96), (128, 128), (160, 64), (256, 256)])
@pytest.mark.parametrize("b_transposed", [False, True])
def test_promotion_at_every_swizzle(device, n, k, b_transposed):
    check_product(device, n=n, k=k, PROMOTED=True, B_TRANSPOSED=b_transposed)


@pytest.mark.parametrize(
    "kind",
    [{}, {"B_TRANSPOSED": True}, {"B_TRANSPOSED": True, "COMPUTED": True, "PROMOTED": True}],
    ids=str,
)
def test_interleaved_rows(device, kind):
    check_product(device, E5M2, INTERLEAVED=True, **kind)


@pytest.mark.parametrize("dtypes", [(E4M3, E5M2), (E5M2, E4M3), (E5M2, E5M2)], ids=str)
def test_either_kind_on_either_side(device, dtypes):
    check_product(device, *dtypes)


@pytest.mark.parametrize(
    "kind",
    [
        {"N": 128, "K": 128},
        {"N": 48, "K": 96},
        {"N": 256, "K": 256},
        {"PROMOTED": False},
        {"T": E5M2},
        {"T": torch.bfloat16},
    ],
    ids=str,
)
def test_sums_beside_a_dot(device, kind):
    a, b = (
        torch.randint(-3, 4, shape, device=device).to(kind.get("T", E4M3))
        for shape in ((300, 560), (560, kind.get("N", 64)))
    )
    c, sums = (Guarded(shape, torch.float32, device) for shape in ((300, b.shape[1]), (300,)))
    load("dot_sums", **kind)(a, b, c.tensor, sums.tensor)
    assert_holds(c, a.double() @ b.double())
    assert_holds(sums, a.double().sum(dim=1))


def test_bits_and_bytes(device):
    special = torch.tensor([torch.inf, torch.nan, 3e38, 2.0**31, 1e-30, 0.49999997, 0, 255.49])
    x = torch.cat([special, -special, torch.arange(-24, 1032) / 4, torch.zeros(16)])
    x = x.view(-1, 32).to(device)
    loaded, doubled, nearest = (torch.empty_like(x, dtype=t) for t in [torch.int32] * 2 + [E4M3])
    load("bits")(x, loaded, doubled, nearest)
    assert torch.equal(loaded, x.view(torch.int32).masked_fill(x.isnan(), 2**31 - 1))
    assert torch.equal(doubled, (x + x).view(torch.int32).masked_fill(x.isnan(), 2**31 - 1))
    assert torch.equal(nearest.view(torch.uint8), x.nan_to_num(0).round().clamp(0, 255).byte())
