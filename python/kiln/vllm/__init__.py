"""Kiln as a back end of vLLM, chosen by `--attention-backend KILN`. See docs/vllm.md."""

import logging
from importlib import import_module

from kiln._engines.releases import is_served

logger = logging.getLogger("vllm.kiln")  # Under that name, it prints as vLLM's own do.


def register() -> None:
    """vLLM calls this in each of its processes, through the entry point."""
    if not is_served("vLLM", import_module("vllm").__version__, (0, 26), logger):
        return
    registry = import_module("vllm.v1.attention.backends.registry")
    custom = registry.AttentionBackendEnum.CUSTOM
    if custom.is_overridden():
        message = "Kiln is not offered as a back end: %s has taken CUSTOM. Set VLLM_PLUGINS=kiln"
        logger.warning(message, custom.get_path())
        return
    registry.register_backend(custom, "kiln.vllm._backends.Chosen")
    # A spawned process unpickles its config before it loads any plug-in, so it would not know a
    # new member. An alias is pickled as CUSTOM.
    registry.AttentionBackendEnum._member_map_["KILN"] = custom
