"""Tokens per second of a Llama-shaped model with random weights, with Kiln and with SDPA."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import transformers

import kiln.transformers  # noqa: F401

LLAMA_1B = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
LLAMA_1B |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128_256}


@dataclass
class Sizes:
    prefill: tuple[int, int] = 4, 8192  # Sequences, and the tokens of each.
    training: tuple[int, int] = 2, 4096
    prompts: tuple[int, int] = 32, 512
    new_tokens: int = 64


def tokens_per_second(step: Callable[[], int], repeats: int = 3) -> float:
    """The median, after a first step that compiles. `step` returns its count of tokens."""
    speeds = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        tokens = step()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        speeds.append(tokens / (time.perf_counter() - start))
    return statistics.median(speeds[1:])


def measure(model: Any, sizes: Sizes, **engine: Any) -> dict[str, float]:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-6, fused=True)

    def draw(shape: tuple[int, int]) -> torch.Tensor:
        return torch.randint(model.config.vocab_size, shape, device=model.device)

    @torch.no_grad()
    def prefill() -> int:
        model(tokens := draw(sizes.prefill), logits_to_keep=1)
        return tokens.numel()

    def train() -> int:
        model(tokens := draw(sizes.training), labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        return tokens.numel()

    def generate() -> int:
        results = model.generate_batch(
            draw(sizes.prompts).tolist(),
            transformers.GenerationConfig(max_new_tokens=sizes.new_tokens, eos_token_id=-1),
            continuous_batching_config=transformers.ContinuousBatchingConfig(**engine),
            progress_bar=False,
        )
        return sum(len(result.generated_tokens) for result in results.values())

    steps = {"prefill": prefill, "training": train, "generate_batch": generate}
    return {name: tokens_per_second(step) for name, step in steps.items()}


def main() -> None:
    config = transformers.AutoConfig.for_model("llama", **LLAMA_1B, tie_word_embeddings=True)
    for name in "kiln", "sdpa":
        with torch.device("cuda"):
            model = transformers.AutoModelForCausalLM.from_config(
                config, attn_implementation=name, dtype=torch.bfloat16
            )
        for step, speed in measure(model, Sizes()).items():
            print(f"{name}, {step}: {speed:,.0f} tokens/s on {torch.cuda.get_device_name()}")


if __name__ == "__main__":
    main()
