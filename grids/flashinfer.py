"""FlashInfer's tests of ragged prefill with its CUTLASS back end."""

from collections.abc import Iterator
from itertools import product
from random import Random

from grids.grid import OFF_ON, Case, spell

HEADS, VALUE_DIM = 32, 128
SHAPES = list(product((8, 32), (128, 192)))  # KV heads, and head size
USUAL_SCALE = 128**-0.5


def uniform() -> Iterator[Case]:
    lengths = product((1, 17, 177, 377, 977), (1, 17, 544, 977, 1999))
    scales = 1.0, 192**-0.5, USUAL_SCALE
    for batch, (queries, keys), scale, causal in product((1, 2, 3, 9, 17), lengths, scales, OFF_ON):
        if queries <= keys or not causal:
            yield from _cases([queries] * batch, [keys] * batch, "bf16", scale, causal)


def varlen() -> Iterator[Case]:
    """The lengths are drawn here, within the ranges of the original's."""
    random = Random(0)
    batches = [
        [random.randint(1240, 1839) for _ in range(random.randint(1, 12))] for _ in range(151)
    ]
    for lengths, causal in product([[7], *batches], OFF_ON):
        yield from _cases(lengths, lengths, "bf16", USUAL_SCALE, causal, one_buffer=True)


def empty() -> Iterator[Case]:
    for dtype in "fp16", "bf16":
        yield from _cases([10] * 6 + [40], [50] + [0] * 6, dtype, USUAL_SCALE, False)


def _cases(
    queries: list[int], keys: list[int], dtype: str, scale: float, causal: bool, **others: bool
) -> Iterator[Case]:
    for kv_heads, head_dim in SHAPES:
        line = spell(
            "flashinfer",
            queries=queries,
            keys=keys,
            kv_heads=kv_heads,
            head_dim=head_dim,
            dtype=dtype,
            scale=scale,
            causal=causal,
            **others,
        )
        pairs = sum(a * b for a, b in zip(queries, keys, strict=True))
        yield Case(line, 2 * HEADS * pairs * (head_dim + VALUE_DIM))
