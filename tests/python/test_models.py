"""A part of `model_sweep.py`: the model types that are unusual, and a sample of the rest."""

import random

import pytest
import torch
import transformers
from transformers import AttentionMaskInterface
from transformers.masking_utils import bidirectional_mask_function, causal_mask_function

from kiln.transformers._masks import make_mask
from model_sweep import examine, verdict_of
from tiny_models import MODEL_TYPES, tiny_model

pytestmark = pytest.mark.xdist_group("transformers")

# For each type, the cases that reach what is unusual in it.
EQUAL = {
    "doge": ["plain", "left", "offsets", "static"],  # It builds on its mask.
    "falcon": ["left"],  # It adds ALiBi to its mask.
    "t5gemma2": ["left", "static"],  # It joins two masks.
    "gpt2": ["static"],  # It asks how many axes its mask has.
    "phimoe": ["positions", "offsets", "continuous"],  # Its window is only in its mask.
    "inkling2": ["left", "dynamic"],  # It has a sink for each query.
    "deepseek_v32": ["left"],  # It selects keys for each query.
    "minimax_m3_vl_text": ["left", "static"],  # It selects blocks, and then drops its mask.
    "bridgetower": ["plain"],  # It calls layers causal that are not.
    "bart": ["positions", "offsets"],  # It ignores positions.
    "gemma3": ["image"],  # The tokens of an image see each other.
}
REFUSED = {
    "minimax_m3_vl_text": ("offsets", "cu_seq_lens_q: this model's indexer"),
    "minimax_m3_vl": ("positions", "position_ids: this model's indexer"),
    "diffllama": ("continuous", "block_table: this model changes its keys or values"),
    "doge": ("continuous", "generate_batch: Kiln takes no model that makes its own attention_mask"),
}
OWN_ATTENTION = "bloom", "gpt_neo"  # The second looks its layers up by the implementation's name.


def known(model_type):
    if model_type not in MODEL_TYPES:
        pytest.skip("this release of transformers lacks it")
    return model_type


def verdicts(model_type, cases):
    return {verdict for verdict, _ in examine(known(model_type), cases).values()}


@pytest.mark.parametrize("model_type", EQUAL)
def test_unusual_models(model_type):
    assert verdicts(model_type, EQUAL[model_type]) == {"equal"}


@pytest.mark.parametrize("model_type", REFUSED)
def test_refused_models(model_type):
    case, start = REFUSED[model_type]
    verdict, cause = examine(known(model_type), [case])[case]
    assert verdict == "refused"
    assert cause.startswith(start)


@torch.no_grad()
def test_a_compiled_indexer_of_blocks_refuses_documents_too():
    model = tiny_model(known("minimax_m3_vl_text"), "kiln")
    compiled = torch.compile(model, backend="eager")
    given, positions = {"input_ids": torch.arange(3, 19)[None]}, torch.arange(16)[None]
    wanted = model(**given, position_ids=positions)[0]
    torch.testing.assert_close(compiled(**given, position_ids=positions)[0], wanted)
    with pytest.raises(RuntimeError, match="position_ids: this model's indexer"):
        compiled(**given, position_ids=positions % 8)


@pytest.mark.parametrize("model_type", OWN_ATTENTION)
def test_models_that_compute_attention_themselves(model_type):
    assert verdicts(model_type, ["left", "dynamic"]) == {"own attention"}


@pytest.mark.parametrize(
    "name",
    [
        *("BarkSemanticModel", "Data2VecVisionModel", "DeepseekOcr2VisionModel", "GitModel"),
        *("SamModel", "SamHQModel", "SuperGlueForKeypointMatching"),
    ],
)
def test_models_with_a_table_of_layers_load_their_eager_ones(name):
    kind = getattr(transformers, name)

    def layers(implementation):
        with torch.device("meta"):
            model = kind._from_config(kind.config_class(), attn_implementation=implementation)
        return [type(layer) for layer in model.modules()]

    assert layers("kiln") == layers("eager")


def test_a_sample():
    found = {name: examine(name) for name in random.Random(0).sample(MODEL_TYPES, 16)}
    assert not {name: x for name, x in found.items() if verdict_of(x) in ("wrong", "crashed")}
    assert sum(verdict_of(x) == "equal" for x in found.values()) >= 4


@pytest.mark.parametrize(
    ("case", "spoilt"),
    [
        ("plain", {"mask_function": bidirectional_mask_function}),
        ("left", {"attention_mask": None}),
        ("offsets", {"mask_function": causal_mask_function}),
        ("static", {"q_offset": torch.tensor(0)}),
    ],
    ids=["causality", "padding", "window", "the cache's length"],
)
def test_the_sweep_notices_a_mask_that_has_lost(case, spoilt, monkeypatch):
    makers = AttentionMaskInterface._global_mapping
    monkeypatch.setitem(makers, "kiln", lambda **given: make_mask(**given | spoilt))
    assert verdicts("phimoe", [case]) == {"wrong"}
