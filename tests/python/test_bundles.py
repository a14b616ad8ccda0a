"""`kiln warm`, and serving from what it makes."""

import json
import subprocess
import sys

import pytest

from support import run_python, run_script

LLAMA = {
    "hidden_size": 256,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "torch_dtype": "bfloat16",
}
NESTED = {
    "dtype": "float16",
    "vision_config": {"hidden_size": 1152, "num_attention_heads": 16, "head_dim": 72},
    "text_config": {
        "num_attention_heads": 8,
        "num_key_value_heads": 8,
        "head_dim": 256,
        "hidden_size": 64,
        "sliding_window": 1024,
        "attn_logit_softcapping": 50.0,
        "time_step_limit": [0.0, float("inf")],
    },
}
LATENT = {
    "num_attention_heads": 16,
    "hidden_size": 2048,
    "head_dim": None,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "sliding_window": 4096,
    "use_sliding_window": False,
    "torch_dtype": "bfloat16",
}
# As few kernels as show a config's layers.
FEW = "--query-layout=packed", "--no-unsplit", "--rotary=none", "--max-tokens=1"
PROMPTS = *FEW, "--key-layout=packed"

SERVE = """
    import kiln, pytest, torch
    from kiln.compat import flashinfer, vllm_flash_attn
    from oracle import Oracle
    from support import draw, draw_packed, in_pages, integers, normal, offsets

    for queries in [1, 1], [1, 300], [5, 5]:
        q, (_, *dense) = normal(sum(queries), 4, 64, device="cpu"), draw("cpu", 0, 640)
        caches, layout = in_pages(dense, [640, 333], 16)
        layout["cu_seqlens_q"] = packing = offsets(queries, "cpu")
        oracle = Oracle(q, *caches, causal=True, **layout)
        longest = {"max_seqlen_q": max(queries), "max_seqlen_k": 640}
        out = vllm_flash_attn.flash_attn_varlen_func(q, *caches, causal=True, **longest, **layout)
        oracle.check_out(out)

        wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(q)
        pages = offsets([40, 21], "cpu"), layout["block_table"].flatten(), integers([16, 13], "cpu")
        wrapper.plan(packing, *pages, 4, 2, 64, 16, causal=True, q_data_type=q.dtype)
        oracle.check_out(wrapper.run(q, caches))

    del layout["cu_seqlens_q"]
    for count in 1, 100, 300:
        for split in None, False:
            q, packing = draw("cpu", count, 0)[0], {"cu_seqlens_q": offsets([count] * 2, "cpu")}
            kiln.attention(q, *caches, causal=True, split=split, **layout)
            kiln.attention(q.flatten(0, 1), *caches, causal=True, split=split, **layout, **packing)
        inputs, packing = draw_packed("cpu", [count] * 2, [count] * 2)
        kiln.attention(*inputs, causal=True, **packing)
    q, k, v = draw("cpu", 1, 1)
    places = {"positions": integers(0, "cpu"), "block_table": layout["block_table"]}
    kiln.append(k, v, *caches, **places)
    kiln.append(k, v, *caches, slot_mapping=torch.tensor([[7], [-1]]))
    for dtype in torch.float32, torch.bfloat16:
        cos, sin = normal(2, 16, 32, device="cpu", dtype=dtype)
        kiln.append(k, v, *caches, **places, cos=cos, sin=sin)
        kiln.rotary(q, cos, sin, places["positions"])
    assert kiln.compile_count() == 0

    with pytest.raises(kiln.ColdError, match="has no intact attention_forward .* kiln warm CACHE"):
        kiln.attention(*draw("cpu", 1, 9, head_dim=32))
"""


def saved(tmp_path, config):
    (tmp_path / "config.json").write_text(json.dumps(config, indent=2), "utf-8-sig", newline="\r\n")
    return tmp_path


def warm(source, bundle, *flags, target="cpu"):
    """The constants of each attention_forward in the bundle."""
    run_python("-m", "kiln", "warm", source, "--target", target, "--out", bundle, *flags)
    manifests = bundle.glob("attention_forward-*/manifest.json")
    return [json.loads(path.read_text())["constants"] for path in manifests]


def test_a_bundle_serves_with_no_compiler_and_no_writing(tmp_path):
    warm(saved(tmp_path, LLAMA), bundle := tmp_path / "the bundle")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    run_script(SERVE, KILN_BUNDLE=bundle, KILN_COMPILER="absent", KILN_CACHE_DIR=tmp_path / "cache")
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


def test_what_an_engine_adds_to_a_config(tmp_path):
    also = "--also", "tree_mask", "--also", "causal_sequences+out_scale"
    kernels = warm(saved(tmp_path, LLAMA), tmp_path / "bundle", *also, *PROMPTS)
    assert {(*x["visible"], x["finish"], x["OUT_T"]) for x in kernels} == {
        ("causal", "as_it_is", "bf16"),
        ("causal", "TreeMask", "as_it_is", "bf16"),
        ("CausalWhereFlagged", "Scaled", "e4m3"),
    }


