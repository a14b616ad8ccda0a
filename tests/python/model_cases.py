"""The ways in which the sweep calls a model. Each returns the tensors to compare."""

import inspect
from contextlib import contextmanager
from unittest.mock import patch

import torch
import transformers
from transformers import AttentionInterface

LENGTHS = 12, 7
DOCUMENTS = 8, 1, 7
GREEDY = {"max_new_tokens": 3, "do_sample": False, "eos_token_id": -1}


def tokens(*shape):
    return torch.randint(3, 100, shape)


def parameters(model):
    return inspect.signature(model.forward).parameters


def takes(model, name):
    return name in parameters(model)


def pixels(config, batch):
    size = getattr(config, "image_size", None) or 64
    size = (size, size) if isinstance(size, int) else size
    frames = [config.num_frames] if hasattr(config, "num_frames") else []
    return torch.randn(batch, *frames, getattr(config, "num_channels", 3), *size)


def patches(config):
    """An image as a list of patches, and its grid."""
    width = 3 * getattr(config, "temporal_patch_size", 1) * config.patch_size**2
    return torch.randn(16, width), torch.tensor([[1, 4, 4]])


def is_chat(model):
    """Whether it takes images in place of some tokens, and so runs on text alone too."""
    return model.can_generate() and model.main_input_name == "input_ids"


def inputs(model, used):
    """Whatever the model reads, for rows of which `used` marks the tokens. Also marks outputs."""
    batch, config, main = len(used), model.config, model.main_input_name
    given = {}
    if main == "input_values":
        used = used.repeat_interleave(400, 1)
        given = {main: torch.randn(used.shape), "attention_mask": used.long()}
    elif main == "input_features":
        bins = getattr(getattr(config, "encoder_config", config), "num_mel_bins", 80)
        if config.model_type == "whisper":
            given = {main: torch.randn(batch, bins, 2 * config.max_source_positions)}
        else:
            used = used.repeat_interleave(8, 1)
            given = {main: torch.randn(*used.shape, bins), "attention_mask": used.long()}
    elif takes(model, "input_ids"):
        ids = tokens(*used.shape) * used
        ids[used.cumsum(1) * used == used.sum(1, keepdim=True)] = 2  # Some models pool at the end.
        given = {"input_ids": ids, "attention_mask": used.long()}
    elif takes(model, "grid_thw"):
        given = dict(zip([next(iter(parameters(model))), "grid_thw"], patches(config), strict=True))
    if takes(model, "pixel_values") and not takes(model, "grid_thw") and not is_chat(model):
        given["pixel_values"] = pixels(getattr(config, "vision_config", config), batch)
    if takes(model, "decoder_input_ids"):
        given["decoder_input_ids"] = tokens(batch, 6)
    return given


def outputs(result, used=None):
    """Every tensor of floats that a model returned, without its padding."""
    found = []
    for x in result.values() if isinstance(result, dict) else result:
        if isinstance(x, dict):
            found += outputs(x, used)
        elif isinstance(x, torch.Tensor) and x.is_floating_point() and x.numel():
            found.append(x[used] if used is not None and x.shape[:2] == used.shape else x)
    return found


def right_padding():
    return torch.arange(max(LENGTHS)) < torch.tensor(LENGTHS)[:, None]


def plain(model):
    given = inputs(model, torch.ones(2, max(LENGTHS), dtype=torch.bool))
    given.pop("attention_mask", None)
    return outputs(model(**given))


def padded(used):
    def run(model):
        given = inputs(model, used)
        assert "attention_mask" in given
        if canvas := getattr(model.config, "canvas_length", 0):  # A decoder that reads the prompt.
            given["decoder_attention_mask"] = torch.nn.functional.pad(used, (0, canvas), value=True)
        return outputs(model(**given), used)

    return run


def packed(offsets):
    def run(model):
        collate = transformers.DataCollatorWithFlattening(return_flash_attn_kwargs=offsets)
        given = collate([{"input_ids": tokens(n).tolist()} for n in DOCUMENTS])
        del given["labels"]
        if takes(model, "use_cache"):
            given["use_cache"] = offsets
        return outputs(model(**given))

    return run


