"""Documents that are packed into one row of a batch, and must not see each other."""

from typing import Any, NamedTuple

import torch
from torch import Tensor


def may_read(x: Tensor) -> bool:
    """Whether Python may branch on its contents, which it may not while a graph is recorded."""
    if torch.compiler.is_compiling():
        return False
    return not (x.is_cuda and torch.cuda.is_current_stream_capturing())


class Documents(NamedTuple):
    """The number of each token's document, as (B, tokens)."""

    of_query: Tensor
    of_key: Tensor

    def mask_mod(self, b: Any, h: Any, q: Any, kv: Any) -> Any:
        return self.of_query[b, q] == self.of_key[b, kv]

    def step_by(self, numbers: Tensor, step: int) -> bool:
        """Whether `numbers` grows by `step` from token to token within each document."""
        return bool(((numbers.diff() == step) | (self.of_query.diff() != 0)).all())


class Packing(NamedTuple):
    """What a layer is told of documents: their offsets, or else only the tokens' positions."""

    starts: Tensor | None
    key_starts: Tensor | None
    positions: Tensor | None
    may_flatten: bool  # Whether the call could take Kiln's packed layout.

    @staticmethod
    def of(
        given: dict[str, Any], has_positions: bool = False, may_flatten: bool = True
    ) -> "Packing":
        starts, key_starts = given.get("cu_seq_lens_q"), given.get("cu_seq_lens_k")
        if (starts is None) != (key_starts is None):
            raise ValueError("cu_seq_lens_q and cu_seq_lens_k: give both or neither")
        if starts is not None:
            return Packing(starts, key_starts, None, may_flatten)
        return Packing(None, None, given.get("position_ids") if has_positions else None, False)

    def is_same(self, other: "Packing") -> bool:
        return all(ours is theirs for ours, theirs in zip(self, other, strict=True))

    def layout(self) -> dict[str, Any]:
        assert self.starts is not None
        assert self.key_starts is not None
        return {"cu_seqlens_q": self.starts.int(), "cu_seqlens_k": self.key_starts.int()}

    def documents(self, shape: tuple[int, ...], padding: Tensor | None = None) -> Documents | None:
        """`padding` is the model's `attention_mask`, which is true for the tokens in use."""
        batch, _, queries, keys = shape
        is_padded = padding is not None
        if self.starts is not None and self.key_starts is not None:
            return Documents(
                _by_offsets("cu_seq_lens_q", self.starts, batch, queries, is_padded),
                _by_offsets("cu_seq_lens_k", self.key_starts, batch, keys, is_padded),
            )
        if self.positions is None or batch != 1 or queries != keys or keys == 1:
            return None
        return _by_positions(self.positions, padding) if self.positions.shape == (1, keys) else None


def _by_offsets(name: str, offsets: Tensor, batch: int, length: int, is_padded: bool) -> Tensor:
    tokens = torch.arange(batch * length, device=offsets.device).view(batch, length)
    numbers = torch.bucketize(tokens, offsets.long(), out_int32=True, right=True)
    covers = offsets[-1] == batch * length
    if is_padded:  # Offsets that leave the padding out only say where the rows begin.
        return numbers * covers
    if may_read(offsets) and not covers:
        raise ValueError(
            f"{name}: the offsets end at {int(offsets[-1])}, but this layer has "
            f"{batch * length} tokens"
        )
    return numbers


def _by_positions(positions: Tensor, padding: Tensor | None) -> Documents | None:
    """transformers finds packed documents itself only if the model keeps no cache.

    A collator counts up from the same number in each document. Positions that repeat or jump in
    any other way belong to one document, and so do those of a padded row.
    """
    restarts = positions == positions[:, :1]
    counts_up = positions.diff() == 1
    is_packed = (restarts[:, 1:] | counts_up).all() & restarts[:, 1:].any() & counts_up.any()
    if padding is not None:
        is_packed = is_packed & padding.to(positions.device).all()
    if may_read(positions) and not is_packed:
        return None
    numbers = restarts.cumsum(1, dtype=torch.int32) * is_packed
    return Documents(numbers, numbers)
