"""Working together in users' kernels: crews, arrivals, and scalars that come from tiles."""

import pytest
import torch

from support import E4M3, assert_same_bits, load

BF16, F16 = torch.bfloat16, torch.float16


def small_integers(*shape, dtype, device):
    return torch.randint(-3, 4, shape, device=device).to(dtype)


@pytest.mark.parametrize("transposed", [False, True], ids=["plain", "transposed"])
@pytest.mark.parametrize(
    ("rows", "columns", "a_dtype", "b_dtype"),
    [(8, 64, BF16, BF16), (16, 96, F16, E4M3), (8, 128, E4M3, E4M3)],
    ids=["bf16", "widened", "e4m3"],
)
def test_a_crew_multiplies_and_the_last_ticket_adds_up(
    device, rows, columns, a_dtype, b_dtype, transposed
):
    a = small_integers(rows - 3, 720, dtype=a_dtype, device=device)
    b = small_integers(720, columns - 16, dtype=b_dtype, device=device)
    parts = torch.empty(5, rows, columns, device=device)
    arrivals, out = parts.new_zeros(1, dtype=torch.int64), parts.new_empty(rows - 3, columns - 16)
    kernel = load(
        "thin_matmul", A_T=a_dtype, B_T=b_dtype, TRANSPOSED=transposed, ROWS=rows, COLUMNS=columns
    )
    kernel(a, b.T.contiguous() if transposed else b, parts, arrivals, out)
    assert_same_bits(out + 0, 2 * a.float() @ b.float() + 0)


def test_a_counter_of_arrivals_may_hold_anything(device):
    a, b = (small_integers(*shape, dtype=BF16, device=device) for shape in ((8, 512), (512, 64)))
    parts = torch.empty(4, 8, 64, device=device)
    arrivals = torch.empty(1, dtype=torch.int64, device=device)
    # The last three spoil a part of what the launch before has left.
    for spoiled, byte in ((8, 0), (8, 255), (0, 0), (1, 3), (2, 1), (4, 2)):
        arrivals.view(torch.uint8)[:spoiled] = byte
        out = torch.full((8, 64), torch.nan, device=device)
        load("thin_matmul")(a, b, parts.fill_(torch.nan), arrivals, out)
        assert_same_bits(out + 0, 2 * a.float() @ b.float() + 0)


@pytest.mark.parametrize(("dtype", "size"), [(torch.int32, 64), (torch.float32, 24)], ids=str)
def test_a_vector_reduces_to_a_scalar(device, dtype, size):
    x = torch.randint(1, 100, (size,), device=device).to(dtype)
    out = x.new_empty(3)
    load("totals", T=dtype, SIZE=size)(x, out)
    assert out.tolist() == [x.sum(), x.max(), x.min() * (1 + (x > 50).sum())]


@pytest.mark.parametrize(("repeats", "instruction"), [(False, "wgmma"), (True, "mma.sync")])
def test_a_scalar_keeps_hoppers_dots_unless_it_decides_the_loads(device, repeats, instruction):
    a, b = (small_integers(rows, 64, dtype=BF16, device=device) for rows in (640, 64))
    out, kernel = a.new_empty(640, 64, dtype=torch.float32), load("scaled_product", REPEATS=repeats)
    kernel(a, b, out)
    product = (a.float() @ b.float()).view(5, -1)
    largest = product.abs().amax(1, keepdim=True)
    torch.testing.assert_close(out.view(5, -1), product * (1 + repeats * largest % 2) / largest)
    first, *_ = kernel.compile("sm_90a")["dots"]
    assert {name[: len(instruction)] for name in first["instructions"]} == {instruction}
