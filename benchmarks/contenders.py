"""Each contender takes a workload's inputs and returns the call to time."""

import importlib
import importlib.util
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import kiln


@dataclass(frozen=True)
class Inputs:
    """q, k and v are (batch, tokens, heads, head size), unless there are offsets or pages."""

    q: Tensor
    k: Tensor
    v: Tensor
    causal: bool
    longest: int  # Of the queries.
    left: int | None = None  # How many earlier keys a query sees.
    offsets: Tensor | None = None  # Makes q (tokens, heads, head size), and k and v too.
    pages: Tensor | None = None  # A block table. Makes k and v (pages, page, heads, head size).
    lengths: Tensor | None = None  # Of the keys in those pages.
    qv: Tensor | None = None  # The part of the queries that meets the values, as MLA has it.
    sinks: Tensor | None = None
    is_invariant: bool = False

    @property
    def is_dense(self) -> bool:
        return self.offsets is None and self.pages is None


class UnsupportedError(Exception):
    """The contender has no way to run this workload."""


Call = Callable[[], Tensor]
AttentionContender = Callable[[Inputs], Call]
MatmulContender = Callable[[Tensor, Tensor], Call]


def kiln_attention(x: Inputs, **options: Any) -> Call:
    return partial(
        kiln.attention,
        x.q,
        x.k,
        x.v,
        causal=x.causal,
        window=None if x.left is None else (x.left, None),
        cu_seqlens_q=x.offsets,
        cu_seqlens_k=x.offsets if x.pages is None else None,
        max_seqlen_q=None if x.offsets is None else x.longest,
        block_table=x.pages,
        seqused_k=x.lengths,
        qv=x.qv,
        sinks=None if x.sinks is None else x.sinks.float(),
        batch_invariant=x.is_invariant,
        **options,
    )


def kiln_deterministic(x: Inputs) -> Call:
    if not x.q.requires_grad:
        raise UnsupportedError  # The forward pass has just one mode.
    return kiln_attention(x, deterministic=True)


def kiln_fp8(x: Inputs) -> Call:
    """Takes and gives 16 bits, so its time includes quantising."""
    if x.pages is not None:
        raise UnsupportedError
    return kiln_attention(x, precision="fp8")


def kiln_invariant(x: Inputs) -> Call:
    return kiln_attention(replace(x, is_invariant=True))


def kiln_widening(x: Inputs) -> Call:
    """bfloat16 queries on an fp8 cache."""
    if x.q.element_size() != 1:
        raise UnsupportedError
    return kiln_attention(replace(x, q=x.q.bfloat16()))


def sdpa(backend: SDPBackend, x: Inputs) -> Call:
    if not x.is_dense or x.left is not None:
        raise UnsupportedError
    grouped = x.q.shape[2] != x.k.shape[2]
    q, k, v = (tensor.transpose(1, 2) for tensor in (x.q, x.k, x.v))

    def call() -> Tensor:
        with sdpa_kernel(backend):
            out = scaled_dot_product_attention(q, k, v, is_causal=x.causal, enable_gqa=grouped)
        return out.transpose(1, 2)

    return call


def fa2(x: Inputs) -> Call:
    if x.q.shape[-1] != x.v.shape[-1]:
        raise UnsupportedError
    if x.offsets is None or x.left is not None:
        return sdpa(SDPBackend.FLASH_ATTENTION, x)
    varlen = x.offsets, x.offsets, x.longest, x.longest
    forward: Callable[..., tuple[Tensor, ...]] = torch.ops.aten._flash_attention_forward
    return lambda: forward(x.q, x.k, x.v, *varlen, 0.0, x.causal, False)[0]


def flex(x: Inputs) -> Call:
    if not x.is_dense:
        raise UnsupportedError
    # These take seconds to import.
    from torch._functorch import config  # noqa: PLC0415
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention  # noqa: PLC0415

    def visible(_batch: Tensor, _head: Tensor, row: Tensor, col: Tensor) -> Tensor:
        return col <= row if x.left is None else (col <= row) & (col >= row - x.left)

    length, grouped = x.longest, x.q.shape[2] != x.k.shape[2]
    mask = create_block_mask(visible, None, None, length, length, x.q.device) if x.causal else None
    q, k, v = (tensor.transpose(1, 2) for tensor in (x.q, x.k, x.v))
    config.donated_buffer = False  # Or the backward pass could run only once.
    torch.compiler.reset()  # After eight shapes, torch.compile would fall back to eager code.
    compiled: Callable[..., Any] = torch.compile(flex_attention, dynamic=False)
    return lambda: compiled(q, k, v, block_mask=mask, enable_gqa=grouped).transpose(1, 2)


