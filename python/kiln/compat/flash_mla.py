"""FlashMLA's decode and sparse prefill. The values are the start of the keys."""

import torch
from torch import Tensor

import kiln
from kiln._engines.latent import TOKEN_BYTES, LatentRows
from kiln._spelling import Spelling
from kiln._torch.no_backward import no_backward
from kiln.compat._arguments import attend_as_given, refuse

_NAMES = {"k": "k_cache", "v": "k_cache", "seqused_k": "cache_seqlens", "key_indices": "indices"}


class FlashMLASchedMeta:
    """Kiln balances each call on the device, so there is nothing to keep."""


def get_mla_metadata(*_: object, **__: object) -> tuple[FlashMLASchedMeta, None]:
    return FlashMLASchedMeta(), None


@no_backward("flash_mla")
def flash_mla_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    block_table: Tensor | None,
    cache_seqlens: Tensor | None,
    head_dim_v: int,
    tile_scheduler_metadata: object = None,
    num_splits: object = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    is_fp8_kvcache: bool = False,
    indices: Tensor | None = None,
    attn_sink: Tensor | None = None,
    extra_k_cache: Tensor | None = None,
    extra_indices_in_kvcache: Tensor | None = None,
    topk_length: Tensor | None = None,
    extra_topk_length: Tensor | None = None,
    out: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """q is (B, Sq, H, D), and `indices` (B, Sq, n) are slots of the whole cache."""
    refuse(
        extra_k_cache=extra_k_cache,
        extra_indices_in_kvcache=extra_indices_in_kvcache,
        extra_topk_length=extra_topk_length,
    )
    options: kiln.Options = {"scale": softmax_scale}
    if indices is None:
        refuse(is_fp8_kvcache=is_fp8_kvcache or None, topk_length=topk_length)
        options |= {"causal": causal, "block_table": block_table, "seqused_k": cache_seqlens}
        result, lse = _attend(q, k_cache, k_cache[..., :head_dim_v], attn_sink, out, options)
        return result, lse
    if causal:
        raise ValueError("causal and indices exclude each other")

    queries, keys = q.flatten(0, 1)[None], k_cache.flatten(0, 1)[None]
    picked = _valid(indices, keys.shape[1], topk_length)
    options["key_indices"] = picked.flatten(0, 1)[None, :, None]
    values = keys[..., :head_dim_v]
    if is_fp8_kvcache:
        if keys.itemsize != 1 or keys.shape[2:] != (1, TOKEN_BYTES):
            raise ValueError(
                f"k_cache: in fp8 it must be (pages, page size, 1, {TOKEN_BYTES}) bytes"
            )
        rows = LatentRows.of(keys)
        options |= rows.options()
        options["qv"], queries = queries[..., :head_dim_v], queries[..., head_dim_v:]
        keys, values = rows.rotary, rows.latent
    flat, lse = _attend(queries, keys, values, attn_sink, None, options)
    result = flat[0].unflatten(0, q.shape[:2])
    lse = lse[0].unflatten(1, q.shape[:2]).transpose(0, 1)
    return result if out is None else out.copy_(result), lse


@no_backward("flash_mla")
def flash_mla_sparse_fwd(
    q: Tensor,
    kv: Tensor,
    indices: Tensor,
    sm_scale: float,
    d_v: int = 512,
    attn_sink: Tensor | None = None,
    topk_length: Tensor | None = None,
    out: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """q is (Sq, H, D). Gives the output, each row's highest score, and its lse."""
    picked = _valid(indices, len(kv), topk_length)[None]
    options: kiln.Options = {"scale": sm_scale, "key_indices": picked}
    place = None if out is None else out[None]
    values = kv[None, ..., :d_v]
    result, lse, highest, _ = _attend(q[None], kv[None], values, attn_sink, place, options, True)
    return result[0], highest[0].T, lse[0].T


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    sinks: Tensor | None,
    out: Tensor | None,
    options: kiln.Options,
    return_stats: bool = False,
) -> tuple[Tensor, ...]:
    """Sinks do not count in the lse, which is +inf for a query that sees no key."""
    with Spelling(_NAMES):
        result, lse, *stats = attend_as_given(
            q, k, v, return_lse=True, return_stats=return_stats, out=out, **options
        )
    lse = lse.where(lse > -torch.inf, torch.inf)
    if sinks is not None:
        result.mul_((lse - sinks[:, None]).sigmoid().where(lse < torch.inf, 0).mT[..., None])
    return result, lse, *stats


def _valid(indices: Tensor, keys: int, lengths: Tensor | None) -> Tensor:
    """With -1 for each that is out of range, or beyond its list's length."""
    is_valid = (indices >= 0) & (indices < keys)
    if lengths is not None:
        is_valid &= torch.arange(indices.shape[-1], device=indices.device) < lengths[:, None, None]
    return indices.where(is_valid, -1)
