"""Times whole steps of vLLM, with Kiln and with another back end. See docs/vllm.md.

python -m benchmarks.engine --kv-cache-dtype fp8
"""

import argparse
import json
import os
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import kiln

LLAMA_3_8B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "max_position_embeddings": 131072,
    "num_attention_heads": 32,
    "num_hidden_layers": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
LONGEST = 32768


@dataclass
class Times:
    first_tokens: float
    """Seconds until every request has a token."""
    decode_step: float
    """The median of the steps after that."""
    total: float


class Engine:
    def __init__(self, settings: dict[str, Any], shrink: int) -> None:
        self.vllm, self.shrink, self.random = import_module("vllm"), shrink, random.Random(0)
        self.engine = self.vllm.LLM(**settings).llm_engine

    def prompts(self, count: int, length: int) -> list[list[int]]:
        length = max(length // self.shrink, 1)
        return [self.random.choices(range(10, 100), k=length) for _ in range(count)]

    def time(self, prompts: list[list[int]], replies: int) -> Times:
        greedy = {"temperature": 0, "ignore_eos": True, "detokenize": False}
        sampling = self.vllm.SamplingParams(max_tokens=max(replies // self.shrink, 3), **greedy)
        for prompt in prompts:
            self.engine.add_request(str(time.time_ns()), {"prompt_token_ids": prompt}, sampling)
        answered: set[str] = set()
        start, ends = time.perf_counter(), []
        while self.engine.has_unfinished_requests():
            answered.update(output.request_id for output in self.engine.step())
            if len(answered) == len(prompts):
                ends.append(time.perf_counter() - start)
        steps = [end - before for before, end in pairwise(ends)]
        return Times(ends[0], statistics.median(steps), ends[-1])


def measure(settings: dict[str, Any], shrink: int) -> tuple[dict[str, float], int]:
    """Each row in seconds, and how many kernels Kiln compiled after start-up."""
    engine = Engine(settings, shrink)
    compiled, prompts, timed = kiln.compile_count(), engine.prompts, engine.time
    rows = {"First token of the first request": timed(prompts(1, 512), 4).first_tokens}
    timed(prompts(4, 4096), 4)
    busy = timed(prompts(64, 4096), 128)
    rows["64 requests of 4,096 in and 128 out"] = busy.total
    rows["Decode step at 64 x 4,096"] = busy.decode_step
    for count, length in (1, 128), (1, 8000), (64, 128):
        rows[f"Decode step at {count} x {length:,}"] = timed(prompts(count, length), 48).decode_step
    firsts = [timed(prompts(1, LONGEST), 3).first_tokens for _ in range(3)]
    rows[f"First token after {LONGEST:,}"] = statistics.median(firsts)
    (shared,) = prompts(1, 8192)
    timed([shared], 3)
    sharers = timed([shared + own for own in prompts(64, 32)], 64)
    rows["Decode step of 64 requests that share 8,192"] = sharers.decode_step
    return rows, kiln.compile_count() - compiled


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a name or a folder; by default Llama-3-8B's shape")
    parser.add_argument("--against", default="FLASH_ATTN", help="the other back end")
    parser.add_argument("--kv-cache-dtype", default="auto")
    parser.add_argument("--shrink", type=int, default=1, help="divide every length by this")
    parser.add_argument("--settings", type=json.loads, default={}, help="for vllm.LLM, as JSON")
    flags = parser.parse_args()
    os.environ.update(VLLM_ENABLE_V1_MULTIPROCESSING="0", VLLM_NO_USAGE_STATS="1")

    results = []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(LLAMA_3_8B))
        settings = {
            "model": flags.model or folder,
            "load_format": "auto" if flags.model else "dummy",
            "kv_cache_dtype": flags.kv_cache_dtype,
            "max_model_len": LONGEST // flags.shrink + 128,
            "max_num_batched_tokens": 8192,
            "max_num_seqs": 64,
            "skip_tokenizer_init": True,
        } | flags.settings
        for backend in flags.against, "KILN":
            with ProcessPoolExecutor(1, get_context("spawn")) as process:
                named = settings | {"attention_backend": backend}
                results.append(process.submit(measure, named, flags.shrink).result())

    (theirs, _), (ours, compiled) = results
    print(f"| | {flags.against}, ms | Kiln, ms | Speed-up |\n|---|---:|---:|---:|")
    for row, seconds in ours.items():
        other = theirs[row]
        print(f"| {row} | {1e3 * other:.2f} | {1e3 * seconds:.2f} | {other / seconds:.3f} |")
    mean = statistics.geometric_mean(theirs[row] / ours[row] for row in ours)
    print(f"\nGeometric mean: {mean:.3f}. Kernels that Kiln compiled after start-up: {compiled}.")


if __name__ == "__main__":
    main()
