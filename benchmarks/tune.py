"""Tunes Kiln on the benchmark's rows, and prints what belongs in the shipped schedule tables."""

import argparse
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from statistics import geometric_mean
from typing import Any

import torch

import kiln
from benchmarks.workloads import (
    WORKLOADS,
    Attention,
    Backward,
    Decode,
    Workload,
    error_limit,
    timer_for,
)


def family_of(workload: Workload) -> object:
    """Rows that differ only in their lengths share kernels, so one choice must serve them all."""
    match workload:
        case Backward():
            return "backward", family_of(workload.forward)
        case Attention():
            is_packed = len(set(workload.lengths)) > 1
            return replace(workload, name="", lengths=(), heads=0, kv_heads=0), is_packed
        case Decode(latent=None):
            return replace(workload, name="", lengths=(), queries=0)
        case Decode():
            return "latent"
    return None


def tune(rows: Sequence[Workload], rounds: int, bursts: int) -> list[dict[str, Any]]:
    torch.manual_seed(0)
    problems = [row.draw() for row in rows]
    # Before the search, so that a backward row's forward pass is no part of it.
    calls = [problem.contenders["kiln"]() for problem in problems]

    def trial() -> float:
        for row, problem, call in zip(rows, problems, calls, strict=True):
            torch.set_deterministic_debug_mode("warn")  # Fills new memory with NaN.
            result = call()
            torch.set_deterministic_debug_mode("default")
            assert problem.error(result) <= error_limit(row, "kiln"), row.name
        times = [
            timer_for(row)({"kiln": call}, bursts, False)["kiln"]
            for row, call in zip(rows, calls, strict=True)
        ]
        return geometric_mean(times)

    return kiln.tune(trial, rounds=rounds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tune", description=__doc__)
    parser.add_argument("--rows", required=True, metavar="REGEX", help="such as 'dense-d128'")
    parser.add_argument("--rounds", type=int, default=4, metavar="N")
    parser.add_argument("--bursts", type=int, default=1, metavar="N", help="of each trial")
    options = parser.parse_args()

    families: dict[object, list[Workload]] = {}
    for row in WORKLOADS:
        is_present = row.device == "cpu" or torch.cuda.is_available()
        is_held_out = row.name.startswith(("untuned", "scores", "matmul"))
        if is_present and not is_held_out and re.search(options.rows, row.name):
            families.setdefault(family_of(row), []).append(row)
    if not families:
        parser.error("--rows matches no row that can be tuned on this machine")

    for rows in families.values():
        print(", ".join(row.name for row in rows))
        for kernel in tune(rows, options.rounds, options.bursts):
            module, choice = kernel["variant"]["module"], json.dumps(kernel["choice"])
            print(f"  {module}, {kernel['gain']:.3f} times as fast: {choice}", flush=True)


if __name__ == "__main__":
    main()
