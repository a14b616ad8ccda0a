"""The benchmark suite, on small shapes."""

import sys
import time
from dataclasses import replace

import pytest
import torch

import kiln
from benchmarks import contenders, recorded, timing
from benchmarks.__main__ import measure, run
from benchmarks.helpers import HELPERS
from benchmarks.report import Report, Row
from benchmarks.steps import Step
from benchmarks.workloads import WORKLOADS, Attention, Backward, Matmul, captured_rows
from kiln.compat import vllm_flash_attn
from support import draw, run_python

SMALL = Attention("small", (256, 256), 4, 2, head_dim=64, value_dim=64, device="cpu")


def cells(table):
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]


def test_each_kind_of_row_is_checked_and_timed(device):
    dense = replace(SMALL, device=device)
    decode = Step("decode", (300, 70), 2, 4, 2, cycled_bytes=10**6, device=device)
    peer = "sdpa" if device == "cpu" else "fa2"
    expected = {
        dense: ["kiln", peer],
        replace(dense, dtype=torch.float16, deviation=64): ["kiln", peer],
        replace(dense, window=100): ["kiln"],
        replace(dense, page_size=16): ["kiln"],
        replace(dense, dtype=torch.float8_e4m3fn): ["kiln"],
        replace(dense, lengths=(37, 200, 1)): ["kiln"] if device == "cpu" else ["kiln", peer],
        decode: ["kiln"],
        replace(decode, kv_heads=1, head_dim=576, latent=512): ["kiln"],
        Backward("backward", dense): ["kiln", "kiln-deterministic", peer],
        Backward("training", dense, times_forward=True): ["kiln", "kiln-deterministic", peer],
        **{replace(each, tokens=200, device=device): ["kiln"] for each in HELPERS[1:]},
    }
    report = run(list(expected), ["kiln", "kiln-deterministic", peer], bursts=1, json=None)
    for row, names in zip(report.rows, expected.values(), strict=True):
        assert not row.failures
        assert list(row.seconds) == names
        assert all(1e-6 < seconds < 1 for seconds in row.seconds.values())


@pytest.mark.parametrize(
    "options",
    [
        {"window": 50, "has_sinks": True, "shared": 32},
        {"dtype": torch.float8_e4m3fn, "has_wide_queries": True},
        {"kv_heads": 1, "head_dim": 96, "latent": 64},
    ],
    ids=str,
)
def test_an_engines_step_is_checked_and_timed(device, options, monkeypatch):
    """Kiln's own module of vLLM's name stands in for the peer."""
    monkeypatch.setitem(sys.modules, "vllm.vllm_flash_attn", vllm_flash_attn)
    monkeypatch.setitem(contenders.STEP, "vllm-fa3", contenders.vllm_fa3)
    step = Step("step", (300, 70), (90, 1), 4, 2, 64, cycled_bytes=10**5, device=device)
    row = measure(replace(step, **options), contenders.STEP, bursts=1)
    assert (list(row.seconds), row.failures) == (["kiln", "vllm-fa3"], {})


def test_captured_tensors_fill_a_row(device, tmp_path):
    tensors = draw("cpu", 100, 100, batch=2, heads=(2, 1), dtype=torch.float16)
    torch.save({7: tensors}, tmp_path / "layers.pt")
    (row,) = captured_rows(tmp_path / "layers.pt", device)
    assert (row.name, row.lengths, row.heads, row.kv_heads) == ("captured-7", (100,) * 328, 2, 1)
    for packed, saved in zip(row.draw_packed(), tensors, strict=True):
        assert torch.equal(packed[-200:].cpu(), saved.bfloat16().flatten(0, 1))
    assert list(measure(replace(row, lengths=(100,) * 3), ["kiln"], 1).seconds) == ["kiln"]


def test_a_sustained_load_lasts_and_meets_no_recorded_figure():
    start = time.perf_counter()
    row = measure(replace(SMALL, name="model-window-16384"), ["kiln"], 1, sustained=True)
    assert time.perf_counter() - start > timing.SUSTAINED_SECONDS > row.seconds["kiln"]
    assert "fa3*" not in Report({}, [replace(row, hardware=recorded.CARD)]).table()


