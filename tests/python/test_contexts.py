"""Plans serve every CUDA context of their device, and outlive them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch

import kiln
from kiln._nvrtc import chosen_nvrtc
from support import ROOT, assert_same_bits, draw, run_script

pytestmark = pytest.mark.gpu


def on_late_queries(q, k, v, **options):
    """A launch on any stream but the current one would read them too soon."""
    late = torch.zeros_like(q)
    torch.cuda.synchronize()
    torch.cuda._sleep(100_000_000)
    return kiln.attention(late.copy_(q), k, v, **options)


@pytest.mark.parametrize("queries", [500, 1], ids=["prompt", "split"])
def test_a_call_inside_a_green_context_after_one_outside(queries):
    inputs = draw("cuda", queries, 5000)
    expected = kiln.attention(*inputs)
    green = torch.cuda.GreenContext.create(16, 0)
    green.set_context()
    try:
        assert_same_bits(on_late_queries(*inputs), expected)
        with torch.cuda.stream(torch.cuda.default_stream()):
            assert_same_bits(on_late_queries(*inputs), expected)
    finally:
        green.pop_context()
    assert_same_bits(on_late_queries(*inputs), expected)


def test_a_first_call_inside_a_green_context_that_is_then_destroyed():
    run_script("""
        from concurrent.futures import ThreadPoolExecutor
        import kiln, torch
        from support import assert_same_bits, draw, integers
        from test_contexts import on_late_queries

        inputs, lengths = draw("cuda", 500, 500), integers([400, 300], "cuda")
        green = torch.cuda.GreenContext.create(16, 0)
        green.set_context()
        expected = kiln.attention(*inputs, seqused_k=lengths)
        green.pop_context()
        torch.cuda.synchronize()
        del green

        assert_same_bits(on_late_queries(*inputs, seqused_k=lengths), expected)
        with ThreadPoolExecutor() as pool:  # A new thread has no context.
            out = pool.submit(kiln.attention, *inputs, seqused_k=lengths).result()
        assert_same_bits(out, expected)
        kiln.check()
    """)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_from_c_and_through_a_reset(tmp_path):
    program, library = tmp_path / "contexts", Path(kiln.__file__).parent / "lib"
    build = [
        "cc",
        "-std=c11",
        Path(__file__).with_name("contexts.c"),
        f"-I{ROOT}/runtime/include",
        "-o",
        program,
    ]
    subprocess.run([*build, f"-L{library}", f"-Wl,-rpath,{library}", "-lkiln", "-ldl"], check=True)
    subprocess.run([program], env=os.environ | {"KILN_NVRTC": chosen_nvrtc() or ""}, check=True)
