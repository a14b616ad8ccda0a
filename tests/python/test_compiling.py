"""When Kiln compiles, what it costs, what comes out, and what happens when it fails."""

import json
import shutil
import textwrap

import pytest

import kiln
from support import draw, library_file, run_python, run_script

FORWARD = library_file("attention_forward.tile")


def run_cold(script, device, cache, **settings):
    """Runs `script` in a new process, on a cache of its own."""
    preamble = f"import kiln, oracle, pytest, support, torch\ndevice = {device!r}\n"
    return run_script(preamble + textwrap.dedent(script), KILN_CACHE_DIR=cache, **settings)


def manifests(cache):
    return [json.loads(path.read_text()) for path in cache.glob("*/manifest.json")]


def test_lengths_and_batches_share_kernels_and_so_do_processes(device, tmp_path):
    script = """
        lengths = [*range(1, 20), *(2**n + d for n in range(5, 12) for d in (-1, 0, 1)), 4096]
        for i, length in enumerate(lengths):
            batch = 1 + i % 7 * (2000 // length)
            q, k, v = support.draw(device, length, length, batch=min(batch, 99), heads=(2, 1))
            kiln.attention(q, k, v, causal=True)
            kiln.attention(q[:, :1], k, v, causal=True, scale=1 / length, return_lse=True)
        print(kiln.compile_count())
    """
    assert 1 <= int(run_cold(script, device, tmp_path)) <= 3
    assert int(run_cold(script, device, tmp_path)) == 0


def test_new_lengths_and_numbers_do_not_even_look_for_a_kernel(device, monkeypatch, capfd):
    q, k, v = draw(device, 9, 30)
    kiln.attention(q, k, v, window=(1, 2), softcap=3.0, query_offset=4)
    monkeypatch.setenv("KILN_LOG", "info")
    for n in range(1, 20):
        numbers = {"window": (n, 2**40), "softcap": n, "scale": 1 / n, "key_offset": -n}
        kiln.attention(q, k[:, :n], v[:, :n], **numbers)
    assert not capfd.readouterr().err
    kiln._native.forget()
    kiln.attention(q, k, v, **numbers)
    assert "attention_forward" in capfd.readouterr().err


@pytest.mark.gpu
def test_a_cold_compile_takes_two_seconds_at_most(tmp_path):
    """Counts the processor time of the compiler, which other tests' load changes least."""
    script = """
        import os
        kiln.attention(*support.draw(device, 128, 128, head_dim=128), causal=True)
        assert kiln.compile_count() == 1
        print(os.times().children_user + os.times().children_system)
    """
    assert 0 < float(run_cold(script, "cuda", tmp_path)) <= 2


def test_an_edited_kernel_runs_with_no_rebuild(device, tmp_path):
    folder = shutil.copytree(FORWARD.parent, tmp_path / "my kernels")
    source = FORWARD.read_text()
    assert source.count("softmax.average(") == 1
    (folder / FORWARD.name).write_text(source.replace("softmax.average(", "-softmax.average("))
    script = """
        q, k, v = support.draw(device, 200, 200)
        out, lse = kiln.attention(q, k, v, return_lse=True)
        oracle.assert_accurate(-out, lse, q, k, v)
    """
    run_cold(script, device, tmp_path / "cache", KILN_KERNEL_DIR=folder)


@pytest.mark.gpu
def test_the_driver_assembles_ptx_where_there_is_no_nvrtc(tmp_path):
    script = """
        for head_dim in 64, 128, 256:
            q, k, v = support.draw(device, 700, 900, head_dim=head_dim)
            out, lse = kiln.attention(q, k, v, causal=True, return_lse=True)
            oracle.assert_accurate(out, lse, q, k, v, causal=True)
    """
    run_cold(script, "cuda", tmp_path, KILN_NVRTC="none")
    assert [manifest["loadable"] for manifest in manifests(tmp_path)] == ["kernel.ptx"] * 3


def assert_assembles_cleanly(name, **constants):
    source = library_file(f"attention_{name}.tile")
    manifest = kiln.load(source, **constants).compile("sm_90a")
    (kernel,) = manifest["kernels"]
    assert manifest["loadable"] == "kernel.cubin"
    assert kernel["registers"] > 0
    assert (kernel["spill_bytes"], kernel["serialized_mma"], manifest["warnings"]) == (0, False, [])


