"""The mask that a model is given: a tensor that is written out only if the model reads it."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from kiln.transformers._patterns import Pattern

# What models, their wrappers and torch.compile ask of a tensor without reading its elements.
_PROPERTIES = (
    *("shape", "ndim", "dtype", "device", "layout", "requires_grad", "grad", "grad_fn", "_base"),
    *("is_cpu", "is_cuda", "is_meta", "is_leaf", "is_nested", "is_sparse"),
    *("is_quantized", "is_mkldnn"),
)
_METHODS = (
    *("size", "dim", "numel", "__len__", "get_device", "is_floating_point", "is_conj", "is_neg"),
    *("stride", "storage_offset", "untyped_storage", "_is_view"),
)
_METADATA = (
    *[getattr(Tensor, name).__get__ for name in _PROPERTIES],
    *[getattr(Tensor, name) for name in _METHODS],
    torch.is_floating_point,
)


class Mask(Tensor):
    """To a model, eager attention's mask: 0 where a key is seen, and elsewhere the lowest float.

    Most models only hand it on to attention, which takes its `pattern` and needs no elements. Any
    operation on the elements runs on `written`, which is made then. Its own memory is one NaN.
    """

    pattern: Pattern
    written: Tensor | None

    @classmethod
    def __torch_function__(
        cls, function: Any, types: object, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        named = kwargs or {}
        if function in _METADATA:
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **named)
        if isinstance(mask := args[0] if args else None, Mask) and mask.written is None:
            if function in (Tensor.contiguous, Tensor.detach):
                return mask
            if function is Tensor.to:
                like = torch.empty((), dtype=mask.dtype, device=mask.device).to(*args[1:], **named)
                if like.dtype == mask.dtype and like.device == mask.device:
                    return mask
                if like.is_floating_point():
                    return _unwritten(mask.pattern, like.dtype, like.device)
        args, named = tree_map_only(Mask, _elements, (args, named))
        return function(*args, **named)


def make_mask(
    dtype: torch.dtype = torch.float32, device: torch.device | str = "cpu", **arguments: Any
) -> Mask:
    """What transformers calls for each kind of layer, once in a forward pass."""
    if not dtype.is_floating_point:  # Some models ask with their tokens in place of embeddings.
        dtype = torch.float32
    return _unwritten(Pattern(device=device, **arguments), dtype, device)


def resolve(mask: Mask, shape: tuple[int, ...]) -> Pattern | Tensor | None:
    """What attention with scores of that shape, for one head, should follow."""
    if mask.written is not None and (torch.compiler.is_compiling() or mask.written._version):
        return mask.written  # The model may have changed it.
    if mask.pattern.shape != shape:
        return mask.pattern.write(mask.dtype, may_skip=True)  # It broadcasts, or is refused.
    return mask.pattern


def _unwritten(pattern: Pattern, dtype: torch.dtype, device: torch.device | str) -> Mask:
    nan = torch.full((), torch.nan, dtype=dtype, device=device)
    mask = nan.expand(pattern.shape).as_subclass(Mask)
    mask.pattern, mask.written = pattern, None
    return mask


def _elements(mask: Mask) -> Tensor:
    if mask.written is None:
        with torch.inference_mode(False):  # So that it counts changes.
            elements = mask.pattern.write(mask.dtype)
            assert elements is not None
            mask.written = elements.to(mask.device)
    return mask.written
