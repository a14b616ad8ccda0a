"""The grids' contents, small cuts of them on the CPU, and the command that runs them."""

import json
import os
import subprocess
import sys
import time
from itertools import combinations
from pathlib import Path

import pytest
import torch

import kiln
from grids import aiter, grid, runner
from grids.__main__ import GRIDS
from grids.checks.__main__ import check
from support import ROOT, library_file


def run_grids(*arguments, **settings):
    settings["PYTHONPATH"] = os.pathsep.join(map(str, [Path(kiln.__file__).parents[1], ROOT]))
    command = [sys.executable, "-m", "grids", "--device", "cpu", *map(str, arguments)]
    child = subprocess.run(
        command,
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        text=True,
        check=False,
        timeout=900,
    )
    return child.returncode, child.stdout.splitlines()[:-1]


def test_sizes():
    sizes = {name: len({case.line for case in grid.cases()}) for name, grid in GRIDS.items()}
    assert sizes == {
        "fmha-main": 3 * (11 * 26 + 4),
        "fmha-context-mla": 6,
        "fmha-save-softmax": 8,
        "fmha-chunked": 12,
        "fmha-e4m3": 212,
        "fmha-context-mla-e4m3": 8,
        "fmha-sage": 4,
        "rocm-fp8": 308,
        "fp8-training": 5 * 36,
        "rocm-forward": 30 * 4,
        "rocm-backward": 60 * 4,
        "aiter": 2178,
        "fmha-generation-mla": 24,
        "flashinfer-uniform": 5 * (25 + 5 + 4 + 3 + 3 + 2) * 3 * 4,
        "flashinfer-varlen": 152 * 2 * 4,
        "flashinfer-empty": 8,
    }


def test_aiter_sample_holds_every_pair_of_values():
    axes = {"head_dim": aiter.HEAD_DIMS, "kv_heads": aiter.KV_HEADS, "lengths": aiter.LENGTHS}
    axes |= aiter.COMPILED | dict.fromkeys(aiter.FLAGS, aiter.OFF_ON)
    cases = [grid.read(case.line)[1] for case in aiter.sample()]
    for case in cases:
        case["lengths"] = tuple(case["lengths"])
    for one, other in combinations(axes, 2):
        pairs = {(case[one], case[other]) for case in cases}
        assert pairs == {(a, b) for a in axes[one] for b in axes[other]}


def test_fmha_cut():
    status, lines = run_grids("fmha", "--cut", 20, "--sample", 6)
    names = "main", "save-softmax", "e4m3", "generation-mla"
    assert lines == [f"fmha-{name}: 6 passed, 0 failed" for name in names]
    assert status == 0


def test_python_cut():
    status, lines = run_grids("rocm", "aiter", "fp8-training", "--cut", 0.3, "--sample", 6)
    names = "fp8-training", "rocm-forward", "rocm-backward", "rocm-fp8", "aiter"
    assert lines == [f"{name}: 6 passed, 0 failed" for name in names]
    assert status == 0


def test_flashinfer_cut():
    status, lines = run_grids("flashinfer", "--cut", 1, "--sample", 8)
    names = "uniform", "varlen", "empty"
    assert lines == [f"flashinfer-{name}: 8 passed, 0 failed" for name in names]
    assert status == 0


def test_resuming_runs_what_has_not_passed(tmp_path):
    results = tmp_path / "results.jsonl"
    command = "fmha-save-softmax", "--match", "q-kv -save", "--results", results
    assert run_grids(*command, "--sample", 1) == (0, ["fmha-save-softmax: 1 passed, 0 failed"])

    source = library_file("attention_forward.tile").read_text()
    wrong = source.replace("softmax.average(", "1.1 * softmax.average(")
    (tmp_path / "attention_forward.tile").write_text(wrong)
    status, (*failures, counts) = run_grids(*command, KILN_KERNEL_DIR=str(tmp_path))
    assert (status, counts) == (1, "fmha-save-softmax: 0 passed, 1 passed before, 3 failed")
    assert [line.split()[0] for line in failures] == ["FAILED"] * 3

    assert run_grids(*command) == (0, ["fmha-save-softmax: 3 passed, 1 passed before, 0 failed"])
    passes = [json.loads(line)["passed"] for line in results.read_text().splitlines()]
    assert passes == [True] + [False] * 3 + [True] * 3
    assert runner.resume(results, "cuda") == set()


def test_a_cut_line_costs_only_its_own_result(tmp_path):
    a, b = (json.dumps({"case": case, "device": "cpu", "passed": True}) + "\n" for case in "ab")
    (results := tmp_path / "results.jsonl").write_text(a + '{"errors": {"out": 0}')
    assert runner.resume(results, "cpu") == {"a"}
    results.write_text(results.read_text() + b)
    assert runner.resume(results, "cpu") == {"a", "b"}


ANSWER_ONE = """
import json, time
print(json.dumps({"case": input(), "passed": True}), flush=True)
print('{"case": "cut sho', end="", flush=True)
"""


def test_a_checker_that_dies_is_started_again_a_few_times():
    results = runner.check(("-c", ANSWER_ONE), "abcdef", "cpu", jobs=None, deadline=None)
    assert [result["case"] for result in results] == list("abcdef"[: runner.MOST_STARTS])


def test_a_checker_that_hangs_is_stopped():
    hangs = "-c", ANSWER_ONE + "time.sleep(600)"
    results = runner.check(hangs, "ab", "cpu", jobs=None, deadline=time.monotonic() + 10)
    assert [result["case"] for result in results] == ["a"]


ROCM = "batch=2 heads=2 kv_heads=1 queries=40 keys=30 head_dim=16 causal=true varlen=true"
ROCM_FP8 = (
    "rocm_fp8 batch=1 heads=1 kv_heads=1 queries=128 keys=900 head_dim=32 causal=false "
    "varlen=false stacked=false"
)
AITER = (
    "aiter batch=2 heads=2 kv_heads=1 lengths=[50,40] head_dim=32 dtype=fp16 dropout=0.17 "
    "causal=false window=true alibi=true deterministic=true return_lse=true return_attn_probs=false"
)


@pytest.mark.parametrize("line", [f"rocm_forward {ROCM}", f"rocm_backward {ROCM}", ROCM_FP8, AITER])
def test_checks_notice_a_wrong_scale(line, monkeypatch):
    assert check(line, torch.device("cpu"))["passed"]

    def spoil(function):
        return lambda *inputs, **options: function(*inputs, **options | {"scale": 0.3})

    for name in ("attention", "attention_backward"):
        monkeypatch.setattr(kiln, name, spoil(getattr(kiln, name)))
    assert not check(line, torch.device("cpu"))["passed"]
