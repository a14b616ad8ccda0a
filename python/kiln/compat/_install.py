"""Serving Kiln's modules under the names of the originals.

An installed original has much that is not attention, such as FlashInfer's sampling, on which an
engine relies. So it stays, and only its attention is replaced.
"""

import importlib
import pkgutil
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

# Each package, and those of its modules that have attention in them.
_PACKAGES = {
    "aiter": (),
    "flash_attn": ("flash_attn_interface",),
    "flash_attn_interface": (),
    "flashinfer": ("cascade", "decode", "mla", "page", "prefill"),
    "vllm_flash_attn": ("flash_attn_interface",),
    "vllm.vllm_flash_attn": ("flash_attn_interface",),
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
        if sys.modules.get(top := name.partition(".")[0]) or find_spec(top):
            sys.meta_path.insert(0, _OnImport(name))
        else:
            _replace(name)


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
        except Exception:  # It was built for another PyTorch or device, which Kiln's need not mind.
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
    names = package, *(f"{package}.{module}" for module in _PACKAGES[package])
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
