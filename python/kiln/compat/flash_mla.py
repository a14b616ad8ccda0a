"""FlashMLA's decode and sparse prefill. The values are the start of the keys."""

import torch
from torch import Tensor

import kiln
from kiln._spelling import Spelling
from kiln._torch.no_backward import no_backward
from kiln.compat._arguments import refuse

_NAMES = {"k": "k_cache", "v": "k_cache", "seqused_k": "cache_seqlens", "key_indices": "indices"}
# A token of the fp8 cache: its latent, a scale for each quarter of that, and its rotary part.
_FP8_TOKEN = {torch.float8_e4m3fn: 512, torch.float32: 16, torch.bfloat16: 128}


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
        result, lse = _attend(q, k_cache, head_dim_v, attn_sink, out, options)
        return result, lse
    if causal:
        raise ValueError("causal and indices exclude each other")

    slots = k_cache.shape[0] * k_cache.shape[1]
    picked = _valid(indices, slots, topk_length).flatten(0, 1)[None, :, None]
    if is_fp8_kvcache:
        keys = _widened(k_cache, picked.flatten()).to(q.dtype)
        places = torch.arange(picked.numel(), device=q.device).view(picked.shape)
        picked = places.where(picked >= 0, -1)
    else:
        keys = k_cache.flatten(0, 1)
    options["key_indices"] = picked
    flat, lse = _attend(q.flatten(0, 1)[None], keys[None], head_dim_v, attn_sink, None, options)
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
    result, lse, highest, _ = _attend(q[None], kv[None], d_v, attn_sink, place, options, True)
    return result[0], highest[0].T, lse[0].T


def _attend(
    q: Tensor,
    k: Tensor,
    width: int,
    sinks: Tensor | None,
    out: Tensor | None,
    options: kiln.Options,
    return_stats: bool = False,
) -> tuple[Tensor, ...]:
    """Sinks do not count in the lse, which is +inf for a query that sees no key."""
    with Spelling(_NAMES):
        result, lse, *stats = kiln.attention(
            q, k, k[..., :width], return_lse=True, return_stats=return_stats, out=out, **options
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


def _widened(cache: Tensor, slots: Tensor) -> Tensor:
    """A copy of those tokens. The kernels take no scales for parts of a token."""
    if cache.itemsize != 1 or cache.shape[2:] != (1, sum(_FP8_TOKEN.values())):
        raise ValueError("k_cache: in fp8 it must be (pages, page size, 1, 656) bytes")
    slots, size = slots.clamp(min=0), cache.shape[1]
    parts = cache.view(torch.uint8)[slots // size, slots % size].split([*_FP8_TOKEN.values()], -1)
    latent, scales, rotary = map(Tensor.view, parts, _FP8_TOKEN)
    latent = latent.float().unflatten(-1, (4, -1)) * scales[..., None]
    return torch.cat([latent.flatten(-2).bfloat16(), rotary], -1)
