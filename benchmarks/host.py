"""What a warm call costs the host, from Python and from C. Needs a GPU."""

import statistics
import time
from collections.abc import Callable

import torch

import kiln
from kiln._forward import prepare_forward
from kiln._problem import Problem

BURSTS, CALLS = 21, 100  # Too few calls to fill the driver's queue.


def microseconds(call: Callable[[], object]) -> float:
    samples = []
    for _ in range(BURSTS):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        samples.append((time.perf_counter() - start) / CALLS * 1e6)
    return statistics.median(samples)


def measure(name: str, q: torch.Tensor, kv: torch.Tensor, options: kiln.Options) -> None:
    """The figure for C is `kiln_plan_run` on prepared arguments, with one call from Python."""
    plan, arguments, _results = prepare_forward(Problem(q, kv, kv, options), None, False, False)
    workspace = q.new_empty(size := plan.workspace_bytes(16, 16 * 128, 32), dtype=torch.uint8)
    address = workspace.data_ptr()
    from_python = microseconds(lambda: kiln.attention(q, kv, kv, **options))
    from_c = microseconds(lambda: plan.run(arguments, 0, address, size))
    print(f"{name}: {from_python:.1f} us from Python, {from_c:.1f} us from C")


def main() -> None:
    q, kv = (torch.zeros(8, 128, n, 128, dtype=torch.bfloat16, device="cuda") for n in (32, 8))
    pages = torch.arange(64, dtype=torch.int32, device="cuda").view(8, 8)
    paged: kiln.Options = {"causal": True, "block_table": pages, "seqused_k": pages[0] + 100}
    measure("dense", q, kv, {"causal": True})
    measure("dense, with a ticket counter", q.repeat(2, 1, 1, 1), kv.repeat(2, 1, 1, 1), {})
    measure("paged, whole", q[:, :1], kv.view(64, 16, 8, 128), paged | {"split": False})
    measure("paged, split", q[:, :1], kv.view(64, 16, 8, 128), paged)


if __name__ == "__main__":
    main()
