"""Kiln as PyTorch's scaled_dot_product_attention.

Importing this registers the flash implementation "kiln", which
`torch.nn.attention.activate_flash_attention_impl("kiln")` then switches on.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import register_flash_attention_impl

from kiln._attention.call import attention
from kiln._spelling import Spelling
from kiln._torch.subclasses import expect_jagged, is_distributed, is_jagged, on_jagged, on_shards
from kiln._torch.tensors import expect_tensor, is_causal_bias, number
from kiln.compat._aten import Overrides

__all__ = ["scaled_dot_product_attention"]

_NAMES = {
    "q": "query",
    "k": "key",
    "v": "value",
    "mask": "attn_mask",
    "bias": "attn_mask",
    "dropout": "dropout_p",
}


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """As PyTorch's: on (..., heads, tokens, width), with `is_causal` aligned at the top left."""
    tensors, scale = {"query": query, "key": key, "value": value}, number("scale", scale)
    if any(map(is_distributed, tensors.values())):
        others = {"dropout_p": dropout_p, "is_causal": is_causal, "scale": scale}
        sdpa = scaled_dot_product_attention
        return on_shards(sdpa, tensors, attn_mask, enable_gqa=enable_gqa, **others)
    if any(map(is_jagged, tensors.values())):
        if attn_mask is not None:
            raise ValueError("attn_mask: jagged tensors take none")
        expect_jagged(tensors)
        _heads(query.shape[-3], key.shape[-3], value.shape[-3], enable_gqa)
        with Spelling(_NAMES):
            return on_jagged(
                attention,
                tensors,
                causal=is_causal,
                top_left=is_causal,
                dropout=dropout_p,
                scale=scale,
            )
    for name, x in tensors.items():
        if expect_tensor(name, x).dim() < 2:
            raise ValueError(f"{name} must be a dense tensor with 2 or more axes")
    # Each view costs the host a microsecond or two, so none is made that would change nothing.
    rank = max(query.dim(), key.dim(), value.dim())
    q, k, v = (x if x.dim() >= 4 else x[(None,) * (4 - x.dim())] for x in tensors.values())
    of_q, of_k, of_v = tuple(q.shape), tuple(k.shape), tuple(v.shape)
    outer = of_q[:-3]
    if not outer == of_k[:-3] == of_v[:-3]:
        outer = tuple(torch.broadcast_shapes(outer, of_k[:-3], of_v[:-3]))
    heads, kv_heads = _heads(of_q[-3], of_k[-3], of_v[-3], enable_gqa)

    def batched(x: Tensor, count: int) -> Tensor:
        if len(outer) == 1 and tuple(x.shape)[:-2] == (*outer, count):
            return x
        if x.shape[-3] not in (1, count):
            x = x.repeat_interleave(count // x.shape[-3], dim=-3)
        return x.expand(*outer, count, *x.shape[-2:]).flatten(0, -4)

    options: dict[str, Any] = {"causal": True, "top_left": True} if is_causal else {}
    if is_causal_bias(attn_mask):
        if is_causal:
            raise ValueError("attn_mask: a CausalBias and is_causal exclude each other")
        options = {"causal": True, "top_left": _is_top_left(attn_mask, q.shape[-2], k.shape[-2])}
    elif attn_mask is not None:
        mask = expect_tensor("attn_mask", attn_mask)
        if len(outer) > 1 and mask.dim() > 3:
            mask = batched(mask, mask.shape[-3])
        options["mask" if mask.dtype == torch.bool else "bias"] = mask
    if dropout_p not in (0, 1):
        options["dropout"] = dropout_p

    inputs = batched(q, heads), batched(k, kv_heads), batched(v, kv_heads)
    with Spelling(_NAMES):
        out: Tensor = attention(*[x.transpose(1, 2) for x in inputs], scale=scale, **options)
    if dropout_p == 1:
        out = out * 0
    out = out.transpose(1, 2)
    return out if rank == 4 else torch.unflatten(out, 0, outer)[(0,) * (4 - rank)]


def _heads(of_query: int, of_key: int, of_value: int, enable_gqa: bool) -> tuple[int, int]:
    """How many the result has, and how many key and value must both be given."""
    heads = of_query if of_query != 1 else of_key if of_key != 1 else of_value
    for name, count in ("key", of_key), ("value", of_value):
        if count not in (1, heads) and not (enable_gqa and count and heads % count == 0):
            raise ValueError(
                f"{name} has {count} heads for {heads}; that needs enable_gqa=True, and a divisor"
            )
    if of_key in (1, of_value) or of_value == 1:
        return heads, of_value if of_key == 1 else of_key
    return heads, math.lcm(of_key, of_value)


def _is_top_left(bias: Any, queries: int, keys: int) -> bool:
    """As in PyTorch, a square CausalBias is `is_causal`, whatever the lengths."""
    lengths = bias.seq_len_q, bias.seq_len_kv
    if bias.variant.name == "UPPER_LEFT" or lengths[0] == lengths[1]:
        return True
    if lengths != (queries, keys):
        raise ValueError(f"attn_mask is for the lengths {lengths}, not {(queries, keys)}")
    return False


register_flash_attention_impl("kiln", register_fn=Overrides)
