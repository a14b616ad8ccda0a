"""An option that is off costs nothing: it is in neither a kernel's code nor its parameters."""

import re

import pytest

import kiln
from support import draw, library_file

PLAIN_PARAMETERS = ["q", "k", "v", "out", "lse", "status", "scale"]

# For each hook: its constants, a parameter that it adds, and PTX that only it needs.
HOOKS = {
    "softcap": ({"score": ["Softcap"]}, "score.cap", r"\btanh\."),
    "dropout": ({"dropout": "Dropout"}, "dropout.seed", r"\b(3528531795|766435501)\b"),
    "bias": ({"score": ["Bias"]}, "score.bias", r"\bld\.global\."),
}


@pytest.fixture
def compile_forward(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("KILN_NVRTC", "none")

    def parameters_and_ptx(**constants):
        source = library_file("attention_forward.tile")
        manifest = kiln.load(source, HEAD_DIM=64, **constants).compile("sm_90a")
        (ptx,) = tmp_path.glob("*/kernel.ptx")
        return [x["name"] for x in manifest["kernels"][0]["parameters"]], ptx.read_text()

    return parameters_and_ptx


def test_plain_attention_has_no_trace_of_any_hook(compile_forward):
    parameters, ptx = compile_forward(visible=["causal"])
    assert parameters == PLAIN_PARAMETERS
    assert [name for name, (_, _, trace) in HOOKS.items() if re.search(trace, ptx)] == []


@pytest.mark.parametrize("hook", HOOKS)
def test_a_hook_that_is_on_would_be_noticed(compile_forward, hook):
    constants, parameter, trace = HOOKS[hook]
    parameters, ptx = compile_forward(**constants)
    assert set(parameters) - set(PLAIN_PARAMETERS) >= {parameter}
    assert re.search(trace, ptx)


def test_options_spelled_out_as_off_take_the_plain_kernel(device):
    inputs = draw(device, 5, 5)
    kiln.attention(*inputs)
    compiled = kiln.compile_count()
    numbers = ["softcap", "dropout", "chunk", "leading_keys", "min_seqlen_q", "key_offset"]
    tensors = ["bias", "mask", "alibi_slopes", "sinks", "seqused_k", "block_table"]
    kiln.attention(*inputs, window=(-1, -1), **dict.fromkeys(numbers, 0), **dict.fromkeys(tensors))
    assert kiln.compile_count() == compiled