def variant(head_dim, layout, **hooks):
    """With each constant that a schedule table asks about."""
    sizes = {"HEAD_DIM": head_dim, "VALUE_DIM": head_dim}
    return sizes | {"query_layout": layout, "key_layout": layout, "score": []} | hooks


@pytest.mark.nvrtc
def test_shipped_schedules_neither_spill_nor_serialise(dtype, head_dim, causal):
    visible = ["causal"] if causal else []
    assert_assembles_cleanly("forward", T=dtype, **variant(head_dim, "Dense", visible=visible))


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    "hooks",
    [
        {"FOLD_HEADS": True},
        {"key_layout": "BlockTable", "key_lengths": ["Lengths"], "PAGE_SIZE": 16},
        {"score": ["Alibi"]},
        {"dropout": "Dropout", "STRIDED": True},
    ],
    ids=["folded", "paged", "alibi", "slow"],
)
def test_nor_do_those_for_options(head_dim, hooks):
    assert_assembles_cleanly("forward", **variant(head_dim, "Packed", visible=["causal"], **hooks))


@pytest.mark.nvrtc
@pytest.mark.parametrize("layout", ["Dense", "Packed"])
def test_nor_do_those_for_gradients(head_dim, layout):
    constants = variant(head_dim, layout, visible=["causal"])
    assert_assembles_cleanly("backward_queries", **constants)
    for keys, values in [(True, True)] if head_dim <= 128 else [(True, False), (False, True)]:
        wanted = {"KEY_GRADIENT": keys, "VALUE_GRADIENT": values}
        assert_assembles_cleanly("backward_keys", **constants, **wanted)


@pytest.mark.nvrtc
@pytest.mark.parametrize("descale", ["PerHead", "PerWideBlock", "PerBlock"])
@pytest.mark.parametrize("layout", ["Dense", "Packed"])
def test_nor_do_those_for_fp8(layout, descale):
    descales = dict.fromkeys(["q_descale", "k_descale", "v_descale"], descale)
    constants = variant(128, layout, T="e4m3", visible=["causal"], **descales)
    assert_assembles_cleanly("forward", **constants)
    assert_assembles_cleanly("backward_queries", **constants, incoming_descale=descale)
    assert_assembles_cleanly(
        "backward_keys", **constants, incoming_descale=descale, VALUE_GRADIENT=False
    )


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    "kind",
    [
        {"T": "bf16", "KV_T": "bf16"},
        {"T": "bf16", "KV_T": "bf16", "FEW_ROWS": False},
        {"T": "bf16", "KV_T": "e4m3"},
        {"T": "e4m3", "KV_T": "e4m3"},
        {"T": "bf16", "KV_T": "bf16", "HEAD_DIM": 64, "VALUE_DIM": 512, "qv": "ValueQueries"},
    ],
    ids=["decode", "mixed", "fp8 cache", "fp8", "mla"],
)
def test_nor_do_those_for_serving(kind):
    paged = {"key_layout": "BlockTable", "key_lengths": ["Lengths"], "PAGE_SIZE": 16}
    split = {"splits": "Splits", "FEW_ROWS": True, "FOLD_HEADS": True, "qv": "None"}
    constants = variant(128, "Packed", visible=["causal"], **paged, **split)
    assert_assembles_cleanly("forward", **constants | kind)


@pytest.mark.nvrtc
@pytest.mark.parametrize("layout", ["Dense", "Packed"])
@pytest.mark.parametrize("kernel", ["forward", "backward_queries", "backward_keys"])
def test_nor_do_those_for_few_keys(kernel, layout):
    assert_assembles_cleanly(kernel, **variant(64, layout, visible=["causal"], FEW_KEYS=True))


@pytest.mark.nvrtc
def test_the_command_finds_pytorchs_nvrtc():
    assert "/nvidia/" in run_python("-m", "kiln", "info", KILN_NVRTC="")


def test_a_crash_of_the_compiler_is_an_error_and_the_next_call_works(device, tmp_path):
    crashing = tmp_path / "kilnc"
    crashing.write_text("#!/bin/sh\necho 'last words' >&2\nulimit -c 0\nkill -SEGV $$\n")
    crashing.chmod(0o755)
    script = """
        import os
        q, k, v = support.draw(device, 20, 20)
        with pytest.raises(kiln.CompileError, match="last words"):
            kiln.attention(q, k, v)
        del os.environ["KILN_COMPILER"]
        oracle.assert_accurate(*kiln.attention(q, k, v, return_lse=True), q, k, v)
    """
    run_cold(script, device, tmp_path / "cache", KILN_COMPILER=crashing)
