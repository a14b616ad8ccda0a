"""The tile language's names, for kernels that `kiln.jit` defines. See docs/tutorial.md.

`language.load` is the builtin, and `language.maths.sigmoid` is `sigmoid` of the module `maths`.
They only stand for those in a kernel's source, so Python itself cannot call them.
"""

from dataclasses import dataclass
from typing import Any, NoReturn


@dataclass(frozen=True)
class Word:
    spelling: str

    def __getattr__(self, name: str) -> "Word":
        if name.startswith("__"):
            raise AttributeError(name)
        return Word(f"{self.spelling}.{name}")

    def __getitem__(self, _: object) -> "Word":
        """As in an annotation, which Python evaluates."""
        return self

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise TypeError(f"{self.spelling} can be called only within a kernel")


def record(definition: type) -> type:
    return definition


def parameters(definition: type) -> type:
    return definition


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return Word(name)
