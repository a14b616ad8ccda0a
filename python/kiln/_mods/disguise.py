"""Stand-ins that pass for tensors, since torch.compile compares its symbols with nothing else."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from kiln._mods.values import StandIn, Value

# No capture has this shape. So a tensor that has it and no wearer came from a disguise, by a step
# that the mode was not shown. PyTorch 2.16 hides Python's abs in this way.
_SHAPE = 0, 0, 0


def call_in_disguise(
    mod: Callable[..., object], arguments: list[Value], sources: Sequence[Tensor]
) -> object:
    """The score is computed from `sources`."""
    disguises = _Disguises(arguments[0].device, sources)
    tensors = [disguises.put_on(x) for x in arguments]
    with disguises:
        result = mod(*tensors)
    return disguises.take_off(result)


def _is_shaped_as_one(x: Tensor) -> bool:
    return x.dim() == len(_SHAPE) and x.shape == _SHAPE


class _Disguises(TorchFunctionMode):
    """Gives each stand-in an empty tensor, and does to the stand-in what is done to that."""

    def __init__(self, device: torch.device, sources: Sequence[Tensor]) -> None:
        super().__init__()
        self.device, self.sources = device, sources
        self.wearers: dict[Tensor, StandIn] = {}

    def put_on(self, x: StandIn) -> Tensor:
        tensor = torch.empty(_SHAPE, dtype=x.dtype, device=self.device)
        if x.dtype.is_floating_point and x.dtype.itemsize > 1:
            # Unless it learns, an autograd.Function on it would pass for its forward pass alone.
            for source in x.trace.learning(self.sources)[:1]:
                tensor = source[None][:0].to(x.dtype).sum().expand(_SHAPE)
        self.wearers[tensor] = x
        return tensor

    def take_off(self, x: object) -> Any:
        if isinstance(x, (tuple, list)):
            return tuple([self.take_off(item) for item in x])
        if not isinstance(x, Tensor):
            return x
        if x not in self.wearers and _is_shaped_as_one(x):
            raise TypeError("torch.compile hides a step from Kiln; write x.abs() for abs(x)")
        return self.wearers.get(x, x)

    def is_among(self, x: object) -> bool:
        if isinstance(x, (tuple, list)):
            return any(self.is_among(item) for item in x)
        return isinstance(x, Tensor) and (x in self.wearers or _is_shaped_as_one(x))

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
            result = StandIn.__torch_function__(function, types, given, named)
        return self.put_on(result)