def fa3(x: Inputs) -> Call:
    module = importlib.import_module("flash_attn_interface")
    mask = {"causal": x.causal, "window_size": (-1, -1) if x.left is None else (x.left, 0)}
    if x.pages is not None and x.q.shape[-1] > 512:
        raise UnsupportedError
    if x.pages is not None:
        paging = {"page_table": x.pages, "cache_seqlens": x.lengths}
        return partial(module.flash_attn_with_kvcache, x.q, x.k, x.v, **paging, **mask)
    if x.offsets is not None:
        varlen = x.offsets, x.offsets, x.longest, x.longest
        return partial(module.flash_attn_varlen_func, x.q, x.k, x.v, *varlen, **mask)
    return partial(module.flash_attn_func, x.q, x.k, x.v, **mask)


def vllm_fa3(x: Inputs) -> Call:
    """As vLLM calls it: the step is planned outside the timing, and fp8 keys meet fp8 queries."""
    module = importlib.import_module("vllm.vllm_flash_attn")
    if x.pages is None or x.q.shape[-1] > 256 or (x.qv is not None and x.k.itemsize == 1):
        raise UnsupportedError
    (tokens, heads, width), (batch, pages) = x.q.shape, x.pages.shape
    _, page_size, kv_heads, value_width = x.v.shape
    shared = {
        "max_seqlen_q": x.longest,
        "max_seqlen_k": pages * page_size,
        "cu_seqlens_q": x.offsets,
        "causal": True,
        "window_size": (-1, -1) if x.left is None else (x.left, 0),
        "num_splits": 1 if x.is_invariant else 32 if tokens <= 512 else 0,
    }
    plan = module.get_scheduler_metadata(
        batch_size=batch,
        num_heads_q=heads,
        num_heads_kv=kv_heads,
        headdim=width,
        headdim_v=value_width,
        cache_seqlens=x.lengths,
        qkv_dtype=x.k.dtype,
        page_size=page_size,
        **shared,
    )
    return partial(
        module.flash_attn_varlen_func,
        x.q.to(x.k.dtype),
        x.k,
        x.v,
        seqused_k=x.lengths,
        block_table=x.pages,
        q_v=x.qv,
        softmax_scale=(width + (0 if x.qv is None else value_width)) ** -0.5,
        s_aux=x.sinks,
        scheduler_metadata=plan,
        fa_version=3,
        **shared,
    )


def kiln_matmul(a: Tensor, b: Tensor) -> Call:
    matmul = kiln.load(Path(__file__).parent.parent / "examples" / "matmul.tile")
    c = a.new_empty(a.shape[0], b.shape[1])

    def call() -> Tensor:
        matmul(a, b, c)
        return c

    return call


def cublas(a: Tensor, b: Tensor) -> Call:
    return lambda: a @ b


KILN: dict[str, AttentionContender] = {
    "kiln": kiln_attention,
    "kiln-deterministic": kiln_deterministic,
    "kiln-fp8": kiln_fp8,
}
GPU_ATTENTION: dict[str, AttentionContender] = {
    **KILN,
    "cudnn": partial(sdpa, SDPBackend.CUDNN_ATTENTION),
    "fa2": fa2,
    "flex": flex,
}
FP8_ATTENTION: dict[str, AttentionContender] = {"kiln": kiln_attention}
DECODE: dict[str, AttentionContender] = {
    "kiln": kiln_attention,
    "kiln-invariant": kiln_invariant,
    "kiln-bf16-q": kiln_widening,
}
if importlib.util.find_spec("flash_attn_interface"):
    GPU_ATTENTION["fa3"] = FP8_ATTENTION["fa3"] = DECODE["fa3"] = fa3
STEP: dict[str, AttentionContender] = {"kiln": kiln_attention}
if importlib.util.find_spec("vllm"):
    STEP["vllm-fa3"] = vllm_fa3

CPU_ATTENTION: dict[str, AttentionContender] = {
    **KILN,
    "sdpa": partial(sdpa, SDPBackend.FLASH_ATTENTION),
}
MATMUL: dict[str, MatmulContender] = {"kiln": kiln_matmul, "cublas": cublas}

NAMES = list({**GPU_ATTENTION, **DECODE, **STEP, **MATMUL, **CPU_ATTENTION})
OURS = [name for name in NAMES if name.startswith("kiln")]
