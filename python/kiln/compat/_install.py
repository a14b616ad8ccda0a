"""Serving Kiln's modules under the names of the originals.

An installed original has much that is not attention, such as FlashInfer's sampling, on which an
engine relies. So it stays, and only its attention is replaced.
"""

import importlib
import pkgutil
import sys
from collections.abc import Iterator
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.metadata import Distribution, DistributionFinder
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

# Each package, and those of its modules that have attention in them.
_PACKAGES = {
    "aiter": (),
    "flash_attn": ("flash_attn_interface",),
    "flash_attn_3": ("flash_attn_interface",),
    "flash_attn_interface": (),
    "flash_mla": (),
    "flashinfer": ("attention", "cascade", "decode", "mla", "page", "prefill", "sparse"),
    "vllm_flash_attn": ("flash_attn_interface",),
    "vllm.vllm_flash_attn": ("flash_attn_interface",),
}
# The distribution and version by which programs look for a package.
_DISTRIBUTIONS = {
    "aiter": ("aiter", "0.1.0"),
    "flash_attn": ("flash_attn", "2.8.3"),
    "flash_attn_interface": ("flash_attn_3", "3.0.0"),
    "flashinfer": ("flashinfer_python", "0.6.0"),
}
_MARK = "__served_by_kiln__"


def install(*packages: str) -> None:
    """Makes `import flash_attn`, and the like for each module here, give Kiln's functions.

    Raises ImportError, and changes nothing, if another module was imported under such a name.

    Args:
        packages: The names to serve, such as "flash_attn". By default all.
    """
    for name in packages:
        if name not in _PACKAGES:
            raise ValueError(f"packages: expected some of {', '.join(_PACKAGES)}, got {name!r}")
    awaited = {finder.package for finder in sys.meta_path if isinstance(finder, _OnImport)}
    wanted = [name for name in packages or _PACKAGES if name not in awaited]
    for name in wanted:
        if (module := sys.modules.get(name)) and not hasattr(module, _MARK):
            raise ImportError(f"{name} is already imported; call kiln.compat.install() before that")
    for name in wanted:
        if sys.modules.get(name):
            continue
        top = name.partition(".")[0]
        is_there = sys.modules.get(top) or find_spec(top)
        if is_there or name == top:
            sys.meta_path.insert(0, _OnImport(name))
        else:
            _replace(name)
        if not is_there and name in _DISTRIBUTIONS:
            sys.meta_path.append(_Metadata(name))


def install_from(setting: str) -> None:
    """kiln_compat.pth calls this with KILN_COMPAT, as Python starts. It imports no PyTorch."""
    if setting == "all":
        install(*(name for name in _PACKAGES if "." not in name or find_spec("vllm")))
    else:
        install(*map(str.strip, setting.split(",")))


class _Metadata(Distribution, DistributionFinder):
    """Shows a package that Kiln stands in for to `importlib.metadata`."""

    def __init__(self, package: str) -> None:
        self._package, (self._name, self._version) = package, _DISTRIBUTIONS[package]

    def find_spec(self, fullname: str, path: object, target: object = None) -> None:
        """It finds no modules."""

    def find_distributions(
        self, context: DistributionFinder.Context | None = None
    ) -> Iterator[Distribution]:
        wanted = context.name if context else None
        if wanted is None or wanted.lower().replace("-", "_") == self._name:
            yield self

    def read_text(self, filename: str) -> str | None:
        heading = f"Metadata-Version: 2.1\nName: {self._name}\nVersion: {self._version}\n"
        return {"METADATA": heading, "top_level.txt": self._package}.get(filename)

    def locate_file(self, path: object) -> Path:
        return Path(__file__).parent / str(path)


class _OnImport(MetaPathFinder, Loader):
    """An original may take many seconds to import, so that waits until a program asks for it."""

    def __init__(self, package: str) -> None:
        self.package = package

    def find_spec(self, fullname: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(fullname, self) if fullname == self.package else None

    def exec_module(self, module: ModuleType) -> None:
        sys.meta_path.remove(self)
        del sys.modules[self.package]
        try:
            _overlay(self.package)
        except Exception:  # It is missing, or was built for another PyTorch or device.
            for name in [name for name in sys.modules if name.startswith(f"{self.package}.")]:
                del sys.modules[name]
            _replace(self.package)


def _ours(name: str) -> ModuleType:
    return importlib.import_module(f"kiln.compat.{name.removeprefix('vllm.')}")


def _replace(package: str) -> None:
    ours = _ours(package)
    setattr(ours, _MARK, True)
    sys.modules[package] = ours
    for found in pkgutil.walk_packages(getattr(ours, "__path__", []), f"{ours.__name__}."):
        if "._" not in found.name:
            name = package + found.name.removeprefix(ours.__name__)
            sys.modules[name] = _ours(name)


def _overlay(package: str) -> None:
    """All of the original is imported first, so that its other parts keep what they imported."""
    importlib.import_module(package)
    names = package, *filter(find_spec, (f"{package}.{module}" for module in _PACKAGES[package]))
    for name, original in zip(names, [*map(importlib.import_module, names)], strict=True):
        vars(original).update(_offered(_ours(name)), **{_MARK: True})


def _offered(module: ModuleType) -> dict[str, object]:
    """Its functions and classes, without the helpers that it imports."""
    return {
        name: value
        for name, value in vars(module).items()
        if callable(value)
        and (name in getattr(module, "__all__", ()) or value.__module__ == module.__name__)
        and (not name.startswith("_") or name.startswith("_flash_attn"))
    }
