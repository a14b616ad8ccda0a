"""The example variants beside compiled FlexAttention, and a user's causal mask beside Kiln's."""

from collections.abc import Callable
from functools import partial
from math import isqrt
from statistics import geometric_mean
from typing import Any

import torch
from torch import Tensor
from torch._functorch import config as functorch_config
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import kiln
from benchmarks import timing
from examples import variants

BATCH, TOKENS, HEADS, HEAD_DIM = 8, 4096, 16, 128
ERROR_LIMIT = 0.02

Contender = Callable[[], Tensor]


def examples() -> dict[str, tuple[kiln.Options, list[Tensor]]]:
    """Each with the tensors that it learns."""
    ids = (torch.rand(BATCH, TOKENS) < 1 / 1024).cumsum(1)
    table = torch.randn(HEADS, 257, requires_grad=True)
    return {
        "documents": (variants.documents(ids), []),
        "prefix-LM": (variants.prefix_lm(torch.randint(TOKENS // 2, (BATCH,))), []),
        "neighbourhood": (variants.neighbourhood(isqrt(TOKENS), isqrt(TOKENS), 6), []),
        "relative bias": (variants.relative_bias(table), [table]),
    }


def flex(inputs: list[Tensor], mods: kiln.Options) -> Contender:
    """Its block mask is made beforehand, while Kiln's time includes making its own."""
    torch.compiler.reset()
    compiled: Any = torch.compile(flex_attention, dynamic=False)
    score_mod, mask_mod = mods.get("score_mod"), mods.get("mask_mod")
    # With a learned table, its default of three stages does not fit an H100's shared memory.
    options = {"bwd_num_stages": 2} if score_mod else None
    mask = create_block_mask(mask_mod, BATCH, None, TOKENS, TOKENS, "cuda") if mask_mod else None

    def call() -> Tensor:
        turned = (x.transpose(1, 2) for x in inputs)
        out: Tensor = compiled(*turned, score_mod, mask, kernel_options=options)
        return out.transpose(1, 2)

    return call


def race(name: str, ours: Contender, theirs: Contender, learned: list[Tensor]) -> list[float]:
    """How many times as fast ours is, forward and backward."""
    calls = {"ours": ours, "theirs": theirs}
    outs = {side: call() for side, call in calls.items()}
    incoming = torch.randn_like(outs["ours"])
    backward = {
        side: partial(torch.autograd.grad, out, learned, incoming, retain_graph=True)
        for side, out in outs.items()
    }
    results = ([outs[side], *backward[side]()] for side in calls)
    for found, expected in zip(*results, strict=True):
        if not (found - expected).float().norm() <= ERROR_LIMIT * expected.float().norm():
            raise SystemExit(f"{name}: the results differ")

    with torch.no_grad():
        passes = {"forward": timing.time_on_gpu(calls)}
    passes["backward"] = timing.time_eagerly_on_gpu(backward)
    for direction, times in passes.items():
        print(f"{name}, {direction}: {times['ours'] * 1e3:.3f} / {times['theirs'] * 1e3:.3f} ms")
    return [times["theirs"] / times["ours"] for times in passes.values()]


def main() -> None:
    torch.manual_seed(0)
    torch.set_default_device("cuda")
    functorch_config.donated_buffer = False  # So that a graph can be kept.
    shape = BATCH, TOKENS, HEADS, HEAD_DIM
    inputs = [torch.randn(shape, dtype=torch.bfloat16, requires_grad=True) for _ in "qkv"]

    print(f"Kiln / FlexAttention, on {torch.cuda.get_device_name()}")
    ratios = []
    for name, (mods, learned) in examples().items():
        # Flex takes so long over a table's gradient that one sequence must do.
        own = [x[:1].detach().requires_grad_() for x in inputs] if learned else inputs
        ours = partial(kiln.attention, *own, **mods)
        ratios.append(race(name, ours, flex(own, mods), own + learned))
    forward, backward = map(geometric_mean, zip(*ratios, strict=True))
    print(f"Over FlexAttention: {forward:.2f} forward, {backward:.2f} backward")

    attend = partial(kiln.attention, *inputs)
    written = partial(attend, mask_mod=lambda b, h, q, kv: kv <= q)
    race("A user's causal mask / the built-in", written, partial(attend, causal=True), inputs)


if __name__ == "__main__":
    main()
