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

_Shape = tuple[int, ...]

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
    options = _masking(attn_mask, is_causal, query.shape[-2], key.shape[-2])
    options["scale"] = scale
    if dropout_p not in (0, 1):
        options["dropout"] = dropout_p
    if _are_aligned(tuple(query.shape), tuple(key.shape), tuple(value.shape), enable_gqa):
        out = _attend(query, key, value, options)
    else:
        out = _attend_broadcast((query, key, value), enable_gqa, options)
    return out * 0 if dropout_p == 1 else out


def _masking(attn_mask: Tensor | None, is_causal: bool, queries: int, keys: int) -> dict[str, Any]:
    if is_causal_bias(attn_mask):
        if is_causal:
            raise ValueError("attn_mask: a CausalBias and is_causal exclude each other")
        return {"causal": True, "top_left": _is_top_left(attn_mask, queries, keys)}
    options: dict[str, Any] = {"causal": True, "top_left": True} if is_causal else {}
    if attn_mask is not None:
        is_bool = expect_tensor("attn_mask", attn_mask).dtype == torch.bool
        options["mask" if is_bool else "bias"] = attn_mask
    return options


def _are_aligned(q: _Shape, k: _Shape, v: _Shape, enable_gqa: bool) -> bool:
    """Most calls need no broadcasting, whose views would each cost the host a microsecond."""
    if not (len(q) == len(k) == len(v) == 4 and q[0] == k[0] == v[0] and k[1] == v[1]):
        return False
    return _heads(q[1], k[1], v[1], enable_gqa) == (q[1], k[1])


def _attend(q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
    with Spelling(_NAMES):
        out: Tensor = attention(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), **options)
    return out.transpose(1, 2)


def _attend_broadcast(
    inputs: tuple[Tensor, Tensor, Tensor], enable_gqa: bool, options: dict[str, Any]
) -> Tensor:
    """For any number of axes, which may broadcast."""
    rank = max(x.dim() for x in inputs)
    q, k, v = (x[(None,) * max(4 - x.dim(), 0)] for x in inputs)
    outer = tuple(torch.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3]))
    heads, kv_heads = _heads(q.shape[-3], k.shape[-3], v.shape[-3], enable_gqa)

    def batched(x: Tensor, count: int) -> Tensor:
        if x.shape[-3] not in (1, count):
            x = x.repeat_interleave(count // x.shape[-3], dim=-3)
        return x.expand(*outer, count, *x.shape[-2:]).flatten(0, -4)

    for name in "mask", "bias":
        if name in options and len(outer) > 1 and options[name].dim() > 3:
            options[name] = batched(options[name], options[name].shape[-3])
    out = _attend(batched(q, heads), batched(k, kv_heads), batched(v, kv_heads), options)
    return torch.unflatten(out, 0, outer)[(0,) * max(4 - rank, 0)]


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
