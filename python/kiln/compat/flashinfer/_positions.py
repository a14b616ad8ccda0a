"""FlashInfer's two position modes, for the inputs and the options of one call."""

import torch
from torch import Tensor

import kiln
from kiln.compat._tokens import Tokens
from kiln.compat.flashinfer.page import get_seq_lens

Inputs = tuple[Tensor, Tensor, Tensor]


def first_queries(q: Tensor, k: Tensor, options: kiln.Options) -> Tensor:
    """Each sequence's first query's position: how many more keys it has than queries."""
    pages, last = options.get("page_indptr"), options.get("last_page_len")
    if pages is not None and last is not None:
        keys = get_seq_lens(pages, last, k.shape[1])
    elif (offsets := options.get("cu_seqlens_k")) is not None:
        keys = offsets.diff()
    else:
        keys = q.new_full((len(q),), k.shape[1], dtype=torch.int32)
    offsets = options.get("cu_seqlens_q")
    return keys - (q.shape[1] if offsets is None else offsets.diff())


def add_alibi(q: Tensor, k: Tensor, longest: int, options: kiln.Options) -> Tensor:
    """Adds slope * (key - row) to the scores, but for what it returns, which the lse then lacks.

    Kiln's ALiBi goes by distance, which is linear once no query is before a key that it sees.
    """
    heads = q.shape[-2]
    whole = 1 << (heads.bit_length() - 1)
    steps = torch.arange(heads, device=q.device)
    steps = torch.where(steps < whole, steps + 1.0, steps - whole + 0.5)
    options["alibi_slopes"] = slopes = torch.exp2(steps * (-8 / whole))

    ahead = 0 if options["causal"] else longest
    left, _ = options["window"] or (None, None)
    options |= {"query_offset": ahead, "window": (None if left is None else left + ahead, None)}
    firsts = Tokens(q, options.get("cu_seqlens_q")).each(first_queries(q, k, options) + ahead)
    return slopes[:, None] * firsts[..., None, :]


def take_pages(cache: Tensor, options: kiln.Options) -> Tensor | None:
    """The ids of the pages to copy, if there are pages. The options then list those of the copy."""
    listed = options.get("page_indices")
    if listed is None:
        return None
    pages = listed.clamp(0, len(cache) - 1)
    copied = torch.arange(len(pages), dtype=torch.int32, device=cache.device)
    options["page_indices"] = copied.where(pages == listed, -1)  # Kiln still reports a bad id.
    return pages


def with_rope(inputs: Inputs, scale: float, theta: float, options: kiln.Options) -> Inputs:
    """Turned copies of q and k."""
    q, k, v = inputs
    positions = Tokens(q, options.get("cu_seqlens_q")).following(first_queries(q, k, options))
    pages, offsets = take_pages(k, options), options.get("page_indptr")
    if pages is not None and offsets is not None:
        k, v = k[pages], v[pages]
        numbers = Tokens(pages, offsets).following(torch.zeros_like(offsets[1:]))
        places = numbers[:, None] * k.shape[1] + torch.arange(k.shape[1], device=q.device)
    else:
        offsets = options.get("cu_seqlens_k")
        batch = len(k) if offsets is None else len(offsets) - 1
        places = Tokens(k, offsets).following(q.new_zeros(batch, dtype=torch.int32))

    pairs = q.shape[-1] // 2
    rates = theta ** -(torch.arange(pairs, device=q.device) / pairs) / scale

    def turned(x: Tensor, at: Tensor) -> Tensor:
        angles = at.reshape(-1, 1) * rates
        rows = torch.arange(len(angles), dtype=torch.int32, device=q.device).view(at.shape)
        return kiln.rotary(x, angles.cos(), angles.sin(), rows)

    return turned(q, positions), turned(k.to(q.dtype), places), v.to(q.dtype)
