"""Kiln's functions as PyTorch operators.

A kernel reads and writes memory by its address, where no tracer, mode or subclass can see it. So
each function is the kernel of an operator. The dispatcher would double the host's time for a call,
so one that it would simply pass on goes straight to that kernel: see `eagerly`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, is_grad_enabled
from torch._C import _AutoDispatchBelowAutograd as below_autograd
from torch._C import _len_torch_dispatch_stack
from torch.autograd import forward_ad
from torch.autograd.graph import increment_version
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.overrides import _get_current_function_mode_stack, has_torch_function_unary
from torch.utils._device import DeviceContext

from kiln import _native
from kiln._nvrtc import configure_nvrtc
from kiln._torch.flop_counters import inform_counters
from kiln._torch.packing import SCHEMA, pack, unpack
from kiln._torch.tensors import expect_tensor

R = TypeVar("R")
Given = dict[str, Any]  # A call's arguments, by name.
Run = Callable[[Given], None]  # Launches kernels on them.

is_transformed = torch._C._are_functorch_transforms_active
is_jit_tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]

_library = torch.library.Library("kiln", "FRAGMENT")


def is_unwatched() -> bool:
    """Whether no tracer, mode or transform is at work."""
    return not (
        is_dynamo_compiling()
        or has_torch_function_unary(None)  # Any object has, under a mode.
        or _len_torch_dispatch_stack()
        or is_jit_tracing()
        or is_transformed()
        or forward_ad._current_level >= 0
    )


def eagerly(body: Callable[..., R], given: Given, *rest: Any) -> R | None:
    """Calls `body` if nothing watches, and the tensors are plain and need no gradients."""
    if is_unwatched():
        return body(given, *rest) if _native.are_plain(given, is_grad_enabled()) else None
    if is_dynamo_compiling() or not has_torch_function_unary(None):
        return None
    # `torch.set_default_device` is a mode too, but has no use for Kiln's calls.
    if any(type(mode) is not DeviceContext for mode in _get_current_function_mode_stack()):
        return None
    with torch._C.DisableTorchFunction():
        return eagerly(body, given, *rest)


def is_recorded(given: Given) -> bool:
    """Whether autograd follows a tensor. Within vmap, a tensor does not tell."""
    if not is_grad_enabled():
        return False
    for x in given.values():
        if isinstance(x, Tensor) and x.requires_grad:
            return True
    return is_transformed()


def has_tangents(given: Given) -> bool:
    """Whether forward-mode autograd follows a tensor. Within torch.func, a tensor does not tell."""
    if forward_ad._current_level < 0 or not torch._C._is_fwd_grad_enabled():
        return False
    return is_transformed() or any(map(_is_dual, tensors_of(given).values()))


def _is_dual(x: Tensor) -> bool:
    return forward_ad.unpack_dual(x).tangent is not None


def tensors_of(given: Mapping[str, Any]) -> dict[str, Tensor]:
    return {name: x for name, x in given.items() if isinstance(x, Tensor)}


class Operator:
    """kiln::`name`, which returns a list of new tensors.

    `body` makes them, and passes its arguments to the function that it is given: `run`, or for fake
    tensors one that does nothing. `record` takes its place where autograd follows a tensor.
    """

    def __init__(
        self,
        name: str,
        body: Callable[[Given, Run], Sequence[Tensor]],
        run: Run,
        record: Callable[[Given], Sequence[Tensor]] | None = None,
    ) -> None:
        self._body, self._run, self._record = body, run, record
        self.overload = _define(
            f"{name}({SCHEMA}) -> Tensor[]",
            on_values=lambda *packed: [*body(unpack(*packed), run)],
            on_fakes=lambda *packed: [*body(unpack(*packed), _expect_one_device)],
            on_autograd=lambda *packed: [*self._on_autograd(unpack(*packed))],
        )
        torch.library.register_vmap(self.overload, self._each_in_turn, lib=_library)

    def __call__(self, given: Given) -> Sequence[Tensor]:
        if (results := eagerly(self._body, given, self._run)) is not None:
            return results
        if is_compiling() or is_jit_tracing():
            return self._dispatch(given)
        return self._on_autograd(given)  # torch.func needs `record` outside the dispatcher.

    def _on_autograd(self, given: Given) -> Sequence[Tensor]:
        if self._record is not None and (is_recorded(given) or has_tangents(given)):
            return self._record(given)
        _refuse_tangents(given)
        refuse_gradients(given)
        inform_counters()
        with below_autograd():
            return self._dispatch(given)

    def _dispatch(self, given: Given) -> Sequence[Tensor]:
        _expect_dense(given)
        return self.overload(*pack(given))  # type: ignore[no-any-return]

    def _each_in_turn(self, info: Any, axes: Any, tensors: list[Tensor], *rest: Any) -> Any:
        pairs = list(zip(tensors, axes[0], strict=True))
        parts = [
            self.overload(
                [x if axis is None else x.select(axis, index) for x, axis in pairs], *rest
            )
            for index in range(info.batch_size)
        ]
        stacks = [torch.stack(part) for part in zip(*parts, strict=True)]
        return stacks, [0] * len(stacks)


class WritingOperator:
    """kiln::`name`, in which `run` writes into the tensors that the argument "written" names."""

    def __init__(self, name: str, run: Run) -> None:
        self._name, self._run = name, run
        self.overload = _define(
            f"{name}(Tensor(a!)[] written, {SCHEMA}) -> ()",
            on_values=lambda *operands: run(self._unpack(*operands)),
            on_fakes=lambda *operands: _expect_one_device(self._unpack(*operands)),
            on_autograd=self._on_autograd,
        )

    def __call__(self, given: Given) -> None:
        if (written := eagerly(self._write, given)) is not None:
            return increment_version(written)
        if is_jit_tracing():
            raise NotImplementedError(f"torch.jit.trace would drop what kiln::{self._name} writes")
        _expect_dense(given)
        refuse_gradients(given)
        self.overload([given.pop(name) for name in given["written"]], *pack(given))
        return None

    def _write(self, given: Given) -> list[Tensor]:
        self._run(given)
        return [given[name] for name in given["written"]]

    def _on_autograd(self, written: list[Tensor], *packed: Any) -> None:
        _refuse_tangents(given := self._unpack(written, *packed))
        refuse_gradients(given)
        with below_autograd():
            self.overload(written, *packed)
        increment_version(written)  # So that autograd notices if it had saved the old contents.

    @staticmethod
    def _unpack(written: list[Tensor], *packed: Any) -> Given:
        given = unpack(*packed)
        return given | dict(zip(given["written"], written, strict=True))


def refuse_gradients(given: Mapping[str, Any]) -> None:
    for name, x in tensors_of(given).items():
        if x.requires_grad and is_grad_enabled():
            raise ValueError(
                f"{name} requires gradients, and this has no backward pass; "
                "call under torch.no_grad(), or detach it"
            )


def _define(schema: str, **kernels: Callable[..., Any]) -> Any:
    name = _library.define(schema, tags=torch.Tag.pt2_compliant_tag)
    _library.impl(name, kernels["on_values"], "CompositeExplicitAutograd")
    _library.impl(name, kernels["on_autograd"], "Autograd")
    torch.library.register_fake(f"kiln::{name}", kernels["on_fakes"], lib=_library)
    return getattr(torch.ops.kiln, name).default


def _expect_dense(given: Given) -> None:
    for name, x in tensors_of(given).items():
        expect_tensor(name, x)


def _expect_one_device(given: Given) -> None:
    """A call with one meta tensor is taken for a call on fakes."""
    (first, x), *rest = tensors_of(given).items()
    for name, other in rest:
        if other.device != x.device:
            raise ValueError(f"{name} is on {other.device}, but {first} is on {x.device}")


def _refuse_tangents(given: Given) -> None:
    if not has_tangents(given):
        return
    if is_transformed():
        raise NotImplementedError("torch.func.jvp: this has no forward-mode derivatives")
    name = next(name for name, x in tensors_of(given).items() if _is_dual(x))
    raise NotImplementedError(f"{name} is a dual tensor, and this has no forward-mode derivatives")


def _before_compiling() -> bool:
    """Returns whether a CUDA graph is being captured."""
    configure_nvrtc()
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


configure_nvrtc()
_native.before_compiling(_before_compiling)
