from functools import partial
from operator import itemgetter

import torch
from torch import Tensor
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

from kiln import _native, _options
from kiln._operator import has_no_memory, operator
from kiln._plans import dropout_plan
from kiln._tensors import current_stream, describe, expect_tensor, workspace_beside


def draw_seed(device: torch.device | str) -> Tensor:
    """A seed for dropout from PyTorch's generator for the device, where it stays.

    Each replay of a CUDA graph draws a new one, and activation checkpointing draws the same again.
    """
    if not torch.compiler.is_dynamo_compiling():
        return _draw(device)
    # To save memory, the compiler may compute a value again for backward. A seed would then differ.
    if torch._functorch.config.activation_memory_budget == 0:
        raise ValueError("dropout: an activation_memory_budget of 0 would not keep its seed")
    seed: Tensor = checkpoint(_draw, device, use_reentrant=False, context_fn=_always_saved)
    return seed


def _draw(device: torch.device | str) -> Tensor:
    return torch.randint(2**63 - 1, (1,), device=device)


_always_saved = partial(
    create_selective_checkpoint_contexts, lambda *_, **__: CheckpointPolicy.MUST_SAVE
)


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
    if (axes := expect_tensor("q", q).dim()) != (4 if cu_seqlens_q is None else 3):
        raise ValueError(f"q must have 4 axes, or 3 if cu_seqlens_q is given, not {axes}")
    tensors = {"dropout_seed": seed_on(q.device, _options.seed("dropout_seed", dropout_seed))}
    if cu_seqlens_q is not None:
        tensors["cu_seqlens_q"] = _options.indices("cu_seqlens_q", cu_seqlens_q)
    return _dropout_mask(q.detach(), keys, _options.real("dropout", dropout), **tensors)


@operator("dropout_mask", itemgetter(0))
def _dropout_mask(q: Tensor, keys: int, dropout: float, **tensors: Tensor) -> Tensor:
    if not isinstance(keys, torch.SymInt) and _options.integer("keys", keys) < 0:
        raise ValueError(f"keys: expected 0 or more, got {keys}")
    *slabs, tokens, heads, _ = q.shape
    kept = q.new_empty((*slabs, heads, tokens, keys), dtype=torch.bool)
    if has_no_memory(q):
        return kept

    device = describe("q", q)[2]
    arguments = _native.Arguments({name: describe(name, x) for name, x in tensors.items()}, 0, 0)
    plan = dropout_plan(device, "cu_seqlens_q" in tensors, dropout)
    workspace = workspace_beside(q, plan.workspace_bytes)
    plan.run(arguments, describe("kept", kept), current_stream(device), workspace.data_ptr())
    return kept