def test_a_nested_config(tmp_path):
    file = saved(tmp_path, NESTED) / "config.json"
    kernels = warm(file, tmp_path / "bundle", "--batch-invariant", *PROMPTS)
    assert all(x["INVARIANT"] for x in kernels)
    assert {(x["T"], x["HEAD_DIM"], x["FOLD_HEADS"], *x["score"]) for x in kernels} == {
        ("f16", 256, False, "Softcap")
    }
    assert {tuple(x["visible"]) for x in kernels} == {("causal",), ("causal", "WindowLeft")}


def test_multi_query_outranks_a_count_of_kv_heads(tmp_path):
    falcon = {"hidden_size": 256, "num_attention_heads": 4, "num_kv_heads": 4, "multi_query": True}
    kernels = warm(saved(tmp_path, falcon), tmp_path / "bundle", "--dtype", "bf16", *PROMPTS)
    assert any(x["FOLD_HEADS"] for x in kernels)


def kinds_of_layers(tmp_path, config):
    """(head size, has a window, has sinks) of each."""
    config |= {"dtype": "bfloat16"}
    kernels = warm(saved(tmp_path, config), tmp_path / "bundle", *PROMPTS)
    return {(x["HEAD_DIM"], "WindowLeft" in x["visible"], x["sinks"] == "Sinks") for x in kernels}


@pytest.mark.parametrize(
    ("model_type", "needed"),
    [
        ("gemma4_text", {(256, True, False), (512, False, False)}),
        ("zamba2", {(160, False, False)}),
        ("mimo_v2_flash", {(192, True, True), (192, False, False)}),
    ],
)
def test_each_layer_of_a_config_as_transformers_saves_it(tmp_path, model_type, needed):
    config = pytest.importorskip("transformers").AutoConfig.for_model(model_type)
    assert kinds_of_layers(tmp_path, json.loads(config.to_json_string())) >= needed


def test_a_second_set_of_sizes(tmp_path):
    sizes = {"global_head_dim": 96, "swa_head_dim": 32, "sliding_window": 8}
    assert kinds_of_layers(tmp_path, LLAMA | sizes) == {(96, False, False), (32, True, False)}


def test_only_the_types_of_layer_that_a_model_has(tmp_path):
    config = LLAMA | {"sliding_window": 8, "layer_types": ["conv", "sliding_attention"]}
    assert kinds_of_layers(tmp_path, config) == {(64, True, False)}


def test_what_cannot_be_worked_out_is_named(tmp_path):
    config = LLAMA | {"layer_types": ["conv", "novel", "full_attention", "novel"]}
    config |= {"vision_config": NESTED["vision_config"], "is_encoder_decoder": True}
    config |= {"architectures": ["BertModel", "LlamaForCausalLM"]}
    command = [sys.executable, "-m", "kiln", "warm", saved(tmp_path, config), *PROMPTS]
    command += ["--target", "cpu", "--out", tmp_path / "bundle"]
    child = subprocess.run(command, capture_output=True, text=True, check=True)
    warnings = [line for line in child.stderr.splitlines() if "are not known" in line]
    parts = "layers 1, 3 are of the type novel", "vision_config", "is_encoder_decoder", "BertModel"
    assert all(part in line for part, line in zip(parts, warnings, strict=True))


def test_an_mla_config_for_a_gpu_that_is_not_there(tmp_path):
    flags = *PROMPTS, "--key-layout=block_table", "--page-size=64"
    kernels = warm(saved(tmp_path, LATENT), tmp_path / "bundle", *flags, target="sm_90a")
    sizes = {(x["HEAD_DIM"], x["VALUE_DIM"], x["qv"], x["PAGE_SIZE"]) for x in kernels}
    assert sizes == {(64, 512, "ValueQueries", 64), (192, 128, "None", 0)}
    assert {tuple(x["visible"]) for x in kernels} == {("causal",), ()}


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ({"text_config": {"hidden_size": 2560}}, "it lacks text_config.num_attention_heads"),
        ({"num_attention_heads": 4}, "it lacks hidden_size"),
        (LLAMA | {"torch_dtype": None}, "it lacks dtype and torch_dtype; give --dtype"),
        (LATENT | {"v_head_dim": None}, "it lacks v_head_dim"),
        (LLAMA | {"head_dim": "64"}, 'head_dim: expected a positive integer, got "64"'),
        ([], "expected a JSON object"),
    ],
)
def test_a_config_that_falls_short(tmp_path, config, complaint):
    with pytest.raises(AssertionError, match=f"config.json: {complaint}"):
        warm(saved(tmp_path, config), tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()


def test_a_model_is_served_in_16_bits_and_in_fp8(tmp_path):
    """A sample of bundle_sweep.py."""
    pytest.importorskip("transformers")
    from bundle_sweep import examine  # noqa: PLC0415

    kinds, _, calls = examine("qwen3_next", tmp_path)
    assert calls == 36 * kinds > 0
