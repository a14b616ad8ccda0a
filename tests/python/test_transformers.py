"""`attn_implementation="kiln"` beside eager attention, in float32 on the CPU."""

import importlib
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch
import transformers
from torch.nn.functional import scaled_dot_product_attention
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer
from transformers.masking_utils import (
    create_bidirectional_sliding_window_mask,
    create_causal_mask,
    create_sliding_window_causal_mask,
)

import kiln.transformers
from benchmarks import models
from kiln.transformers import _attention, _batching
from kiln.transformers._documents import Packing
from kiln.transformers._patterns import Pattern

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
    config = AutoConfig.for_model(name, **SMALL, **MODELS.get(name, {}))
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
def test_logits_and_gradients(name, longest, never_written):
    model, batch = small(name), padded_on_the_left((longest, 23, 1))

    def run():
        logits = model(**batch).logits[batch["attention_mask"] == 1]
        return logits, torch.autograd.grad(logits.square().mean(), list(model.parameters()))

    assert_close(*both_ways(model, run))


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_generation(name, cache, never_written):
    model, batch = small(name), padded_on_the_left((14, 5, 1))
    options = {"max_new_tokens": 10, "do_sample": False, "cache_implementation": cache}
    options |= {"return_dict_in_generate": True, "output_logits": True}
    assert_close(*both_ways(model, lambda: model.generate(**batch, **options).logits))


@pytest.mark.parametrize("how", ["positions", "positions and a cache", "a mask of ones", "offsets"])
@torch.no_grad()
def test_packed_documents(how, never_written):
    model, documents = small("gemma2"), [torch.randint(3, 97, (n,)) for n in (200, 3, 90)]
    collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=how == "offsets")
    batch = collate([{"input_ids": x.tolist()} for x in documents])
    if "mask" in how:
        batch["attention_mask"] = torch.ones_like(batch["input_ids"])
    packed = model(**batch, use_cache="cache" in how).logits[0]
    model.set_attn_implementation("eager")
    assert_close(packed, torch.cat([model(x[None]).logits[0] for x in documents]))


@pytest.mark.parametrize("positions", [[0, 1, 2, 3, 3, 3, 4], [0, 1, 2, 7, 8, 4, 5], [0] * 7])
@pytest.mark.parametrize("cache", [False, True])
@torch.no_grad()
def test_positions_that_are_not_a_collators(positions, cache):
    model, tokens = small("llama"), torch.randint(3, 97, (1, 7))
    given = {"position_ids": torch.tensor([positions]), "use_cache": cache}
    assert_close(*both_ways(model, lambda: model(tokens, **given).logits))


@torch.no_grad()
def test_the_positions_of_a_padded_row_mark_no_documents():
    model, tokens = small("llama"), torch.randint(3, 97, (1, 5))
    given = {
        "position_ids": torch.tensor([[0, 0, 1, 2, 3]]),
        "attention_mask": torch.tensor([[1, 0, 1, 1, 1]]),
    }
    assert_close(*both_ways(model, lambda: model(tokens, **given).logits[:, 2:]))


@pytest.fixture
def calls(monkeypatch):
    monkeypatch.setattr(_attention, "_attend", attend := Mock(wraps=kiln.attention))
    return attend.call_args_list


@pytest.fixture
def never_written(monkeypatch):
    monkeypatch.setattr(Pattern, "write", lambda *_, **__: pytest.fail("the mask was written out"))


def attend(q, k, v, mask, **given):
    out, _ = _attention.attention_forward(torch.nn.Module(), q, k, v, mask, **given)
    return out.transpose(1, 2)


def causal_mask(batch, length, padding=None, make=create_causal_mask, **extra):
    config = AutoConfig.for_model("mistral", sliding_window=5, attn_implementation="kiln")
    return make(config, torch.empty(batch, length, 8), padding, None, **extra)


I = torch.arange(40)  # noqa: E741
CAUSAL, NEAR = I[:, None] >= I, (I[:, None] - I).abs()
OFFSETS = dict.fromkeys(["cu_seq_lens_q", "cu_seq_lens_k"], torch.tensor([0, 12, 40]))


def restarting_at(*starts):
    return {"position_ids": (I - torch.tensor([max(x for x in starts if x <= i) for i in I]))[None]}


def apart(start):
    return (I[:, None] < start) == (start > I)


