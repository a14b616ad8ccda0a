"""C, Python and `kiln run` get the same kernels for the same call.

Each says which it took in the log. The C program states nothing but the mask.
"""

import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kiln
from support import ROOT

PACKAGE = Path(kiln.__file__).parent
FLAGS = "batch", "queries", "keys", "heads", "kv-heads"

IN_C = """
    #include <kiln/kiln.h>
    #include <stdio.h>
    #include <stdlib.h>
    #define ROWS(tokens, heads) {NULL, KILN_DTYPE_BF16, {KILN_DEVICE_CPU, 0}, 4, \\
        {n[0], tokens, heads, 64}, {tokens * heads * 64, heads * 64, 64, 1}}
    int main(int count, char **words) {
      long n[6];
      for (int index = 0; index < 6; ++index)
        n[index] = atol(words[index + 1]);
      kiln_tensor q = ROWS(n[1], n[3]), k = ROWS(n[2], n[4]);
      kiln_plan_options options = {.struct_size = sizeof options, .causal = n[5]};
      kiln_plan_arguments arguments = {sizeof arguments, &q, &k, &k, &q};
      kiln_plan *plan;
      return kiln_plan_for(&options, &arguments, &plan) != KILN_OK && puts(kiln_last_error());
    }
"""
IN_PYTHON = """
import kiln, sys
from support import draw
for batch, queries, keys, heads, kv_heads, causal in {calls}:
    kiln._native.forget()
    kiln.attention(*draw("cpu", queries, keys, batch=batch, heads=(heads, kv_heads)), causal=causal)
    print("next call", file=sys.stderr, flush=True)
"""


def log_of(*command):
    folders = os.pathsep.join(map(str, [PACKAGE.parent, Path(__file__).parent]))
    settings = os.environ | {"KILN_LOG": "info", "PYTHONPATH": folders}
    words = [*map(str, command)]
    return subprocess.run(words, env=settings, capture_output=True, text=True, check=True).stderr


def kernels_in(log):
    """Their entries' names, which hash all that is compiled into them."""
    return frozenset(re.findall(r"\battention_\w+-cpu-[0-9a-f]+", log))


@pytest.mark.skipif(not shutil.which("clang-22"), reason="needs clang-22")
def test_drawn_calls(tmp_path):
    choose = random.Random(17).choice
    extents = [1, 3], [1, 5, 40, 100, 300], [77, 4096, 4097], [4], [1, 2, 4], [False, True]
    calls = [(1, 1, 8192, 4, 2, False), *(tuple(map(choose, extents)) for _ in range(15))]

    (tmp_path / "plan.c").write_text(IN_C)
    flags = f"-I{ROOT}/runtime/include", f"-L{PACKAGE}/lib", f"-Wl,-rpath,{PACKAGE}/lib", "-lkiln"
    subprocess.run(["clang-22", "plan.c", *flags], cwd=tmp_path, check=True)
    logs = log_of(sys.executable, "-c", IN_PYTHON.format(calls=calls)).split("next call")
    in_python = [*map(kernels_in, logs[:-1])]

    for (*sizes, causal), expected in zip(calls, in_python, strict=True):
        assert kernels_in(log_of(tmp_path / "a.out", *sizes, int(causal))) == expected, sizes
        words = [f"--{flag}={size}" for flag, size in zip(FLAGS, sizes, strict=True)]
        words += ["--head-dim=64", "--device=cpu", *["--causal"] * causal]
        assert kernels_in(log_of(PACKAGE / "bin" / "kiln", "run", *words)) == expected, sizes
    assert any(name.startswith("attention_decode") for name in in_python[0])
    assert len(set(in_python)) >= 6
