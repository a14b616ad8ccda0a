"""transformers' continuous batching has a fixed list of implementations, and no registry."""

from typing import Any

import transformers
from transformers.generation.continuous_batching import cache, continuous_api, initialization

_VERSION = tuple(map(int, transformers.__version__.split(".")[:2]))
_FIRST = 5, 24  # Before it, the engine left part of its bookkeeping to each implementation.
_PAGES_CHECK = (
    "ensure_block_table_is_available"
    if _VERSION >= (5, 27)
    else "ensure_decode_fast_path_is_available"
)


def admit_to_continuous_batching(name: str) -> None:
    """Wraps the two checks. Models with other implementations meet them unchanged."""
    manager: Any = continuous_api.ContinuousBatchingManager
    switch = manager.switch_to_cb_friendly_attn
    allow_pages = getattr(initialization, _PAGES_CHECK)

    def switch_unless_ours(self: object, model: Any, *rest: Any, **named: Any) -> None:
        if model.config._attn_implementation != name:
            switch(self, model, *rest, **named)
        elif _VERSION < _FIRST:
            raise RuntimeError(
                "continuous batching with Kiln needs transformers 5.24 or later, "
                f"not {transformers.__version__}"
            )

    def allow_our_pages(config: Any, *rest: Any, **named: Any) -> None:
        if config._attn_implementation != name or not all(
            cache.ATTN_TYPE_TO_ALLOCATOR[kind].supports_block_table
            for kind in cache.group_layers_by_attn_type(config)
        ):
            allow_pages(config, *rest, **named)

    manager.switch_to_cb_friendly_attn = switch_unless_ours
    setattr(initialization, _PAGES_CHECK, allow_our_pages)
