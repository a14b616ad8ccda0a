"""What the cache shows of fp8."""

import json
import re

import pytest
import torch

import kiln
from support import E4M3, draw, library_file, run_python, run_script

TRAIN = """
    import support, torch
    from kiln.compat import flash_attn
    for dropout in 0.0, 0.1:
        qkv = support.normal(2, 130, 3, 2, 64, device={device!r}).requires_grad_()
        flash_attn.{function}(qkv, dropout, causal=True).square().sum().backward()
"""


def train(function, device, cache):
    """Whether each kernel.ttir has an fp8 type."""
    run_script(TRAIN.format(function=function, device=device), KILN_CACHE_DIR=cache)
    return [bool(re.search("f8E4M3|f8E5M2", x.read_text())) for x in cache.glob("*/*.ttir")]


def require(cache):
    return json.loads(
        run_python("-m", "kiln", "cache", "fp8", "--require", "--json", KILN_CACHE_DIR=cache)
    )


def test_fp8_training_compiles_nothing_else(device, tmp_path):
    found = train("flash_attn_qkvpacked_fp8_func", device, tmp_path)
    assert len(found) >= 7
    assert all(found)
    dots = [dot for entry in require(tmp_path)["entries"] for dot in entry["dots"]]
    assert len(dots) >= 2 * (2 + 3 + 4)
    assert {(dot["lhs"], dot["rhs"], dot["accumulator"]) for dot in dots} == {
        ("e4m3", "e4m3", "f32"),
        ("e5m2", "e4m3", "f32"),
    }
    assert all(bool(dot["instructions"]) == (device == "cuda") for dot in dots)


def test_bf16_training_shows_no_fp8(device, tmp_path, monkeypatch):
    found = train("flash_attn_qkvpacked_func", device, tmp_path)
    assert len(found) >= 7
    assert not any(found)
    with pytest.raises(AssertionError, match="--require: the cache must have dots"):
        require(tmp_path)
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path))
    with pytest.raises(kiln.cache.NotFp8Error, match=r"not fp8: .*attention_forward"):
        kiln.cache.fp8(require=True)


def test_an_empty_cache_proves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path))
    assert kiln.cache.fp8() == []
    with pytest.raises(kiln.cache.NotFp8Error, match="no dots"):
        kiln.cache.fp8(require=True)


def test_a_call_leads_to_its_entry_and_each_dot_to_its_line(device):
    inputs = draw(device, 130, 130)
    assert not kiln.cache.entry_for(*inputs)["fp8"]
    assert kiln.cache.entry_for(*inputs, precision="fp8")["fp8"]

    entry = kiln.cache.entry_for(*(x.to(E4M3) for x in inputs), out_dtype=torch.float16)
    assert entry in kiln.cache.fp8()
    assert [dot["fp8"] for dot in entry["dots"]] == [True, True]
    for dot in entry["dots"]:
        file, line = dot["places"][0].split(":")
        assert "dot(" in library_file(file).read_text().splitlines()[int(line) - 1]
