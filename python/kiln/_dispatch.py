"""When a call must go through PyTorch's dispatcher.

A kernel reads and writes memory by its address, where no tracer, mode or subclass can see it, and
where a tensor's values may not even be. So each call is also an operator. Only a call on plain
tensors, which nothing watches, goes straight to the operator's implementation.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

_PLAIN = Tensor, torch.nn.Parameter
is_jit_tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]


def is_watched() -> bool:
    """Whether a compiler, tracer, mode or transform expects to see each operator."""
    return (
        is_dynamo_compiling()
        or _len_torch_dispatch_stack() > 0
        or is_jit_tracing()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or (_is_torch_function_mode_enabled() and not _only_sets_the_device())
    )


def _only_sets_the_device() -> bool:
    """`torch.set_default_device` is a mode too, but has no use for Kiln's operators."""
    return all(isinstance(mode, DeviceContext) for mode in _get_current_function_mode_stack())


def are_plain(values: Iterable[Any]) -> bool:
    """Whether each tensor among them is just the numbers at its address."""
    for x in values:
        if type(x) in _PLAIN:
            if x.is_meta or x.is_neg() or x._is_zerotensor():
                return False
        elif x is not None and isinstance(x, Tensor):
            return False
    return True


def is_causal_bias(x: object) -> bool:
    """By its name, since importing the class imports all of torch.compile."""
    return type(x).__name__ == "CausalBias"


def refuse_what_operators_lose(given: Mapping[str, object]) -> None:
    """The dispatcher would drop a tangent, and pass on a CausalBias as its uninitialised memory."""
    has_duals = forward_ad._current_level >= 0
    if has_duals and _are_functorch_transforms_active():
        raise NotImplementedError("torch.func.jvp: Kiln has no forward-mode derivatives")
    for name, x in given.items():
        if is_causal_bias(x):
            raise TypeError(f"{name} is a CausalBias, which only SDPA takes; use causal=True")
        if has_duals and isinstance(x, Tensor) and forward_ad.unpack_dual(x).tangent is not None:
            raise NotImplementedError(
                f"{name} is a dual tensor, and Kiln has no forward-mode derivatives"
            )
