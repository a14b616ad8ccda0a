"""Plans, remembered by all that they depend on."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import torch

from kiln import _native
from kiln._native import LAYOUTS
from kiln._nvrtc import configure_nvrtc
from kiln._recipe import Recipe, Tiling, plan_fields
from kiln._spelling import Spelling

# Options of a C plan that here come from a tensor, and how to speak of them.
_ATTENTION = Spelling(
    dtype="q's dtype",
    kv_dtype="k's dtype",
    splits="split",
    head_dim="q's head_dim",
    value_dim="v's value_dim",
    page_size="k's page_size",
    bias_dtype="bias's dtype",
    descale_blocks="descale_block",
)

# Bounded because numbers such as the scale are part of a plan. Making one again compiles nothing.
REMEMBERED = 256


@lru_cache(maxsize=REMEMBERED)
def forward_plan(recipe: Recipe, tiling: Tiling, has_statistics: bool) -> _native.Plan:
    with planning(), _ATTENTION:
        return _native.Plan(plan_fields(recipe, tiling, has_statistics))


@lru_cache(maxsize=REMEMBERED)
def backward_plan(
    recipe: Recipe,
    gradients: int,
    deterministic: bool,
    incoming: tuple[int, int],
    block_mask: int,
    has_key_centres: bool,
) -> _native.BackwardPlan:
    """`incoming` is the dtype and the block of an out_gradient in fp8, or zeros."""
    with planning(), _ATTENTION:
        fields = plan_fields(recipe, Tiling(block_mask=block_mask), False)
        return _native.BackwardPlan(fields, gradients, deterministic, *incoming, has_key_centres)


@lru_cache(maxsize=REMEMBERED)
def narrow_plan(recipe: Recipe) -> _native.NarrowPlan:
    with planning(), _ATTENTION:
        return _native.NarrowPlan(plan_fields(recipe, Tiling(), False))


@lru_cache(maxsize=REMEMBERED)
def quantize_plan(device: int, **fields: Any) -> _native.QuantizePlan:
    with planning(), Spelling(dtype="x's dtype", head_dim="x's head_dim", block="per"):
        return _native.QuantizePlan(device, fields)


@lru_cache(maxsize=REMEMBERED)
def training_plan(device: int, **fields: Any) -> _native.TrainingPlan:
    with planning(), Spelling(head_dim="qkv's head_dim"):
        return _native.TrainingPlan(device, fields)


@lru_cache(maxsize=REMEMBERED)
def dropout_plan(device: int, packed: bool, dropout: float) -> _native.DropoutPlan:
    with planning():
        return _native.DropoutPlan(device, LAYOUTS["packed" if packed else "dense"], dropout)


@lru_cache(maxsize=REMEMBERED)
def append_plan(device: int, **fields: Any) -> _native.AppendPlan:
    spelling = Spelling(dtype="k's dtype", cache_dtype="k_cache's dtype", angle_dtype="cos's dtype")
    with planning(), spelling:
        return _native.AppendPlan(device, fields)


@lru_cache(maxsize=REMEMBERED)
def merge_plan(device: int, **fields: Any) -> _native.MergePlan:
    with planning(), Spelling(dtype="outs' dtype"):
        return _native.MergePlan(device, fields)


@contextmanager
def planning() -> Iterator[None]:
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
    finally:
        _native.freeze_planning(was_frozen)
