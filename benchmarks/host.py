"""What a warm call from Python costs the host. Needs a GPU. host.cpp does the same from C."""

import statistics
import time
from collections.abc import Callable

import torch

import kiln

BURSTS, CALLS = 21, 100  # Too few calls to fill the driver's queue.


def microseconds(call: Callable[[int], object]) -> float:
    """`call` is given a number that it has not had before."""
    samples = []
    for burst in range(BURSTS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for number in range(burst * CALLS, (burst + 1) * CALLS):
            call(number)
        samples.append((time.perf_counter() - start) / CALLS * 1e6)
    return statistics.median(samples)


def measure(name: str, q: torch.Tensor, kv: torch.Tensor, options: kiln.Options) -> None:
    fewer = [q[:, : q.shape[1] - number % q.shape[1]] for number in range(BURSTS * CALLS)]
    repeated = microseconds(lambda _: kiln.attention(q, kv, kv, **options))
    scaled = microseconds(lambda n: kiln.attention(q, kv, kv, **options | {"scale": 1 / (n + 1)}))
    cut = microseconds(lambda n: kiln.attention(fewer[n], kv, kv, **options))
    print(f"{name}: {repeated:.1f} us, {scaled:.1f} with a new scale, {cut:.1f} with new lengths")


def main() -> None:
    q, kv = (torch.zeros(8, 128, n, 128, dtype=torch.bfloat16, device="cuda") for n in (32, 8))
    pages = torch.arange(64, dtype=torch.int32, device="cuda").view(8, 8)
    paged: kiln.Options = {"causal": True, "block_table": pages, "seqused_k": pages[0] + 100}
    drafts, cache = q[:, :8].contiguous(), kv.view(64, 16, 8, 128)
    measure("dense", q, kv, {"causal": True})
    measure("dense, with a ticket counter", q.repeat(8, 1, 1, 1), kv.repeat(8, 1, 1, 1), {})
    measure("paged, whole", drafts, cache, paged | {"split": False})
    measure("paged, split", drafts, cache, paged)
    measure("decode", drafts[:, :2].contiguous(), cache, paged)
    measure("dense, under autograd", q.clone().requires_grad_(), kv, {"causal": True})

    new, slots, values = kv[0, :64].clone(), pages.flatten().long(), cache.clone()
    writing = microseconds(lambda _: kiln.append(new, new, cache, values, slot_mapping=slots))
    print(f"cache write: {writing:.1f} us")


if __name__ == "__main__":
    main()
