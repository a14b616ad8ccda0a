"""Caches of NVFP4. Kiln attends to a copy in 16 bits, which holds their numbers exactly."""

from pathlib import Path

import torch
from torch import Tensor

import kiln
from kiln.compat.flashinfer._positions import Inputs, take_pages

_GROUP = 16  # Numbers that share a scale.
_widen = kiln.load(Path(__file__).with_suffix(".tile"))


def widened(inputs: Inputs, scales: tuple[Tensor, Tensor] | None, options: kiln.Options) -> Inputs:
    """Only the pages that `options` list are copied."""
    q, k, v = inputs
    if scales is None:
        raise ValueError("kv_cache_sf is required, since a cache of uint8 holds NVFP4")
    if q.element_size() == 1:
        raise ValueError(f"q: with a cache of NVFP4 it must be wider than {q.dtype}")
    pages = take_pages(k, options)
    return q, _copy("k", k, scales[0], pages, q.dtype), _copy("v", v, scales[1], pages, q.dtype)


def _copy(
    name: str, packed: Tensor, scales: Tensor, pages: Tensor | None, dtype: torch.dtype
) -> Tensor:
    *ahead, pairs = packed.shape
    if packed.dtype != torch.uint8 or 2 * pairs % _GROUP:
        raise ValueError(f"{name}: with kv_cache_sf it must be uint8, with 8 bytes to each scale")
    shape = *ahead, 2 * pairs // _GROUP
    if scales.shape != shape or scales.dtype not in (torch.uint8, torch.float8_e4m3fn):
        raise ValueError(
            f"kv_cache_sf: expected e4m3 {shape} for {name}, "
            f"got {scales.dtype} {tuple(scales.shape)}"
        )
    if pages is None:  # All the tokens are one page.
        packed, scales = (x.flatten(0, -3)[None] for x in (packed, scales))
        pages = packed.new_zeros(1, dtype=torch.int32)
    else:
        ahead = [len(pages), *ahead[1:]]
    half = torch.float16 if dtype == torch.float16 else torch.bfloat16
    out = packed.new_empty((*ahead, pairs), dtype=torch.int32)
    kernel = _widen.specialize(T=half, PAIRS=-(-pairs // 32) * 32)
    kernel(packed.view(torch.int8), scales.view(torch.float8_e4m3fn), pages, out.flatten(0, -2))
    return out.view(half).to(dtype)
