"""vLLM in this process, with Kiln as its back end."""

from contextlib import contextmanager

from cold import only_warmed_kernels
from vllm import LLM, SamplingParams
from vllm.distributed import cleanup_dist_env_and_memory

SMALL = {
    "attention_backend": "KILN",
    "block_size": 16,
    "dtype": "float32",
    "enable_prefix_caching": True,
    "enforce_eager": True,
    "kv_cache_memory_bytes": 32 << 20,
    "max_model_len": 512,
    "max_num_batched_tokens": 32,
    "max_num_seqs": 4,
    "skip_tokenizer_init": True,
}


@contextmanager
def engine(model, **settings):
    try:
        with only_warmed_kernels():
            yield LLM(str(model), **SMALL | settings)
    finally:
        cleanup_dist_env_and_memory()


def requests(llm, prompts, length=6):
    greedy = SamplingParams(
        temperature=0, max_tokens=length, logprobs=0, ignore_eos=True, detokenize=False
    )
    return llm.generate([{"prompt_token_ids": x} for x in prompts], greedy, use_tqdm=False)


def reply_of(request):
    (output,) = request.outputs
    chosen = zip(output.token_ids, output.logprobs, strict=True)
    return [*output.token_ids], [logprobs[token].logprob for token, logprobs in chosen]


def generate(llm, prompts, length=6):
    return [reply_of(request) for request in requests(llm, prompts, length)]
