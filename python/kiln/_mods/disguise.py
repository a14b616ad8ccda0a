"""Stand-ins that pass for tensors, since torch.compile compares its symbols with nothing else."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kiln._mods.values import Indexed, Value


def call_in_disguise(mod: Callable[..., object], arguments: list[Value]) -> object:
    disguises = _Disguises(arguments[0].device)
    tensors = [disguises.put_on(x) for x in arguments]
    with disguises:
        result = mod(*tensors)
    return disguises.take_off(result)


class _Disguises(TorchFunctionMode):
    """Gives each stand-in an empty tensor, and does to the stand-in what is done to that."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.wearers: dict[Tensor, Value | Indexed] = {}

    def put_on(self, x: Value | Indexed) -> Tensor:
        dtype = x.dtype if isinstance(x, Value) else x.tensor.dtype
        tensor = torch.empty((), dtype=dtype, device=self.device)
        self.wearers[tensor] = x
        return tensor

    def take_off(self, x: object) -> Any:
        if isinstance(x, (tuple, list)):
            return tuple([self.take_off(item) for item in x])
        return self.wearers.get(x, x) if isinstance(x, Tensor) else x

    def is_among(self, x: object) -> bool:
        if isinstance(x, (tuple, list)):
            return any(self.is_among(item) for item in x)
        return isinstance(x, Tensor) and x in self.wearers

    def __torch_function__(
        self, function: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> object:
        name, named = function.__name__, kwargs or {}
        if name in ("__get__", "__repr__") or not self.is_among((*args, *named.values())):
            return function(*args, **named)
        given, named = self.take_off(args), {key: self.take_off(x) for key, x in named.items()}
        if name.endswith("_") and self.is_among(args[:1]):  # An operator, or a method in place.
            result = getattr(given[0], name)(*given[1:], **named)
        else:
            result = Value.__torch_function__(function, types, given, named)
        return self.put_on(result)
