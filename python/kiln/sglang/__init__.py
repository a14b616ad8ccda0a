"""Kiln as a back end of SGLang, chosen by `--attention-backend kiln`. See docs/sglang.md."""

import logging
from importlib import import_module

from kiln._engines.releases import is_served

logger = logging.getLogger("sglang.kiln")


def register() -> None:
    """SGLang calls this in each of its processes, through the entry point."""
    if not is_served("SGLang", import_module("sglang").__version__, (1, 0), logger):
        return
    choices = import_module("sglang.srt.arg_groups.choices")
    choices.add_attention_backend_choices(["kiln"])
    choices.add_deterministic_attention_backend_choices(["kiln"])
    choices.add_radix_supported_deterministic_attention_backend_choices(["kiln"])
    registry = import_module("sglang.srt.layers.attention.attention_registry")
    registry.register_attention_backend("kiln")(_create)


def _create(runner: object) -> object:
    return import_module("kiln.sglang._backend").KilnBackend(runner)
