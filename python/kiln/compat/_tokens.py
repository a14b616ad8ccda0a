"""From sequences to their tokens."""

import torch
from torch import Tensor


class Tokens:
    """Those of a (batch, tokens, ...) tensor, or of a packed one. Nothing here waits for a GPU."""

    def __init__(self, x: Tensor, offsets: Tensor | None) -> None:
        self._offsets, self._count, self._device = offsets, x.shape[offsets is None], x.device
        self.batches = None
        if offsets is not None:
            self.batches = torch.bucketize(self._all(), offsets[1:-1], right=True, out_int32=True)

    def _all(self) -> Tensor:
        return torch.arange(self._count, dtype=torch.int32, device=self._device)

    def each(self, values: Tensor) -> Tensor:
        """For each token, its sequence's value."""
        return values[:, None] if self.batches is None else values[self.batches]

    def following(self, firsts: Tensor) -> Tensor:
        """Counts up from each sequence's first. A token in no sequence gets -1."""
        if self._offsets is None:
            return self.each(firsts) + self._all() if self._count != 1 else self.each(firsts)
        tokens = self._all()
        is_owned = (self._offsets[0] <= tokens) & (tokens < self._offsets[-1])
        return (tokens + self.each(firsts - self._offsets[:-1])).where(is_owned, -1)
