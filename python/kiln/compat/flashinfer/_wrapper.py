"""What the wrappers share: a plan's indices on the device, and the checks of a run against it.

Kiln balances each run on the device, so a plan only keeps what it is given. It makes no use of the
workspace buffer: a run takes what it needs from PyTorch's allocator.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

import kiln
from kiln._torch.tensors import expect_tensor
from kiln.compat.flashinfer._call import (
    Dtype,
    Result,
    Run,
    Variant,
    attend,
    check_backend,
    dtype_of,
)
from kiln.compat.flashinfer._positions import Inputs
from kiln.compat.flashinfer.page import (
    Cache,
    Layout,
    checked_layout,
    get_seq_lens,
    keys_and_values,
)


@dataclass(frozen=True)
class Plan:
    layout: kiln.Options
    variant: Variant
    ends: tuple[tuple[int, ...], ...]  # The last axes of q, k and v.
    dtypes: tuple[torch.dtype, ...]


def dtypes_of(q_data_type: Dtype, kv_data_type: Dtype | None) -> tuple[torch.dtype, ...]:
    cached = dtype_of("kv_data_type", kv_data_type or q_data_type)
    return dtype_of("q_data_type", q_data_type), cached, cached


def invariance(fixed_split_size: int | None, disable_split_kv: bool, page: int) -> kiln.Options:
    if disable_split_kv:
        return {"batch_invariant": True, "split": False}
    if fixed_split_size is None or fixed_split_size < 0:
        return {}
    return {"batch_invariant": True, "split_keys": fixed_split_size * page}


def check_lengths(seq_lens: Tensor | None, lengths: Tensor, name: str = "seq_lens") -> None:
    """Some of FlashInfer's back ends read `seq_lens` and others the offsets, so they must agree."""
    if seq_lens is not None and seq_lens.flatten().tolist() != lengths.tolist():
        raise ValueError(f"{name}: they differ from the lengths that the plan's offsets give")


def check_pages(
    seq_lens: Tensor | None, block_tables: Tensor | None, pages: Sequence[Tensor], size: int
) -> None:
    """As `check_lengths`, against `pages`: the offsets, the page ids and the last lengths."""
    if seq_lens is None and block_tables is None:
        return
    indptr, indices, last = pages
    indptr = indptr.cpu()
    check_lengths(seq_lens, get_seq_lens(indptr, last.cpu(), size))
    if block_tables is not None:
        table, listed = block_tables.cpu().long(), indices[indptr[0] : indptr[-1]].cpu().long()
        in_use = torch.arange(table.shape[-1]) < indptr.diff()[:, None]
        if table.shape != in_use.shape or not torch.equal(table[in_use], listed):
            raise ValueError("block_tables: they differ from the plan's list of pages")


def as_bools(mask: Tensor) -> Tensor:
    if mask.is_floating_point():  # A mask to add to the scores would be read as its opposite.
        raise ValueError(f"custom_mask must be true where a key is seen, and not {mask.dtype}")
    return mask.bool()


def pack_bits(bits: Tensor) -> Tensor:
    """The first goes in the lowest place."""
    places = torch.arange(8, dtype=torch.uint8, device=bits.device)
    padded = pad(as_bools(bits).to(torch.uint8), (0, -len(bits) % 8))
    return (padded.view(-1, 8) << places).sum(dim=1, dtype=torch.uint8)


def items(
    prefix_len_ptr: Tensor | None, positions: Tensor | None, stride: int, device: torch.device
) -> kiln.Options:
    """Each request is a prefix and then items, each of which sees only the prefix and itself.

    From `stride` times its number on, `positions` has each token's place in its item, from 1.
    """
    if prefix_len_ptr is None:
        return {}
    prefixes = expect_tensor("prefix_len_ptr", prefix_len_ptr).to(device, torch.int32).flatten()
    places = expect_tensor("token_pos_in_items_ptr", positions).to(device, torch.int32).flatten()
    firsts = torch.arange(len(prefixes), dtype=torch.int32, device=device) * stride - prefixes

    def mask_mod(b: Tensor, h: Tensor, q: Tensor, kv: Tensor) -> Tensor:
        return (kv < prefixes[b]) | (q - kv < places[(firsts[b] + q).clamp(min=0)])

    return {"causal": True, "mask_mod": mask_mod, "top_left": False, "block_mask": False}


def with_lse(method: Callable[..., Result]) -> Callable[..., tuple[Tensor, Tensor]]:
    """`functools.partialmethod` would do, but `torch.compile` cannot enter it."""

    @wraps(method)
    def call(*positional: Any, **named: Any) -> Any:
        return method(*positional, **named, return_lse=True)

    return call


