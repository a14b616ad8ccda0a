import torch
from torch import Tensor

from kiln import _native, _options
from kiln._plans import dropout_plan
from kiln._tensors import current_stream, describe, workspace_beside


def draw_seed(device: torch.device | str) -> Tensor:
    """A seed for dropout from PyTorch's generator for the device, where it stays.

    Each replay of a CUDA graph draws a new one, and activation checkpointing draws the same again.
    """
    return torch.empty(1, dtype=torch.int64, device=device).random_()


def seed_on(device: torch.device, seed: Tensor | int) -> Tensor:
    if isinstance(seed, Tensor):
        return seed
    return torch.full((1,), seed, dtype=torch.int64, device=device)


def dropout_mask(
    q: Tensor,
    keys: int,
    dropout: float,
    dropout_seed: Tensor | int,
    *,
    cu_seqlens_q: Tensor | None = None,
) -> Tensor:
    """True for each weight that `attention` keeps: (B, H, Sq, keys), or (H, T, keys) if packed.

    Only the shape and the device of `q` matter. A key's choice does not depend on `keys`.
    """
    _, _, device, shape, _ = describe("q", q)
    if len(shape) != (4 if cu_seqlens_q is None else 3):
        raise ValueError(f"q must have 4 axes, or 3 if cu_seqlens_q is given, not {len(shape)}")
    if _options.integer("keys", keys) < 0:
        raise ValueError(f"keys: expected 0 or more, got {keys}")
    tensors = {"dropout_seed": seed_on(q.device, _options.seed("dropout_seed", dropout_seed))}
    if cu_seqlens_q is not None:
        tensors["cu_seqlens_q"] = _options.indices("cu_seqlens_q", cu_seqlens_q)
    arguments = _native.Arguments({name: describe(name, x) for name, x in tensors.items()}, 0, 0)
    plan = dropout_plan(device, cu_seqlens_q is not None, _options.real("dropout", dropout))

    *slabs, tokens, heads, _ = shape
    kept = q.new_empty((*slabs, heads, tokens, keys), dtype=torch.bool)
    workspace = workspace_beside(q, plan.workspace_bytes)
    plan.run(arguments, describe("kept", kept), current_stream(device), workspace.data_ptr())
    return kept
