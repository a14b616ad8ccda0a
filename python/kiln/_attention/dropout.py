from functools import partial
from numbers import Integral

import torch
from torch import Tensor
from torch.utils.checkpoint import (
    CheckpointPolicy,
    checkpoint,
    create_selective_checkpoint_contexts,
)

from kiln import _native
from kiln._torch.operators import Given, Operator, Run
from kiln._torch.tensors import expect_count, expect_tensor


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


def seed_on(device: torch.device, seed: object) -> Tensor:
    """An integer may have any 64 bits, signed or not."""
    if isinstance(seed, Tensor):
        return seed
    if not isinstance(seed, (int, Integral)):
        raise TypeError(f"dropout_seed must be an integer, not {type(seed).__name__}")
    if not -(2**63) <= (number := int(seed)) < 2**64:
        raise ValueError(f"dropout_seed is {number}, which does not fit 64 bits")
    signed = number - 2**64 if number >= 2**63 else number
    return torch.full((1,), signed, dtype=torch.int64, device=device)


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
    given = {"q": q.detach(), "keys": expect_count("keys", keys), "cu_seqlens_q": cu_seqlens_q}
    return _mask(given | {"dropout": dropout, "dropout_seed": seed_on(q.device, dropout_seed)})[0]


def _new_mask(given: Given, run: Run) -> list[Tensor]:
    *slabs, tokens, heads, _ = given["q"].shape
    kept = given["q"].new_empty((*slabs, heads, tokens, given["keys"]), dtype=torch.bool)
    run(given | {"kept": kept})
    return [kept]


_mask = Operator("dropout_mask", _new_mask, _native.mask_dropout)
