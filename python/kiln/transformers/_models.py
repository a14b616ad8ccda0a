"""What Kiln must know of models that were written with only eager attention in mind."""

import sys
from functools import partial, wraps
from typing import Any

import torch
from transformers import PreTrainedModel


def admit_to_tables_of_layers(name: str) -> None:
    """A few models look their attention's class up in a table, by the implementation's name.

    Such classes compute attention themselves, so `name` is given the eager one.
    """
    model: Any = PreTrainedModel
    initialize = model.__init__

    @wraps(initialize)
    def initialize_and_admit(self: PreTrainedModel, *rest: Any, **named: Any) -> None:
        initialize(self, *rest, **named)
        for base in type(self).__mro__:
            for title, table in _names_in(base.__module__).items():
                if title.endswith("ATTENTION_CLASSES") and "eager" in table:
                    table.setdefault(name, table["eager"])

    model.__init__ = initialize_and_admit


def keep_token_counts(name: str) -> None:
    """A layer whose indexer selects blocks gives its attention no mask, even if it has padding.

    So that layer's own mask, which counts the tokens in use, is added to its keywords.
    """
    model: Any = PreTrainedModel
    finish = model.post_init

    @wraps(finish)
    def finish_and_hook(self: PreTrainedModel) -> None:
        finish(self)
        for layer in self.modules():
            selects_blocks = hasattr(getattr(layer, "indexer", None), "topk_blocks")
            if selects_blocks and not vars(layer).get("_keeps_token_counts"):
                layer.register_forward_pre_hook(partial(_add_counts, name), with_kwargs=True)
                vars(layer)["_keeps_token_counts"] = True

    model.post_init = finish_and_hook


def _add_counts(
    name: str, layer: Any, positional: tuple[Any, ...], named: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    is_ours = layer.config._attn_implementation == name
    return positional, named | {"token_counts": named.get("attention_mask")} if is_ours else named


def is_causal(layer: torch.nn.Module) -> bool:
    """For a layer that is given no mask.

    One that does not say is causal, as with "sdpa", unless it is transformers' own: those all
    run with eager attention too, which hides nothing without a mask.
    """
    module = type(layer).__module__
    flag = getattr(layer, "is_causal", not module.startswith("transformers."))
    return bool(flag) and not _is_eager_only(module)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _is_eager_only(module: str) -> bool:
    """Whether a Python module has models, but none that declares another implementation.

    Eager attention never reads a layer's `is_causal`, so in such a module it may be wrong.
    """
    classes = [x for x in _names_in(module).values() if isinstance(x, type)]
    models = [x for x in classes if issubclass(x, PreTrainedModel) and x.__module__ == module]
    flags = "_supports_sdpa", "_supports_flash_attn"
    return bool(models) and not any(getattr(x, flag, True) for x in models for flag in flags)


def _names_in(module: str) -> dict[str, Any]:
    return getattr(sys.modules.get(module), "__dict__", {})
