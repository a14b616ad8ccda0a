"""A tiny random model for any model type of transformers, made by shrinking its default config."""

import copy

import torch
import transformers
from transformers.models.auto import modeling_auto as auto

VOCABULARY, WIDTH, HEAD, WINDOW = 120, 128, 32, 5
MOST_PARAMETERS = 30_000_000

# Every head is 32 wide, so that all models share their kernels.
SIZES = {
    WIDTH: """hidden_size d_model n_embd embed_dim dim emb_dim embedding_size word_embed_proj_dim
        embedding_dim attention_hidden_size lru_width projection_dim output_hidden_size
        out_hidden_size encoder_hidden_size decoder_hidden_size cross_attention_hidden_size
        pooler_hidden_size projection_size audio_hidden_size condition_dim upsample_groups
        text_hidden_size""",
    64: """intermediate_size ffn_dim d_ff n_inner encoder_ffn_dim decoder_ffn_dim ffn_hidden_size
        moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size dff d_inner
        intermediate_size_mlp dense_intermediate_size expert_ffn_hidden_size mlp_dim hidden_dim
        moe_shared_expert_intermediate_size decoder_intermediate_size""",
    HEAD: """head_dim d_kv kv_channels v_head_dim global_head_dim attention_head_dim swa_head_dim
        qk_head_dim d_head index_head_dim linear_key_head_dim linear_value_head_dim q_lora_rank
        kv_lora_rank o_lora_rank mamba_d_head mamba_head_dim hidden_size_per_layer_input
        swa_v_head_dim linear_head_dim""",
    16: """qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_d_state ssm_state_size state_size
        mamba_chunk_size chunk_size""",
    4: """num_attention_heads n_head n_heads num_heads encoder_attention_heads attention_heads
        decoder_attention_heads decoder_num_attention_heads encoder_num_attention_heads
        swa_num_attention_heads num_experts num_local_experts n_routed_experts moe_num_experts
        zero_expert_num linear_num_value_heads linear_num_heads""",
    2: """num_experts_per_tok num_experts_per_token moe_topk moe_k top_k_experts index_n_heads
        linear_num_key_heads index_topk_blocks index_block_size o_groups""",
    1: """num_expert_group n_group topk_group n_groups mamba_n_groups first_k_dense_replace
        n_shared_experts""",
    0: "num_kv_shared_layers",
    2 * WIDTH: "mamba_d_ssm",
    8: "mamba_n_heads mamba_num_heads",
    6: "index_topk local_attention attention_chunk_size attention_window_size",
    WINDOW: "sliding_window sliding_window_size window_size",
    VOCABULARY: """vocab_size vocab_size_per_layer_input decoder_vocab_size src_vocab_size
        tgt_vocab_size entity_vocab_size unpadded_vocab_size""",
}
SIZE_OF = {name: size for size, names in SIZES.items() for name in names.split()}
DEPTHS = """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers depth
    num_decoder_layers num_encoder_layers decoder_num_hidden_layers""".split()  # noqa: SIM905
NEEDED = "vocab_size", "num_experts_per_tok", "n_routed_experts", "n_shared_experts"
SPECIAL_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
SPECIAL_TOKENS |= {"decoder_start_token_id": 1}

# What the rules above miss, and features that a default config leaves off.
CHANGES = {
    "phimoe mixtral phi3 starcoder2 step3p5": {"sliding_window": WINDOW},
    "gemma2": {"attn_logit_softcapping": 1.0},
    "falcon": {"alibi": True},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "minimax_m3_vl_text": {"layer_types": ["full_attention", "indexed_attention"]},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "granitemoehybrid": {"layer_types": ["linear_attention", "full_attention"]},
    "hunyuan_v1_dense hunyuan_v1_moe ministral": {"head_dim": HEAD},
    "zaya": {"num_experts_per_tok": 1},
    "zamba2": {"mamba_headdim": HEAD},
    "xmod": {"default_language": "en_XX"},
    "nemotron": {"num_key_value_heads": 2},
    "dots3_note_text": {"num_key_value_heads": 4, "per_layer_config": None},
    "glm5_next_text": {"index_kpool": 2},
    "diffusion_gemma_text": {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 64},
    "qwen4_text qwen4_moe_text qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": HEAD,
        "indexer_budget": 4,
        "indexer_compress_ratio": 2,
    },
}
# Their rotary embedding has three sections, whose default sizes are not in the config.
SECTIONED = ("qwen2_vl", "qwen2_5_vl", "qwen2_5_omni", "paddleocr", "glm4v", "glm_image", "glm_ocr")

