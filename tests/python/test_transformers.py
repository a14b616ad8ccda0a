"""`attn_implementation="kiln"` beside eager attention, in float32 on the CPU."""

from unittest.mock import Mock

import pytest
import torch
import transformers
from torch.nn.functional import scaled_dot_product_attention
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer
from transformers.masking_utils import create_causal_mask

import kiln.transformers
from benchmarks import models
from kiln.transformers import _attention

pytestmark = pytest.mark.xdist_group("transformers")

PROMPTS = ["The kiln needs a week to cool, and", "Clay", "When the last cone bends, they"]
SMALL = {"vocab_size": 97, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
SMALL |= {"initializer_range": 0.2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
MODELS = {
    "llama": {},
    "gemma2": {"sliding_window": 9, "attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 9},
    "gpt_oss": {"sliding_window": 9, "num_local_experts": 2, "num_experts_per_tok": 1},
}


def pretrained(kind, name, side):
    try:
        model = kind.from_pretrained(name, attn_implementation="kiln", dtype=torch.float32)
        tokenizer = AutoTokenizer.from_pretrained(name, padding_side=side)
    except OSError as error:
        pytest.skip(f"the model is out of reach: {error}")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return model, tokenizer(PROMPTS, padding=True, return_tensors="pt")


def small(name):
    config = AutoConfig.for_model(name, **SMALL, **MODELS[name])
    return AutoModelForCausalLM.from_config(config, attn_implementation="kiln").eval()


def both_ways(model, function):
    """With Kiln, and then with eager attention."""
    assert model.config._attn_implementation == "kiln"
    ours = function()
    model.set_attn_implementation("eager")
    theirs = function()
    model.set_attn_implementation("kiln")
    return ours, theirs


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=2e-4)


def padded_on_the_left(lengths=(40, 23, 1)):
    used = torch.arange(max(lengths)).flip(0) < torch.tensor(lengths)[:, None]
    return {"input_ids": torch.randint(3, 97, used.shape) * used, "attention_mask": used.long()}


@pytest.mark.parametrize("name", ["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
@torch.no_grad()
def test_pretrained_decoders(name):
    model, batch = pretrained(AutoModelForCausalLM, name, "left")
    assert_close(*both_ways(model, lambda: model(**batch).logits[batch.attention_mask == 1]))
    greedy = {"max_new_tokens": 12, "do_sample": False}
    assert torch.equal(*both_ways(model, lambda: model.generate(**batch, **greedy)))


@torch.no_grad()
def test_pretrained_bert():
    model, batch = pretrained(AutoModelForMaskedLM, "google-bert/bert-base-uncased", "right")
    ours, theirs = both_ways(model, lambda: model(**batch).logits[batch.attention_mask == 1])
    assert_close(ours, theirs)
    assert torch.equal(ours.argmax(-1), theirs.argmax(-1))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("longest", [40, 300])
def test_logits_and_gradients(name, longest):
    model, batch = small(name), padded_on_the_left((longest, 23, 1))

    def run():
        logits = model(**batch).logits[batch["attention_mask"] == 1]
        return logits, torch.autograd.grad(logits.square().mean(), list(model.parameters()))

    assert_close(*both_ways(model, run))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation(name, cache):
    model, batch = small(name), padded_on_the_left((14, 5, 1))
    options = {"max_new_tokens": 10, "do_sample": False, "cache_implementation": cache}
    options |= {"return_dict_in_generate": True, "output_logits": True}
    assert_close(*both_ways(model, lambda: model.generate(**batch, **options).logits))


@pytest.mark.parametrize("how", ["positions", "positions and a cache", "offsets"])
@torch.no_grad()
def test_packed_documents(how):
    model, documents = small("gemma2"), [torch.randint(3, 97, (n,)) for n in (200, 3, 90)]
    collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=how == "offsets")
    batch = collate([{"input_ids": x.tolist()} for x in documents])
    packed = model(**batch, use_cache="cache" in how).logits[0]
    model.set_attn_implementation("eager")
    assert_close(packed, torch.cat([model(x[None]).logits[0] for x in documents]))


@pytest.mark.parametrize("overlay", [None, "and_mask_function", "block_sequence_ids"])
def test_offsets_keep_the_rest_of_a_mask(overlay):
    config, starts = small("llama").config, torch.tensor([0, 12, 40])
    blocks = torch.where(torch.arange(40) < 6, 0, -1)[None]
    extras = {"and_mask_function": lambda b, h, q, kv: kv % 3 == 0, "block_sequence_ids": blocks}
    extra = {overlay: extras[overlay]} if overlay else {}
    mask = create_causal_mask(config, torch.empty(1, 40, 8), None, None, **extra).to("cpu")
    assert mask.is_plain() == (overlay is None)

    q, k, v = torch.randn(3, 1, 2, 40, 16)
    offsets = {"cu_seq_lens_q": starts, "cu_seq_lens_k": starts}
    out, _ = _attention.attention_forward(torch.nn.Module(), q, k, v, mask, **offsets)
    i, zero = torch.arange(40), torch.tensor(0)
    visible = mask.function(zero, zero, i[:, None], i) & ((i[:, None] < 12) == (i < 12))
    assert_close(out.transpose(1, 2), scaled_dot_product_attention(q, k, v, visible))


def test_a_mask_follows_a_model_that_is_spread_over_devices():
    padding = padded_on_the_left()["attention_mask"]
    mask = create_causal_mask(small("llama").config, torch.empty(3, 40, 8), padding, None)
    for device in map(torch.device, ["meta", "cpu"]):
        options = mask.to(device).options(device, {})
        assert {x.device for x in options.values() if isinstance(x, torch.Tensor)} == {device}


@torch.no_grad()
def test_a_users_own_mask():
    model, tokens = small("llama"), torch.randint(3, 97, (2, 20))
    hidden = (torch.rand(2, 1, 20, 20) < 0.5) & ~torch.eye(20, dtype=torch.bool)
    mask = torch.zeros(hidden.shape).masked_fill(hidden, -torch.inf)
    assert_close(*both_ways(model, lambda: model(tokens, attention_mask=mask).logits))


@torch.no_grad()
def test_t5s_position_bias():
    config = transformers.T5Config(vocab_size=97, d_model=32, d_kv=8, d_ff=32, num_layers=1)
    batch = padded_on_the_left() | {"decoder_input_ids": torch.randint(97, (3, 7))}
    logits = []
    for name in "kiln", "eager":
        torch.manual_seed(0)
        model = transformers.AutoModelForSeq2SeqLM.from_config(config, attn_implementation=name)
        logits.append(model.eval()(**batch).logits)
    assert_close(*logits)


@torch.no_grad()
def test_a_model_compiles_whole():
    model, batch = small("llama"), padded_on_the_left()
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_close(compiled(**batch).logits, model(**batch).logits)


@pytest.mark.parametrize("name", MODELS)
def test_continuous_batching(name, monkeypatch):
    monkeypatch.setattr(_attention, "append", append := Mock(wraps=kiln.append))
    model, prompts = small(name), [torch.randint(3, 97, (n,)).tolist() for n in (30, 4, 17, 1)]
    greedy = transformers.GenerationConfig(max_new_tokens=8, do_sample=False, eos_token_id=-1)
    engine = transformers.ContinuousBatchingConfig(num_blocks=64, max_batch_tokens=24)
    results = model.generate_batch(prompts, greedy, continuous_batching_config=engine)
    assert model.config._attn_implementation == "kiln"
    assert append.called == (name == "llama")  # The engine gives block tables only with no windows.

    model.set_attn_implementation("eager")
    expected = [model.generate(torch.tensor([x]), greedy)[0, len(x) :].tolist() for x in prompts]
    assert [result.generated_tokens for result in results.values()] == expected


def test_the_benchmark_times_each_step():
    sizes = models.Sizes(prefill=(2, 40), training=(2, 20), prompts=(2, 9), new_tokens=2)
    speeds = models.measure(small("llama"), sizes, num_blocks=64, max_batch_tokens=24)
    assert list(speeds) == ["prefill", "training", "generate_batch"]
    assert min(speeds.values()) > 0
