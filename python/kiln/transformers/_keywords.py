"""The keywords that reach a layer's attention. One that is not known here is refused."""

from collections.abc import Mapping
from typing import Any

# Kiln has each of these as an option, under the name beside it.
_OPTIONS = {
    "scaling": "scale",
    "softcap": "softcap",
    "position_bias": "bias",
    "s_aux": "sinks",
    "dropout": "dropout",
    "deterministic": "deterministic",
}
_HONOURED = {
    *_OPTIONS,
    *("is_causal", "sliding_window", "sinks", "token_counts"),
    *("cu_seq_lens_q", "cu_seq_lens_k", "position_ids"),
    *("block_table", "k_cache", "v_cache", "states_to_cache"),
}
# Models hand on to attention whatever they were given for their other parts.
_HARMLESS = {
    # What to return, and the loss.
    *("return_dict", "output_attentions", "output_hidden_states", "output_router_logits"),
    *("logits_to_keep", "labels", "shift_labels", "num_items_in_batch"),
    # The cache, which has done its work by now.
    *("use_cache", "cache", "past_key_values", "cache_position"),
    *("read_index", "write_index", "logits_indices", "logits_processor_args"),
    # What the offsets say already.
    *("max_length_q", "max_length_k", "max_seqlen", "seq_idx"),
    # Inputs of the embeddings.
    *("input_ids", "inputs_embeds", "token_type_ids", "mm_token_type_ids", "per_layer_inputs"),
    *("position_embeddings", "interpolate_pos_encoding", "special_tokens_mask"),
    # Inputs of the other half of an encoder and decoder.
    *("encoder_hidden_states", "encoder_attention_mask", "encoder_outputs"),
    *("decoder_input_ids", "decoder_inputs_embeds"),
    *("decoder_attention_mask", "decoder_position_ids"),
    # Images, videos and sounds.
    *("pixel_values", "pixel_values_videos", "pixel_position_ids", "pixel_attention_mask"),
    *("image_sizes", "image_grid_thw", "video_grid_thw", "grid_thw", "second_per_grid_ts"),
    *("input_features", "input_features_mask", "input_values", "mm_encoder_outputs"),
    *("vision_feature_layer", "vision_feature_select_strategy", "vision_aspect_ratio"),
}
_KNOWN = frozenset(_HONOURED | _HARMLESS)
_SELECTIONS = "indices", "block_indices"
_ADVICE = 'use attn_implementation="eager"'


def translate(given: Mapping[str, Any], has_mask: bool) -> dict[str, Any]:
    """Checks all the keywords, and returns the options for those that need only a new name."""
    if given.get("output_attentions"):
        raise ValueError(f"output_attentions: Kiln keeps no weights; {_ADVICE}")
    options = {}
    for name, value in given.items():
        if value is None:
            continue
        if name in _OPTIONS:
            options[_OPTIONS[name]] = value
        # The keys that a sparse model selects narrow its mask.
        elif name not in _KNOWN and not (name in _SELECTIONS and has_mask):
            raise ValueError(
                f"{name}: Kiln does not implement this keyword of attention; "
                f"if the model needs it, {_ADVICE}, and otherwise leave it out"
            )
    if not options.get("dropout"):
        options.pop("dropout", None)  # A call that names it is planned anew each time.
    return options
