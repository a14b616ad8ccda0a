"""A case's random inputs, which depend on nothing but its line."""

from dataclasses import dataclass
from itertools import accumulate
from random import Random

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """Sequences end to end: each tensor is (tokens, heads, head size)."""

    q: Tensor
    k: Tensor
    v: Tensor
    out_gradient: Tensor
    query_lengths: list[int]
    key_lengths: list[int]

    def varlen(self) -> tuple[Tensor, Tensor, int, int]:
        """cu_seqlens_q, cu_seqlens_k, max_seqlen_q and max_seqlen_k."""
        query_offsets, key_offsets = (
            torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=self.q.device)
            for lengths in (self.query_lengths, self.key_lengths)
        )
        return query_offsets, key_offsets, max(self.query_lengths), max(self.key_lengths)


class Source:
    def __init__(self, seed: str, device: torch.device) -> None:
        self.random = Random(seed)
        self.device = device
        self._generator = torch.Generator(device).manual_seed(self.random.getrandbits(63))

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, device=self.device, generator=self._generator)

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device, generator=self._generator)

    def batch(
        self,
        lengths: tuple[list[int], list[int]],
        heads: tuple[int, int],
        head_dim: int,
        dtype: torch.dtype,
    ) -> Batch:
        """Standard normal. `lengths` and `heads` give the queries', then the keys'."""

        def normal(side: int) -> Tensor:
            shape = sum(lengths[side]), heads[side], head_dim
            return torch.randn(shape, dtype=dtype, device=self.device, generator=self._generator)

        return Batch(normal(0), normal(1), normal(1), normal(0), *lengths)
