"""Searching for faster schedules, with the caller's own calls as the trial."""

import json
from collections.abc import Callable
from typing import Any

from kiln import _native
from kiln._nvrtc import configure_nvrtc


def tune(trial: Callable[[], float], *, rounds: int = 4, jobs: int = 0) -> list[dict[str, Any]]:
    """Tunes the kernels that `trial` calls, yours too, and saves what wins for later calls.

    `trial` runs once for each candidate. It raises AssertionError if a result is wrong, and else
    returns its time in seconds. `jobs` compiles run at a time; zero means one for each core.
    """
    was_right = False

    def judge() -> float | None:
        nonlocal was_right
        try:
            seconds = float(trial())
        except AssertionError:
            if was_right:
                return None
            raise  # Nothing is tuned yet, so the caller needs to see why.
        was_right = True
        return seconds

    configure_nvrtc()
    report: list[dict[str, Any]] = json.loads(_native.tune(judge, rounds, jobs))
    return report
