"""What is timed: each row's inputs, its operation count, and the check of its output."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate, product
from pathlib import Path

import torch
from torch import Tensor

from benchmarks import contenders, exact, timing
from benchmarks.contenders import AttentionContender, Inputs, MatmulContender
from benchmarks.helpers import HELPERS, Helper
from benchmarks.problem import Problem, normal
from benchmarks.steps import STEPS, Step

DENSE_TOKENS = 32768
DENSE_WIDTH = 2048  # Heads times head size.

# Rounding to bf16 alone gives a row a relative error of about 0.003; a missed block gives far more.
ERROR_LIMIT = 0.01
# A weight in e4m3 is off by up to 0.08 if it is made as a code, and the worst of many narrow rows
# comes near that. Rounding the inputs too gives a usual row about 0.055.
E4M3_ERROR_LIMIT, QUANTIZING_ERROR_LIMIT = 0.08, 0.2


@dataclass(frozen=True)
class Attention:
    """A forward pass. Sequences of several lengths are packed."""

    name: str
    lengths: tuple[int, ...]
    heads: int = 32
    kv_heads: int = 8
    head_dim: int = 128
    value_dim: int = 128
    causal: bool = True
    window: int | None = None  # The keys in sight, with the query's own. Needs `causal`.
    page_size: int | None = None  # Needs one length, which it divides.
    device: str = "cuda"
    dtype: torch.dtype = torch.bfloat16
    deviation: float = 1  # Of the scaled scores.

    @property
    def flops(self) -> float:
        def pairs(length: int) -> float:
            behind = max(length - (self.window or length), 0)
            return (length**2 - behind**2) / (2 if self.causal else 1)

        return 2 * self.heads * sum(map(pairs, self.lengths)) * (self.head_dim + self.value_dim)

    @property
    def contenders(self) -> Mapping[str, AttentionContender]:
        if self.dtype.itemsize == 1:
            return contenders.FP8_ATTENTION
        every = contenders.CPU_ATTENTION if self.device == "cpu" else contenders.GPU_ATTENTION
        # Rounding q and k to fp8 would move such wide scores by a whole unit.
        return {name: x for name, x in every.items() if name != "kiln-fp8" or self.deviation == 1}

    def draw(self) -> Problem:
        q, k, v = self.draw_packed()
        inputs = self.lay_out(q, k, v)
        rows = {length: exact.checked_rows(length, self.device) for length in self.lengths}

        def checked(out: Tensor) -> Tensor:
            sequences = out.flatten(0, -3).split(self.lengths)
            return torch.cat([sequence[rows[len(sequence)]] for sequence in sequences])

        @cache
        def answer() -> Tensor:
            sequences = zip(*(x.split(self.lengths) for x in (q, k, v)), strict=True)
            attend = partial(exact.attention, causal=inputs.causal, left=inputs.left)
            return torch.cat([attend(q, k, v, rows[len(q)]) for q, k, v in sequences])

        return Problem(
            {name: partial(prepare, inputs) for name, prepare in self.contenders.items()},
            lambda out: exact.worst_row_error(checked(out), answer()),
        )

    def draw_packed(self) -> tuple[Tensor, Tensor, Tensor]:
        rows = partial(normal, self.device, sum(self.lengths))
        q, k = rows(self.heads, self.head_dim), rows(self.kv_heads, self.head_dim)
        return (
            (q * self.deviation).to(self.dtype),
            k.to(self.dtype),
            rows(self.kv_heads, self.value_dim).to(self.dtype),
        )

    def lay_out(self, q: Tensor, k: Tensor, v: Tensor) -> Inputs:
        left = None if self.window is None else self.window - 1
        inputs = partial(Inputs, causal=self.causal, longest=max(self.lengths), left=left)
        if len(set(self.lengths)) > 1:
            offsets = torch.tensor([0, *accumulate(self.lengths)], device=self.device)
            return inputs(q, k, v, offsets=offsets.int())

        batch = len(self.lengths), -1
        if self.page_size is None:
            return inputs(q.unflatten(0, batch), k.unflatten(0, batch), v.unflatten(0, batch))
        ids = torch.randperm(len(k) // self.page_size, device=self.device)
        k, v = (x.unflatten(0, (-1, self.page_size))[ids.argsort()] for x in (k, v))
        lengths = torch.tensor(self.lengths, dtype=torch.int32, device=self.device)
        return inputs(q.unflatten(0, batch), k, v, pages=ids.int().view(batch), lengths=lengths)


@dataclass(frozen=True, kw_only=True)
class Captured(Attention):
    """A forward pass on a model's own q, k and v, whose sequences repeat to fill the batch."""

    tensors: Sequence[Tensor]

    def draw_packed(self) -> tuple[Tensor, Tensor, Tensor]:
        batch = torch.arange(len(self.lengths)) % len(self.tensors[0])
        q, k, v = (x[batch].flatten(0, 1).to(self.device, self.dtype) for x in self.tensors)
        return q, k, v