def image(model):
    """A prompt with an image in it."""
    config, vision = model.config, model.config.vision_config
    if takes(model, "image_grid_thw"):
        given = dict(zip(["pixel_values", "image_grid_thw"], patches(vision), strict=True))
    else:
        given = {"pixel_values": pixels(vision, 1)}
    if takes(model, "pixel_attention_mask"):  # Each prompt has a list of images.
        given["pixel_values"] = given["pixel_values"][None]
    if takes(model, "image_sizes") and config.model_type != "llava":
        given["image_sizes"] = torch.tensor([given["pixel_values"].shape[-2:]])
    features = model.base_model.get_image_features(**given, return_dict=True).pooler_output
    count = sum(x.numel() // x.shape[-1] for x in features)
    ids = torch.cat([tokens(1, 2), torch.full((1, count), config.image_token_id), tokens(1, 6)], 1)
    for name in "token_type_ids", "mm_token_type_ids":
        if takes(model, name):
            given[name] = (ids == config.image_token_id).long()
    return outputs(model(input_ids=ids, attention_mask=torch.ones_like(ids), **given))


def cached(kind):
    def run(model):
        given = inputs(model, right_padding().flip(1))
        options = {"max_new_tokens": 3, "min_new_tokens": 3, "do_sample": False, "num_beams": 1}
        options |= {"return_dict_in_generate": True, "output_logits": True}
        first, second, third = model.generate(**given, **options, cache_implementation=kind).logits
        return [first, second, third]

    return run


def continuous(model):
    prompts = [tokens(n).tolist() for n in LENGTHS]
    greedy = transformers.GenerationConfig(**GREEDY)
    engine = transformers.ContinuousBatchingConfig(
        num_blocks=16, max_batch_tokens=16, return_logprobs=True
    )
    errors = []
    manager = transformers.generation.ContinuousBatchingManager
    fail = manager._handle_critical_error

    def note_and_fail(self, error, *rest):
        errors.append(error)
        fail(self, error, *rest)

    with patch.object(manager, "_handle_critical_error", note_and_fail):
        results = model.generate_batch(
            prompts, greedy, continuous_batching_config=engine, progress_bar=False
        )
    if errors:
        raise errors[0]
    assert [len(x.logprobs) for x in results.values()] == [3, 3]
    return [torch.tensor(x.logprobs) for x in results.values()]


def one_by_one(model):
    """What `continuous` gives, from `generate`."""
    prompts = [tokens(1, n) for n in LENGTHS]
    options = GREEDY | {"return_dict_in_generate": True, "output_logits": True}
    steps = [model.generate(x, transformers.GenerationConfig(**options)).logits for x in prompts]
    return [torch.cat(logits).log_softmax(1).amax(1) for logits in steps]


CASES = {
    "plain": plain,
    "right": padded(right_padding()),
    "left": padded(right_padding().flip(1)),
    "positions": packed(offsets=False),
    "offsets": packed(offsets=True),
    "image": image,
    "dynamic": cached("dynamic"),
    "static": cached("static"),
    "continuous": continuous,
}


@contextmanager
def documents_kept_apart():
    """Eager attention ignores what it is told of documents. Here it hides them from each other."""
    number = torch.repeat_interleave(torch.tensor(DOCUMENTS))
    apart = torch.where(number[:, None] == number, 0, -torch.inf)

    def find(self, implementation, eager):
        def attend(module, query, key, value, attention_mask, **given):
            is_told = any(given.get(x) is not None for x in ("cu_seq_lens_q", "position_ids"))
            if is_told and (query.shape[2], key.shape[2]) == apart.shape:
                attention_mask = apart if attention_mask is None else attention_mask + apart
            return eager(module, query, key, value, attention_mask, **given)

        return attend

    with patch.object(AttentionInterface, "get_interface", find):
        yield
