"""Checks the cases on standard input, several at a time, and prints a line of JSON for each."""

import argparse
import json
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed

import torch

from grids import grid
from grids.checks import aiter, flashinfer, rocm, training
from grids.checks.inputs import Source
from grids.checks.measures import Measure
from grids.runner import Result

CHECKS: dict[str, Callable[..., list[Measure]]] = {
    "rocm_forward": rocm.forward,
    "rocm_backward": rocm.backward,
    "rocm_fp8": rocm.fp8,
    "fp8_training": training.check,
    "aiter": aiter.varlen,
    "flashinfer": flashinfer.ragged,
}


def check(line: str, device: torch.device) -> Result:
    name, values = grid.read(line)
    # Autograd's own thread for the GPU would compile every case's backward kernels in turn.
    with torch.autograd.set_multithreading_enabled(False):
        measures = CHECKS[name](Source(line, device), **values)
    passed = all(measure.passed for measure in measures)
    return {"case": line, "passed": passed, "summary": ", ".join(map(str, measures))}


def is_broken(device: torch.device) -> bool:
    try:
        torch.zeros(1, device=device).item()
    except RuntimeError:
        return True
    return False


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m grids.checks", description=__doc__)
    parser.add_argument("--device", type=torch.device, required=True)
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()
    torch.zeros(1, device=options.device)
    broken = threading.Event()

    def attempt(line: str) -> Result | None:
        if broken.is_set():
            return None
        try:
            return check(line, options.device)
        except Exception as error:
            summary = f"{type(error).__name__}: {error}"
            if is_broken(options.device):
                broken.set()
                summary = "this case, or one beside it, broke the GPU; --jobs 1 tells which"
            return {"case": line, "passed": False, "summary": summary}

    # Threads share their kernels, and compile at once: Kiln releases the GIL for that.
    with ThreadPoolExecutor(options.jobs) as pool:
        lines = sys.stdin.read().splitlines()
        for future in as_completed([pool.submit(attempt, line) for line in lines]):
            if result := future.result():
                print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