class Wrapper:
    def __init__(
        self,
        workspace: Tensor,
        kv_layout: Layout,
        use_cuda_graph: bool,
        buffers: dict[str, Tensor | None],
        backend: str,
    ) -> None:
        """`buffers` are the caller's, for graphs, by the names that the constructor gives them."""
        check_backend(backend)
        self.device = expect_tensor("float_workspace_buffer", workspace).device
        self._kv_layout, self._backend = checked_layout(kv_layout), backend
        self._buffers = buffers if use_cuda_graph else None
        self._plan: Plan | None = None

    @property
    def is_cuda_graph_enabled(self) -> bool:
        return self._buffers is not None

    def reset_workspace_buffer(
        self, float_workspace_buffer: Tensor, int_workspace_buffer: Tensor
    ) -> None:
        self.device = float_workspace_buffer.device

    def workspace_size(self, *positional: Any, **named: Any) -> tuple[int, int]:
        """The bytes of the two workspaces that a plan with these arguments would use."""
        return 0, 0

    def end_forward(self) -> None:
        """There is nothing to end."""

    def _keep(
        self, name: str, given: Tensor, buffer: str, *, may_be_shorter: bool = False
    ) -> Tensor:
        """A copy on the device, made in the order of the stream. For graphs, in `buffer`."""
        given = expect_tensor(name, given)
        if given.ndim != 1 or given.is_floating_point():
            raise ValueError(f"{name} must be a vector of integers")
        if self._buffers is None:
            dtype = torch.uint8 if given.dtype == torch.uint8 else torch.int32
            return given.to(self.device, dtype, non_blocking=given.is_cuda, copy=True)

        place = self._buffers[buffer]
        if place is None:
            raise ValueError(f"{buffer}: with use_cuda_graph, {name} needs it")
        if len(given) > len(place) or (len(given) < len(place) and not may_be_shorter):
            raise ValueError(f"{name} has {len(given)} entries, but {buffer} has {len(place)}")
        place[: len(given)].copy_(given, non_blocking=given.is_cuda)
        return place

    def _queries(
        self, qo_indptr: Tensor, buffer: str, lengths: Tensor | None = None
    ) -> kiln.Options:
        """A graph's later plans may have longer queries, so it has no bound on them."""
        kept = self._keep("qo_indptr", qo_indptr, buffer)
        counts = qo_indptr.diff()
        check_lengths(lengths, counts, "seq_lens_q")
        longest = max(counts.tolist(), default=0)
        return {"cu_seqlens_q": kept, "max_seqlen_q": None if self._buffers else longest}

    def _pages(self, indptr: Tensor, indices: Tensor, last: Tensor, suffix: str) -> kiln.Options:
        def keep(name: str, given: Tensor) -> Tensor:
            buffer = f"paged_kv_{name}_{suffix}"
            return self._keep(name, given, buffer, may_be_shorter=name == "indices")

        return {
            "page_indptr": keep("indptr", indptr),
            "page_indices": keep("indices", indices),
            "last_page_len": keep("last_page_len", last),
        }

    def _counted_pages(self, indptr: Tensor, indices: Tensor, lengths: Tensor) -> kiln.Options:
        """For lengths in tokens. The offsets may have spare entries."""
        kept = self._keep("kv_len_arr", lengths, "kv_len_arr")
        offsets = self._keep("kv_indptr", indptr[: len(kept) + 1], "kv_indptr", may_be_shorter=True)
        return {
            "page_indptr": offsets[: len(kept) + 1],
            "page_indices": self._keep("kv_indices", indices, "kv_indices", may_be_shorter=True),
            "seqused_k": kept,
        }

    def _mask(
        self, custom: Tensor | None, packed: Tensor | None, queries: Tensor, keys: Tensor
    ) -> kiln.Options:
        """`queries` and `keys` count each sequence's."""
        if custom is None and packed is None:
            return {}
        sizes = queries.cpu().long() * keys.cpu()
        if packed is None:
            assert custom is not None
            if custom.numel() != sizes.sum():
                raise ValueError(f"custom_mask has {custom.numel()} entries, not {sizes.sum()}")
            packed = torch.cat([*map(pack_bits, custom.flatten().split(sizes.tolist()))])
        offsets = pad(((sizes + 7) // 8).cumsum(0), (1, 0))
        return {
            "mask_bits": self._keep("custom_mask", packed, "custom_mask_buf", may_be_shorter=True),
            "mask_offsets": self._keep("custom_mask", offsets, "mask_indptr_buf"),
        }

    def _planned(self) -> Plan:
        if self._plan is None:
            raise RuntimeError("call plan before run")
        return self._plan

    def _vary(self, variant: Variant) -> None:
        plan = self._planned()
        self._plan = replace(plan, variant=replace(variant, out_dtype=plan.variant.out_dtype))

    def _run_on_pages(
        self, q: Tensor, cache: Cache, scales: Cache | None, run: Run, **changes: Any
    ) -> Result:
        """`scales` are those of a cache of NVFP4."""
        if scales is not None:
            if self._backend == "trtllm-gen":
                raise NotImplementedError("kv_cache_sf is not supported in trtllm-gen's order")
            run = run._replace(cache_scales=keys_and_values(scales, self._kv_layout))
        return self._run((q, *keys_and_values(cache, self._kv_layout)), run, **changes)

    def _run(
        self, inputs: Inputs, run: Run, more: kiln.Options | None = None, **changes: Any
    ) -> Result:
        """`changes` replace fields of the plan's variant, unless they are None."""
        plan = self._planned()
        for name, x, end, dtype in zip("qkv", inputs, plan.ends, plan.dtypes, strict=True):
            if x.dtype != dtype:
                raise ValueError(f"{name}.dtype: the plan is for {dtype}, but got {x.dtype}")
            shape = (*end[:-1], end[-1] // 2) if dtype == torch.uint8 else end  # NVFP4 packs two.
            if x.shape[-len(shape) :] != shape:
                raise ValueError(
                    f"{name}: the plan is for (..., {', '.join(map(str, shape))}), "
                    f"but got {tuple(x.shape)}"
                )
        variant = plan.variant
        if changes := {name: x for name, x in changes.items() if x is not None}:
            variant = replace(variant, **changes)
        return attend(inputs, plan.layout | (more or {}), variant, run)
