"""Times Kiln beside its peers, after checking every contender's output against float64."""

import argparse
import contextlib
import os
import sys
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

import kiln
from benchmarks import contenders, timing
from benchmarks.flags import file_to_read, file_to_write, pattern, positive
from benchmarks.report import Report, Row, format_speed
from benchmarks.workloads import (
    WORKLOADS,
    Workload,
    bytes_of,
    captured_rows,
    error_limit,
    timer_for,
)


def compile_ahead(workloads: list[Workload], chosen: Collection[str]) -> None:
    """Kiln compiles on every core, while cuDNN plans here: its plans belong to their thread."""

    def call_once(workload: Workload, name: str) -> None:
        if name in chosen and name in workload.contenders:
            with contextlib.suppress(Exception):  # `measure` meets it again, and reports it.
                workload.draw().contenders[name]()()

    def compile_kiln(workload: Workload) -> None:
        # Autograd's own thread for the GPU would compile the backward kernels one row at a time.
        with torch.autograd.set_multithreading_enabled(False):
            for name in contenders.OURS:
                call_once(workload, name)

    torch.empty(1, device=workloads[0].device)  # The threads would all wait for the context.
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        pool.map(compile_kiln, workloads)
        for workload in workloads:
            call_once(workload, "cudnn")


def measure(
    workload: Workload,
    chosen: Collection[str],
    bursts: int = timing.BURSTS,
    sustained: bool = False,
) -> Row:
    on_gpu = workload.device == "cuda"
    hardware = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads"
    row = Row(
        workload.name, hardware, workload.flops, bytes=bytes_of(workload), sustained=sustained
    )
    torch.manual_seed(0)
    problem = workload.draw()

    calls = {}
    for name, prepare in problem.contenders.items():
        if name not in chosen:
            continue
        try:
            call = prepare()
            error = problem.error(call())
        except contenders.UnsupportedError:
            continue
        except Exception as refusal:
            row.failures[name] = f"{type(refusal).__name__}: {refusal}"
            continue
        if error <= error_limit(workload, name):
            calls[name], row.errors[name] = call, error
        else:
            row.failures[name] = f"wrong output: a row's relative error is {error:.3g}"

    row.seconds = timer_for(workload)(calls, bursts, sustained)
    return row


def run(
    workloads: list[Workload],
    chosen: Collection[str],
    bursts: int,
    json: Path | None,
    sustained: bool = False,
) -> Report:
    setup = {"kiln": kiln.__version__, "torch": str(torch.__version__)}
    setup["sustained seconds" if sustained else "bursts"] = str(bursts)
    report = Report(setup)
    compile_ahead(workloads, chosen)
    for workload in workloads:
        row = measure(workload, chosen, bursts, sustained)
        report.rows.append(row)
        if json:
            report.write(json)  # After each row, so that an interrupted run keeps what it has.
        speeds = "  ".join(
            f"{name} {format_speed(row.speed(name))} ({format_speed(seconds * 1e6)} us)"
            for name, seconds in row.seconds.items()
        )
        print(f"{row.name}: {speeds}", file=sys.stderr)
        for name, failure in row.failures.items():
            print(f"{row.name}: {name} was not timed: {failure}", file=sys.stderr)
    return report


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add(
        "--rows",
        type=pattern,
        default="",
        metavar="REGEX",
        help="such as 'dense|model' or 'backward-d128'",
    )
    add("--contenders", nargs="+", choices=contenders.NAMES, default=contenders.NAMES)
    add("--bursts", type=positive, default=timing.BURSTS, metavar="N", help="of each contender")
    add("--sustained", action="store_true", help="make each burst last a second")
    add("--captured", type=file_to_read, metavar="FILE", help="add a row for each q, k and v in it")
    add("--plot", type=file_to_write, metavar="FILE", help="draw the results, as .png or .svg")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--json", type=file_to_write, metavar="FILE", help="save the results")
    add("--load", type=file_to_read, metavar="FILE", help="show saved results and time nothing")
    options = parser.parse_args()

    if options.load:
        report = Report.read(options.load)
    else:
        has_gpu = torch.cuda.is_available()
        present = [w for w in WORKLOADS if w.device == "cpu" or has_gpu]
        if options.captured:
            present += captured_rows(options.captured, "cuda" if has_gpu else "cpu")
        present = [w for w in present if any(name in w.contenders for name in options.contenders)]
        workloads = [w for w in present if options.rows.search(w.name)]
        if not workloads:
            names = ", ".join(workload.name for workload in present)
            parser.error(f"--rows matches none of the rows that --contenders can run here: {names}")
        report = run(workloads, options.contenders, options.bursts, options.json, options.sustained)

    print(report.table())
    if options.plot:
        report.plot(options.plot)
    return 1 if any(row.failures.keys() & contenders.OURS for row in report.rows) else 0


if __name__ == "__main__":
    sys.exit(main())
