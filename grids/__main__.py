"""Runs grids of test cases, and exits with 0 if every chosen case passes."""

import argparse
import json
import os
import sys
import time
from collections import Counter
from pathlib import Path
from random import Random

from benchmarks.flags import file_to_write, pattern, positive
from grids import aiter, flashinfer, fmha, rocm, runner, training
from grids.grid import KILN_FMHA, PYTHON_CHECKS, Grid

GRIDS = {
    "fmha-main": Grid(KILN_FMHA, fmha.main),
    "fmha-context-mla": Grid(KILN_FMHA, fmha.context_mla),
    "fmha-save-softmax": Grid(KILN_FMHA, fmha.save_softmax),
    "fmha-chunked": Grid(KILN_FMHA, fmha.chunked),
    "fmha-e4m3": Grid(KILN_FMHA, fmha.e4m3),
    "fmha-context-mla-e4m3": Grid(KILN_FMHA, fmha.context_mla_e4m3),
    "fmha-sage": Grid(KILN_FMHA, fmha.sage),
    "fmha-generation-mla": Grid(KILN_FMHA, fmha.generation_mla),
    "fp8-training": Grid(PYTHON_CHECKS, training.cases),
    "rocm-forward": Grid(PYTHON_CHECKS, rocm.forward),
    "rocm-backward": Grid(PYTHON_CHECKS, rocm.backward),
    "rocm-fp8": Grid(PYTHON_CHECKS, rocm.fp8),
    "aiter": Grid(PYTHON_CHECKS, aiter.sample),
    "flashinfer-uniform": Grid(PYTHON_CHECKS, flashinfer.uniform),
    "flashinfer-varlen": Grid(PYTHON_CHECKS, flashinfer.varlen),
    "flashinfer-empty": Grid(PYTHON_CHECKS, flashinfer.empty),
}
FAMILIES = "flashinfer", "fmha", "rocm"
OUTCOMES = "passed", "passed before", "failed", "not run"
MOST_FAILURES_SHOWN = 40


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m grids", description=__doc__)
    add = parser.add_argument
    add("names", nargs="+", choices=[*FAMILIES, *GRIDS], metavar="NAME", help="of: %(choices)s")
    add("--device", help="cpu, cuda or cuda:N; by default an NVIDIA GPU if there is one")
    add("--match", type=pattern, default="", metavar="REGEX", help="only cases that match")
    add("--cut", type=float, metavar="GFLOP", help="only cases of at most this much work")
    add(
        "--sample", type=positive, metavar="N", help="only N cases of each grid, the same each time"
    )
    add(
        "--results",
        type=file_to_write,
        metavar="FILE",
        help="add results to it; skip what passed there",
    )
    add("--jobs", type=positive, metavar="N", help="cases at a time; by default one for each core")
    add("--time-limit", type=positive, metavar="SECONDS", help="stop after this long")
    add("--list", action="store_true", help="print the cases, and run none")
    return parser.parse_args()


def choose_cases(options: argparse.Namespace) -> dict[str, str]:
    """Each case's line, with the name of its grid."""
    chosen = []
    for name, grid in GRIDS.items():
        if name in options.names or name.partition("-")[0] in options.names:
            lines = [
                case.line
                for case in grid.cases()
                if options.match.search(case.line)
                and (options.cut is None or case.flops <= options.cut * 1e9)
            ]
            Random(0).shuffle(lines)
            chosen += [(line, name) for line in lines[: options.sample]]
    # Neighbours in a grid share kernels. Side by side, all but one would wait for the compiler.
    Random(0).shuffle(chosen)
    return dict(chosen)


def run(cases: dict[str, str], options: argparse.Namespace) -> dict[str, str]:
    """Each case's outcome."""
    device = options.device
    deadline = options.time_limit and time.monotonic() + options.time_limit
    earlier = runner.resume(options.results, device) if options.results else set()
    outcomes = {line: "passed before" if line in earlier else "not run" for line in cases}
    failures = 0

    with Path(options.results or os.devnull).open("a", encoding="utf-8", buffering=1) as file:
        for checker in (KILN_FMHA, PYTHON_CHECKS):
            lines = [x for x in cases if GRIDS[cases[x]].checker == checker and x not in earlier]
            for result in runner.check(checker, lines, device, options.jobs, deadline):
                line = result["case"]
                outcomes[line] = "passed" if result["passed"] else "failed"
                print(json.dumps(result | {"grid": cases[line], "device": device}), file=file)
                failures += not result["passed"]
                if not result["passed"] and failures <= MOST_FAILURES_SHOWN:
                    print(f"FAILED  {line}: {result['summary']}", flush=True)
    if failures > MOST_FAILURES_SHOWN:
        print(f"{failures - MOST_FAILURES_SHOWN} more failed; --results keeps them all")
    return outcomes


def main() -> int:
    options = parse_options()
    cases = choose_cases(options)
    if not cases:
        sys.exit("python -m grids: --match and --cut leave no case")
    if options.list:
        print(*sorted(cases), sep="\n")
        return 0

    options.device = options.device or runner.default_device()
    start = time.monotonic()
    outcomes = run(cases, options)
    for name in GRIDS:
        if counts := Counter(outcomes[line] for line in cases if cases[line] == name):
            shown = (word for word in OUTCOMES if counts[word] or word in ("passed", "failed"))
            print(f"{name}:", ", ".join(f"{counts[word]} {word}" for word in shown))
    print(f"on {options.device}, in {time.monotonic() - start:.1f} s")
    return 0 if all(outcome.startswith("passed") for outcome in outcomes.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
