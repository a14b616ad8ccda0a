"""vLLM's sparse MLA. Its indexer needs a GPU, so a rule picks the keys, in transformers too."""

import pytest
import torch
from checkpoints import errors_of, expect_as_transformers, saved, tokens
from spies import spy_on
from transformers import CONFIG_MAPPING
from transformers.models.deepseek_v32.modeling_deepseek_v32 import DeepseekV32Indexer
from vllm.model_executor.models.deepseek_v2 import DeepseekV32IndexerCache, Indexer
from vllm_engine import engine, generate

PROMPTS = [tokens(1), tokens(45), tokens(7), tokens(70), tokens(45) + tokens(9)]


def picks(positions):
    """Six for each query, in up to three pages."""
    return (positions[:, None] - torch.arange(6) ** 2).clamp(min=-1).int()


@pytest.fixture(autouse=True)
def _pick_by_rule(monkeypatch):
    def in_vllm(indexer, states, queries, positions, rotary):
        indexer.topk_indices_buffer[: len(positions)] = picks(positions)

    def in_transformers(indexer, hidden_states, **others):
        return picks(torch.arange(hidden_states.shape[1]))[None]

    monkeypatch.setattr(Indexer, "forward", in_vllm)
    for name in "get_kv_cache_spec", "get_kv_cache_config":  # It depends on the release.
        monkeypatch.setattr(DeepseekV32IndexerCache, name, lambda *_: None, raising=False)
    monkeypatch.setattr(DeepseekV32Indexer, "forward", in_transformers)
    # vLLM registers V3's config under this model type, so the next model would have no indexer.
    monkeypatch.setattr(CONFIG_MAPPING, "_extra_content", {})


def test_deepseek_v32(tmp_path):
    model = saved("deepseek_v32", tmp_path)
    with engine(tmp_path) as llm:
        expect_as_transformers(model, PROMPTS, generate(llm, PROMPTS))


@pytest.mark.parametrize(
    ("cache", "rotary_dtype"), [("fp8", torch.float8_e4m3fn), ("fp8_ds_mla", torch.bfloat16)]
)
def test_fp8_caches(cache, rotary_dtype, tmp_path, monkeypatch):
    """The bound is that of dense MLA on such a cache."""
    sizes = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_head_dim": 80, "index_head_dim": 64}
    model, calls = saved("deepseek_v32", tmp_path, **sizes), spy_on(monkeypatch, "attention")
    with engine(tmp_path, dtype="bfloat16", kv_cache_dtype=cache) as llm:
        _, errors = errors_of(model, PROMPTS, generate(llm, PROMPTS))
    assert errors.mean() < 0.1
    assert "key_indices" in calls[-1].options
    _, rotary, latent = calls[-1].args
    assert (rotary.dtype, latent.dtype) == (rotary_dtype, torch.float8_e4m3fn)
