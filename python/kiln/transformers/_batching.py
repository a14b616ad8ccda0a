"""transformers' continuous batching has a fixed list of implementations, and no registry."""

from functools import wraps
from importlib import import_module
from typing import Any

import torch
import transformers
from torch import Tensor

_ENGINE = "transformers.generation.continuous_batching"
_VERSION = tuple(map(int, transformers.__version__.split(".")[:2]))
_FIRST = 5, 24  # Before it, the engine left part of its bookkeeping to each implementation.
_PAGES_CHECK = (
    "ensure_block_table_is_available"
    if _VERSION >= (5, 27)
    else "ensure_decode_fast_path_is_available"
)


def admit_to_continuous_batching(name: str) -> None:
    """This needs private names of transformers. Without one, only continuous batching is lost."""
    if _VERSION < _FIRST:
        _refuse(name, "it needs 5.24 or later")
        return
    try:
        _wrap_engine(name)
    except (ImportError, AttributeError) as error:
        _refuse(name, str(error))


def window_of(layer: torch.nn.Module) -> int | None:
    """The window that the engine keeps for a layer. Some layers have it only from their mask."""
    config: Any = getattr(layer, "config", None)
    kinds: Any = getattr(config, "layer_types", None)
    if kinds is not None and kinds[layer.layer_idx] != "sliding_attention":
        return None
    return getattr(config, "sliding_window", None)


def _wrap_engine(name: str) -> None:
    """Models with other implementations meet the engine unchanged."""
    cache, initialization = (import_module(f"{_ENGINE}.{x}") for x in ("cache", "initialization"))
    manager = import_module(f"{_ENGINE}.continuous_api").ContinuousBatchingManager
    switch, allow_pages = manager.switch_to_cb_friendly_attn, getattr(initialization, _PAGES_CHECK)
    kinds_of_layers, update = cache.group_layers_by_attn_type, cache.PagedAttentionCache.update
    is_paged = {kind: x.supports_block_table for kind, x in cache.ATTN_TYPE_TO_ALLOCATOR.items()}

    def switch_unless_ours(self: object, model: Any, *rest: Any, **named: Any) -> None:
        if model.config._attn_implementation != name:
            switch(self, model, *rest, **named)

    def allow_our_pages(config: Any, *rest: Any, **named: Any) -> None:
        is_ours = config._attn_implementation == name
        if not (is_ours and all(map(is_paged.get, kinds_of_layers(config)))):
            allow_pages(config, *rest, **named)

    def update_and_tell(
        self: Any, key_states: Tensor, value_states: Tensor, layer_idx: int, kwargs: dict[str, Any]
    ) -> Any:
        if self.config._attn_implementation == name:
            kwargs["states_to_cache"] = key_states, value_states
        return update(self, key_states, value_states, layer_idx, kwargs)

    cache.PagedAttentionCache.update = update_and_tell
    manager.switch_to_cb_friendly_attn = switch_unless_ours
    setattr(initialization, _PAGES_CHECK, allow_our_pages)


def _refuse(name: str, cause: str) -> None:
    mixin: Any = transformers.GenerationMixin
    start = mixin.init_continuous_batching

    @wraps(start)
    def start_unless_ours(model: Any, *rest: Any, **named: Any) -> Any:
        if model.config._attn_implementation == name:
            raise RuntimeError(
                "generate_batch: Kiln cannot join the continuous batching of transformers "
                f"{transformers.__version__}: {cause}; use generate"
            )
        return start(model, *rest, **named)

    mixin.init_continuous_batching = start_unless_ours
