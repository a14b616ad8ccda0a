"""Plans, remembered by all that they depend on."""

import warnings
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any, NamedTuple, TypeAlias

import torch

from kiln import _native
from kiln._native import BLOCK_MASKS, LAYOUTS, MASK_KINDS, SPLITS
from kiln._nvrtc import configure_nvrtc
from kiln._tensors import DTYPE_CODES

# A plain tuple, since each call makes and hashes one. `_fields` names its items.
Recipe: TypeAlias = tuple[
    int, int, int, int, int, int, int, bool, bool, tuple[str, ...], tuple[tuple[str, Any], ...]
]


class Tiling(NamedTuple):
    """The options of a C plan that change only its speed and rounding."""

    fold_heads: bool = False
    few_rows: bool = False
    splits: int = SPLITS["none"]
    split_keys: int = 0
    block_mask: int = BLOCK_MASKS["none"]


# Options of a C plan that here come from a tensor, and how to speak of them.
_ORIGINS = {
    "dtype": "q's dtype",
    "kv_dtype": "k's dtype",
    "splits": "split",
    "head_dim": "q's head_dim",
    "value_dim": "v's value_dim",
    "page_size": "k's page_size",
    "bias_dtype": "bias's dtype",
    "descale_blocks": "descale_block",
}

# Bounded because numbers such as the scale are part of a plan. Making one again compiles nothing.
REMEMBERED = 256

runs: dict[Hashable, Any] = {}  # Those that `_repeat` knows, which hold plans too.


@lru_cache(maxsize=REMEMBERED)
def forward_plan(recipe: Recipe, tiling: Tiling, has_statistics: bool) -> _native.Plan:
    with planning():
        return _native.Plan(_fields(recipe, tiling, has_statistics))


@lru_cache(maxsize=REMEMBERED)
def backward_plan(
    recipe: Recipe, gradients: int, deterministic: bool, incoming: tuple[int, int], block_mask: int
) -> _native.BackwardPlan:
    """`incoming` is the dtype and the block of an out_gradient in fp8, or zeros."""
    with planning():
        return _native.BackwardPlan(
            _fields(recipe, Tiling(block_mask=block_mask), False),
            gradients,
            deterministic,
            *incoming,
        )


@lru_cache(maxsize=REMEMBERED)
def quantize_plan(device: int, **fields: Any) -> _native.QuantizePlan:
    with planning({"dtype": "x's dtype", "head_dim": "x's head_dim", "block": "per"}):
        return _native.QuantizePlan(device, fields)


@lru_cache(maxsize=REMEMBERED)
def training_plan(device: int, **fields: Any) -> _native.TrainingPlan:
    with planning({"head_dim": "qkv's head_dim"}):
        return _native.TrainingPlan(device, fields)


@lru_cache(maxsize=REMEMBERED)
def dropout_plan(device: int, packed: bool, dropout: float) -> _native.DropoutPlan:
    with planning():
        return _native.DropoutPlan(device, LAYOUTS["packed" if packed else "dense"], dropout)


@lru_cache(maxsize=REMEMBERED)
def append_plan(device: int, **fields: Any) -> _native.AppendPlan:
    origins = {"dtype": "k's dtype", "cache_dtype": "k_cache's dtype", "angle_dtype": "cos's dtype"}
    with planning(origins):
        return _native.AppendPlan(device, fields)


@lru_cache(maxsize=REMEMBERED)
def merge_plan(device: int, **fields: Any) -> _native.MergePlan:
    with planning({"dtype": "outs' dtype"}):
        return _native.MergePlan(device, fields)


def forget() -> None:
    """The next call of attention plans anew."""
    runs.clear()
    for plans in (forward_plan, backward_plan, training_plan):
        plans.cache_clear()


