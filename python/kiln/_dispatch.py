"""When a call must go through PyTorch's dispatcher.

A kernel reads and writes memory by its address, where no tracer, mode or subclass can see it, and
where a tensor's values may not even be. So each call is also an operator. Only a call on plain
tensors, which nothing watches, goes straight to the operator's implementation.
"""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.overrides import _get_current_function_mode_stack
from torch.utils._device import DeviceContext

_PLAIN = Tensor, torch.nn.Parameter


def is_watched() -> bool:
    """Whether a compiler, tracer, mode or transform expects to see each operator."""
    return (
        is_dynamo_compiling()
        or _len_torch_dispatch_stack() > 0
        or _is_tracing()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or (_is_torch_function_mode_enabled() and not _only_sets_the_device())
    )


def _only_sets_the_device() -> bool:
    """`torch.set_default_device` is a mode too, but has no use for Kiln's operators."""
    return all(isinstance(mode, DeviceContext) for mode in _get_current_function_mode_stack())


def are_plain(values: Iterable[object]) -> bool:
    """Whether each tensor among them is just the numbers at its address."""
    for x in values:
        if isinstance(x, Tensor) and (type(x) not in _PLAIN or x.is_meta or _is_lazy(x)):
            return False
    return True


def _is_lazy(x: Tensor) -> bool:
    return x.is_neg() or x._is_zerotensor()


def expect_memory(name: str, x: Tensor) -> None:
    """The last check before an address is taken. An operator's implementation always passes it."""
    if type(x).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        raise TypeError(f"{name} is a {type(x).__name__}, which this call does not take")
    if _is_lazy(x):
        raise ValueError(f"{name} is a lazy negation or a lazy zero; pass {name}.clone()")
    if _len_torch_dispatch_stack() or _is_tracing() or _are_functorch_transforms_active():
        raise NotImplementedError(
            f"{name}: this call does not run under a tracer, a TorchDispatchMode or torch.func"
        )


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
