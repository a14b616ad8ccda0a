"""Attention's keywords, and the Python types that each takes. The C API checks their values."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any, Literal, TypedDict

import torch
from torch import Tensor

from kiln._tensors import DTYPE_CODES, expect_tensor

if TYPE_CHECKING:
    from torch.nn.attention.flex_attention import BlockMask

LISTS_BY_QUERY = "kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices"
LISTS_BY_KEY = "q_num_blocks", "q_indices", "full_q_num_blocks", "full_q_indices"

_LARGEST = 2**31 - 1


class Options(TypedDict, total=False):
    """The keywords of `attention` and `attention_backward`. None leaves an option off.

    docs/attention.md says exactly what each means. Indices and lengths are int32 tensors.
    """

    scale: float | None
    """By default, head size ** -0.5."""
    causal: bool | None
    """Hides the keys whose position is past the query's."""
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
    """Bool, True where visible. Broadcasts to (B, H, Sq, keys), or if packed to (H, T, keys)."""
    mask_bits: Tensor | None
    """Uint8, with the first key in the lowest bit: as `mask`, or flat with `mask_offsets`."""
    mask_offsets: Tensor | None
    """(B + 1): the byte at which each sequence's bits start."""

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
    """Multiplies wider inputs in fp8: q and k are rotated, and all three are scaled by block."""
    q_descale: Tensor | None
    """For float8_e4m3fn inputs, what q is to be multiplied by. It broadcasts to (B, H)."""
    k_descale: Tensor | None
    v_descale: Tensor | None
    descale_block: int | tuple[int, int, int] | None
    """So many tokens of q, k and v share a descale, which is then as `kiln.quantize` gives it."""
    out_dtype: torch.dtype | None
    """For fp8. By default that of `out`, or of q under `precision`, or else bfloat16."""
    out_scale: Tensor | None
    """For fp8: one number, which multiplies the result before it is rounded."""

    qv: Tensor | None
    """As the result, in q's dtype. Adds qv @ v.T to q @ k.T, as MLA does."""
    cache_batch_idx: Tensor | None
    """(B): each sequence's row of a dense k and v."""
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


def _flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise TypeError(f"{name} must be a bool, not {type(value).__name__}")
    return value


def real(name: str, value: object) -> float:
    if not isinstance(value, (float, Real)):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    return float(value)


def integer(name: str, value: object) -> int:
    if not isinstance(value, (int, Integral)):
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    return int(value)


def _offset(name: str, value: object) -> int:
    if abs(offset := integer(name, value)) > _LARGEST:
        raise ValueError(f"{name} is {offset}, which does not fit 32 bits")
    return offset


def _length(name: str, value: object) -> int:
    """No sequence is longer than the largest, so any greater length means the same."""
    return _offset(name, min(integer(name, value), _LARGEST))


def _window(name: str, value: object) -> tuple[int, ...]:
    if not isinstance(value, (tuple, list)) or len(value) != 2:
        raise TypeError(f"{name} must be a pair (left, right), not {value!r}")
    return tuple(-1 if side is None else _length(name, side) for side in value)


def _kv_layout(name: str, value: object) -> str:
    if value not in ("NHD", "HND"):
        raise ValueError(f'{name} must be "NHD" or "HND", not {value!r}')
    return str(value)


def _precision(name: str, value: object) -> str:
    if value != "fp8":
        raise ValueError(f'{name} must be "fp8" or None, not {value!r}')
    return "fp8"


def _blocks(name: str, value: object) -> tuple[int, ...]:
    sizes = value if isinstance(value, (tuple, list)) else (value,) * 3
    if len(sizes) != 3:
        raise TypeError(f"{name} must be an integer, or one each for q, k and v, not {value!r}")
    return tuple(_length(name, size) for size in sizes)


def float_dtype(name: str, value: object) -> torch.dtype:
    if not isinstance(value, torch.dtype):
        raise TypeError(f"{name} must be a torch.dtype, not {type(value).__name__}")
    if value not in DTYPE_CODES or not value.is_floating_point:
        raise ValueError(f"{name} is {value}, which is no float that Kiln supports")
    return value


def factors(name: str, value: object) -> Tensor:
    tensor = expect_tensor(name, value)
    return tensor.float() if tensor.is_floating_point() else tensor


def indices(name: str, value: object) -> Tensor:
    tensor = expect_tensor(name, value)
    return tensor if tensor.dim() == 0 or tensor.stride(-1) == 1 else tensor.contiguous()


def _bits(name: str, value: object) -> Tensor:
    tensor = expect_tensor(name, value)
    tensor = indices(name, tensor) if tensor.dim() == 1 else tensor
    return tensor.view(torch.int8) if tensor.dtype == torch.uint8 else tensor


def _floats(name: str, value: object) -> Tensor:
    return factors(name, indices(name, value))


def seed(name: str, value: object) -> Tensor | int:
    """Any 64 bits, signed or not."""
    if isinstance(value, Tensor):
        return value
    if not -(2**63) <= (number := integer(name, value)) < 2**64:
        raise ValueError(f"{name} is {number}, which does not fit 64 bits")
    return number - 2**64 if number >= 2**63 else number


def as_it_is(name: str, value: object) -> object:
    """For what tracing a mod or quantising has made."""
    return value


# For each keyword, what refuses a value of the wrong type, or gives it in the C API's form.
CONVERTERS: dict[str, Callable[[str, object], Any]] = {
    **dict.fromkeys(["causal", "top_left", "pack_gqa", "deterministic"], _flag),
    **dict.fromkeys(["split", "batch_invariant", "block_mask"], _flag),
    **dict.fromkeys(["score_mod", "mask_mod", "mods_gather", "mask_axes"], as_it_is),
    **dict.fromkeys(["key_centres", "score_shift", "lse_shift"], as_it_is),
    **dict.fromkeys(LISTS_BY_QUERY + LISTS_BY_KEY, expect_tensor),
    **dict.fromkeys(["split_keys", "max_seqlen_q", "cp_world_size", "cp_rank"], _length),
    **dict.fromkeys(["cache_batch_idx", "cache_leftpad", "cp_seqused_k"], indices),
    **dict.fromkeys(["scale", "softcap", "dropout"], real),
    **dict.fromkeys(["query_offset", "key_offset"], _offset),
    **dict.fromkeys(["leading_keys", "chunk", "min_seqlen_q"], _length),
    **dict.fromkeys(["cu_seqlens_q", "cu_seqlens_k", "seqused_q", "seqused_k"], indices),
    **dict.fromkeys(["block_table", "page_indptr", "page_indices", "last_page_len"], indices),
    **dict.fromkeys(["mask", "bias", "qv"], expect_tensor),
    **dict.fromkeys(["alibi_slopes", "sinks"], _floats),
    **dict.fromkeys(["q_descale", "k_descale", "v_descale", "out_scale"], factors),
    "precision": _precision,
    "descale_block": _blocks,
    "out_dtype": float_dtype,
    "mask_bits": _bits,
    "mask_offsets": indices,
    "window": _window,
    "kv_layout": _kv_layout,
    "dropout_seed": seed,
}
