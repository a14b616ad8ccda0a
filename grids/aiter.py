"""A seeded sample of the 92,928 cases in aiter's test of flash_attn_varlen_func.

Compiling is what costs, so the sample has few kernel variants and runs each on every shape. It
holds every pair of values of two axes.
"""

from collections.abc import Iterator
from itertools import combinations, product
from random import Random
from typing import Any

from grids.grid import OFF_ON, Case, spell

SEED = 0
BATCH, HEADS = 4, 9

HEAD_DIMS = 32, 40, 59, 64, 96, 111, 128, 160, 192, 224, 256
KV_HEADS = 9, 3, 1
LENGTHS = (
    *((1, 147), (113, 203), (128, 217), (113, 211), (108, 256), (256, 512), (512, 256)),
    *((1024, 1024), (1023, 1024), (1024, 1023), (2048, 2048)),
)
COMPILED: dict[str, tuple[object, object]] = {  # With the head size, these choose the kernels.
    "dtype": ("fp16", "bf16"),
    "dropout": (0.0, 0.17),
    "causal": OFF_ON,
    "window": OFF_ON,
    "alibi": OFF_ON,
}
FLAGS = "deterministic", "return_lse", "return_attn_probs"

VARIANTS = 6  # For each head size. Fewer cannot hold every pair of five two-valued axes.


def sample() -> Iterator[Case]:
    random = Random(SEED)
    for head_dim in HEAD_DIMS:
        for variant, lengths, kv_heads in product(_variants(random), LENGTHS, KV_HEADS):
            flags = {name: random.choice(OFF_ON) for name in FLAGS}
            sizes = {"batch": BATCH, "heads": HEADS, "kv_heads": kv_heads, "lengths": lengths}
            line = spell("aiter", **sizes, head_dim=head_dim, **variant, **flags)
            yield Case(line, 4 * BATCH * HEADS * lengths[0] * lengths[1] * head_dim)


def _variants(random: Random) -> list[dict[str, Any]]:
    """Each axis has one value in the first variant and two others, a different two for each axis.

    So two axes both have theirs in the first variant, each has it somewhere without the other, and
    between them they leave at least one of the six variants in which neither does.
    """
    places = random.sample(list(combinations(range(1, VARIANTS), 2)), len(COMPILED))
    columns = []
    for values, others in zip(COMPILED.values(), places, strict=True):
        one, other = random.sample(values, 2)
        columns.append([one if row in (0, *others) else other for row in range(VARIANTS)])
    return [dict(zip(COMPILED, row, strict=True)) for row in zip(*columns, strict=True)]
