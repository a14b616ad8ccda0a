"""Kernels that `kiln.jit` makes of Python functions, and the examples of users' kernels."""

import re
import runpy

import pytest
import torch

import kiln
import kiln.language as kl
from kiln.language import T, View, const, f32, load
from support import ROOT, whole

SHAPE, GAIN = (64, 32), -2


@kl.record
class Line:
    slope: f32

    def __call__(self, x):
        return self.slope * x


def squashed(x):
    where = kl.where(True, x, 0)  # A variable may hide a builtin, and a comment hold ünicode.
    return Line(GAIN)(kl.maths.sigmoid(where))


@kiln.jit
def squash(x: View[T, 2], out: View[f32, 2], T: const = torch.float32, SHIFT: const = GAIN**2):
    for ticket in kl.tickets(kl.cdiv(x.shape[0], SHAPE[0])):
        at = ticket * SHAPE[0], 0
        kl.store(out, at, squashed(load(x, at, SHAPE).to(f32)) + SHIFT)


def test_it_takes_what_it_uses_from_around_it(device):
    x, out = torch.randn(2, 100, 32, device=device)
    squash(x, out)
    torch.testing.assert_close(out, 4 - 2 * x.sigmoid())
    narrow = squash.specialize(T=torch.float16)
    narrow.specialize(SHIFT=0)(x.half(), out)
    torch.testing.assert_close(out, -2 * x.half().float().sigmoid())


def test_a_closure_under_torch_compile(device):
    def adder(amount):
        @kiln.jit
        def add(x: View[f32, 1], out: View[f32, 1], SIGN: const = 1):
            for ticket in kl.tickets(kl.cdiv(x.shape[0], 128)):
                kl.store(out, ticket * 128, load(x, ticket * 128, 128) + SIGN * amount)

        return add

    three, five = adder(3), adder(5)

    def both(x):
        middle, out = torch.empty_like(x), torch.empty_like(x)
        three(x, middle)
        five.specialize(SIGN=-1)(2 * middle, out)
        return out

    compiled = torch.compile(both, fullgraph=True, backend="aot_eager")
    for count in 200, 77:
        x = torch.randn(count, device=device)
        torch.testing.assert_close(compiled(x), 2 * x + 1)


def test_a_mistake_is_shown_at_its_line():
    def marker():
        pass

    @kiln.jit
    def wrong(out: View[f32, 1]):
        for _ in kl.tickets(1):
            kl.store(out, 0, torch.ones(4))

    line = marker.__code__.co_firstlineno + 6
    with pytest.raises(kiln.CompileError, match=rf"test_jit.py:{line}:\d+: error: .*'torch'"):
        wrong(torch.empty(4))
    with pytest.raises(TypeError, match="load can be called only within a kernel"):
        load(1, 2)


def test_a_function_never_stands_in_for_a_builtin():
    def exp(x):
        return 2 * x

    def both(out: View[f32, 1]):
        for _ in kl.tickets(1):
            kl.store(out, 0, exp(kl.exp(kl.zeros(4, f32))))

    with pytest.raises(ValueError, match="two things named exp"):
        kiln.jit(both)


@pytest.mark.parametrize(("name", "results"), [("sigmoid_attention", 4), ("gated_delta", 1)])
def test_examples(name, results, capsys):
    runpy.run_path(ROOT / "examples" / f"{name}.py", run_name="__main__")
    errors = re.findall(r"error (\S+)", capsys.readouterr().out)
    assert len(errors) == results
    assert max(map(float, errors)) < 2 * torch.finfo(torch.bfloat16).eps


@pytest.mark.nvrtc
def test_the_examples_need_no_schedule():
    sigmoid = runpy.run_path(ROOT / "examples" / "sigmoid_attention.py")
    delta = kiln.load(ROOT / "examples" / "gated_delta.tile")
    for kernel in sigmoid["forward"], sigmoid["backward"], delta:
        manifest = kernel.compile("sm_90a")
        assert {each["spill_bytes"] for each in manifest["kernels"]} == {0}
        assert manifest["warnings"] == []
        assert not [remark for remark in manifest["remarks"] if "load" in remark]


@kiln.jit
def product(a: View[kl.f16, 2], b: View[kl.f16, 2], c: View[kl.f16, 2], M: const, N: const):
    for ticket in kl.tickets(kl.cdiv(a.shape[0], M)):
        total = kl.zeros((M, N), f32)
        for step in range(0, a.shape[1], 32):
            total = kl.dot(load(a, (ticket * M, step), (M, 32)), load(b, (step, 0), (32, N)), total)
        kl.store(c, (ticket * M, 0), total.to(kl.f16))


def test_the_compiler_finds_a_schedule_that_fits(device):
    wide = product.specialize(M=64, N=512)
    assert wide.compile("sm_90a")["schedule"] == {"split_columns": True}
    with pytest.raises(kiln.CompileError, match="up to 256, not 512"):
        wide.specialize(schedule={}).compile("sm_90a")
    a, b = (whole(*shape, device=device, dtype=torch.float16) for shape in [(100, 64), (64, 512)])
    wide(a, b, c := a.new_empty(100, 512))
    assert torch.equal(c, (a.float() @ b.float()).half())


@pytest.mark.nvrtc
def test_it_finds_one_that_does_not_spill_or_says_what_to_change():
    tall = product.specialize(M=384, N=96)
    assert tall.specialize(schedule={}).compile("sm_90a")["kernels"][0]["spill_bytes"] > 0
    assert tall.compile("sm_90a")["warnings"] == []
    advice = product.specialize(M=256, N=208).compile("sm_90a")["warnings"][-1]
    assert re.search(r"make the largest tiles smaller: 256 x 208 at test_jit.tile:\d+$", advice)
