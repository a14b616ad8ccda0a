"""Between padded batches, (batch, seqlen, ...), and packed tokens. All of it is differentiable."""

import torch
from torch import Tensor


def index_first_axis(input: Tensor, indices: Tensor) -> Tensor:
    return input.index_select(0, indices)


def index_put_first_axis(values: Tensor, indices: Tensor, first_axis_dim: int) -> Tensor:
    """Zeros, but for `values` at `indices`."""
    return values.new_zeros(first_axis_dim, *values.shape[1:]).index_put_((indices,), values)


def unpad_input(
    hidden_states: Tensor, attention_mask: Tensor, unused_mask: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, int, Tensor]:
    """(tokens, their flat indices, cu_seqlens, max_seqlen, seqused).

    Both masks are (batch, seqlen) and select tokens, but only the first counts towards seqused.
    """
    used = attention_mask != 0
    selected = used if unused_mask is None else used | (unused_mask != 0)
    return *_pack(hidden_states, selected, selected.sum(1)), used.sum(1, dtype=torch.int32)


def unpad_input_for_concatenated_sequences(
    hidden_states: Tensor, attention_mask_in_length: Tensor
) -> tuple[Tensor, Tensor, Tensor, int]:
    """As `unpad_input`, less seqused. Each row lists the lengths of its sequences, then zeros."""
    lengths = attention_mask_in_length
    selected = torch.arange(lengths.shape[1], device=lengths.device) < lengths.sum(1, keepdim=True)
    return _pack(hidden_states, selected, lengths[lengths != 0])


def pad_input(hidden_states: Tensor, indices: Tensor, batch: int, seqlen: int) -> Tensor:
    """Undoes `unpad_input`, with zeros for padding."""
    padded = index_put_first_axis(hidden_states, indices, batch * seqlen)
    return padded.view(batch, seqlen, *padded.shape[1:])


def _pack(padded: Tensor, selected: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor, Tensor, int]:
    if padded.shape[:2] != selected.shape:
        found, masked = tuple(padded.shape), tuple(selected.shape)
        raise ValueError(f"hidden_states is {found}, but its mask is {masked}")
    indices = selected.flatten().nonzero().flatten()
    lengths = torch.nn.functional.pad(lengths, (1, 0))
    offsets = lengths.cumsum(0, dtype=torch.int32)
    return index_first_axis(padded.flatten(0, 1), indices), indices, offsets, int(lengths.max())
