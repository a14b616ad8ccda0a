"""A call's named arguments, as an operator's.

An operator's schema is fixed and Kiln's options are many, so a call is packed into lists of
tensors, integers and reals, and a `form` that says which is which. Integers may be symbolic.
"""

import ast
from collections.abc import Mapping, Sequence
from functools import lru_cache
from numbers import Integral, Real
from typing import Any

import torch
from torch import Tensor

SCHEMA = "Tensor[] tensors, SymInt[] integers, float[] reals, str form"
Packed = tuple[list[Tensor], list[Any], list[Any], str]


def pack(arguments: Mapping[str, object]) -> Packed:
    tensors: list[Tensor] = []
    integers: list[Any] = []
    reals: list[Any] = []

    def spell(name: str, value: object) -> str:
        if value is None or isinstance(value, (bool, str)):
            return repr(value)
        if isinstance(value, Tensor):
            tensors.append(value)
            return "['tensor']"
        if isinstance(value, (tuple, list)):
            return "(" + "".join([spell(name, item) + "," for item in value]) + ")"
        if isinstance(value, (int, torch.SymInt, Integral)):
            integers.append(value)
            return "['integer']"
        if isinstance(value, (float, torch.SymFloat, Real)):
            reals.append(value)
            return "['real']"
        if isinstance(value, torch.dtype):
            return f"['{value}']"
        raise TypeError(f"{name} cannot be a {type(value).__name__}")

    entries = [f"'{name}':{spell(name, x)}," for name, x in arguments.items()]
    return tensors, integers, reals, "{" + "".join(entries) + "}"


_parse = lru_cache(maxsize=256)(ast.literal_eval)


def unpack(
    tensors: Sequence[Any], integers: Sequence[int], reals: Sequence[float], form: str
) -> dict[str, Any]:
    lists = {"tensor": iter(tensors), "integer": iter(integers), "real": iter(reals)}

    def fill(item: object) -> object:
        if isinstance(item, list):
            return next(lists[item[0]]) if item[0] in lists else getattr(torch, item[0][6:])
        return tuple(map(fill, item)) if isinstance(item, tuple) else item

    return {name: fill(item) for name, item in _parse(form).items()}
