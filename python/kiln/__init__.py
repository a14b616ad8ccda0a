"""Attention kernels, compiled on first use from a small tile language."""

import importlib
from typing import TYPE_CHECKING

from kiln import _native
from kiln._native import ColdError, CompileError, compile_count, compile_milliseconds

__all__ = [
    "ColdError",
    "CompileError",
    "Gradients",
    "Kernel",
    "Options",
    "Quantized",
    "TraceError",
    "amax",
    "append",
    "attention",
    "attention_backward",
    "cache",
    "check",
    "compile_count",
    "compile_milliseconds",
    "draw_seed",
    "dropout_mask",
    "fp8_training",
    "jit",
    "load",
    "merge",
    "plan_step",
    "quantize",
    "rotary",
    "scaled_dot_product_attention",
    "select_keys",
    "tune",
    "warm",
]
__version__ = _native.VERSION

if TYPE_CHECKING:
    from kiln import cache, fp8_training
    from kiln._append import append, rotary
    from kiln._attention.backward import Gradients, attention_backward
    from kiln._attention.call import attention, check
    from kiln._attention.dropout import draw_seed, dropout_mask
    from kiln._attention.options import Options
    from kiln._attention.step import plan_step
    from kiln._indexer import select_keys
    from kiln._jit import jit
    from kiln._kernel import Kernel, load
    from kiln._merge import merge
    from kiln._mods.expand import TraceError
    from kiln._quantize import Quantized, amax, quantize
    from kiln._tune import tune
    from kiln._warm import warm
    from kiln.sdpa import scaled_dot_product_attention
else:
    # These import PyTorch, which takes seconds and starts threads, so they wait until first used.
    _HOMES = {
        **dict.fromkeys(["attention", "check"], "kiln._attention.call"),
        **dict.fromkeys(["draw_seed", "dropout_mask"], "kiln._attention.dropout"),
        "jit": "kiln._jit",
        **dict.fromkeys(["Kernel", "load"], "kiln._kernel"),
        **dict.fromkeys(["Quantized", "amax", "quantize"], "kiln._quantize"),
        **dict.fromkeys(["append", "rotary"], "kiln._append"),
        "merge": "kiln._merge",
        **dict.fromkeys(["Gradients", "attention_backward"], "kiln._attention.backward"),
        "Options": "kiln._attention.options",
        "plan_step": "kiln._attention.step",
        "TraceError": "kiln._mods.expand",
        "scaled_dot_product_attention": "kiln.sdpa",
        "select_keys": "kiln._indexer",
        "tune": "kiln._tune",
        "warm": "kiln._warm",
    }

    def __getattr__(name: str) -> object:
        if name in ("cache", "fp8_training"):
            return importlib.import_module(f"kiln.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'kiln' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
