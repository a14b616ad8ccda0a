"""Kiln inside a PyTorch program: streams, graphs, threads and memory."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import kiln
from support import ROOT, draw, run_script


def test_importing_starts_nothing():
    run_script("""
        import os, pathlib
        import kiln

        assert len(os.listdir("/proc/self/task")) == 1
        assert "libcuda" not in pathlib.Path("/proc/self/maps").read_text()

        import torch

        threads = len(os.listdir("/proc/self/task"))
        [getattr(kiln, name) for name in kiln.__all__]
        assert len(os.listdir("/proc/self/task")) == threads
        assert not torch.cuda.is_initialized()
    """)


def test_threads_share_a_plan(device):
    problems = [draw(device, 100 + 50 * i, 300) for i in range(8)]
    with ThreadPoolExecutor(len(problems)) as pool:
        outs = list(pool.map(lambda inputs: kiln.attention(*inputs), problems))
    for inputs, out in zip(problems, outs, strict=True):
        assert torch.equal(out, kiln.attention(*inputs))


def test_other_threads_run_during_a_cpu_call():
    q, k, v = draw("cpu", 2048, 2048)
    out = torch.full_like(q, torch.nan)
    kiln.attention(q[:, :1], k, v)
    elements = out.view(torch.int16).numpy()[..., 0]
    unwritten = elements[0, 0, 0].item()

    worker = threading.Thread(target=kiln.attention, args=(q, k, v), kwargs={"out": out})
    worker.start()
    shares_seen = set()
    while worker.is_alive():
        shares_seen.add((elements == unwritten).mean())
        time.sleep(1e-4)
    assert shares_seen - {0, 1}


@pytest.mark.gpu
def test_runs_on_the_current_stream():
    q, k, v = draw("cuda", 500, 500)
    expected = kiln.attention(q, k, v)
    late = torch.zeros_like(q)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)  # A launch on any other stream would read `late` too soon.
        out = kiln.attention(late.copy_(q), k, v)
        assert torch.equal(out, expected)


@pytest.mark.gpu
def test_streams_do_not_disturb_each_other(causal):
    problems = [draw("cuda", 300 + 700 * i, 2000) for i in range(4)]
    expected = [kiln.attention(*inputs, causal=causal) for inputs in problems]
    streams = [torch.cuda.Stream() for _ in problems]
    torch.cuda.synchronize()
    outs = []
    for stream, inputs in 10 * list(zip(streams, problems, strict=True)):
        with torch.cuda.stream(stream):
            outs.append(kiln.attention(*inputs, causal=causal))
    torch.cuda.synchronize()
    assert all(map(torch.equal, outs, 10 * expected))


@pytest.mark.gpu
def test_cuda_graph(causal):
    q, k, v = draw("cuda", 1500, 1500, batch=8)

    def two_layers():
        return kiln.attention(kiln.attention(q, k, v, causal=causal), k, v, causal=causal)

    two_layers()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = two_layers()
    kiln._native.forget()  # A graph outlives its plans.
    for _ in range(3):
        q.normal_()
        graph.replay()
        assert torch.equal(out, two_layers())


@pytest.mark.gpu
def test_a_first_call_in_a_capture_is_refused_and_the_capture_lives():
    run_script("""
        import kiln, pytest, support, torch

        q, k, v = support.draw("cuda", 9, 9)
        kiln.attention(q, k, v)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            with pytest.raises(kiln.ColdError, match="once before the capture"):
                kiln.attention(q, k, v, causal=True)
            out = kiln.attention(q, k, v, scale=0.5)
        graph.replay()
        assert torch.equal(out, kiln.attention(q, k, v, scale=0.5))
        kiln.attention(q, k, v, causal=True)
    """)


@pytest.mark.gpu
def test_the_next_call_tells_of_bad_metadata():
    q, k, v = draw("cuda", 6, 9)
    lengths = torch.tensor([9, 10], dtype=torch.int32, device="cuda")
    kiln.attention(q, k, v, seqused_k=lengths)
    torch.cuda.synchronize()
    with pytest.raises(ValueError, match=r"^seqused_k: .* sequence 1 .* an earlier call"):
        kiln.attention(q, k, v)
    kiln.attention(q, k, v)
    kiln.check()


@pytest.mark.gpu
def test_extra_memory_does_not_grow_with_the_lengths():
    def extra_bytes(length):
        q, k, v = draw("cuda", length, length, batch=1, heads=(1, 1))
        out = torch.empty_like(q)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        kiln.attention(q, k, v, out=out)
        torch.cuda.synchronize()
        return torch.cuda.max_memory_allocated() - before

    # A matrix of these scores would take 512 GiB, so no other allocator hides one either.
    assert extra_bytes(128) <= extra_bytes(2**16) == extra_bytes(2**19) <= 4096


@pytest.mark.parametrize("order", ["kiln._native, triton", "triton, kiln._native"])
def test_beside_another_llvm(order, tmp_path):
    pytest.importorskip("triton")
    script = f"""
        import os, sys
        sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
        import {order}
        sys.setdlopenflags(os.RTLD_NOW)
        from triton._C.libtriton import llvm

        llvm.init_targets()
        source = {str(ROOT / "examples" / "matmul.tile")!r}, "{{}}", None, None
        kiln._native.compile(source, "sm_90a")
        assert kiln.compile_count() == 1
        llvm.context()
    """
    run_script(script, KILN_CACHE_DIR=tmp_path)
