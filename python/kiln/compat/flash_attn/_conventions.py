"""FlashAttention 2's lse and S_dmask, from and to Kiln's results."""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

import kiln


def lse_from_kiln(lse: Tensor, k: Tensor, longest_keys: int, options: kiln.Options) -> Tensor:
    shifted = lse + _alibi_shift(lse, k, longest_keys, options)
    return shifted.masked_fill_(lse == -math.inf, math.inf)


def lse_to_kiln(lse: Tensor, k: Tensor, longest_keys: int, options: kiln.Options) -> Tensor:
    shifted = lse - _alibi_shift(lse, k, longest_keys, options)
    return shifted.masked_fill_(lse == math.inf, -math.inf)


def _alibi_shift(lse: Tensor, k: Tensor, longest_keys: int, options: kiln.Options) -> Tensor | int:
    """Under a causal mask alone, ALiBi there is slope * key: slope * query more than Kiln's."""
    slopes, (left, _) = options.get("alibi_slopes"), options.get("window") or (None, None)
    if slopes is None or not options["causal"] or (left is not None and left < longest_keys):
        return 0
    slopes = slopes.detach().float()
    tokens = torch.arange(lse.shape[-1], dtype=torch.int32, device=lse.device)
    offsets = options.get("cu_seqlens_q")
    if offsets is None:
        return slopes[..., None] * (tokens + _dense_keys(k, options) - len(tokens))

    keys, key_offsets = options.get("seqused_k"), options.get("cu_seqlens_k")
    if keys is None:
        assert key_offsets is not None
        keys = key_offsets.diff()
    if len(keys) == 0:
        return 0
    batches = torch.searchsorted(offsets[1:-1].contiguous(), tokens, right=True)
    positions = tokens + (keys - offsets[1:])[batches]
    return slopes.expand(len(keys), -1)[batches].T * positions


def _dense_keys(k: Tensor, options: kiln.Options) -> Tensor | int:
    used, table, padding = map(options.get, ("seqused_k", "block_table", "cache_leftpad"))
    keys: Tensor | int = k.shape[1] * (table.shape[1] if isinstance(table, Tensor) else 1)
    keys = used[:, None, None] if isinstance(used, Tensor) else keys
    return keys - padding[:, None, None] if isinstance(padding, Tensor) else keys


def block_width(head_dim: int, is_dropout: bool) -> int:
    """How many keys share one running maximum in FlashAttention 2 on a Hopper GPU."""
    if head_dim <= (32 if is_dropout else 64):
        return 128
    return 32 if is_dropout and 96 < head_dim <= 128 else 64


def s_dmask(
    inputs: tuple[Tensor, Tensor, Tensor],
    out: Tensor,
    lse: Tensor,
    longest: tuple[int, int],
    options: kiln.Options,
) -> Tensor:
    """exp(score - running maximum), negated where dropped, and padded to multiples of 128."""
    q, offsets, seed = inputs[0], options.get("cu_seqlens_q"), options["dropout_seed"]
    assert seed is not None
    rows, columns = (length + -length % 128 for length in longest)
    keys = longest[1]

    # The softmax's weights are the gradient of the lse with respect to a bias.
    with_bias = options | {"bias": lse.new_zeros(*lse.shape, keys)}
    weights = kiln.attention_backward(
        torch.zeros_like(out),
        *inputs,
        out,
        lse,
        lse_gradient=torch.ones_like(lse),
        wanted=["bias"],
        **with_bias,
    ).bias
    assert weights is not None

    blocks = pad(weights, (0, columns - keys)).unflatten(-1, (-1, block_width(q.shape[-1], True)))
    running = blocks.amax(-1, keepdim=True).flip(-2).cummax(-2).values.flip(-2)
    sizes = torch.where(running > 0, blocks / running, 0).flatten(-2).to(q.dtype)
    kept = kiln.dropout_mask(q, columns, options["dropout"] or 0.0, seed, cu_seqlens_q=offsets)
    signed = torch.where(kept, sizes, -sizes)
    if offsets is None:
        return pad(signed, (0, 0, 0, rows - longest[0]))

    tokens = offsets[:-1, None] + torch.arange(rows, device=q.device)
    tokens = torch.where(tokens < offsets[1:, None], tokens.clamp(0, len(q)), len(q))
    return pad(signed, (0, 0, 0, 1))[:, tokens].transpose(0, 1).contiguous()
