"""Real vLLM serves models with Kiln, and gives what transformers gives."""

import pytest
import torch
from checkpoints import SMOLLM, errors_of, expect_as_transformers, saved, smollm, tokens
from spies import spy_on
from vllm.config import PoolerConfig
from vllm.model_executor.layers.attention import Attention, MLAAttention
from vllm_engine import engine, generate, reply_of, requests

import kiln
from kiln.vllm import _attention, _common

essential = pytest.mark.essential
# Some take several steps to prefill, and the last finds the start of another in the cache.
PROMPTS = [tokens(1), tokens(45), tokens(7), tokens(70), tokens(45) + tokens(9)]


@essential
def test_smollm_with_chunked_prefill_and_prefix_caching():
    model, prompts = smollm()
    with engine(SMOLLM) as llm:
        served = requests(llm, prompts, 8)
    assert len(prompts[-1]) > 32 == served[-1].num_cached_tokens
    expect_as_transformers(model, prompts, map(reply_of, served))


@pytest.mark.parametrize(
    "family",
    [
        pytest.param("gpt_oss", marks=essential),  # Sinks and windows
        pytest.param("gemma3_text", marks=essential),  # Windows
        "gemma2",  # Softcap
        "bloom",  # ALiBi
        "llama4_text",  # Chunks
    ],
)
def test_families(family, tmp_path):
    model = saved(family, tmp_path)
    with engine(tmp_path) as llm:
        expect_as_transformers(model, PROMPTS, generate(llm, PROMPTS))


@essential
def test_deepseek_v3(tmp_path):
    model = saved("deepseek_v3", tmp_path)
    prompts = [tokens(3), tokens(450), tokens(20), tokens(450)[:200] + tokens(150), tokens(9)]
    with engine(tmp_path, max_num_batched_tokens=300) as llm:
        expect_as_transformers(model, prompts, generate(llm, prompts))


def test_mla_reads_a_long_past_in_pieces(tmp_path, monkeypatch):
    model, merges = saved("deepseek_v3", tmp_path), spy_on(monkeypatch, "merge")
    monkeypatch.setattr(MLAAttention, "chunked_prefill_workspace_size", 2 * 70)
    prompts = [tokens(200), tokens(130)]
    longer = [prompts[0] + tokens(140), tokens(5), prompts[1] + tokens(135)]
    with engine(tmp_path, max_num_batched_tokens=400) as llm:
        generate(llm, prompts, 1)
        expect_as_transformers(model, longer, generate(llm, longer))
    assert len(merges) == 5 * model.config.num_hidden_layers  # Of 192 and 128 cached tokens.


@pytest.mark.parametrize("family", ["bert", "modernbert"])  # The second has windows.
def test_encoders(family, tmp_path):
    model, prompts = saved(family, tmp_path).base_model, [tokens(3), tokens(40), tokens(17)]
    model.save_pretrained(tmp_path)
    settings = {"enable_prefix_caching": False, "max_num_batched_tokens": 512}
    pooling = {"runner": "pooling", "pooler_config": PoolerConfig(task="token_embed")}
    with engine(
        tmp_path, tokenizer=SMOLLM, skip_tokenizer_init=False, **settings, **pooling
    ) as llm:
        inputs = [{"prompt_token_ids": prompt} for prompt in prompts]
        served = llm.encode(inputs, pooling_task="token_embed", use_tqdm=False)
    for prompt, request in zip(prompts, served, strict=True):
        states = model(torch.tensor([prompt])).last_hidden_state[0]
        torch.testing.assert_close(request.outputs.data, torch.nn.functional.normalize(states))


@pytest.mark.parametrize(
    ("family", "cache", "fp8_queries", "stored", "most_error"),
    [
        ("llama", "auto", True, torch.bfloat16, 0.03),
        ("llama", "fp8", False, torch.float8_e4m3fn, 0.1),
        ("llama", "fp8", True, torch.float8_e4m3fn, 0.1),
        ("llama", "fp8_e5m2", False, torch.float8_e5m2, 0.2),
        ("deepseek_v3", "fp8", False, torch.float8_e4m3fn, 0.1),
    ],
)
def test_narrow_caches(family, cache, fp8_queries, stored, most_error, tmp_path, monkeypatch):
    """Each bound is about 1.5 times the format's largest relative error, or for bfloat16 eight."""
    model, calls = saved(family, tmp_path), spy_on(monkeypatch, "attention")
    prompts = [*PROMPTS, tokens(300)]
    settings = {"dtype": "bfloat16", "kv_cache_dtype": cache, "max_num_batched_tokens": 160}
    with engine(tmp_path, **settings, additional_config={"kiln_fp8_queries": fp8_queries}) as llm:
        for layer in llm.llm_engine.vllm_config.compilation_config.static_forward_context.values():
            if isinstance(layer, Attention | MLAAttention):  # As a checkpoint would set them.
                layer._q_scale.fill_(0.3), layer._k_scale.fill_(0.05), layer._v_scale.fill_(0.11)
        _, errors = errors_of(model, prompts, generate(llm, prompts))
    assert errors.mean() < most_error
    q, k, _ = calls[-1].args
    assert k.dtype == stored
    assert q.dtype == (stored if fp8_queries else torch.bfloat16)


