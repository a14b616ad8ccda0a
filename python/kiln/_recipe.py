"""All that a plan of attention depends on, and the same as the C API's options."""

from typing import Any, NamedTuple, TypeAlias

from kiln._native import BLOCK_MASKS, LAYOUTS, MASK_KINDS, SPLITS
from kiln._tensors import DTYPE_CODES

# A plain tuple, since each call makes and hashes one. `plan_fields` names its items.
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


def plan_fields(recipe: Recipe, tiling: Tiling, has_statistics: bool) -> dict[str, Any]:
    device, dtype, kv_dtype, head_dim, value_dim, page_size, bias_dtype = recipe[:7]
    strided, offsets, given, items = recipe[7:]
    settings = dict(items)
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
        "has_score_shift": "score_shift" in given,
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
