"""FlashAttention 2's function for decoding."""

from collections.abc import Iterable
from typing import cast

from torch import Tensor

from kiln._spelling import Spelling
from kiln._torch.no_backward import no_backward
from kiln.compat._arguments import attend_as_given, masking, splitting, window_sides
from kiln.compat._kvcache import NewTokens, extend
from kiln.compat.flash_attn._conventions import lse_from_kiln

_ATTENDING = {
    "k": "k_cache",
    "v": "v_cache",
    "seqused_k": "cache_seqlens",
    "scale": "softmax_scale",
    "window": "window_size",
}


@no_backward("flash_attn_with_kvcache")
def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: Tensor | int | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: Iterable[int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Writes k and v into the caches at `cache_seqlens`, which it leaves alone, and attends."""
    options = masking(causal, *window_sides(window_size, 2)) | splitting(num_splits)
    options |= {
        "scale": softmax_scale,
        "softcap": softcap,
        "alibi_slopes": alibi_slopes,
        "block_table": block_table,
        "cache_batch_idx": cache_batch_idx,
        "cache_leftpad": cache_leftpad,
    }
    new = NewTokens(k, v, rotary_cos, rotary_sin, rotary_interleaved)
    q = extend(q, (k_cache, v_cache), cache_seqlens, new, options)
    with Spelling(_ATTENDING):
        if not return_softmax_lse:
            return cast("Tensor", attend_as_given(q, k_cache, v_cache, **options))
        out, lse = attend_as_given(q, k_cache, v_cache, return_lse=True, **options)
    longest = k_cache.shape[1] * (1 if block_table is None else block_table.shape[1])
    return out, lse_from_kiln(lse, k_cache, longest, options)
