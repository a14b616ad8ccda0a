"""The options of fmha_v2's test of fp8 training, at its sizes and at some that it lacks."""

from collections.abc import Iterator
from itertools import product

from grids.grid import OFF_ON, Case, spell

# (batch, longest, heads, head size)
SIZES = (32, 512, 16, 64), (3, 200, 2, 64), (2, 1100, 4, 128), (3, 300, 2, 40), (2, 400, 2, 256)


def cases() -> Iterator[Case]:
    for batch, longest, heads, head_dim in SIZES:
        kinds = ("full", "random", "linear"), ("normal", "integers", "ones"), (0.0, 0.1), OFF_ON
        for lengths, data, dropout, all_e5m2 in product(*kinds):
            line = spell(
                "fp8_training",
                batch=batch,
                longest=longest,
                heads=heads,
                head_dim=head_dim,
                lengths=lengths,
                data=data,
                dropout=dropout,
                all_e5m2=all_e5m2,
            )
            yield Case(line, 4 * batch * heads * longest**2 * head_dim)
