"""Errors that name an argument as its caller knows it."""

import re
from types import TracebackType


class Spelling:
    """Within `with`, an error that starts with Kiln's name for an argument gets the caller's.

    Make one where it is used: `torch.compile` cannot enter one that was made beforehand.
    """

    def __init__(self, names: dict[str, str]) -> None:
        self._names = names

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if isinstance(error, TypeError | ValueError):
            error.args = (
                re.sub(r"^\w+", lambda word: self._names.get(word[0], word[0]), str(error)),
            )
