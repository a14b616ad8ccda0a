"""PyTorch brings NVRTC in NVIDIA's wheels, which lie where the dynamic loader does not look."""

import os
from importlib.util import find_spec
from pathlib import Path

from kiln import _native


def chosen_nvrtc() -> str | None:
    """The user's KILN_NVRTC, or else the newest NVRTC among the installed wheels."""
    if setting := os.environ.get("KILN_NVRTC"):
        return setting
    wheels = find_spec("nvidia")
    folders = (wheels and wheels.submodule_search_locations) or []
    found = [path for folder in folders for path in Path(folder).glob("*/lib/libnvrtc.so.*")]
    return str(max(found, key=lambda path: path.name)) if found else None


def configure_nvrtc() -> None:
    _native.configure("KILN_NVRTC", chosen_nvrtc())
