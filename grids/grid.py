"""A grid is a list of cases, each a line of text, and a program that checks such lines."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

OFF_ON = False, True

# Arguments of the Python interpreter. A checker also takes --device and --jobs. It reads cases from
# its input, and prints for each a line of JSON with "case", "passed" and "summary".
Checker = tuple[str, ...]
KILN_FMHA: Checker = ("-m", "kiln", "fmha", "--json", "--batch", "-")
PYTHON_CHECKS: Checker = ("-m", "grids.checks")


@dataclass(frozen=True)
class Case:
    line: str
    flops: float  # Of one forward pass, at the longest lengths and with no mask.


@dataclass(frozen=True)
class Grid:
    checker: Checker
    cases: Callable[[], Iterable[Case]]


def spell(check: str, **values: object) -> str:
    """The line for a call of one of the Python checks."""
    words = (f"{name}={json.dumps(value, separators=(',', ':'))}" for name, value in values.items())
    return " ".join([check, *words]).replace('"', "")


def read(line: str) -> tuple[str, dict[str, Any]]:
    """Undoes `spell`."""

    def value_of(text: str) -> object:
        try:
            return json.loads(text)
        except ValueError:
            return text

    check, *words = line.split()
    return check, {name: value_of(text) for name, text in (word.split("=") for word in words)}
