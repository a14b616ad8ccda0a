"""Every family of kernels compiles for every GPU, within its limits. None of this needs one."""

import pytest

import kiln
from support import library_file

# How many KiB of shared memory the smallest device that runs each target gives to a block.
SHARED = {"sm_80": 99, "sm_89": 99, "sm_100a": 99, "sm_120a": 99}
SHARED |= {"gfx90a": 64, "gfx942": 64, "gfx950": 160}
WITHOUT_FP8 = "sm_80", "gfx90a"

PLAIN = {"query_layout": "Dense", "key_layout": "Dense", "visible": ["causal"], "score": []}
FP8 = {"T": "e4m3"} | dict.fromkeys(["q_descale", "k_descale", "v_descale"], "PerWideBlock")
DIGESTS = FP8 | {"digests": "Digests", "SCORE_GRADIENT_T": "e5m2", "round_gradient": "bounded"}
PAGED = {"query_layout": "Packed", "key_layout": "BlockTable", "key_lengths": ["Lengths"]}
PAGED |= {"PAGE_SIZE": 16}
SPLIT = PAGED | {"splits": "Splits", "FEW_ROWS": True, "FOLD_HEADS": True}

WITH_DOTS = {
    "forward": ("attention_forward", {}),
    "backward for queries": ("attention_backward_queries", {}),
    "backward for keys": ("attention_backward_keys", {}),
    "split keys": ("attention_forward", SPLIT),
    "decode": ("attention_decode", PAGED),
    "prefix": ("attention_prefix", PAGED),
    "fp8 forward": ("attention_forward", FP8),
    "fp8 backward for queries": ("attention_backward_queries", DIGESTS),
    "fp8 backward for keys": ("attention_backward_keys", DIGESTS | {"VALUE_GRADIENT": False}),
}
OTHERS = {
    "rows": ("attention_backward_rows", {"VALUE_DIM": 128}),
    "totals": ("attention_backward_totals", {"HEAD_DIM": 128}),
    "groups": ("attention_backward_groups", {}),
    "sinks": ("attention_backward_sinks", {}),
    "split": ("attention_split", {}),
    "step": ("attention_step", PAGED),
    "merge of splits": ("attention_merge", {}),
    "merge": ("merge", {}),
    "append": ("append", {}),
    "dropout": ("dropout_mask", {}),
    "block mask": ("block_mask", {}),
    "index scores": ("index_scores", {"T": "bf16", "HEAD_DIM": 128}),
    "index top": ("index_top", {"T": "bf16"}),
    "fp8 centres": ("attention_narrow", {"WHICH": "CENTRES"}),
    "fp8 narrow": ("attention_narrow", {"WHICH": "K"}),
    "fp8 digests": ("attention_backward_digests", {"HEAD_DIM": 128}),
    "fp8 quantize": ("quantize", {"WIDTH": 128, "ROTATION": 1}),
}


def cases(families):
    return [
        pytest.param(target, family, marks=[pytest.mark.nvrtc] * target.startswith("sm"))
        for target in SHARED
        for family in families
        if not (family.startswith("fp8") and target in WITHOUT_FP8)
    ]


def compile_within_limits(target, module, constants):
    manifest = kiln.load(library_file(f"{module}.tile"), **constants).compile(target)
    (kernel,) = manifest["kernels"]
    assert manifest["loadable"] == ("kernel.cubin" if target.startswith("sm") else "kernel.hsaco")
    assert kernel["registers"] > 0
    assert kernel["shared_bytes"] <= SHARED[target] * 1024
    assert (kernel["spill_bytes"], manifest["warnings"]) == (0, [])
    return manifest


@pytest.mark.parametrize("width", [64, 128])
@pytest.mark.parametrize(("target", "family"), cases(WITH_DOTS))
def test_dots_become_matrix_instructions_and_nothing_spills(target, family, width):
    module, constants = WITH_DOTS[family]
    sizes = {"T": "bf16", "HEAD_DIM": width, "VALUE_DIM": width}
    manifest = compile_within_limits(target, module, PLAIN | sizes | constants)
    instructions = {name for dot in manifest["dots"] for name in dot["instructions"]}
    assert instructions
    for name in instructions:
        assert name.startswith("mma.sync" if target.startswith("sm") else "v_mfma")
        assert ("e4m3" in name or "fp8" in name) == family.startswith("fp8")


@pytest.mark.parametrize(("target", "family"), cases(OTHERS))
def test_nor_do_the_kernels_around_them_spill(target, family):
    compile_within_limits(target, *OTHERS[family])


@pytest.mark.parametrize("target", [target for target in SHARED if target not in WITHOUT_FP8])
def test_wide_heads_are_rotated_within_shared_memory(target):
    kernel = kiln.load(library_file("quantize.tile"), WIDTH=256, ROTATION=1)
    assert kernel.compile(target)["kernels"][0]["shared_bytes"] <= SHARED[target] * 1024


WIDEST = PLAIN | {"T": "bf16", "HEAD_DIM": 576, "VALUE_DIM": 512, "FEW_ROWS": True, "qv": "None"}
WIDEST_BACKWARD = PLAIN | {"T": "bf16", "HEAD_DIM": 576, "VALUE_DIM": 512}
TILED_BIAS = PLAIN | {"T": "bf16", "HEAD_DIM": 128, "BIAS_T": "bf16", "score": ["TiledBias"]}
FP8_CACHE = {"KV_T": "e4m3", "k_descale": "PerHead", "v_descale": "PerHead"}
LATENT = PLAIN | {"T": "bf16", "HEAD_DIM": 64, "VALUE_DIM": 512, "qv": "ValueQueries"}
WIDE = {
    "qv": ("attention_forward", WIDEST | {"KV_T": "bf16", "qv": "ValueQueries"}),
    "fp8 cache": ("attention_forward", WIDEST | FP8_CACHE),
    "fp8 cache and qv": ("attention_forward", WIDEST | FP8_CACHE | {"qv": "ValueQueries"}),
    "decode": ("attention_decode", PLAIN | PAGED | FP8_CACHE | {"T": "bf16", "HEAD_DIM": 256}),
    "decode and qv": ("attention_decode", LATENT | PAGED | FP8_CACHE | {"ROWS": 16}),
    "float32": ("attention_forward", WIDEST | {"T": "f32", "KV_T": "f32", "qv": "ValueQueries"}),
    "backward for queries": ("attention_backward_queries", WIDEST_BACKWARD),
    "backward for keys": ("attention_backward_keys", WIDEST_BACKWARD | {"VALUE_GRADIENT": False}),
    "a tiled bias": ("attention_backward_keys", TILED_BIAS),
    "float32 backward": (
        "attention_backward_queries",
        PLAIN | {"T": "f32", "HEAD_DIM": 256, "VALUE_DIM": 256},
    ),
}


@pytest.mark.parametrize("family", WIDE)
@pytest.mark.parametrize("target", ["sm_90a", "sm_89", "gfx942"])
def test_the_widest_heads_fit(target, family):
    module, constants = WIDE[family]
    manifest = kiln.load(library_file(f"{module}.tile"), **constants).compile(target)
    assert manifest["kernels"][0]["shared_bytes"] <= SHARED.get(target, 227) * 1024