@pytest.mark.parametrize("family", ["llama", "deepseek_v3"])
def test_speculative_decoding(family, tmp_path, monkeypatch):
    model, calls = saved(family, tmp_path), spy_on(monkeypatch, "attention")
    saved("llama", draft := tmp_path / "draft")  # It is always right about itself.
    drafter = {"method": "draft_model", "model": str(draft), "num_speculative_tokens": 3}
    drafter["attention_backend"] = "KILN"
    with engine(tmp_path, speculative_config=drafter) as llm:
        calls.clear()
        replies = generate(llm, PROMPTS[:3], 12)
    expect_as_transformers(model, PROMPTS[:3], replies)
    assert {1, 4} <= {call.options["max_seqlen_q"] for call in calls}


@pytest.mark.parametrize("family", ["llama", "deepseek_v3"])
def test_batch_invariance(family, tmp_path, monkeypatch):
    """A token's bits do not depend on its batch, nor on how its prompt was cut into steps."""
    saved(family, tmp_path)
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    calls = spy_on(monkeypatch, "attention")
    with engine(tmp_path, dtype="bfloat16", max_num_batched_tokens=400) as llm:
        calls.clear()
        generate(llm, [tokens(300)], 1)
    (q, k, v), options = calls[0].args, calls[0].options

    def attend(first, end):
        part = {"cu_seqlens_q": torch.tensor([0, end - first]).int(), "max_seqlen_q": end - first}
        part |= {"seqused_k": torch.tensor([end]), "out": None}
        part |= {"qv": options["qv"][first:end]} if "qv" in options else {}
        return kiln.attention(q[first:end], k, v, **options | part)

    whole = attend(0, 300)
    for first, end in (0, 7), (7, 290), (100, 200), (299, 300):
        assert torch.equal(attend(first, end), whole[first:end])


def test_a_step_is_planned_once_and_in_vllms_own_buffers(tmp_path, monkeypatch):
    """A CUDA graph holds the addresses of the step that it captured."""
    model = saved("llama", tmp_path)
    plans, calls = spy_on(monkeypatch, "plan_step"), spy_on(monkeypatch, "attention")
    prompts = [tokens(400) + tokens(count) for count in (3, 4, 5, 6)]
    with engine(tmp_path, dtype="bfloat16", max_num_batched_tokens=512) as llm:
        generate(llm, prompts[:1], 1)
        plans.clear(), calls.clear()
        _, errors = errors_of(model, prompts, generate(llm, prompts, 5))
    assert errors.mean() < 0.03
    assert len(plans) == 5
    assert len(calls) == 5 * model.config.num_hidden_layers
    assert calls[-1].options["step"] is plans[-1].result
    assert plans[-1].result[1, :4].tolist() == [384] * 4  # The keys that each shares.
    for name in "cu_seqlens_q", "seqused_k", "block_table":
        assert len({call.options[name].data_ptr() for call in calls}) == 1


def test_a_bad_page_id_is_named_and_spoils_no_other_request(tmp_path, monkeypatch):
    model, logged, prompts = saved("llama", tmp_path), [], [tokens(5), tokens(5, seed=1)]

    def spoiled(common, requests):
        batch = _common.paged(common, requests)
        if not logged and requests == 2:
            batch["block_table"] = batch["block_table"].clone()
            batch["block_table"][1, 0] = 1 << 30
        return batch

    with engine(tmp_path) as llm:
        monkeypatch.setattr(_attention, "paged", spoiled)
        monkeypatch.setattr(_common.logger, "error", lambda _, message: logged.append(message))
        first, _ = generate(llm, prompts)
        assert logged == ["block_table_tensor: a page id of request 1 is out of range"]
        expect_as_transformers(model, prompts[:1], [first])
        expect_as_transformers(model, PROMPTS, generate(llm, PROMPTS))


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        ({"kv_cache_dtype": "int8_per_token_head"}, "kv_cache_dtype"),
        ({"block_size": 8}, "block_size"),
    ],
)
def test_refusals(settings, name, tmp_path):
    saved("llama", tmp_path)
    with pytest.raises(ValueError, match=f"{name} not supported"), engine(tmp_path, **settings):
        pass
