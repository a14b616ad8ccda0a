"""What transformers calls for each layer's attention."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

from kiln._append import append
from kiln._attention import attention
from kiln.transformers._masks import Mask

_attend: Callable[..., Tensor] = attention  # No option here asks for a second result.


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | BlockMask | None,
    **given: Any,
) -> tuple[Tensor, None]:
    """Takes (B, heads, tokens, width), and returns (B, tokens, heads, width)."""
    if given.get("output_attentions"):
        raise ValueError(
            'output_attentions: Kiln keeps no weights; use attn_implementation="eager"'
        )
    # Layers that are kept in float32, as in PEFT, leave q and k wider than v.
    q, k, v = (x.transpose(1, 2).to(value.dtype) for x in (query, key, value))
    names = {"scale": "scaling", "softcap": "softcap", "sinks": "s_aux", "bias": "position_bias"}
    options = {own: given[name] for own, name in names.items() if given.get(name) is not None}
    if given.get("dropout"):
        options["dropout"] = given["dropout"]

    if given.get("cu_seq_lens_q") is not None and (
        attention_mask is None or (isinstance(attention_mask, Mask) and attention_mask.is_plain())
    ):
        out = _packed(q, k, v, given, options | _implied_mask(module, given))
        return out.view(*q.shape[:-1], -1), None

    if attention_mask is None:
        options |= _implied_mask(module, given)
        options["top_left"] = q.shape[1] > 1  # As in PyTorch's attention.
    elif isinstance(attention_mask, Mask):
        options |= attention_mask.options(q.device, given)
    elif isinstance(attention_mask, BlockMask):
        options["block_mask"] = attention_mask
    elif (written := attention_mask[..., : k.shape[1]]).dtype == torch.bool:
        options["mask"] = written
    else:
        options["bias"] = written + options["bias"] if "bias" in options else written
    if q.shape[0] != k.shape[0]:  # Some models have one set of learned queries for a whole batch.
        q = q.expand(k.shape[0], -1, -1, -1)
    return _attend(q, k, v, **options), None


def _implied_mask(module: torch.nn.Module, given: dict[str, Any]) -> dict[str, Any]:
    causal, window = given.get("is_causal"), given.get("sliding_window")
    options: dict[str, Any] = {
        "causal": bool(getattr(module, "is_causal", True) if causal is None else causal)
    }
    if window is not None:
        options["window"] = (window - 1, window - 1) if isinstance(window, int) else window
    return options


def _packed(
    q: Tensor, k: Tensor, v: Tensor, given: dict[str, Any], options: dict[str, Any]
) -> Tensor:
    q, k, v = (x.flatten(0, 1) for x in (q, k, v))
    starts, key_starts = given["cu_seq_lens_q"].int(), given["cu_seq_lens_k"].int()
    if given.get("block_table") is None:
        return _attend(q, k, v, cu_seqlens_q=starts, cu_seqlens_k=key_starts, **options)

    # Continuous batching decodes one token of each request, and leaves the pages to us.
    pages, table = (given["k_cache"], given["v_cache"]), given["block_table"]
    lengths = key_starts.diff()[: len(q)]
    append(k[:, None], v[:, None], *pages, lengths[:, None] - 1, block_table=table)
    return _attend(q[:, None], *pages, block_table=table, seqused_k=lengths, **options)