TASKS = [
    (auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES, transformers.AutoModelForSeq2SeqLM),
    (auto.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING_NAMES, transformers.AutoModelForSpeechSeq2Seq),
    (auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES, transformers.AutoModelForImageTextToText),
    (auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES, transformers.AutoModelForMaskedLM),
    (auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, transformers.AutoModelForCausalLM),
    (auto.MODEL_MAPPING_NAMES, transformers.AutoModel),
]
MODEL_TYPES = sorted({name for names, _ in TASKS for name in names})


def tiny_config(model_type):
    default = transformers.CONFIG_MAPPING[model_type]()
    return type(default)(**shrunk(default))


def tiny_model(model_type, implementation):
    """The weights depend on the type alone, and are large enough that every key matters."""
    task = next(task for names, task in TASKS if model_type in names)
    config = tiny_config(model_type)
    if implementation == "eager":
        with torch.device("meta"):
            outline = task.from_config(copy.deepcopy(config), attn_implementation="eager")
        if (count := outline.num_parameters()) > MOST_PARAMETERS:
            largest = max(outline.named_parameters(), key=lambda named: named[1].numel())
            raise MemoryError(f"{count} parameters, with {largest[0]} of {largest[1].shape}")
    torch.manual_seed(0)
    model = task.from_config(config, attn_implementation=implementation, dtype=torch.float32)
    with torch.no_grad():
        for weight in model.parameters():
            if weight.dim() > 1:
                weight.normal_(std=(weight.shape[1:].numel() or 1) ** -0.5)
            elif weight.is_floating_point():
                weight.add_(torch.randn_like(weight), alpha=0.2)
    return model.eval()


def shrunk(config):
    """The arguments of a small config with the same kinds of layers."""
    given = config.to_dict()
    for derived in "transformers_version", "out_features", "out_indices", "stage_names":
        given.pop(derived, None)
    depth = next((given[name] for name in DEPTHS if type(given.get(name)) is int), None)
    per_layer = [name for name, x in given.items() if isinstance(x, list) and len(x) == depth]
    kept = one_of_each_kind([given[name] for name in per_layer if "type" in name])
    small = {}
    for name, value in given.items():
        if isinstance(part := vars(config).get(name), transformers.PreTrainedConfig):
            value = shrunk(part)  # noqa: PLW2901
        small[name] = shrunk_value(name, value, given)
        if name in DEPTHS and type(value) is int:
            small[name] = min(value, len(kept))
        elif name in per_layer and depth > len(kept):
            small[name] = [shrunk_value(name, value[layer], given) for layer in kept]
    if overrides := given.get("per_layer_config"):
        by_layer = {int(layer): changes for layer, changes in overrides.items()}
        small["per_layer_config"] = {
            new: {name: shrunk_value(name, x, given) for name, x in by_layer[old].items()}
            for new, old in enumerate(kept)
            if old in by_layer
        }
    rope = small.get("rope_parameters") or {}
    is_sectioned = config.model_type.startswith(SECTIONED) and config.model_type.endswith("text")
    if "mrope_section" in rope or is_sectioned:
        pairs = int(small.get("qk_rope_head_dim", HEAD) * rope.get("partial_rotary_factor", 1)) // 2
        rope["mrope_section"] = [pairs - 2 * (pairs // 3), pairs // 3, pairs // 3]
    if "mm_tokens_per_image" in small:
        small["mm_tokens_per_image"] = 4
    if given.get("head_dim") and given["head_dim"] == given.get("qk_rope_head_dim"):
        small["head_dim"] = small["qk_rope_head_dim"]
    for types, changes in CHANGES.items():
        if config.model_type in types.split():
            small |= changes
    return small


def shrunk_value(name, value, given):
    if name in SPECIAL_TOKENS:
        return SPECIAL_TOKENS[name]
    if value is None and name in NEEDED:
        return SIZE_OF[name]
    if type(value) is not int or value <= 0 or (name == "window_size" and "patch_size" in given):
        return value
    if name.endswith(("key_value_heads", "kv_heads")):
        return 4 if value == given.get("num_attention_heads", value) else min(value, 2)
    if name.endswith(("token_id", "token_index")):
        return VOCABULARY - 1 - value % 19
    if name == "image_size" and type(given.get("patch_size")) is int and "depths" not in given:
        return 4 * given["patch_size"]
    return SIZE_OF.get(name, value)


def one_of_each_kind(lists):
    """The numbers of two layers or more, among which each kind is found."""
    first = {}
    for layer, kind in enumerate(zip(*lists, strict=True)):
        first.setdefault(repr(kind), layer)
    return sorted(first.values())[:4] if len(first) > 1 else [0, 1]
