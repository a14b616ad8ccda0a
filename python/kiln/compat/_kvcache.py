"""What the two forms of `flash_attn_with_kvcache` share: append, turn the queries, then attend."""

from dataclasses import dataclass

import torch
from torch import Tensor

import kiln
from kiln._spelling import Spelling
from kiln._torch.tensors import expect_tensor
from kiln.compat._arguments import lengths_between
from kiln.compat._tokens import Tokens

_NAMES = {
    "positions": "cache_seqlens",
    "batch_indices": "cache_batch_idx",
    "cos": "rotary_cos",
    "sin": "rotary_sin",
}


@dataclass(frozen=True)
class NewTokens:
    k: Tensor | None
    v: Tensor | None
    cos: Tensor | None
    sin: Tensor | None
    interleaved: bool
    offsets: Tensor | None = None  # If k and v are packed.
    angles_from: Tensor | None = None  # Each sequence's first position, in place of its length.


def extend(
    q: Tensor,
    caches: tuple[Tensor, Tensor],
    cache_seqlens: Tensor | int | None,
    new: NewTokens,
    options: kiln.Options,
) -> Tensor:
    """Writes `new` into the caches, completes the layout in `options`, and returns the queries."""
    offsets, table = options.get("cu_seqlens_q"), options.get("block_table")
    batch = len(expect_tensor("q", q)) if offsets is None else len(offsets) - 1
    if isinstance(cache_seqlens, int):
        cache_seqlens = q.new_full((batch,), cache_seqlens, dtype=torch.int32)
    options["seqused_k"] = cache_seqlens
    if table is not None and options.get("cache_batch_idx") is not None:
        options["block_table"] = table[options.pop("cache_batch_idx")]

    if new.k is None and new.v is None:
        if new.cos is not None or new.sin is not None:
            raise ValueError("rotary_cos: it turns new keys, but k is None")
        return q
    if cache_seqlens is None:
        raise ValueError("cache_seqlens: new keys need it, to say where they go")
    k, v = expect_tensor("k", new.k), expect_tensor("v", new.v)
    if k.dtype != expect_tensor("k_cache", caches[0]).dtype:
        raise ValueError(f"k: expected the cache's dtype, {caches[0].dtype}, got {k.dtype}")
    if expect_tensor("cache_seqlens", cache_seqlens).shape != (batch,):
        raise ValueError(f"cache_seqlens must be ({batch},), not {tuple(cache_seqlens.shape)}")

    with Spelling(_NAMES):
        return _append(q, (k, v), caches, cache_seqlens, new, options)


def _append(
    q: Tensor,
    tokens: tuple[Tensor, Tensor],
    caches: tuple[Tensor, Tensor],
    cache_seqlens: Tensor,
    new: NewTokens,
    options: kiln.Options,
) -> Tensor:
    k, v = tokens
    keys, rows = Tokens(k, new.offsets), options.get("cache_batch_idx")
    cos, sin = new.cos, new.sin
    if cos is not None or sin is not None:
        angles = expect_tensor("rotary_cos", cos), expect_tensor("rotary_sin", sin)
        first = cache_seqlens if new.angles_from is None else new.angles_from
        queries = Tokens(q, options.get("cu_seqlens_q"))
        in_order = options["causal"] or options["window"] != (None, None) or options.get("chunk")
        places = queries.following(first) if in_order else queries.each(first)
        q = kiln.rotary(q, *angles, places, interleaved=new.interleaved)
        if new.angles_from is not None:
            k = kiln.rotary(k, *angles, keys.following(first), interleaved=new.interleaved)
            cos = sin = None

    kiln.append(
        k,
        v,
        *caches,
        keys.following(cache_seqlens),
        batch_indices=keys.batches if rows is None else keys.each(rows),
        block_table=options.get("block_table"),
        cos=cos,
        sin=sin,
        interleaved=new.interleaved,
    )
    added = k.shape[1] if new.offsets is None else lengths_between("cu_seqlens_k_new", new.offsets)
    options["seqused_k"] = cache_seqlens + added
    return q
