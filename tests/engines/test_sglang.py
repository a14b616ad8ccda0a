"""Real SGLang serves models with Kiln, and gives what transformers and its own back end give."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from checkpoints import SMOLLM, errors_of, expect_as_transformers, saved, smollm, tokens
from sglang.kernels.ops.speculative.spec_tree import TreeMaskMode
from sglang.srt.entrypoints.engine import Engine
from sglang.srt.speculative import eagle_utils

from kiln.sglang._batches import copy_trees

SMALL = {
    "attention_backend": "kiln",
    "chunked_prefill_size": 32,
    "context_length": 512,
    "device": "cpu",
    "dtype": "float32",
    "grammar_backend": "none",
    "host": "127.0.0.1",
    "max_running_requests": 8,
    "max_total_tokens": 4096,
    "skip_tokenizer_init": True,
}
PROMPTS = [tokens(1), tokens(45), tokens(7), tokens(70), tokens(45) + tokens(9)]


@contextmanager
def engine(model, **settings):
    started = Engine(model_path=str(model), **SMALL | settings)
    try:
        yield started
    finally:
        started.shutdown()


def requests(served, prompts, length=6):
    greedy = {"temperature": 0, "max_new_tokens": length, "ignore_eos": True}
    return served.generate(input_ids=prompts, sampling_params=greedy, return_logprob=True)


def reply_of(request):
    return request["output_ids"], [x for x, *_ in request["meta_info"]["output_token_logprobs"]]


def generate(served, prompts, length=6):
    return [reply_of(request) for request in requests(served, prompts, length)]


def test_smollm_with_chunked_prefill_and_the_radix_cache():
    model, prompts = smollm()
    with engine(SMOLLM) as served:
        ours = requests(served, prompts[:3], 8) + requests(served, prompts[3:], 8)
    with engine(SMOLLM, attention_backend="torch_native") as served:
        theirs = requests(served, prompts, 8)
    assert ours[-1]["meta_info"]["cached_tokens"] >= 40
    assert [x["output_ids"] for x in ours] == [x["output_ids"] for x in theirs]
    expect_as_transformers(model, prompts, map(reply_of, ours))


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("gemma2", {}),  # Softcap and windows
        ("gemma3_text", {}),
        ("deepseek_v3", {}),
        ("llama", {"page_size": 16, "enable_mixed_chunk": True}),
    ],
)
def test_families(family, settings, tmp_path):
    model = saved(family, tmp_path)
    with engine(tmp_path, **settings) as served:
        expect_as_transformers(model, PROMPTS, generate(served, PROMPTS))


def test_shared_prefixes(tmp_path):
    """The bound is about eight times bfloat16's largest relative error."""
    model, prompts = saved("llama", tmp_path), [tokens(400) + tokens(n) for n in (3, 4, 5, 6)]
    settings = {"dtype": "bfloat16", "chunked_prefill_size": 256}
    with engine(tmp_path, **settings) as served:
        generate(served, prompts[:1], 1)
        _, errors = errors_of(model, prompts, generate(served, prompts))
    assert errors.mean() < 0.03


def test_trees_of_drafts(tmp_path):
    model, prompts = saved("llama", tmp_path), [3 * tokens(6), tokens(20)]
    drafts = {"speculative_algorithm": "NGRAM", "speculative_num_draft_tokens": 6}
    with engine(tmp_path, **drafts, speculative_ngram_max_bfs_breadth=3) as served:
        requests(served, prompts, 12)  # The next ones are drafted from these.
        again = requests(served, prompts, 12)
    assert again[0]["meta_info"]["spec_verify_ct"] < 11
    expect_as_transformers(model, prompts, map(reply_of, again))


def test_trees_are_found_in_the_mask_that_a_gpu_gets(monkeypatch):
    monkeypatch.setattr(eagle_utils, "default_tree_mask_mode", lambda: TreeMaskMode.FULL_MASK)
    lengths, expected = [7, 1, 30], torch.rand(3, 5, 5) < 0.5
    rows = [
        torch.cat([torch.ones(5, n).bool(), x], 1) for n, x in zip(lengths, expected, strict=True)
    ]
    mask = SimpleNamespace(custom_mask=torch.cat([x.flatten() for x in rows]))
    padded = SimpleNamespace(seq_lens=torch.tensor([*lengths, 1]), spec_info=mask)
    copy_trees(padded, trees := torch.ones(6, 5, 5, dtype=torch.bool))
    assert torch.equal(trees[:3], expected)
