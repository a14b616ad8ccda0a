"""Context parallelism: attention over a sequence that is shared out among the ranks of a group.

Of 2N chunks, rank r holds r and 2N - 1 - r, so that under a causal mask all have the same work.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Unpack

import torch
import torch.distributed as dist
from torch import Tensor

from kiln._attention.backward import attention_backward
from kiln._attention.call import attention
from kiln._attention.options import Options
from kiln._merge import merge
from kiln._mods.expand import expand_mods
from kiln._torch.no_backward import no_backward
from kiln._torch.operators import is_jit_tracing
from kiln._torch.tensors import autocast, expect_tensor

__all__ = ["gather", "ring_attention", "shard"]

_BY_POSITION = frozenset(
    {"scale", "causal", "window", "leading_keys", "chunk", "softcap", "alibi_slopes"}
    | {"score_mod", "mask_mod"}
)


def shard(x: Tensor, group: dist.ProcessGroup | None = None, dim: int = 1) -> Tensor:
    """This rank's share of a whole sequence. Shard positions and labels with it too."""
    rank, ranks = dist.get_rank(group), dist.get_world_size(group)
    if x.shape[dim] % (2 * ranks):
        raise ValueError(f"x: {x.shape[dim]} tokens are no multiple of twice the {ranks} ranks")
    chunks = x.tensor_split(2 * ranks, dim)
    return torch.cat([chunks[rank], chunks[-1 - rank]], dim)


@no_backward("gather")
def gather(x: Tensor, group: dist.ProcessGroup | None = None, dim: int = 1) -> Tensor:
    """The whole sequence, from each rank's share. It has no backward pass."""
    _refuse_tracing("gather")
    x = x.detach().resolve_neg().contiguous()
    shares = [torch.empty_like(x) for _ in range(dist.get_world_size(group))]
    dist.all_gather(shares, x, group)
    early, late = zip(*(share.tensor_split(2, dim) for share in shares), strict=True)
    return torch.cat(early + late[::-1], dim)


