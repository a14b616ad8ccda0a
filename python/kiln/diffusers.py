"""Importing this lets diffusers' models take the attention back ends "kiln" and "kiln_fp8"."""

from functools import partial
from typing import Any

import torch
from diffusers.models import attention_dispatch as dispatch
from torch import Tensor

from kiln._attention.backward import attention_backward
from kiln._attention.call import attention
from kiln._attention.options import Options
from kiln._spelling import Spelling

_NAMES = {"q": "query", "k": "key", "v": "value", "mask": "attn_mask", "bias": "attn_mask"}


def _register(name: str, fixed: Options) -> None:
    def attend(
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        dropout_p: float = 0.0,
        is_causal: bool = False,
        scale: float | None = None,
        enable_gqa: bool = False,
        return_lse: bool = False,
        _parallel_config: Any = None,
    ) -> Any:
        """On (B, tokens, heads, width). The lse is (B, tokens, heads)."""
        given = query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa, return_lse
        if _parallel_config is None:
            return _forward(fixed, None, *given, _save_ctx=False)
        if dropout_p:
            raise ValueError("dropout_p: Kiln takes none under context parallelism")
        is_ring = _parallel_config.context_parallel_config.ring_degree > 1
        if attn_mask is not None and (is_ring or attn_mask.requires_grad):
            raise ValueError(
                "attn_mask: under context parallelism it cannot learn, or go round a ring"
            )
        return dispatch._templated_context_parallel_attention(
            *given,
            forward_op=partial(_forward, fixed),
            backward_op=_backward,
            _parallel_config=_parallel_config,
        )

    registry: Any = dispatch._AttentionBackendRegistry
    registry.register(_add_name(name), supports_context_parallel=True)(attend)


def _add_name(name: str) -> Any:
    """diffusers has a registry of functions, but their names are a closed enumeration."""
    names: Any = dispatch.AttentionBackendName
    member = str.__new__(names, name)
    member._name_, member._value_ = name.upper(), name
    setattr(names, member._name_, member)
    names._member_map_[member._name_] = names._value2member_map_[name] = member
    names._member_names_.append(member._name_)
    return member


def _forward(
    fixed: Options,
    ctx: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
    return_lse: bool,
    _save_ctx: bool = True,
    _parallel_config: Any = None,
) -> Any:
    options: Options = {**fixed, "scale": scale}
    if is_causal:
        options |= {"causal": True, "top_left": True}
    if dropout_p:
        options["dropout"] = dropout_p
    if attn_mask is not None:
        # As diffusers' own back end reads it.
        if attn_mask.shape == (query.shape[0], key.shape[1]):
            attn_mask = attn_mask[:, None, None]
        options["mask" if attn_mask.dtype == torch.bool else "bias"] = attn_mask
    saves = _save_ctx and any(ctx.needs_input_grad)
    with Spelling(_NAMES):
        if not return_lse and not saves:
            return attention(query, key, value, **options)
        out, lse = attention(query, key, value, return_lse=True, **options)
    if saves:
        ctx.save_for_backward(query, key, value, out, lse.mT)
        ctx.options = options
    return (out, lse.mT) if return_lse else out


def _backward(ctx: Any, out_gradient: Tensor, *_: object, **replaced: Tensor | None) -> Any:
    """A ring gives each step's keys and values, and the results over all of them."""
    q, k, v, out, lse = (
        saved if (given := replaced.get(name)) is None else given
        for name, saved in zip(
            ("query", "key", "value", "out", "lse"), ctx.saved_tensors, strict=True
        )
    )
    return attention_backward(out_gradient, q, k, v, out, lse.mT.float(), **ctx.options)[:3]


_register("kiln", {})
_register("kiln_fp8", {"precision": "fp8"})
