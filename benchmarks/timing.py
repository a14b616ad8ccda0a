"""The timing method: short bursts, with the contenders taking turns and a rest between bursts.

Taking turns gives every contender the same clocks and temperature. Resting keeps the card under
its power limit, so these figures read higher than those of a `sustained` load, in which each turn
repeats its burst for a second.
"""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

BURSTS = 7
BURST_SECONDS = 0.015
REST_SECONDS = 0.040
SUSTAINED_SECONDS = 1.0
PROBE_CALLS = 3

Call = Callable[[], object]
Burst = Callable[[], float]  # Makes its calls, and returns the seconds that each took.


@dataclass(frozen=True)
class Timer:
    make_burst: Callable[[Call, int], Burst]

    def __call__(
        self, calls: Mapping[str, Call], turns: int = BURSTS, sustained: bool = False
    ) -> dict[str, float]:
        """The median seconds of one call of each contender."""
        bursts = {
            name: self.make_burst(call, self.count(call, BURST_SECONDS))
            for name, call in calls.items()
        }
        samples: dict[str, list[float]] = {name: [] for name in bursts}
        for _ in range(turns):
            for name, burst in bursts.items():
                time.sleep(REST_SECONDS)
                samples[name].append(_sustain(burst) if sustained else burst())
        return {name: statistics.median(seconds) for name, seconds in samples.items()}

    def count(self, call: Call, seconds: float) -> int:
        """How many calls make a burst of about that length."""
        return max(1, round(seconds / self.make_burst(call, PROBE_CALLS)()))


def _sustain(burst: Burst) -> float:
    end, seconds = time.perf_counter() + SUSTAINED_SECONDS, [burst()]
    while time.perf_counter() < end:
        seconds.append(burst())
    return statistics.fmean(seconds)


def _graph_burst(call: Call, count: int) -> Burst:
    call()  # Whatever a first call compiles or loads must not happen under capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(count):
            call()
    graph.replay()  # The first replay also uploads the graph.
    torch.cuda.synchronize()
    return lambda: _gpu_seconds(graph.replay, 1) / count


def _stream_burst(call: Call, count: int) -> Burst:
    call()
    torch.cuda.synchronize()
    return lambda: _gpu_seconds(call, count) / count


def _gpu_seconds(call: Call, count: int) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    for _ in range(count):
        call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def _host_burst(call: Call, count: int) -> Burst:
    call()

    def burst() -> float:
        start = time.perf_counter()
        for _ in range(count):
            call()
        return (time.perf_counter() - start) / count

    return burst


time_on_gpu = Timer(_graph_burst)
time_eagerly_on_gpu = Timer(_stream_burst)  # With no graph, as autograd is used.
time_on_cpu = Timer(_host_burst)
