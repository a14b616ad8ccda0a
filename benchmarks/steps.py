"""One layer of an engine's step: prompts and decodes on a cache in shuffled pages."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import accumulate, cycle

import torch
from torch import Tensor

from benchmarks import contenders, exact
from benchmarks.contenders import AttentionContender, Inputs
from benchmarks.problem import Problem, normal


@dataclass(frozen=True)
class Step:
    name: str
    lengths: tuple[int, ...]  # Of each request's keys.
    queries: int | tuple[int, ...] = 1  # With one count for each request, they are packed.
    heads: int = 32
    kv_heads: int = 8
    head_dim: int = 128
    latent: int | None = None  # Makes the values this much of the start of the keys.
    page_size: int = 16
    dtype: torch.dtype = torch.bfloat16
    has_wide_queries: bool = False  # They are bfloat16, whatever the cache is.
    window: int | None = None  # The keys in sight, with the query's own.
    has_sinks: bool = False
    is_invariant: bool = False
    shared: int = 0  # So many leading keys lie in the same pages for all requests.
    is_bound_by_memory: bool = True
    cycled_bytes: int = 400_000_000  # Calls take turns on copies, so that L2 serves nothing.
    device: str = "cuda"

    @property
    def counts(self) -> tuple[int, ...]:
        if isinstance(self.queries, int):
            return (self.queries,) * len(self.lengths)
        return self.queries

    @property
    def flops(self) -> float:
        def pairs(count: int, length: int) -> int:
            seen = range(length - count + 1, length + 1)
            return sum(min(keys, self.window or length) for keys in seen)

        width = self.head_dim + (self.latent or self.head_dim)
        return 2 * self.heads * sum(map(pairs, self.counts, self.lengths)) * width

    @property
    def contenders(self) -> Mapping[str, AttentionContender]:
        return contenders.DECODE if isinstance(self.queries, int) else contenders.STEP

    @property
    def cache_bytes(self) -> int:
        """Of the keys and values that some query sees. Those that are shared count once."""
        requests = zip(self.counts, self.lengths, strict=True)
        seen = sum(min(length, (self.window or length) + count - 1) for count, length in requests)
        tokens = seen - self.shared * (len(self.lengths) - 1)
        width = self.head_dim * (1 if self.latent else 2)
        return tokens * self.kv_heads * width * self.dtype.itemsize

    def draw(self) -> Problem:
        owned = [-(-length // self.page_size) for length in self.lengths]
        ids = torch.randperm(sum(owned), dtype=torch.int32, device=self.device).split(owned)
        table = torch.nn.utils.rnn.pad_sequence(list(ids), batch_first=True)
        table[1:, : self.shared // self.page_size] = table[0, : self.shared // self.page_size]
        shape = sum(owned), self.page_size, self.kv_heads, self.head_dim
        q = normal(self.device, sum(self.counts), self.heads, self.head_dim).to(self.dtype)
        caches = [normal(self.device, *shape).to(self.dtype) for _ in "k" + "v" * (not self.latent)]
        sinks = normal(self.device, self.heads) if self.has_sinks else None

        copies = [self._lay_out(q, caches, table, sinks)]
        while len(copies) * self.cache_bytes < self.cycled_bytes:
            copies.append(self._lay_out(q, [x.clone() for x in caches], table, sinks))

        def prepare(contender: AttentionContender) -> Callable[[], Tensor]:
            calls = cycle([contender(inputs) for inputs in copies])
            return map(operator.call, calls).__next__

        batch = len(self.lengths)
        checked = {
            request: exact.checked_rows(self.counts[request], self.device).unique()
            for request in (0, batch // 8, batch // 2, batch - 1)
        }

        def answer(request: int, rows: Tensor) -> Tensor:
            pages = table[request, : owned[request]]
            k, v = (
                x[pages].flatten(0, 1)[: self.lengths[request]] for x in (caches[0], caches[-1])
            )
            own, left = q.split(self.counts)[request], copies[0].left
            return exact.attention(own, k, v[..., : self.latent], rows, True, left, sinks)

        answers = cache(lambda: torch.cat([*map(answer, checked, checked.values())]))

        def error(out: Tensor) -> float:
            requests = out.flatten(0, -3).split(self.counts)
            actual = torch.cat([requests[request][rows] for request, rows in checked.items()])
            return exact.worst_row_error(actual, answers())

        return Problem({name: partial(prepare, x) for name, x in self.contenders.items()}, error)

    def _lay_out(
        self, q: Tensor, caches: Sequence[Tensor], table: Tensor, sinks: Tensor | None
    ) -> Inputs:
        integers = partial(torch.tensor, dtype=torch.int32, device=self.device)
        inputs = Inputs(
            q.bfloat16() if self.has_wide_queries else q,
            caches[0],
            caches[-1][..., : self.latent],
            causal=True,
            longest=max(self.counts),
            left=None if self.window is None else self.window - 1,
            pages=table,
            lengths=integers(self.lengths),
            sinks=sinks,
            is_invariant=self.is_invariant,
        )
        if isinstance(self.queries, int):
            return replace(inputs, q=inputs.q.unflatten(0, (len(self.lengths), -1)))
        inputs = replace(inputs, offsets=integers([0, *accumulate(self.counts)]))
        if self.latent is None:
            return inputs
        qv, rotary = inputs.q[..., : self.latent], inputs.q[..., self.latent :]
        return replace(inputs, q=rotary, k=inputs.k[..., self.latent :], qv=qv)


def _step(name: str, *groups: tuple[int, int, int]) -> Step:
    """Each group is so many requests, with so many new tokens and keys."""
    requests = [(queries, keys) for count, queries, keys in groups for _ in range(count)]
    counts, lengths = zip(*requests, strict=True)
    return Step(name, lengths, counts, is_bound_by_memory="prefill" not in name)


def _oss(step: Step, window: int | None = None) -> Step:
    return replace(step, heads=64, head_dim=64, has_sinks=True, window=window)


def _wide(step: Step, head_dim: int = 256, window: int | None = None) -> Step:
    return replace(step, heads=16, head_dim=head_dim, window=window)


def _mla(step: Step, heads: int) -> Step:
    return replace(step, heads=heads, kv_heads=1, head_dim=576, latent=512, page_size=64)


def _fp8(step: Step, has_wide_queries: bool = False) -> Step:
    return replace(step, dtype=torch.float8_e4m3fn, has_wide_queries=has_wide_queries)


STEPS = [
    _step("prefill-4x2048", (4, 2048, 2048)),
    _step("prefill-2048-of-32768", (1, 2048, 32768)),
    _step("prefill-32x200-of-6000", (32, 200, 6000)),
    _step("prefill-2048-and-128-decodes", (1, 2048, 4096), (128, 1, 2048)),
    _step("prefill-512-and-64-decodes", (1, 512, 512), (64, 1, 4096)),
    replace(_step("prefill-pages-of-1", (4, 2048, 4096)), page_size=1),
    _oss(_step("prefill-sinks", (2, 4096, 4096))),
    _oss(_step("prefill-sinks-window", (2, 4096, 4096)), window=128),
    _wide(_step("prefill-d256", (2, 4096, 4096))),
    _wide(_step("prefill-d256-window", (2, 4096, 4096)), window=1024),
    replace(_wide(_step("prefill-d512", (2, 4096, 4096)), 512), kv_heads=2),
    replace(_step("prefill-invariant", (4, 2048, 2048)), is_invariant=True),
    *(
        _step(f"step-{count}x{keys}", (count, 1, keys))
        for count, keys in [(1, 512), (1, 8192), (8, 2048), (32, 1024), (200, 2000), (512, 256)]
    ),
    replace(_step("step-8-heads-on-1", (32, 1, 4096)), heads=8, kv_heads=1),
    replace(_step("step-28-heads-on-4", (64, 1, 2048)), heads=28, kv_heads=4),
    replace(_step("step-ungrouped-d96", (32, 1, 2048)), kv_heads=32, head_dim=96),
    replace(_step("step-d64", (64, 1, 4096)), head_dim=64),
    _oss(_step("step-sinks", (64, 1, 4096))),
    _oss(_step("step-sinks-window", (128, 1, 1024)), window=128),
    _wide(_step("step-d256", (32, 1, 4096))),
    replace(_wide(_step("step-d512", (32, 1, 4096)), 512), kv_heads=2),
    replace(_step("step-drafts-of-5", (32, 5, 8192)), heads=64, kv_heads=4),
    replace(_step("step-invariant", (32, 1, 4096)), is_invariant=True),
    replace(_step("shared-64x8192-and-256", (64, 1, 8448)), shared=8192),
    replace(_step("shared-128x2048-and-512", (128, 1, 2560)), shared=2048),
    _fp8(_step("fp8step-bf16-q", (64, 1, 4096)), True),
    _fp8(replace(_step("fp8step-bf16-q-d64", (64, 1, 4096)), head_dim=64), True),
    _fp8(_step("fp8step-8x2048", (8, 1, 2048))),
    _fp8(_wide(_step("fp8step-d256", (32, 1, 4096)))),
    _fp8(replace(_step("fp8step-pages-of-1", (64, 1, 4096)), page_size=1)),
    _fp8(_step("fp8prefill-bf16-q", (4, 2048, 4096)), True),
    _fp8(_step("fp8prefill-4x2048", (4, 2048, 4096))),
    _fp8(_mla(_step("fp8mla-16-heads", (64, 1, 8192)), 16)),
    _fp8(_mla(_step("fp8mla-128-heads", (64, 1, 8192)), 128)),
    _fp8(_mla(_step("fp8mla-bf16-q", (64, 1, 8192)), 16), True),
]