# How each is made, what it shows, and whether Kiln's packed layout can stand for it.
MASKS = {
    "causal": ({}, CAUSAL, True),
    "window": ({"make": create_sliding_window_causal_mask}, CAUSAL & (NEAR < 5), True),
    "two-sided window": ({"make": create_bidirectional_sliding_window_mask}, NEAR <= 5, True),
    "the same positions": (restarting_at(0, 12), CAUSAL, True),
    "other positions": (restarting_at(0, 30), CAUSAL & apart(30), False),
    "overlay": (
        {"and_mask_function": lambda b, h, q, kv: kv % 3 == 0},
        CAUSAL & (I % 3 == 0),
        False,
    ),
    "blocks": (
        {"block_sequence_ids": torch.where(I < 6, 0, -1)[None]},
        CAUSAL | ((I[:, None] < 6) & (I < 6)),
        False,
    ),
    "padding": ({"padding": (I != 20)[None]}, CAUSAL & (I != 20), False),
}


@pytest.mark.parametrize("name", MASKS)
def test_offsets_keep_the_rest_of_a_mask(name, calls, never_written):
    recipe, visible, is_packed = MASKS[name]
    q, k, v = torch.randn(3, 1, 2, 40, 16)
    out = attend(q, k, v, causal_mask(1, 40, **recipe), **OFFSETS)
    assert_close(out, scaled_dot_product_attention(q, k, v, visible & apart(12)))
    assert ("cu_seqlens_q" in calls[0].kwargs) == is_packed


@pytest.mark.parametrize("mask", ["lazy", "written", "none"])
def test_offsets_keep_a_bias(mask):
    (q, k, v), bias = torch.randn(3, 1, 2, 40, 16), torch.randn(1, 2, 40, 40)
    given = {"lazy": causal_mask(1, 40), "written": CAUSAL[None, None], "none": None}[mask]
    out = attend(q, k, v, given, position_bias=bias, is_causal=True, **OFFSETS)
    bias = bias.masked_fill(~(CAUSAL & apart(12)), -torch.inf)
    assert_close(out, scaled_dot_product_attention(q, k, v, bias))


def test_a_mask_is_used_again_with_other_offsets():
    (q, k, v), mask = torch.randn(3, 1, 2, 40, 16), causal_mask(1, 40)
    for start in 12, 30:
        out = attend(q, k, v, mask, **dict.fromkeys(OFFSETS, torch.tensor([0, start, 40])))
        assert_close(out, scaled_dot_product_attention(q, k, v, CAUSAL & apart(start)))


def test_offsets_of_other_tokens_are_refused():
    with pytest.raises(
        ValueError, match="cu_seq_lens_q: the offsets end at 40, but this layer has 50"
    ):
        attend(*torch.randn(3, 1, 2, 50, 16), None, **OFFSETS)


@pytest.mark.parametrize("offsets", [{}, OFFSETS], ids=["dense", "packed"])
def test_a_sink_for_each_query(offsets):
    inputs = [x.requires_grad_() for x in [*torch.randn(3, 1, 2, 40, 16), torch.randn(1, 2, 40, 1)]]
    q, k, v, sinks = inputs
    scores = (q @ k.mT / 4).masked_fill(~(CAUSAL & apart(12 if offsets else 0)), -torch.inf)
    exact = torch.cat([scores, sinks], -1).softmax(-1)[..., :-1] @ v
    out = attend(q, k, v, causal_mask(1, 40), sinks=sinks, **offsets)
    assert_close(*[(x, torch.autograd.grad(x.square().sum(), inputs)) for x in (out, exact)])