@pytest.mark.gpu
def test_matmul_is_timed():
    assert list(measure(Matmul("matmul", 1024), contenders.NAMES, 1).seconds) == ["kiln", "cublas"]


@pytest.mark.parametrize("workload", [SMALL, Backward("backward", SMALL)], ids=lambda w: w.name)
def test_a_wrong_output_is_not_timed(workload, monkeypatch):
    def scales_wrongly(x):
        return lambda: kiln.attention(x.q, x.k, x.v, causal=True, scale=1.05 / 8)

    monkeypatch.setitem(contenders.CPU_ATTENTION, "kiln", scales_wrongly)
    row = measure(workload, ["kiln"])
    assert not row.seconds
    assert row.failures["kiln"].startswith("wrong output")


def test_operation_counts():
    flops = {workload.name: workload.flops for workload in WORKLOADS}
    assert len(flops) == len(WORKLOADS)
    assert flops.keys() >= recorded.FIGURES.keys()
    assert flops["dense-d128-full-4096"] == 2 * 8 * 16 * 4096**2 * (128 + 128)
    assert flops["dense-d64-causal-1024"] == 2 * 32 * 32 * 1024**2 / 2 * (64 + 64)
    assert flops["backward-d64-causal-1024"] == 2.5 * flops["dense-d64-causal-1024"]
    sizes = {w.name: w.cache_bytes for w in WORKLOADS if isinstance(w, Step)}
    assert sizes["decode-64x4096"] == 2 * sizes["decode-e4m3"] == 64 * 4096 * 8 * (128 + 128) * 2
    assert sizes["shared-64x8192-and-256"] == (8192 + 64 * 256) * 8 * (128 + 128) * 2
    assert sizes["step-sinks-window"] == 128 * 128 * 8 * (64 + 64) * 2
    assert flops["prefill-4x2048"] == 2 * 4 * 32 * (2048 * 2049 // 2) * (128 + 128)
    assert sizes["mla16-128x8192"] == 128 * 8192 * 576 * 2
    assert flops["model-d192-8192"] == 2 * 32 * 8192**2 / 2 * (192 + 128)
    assert flops["model-window-16384"] == 2 * 32 * (16384 * 1024 - 1024**2 / 2) * (128 + 128)


def test_report_from_saved_results(tmp_path):
    rows = [
        Row("dense-1", "card", 1e12, {"kiln": 1 / 128, "cudnn": 1 / 256, "flex": 1 / 64}),
        Row("dense-2", "card", 1e12, {"kiln": 1 / 2048, "cudnn": 1 / 256}, {}, {"flex": ""}),
    ]
    Report({"kiln": "1"}, rows).write(tmp_path / "saved.json")
    files = ["--load", tmp_path / "saved.json", "--plot", tmp_path / "plot.png"]
    assert cells(run_python("-m", "benchmarks", *files))[2:5] == [
        ["dense-1", "128", "256", "64.0", "0.50", "2.00"],
        ["dense-2", "2048", "256", "-", "8.00", "-"],
        ["geometric mean", "512", "256", "-", "2.00", "-"],
    ]
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("card", "unscaled"), [(recorded.CARD, ["561", "1.00"]), ("another", ["-", "-"])]
)
def test_recorded_figures_are_scaled_by_cudnn_and_labelled(card, unscaled):
    rows = [
        Row("model-8192", card, 1e12, {"kiln": 1 / 729, "cudnn": 1 / (2 * 607)}),
        Row("model-window-16384", card, 1e12, {"kiln": 1 / 561}),
    ]
    table = Report({}, rows).table()
    header, _, scaled, direct = ([row[3], row[5]] for row in cells(table)[:4])
    assert (header, scaled, direct) == (["fa3*", "kiln / fa3*"], ["1458", "0.50"], unscaled)
    assert "fa3* was not measured in this run" in table
