"""aten's flash operators, under their own names for the arguments."""

from typing import Any

import torch
from torch import Tensor

from kiln._attention.backward import attention_backward
from kiln._attention.call import attention
from kiln.compat._arguments import lengths_between, splitting


def _options(
    cum_seq_q: Tensor | None,
    cum_seq_k: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    rng_state: Tensor,
    *,
    scale: float | None = None,
    window_size_left: int | None = None,
    window_size_right: int | None = None,
) -> dict[str, Any]:
    options = {"cu_seqlens_q": cum_seq_q, "cu_seqlens_k": cum_seq_k, "causal": is_causal}
    seeded = {"dropout": dropout_p, "dropout_seed": rng_state.view(torch.int64)}
    return options | seeded | {"scale": scale, "window": (window_size_left, window_size_right)}


def _forward(query: Tensor, *arguments: Any, **named: Any) -> tuple[Tensor, ...]:
    out = torch.empty_like(query)
    lse, rng_state = _forward_into(out, query, *arguments, **named)
    return out, lse, rng_state, rng_state.new_empty(()), query.new_empty(0)


def _forward_in_place(*arguments: Any, **named: Any) -> Tensor:
    return _forward_into(*arguments, **named)[0]


def _forward_into(
    out: Tensor,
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
    *,
    seqused_k: Tensor | None = None,
    alibi_slopes: Tensor | None = None,
    block_table: Tensor | None = None,
    num_splits: int | None = None,
    **shared: Any,
) -> tuple[Tensor, Tensor]:
    """Returns the lse and the rng_state."""
    if return_debug_mask:
        raise ValueError("return_debug_mask: Kiln has none; see kiln.dropout_mask")
    own = {"seqused_k": seqused_k, "alibi_slopes": alibi_slopes, "block_table": block_table}
    if torch.is_grad_enabled() and torch._C._any_requires_grad(query, key, value):
        for name in (name for name, x in own.items() if x is not None):
            raise ValueError(f"{name}: PyTorch does not pass it to backward; use kiln.attention")
    if block_table is not None and cum_seq_k is not None:  # It then gives only the lengths.
        if seqused_k is None:
            own["seqused_k"] = lengths_between("cum_seq_k", cum_seq_k)
        cum_seq_k = None

    seed = query.new_empty(2, dtype=torch.int64)
    rng_state = (seed.random_() if dropout_p else seed).view(torch.uint64)
    options = _options(cum_seq_q, cum_seq_k, dropout_p, is_causal, rng_state, **shared)
    options |= own | splitting(num_splits or 0)
    with torch.no_grad():
        _, lse = attention(query, key, value, return_lse=True, out=out, **options)
    return lse, rng_state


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
    *,
    grad_logsumexp: Tensor | None = None,
    **shared: Any,
) -> tuple[Any, ...]:
    options = _options(cum_seq_q, cum_seq_k, dropout_p, is_causal, rng_state, **shared)
    options["lse_gradient"] = grad_logsumexp
    return attention_backward(grad_out, query, key, value, out, logsumexp, **options)[:3]


def _swapped(q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    return q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)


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


class Overrides:
    def __init__(self, dispatch_key: str = "CUDA") -> None:
        self._library = torch.library.Library("aten", "IMPL")
        for name, kernel in (
            ("_flash_attention_forward", _forward),
            ("_flash_attention_forward_no_dropout_inplace", _forward_in_place),
            ("_flash_attention_backward", _backward),
            ("_scaled_dot_product_flash_attention", _forward_by_head),
            ("_scaled_dot_product_flash_attention_backward", _backward_by_head),
        ):
            self._library.impl(name, kernel, dispatch_key)

    def remove(self) -> None:
        self._library._destroy()
