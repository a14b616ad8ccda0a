"""Kiln as PyTorch's scaled_dot_product_attention.

Importing this registers the flash implementation "kiln", which
`torch.nn.attention.activate_flash_attention_impl("kiln")` then switches on.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import register_flash_attention_impl

from kiln._attention import attention
from kiln._backward import attention_backward
from kiln._tensors import expect_tensor

__all__ = ["scaled_dot_product_attention"]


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
    tensors = {"query": query, "key": key, "value": value}
    for name, x in tensors.items():
        if expect_tensor(name, x).dim() < 2:
            raise ValueError(f"{name} must have 2 or more axes, not {x.dim()}")
    rank = max(query.dim(), key.dim(), value.dim())
    q, k, v = (x[(None,) * (4 - x.dim())] for x in tensors.values())
    outer = torch.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    kv_heads = max(k.shape[-3], v.shape[-3])
    heads = kv_heads if q.shape[-3] == 1 else q.shape[-3]
    if kv_heads not in (1, heads) and not enable_gqa:
        raise ValueError(f"key has {kv_heads} heads and query {heads}; that needs enable_gqa=True")

    def batched(x: Tensor, count: int) -> Tensor:
        return x.expand(*outer, count, *x.shape[-2:]).flatten(0, -4)

    options: dict[str, Any] = {"causal": True, "top_left": True} if is_causal else {}
    if attn_mask is not None:
        mask = expect_tensor("attn_mask", attn_mask)
        if len(outer) > 1 and mask.dim() > 3:
            mask = batched(mask, mask.shape[-3])
        options["mask" if mask.dtype == torch.bool else "bias"] = mask
    if dropout_p:
        options["dropout"] = dropout_p
    q, k, v = batched(q, heads), batched(k, kv_heads), batched(v, kv_heads)
    out: Tensor = attention(*_swapped(q, k, v), scale=scale, **options)
    return torch.unflatten(out.transpose(1, 2), 0, outer)[(0,) * (4 - rank)]


def _swapped(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)


# The rest are aten's flash operators, under their own names for the arguments.


def _options(
    cum_seq_q: Tensor | None,
    cum_seq_k: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    rng_state: Tensor,
    *,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
    **others: Any,
) -> dict[str, Any]:
    options = {"cu_seqlens_q": cum_seq_q, "cu_seqlens_k": cum_seq_k, "causal": is_causal}
    seeded = {"dropout": dropout_p, "dropout_seed": rng_state.view(torch.int64)}
    return options | seeded | {"window": (window_size_left, window_size_right)} | others


def _forward(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    cum_seq_q: Tensor | None,
    cum_seq_k: Tensor | None,
    max_q: int,
    max_k: int,
    dropout_p: float,
    is_causal: bool,
    return_debug_mask: bool,
    **others: Any,
) -> tuple[Tensor, ...]:
    if return_debug_mask:
        raise ValueError("return_debug_mask: Kiln has none; see kiln.dropout_mask")
    others.pop("num_splits", None)  # Only a hint at what is fast.
    seed = query.new_empty(2, dtype=torch.int64)
    rng_state = (seed.random_() if dropout_p else seed).view(torch.uint64)
    options = _options(cum_seq_q, cum_seq_k, dropout_p, is_causal, rng_state, **others)
    with torch.no_grad():
        out, lse = attention(
            query, key, value, return_lse=True, out=torch.empty_like(query), **options
        )
    return out, lse, rng_state, rng_state.new_empty(()), query.new_empty(0)


def _backward(
    grad_out: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    out: Tensor,
    logsumexp: Tensor,
    cum_seq_q: Tensor | None,
    cum_seq_k: Tensor | None,
    max_q: int,
    max_k: int,
    dropout_p: float,
    is_causal: bool,
    rng_state: Tensor,
    unused: Tensor,
    **others: Any,
) -> tuple[Any, ...]:
    options = _options(cum_seq_q, cum_seq_k, dropout_p, is_causal, rng_state, **others)
    return attention_backward(grad_out, query, key, value, out, logsumexp, **options)[:3]


def _forward_by_head(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    return_debug_mask: bool = False,
    *,
    scale: float | None = None,
) -> tuple[object, ...]:
    lengths, flags = (query.shape[2], key.shape[2]), (is_causal, return_debug_mask)
    out, lse, *rest = _forward(
        *_swapped(query, key, value), None, None, *lengths, dropout_p, *flags, scale=scale
    )
    return out.transpose(1, 2), lse, None, None, *lengths, *rest


def _backward_by_head(*arguments: Any, scale: float | None = None) -> tuple[Tensor, ...]:
    swapped = [x.transpose(1, 2) for x in arguments[:5]]
    return _swapped(*_backward(*[*swapped, *arguments[5:]], scale=scale))


class _Overrides:
    def __init__(self, dispatch_key: str = "CUDA") -> None:
        self._library = torch.library.Library("aten", "IMPL")
        for name, kernel in (
            ("_flash_attention_forward", _forward),
            ("_flash_attention_backward", _backward),
            ("_scaled_dot_product_flash_attention", _forward_by_head),
            ("_scaled_dot_product_flash_attention_backward", _backward_by_head),
        ):
            self._library.impl(name, kernel, dispatch_key)

    def remove(self) -> None:
        self._library._destroy()


register_flash_attention_impl("kiln", register_fn=_Overrides)
