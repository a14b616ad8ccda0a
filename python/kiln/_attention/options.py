"""Attention's keywords, for type checkers and for readers.

runtime/Attention/Declarations.h declares them, and python/Request.cpp reads them.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, TypedDict

import torch
from torch import Tensor

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask


class Options(TypedDict, total=False):
    """The keywords of `attention` and `attention_backward`. None leaves an option off.

    docs/reference.md says where each is explained. Offsets and page ids are int32 tensors, and
    lengths are int32 or int64.
    """

    scale: float | None
    """By default, head size ** -0.5."""
    causal: bool | Tensor | None
    """Hides the keys whose position is past the query's. A tensor is `causal_sequences`."""
    causal_sequences: Tensor | None
    """Bool (B): which sequences are causal."""
    window: tuple[int | None, int | None] | None
    """How far a query sees to its left and to its right. None or -1 leaves a side unbounded."""
    leading_keys: int | None
    """Positions below this are not hidden by the window's left side."""
    chunk: int | None
    """A query sees only the keys in its own chunk of so many positions."""
    top_left: bool | None
    """Aligns the first query and key, in place of the last.

    A mod that reads the query's position needs it, True or False, if the lengths differ.
    """
    query_offset: int | None
    """Added to the position of each query."""
    key_offset: int | None
    mask: Tensor | None
    """Bool, True where visible. Broadcasts to (B, H, Sq, keys), or if packed to (H, T, keys).

    With `mask_offsets` it is flat.
    """
    mask_bits: Tensor | None
    """Uint8, with the first key in the lowest bit: as `mask`, or flat with `mask_offsets`."""
    mask_offsets: Tensor | None
    """(B + 1): the byte at which each sequence's part of a flat mask starts."""
    tree_mask: Tensor | None
    """Bool (B, n, n) or (n, n): which of a sequence's last Sq keys each of its queries sees."""
    key_indices: Tensor | None
    """(B, Sq, Hk, n) or (T, Hk, n): the only keys that each query sees. -1 is none."""
    key_indices_block: int | None
    """Each of those stands for so many successive keys."""

    softcap: float | None
    """Each scaled score x becomes softcap * tanh(x / softcap)."""
    alibi_slopes: Tensor | None
    """(H) or (B, H). Subtracts the slope times the distance between positions."""
    bias: Tensor | None
    """Added to the scores. Broadcasts as `mask` does."""
    sinks: Tensor | None
    """(H). Each adds exp(sink) to its head's denominators."""
    dropout: float | None
    """The share of weights that are dropped."""
    dropout_seed: Tensor | int | None
    """By default `attention` takes one from `draw_seed`."""

    score_mod: Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor] | None
    """(score, b, h, query, key) -> score, after the options above. See docs/variants.md."""
    mask_mod: Callable[[Tensor, Tensor, Tensor, Tensor], Tensor] | None
    """(b, h, query, key) -> whether the key is visible."""
    block_mask: "BlockMask | bool | None"
    """FlexAttention's, or whether to build one from `mask_mod`: by default, if it gathers."""

    cu_seqlens_q: Tensor | None
    """(B + 1): where each sequence starts in a packed q, which is (T, H, D)."""
    cu_seqlens_k: Tensor | None
    seqused_q: Tensor | None
    """(B): how many of each sequence's tokens are in use."""
    seqused_k: Tensor | None
    min_seqlen_q: int | None
    """Sequences with no more queries than this are skipped."""
    block_table: Tensor | None
    """(B, most pages): page ids, for k and v of (pages, page size, Hk, D)."""
    page_indptr: Tensor | None
    """(B + 1): each sequence's stretch of `page_indices`, in place of a `block_table`."""
    page_indices: Tensor | None
    last_page_len: Tensor | None
    """(B): how much of each sequence's last page is in use."""
    kv_layout: Literal["NHD", "HND"] | None
    """With "HND", heads come before tokens in k and v."""

    precision: Literal["fp8"] | None
    """Multiplies wider inputs in fp8: q and k are rotated, and all three are scaled by block.

    If k and v are e4m3 already, it rounds only q, with a scale for each row."""
    q_descale: Tensor | None
    """For float8_e4m3fn inputs, what q is to be multiplied by. It broadcasts to (B, H or Hk)."""
    k_descale: Tensor | None
    v_descale: Tensor | None
    descale_block: int | tuple[int, int, int] | None
    """So many tokens of q, k and v share a descale, which is then as `kiln.quantize` gives it."""
    token_descales: bool | None
    """`k_descale` and `v_descale` are as k without its last axis."""
    wide_keys: bool | None
    """With `qv`: k has q's dtype, beside a v in fp8. A call's tensors say so by themselves."""
    latent_descales: bool | None
    """With `wide_keys`: `v_descale` is as v, with one factor for each 128 columns."""
    kv_dtype: torch.dtype | None
    """The kind of fp8 in a k and v of uint8."""
    out_dtype: torch.dtype | None
    """Either kind of fp8, or from fp8 any float. By default that of `out`, of q, or bfloat16."""
    out_scale: Tensor | None
    """From or to fp8: one number, which multiplies the result before it is rounded."""

    qv: Tensor | None
    """As the result, in q's dtype. Adds qv @ v.T to q @ k.T, as MLA does."""
    cache_batch_idx: Tensor | None
    """(B): each sequence's row of k and v, or of `block_table`."""
    cache_leftpad: Tensor | None
    """(B): how many tokens of that row come before its keys."""
    cp_world_size: int | None
    """So many devices are dealt each sequence's keys in turn. Needs `causal`."""
    cp_rank: int | None
    cp_seqused_k: Tensor | None
    """(B): each sequence's keys on all those devices together."""
    split: bool | None
    """Whether long keys are shared out in pieces. By default, for few queries on a KV cache."""
    split_keys: int | None
    """The fewest keys in a piece. Implies `split`."""
    share_prefixes: bool | None
    """Whether decode looks for sequences that start with the same pages. By default, if large."""
    step: Tensor | None
    """What `plan_step` found for these lengths and pages."""
    batch_invariant: bool | None
    """Makes a sequence's bits independent of its batch and its pages."""
    max_seqlen_q: int | None
    """A hint at the longest of the packed queries, which only affects speed and rounding."""

    pack_gqa: bool | None
    """Whether heads that share their keys share a tile. By default, if that fills tiles better."""
    deterministic: bool | None
    """Makes the gradient of a broadcast bias repeat bit for bit, as all other results do.

    `torch.use_deterministic_algorithms` turns it on too.
    """
