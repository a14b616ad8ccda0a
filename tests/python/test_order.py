"""Sums that tickets make in memory, in a fixed order."""

import pytest
import torch

from support import E4M3, assert_same_bits, load


def product(a, b, out, shift=0, counters=(0, 0, 0), **constants):
    counts = torch.tensor(counters, device=a.device)
    load("ordered_matmul", T=a.dtype, B_T=b.dtype, **constants)(a, b, out, counts, shift)
    return counts.tolist()


def whole_numbers(device, dtype=torch.bfloat16, b_dtype=None):
    a, b = (torch.randint(-3, 4, shape, device=device) for shape in ((300, 320), (320, 64)))
    return a.to(dtype), b.to(b_dtype or dtype), (a.double() @ b.double()).float()


@pytest.mark.parametrize("dtypes", [(torch.bfloat16,), (torch.half, E4M3)], ids=["bf16", "widened"])
def test_the_first_part_overwrites_and_the_others_add(device, dtypes):
    a, b, exact = whole_numbers(device, *dtypes)
    out = torch.full_like(exact, torch.nan)
    assert product(a, b, out) == [5, 5, 5]
    assert torch.equal(out, exact)


@pytest.mark.parametrize("strided", [False, True], ids=["rows", "strided"])
@pytest.mark.parametrize(("shift", "width"), [(-7, 64), (9, 40), (0, 37)])
def test_nothing_is_written_outside_the_view(device, shift, width, strided):
    a, b, exact = whole_numbers(device)
    memory = torch.full((400, 128), 0.5, device=device)
    expected, columns = memory.clone(), slice(0, 2 * width, 2) if strided else slice(width)
    product(a, b, memory[50:340, columns], shift, STRIDED=strided)
    first = max(shift, 0)
    expected[50 + first : 340, columns] = exact[first - shift : 290 - shift, :width]
    assert torch.equal(memory, expected)


def test_a_part_whose_counter_is_not_there_is_dropped(device):
    a, b, exact = whole_numbers(device)
    out = torch.ones_like(exact)
    assert product(a, b, out, counters=[0]) == [5]
    assert torch.equal(out[:128], exact[:128])
    assert (out[128:] == 1).all()


def test_a_counter_that_was_not_zeroed_holds_nobody_up(device):
    a, b, exact = whole_numbers(device)
    assert product(a, b, exact, counters=[-99, 2, 99]) == [-94, 7, 104]


def test_parts_are_added_in_the_order_of_their_places(device):
    """Each part is exact, and their sizes differ so much that any other order rounds otherwise."""
    count = 200
    parts = (torch.randn(count, 64) * 2.0 ** torch.randint(-12, 12, (count, 64))).bfloat16()
    a, b = parts.new_zeros(300, count, 64), parts.new_zeros(count, 64, 64)
    a[:, :, 0], b[:, 0] = 1, parts
    out = torch.empty(300, 64, device=device)
    product(a.flatten(1).to(device), b.flatten(0, 1).to(device), out)
    assert_same_bits(out.cpu(), sum(parts.float()).expand(300, 64))
