"""The paged cache: (pages, 2, page size, Hk, D), or a pair without the 2."""

from typing import Literal

import torch
from torch import Tensor

import kiln
from kiln._spelling import Spelling
from kiln.compat._tokens import Tokens

Cache = Tensor | tuple[Tensor, Tensor]
Layout = Literal["NHD", "HND"]

_NAMES = {
    "k": "append_key",
    "v": "append_value",
    "k_cache": "paged_kv_cache",
    "v_cache": "paged_kv_cache",
    "page_indptr": "kv_indptr",
    "page_indices": "kv_indices",
}


def keys_and_values(cache: Cache, kv_layout: Layout) -> tuple[Tensor, Tensor]:
    """Each as (pages, page size, Hk, D). A cache of single tokens may lack their axis."""
    if isinstance(cache, Tensor) and (cache.ndim not in (4, 5) or cache.shape[1] != 2):
        raise ValueError(f"paged_kv_cache must be (pages, 2, ...), not {tuple(cache.shape)}")
    k, v = (
        x[:, None] if x.ndim == 3 else x.transpose(1, 2) if kv_layout == "HND" else x
        for x in (cache.unbind(1) if isinstance(cache, Tensor) else cache)
    )
    return k, v


def tokens_first(k: Tensor, v: Tensor, kv_layout: Layout) -> tuple[Tensor, Tensor]:
    """For keys and values that are in no pages."""
    if checked_layout(kv_layout) == "HND":
        return k.transpose(0, 1), v.transpose(0, 1)
    return k, v


def checked_layout(kv_layout: Layout) -> Layout:
    if kv_layout not in ("NHD", "HND"):
        raise ValueError(f'kv_layout must be "NHD" or "HND", not {kv_layout!r}')
    return kv_layout


def get_seq_lens(kv_indptr: Tensor, kv_last_page_len: Tensor, page_size: int) -> Tensor:
    return ((kv_indptr.diff() - 1) * page_size + kv_last_page_len).clamp(min=0)


def get_batch_indices_positions(
    append_indptr: Tensor,
    seq_lens: Tensor,
    nnz: int,
    batch_indices: Tensor | None = None,
    positions: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """For each new token. `seq_lens` already counts them. The last two say where to write."""
    tokens = Tokens(append_indptr.new_empty(nnz), append_indptr.int())
    assert tokens.batches is not None
    places = tokens.following((seq_lens - append_indptr.diff()).int())
    return (
        tokens.batches if batch_indices is None else batch_indices.copy_(tokens.batches),
        places if positions is None else positions.copy_(places),
    )


@torch.no_grad()
def append_paged_kv_cache(
    append_key: Tensor,
    append_value: Tensor,
    batch_indices: Tensor,
    positions: Tensor,
    paged_kv_cache: Cache,
    kv_indices: Tensor,
    kv_indptr: Tensor,
    kv_last_page_len: Tensor,
    kv_layout: Layout = "NHD",
) -> None:
    """The lists of pages must already cover the new tokens."""
    caches = keys_and_values(paged_kv_cache, checked_layout(kv_layout))
    with Spelling(_NAMES):
        kiln.append(
            append_key,
            append_value,
            *caches,
            positions,
            batch_indices=batch_indices,
            page_indptr=kv_indptr,
            page_indices=kv_indices,
        )


def append_paged_mla_kv_cache(
    append_ckv: Tensor,
    append_kpe: Tensor,
    batch_indices: Tensor,
    positions: Tensor,
    ckv_cache: Tensor,
    kpe_cache: Tensor,
    kv_indices: Tensor,
    kv_indptr: Tensor,
    kv_last_page_len: Tensor,
) -> None:
    """The same for MLA, whose tensors have no axis for heads."""
    new = append_kpe[:, None], append_ckv[:, None]
    caches = kpe_cache[:, :, None], ckv_cache[:, :, None]
    pages = kv_indices, kv_indptr, kv_last_page_len
    append_paged_kv_cache(*new, batch_indices, positions, caches, *pages)
