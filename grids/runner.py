"""Feeds cases to a checker, in a process of its own, and outlives its crashes and hangs."""

import contextlib
import json
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from grids.grid import Checker

Result = dict[str, Any]

# A kernel's fault breaks the GPU for its process. Starting another takes seconds, so this gives up
# on a kernel that faults every time.
MOST_STARTS = 4


def default_device() -> str:
    """As Kiln has it, without the seconds that importing PyTorch would take."""
    command = [sys.executable, "-m", "kiln", "info", "--json"]
    devices = json.loads(subprocess.check_output(command))["devices"]
    has_gpu = any(device["name"] == "cuda:0" and device["target"] for device in devices)
    return "cuda" if has_gpu else "cpu"


def check(
    checker: Checker, lines: Sequence[str], device: str, jobs: int | None, deadline: float | None
) -> Iterator[Result]:
    """Yields results as they come. Cases that were not reached have none."""
    command = [sys.executable, *checker, "--device", device]
    if jobs:
        command += ["--jobs", str(jobs)]

    pending = dict.fromkeys(lines)
    for _ in range(MOST_STARTS):
        seconds = None if deadline is None else deadline - time.monotonic()
        before = len(pending)
        if not pending or (seconds is not None and seconds <= 0):
            return
        for result in _results_of(command, list(pending), seconds):
            del pending[result["case"]]
            yield result
        if len(pending) == before:
            return


def _results_of(command: list[str], lines: list[str], seconds: float | None) -> Iterator[Result]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as child:
        assert child.stdin
        assert child.stdout
        timer = threading.Timer(threading.TIMEOUT_MAX if seconds is None else seconds, child.kill)
        timer.start()
        try:
            with contextlib.suppress(BrokenPipeError), child.stdin:  # It has said why it ended.
                child.stdin.write("\n".join(lines))
            yield from map(json.loads, filter(_is_whole, child.stdout))
            child.wait()
        finally:
            timer.cancel()
            child.kill()


def resume(path: Path, device: str) -> set[str]:
    """The cases whose latest result in a file, on this device, is a pass. Ends a cut last line."""
    latest = {}
    with path.open("a+", encoding="utf-8") as file:
        file.seek(0)
        for line in file:
            with contextlib.suppress(json.JSONDecodeError):
                if (result := json.loads(line))["device"] == device:
                    latest[result["case"]] = result["passed"]
            if not line.endswith("\n"):
                file.write("\n")
    return {case for case, passed in latest.items() if passed}


def _is_whole(line: str) -> bool:
    """A process that is killed may leave part of a line."""
    return line.endswith("}\n")