def captured_rows(path: Path, device: str) -> list[Captured]:
    """The file holds {name: (q, k, v)}, each (batch, tokens, heads, head size)."""
    rows = []
    for name, (q, k, v) in torch.load(path, map_location="cpu").items():
        lengths = (q.shape[1],) * -(-DENSE_TOKENS // q.shape[1])
        sizes = q.shape[2], k.shape[2], q.shape[3], v.shape[3]
        rows.append(Captured(f"captured-{name}", lengths, *sizes, device=device, tensors=(q, k, v)))
    return rows


@dataclass(frozen=True)
class Backward:
    """The gradients of q, k and v for a dense forward pass."""

    name: str
    forward: Attention
    times_forward: bool = False

    @property
    def device(self) -> str:
        return self.forward.device

    @property
    def flops(self) -> float:
        return (2.5 + self.times_forward) * self.forward.flops

    @property
    def contenders(self) -> Mapping[str, AttentionContender]:
        return self.forward.contenders

    def draw(self) -> Problem:
        x = self.forward.lay_out(*self.forward.draw_packed())
        leaves = [tensor.requires_grad_() for tensor in (x.q, x.k, x.v)]
        out_gradient = normal(self.device, *x.q.shape[:-1], x.v.shape[-1])
        group = self.forward.heads // self.forward.kv_heads

        def prepare(forward: AttentionContender) -> Callable[[], Sequence[Tensor]]:
            attend = forward(x)
            if self.times_forward:
                return lambda: torch.autograd.grad(attend(), leaves, out_gradient)
            out = attend()
            return lambda: torch.autograd.grad(out, leaves, out_gradient, retain_graph=True)

        # A key's gradient needs every query, so the check takes one group of heads, whole.
        def checked(tensors: Sequence[Tensor]) -> list[Tensor]:
            q, k, v = tensors
            return [q[-1, :, -group:], k[-1, :, -1:], v[-1, :, -1:]]

        @cache
        def answer() -> Sequence[Tensor]:
            return exact.gradients(checked(leaves), out_gradient[-1, :, -group:], x.causal, x.left)

        def error(gradients: Sequence[Tensor]) -> float:
            if not all(gradient.isfinite().all() for gradient in gradients):
                return torch.nan
            return exact.worst_block_error(checked(gradients), answer())

        table = self.contenders
        return Problem({name: partial(prepare, forward) for name, forward in table.items()}, error)


@dataclass(frozen=True)
class Matmul:
    name: str
    size: int
    device: str = "cuda"

    @property
    def flops(self) -> float:
        return 2 * self.size**3

    @property
    def contenders(self) -> Mapping[str, MatmulContender]:
        return contenders.MATMUL

    def draw(self) -> Problem:
        a, b = (normal(self.device, self.size, self.size) for _ in range(2))
        rows = exact.checked_rows(self.size, self.device)
        return Problem(
            {name: partial(prepare, a, b) for name, prepare in self.contenders.items()},
            lambda c: exact.worst_row_error(c[rows], a[rows].double() @ b.double()),
        )


def _dense(head_dim: int, mask: str, length: int) -> Attention:
    name, heads = f"dense-d{head_dim}-{mask}-{length}", DENSE_WIDTH // head_dim
    lengths = (length,) * (DENSE_TOKENS // length)
    return Attention(name, lengths, heads, heads, head_dim, head_dim, causal=mask == "causal")


Workload = Attention | Backward | Step | Helper | Matmul


def error_limit(workload: Workload, contender: str) -> float:
    if contender == "kiln-fp8":
        return QUANTIZING_ERROR_LIMIT
    if isinstance(workload, Helper):
        return E4M3_ERROR_LIMIT if "quantize" in workload.name else ERROR_LIMIT
    is_e4m3 = isinstance(workload, Attention | Step) and workload.dtype.itemsize == 1
    widens = isinstance(workload, Step) and workload.has_wide_queries and contender == "kiln"
    is_rough = is_e4m3 and not widens and contender != "kiln-bf16-q"
    return E4M3_ERROR_LIMIT if is_rough else ERROR_LIMIT


def bytes_of(workload: Workload) -> int:
    """Zero unless its speed is that of moving them."""
    if isinstance(workload, Step) and workload.is_bound_by_memory:
        return workload.cache_bytes
    return workload.bytes if isinstance(workload, Helper) else 0


def timer_for(workload: Workload) -> timing.Timer:
    if workload.device == "cpu":
        return timing.time_on_cpu
    return timing.time_eagerly_on_gpu if isinstance(workload, Backward) else timing.time_on_gpu


_DENSE = [_dense(*x) for x in product((64, 128, 256), ("full", "causal"), (1024, 4096, 16384))]
_MODEL = Attention("model-8192", (8192,))
_E4M3 = replace(_MODEL, dtype=torch.float8_e4m3fn)
_DECODE = Step("decode-64x4096", (4096,) * 64)
_MLA = Step("mla16-128x8192", (8192,) * 128, 1, 16, 1, head_dim=576, latent=512, page_size=64)
_UNTUNED = [
    Attention(f"untuned-d{size}-{batch}x{length}", (length,) * batch, *heads, size, size, causal)
    for batch, length, heads, size, causal in [
        (16, 1500, (20, 20), 64, False),
        (32, 577, (12, 12), 64, False),
        (3, 7001, (14, 2), 64, True),
        (5, 3001, (32, 32), 80, True),
        (4, 4000, (32, 32), 96, True),
        (6, 2345, (24, 8), 96, False),
        (7, 1777, (28, 4), 128, True),
        (1, 12345, (40, 8), 128, True),
        (2, 4608, (24, 24), 128, False),
        (3, 5555, (10, 1), 256, True),
    ]
]

# A name begins with its group, whose rows share a table.
WORKLOADS: list[Workload] = [
    *_DENSE,
    _MODEL,
    Attention("model-512", (512,)),
    replace(_MODEL, name="model-d192-8192", kv_heads=32, head_dim=192),
    Attention("model-window-16384", (16384,), window=1024),
    Attention("model-packed-10", (37, 113, 260, 511, 700, 1025, 1500, 2047, 3000, 7191)),
    Attention("model-packed-128", tuple(32 + 7 * i % 200 for i in range(128))),
    replace(_MODEL, name="paged-by-16", page_size=16),
    replace(_MODEL, name="paged-by-256", page_size=256),
    *(Backward(dense.name.replace("dense", "backward"), dense) for dense in _DENSE),
    *(
        replace(dense, name=dense.name.replace("dense", "e4m3"), dtype=torch.float8_e4m3fn)
        for dense in _DENSE
        if dense.head_dim > 64
    ),
    Step("decode-1x4096", (4096,)),
    Step("decode-1x131072", (131072,)),
    _DECODE,
    replace(_DECODE, name="decode-pages-of-1", page_size=1),
    replace(_DECODE, name="decode-4-queries", queries=4),
    replace(_DECODE, name="decode-e4m3", dtype=torch.float8_e4m3fn),
    Step("decode-256x512", (512,) * 256),
    Step("decode-ragged", (32768,) * 2 + (4096,) * 14 + (300,) * 48),
    _MLA,
    replace(_MLA, name="mla128-128x8192", queries=2, heads=128, is_bound_by_memory=False),
    *STEPS,
    *HELPERS,
    replace(_E4M3, name="fp8dense-d128", lengths=(8192,) * 2),
    replace(
        _E4M3,
        name="fp8dense-d256",
        lengths=(8192,) * 2,
        heads=16,
        kv_heads=2,
        head_dim=256,
        value_dim=256,
    ),
    replace(_E4M3, name="fp8dense-d64", lengths=(4096,) * 4, head_dim=64, value_dim=64),
    replace(_E4M3, name="fp8dense-d192", kv_heads=32, head_dim=192),
    Attention("fp8from-4x4096", (4096,) * 4),
    Attention("fp8from-video", (32760,), 12, 12, causal=False),
    Backward("fp8train-2x8192", replace(_MODEL, lengths=(8192,) * 2), times_forward=True),
    # How often the softmax rescales depends on the data.
    replace(_MODEL, name="scores-f16", dtype=torch.float16),
    *(replace(_MODEL, name=f"scores-deviation-{each}", deviation=each) for each in (16, 64)),
    *_UNTUNED,
    Matmul("matmul-8192", 8192),
    Attention("cpu-d64-causal-2048", (2048,), 8, 8, 64, 64, device="cpu"),
]
