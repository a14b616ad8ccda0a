"""transformers' continuous batching has a fixed list of implementations, and no registry."""

from typing import Any

from transformers.generation.continuous_batching import cache, continuous_api, initialization


def admit_to_continuous_batching(name: str) -> None:
    """Wraps the two checks. Models with other implementations meet them unchanged."""
    manager: Any = continuous_api.ContinuousBatchingManager
    settings: Any = initialization
    switch = manager.switch_to_cb_friendly_attn
    allow_pages = settings.ensure_block_table_is_available

    def switch_unless_ours(self: object, model: Any, *rest: Any, **named: Any) -> None:
        if model.config._attn_implementation != name:
            switch(self, model, *rest, **named)

    def allow_our_pages(config: Any, *rest: Any, **named: Any) -> None:
        if config._attn_implementation != name or not all(
            cache.ATTN_TYPE_TO_ALLOCATOR[kind].supports_block_table
            for kind in cache.group_layers_by_attn_type(config)
        ):
            allow_pages(config, *rest, **named)

    manager.switch_to_cb_friendly_attn = switch_unless_ours
    settings.ensure_block_table_is_available = allow_our_pages
