"""What transformers calls for each layer's attention."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import BlockMask

from kiln._append import append
from kiln._attention.call import attention
from kiln.transformers._batching import window_of
from kiln.transformers._documents import Packing
from kiln.transformers._keywords import translate
from kiln.transformers._masks import Mask, resolve
from kiln.transformers._models import is_causal
from kiln.transformers._patterns import Pattern
from kiln.transformers._selections import Selection, mask_of_counts, refuse_documents

_attend: Callable[..., Any] = attention


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | BlockMask | None,
    **given: Any,
) -> tuple[Tensor, None]:
    """Takes (B, heads, tokens, width), and returns (B, tokens, heads, width)."""
    if attention_mask is None and (counts := given.get("token_counts")) is not None:
        refuse_documents(given, counts, query.shape[2], key.shape[2])
        attention_mask = mask_of_counts(counts, query.shape[2], key.shape[2])
    options = translate(given, has_mask=isinstance(attention_mask, Tensor))
    q, k, v = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    if not q.dtype == k.dtype == v.dtype:  # Layers kept in float32, as in PEFT, widen q and k.
        q, k = q.to(v.dtype), k.to(v.dtype)
    if q.shape[0] != k.shape[0]:  # Some models have one set of learned queries for a whole batch.
        q = q.expand(k.shape[0], -1, -1, -1)
    rows = q.shape[:-1]

    if isinstance(attention_mask, Tensor) and (selection := Selection.of(module, given)):
        # The gradients of gathered keys would differ from run to run.
        trains = torch.is_grad_enabled() and any(x.requires_grad for x in (q, k, v))
        if not trains and "dropout" not in options and selection.pays_to_gather(q, k):
            options |= selection.options()
        else:
            attention_mask = selection.narrow(attention_mask, q.shape[2], k.shape[1])

    if given.get("write_index") is None and given.get("block_table") is None:
        options |= _visibility(module, attention_mask, q, k, given, options.get("bias"))
    elif attention_mask is not None or "bias" in options:
        raise ValueError(
            "generate_batch: Kiln takes no model that makes its own attention_mask or "
            "position_bias there; use generate"
        )
    elif given.get("block_table") is None:
        options |= _flags(module, given, given.get("sliding_window") or window_of(module))
        options |= Packing.of(given).layout()
    else:
        options |= _flags(module, given, given.get("sliding_window"))
        options |= _append_to_pages(key, value, given)
        q, k, v = q.transpose(0, 1), given["k_cache"], given["v_cache"]
    if "cu_seqlens_q" in options:
        q, k, v = (x.flatten(0, 1) for x in (q, k, v))

    if (sinks := given.get("sinks")) is None:
        out = _attend(q, k, v, **options)
        return out if out.shape[:-1] == rows else out.view(*rows, v.shape[-1]), None
    # A sink for each query takes its share of that query's weights, and so scales its output.
    out, lse = _attend(q, k, v, return_lse=True, **options)
    share = (lse.transpose(-1, -2).reshape(*rows, 1) - sinks.transpose(1, 2)).sigmoid()
    return (out.view(*rows, v.shape[-1]) * share).to(out.dtype), None


def _visibility(
    module: torch.nn.Module,
    attention_mask: Tensor | BlockMask | None,
    q: Tensor,
    k: Tensor,
    given: dict[str, Any],
    bias: Tensor | None,
) -> dict[str, Any]:
    """The options that say which keys each query sees. A mask overrules the layer's flags."""
    batch, queries, _, _ = q.shape
    shape = batch, 1, queries, k.shape[1]
    mask = resolve(attention_mask, shape) if isinstance(attention_mask, Mask) else attention_mask
    has_positions = isinstance(attention_mask, Mask) and attention_mask.pattern.may_be_packed
    packing = Packing.of(given, has_positions, may_flatten=bias is None)
    if isinstance(mask, Pattern):
        return mask.options(q.device, packing)

    options: dict[str, Any] = {}
    if (documents := packing.documents(shape)) is not None:
        if attention_mask is None and packing.may_flatten:
            return _flags(module, given, given.get("sliding_window")) | packing.layout()
        options = {"mask_mod": documents.mask_mod, "top_left": True}
    if attention_mask is None and queries > 1:  # As in transformers' call of PyTorch's attention.
        return options | _flags(module, given, None) | {"top_left": True}
    if mask is None:
        return options
    if isinstance(mask, BlockMask):
        return options | {"block_mask": mask}
    if (written := mask[..., : shape[3]]).dtype == torch.bool:
        return options | {"mask": written}
    return options | {"bias": written if bias is None else written + bias}


def _flags(
    module: torch.nn.Module, given: dict[str, Any], window: int | tuple[int, int] | None
) -> dict[str, Any]:
    causal = given.get("is_causal")
    options: dict[str, Any] = {"causal": is_causal(module) if causal is None else bool(causal)}
    if window is not None:
        options["window"] = (window - 1, window - 1) if isinstance(window, int) else window
    return options


def _append_to_pages(key: Tensor, value: Tensor, given: dict[str, Any]) -> dict[str, Any]:
    """Continuous batching decodes one token of each request, and leaves the pages to us."""
    cached_key, cached_value = given.get("states_to_cache", (key, value))
    if cached_key is not key or cached_value is not value:
        raise ValueError(
            "block_table: this model changes its keys or values after it caches them; "
            "give ContinuousBatchingConfig max_blocks_per_request=0"
        )
    k, v = (x.permute(2, 0, 1, 3).to(value.dtype) for x in (key, value))
    table, lengths = given["block_table"], given["cu_seq_lens_k"].int().diff()[: len(k)]
    append(k, v, given["k_cache"], given["v_cache"], lengths[:, None] - 1, block_table=table)
    return {"block_table": table, "seqused_k": lengths}
