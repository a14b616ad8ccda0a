"""The timing method: short bursts, with the contenders taking turns and a rest between bursts.

Taking turns gives every contender the same clocks and temperature. Resting keeps the card under
its power limit, so these figures read higher than those of a `sustained` load, in which each turn
repeats its burst for a second.
"""

import statistics
import time
from collections.abc import Callable, Mapping

import torch

BURSTS = 7
BURST_SECONDS = 0.015
REST_SECONDS = 0.040
SUSTAINED_SECONDS = 1.0
PROBE_CALLS = 3

Call = Callable[[], object]
Burst = Callable[[], float]  # Makes its calls, and returns the seconds that each took.
Timer = Callable[[Mapping[str, Call], int, bool], dict[str, float]]


def time_on_gpu(
    calls: Mapping[str, Call], turns: int = BURSTS, sustained: bool = False
) -> dict[str, float]:
    """The median seconds of one call of each contender, replayed from a CUDA graph."""
    return _take_turns(calls, _graph_burst, turns, sustained)


def time_eagerly_on_gpu(
    calls: Mapping[str, Call], turns: int = BURSTS, sustained: bool = False
) -> dict[str, float]:
    """The same with no graph, as autograd is used."""
    return _take_turns(calls, _stream_burst, turns, sustained)


def time_on_cpu(
    calls: Mapping[str, Call], turns: int = BURSTS, sustained: bool = False
) -> dict[str, float]:
    """The median seconds of one call of each contender, by the wall clock."""
    return _take_turns(calls, _host_burst, turns, sustained)


def _take_turns(
    calls: Mapping[str, Call], make_burst: Callable[[Call, int], Burst], turns: int, sustained: bool
) -> dict[str, float]:
    bursts = {}
    for name, call in calls.items():
        estimate = make_burst(call, PROBE_CALLS)()
        bursts[name] = make_burst(call, max(1, round(BURST_SECONDS / estimate)))

    samples: dict[str, list[float]] = {name: [] for name in bursts}
    for _ in range(turns):
        for name, burst in bursts.items():
            time.sleep(REST_SECONDS)
            samples[name].append(_sustain(burst) if sustained else burst())
    return {name: statistics.median(seconds) for name, seconds in samples.items()}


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
