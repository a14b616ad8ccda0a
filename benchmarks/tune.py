"""Tunes Kiln on the benchmark's rows, and prints what belongs in the shipped schedule tables."""

import argparse
import json
import os
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from statistics import geometric_mean, median
from typing import Any

import torch

import kiln
from benchmarks.flags import pattern, positive
from benchmarks.steps import Step
from benchmarks.timing import Burst
from benchmarks.workloads import (
    WORKLOADS,
    Attention,
    Backward,
    Workload,
    error_limit,
    timer_for,
)

# A search times thousands of bursts. With no rest between them the card's clocks would wander.
BURST_SECONDS, REST_SECONDS = 0.004, 0.015

Turn = AbstractContextManager[object]
ALONE = nullcontext()


def family_of(workload: Workload) -> object:
    """Rows that differ only in their lengths share kernels, so one choice must serve them all."""
    match workload:
        case Backward():
            return "backward", family_of(workload.forward)
        case Attention():
            is_packed = len(set(workload.lengths)) > 1
            return replace(workload, name="", lengths=(), heads=0, kv_heads=0), is_packed
        case Step(latent=None):
            is_packed = not isinstance(workload.queries, int)
            return replace(workload, name="", lengths=(), queries=0), is_packed
        case Step():
            return "latent"
    return None


def rested(burst: Burst) -> float:
    time.sleep(REST_SECONDS)
    return burst()


def tune(
    rows: Sequence[Workload], rounds: int, bursts: int, jobs: int = 0, device: Turn = ALONE
) -> list[dict[str, Any]]:
    """Holds `device` while it times, so that other families may compile meanwhile."""
    torch.manual_seed(0)
    problems = [row.draw() for row in rows]
    # Before the search, so that a backward row's forward pass is no part of it.
    calls = [problem.contenders["kiln"]() for problem in problems]
    new_bursts = []
    for row, call in zip(rows, calls, strict=True):
        call()  # It compiles, which others need not wait for.
        timer = timer_for(row)
        with device:
            new_bursts.append(partial(timer.make_burst, call, timer.count(call, BURST_SECONDS)))

    def trial() -> float:
        with device:
            for row, problem, call in zip(rows, problems, calls, strict=True):
                torch.set_deterministic_debug_mode("warn")  # Fills new memory with NaN.
                result = call()
                torch.set_deterministic_debug_mode("default")
                assert problem.error(result) <= error_limit(row, "kiln"), row.name
            made = (new_burst() for new_burst in new_bursts)
            return geometric_mean(median(rested(burst) for _ in range(bursts)) for burst in made)

    return kiln.tune(trial, rounds=rounds, jobs=jobs)


def findings(rows: Sequence[Workload], **options: Any) -> str:
    lines = [", ".join(row.name for row in rows)]
    for kernel in tune(rows, **options):
        module, choice = kernel["variant"]["module"], json.dumps(kernel["choice"])
        lines.append(f"  {module}, {kernel['gain']:.3f} times as fast: {choice}")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tune", description=__doc__)
    add = parser.add_argument
    add("--rows", type=pattern, required=True, metavar="REGEX", help="such as 'dense-d128'")
    add("--rounds", type=int, default=4, metavar="N")
    add("--bursts", type=positive, default=1, metavar="N", help="of each trial")
    add("--processes", type=positive, default=1, metavar="N", help="a family to each")
    options = parser.parse_args()

    families: dict[object, list[Workload]] = {}
    for row in WORKLOADS:
        is_present = row.device == "cpu" or torch.cuda.is_available()
        is_held_out = row.name.startswith(("untuned", "scores", "matmul", "helper"))
        if is_present and not is_held_out and options.rows.search(row.name):
            families.setdefault(family_of(row), []).append(row)
    if not families:
        parser.error("--rows matches no row that can be tuned on this machine")

    jobs = -(-len(os.sched_getaffinity(0)) // options.processes)
    context = get_context("spawn")  # A forked process cannot use CUDA.
    with context.Manager() as manager, context.Pool(options.processes) as pool:
        search = partial(
            findings, rounds=options.rounds, bursts=options.bursts, jobs=jobs, device=manager.Lock()
        )
        for report in pool.imap_unordered(search, families.values()):
            print(report, flush=True)


if __name__ == "__main__":
    main()
