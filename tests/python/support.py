"""Inputs, poisoned memory and child processes."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import kiln
from kiln._torch.tensors import fp8_dtypes
from oracle import Oracle
from textbook import Problem

ROOT = Path(__file__).parents[2]
KERNELS = ROOT / "tests" / "kernels"
E4M3, E5M2 = fp8_dtypes(torch.empty(0).get_device())

# Repeated, these bits are a NaN in every float type, and none that arithmetic makes.
POISON = 0x7FA5

torch.manual_seed(0)  # For child processes. Each test is seeded again before it starts.


class Guarded:
    """A poisoned `tensor`, with a margin of poison on both sides of every axis."""

    def __init__(self, shape, dtype, device, *, aligned=True):
        *outer, width = shape
        margin = 8 if aligned else 3
        padded = [extent + 2 for extent in outer] + [-(-width // 8) * 8 + 8 + margin]
        self._inside = (*(slice(1, 1 + extent) for extent in outer), slice(margin, margin + width))
        self._whole = torch.empty(padded, dtype=dtype, device=device)
        self._whole.view(torch.int16).fill_(POISON)
        self.tensor = self._whole[self._inside]

    def result(self):
        """The tensor, once it is certain that nothing was written around it."""
        rest = self._whole.clone()
        rest[self._inside].view(torch.int16).fill_(POISON)
        stray_writes = (rest.view(torch.int16) != POISON).sum().item()
        assert stray_writes == 0
        return self.tensor


def library_file(name):
    """A file of kernels_src/, whichever folder it is in."""
    (path,) = (ROOT / "kernels_src").rglob(name)
    return path


def constants_of(*inputs, **options):
    """Those of the kernel that attends."""
    name = kiln.cache.entry_for(*inputs, **options)["name"]
    manifest = Path(os.environ["KILN_CACHE_DIR"], name, "manifest.json")
    return json.loads(manifest.read_text())["constants"]


def amid_poison(tensor, *, aligned=True):
    return Guarded(tensor.shape, tensor.dtype, tensor.device, aligned=aligned).tensor.copy_(tensor)


@contextlib.contextmanager
def poisoned_allocations():
    """Makes torch.empty fill with NaN, and so whatever Kiln allocates. Kiln is not told of it."""
    torch.set_deterministic_debug_mode("error")
    try:
        with mock.patch("torch.are_deterministic_algorithms_enabled", return_value=False):
            yield
    finally:
        torch.set_deterministic_debug_mode("default")


def dirty_workspaces(monkeypatch):
    """Has each workspace of `kiln.attention` start as 0xFF, and join the list that is returned."""
    seen, attend = [], kiln._native.attend

    class Dirty(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, positional, named=None):
            result = function(*positional, **named or {})
            if function is torch.ops.aten.empty.memory_format and result.dtype == torch.uint8:
                seen.append(result.fill_(255))
            return result

    def run(given):
        with Dirty():
            return attend(given)

    monkeypatch.setattr(kiln._native, "attend", run)
    return seen


def shifted(x):
    return x.new_empty(x.numel() + 1)[1:].view(x.shape).copy_(x)


def load(name, **constants):
    return kiln.load(KERNELS / f"{name}.tile", **constants)


def whole(*shape, device, dtype=torch.float32, limit=1):
    return amid_poison(torch.randint(-limit, limit + 1, shape, device=device).to(dtype))


def assert_holds(guarded, expected):
    actual = guarded.result()
    torch.testing.assert_close(actual, expected.to(actual.dtype), rtol=0, atol=0, equal_nan=True)


def normal(*shape, device, dtype=torch.bfloat16):
    return torch.randn(shape, dtype=dtype, device=device)


def draw(device, queries, keys, *, dtype=torch.bfloat16, batch=2, heads=(4, 2), head_dim=64):
    sizes = (queries, heads[0]), (keys, heads[1]), (keys, heads[1])
    return [normal(batch, *size, head_dim, device=device, dtype=dtype) for size in sizes]


def integers(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


def offsets(lengths, device, start=0):
    return integers(list(itertools.accumulate(lengths, initial=start)), device)


def draw_packed(device, queries, keys, *, spare=0, **sizes):
    """([q, k, v], their offsets as options), with `spare` tokens after the last sequence."""
    inputs = draw(device, sum(queries) + spare, sum(keys) + spare, batch=1, **sizes)
    layout = {"cu_seqlens_q": offsets(queries, device), "cu_seqlens_k": offsets(keys, device)}
    return [x[0] for x in inputs], layout


def in_pages(tensors, lengths, size):
    """(Dense tensors in shuffled pages, their layout as options), with NaN past each length."""
    device, (batch, tokens) = tensors[0].device, tensors[0].shape[:2]
    width = -(-tokens // size)
    lengths, table = integers(lengths, device), torch.randperm(batch * width, device=device)
    used = (torch.arange(width * size, device=device) < lengths[:, None])[..., None, None]

    def paged(x):
        padded = torch.nn.functional.pad(x.float(), (0, 0, 0, 0, 0, width * size - tokens))
        pages = padded.where(used, torch.nan).view(-1, size, *x.shape[2:])
        return pages[table.argsort()].to(x.dtype)

    layout = {"block_table": table.int().view(batch, width), "seqused_k": lengths}
    return [*map(paged, tensors)], layout


def is_gpu(device):
    """Real, or simulated."""
    return torch.empty(0, device=device).is_cuda


def wait_and_check(device):
    if torch.device(device).type == "cuda":
        torch.cuda.synchronize()
    kiln.check("cuda:0" if is_gpu(device) else None)


@contextlib.contextmanager
def reported(name, device, unit="sequence", number="1"):
    """The CPU reports from the call itself, and a GPU when asked. Either does so once."""
    report = pytest.raises(ValueError, match=rf"\b{name}\b.*\b{unit} {number}\b")
    with contextlib.nullcontext() if is_gpu(device) else report:
        yield
    if is_gpu(device):
        with report:
            wait_and_check(device)
    wait_and_check(device)


def oracle_for(q, k, v, *, kind=Oracle, **options):
    """Takes dropout's mask from Kiln. test_dropout.py checks the mask itself."""
    if rate := options.get("dropout"):
        keys = len(Problem(q, k, **options | {"dropout": 0}).keys.numbers)
        seed, packing = options["dropout_seed"], options.get("cu_seqlens_q")
        options["kept"] = kiln.dropout_mask(q, keys, rate, seed, cu_seqlens_q=packing)
    return kind(q, k, v, **options)