def test_indices_narrow_a_mask():
    q, k, v = torch.randn(3, 1, 2, 40, 16)
    indices = torch.stack([I, I // 2, I.flip(0), torch.full_like(I, -1)], -1)[None]
    selected = (indices[..., None] == I).any(-2)
    expected = attend(q, k, v, (CAUSAL & selected)[None])
    for mask in causal_mask(1, 40), CAUSAL[None, None]:
        assert_close(attend(q, k, v, mask, indices=indices), expected)


@pytest.mark.parametrize("block", [1, 3])
@pytest.mark.parametrize("trains", [False, True])
def test_few_selected_keys_are_gathered_unless_they_learn(block, trains, monkeypatch):
    q, (k, v) = torch.randn(2, 4, 1, 16, requires_grad=trains), torch.randn(2, 2, 2, 40, 16)
    indices = torch.tensor([[5, 13, 5, -1], [0, 2, 9, 7]]).expand(2, 1, 2, 4).transpose(1, 2)
    mask = (torch.tensor([[5 * block], [0]]) != I)[:, None, None]
    selected = (indices[..., None] == I // block).any(-2).repeat_interleave(2, 1)
    expected = attend(q, k, v, mask & selected)

    layer = SimpleNamespace(indexer=SimpleNamespace(block_size=block))
    monkeypatch.setattr(_attention, "_attend", attention := Mock(wraps=kiln.attention))
    given = {"indices" if block == 1 else "block_indices": indices}
    out, _ = _attention.attention_forward(layer, q, k, v, mask, **given)
    assert_close(out.transpose(1, 2), expected)
    assert ("key_indices" in attention.call_args.kwargs) != trains


@pytest.mark.parametrize("name", ["block_indices", "indices", "output_attentions", "a_new_idea"])
def test_other_keywords_are_refused_by_name(name):
    q, k, v = torch.randn(3, 1, 2, 40, 16)
    with pytest.raises(ValueError, match=f"^{name}: Kiln"):
        attend(q, k, v, None, **{name: torch.ones(1)})
    assert_close(attend(q, k, v, None, **{name: None}), attend(q, k, v, None))


@pytest.mark.parametrize("flag", [None, False, True])
def test_a_layer_with_no_mask_is_causal_as_with_sdpa(flag):
    layer, (q, k, v) = torch.nn.Module(), torch.randn(3, 1, 2, 40, 16)
    if flag is not None:
        layer.is_causal = flag
    ours = compiled(_attention.attention_forward)
    theirs = transformers.AttentionInterface()["sdpa"]
    assert_close(*[each(layer, q, k, v, None, sliding_window=5)[0] for each in (ours, theirs)])


def test_a_mask_reads_as_eager_attentions():
    mask, lowest = causal_mask(1, 40), torch.finfo(torch.float32).min
    written = torch.where(CAUSAL, 0, lowest)[None, None]
    assert (mask.shape, mask.ndim, mask.dtype) == (written.shape, 4, written.dtype)
    assert torch.equal(torch.cat([mask, mask], -1), torch.cat([written, written], -1))
    assert type(mask[..., :3]) is torch.Tensor
    assert mask.tolist() == written.tolist()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_model_may_change_its_mask(mode, calls):
    q, k, v = torch.randn(3, 1, 2, 40, 16)
    with mode():
        column = (mask := causal_mask(1, 40))[..., 3]
        assert_close(attend(q, k, v, mask), scaled_dot_product_attention(q, k, v, CAUSAL))
        column.fill_(-torch.inf)
        assert_close(
            attend(q, k, v, mask), scaled_dot_product_attention(q, k, v, CAUSAL & (I != 3))
        )
    assert ["bias" in call.kwargs for call in calls] == [False, True]


def test_a_mask_is_made_for_tokens_as_for_embeddings():
    mask = create_causal_mask(small("llama").config, torch.zeros(1, 40, 1).long(), None, None)
    q, k, v = torch.randn(3, 1, 2, 40, 16)
    assert_close(attend(q, k, v, mask), scaled_dot_product_attention(q, k, v, CAUSAL))


def test_a_mask_of_one_row_broadcasts():
    q, k, v = torch.randn(3, 2, 2, 40, 16)
    out = attend(q, k, v, causal_mask(1, 40, (I != 20)[None]))
    assert_close(out, scaled_dot_product_attention(q, k, v, CAUSAL & (I != 20)))


def test_a_mask_follows_a_model_that_is_spread_over_devices(never_written):
    mask = causal_mask(3, 40, padded_on_the_left()["attention_mask"])
    for device in map(torch.device, ["meta", "cpu"]):
        moved = mask.to(device, torch.bfloat16)
        assert (moved.device, moved.dtype) == (device, torch.bfloat16)
        options = moved.pattern.options(device, Packing.of({}))
        assert {x.device for x in options.values() if isinstance(x, torch.Tensor)} == {device}


def test_masks_and_offsets_on_each_device(device):
    model, batch = small("gemma2").to(device), padded_on_the_left()
    batch = {name: x.to(device) for name, x in batch.items()}
    assert_close(*both_ways(model, lambda: model(**batch).logits[batch["attention_mask"] == 1]))

    tokens = batch["input_ids"][:1]
    packing = {name: x.to(device) for name, x in (restarting_at(0, 12) | OFFSETS).items()}
    assert_close(*both_ways(model, lambda: model(tokens, **packing, use_cache=False).logits))


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointed_layers(reentrant, never_written):
    model, batch = small("llama").train(), padded_on_the_left()
    model.gradient_checkpointing_enable({"use_reentrant": reentrant})

    def gradients():
        model.zero_grad()
        model(**batch).logits[batch["attention_mask"] == 1].square().mean().backward()
        return [x.grad for x in model.parameters()]

    assert_close(*both_ways(model, gradients))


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


def compiled(model, fullgraph=True):
    torch.compiler.reset()
    return torch.compile(model, fullgraph=fullgraph, backend="aot_eager")


@torch.no_grad()
def test_a_model_compiles_whole(never_written):
    model, batch = small("llama"), padded_on_the_left()
    assert_close(compiled(model)(**batch).logits, model(**batch).logits)


@pytest.mark.parametrize("offsets", [False, True])
@torch.no_grad()
def test_packed_documents_compile(offsets, never_written):
    model, given = small("llama"), restarting_at(0, 12) | (OFFSETS if offsets else {})
    tokens = torch.randint(3, 97, (1, 40))
    assert_close(compiled(model)(tokens, **given).logits, model(tokens, **given).logits)


@torch.no_grad()
def test_a_model_that_reads_its_mask_compiles():
    model, batch = small("doge"), padded_on_the_left()
    assert_close(compiled(model)(**batch).logits, model(**batch).logits)


def test_generation_compiles_with_a_mask_from_outside_the_graph(never_written):
    model, batch = small("llama"), padded_on_the_left((14, 5, 1))
    options = {"max_new_tokens": 5, "do_sample": False, "cache_implementation": "static"}
    options |= {"return_dict_in_generate": True, "output_logits": True}
    expected = model.generate(**batch, **options).logits
    model.forward = compiled(model.forward)
    with torch._dynamo.config.patch(recompile_limit=2):  # For the prompt, and for a token.
        assert_close(model.generate(**batch, **options).logits, expected)


@torch.no_grad()
def test_a_mask_crosses_a_break_in_the_graph(never_written):
    def run(q, k, v, padding):
        mask = create_causal_mask(config, q[:, 0], padding, None)
        torch._dynamo.graph_break()
        return attend(q, k, v, mask)

    config, (q, k, v) = small("llama").config, torch.randn(3, 1, 2, 40, 16)
    out = compiled(run, fullgraph=False)(q, k, v, (I != 20)[None])
    assert_close(out, scaled_dot_product_attention(q, k, v, CAUSAL & (I != 20)))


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


@pytest.mark.parametrize(
    "name",
    [
        "cache.group_layers_by_attn_type",
        "cache.ATTN_TYPE_TO_ALLOCATOR",
        "cache.PagedAttentionCache.update",
        "continuous_api.ContinuousBatchingManager.switch_to_cb_friendly_attn",
        f"initialization.{_batching._PAGES_CHECK}",
    ],
)
def test_a_renamed_private_name_costs_only_continuous_batching(name, monkeypatch):
    mixin, start = transformers.GenerationMixin, "init_continuous_batching"
    monkeypatch.setattr(mixin, start, getattr(mixin, start))  # So that it is restored.
    monkeypatch.delattr(f"transformers.generation.continuous_batching.{name}")
    importlib.reload(kiln.transformers)

    model, tokens = small("llama"), torch.randint(3, 97, (1, 7))
    assert_close(*both_ways(model, lambda: model(tokens).logits))
    with pytest.raises(RuntimeError, match=f"^generate_batch: .*{name.split('.')[-1]}"):
        model.generate_batch(tokens.tolist())


def test_a_model_that_changes_what_it_caches_batches_without_pages():
    model, prompt = small("diffllama"), torch.randint(3, 97, (1, 9))
    greedy = transformers.GenerationConfig(max_new_tokens=8, do_sample=False, eos_token_id=-1)
    engine = transformers.ContinuousBatchingConfig(
        num_blocks=64, max_batch_tokens=24, max_blocks_per_request=0
    )
    (result,) = model.generate_batch(
        prompt.tolist(), greedy, continuous_batching_config=engine
    ).values()
    model.set_attn_implementation("eager")
    assert result.generated_tokens == model.generate(prompt, greedy)[0, 9:].tolist()


def test_the_benchmark_times_each_step():
    sizes = models.Sizes(prefill=(2, 40), training=(2, 20), prompts=(2, 9), new_tokens=2)
    speeds = models.measure(small("llama"), sizes, num_blocks=64, max_batch_tokens=24)
    assert list(speeds) == ["prefill", "training", "generate_batch"]
    assert min(speeds.values()) > 0
