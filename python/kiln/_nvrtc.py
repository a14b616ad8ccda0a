"""PyTorch brings NVRTC in NVIDIA's wheels, which lie where the dynamic loader does not look."""

import os
import runpy
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from kiln import _native


def chosen_nvrtc() -> str | None:
    """The user's KILN_NVRTC, or else that of the installed wheels."""
    return os.environ.get("KILN_NVRTC") or _installed_nvrtc()


def configure_nvrtc() -> None:
    _native.configure("KILN_NVRTC", chosen_nvrtc())


@cache
def _installed_nvrtc() -> str | None:
    """That of PyTorch's CUDA, which the driver is sure to suit; or if it has none, the newest."""
    # The command has no use for PyTorch itself, which takes seconds to import.
    releases = [runpy.run_path(str(path))["cuda"] for path in _files_of("torch", "version.py")]
    major = releases[0].partition(".")[0] if any(releases) else "*"
    found = _files_of("nvidia", f"*/lib/libnvrtc.so.{major}")
    return str(max(found, key=lambda path: path.name)) if found else None


def _files_of(package: str, pattern: str) -> list[Path]:
    spec = find_spec(package)
    folders = (spec and spec.submodule_search_locations) or []
    return [path for folder in folders for path in Path(folder).glob(pattern)]
