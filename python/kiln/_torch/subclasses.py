"""SDPA on jagged tensors and on DTensors, by way of the plain tensors within them."""

import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Attend = Callable[..., Tensor]


def is_jagged(x: object) -> bool:
    return isinstance(x, Tensor) and x.layout == torch.jagged


def is_distributed(x: object) -> bool:
    """Its module takes long to import, and without that there are no DTensors."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(x, module.DTensor)


def expect_jagged(tensors: dict[str, Any]) -> None:
    for name, x in tensors.items():
        if not is_jagged(x) or x.dim() != 4 or not isinstance(x.shape[2], torch.SymInt):
            raise ValueError(
                f"{name} must be jagged in its tokens, as (batch, heads, tokens, width)"
            )


def on_jagged(attend: Attend, tensors: dict[str, Any], **options: Any) -> Tensor:
    """`attend` is `kiln.attention`."""
    q, k, v = (x.transpose(1, 2) for x in tensors.values())
    if k.shape[1] != v.shape[1]:
        raise ValueError("value must be made with the same offsets as key")
    for side, x in ("q", q), ("k", k):
        options |= {f"cu_seqlens_{side}": x.offsets().int(), f"seqused_{side}": x.lengths()}
    out = attend(q.values(), k.values(), v.values(), **options)
    return torch.nested.nested_tensor_from_jagged(out, q.offsets(), q.lengths()).transpose(1, 2)


def on_shards(attend: Attend, tensors: dict[str, Any], mask: Any, **options: Any) -> Tensor:
    """`attend` is SDPA. Each rank attends with its own sequences and heads."""
    first, *_ = tensors.values()
    for name, x in tensors.items():
        is_alike = is_distributed(x) and is_distributed(first) and x.dim() == 4
        if not is_alike or (x.device_mesh, x.placements) != (first.device_mesh, first.placements):
            raise ValueError(f"{name}: all three must be DTensors of four axes, placed alike")
    mesh, placements = first.device_mesh, first.placements
    if not all(each.is_replicate() or each.is_shard(0) or each.is_shard(1) for each in placements):
        raise ValueError(f"query may be sharded by batch or by head, not as {placements}")
    if options["dropout_p"]:
        raise NotImplementedError("dropout_p: the shards of a DTensor would all draw one mask")

    is_mask_sharded = is_distributed(mask) and mask.dim() == 4 and mask.placements == placements
    if is_distributed(mask):
        mask = mask.to_local() if is_mask_sharded else mask.full_tensor()
    for axis in 0, 1:
        shards = math.prod(mesh.size(i) for i, each in enumerate(placements) if each.is_shard(axis))
        for name, x in tensors.items():
            if x.shape[axis] % shards:
                raise ValueError(f"{name}: {shards} shards must divide its axis {axis}")
        is_whole = mask is not None and not is_mask_sharded and shards > 1
        if is_whole and (mask.requires_grad or mask[(None,) * (4 - mask.dim())].shape[axis] > 1):
            raise ValueError(f"attn_mask learns or varies along axis {axis}, so shard it as query")
    out = attend(*(x.to_local() for x in tensors.values()), mask, **options)
    distributed: Tensor = type(first).from_local(out, mesh, placements)
    return distributed
