"""`print`, `assert`, and the compiler's remarks on slow accesses."""

import pytest
import torch

import kiln
import kiln.language as kl
from kiln.language import View, bf16, f32, load, store, tickets


@kiln.jit
def talk(x: View[bf16, 2], out: View[bf16, 2]):
    for ticket in tickets(1):
        block = load(x, (0, 0), (2, 3))
        print("100% of {ticket}", ticket, kl.arange(2) > 0, block)
        assert x.shape[0] == 2
        assert block < 10, "an element is too large"
        store(out, (0, 0), block)


def test_print(capfd):
    x = torch.tensor([[1, -2.5, -torch.inf], [0, 7, 0.125]], dtype=torch.bfloat16)
    talk(x, torch.empty_like(x))
    assert (
        capfd.readouterr().out
        == "100% of {ticket} 0 [ 0 1 ] \n  [ 1 -2.5 -inf ]\n  [ 0 7 0.125 ]\n"
    )


def test_the_first_assertion_that_fails_is_the_error():
    x = torch.zeros(3, 3, dtype=torch.bfloat16)
    x[1, 2] = 10
    with pytest.raises(ValueError, match=r"^test_debugging.py:16: assertion failed$"):
        talk(x, torch.empty_like(x))
    with pytest.raises(ValueError, match=r":17: assertion failed: an element is too large$"):
        talk(x[:2], torch.empty_like(x))


def test_a_gpu_leaves_them_out():
    assert talk.compile("sm_90a")["kernels"]


@kiln.jit
def moves(x: View[bf16, 2], y: View[bf16, 2, True], out: View[f32, 2], column: kl.i32):
    for _ in tickets(1):
        total = load(x, (0, 0), (128, 64))
        total += load(x, (0, column), (128, 64))
        total += load(y, (0, 0), (128, 64))
        store(out, (0, 0), total.to(f32))


def test_each_slow_access_has_its_line_and_its_reason():
    remarks = [remark.split(": ") for remark in moves.compile("sm_90a")["remarks"]]
    first = int(remarks[0][0].removeprefix("test_debugging.tile:"))
    assert [
        (int(place.split(":")[1]) - first, what[5:10], why) for place, what, why in remarks
    ] == [
        (0, "load ", "its first column is not known to lie at a multiple of 16 bytes"),
        (1, "load ", "its view is strided"),
        (2, "store", "only elements of 16 bits or of fp8 move in bulk"),
    ]
