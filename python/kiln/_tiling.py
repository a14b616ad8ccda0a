"""Which form of the forward kernel suits a call, as far as its shapes tell."""

from kiln._native import SPLITS
from kiln._problem import Problem
from kiln._recipe import Tiling

_TILE_ROWS = 128
_FEW_ROWS = 64
_MANY_TOKENS = 2 * _TILE_ROWS
# Dense keys up to this length are not split unasked, so that most programs compile two kernels.
_LONG_KEYS = 4096
_PAGES = frozenset(["block_table", "page_indptr"])
_OF_CACHES = _PAGES | {"seqused_k", "cache_batch_idx", "cache_leftpad", "qv"}


def choose_tiling(problem: Problem, stats: bool, block_mask: int) -> Tiling:
    described, setting = problem.described, problem.settings.get
    shape, key_shape = described["q"][3], described["k"][3]
    is_packed, heads, kv_heads = len(shape) == 3, shape[-2], key_shape[-2]
    tokens = -(-shape[0] // max(problem.sequences(), 1)) if is_packed else shape[1]

    split, least = setting("split"), setting("split_keys", 0)
    if block_mask:  # The plan refuses what was asked for and cannot go with it.
        splits = SPLITS["balanced" if split or setting("batch_invariant") else "none"]
        return Tiling(setting("pack_gqa", False), False, splits, least, block_mask)
    if split is None:
        may_mix = is_packed and not _PAGES.isdisjoint(described)
        decodes = tokens < _MANY_TOKENS and not _OF_CACHES.isdisjoint(described)
        is_long = len(key_shape) == 4 and key_shape[1] > _LONG_KEYS
        pays = may_mix or decodes or (is_long and tokens < _MANY_TOKENS)
        split = least != 0 or (pays and not stats)
    elif not split and setting("batch_invariant"):
        return Tiling(setting("pack_gqa", heads > kv_heads), few_rows=True, split_keys=least)
    if setting("batch_invariant"):
        return Tiling(setting("pack_gqa", heads > kv_heads), True, SPLITS["invariant"], least)
    if not split:
        # One long sequence among short ones would be most of the work, and is slower folded.
        are_short = is_packed and setting("max_seqlen_q", _MANY_TOKENS) < _MANY_TOKENS
        pays = folding_pays(tokens, heads, kv_heads, is_mean=are_short)
        return Tiling(setting("pack_gqa", pays), split_keys=least)

    fold = setting("pack_gqa", heads > kv_heads)
    longest = setting("max_seqlen_q", 2 * tokens - 1) if is_packed else tokens
    few = longest * (heads // max(kv_heads, 1) if fold else 1) <= _FEW_ROWS
    return Tiling(fold, few, SPLITS["balanced"], least)


def folding_pays(tokens: int, heads: int, kv_heads: int, is_mean: bool) -> bool:
    """Whether tiles would be much fuller if the heads of a group shared them."""
    if tokens >= _MANY_TOKENS or kv_heads in (0, heads):
        return False

    def tiles(rows: int) -> float:
        """Among sequences of all lengths, the last tile is half empty."""
        return max(rows / _TILE_ROWS + 0.5, 1) if is_mean else -(-rows // _TILE_ROWS)

    group = heads // kv_heads
    return tiles(tokens * group) < 0.85 * tiles(tokens) * group
