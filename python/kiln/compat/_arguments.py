"""Arguments that several libraries spell alike, as Kiln's options."""

import operator
import re
from collections.abc import Iterable
from types import TracebackType

import torch
from torch import Tensor

import kiln


class Spelling:
    """Within `with`, an error that starts with Kiln's name for an argument gets the caller's."""

    def __init__(self, **names: str) -> None:
        self._names = names

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: TracebackType | None) -> None:
        if isinstance(error, TypeError | ValueError):
            error.args = (
                re.sub(r"^\w+", lambda word: self._names.get(word[0], word[0]), str(error)),
            )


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


def splitting(num_splits: int) -> kiln.Options:
    """0 is automatic, and 1 none. For more, Kiln chooses how many."""
    return {"split": None if num_splits == 0 else num_splits != 1}


def window_sides(window_size: Iterable[int] | Tensor, *counts: int) -> list[int]:
    """The numbers in `window_size`, which must be as many as one of `counts`."""
    try:
        sides = [operator.index(side) for side in window_size]
    except TypeError:
        raise TypeError(f"window_size must hold integers, but is {window_size!r}") from None
    if len(sides) not in counts:
        allowed = " or ".join(map(str, counts))
        raise ValueError(f"window_size must hold {allowed} integers, not {len(sides)}")
    return sides


def masking(causal: bool, left: int, right: int) -> kiln.Options:
    """A negative side is unbounded, and `causal` is a right side of zero."""
    causal = bool(causal) or right == 0
    window = None if left < 0 else left, None if causal or right < 0 else right
    return {"causal": causal, "window": window}


def lengths_between(name: str, offsets: Tensor) -> Tensor:
    if not isinstance(offsets, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(offsets).__name__}")
    if offsets.ndim != 1:
        raise ValueError(f"{name} must be (batch + 1), not {tuple(offsets.shape)}")
    return offsets.diff()


def varlen(cu_seqlens_q: Tensor, cu_seqlens_k: Tensor, block_table: Tensor | None) -> kiln.Options:
    """With pages, `cu_seqlens_k` gives only the lengths."""
    for name, offsets in ("cu_seqlens_q", cu_seqlens_q), ("cu_seqlens_k", cu_seqlens_k):
        if offsets is None:
            raise TypeError(f"{name} must be a torch.Tensor, not None")
    if block_table is None:
        return {"cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    lengths = lengths_between("cu_seqlens_k", cu_seqlens_k)
    return {"cu_seqlens_q": cu_seqlens_q, "block_table": block_table, "seqused_k": lengths}


def unstack(name: str, stacked: Tensor, count: int) -> tuple[Tensor, ...]:
    """Views of the parts of (..., count, heads, head size)."""
    if not isinstance(stacked, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(stacked).__name__}")
    if stacked.ndim < 4 or stacked.shape[-3] != count:
        shape = tuple(stacked.shape)
        raise ValueError(f"{name} must be (..., {count}, heads, head size), not {shape}")
    return stacked.unbind(-3)


def refuse(**unsupported: object) -> None:
    for name, value in unsupported.items():
        if value is not None:
            raise NotImplementedError(f"{name} is not supported, and must be None")


def seed_for(q: Tensor, dropout_p: float | None) -> Tensor | None:
    """The seed that Kiln would draw. If q is no tensor, Kiln will say so."""
    return kiln.draw_seed(q.device) if dropout_p and isinstance(q, Tensor) else None


def descales(
    q: Tensor,
    k: Tensor,
    q_descale: Tensor | None,
    k_descale: Tensor | None,
    v_descale: Tensor | None,
) -> kiln.Options:
    """As FlashAttention 3 has them: all three are (batch, kv heads)."""
    if all(isinstance(x, Tensor) and x.ndim >= 2 for x in (q, k, q_descale)):
        assert q_descale is not None
        if 1 < q_descale.shape[-1] == k.shape[-2] < q.shape[-2]:
            q_descale = q_descale.repeat_interleave(q.shape[-2] // k.shape[-2], dim=-1)
    return {"q_descale": q_descale, "k_descale": k_descale, "v_descale": v_descale}