@contextmanager
def planning(origins: Mapping[str, str] = _ORIGINS) -> Iterator[None]:
    """A capture takes only kernels that are loaded, so that it never waits for the compiler."""
    configure_nvrtc()
    captures = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    was_frozen = _native.freeze_planning(captures)
    try:
        yield
    except _native.ColdError:
        if captures:
            raise _native.ColdError(
                "this call's kernel is not loaded yet, and a CUDA graph is being captured; "
                "make the same call once before the capture"
            ) from None
        raise
    except ValueError as error:
        option, _, problem = str(error).partition(":")
        if option in origins:
            raise ValueError(f"{origins[option]}:{problem}") from None
        raise
    finally:
        _native.freeze_planning(was_frozen)


def _fields(recipe: Recipe, tiling: Tiling, has_statistics: bool) -> dict[str, Any]:
    device, dtype, kv_dtype, head_dim, value_dim, page_size, bias_dtype = recipe[:7]
    strided, offsets, given, items = recipe[7:]
    settings = dict(items)
    if device >= 0 and dtype == _native.DTYPES["f32"]:
        _warn_of_rounding()
    left, right = settings.get("window", (-1, -1))
    blocks = settings.get("descale_block", (0, 0, 0))
    announced = "seqused_q", "seqused_k", "last_page_len", "alibi_slopes", "sinks", "remainder"
    for_serving = "qv", "cache_batch_idx", "cache_leftpad"
    return {
        "device": device,
        "dtype": dtype,
        "kv_dtype": kv_dtype,
        "head_dim": head_dim,
        "value_dim": value_dim,
        "query_layout": LAYOUTS["packed" if "cu_seqlens_q" in given else "dense"],
        "key_layout": LAYOUTS[key_layout(given)],
        "page_size": page_size,
        "strided": strided,
        **tiling._asdict(),
        **{name: settings.get(name) for name in ("scale", "score_mod", "mask_mod")},
        "left": left,
        "right": right,
        **{name: settings.get(name, False) for name in ("causal", "top_left", "mods_gather")},
        **{name: settings.get(name, 0) for name in ("leading_keys", "chunk", "min_seqlen_q")},
        **{name: settings.get(name, 0.0) for name in ("softcap", "dropout")},
        "mask_kind": MASK_KINDS[_mask_kind(given)],
        "bias_dtype": bias_dtype,
        **{f"has_{name}": name in given for name in announced + for_serving},
        **{name: settings.get(name, 0) for name in ("cp_world_size", "cp_rank")},
        "has_offsets": offsets,
        "has_statistics": has_statistics,
        "accepts_rounding": True,
        "out_dtype": DTYPE_CODES[settings["out_dtype"]] if "out_dtype" in settings else 0,
        "has_out_scale": "out_scale" in given,
        **{f"descale_blocks.{name}": size for name, size in zip("qkv", blocks, strict=True)},
    }


def key_layout(given: tuple[str, ...]) -> str:
    _needs(given, "page_indptr", "page_indices")
    _needs(given, "page_indices", "page_indptr")
    layouts = {"cu_seqlens_k": "packed", "block_table": "block table", "page_indptr": "page list"}
    return _one_of(given, layouts) or "dense"


def _mask_kind(given: tuple[str, ...]) -> str:
    _needs(given, "mask_offsets", "mask_bits")
    bits = "flat bits" if "mask_offsets" in given else "bits"
    return _one_of(given, {"mask": "bool", "mask_bits": bits}) or "none"


def _needs(given: tuple[str, ...], name: str, other: str) -> None:
    if name in given and other not in given:
        raise ValueError(f"{name} needs {other}")


def _one_of(given: tuple[str, ...], choices: dict[str, str]) -> str | None:
    chosen = [name for name in choices if name in given]
    if len(chosen) > 1:
        raise ValueError(f"{' and '.join(chosen)} exclude each other")
    return choices[chosen[0]] if chosen else None


@cache
def _warn_of_rounding() -> None:
    warnings.warn(
        "on a GPU, attention rounds float32 to bfloat16 before it multiplies", stacklevel=1
    )
