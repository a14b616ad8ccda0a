"""`kiln.tune`, and the tuning of the benchmark's rows. TuningTest.cpp has the search itself."""

import json

import pytest
import torch

import kiln
import kiln.language as kl
from benchmarks import tune
from benchmarks.workloads import WORKLOADS, Attention
from oracle import assert_accurate
from support import draw, run_python, run_script


@pytest.fixture(autouse=True)
def choices(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_TUNING_DIR", str(tmp_path / "the choices"))
    yield tmp_path / "the choices"
    kiln._native.forget()


def test_a_choice_serves_this_process_and_the_next(device, choices, tmp_path):
    q, k, v = draw(device, 300, 300, head_dim=32)
    results = []

    def trial():
        out, lse = kiln.attention(q, k, v, causal=True, return_lse=True)
        assert_accurate(out, lse, q, k, v, causal=True)
        results.append(lse)
        return 2 if torch.equal(lse, results[0]) else 1  # Other blocks of keys round otherwise.

    (report,) = kiln.tune(trial, rounds=1)
    assert report["gain"] == 2
    assert not any("wrong" in each.get("rejection", "") for each in report["candidates"])
    assert trial() == 1

    run_script(
        f"import kiln, support; kiln.attention(*support.draw({device!r}, 300, 300, head_dim=32), "
        "causal=True)",
        KILN_CACHE_DIR=tmp_path / "cache",
    )
    (manifest,) = (tmp_path / "cache").glob("*/manifest.json")
    compiled = json.loads(manifest.read_text())["key"]
    assert compiled["constants"].items() >= report["choice"]["constants"].items()
    assert [str(file) for file in choices.iterdir()] == [report["file"]]


@kiln.jit
def tell(out: kl.View[kl.i32, 1], BLOCK: kl.tunable = 64, FIXED: kl.const = 16):
    for _ in kl.tickets(1):
        kl.store(out, 0, kl.full(16, BLOCK * 100 + FIXED, kl.i32))


def told(kernel):
    kernel(out := torch.empty(1, dtype=torch.int32))
    return divmod(out.item(), 100)


def test_a_users_kernel_and_its_bundle(tmp_path):
    (report,) = kiln.tune(lambda: 1 + abs(told(tell)[0] - 160), rounds=2)
    assert (report["module"], report["choice"]["constants"]) == ("test_tune", {"BLOCK": 160})
    assert told(tell) == (160, 16)
    assert told(tell.specialize(BLOCK=32)) == (32, 16)
    assert told(tell.specialize(schedule={})) == (64, 16)

    script = "from test_tune import tell, told; assert told(tell) == (160, 16)"
    run_script(script, KILN_CACHE_DIR=tmp_path / "cache")
    run_python("-m", "kiln", "warm", tmp_path / "cache", "--target=cpu", "--out", tmp_path / "b")
    run_script(script, KILN_BUNDLE=tmp_path / "b", KILN_TUNING_DIR=tmp_path / "none")


@pytest.mark.parametrize(("error", "calls"), [(AssertionError, 1), (KeyboardInterrupt, 2)])
def test_what_a_trial_raises_reaches_the_caller(error, calls, choices):
    inputs, left = draw("cpu", 300, 300, head_dim=32), [calls]

    def trial():
        kiln.attention(*inputs, causal=True)
        left[0] -= 1
        if left[0] == 0:
            raise error("mine")
        return 1

    with pytest.raises(error, match="mine"):
        kiln.tune(trial)
    assert not list(choices.iterdir())


def test_a_row_of_the_benchmark():
    row = Attention("small", (300,), 2, 2, head_dim=32, value_dim=32, device="cpu")
    (report,) = tune.tune([row], rounds=1, bursts=1)
    assert report["candidates"]
    assert all(0 < each["seconds"] < 1 for each in report["candidates"])


def test_rows_that_share_kernels_are_tuned_together():
    families = {row.name: tune.family_of(row) for row in WORKLOADS}
    assert families["dense-d128-causal-1024"] == families["model-8192"]
    assert families["decode-1x4096"] == families["decode-ragged"] != families["decode-e4m3"]
    assert len({family for name, family in families.items() if "-d64-" in name}) == 5