def guarded_attention(q, k, v, *, aligned=True, **options):
    """(out, lse) and any statistics, all written into poisoned memory."""
    dtype = options.get("out_dtype", q.dtype)
    out = Guarded((*q.shape[:-1], v.shape[-1]), dtype, q.device, aligned=aligned)
    if options.get("min_seqlen_q"):
        out.tensor.zero_()
    with poisoned_allocations():
        returned, *rows = kiln.attention(q, k, v, return_lse=True, out=out.tensor, **options)
    assert returned is out.tensor
    return out.result(), *rows


@torch.no_grad()
def check_attention(q, k, v, *, aligned=True, **options):
    out, lse, *statistics = guarded_attention(q, k, v, aligned=aligned, **options)
    oracle = oracle_for(q, k, v, **options)
    oracle.check_out(out)
    oracle.check_lse(lse)
    if statistics:
        oracle.check_statistics(*statistics)
    return out, lse


def learned(*tensors):
    return [x.detach().requires_grad_() for x in tensors]


def as_saved(out):
    """What backward will take delta from: in 16 bits, autograd keeps out's remainder too."""
    is_copy = out.grad_fn.name().endswith("CopyBackwards")  # Into the caller's own `out`.
    node = out.grad_fn.next_functions[1][0] if is_copy else out.grad_fn
    remainder = node.call.given(node.saved_tensors).get("remainder")
    return out.detach() if remainder is None else out.detach().double() + remainder


def differentiate(q, k, v, out_gradient, lse_gradient=None, **options):
    """(out, lse, gradients by name), through autograd and in poisoned memory."""
    given = {"q": q, "k": k, "v": v} | {x: options[x] for x in ("bias", "sinks") if x in options}
    inputs = dict(zip(given, learned(*given.values()), strict=True))
    seeds = [out_gradient] if lse_gradient is None else [out_gradient, lse_gradient]
    with poisoned_allocations():
        results = kiln.attention(**options | inputs, return_lse=True)
        gradients = torch.autograd.grad(results[: len(seeds)], list(inputs.values()), seeds)
    return *(x.detach() for x in results), dict(zip(inputs, gradients, strict=True))


def check_gradients(q, k, v, out_gradient=None, lse_gradient=None, **options):
    if out_gradient is None:
        out_gradient = normal(*q.shape[:-1], v.shape[-1], device=q.device, dtype=q.dtype)
    out, lse, gradients = differentiate(q, k, v, out_gradient, lse_gradient, **options)
    oracle = oracle_for(q, k, v, **options)
    oracle.check_out(out)
    oracle.check_lse(lse)
    saved = as_saved(kiln.attention(*learned(q, k, v), **options))
    oracle.check_gradients(gradients, saved, out_gradient, lse_gradient)
    return gradients


def assert_same_bits(actual, expected):
    """Of tensors, or of collections of them. NaN equals nothing."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def relative_error(actual, exact):
    return ((actual.double() - exact).norm() / exact.norm()).item()


def run_python(*arguments, **settings):
    """Runs this interpreter with extra environment variables, and returns what it printed."""
    folders = [Path(kiln.__file__).parents[1], Path(__file__).parent, ROOT]
    settings["PYTHONPATH"] = os.pathsep.join(map(str, folders))
    child = subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in settings.items()},
        capture_output=True,
        text=True,
        timeout=600,
        check=False,
    )
    assert child.returncode == 0, child.stdout + child.stderr
    return child.stdout


def run_script(script, **settings):
    """For what only a new process shows: it has no plans, and no kernels in memory."""
    return run_python("-c", textwrap.dedent(script), **settings)


def torchrun(ranks, script):
    flags = "--nproc-per-node", ranks, "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"
    launcher = "-m", "torch.distributed.run", *flags, "--local-addr=127.0.0.1"
    return run_python(*launcher, script, GLOO_SOCKET_IFNAME="lo", CUDA_VISIBLE_DEVICES="")