def ring_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    group: dist.ProcessGroup | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """This rank's share of `kiln.attention` on the whole sequence. All ranks must call it.

    Args:
        q, k, v: (B, S / N, heads, width), as `shard` gives them.
        options: scale, causal, window, leading_keys, chunk, softcap, alibi_slopes, score_mod and
            mask_mod. Positions are those in the whole sequence.
    """
    _refuse_tracing("ring_attention")
    for name in sorted(options.keys() - _BY_POSITION):
        raise ValueError(f"{name}: ring attention does not take it")
    for name, x in ("q", q), ("k", k), ("v", v):
        if expect_tensor(name, x).dim() != 4 or x.shape[1] != q.shape[1] or x.shape[1] % 2:
            raise ValueError(f"{name}: expected 4 axes and q's even length, got {tuple(x.shape)}")
    last = q.shape[1] * dist.get_world_size(group)  # Mods are traced for the farthest positions.
    plain = expand_mods(q, k, {**options, **_placed(last, last)})
    if torch.is_grad_enabled() and torch._C._any_requires_grad(**plain):
        raise ValueError("ring attention has gradients only for q, k and v; detach the rest")
    apply: Callable[..., Tensor] = _RingAttention.apply
    return apply(*map(autocast, (q, k, v)), _Ring(group, q.shape[1] // 2, plain))


def _refuse_tracing(name: str) -> None:
    """A traced graph would have the transfers, and not the waits for them."""
    if not torch.compiler.is_dynamo_compiling() and (
        is_jit_tracing()
        or torch.compiler.is_exporting()
        or torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY)
    ):
        raise NotImplementedError(f"{name} cannot be traced by make_fx, torch.export or torch.jit")


class _Meeting(NamedTuple):
    """One of this rank's chunks of queries, and a part of one chunk of the block in hand."""

    chunk: int
    key_chunk: int
    options: dict[str, Any]


class _Ring:
    """Keys go round in two laps, each with half of both chunks.

    The half in use and the half that arrives meanwhile then take the memory of one share.
    """

    def __init__(self, group: dist.ProcessGroup | None, chunk: int, options: dict[str, Any]):
        self.group, self.chunk, self.options = group, chunk, options
        self.rank, self.ranks = dist.get_rank(group), dist.get_world_size(group)
        self.laps = [slice(*x) for x in ((0, chunk // 2), (chunk // 2, chunk)) if x[0] < x[1]]

    def chunks(self, x: Tensor) -> Tensor:
        """A view with the two chunks as its first axis."""
        return torch.unflatten(x, 1, (2, self.chunk)).transpose(0, 1)

    def visit(
        self, k: Tensor, v: Tensor, lap: slice
    ) -> Iterator[tuple[list[Tensor], list[_Meeting]]]:
        """Each rank's block of keys and values in turn, while the next is on its way."""
        block = [
            self.chunks(x)[:, :, lap].clone(memory_format=torch.contiguous_format) for x in (k, v)
        ]
        spare = [torch.empty_like(x) for x in block]
        for step in range(self.ranks):
            transfers = self.pass_on(block, spare) if step + 1 < self.ranks else []
            yield block, self._meetings((self.rank - step) % self.ranks, lap)
            for transfer in transfers:
                transfer.wait()
            block, spare = spare, block

    def pass_on(self, sent: list[Tensor], received: list[Tensor]) -> list[dist.Work]:
        after, before = (self.rank + 1) % self.ranks, (self.rank - 1) % self.ranks
        sends = [dist.P2POp(dist.isend, x, group=self.group, group_peer=after) for x in sent]
        takes = [dist.P2POp(dist.irecv, x, group=self.group, group_peer=before) for x in received]
        return dist.batch_isend_irecv(sends + takes)

    def _meetings(self, owner: int, lap: slice) -> list[_Meeting]:
        def starts(rank: int) -> enumerate[int]:
            return enumerate([rank * self.chunk, (2 * self.ranks - 1 - rank) * self.chunk])

        return [
            _Meeting(chunk, key_chunk, self.options | _placed(query, key + lap.start))
            for chunk, query in starts(self.rank)
            for key_chunk, key in starts(owner)
            if key <= query or not self.options.get("causal")
        ]


def _placed(query: int, key: int) -> dict[str, Any]:
    return {"top_left": True, "query_offset": query, "key_offset": key}


class _RingAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, ring: _Ring) -> Tensor:
        merged: dict[int, tuple[Tensor, Tensor]] = {}

        def go_round(lap: slice) -> None:
            """Its blocks are freed when it returns."""
            for (keys, values), meetings in ring.visit(k, v, lap):
                for chunk, key_chunk, options in meetings:
                    inputs = ring.chunks(q)[chunk], keys[key_chunk], values[key_chunk]
                    out, lse = attention(*inputs, return_lse=True, **options)
                    part = out.float(), lse
                    if chunk in merged:
                        part = merge(*zip(merged[chunk], part, strict=True))
                    merged[chunk] = part

        for lap in ring.laps:
            go_round(lap)
        if not merged:
            return q.new_empty(*q.shape[:-1], v.shape[-1])
        out = torch.cat([merged[chunk][0].to(q.dtype) for chunk in (0, 1)], 1)
        ctx.save_for_backward(q, k, v, out, merged[0][1], merged[1][1])
        ctx.ring = ring
        return out

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, out_gradient: Tensor) -> tuple[Tensor | None, ...]:
        """A block's gradients follow it round in float32, and one more step takes them home."""
        ring: _Ring = ctx.ring
        q, k, v, out, *lses = ctx.saved_tensors
        queries, outs, incoming = map(ring.chunks, (q, out, out_gradient))
        q_gradient = q.new_zeros(q.shape, dtype=torch.float32)
        own = k.new_empty(k.shape), v.new_empty(v.shape)

        def go_round(lap: slice) -> None:
            shapes = [ring.chunks(x)[:, :, lap].shape for x in own]
            sums, spare = ([q_gradient.new_zeros(shape) for shape in shapes] for _ in range(2))
            for (keys, values), meetings in ring.visit(k, v, lap):
                for chunk, key_chunk, options in meetings:
                    inputs = incoming[chunk], queries[chunk], keys[key_chunk], values[key_chunk]
                    found = attention_backward(*inputs, outs[chunk], lses[chunk], **options)
                    totals = ring.chunks(q_gradient)[chunk], *(x[key_chunk] for x in sums)
                    for total, part in zip(totals, found, strict=False):
                        total.add_(part)  # type: ignore[arg-type]
                if ring.ranks > 1:
                    for transfer in ring.pass_on(sums, spare):
                        transfer.wait()
                    sums, spare = spare, sums
            for gradient, total in zip(own, sums, strict=True):
                ring.chunks(gradient)[:, :, lap] = total

        for lap in ring.laps:
            go_round(lap)
        return q_gradient.to(q.dtype), *own, None
