"""What every kind of workload draws."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass(frozen=True)
class Problem:
    """A workload with its inputs drawn."""

    contenders: Mapping[str, Callable[[], Callable[[], Any]]]
    error: Callable[[Any], float]  # Of what a contender's call returns.


def normal(device: str, *shape: int) -> Tensor:
    return torch.randn(shape, dtype=torch.bfloat16, device=device)
