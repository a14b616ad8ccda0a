"""Reporting bad metadata in an engine's own names, while the engine goes on.

A kernel clamps a bad offset, length or page id, so the other sequences of its batch are right.
On a GPU the error comes from some later call, which has then not run. An exception would stop the
engine, and with it every request. So the error is logged, and that later call is made again.
"""

import re
from collections.abc import Callable, Mapping
from logging import Logger
from typing import Any

import torch

import kiln

_FOUND_BY_A_KERNEL = re.compile(r"\b(sequence|token) \d+")
_FROM_AN_EARLIER_CALL = ", in an earlier call on this device; this one has not run"


class Faults:
    def __init__(self, logger: Logger, names: Mapping[str, str]) -> None:
        """`names` has the engine's name for each of Kiln's arguments."""
        self._logger, self._names = logger, names
        self._ours = re.compile(rf"\b({'|'.join(names)})\b")
        self._logged: set[str] = set()

    def begin_step(self, device: torch.device) -> None:
        """Logs what earlier steps have found. The replay of a CUDA graph makes no other call."""
        self.call(kiln.check, device)
        self._logged.clear()

    def call(self, function: Callable[..., Any], *args: object, **kwargs: object) -> Any:
        """Raises only what the host finds, such as a wrong shape.

        On the CPU, a call with bad metadata fills its `out` and returns None.
        """
        while True:
            try:
                return function(*args, **kwargs)
            except ValueError as error:
                found, has_not_run, _ = str(error).partition(_FROM_AN_EARLIER_CALL)
                message = self._ours.sub(lambda name: self._names[name[0]], found)
                if not _FOUND_BY_A_KERNEL.search(found):
                    raise ValueError(message) from error
                self._log(message)
                if not has_not_run:
                    return None

    def _log(self, message: str) -> None:
        """Every layer finds the same, so each message comes once a step."""
        if message not in self._logged:
            self._logged.add(message)
            self._logger.error("Kiln was given bad metadata, so a result is wrong. %s", message)
