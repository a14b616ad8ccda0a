"""Errors, each beside its bound."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Measure:
    name: str
    error: float
    bound: float

    @property
    def passed(self) -> bool:
        return self.error <= self.bound < torch.inf  # Not if either is a NaN.

    def __str__(self) -> str:
        return f"{self.name} {self.error:.2g} {'<=' if self.passed else '>'} {self.bound:.2g}"


def largest_error(actual: Tensor, expected: Tensor) -> float:
    return float(_errors(actual, expected).max())


def close(name: str, actual: Tensor, expected: Tensor, tolerance: float) -> Measure:
    """The rule of torch.allclose, with `tolerance` for both atol and rtol."""
    scales = 1 + expected.abs().nan_to_num(posinf=0)
    return Measure(name, float((_errors(actual, expected) / scales).max()), tolerance)


def share_apart(
    name: str, actual: Tensor, expected: Tensor, tolerance: float, most: float
) -> Measure:
    """Of the elements, those that miss by more than `tolerance` both absolutely and relatively."""
    errors = _errors(actual, expected)
    share = ((errors > tolerance) & (errors > tolerance * expected.abs())).float().mean()
    return Measure(name, float(share) if errors.isfinite().all() else torch.nan, most)


def relative(name: str, actual: Tensor, expected: Tensor, norm: int, bound: float) -> Measure:
    error, size = (torch.linalg.vector_norm(x, norm) for x in (_errors(actual, expected), expected))
    return Measure(name, 0.0 if error == 0 else float(error / size), bound)


def _errors(actual: Tensor, expected: Tensor) -> Tensor:
    if actual.shape != expected.shape:
        raise ValueError(f"expected shape {tuple(expected.shape)}, got {tuple(actual.shape)}")
    actual = actual.detach()
    return torch.where(actual == expected, 0, actual - expected).abs()
