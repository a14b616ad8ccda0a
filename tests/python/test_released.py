"""What was written against an earlier release keeps working. tests/released holds the evidence."""

import ctypes
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path

import pytest
import torch

import kiln
from support import ROOT, run_python, whole

RELEASED = ROOT / "tests" / "released"


def lines_then_and_now(interface):
    now = run_python(RELEASED / "describe.py", interface)
    return (RELEASED / f"{interface}.txt").read_text().splitlines(), now.splitlines()


@pytest.mark.skipif(not shutil.which("clang-22"), reason="needs clang-22")
def test_the_c_api():
    """A struct may grow at its end, if `kFirstSize` in Boundary.h has its released size."""
    then, now = lines_then_and_now("c")
    assert len(then) > 100
    api = (ROOT / "runtime" / "Api" / "Boundary.h").read_text()
    for line in set(then) - set(now):
        (grown,) = (each for each in now if each.startswith(f"{line}; "))
        name, first_new = line.split()[1][:-1], grown[len(line) :].split(";")[1].split()[-1]
        assert f"offsetof({name}, {first_new})" in api


def test_python_signatures():
    then, now = (
        {name: rest for name, *rest in map(str.split, lines)}
        for lines in lines_then_and_now("python")
    )
    assert len(then) > 100
    del then["kiln.Kernel.__init__"]  # The manual has only `kiln.load` make one.
    for name, released in then.items():
        # FlashInfer's run now takes this from its plan, where it is 1 by default.
        parameters = [x.replace(".q_len_per_req=1", ".q_len_per_req=None") for x in released]
        positional = list(takewhile(lambda parameter: parameter[0] not in ".*", parameters))
        # One that had to be given may gain a default.
        kept = [x if (x := each.split("=")[0]) in parameters else each for each in now[name]]
        assert kept[: len(positional)] == positional, name
        assert set(parameters) <= set(kept), name
        assert all("=" in new or "*" in new for new in set(now[name]) - set(parameters)), name


def test_a_tile_file(device):
    x, weights = (whole(rows, 96, device=device, dtype=torch.bfloat16) for rows in (100, 32))
    out, sums = torch.empty(100, 32, device=device), torch.empty(100, device=device)
    kiln.load(RELEASED / "program.tile")(x, weights, out, sums, True, **{"steps.by": 3.0})
    expected = ((x.float() @ weights.float().T + 3).relu() / 2).tril()
    assert torch.equal(out, expected)
    assert torch.equal(sums, expected.sum(1))


def test_a_cache_entry_opens_and_is_rebuilt(tmp_path):
    def listed(folder):
        return json.loads(run_python("-m", "kiln", "cache", "ls", "--json", KILN_CACHE_DIR=folder))

    old = shutil.copytree(RELEASED / "cache", tmp_path / "old")
    (entry,) = listed(old)
    assert entry["manifest"] == json.loads((old / entry["name"] / "manifest.json").read_text())
    assert entry["manifest"]["format"] == 1

    run_python("-m", "kiln", "warm", old, "--target", "sm_90a", "--out", tmp_path / "new")
    (rebuilt,) = listed(tmp_path / "new")
    assert rebuilt["manifest"]["variant"] == entry["manifest"]["variant"]


def test_a_rebuilt_bundle_serves_the_program_that_it_was_recorded_from(tmp_path):
    library = ctypes.CDLL(Path(kiln.__file__).parent / "lib" / "libkiln.so")

    def add(variant):
        image = ctypes.c_void_p()
        texts = bytes(tmp_path), json.dumps(variant).encode(), b"cpu"
        assert library.kiln_bundle_add(*texts, ctypes.byref(image)) == 0, variant
        library.kiln_image_destroy(image)

    with ThreadPoolExecutor() as pool:
        list(pool.map(add, json.loads((RELEASED / "variants.json").read_text())))
    run_python(RELEASED / "train.py", KILN_BUNDLE=tmp_path)
