"""The kinds of value that flags of the benchmarks and the grids take."""

import re
from argparse import ArgumentTypeError
from pathlib import Path


def positive(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError(f"it must be at least 1, not {text}")
    return int(text)


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise ArgumentTypeError(str(error)) from None


def file_to_read(text: str) -> Path:
    """A pipe will do."""
    if not Path(text).exists() or Path(text).is_dir():
        raise ArgumentTypeError(f"there is no file {text}")
    return Path(text)


def file_to_write(text: str) -> Path:
    """Checked early, since it is written only after minutes of work."""
    if not Path(text).parent.is_dir():
        raise ArgumentTypeError(f"there is no folder {Path(text).parent}")
    return Path(text)
