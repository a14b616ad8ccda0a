"""Models for the engines to serve, and transformers as the judge of what they generate."""

from unittest.mock import patch

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tiny_models import CHANGES, SIZE_OF, VOCABULARY, tiny_model

SMOLLM = "HuggingFaceTB/SmolLM2-135M"
STORY = "In a village by the sea there lived an old fisherman, who went out every day before dawn. "

# What the engines need of a config, and the real models have.
YARN = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 2.0, "mscale": 1.0, "mscale_all_dim": 1.0}
YARN |= {"original_max_position_embeddings": 256}
PUBLISHED = {
    "deepseek_v3 deepseek_v32": {
        "scoring_func": "sigmoid",
        "topk_method": "noaux_tc",
        "rope_parameters": YARN,
        "moe_layer_freq": 1,
    },
    "gemma2": {"hidden_act": "gelu_pytorch_tanh"},
    "llama4_text": {"attention_chunk_size": 16, "interleave_moe_layer_step": 0, "moe_layers": []},
}


def smollm():
    """The model, and prompts of which the last two start with the same 40 tokens."""
    texts = ["The capital of France is", "def fibonacci(n):", 2 * STORY + "One", 2 * STORY + "His"]
    prompts = AutoTokenizer.from_pretrained(SMOLLM)(texts)["input_ids"]
    options = {"dtype": torch.float32, "attn_implementation": "eager"}
    return AutoModelForCausalLM.from_pretrained(SMOLLM, **options), prompts


def saved(model_type, folder, **sizes):
    """A tiny random model, whose checkpoint is now in that folder."""
    with patch.dict(CHANGES, PUBLISHED), patch.dict(SIZE_OF, sizes):
        model = tiny_model(model_type, "eager")
    model.save_pretrained(folder)
    return model


def tokens(count, seed=0):
    generator = torch.Generator().manual_seed(count + 1000 * seed)
    return torch.randint(3, VOCABULARY, (count,), generator=generator).tolist()


def errors_of(model, prompts, replies):
    """Each reply is its tokens and their logprobs. Gives whether all are greedy, and errors."""
    are_greedy, errors = True, []
    for prompt, (reply, logprobs) in zip(prompts, replies, strict=True):
        with torch.no_grad():
            logits = model(torch.tensor([prompt + reply[:-1]])).logits[0, len(prompt) - 1 :]
        are_greedy &= logits.argmax(-1).tolist() == reply
        errors.append(logits.log_softmax(-1)[range(len(reply)), reply] - torch.tensor(logprobs))
    return are_greedy, torch.cat(errors).abs()


def expect_as_transformers(model, prompts, replies):
    """In float32."""
    are_greedy, errors = errors_of(model, prompts, replies)
    assert errors.max() < 1e-3
    assert are_greedy
