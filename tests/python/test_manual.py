"""The manual's examples run, and what it points to is there."""

import re
import shlex
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest

import kiln
from support import ROOT, run_script

PAGES = {page.name: page for page in [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]}

# What a page's Python takes for granted, if anything. That of language.md is lit's to compile.
GIVEN = {
    "python.md": f"import os; os.chdir({str(ROOT)!r})",
    "tuning.md": """
        import kiln, os, tempfile, torch
        choices = tempfile.TemporaryDirectory()
        os.environ["KILN_TUNING_DIR"] = choices.name
        q, k, v = torch.randn(3, 1, 300, 1, 32, dtype=torch.bfloat16)
        scores = 30 * (q.double().squeeze() @ k.double().squeeze().T / 32**0.5 / 30).tanh()
        weights = scores.where(torch.ones(300, 300).tril() > 0, -torch.inf).softmax(1)
        exact = (weights @ v.double().squeeze()).view(v.shape)
    """,
    "transformers.md": """
        import tempfile
        from transformers import GPT2Config, GPT2LMHeadModel
        folder = tempfile.TemporaryDirectory()
        tiny = GPT2LMHeadModel(GPT2Config(n_embd=12, n_layer=1))
        tiny.save_pretrained(name := folder.name)
    """,
    "diffusers.md": "from test_diffusers import tiny_flux; transformer, _ = tiny_flux()",
    "pytorch.md": """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        q, k, v = torch.randn(3, 1, 64, 2, 64, dtype=torch.bfloat16)
    """,
}


def examples(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", PAGES[name].read_text(), re.M | re.S)


@pytest.mark.parametrize(
    "name", sorted(name for name in PAGES if examples(name, "python") and name != "language.md")
)
def test_python_examples(name, tmp_path):
    script = tmp_path / "page.py"  # `kiln.jit` reads its source.
    given = ["import torch; torch.manual_seed(0)", textwrap.dedent(GIVEN.get(name, ""))]
    script.write_text("\n".join([*given, *examples(name, "python")]))
    run_script(f"import runpy; runpy.run_path({str(script)!r}, run_name='__main__')")


# What the C and the C++ take for granted. The GPU that they name is played by the CPU.
PROLOGUE = """
    #include <kiln/kiln.h>
    #include <stdio.h>
    #include <stdlib.h>
    #define KILN_DEVICE_CUDA KILN_DEVICE_CPU
    #define TENSOR(x, ...) static double x##_data[4096]; kiln_tensor x = {x##_data, __VA_ARGS__}
    #define ROWS(name) TENSOR(name, KILN_DTYPE_BF16, device, 4, {1, 8, 2, 128}, {0, 256, 128, 1})
    #define MATRIX(name) TENSOR(name, KILN_DTYPE_F16, device, 2, {8, 8}, {8, 1})
    #define your_allocator(bytes) malloc(bytes)
    int main(void) {
      kiln_device device = {KILN_DEVICE_CPU, 0};
      int batch = 1, queries = 8, heads = 2, most_sequences = 4, most_tokens = 8;
      ROWS(q); ROWS(k); ROWS(v); ROWS(out); ROWS(dout); ROWS(dq); ROWS(dk); ROWS(dv);
      MATRIX(a); MATRIX(b); MATRIX(c);
      TENSOR(lse, KILN_DTYPE_F32, device, 3, {1, 2, 8}, {16, 8, 1});
      TENSOR(memory, KILN_DTYPE_I8);
      void *stream = NULL, *workspace = memory_data;
"""


@pytest.mark.skipif(not shutil.which("clang-22"), reason="needs clang-22")
def test_c_examples(tmp_path):
    (forward, backward), (mask,) = examples("c-api.md", "c"), examples("variants.md", "c")
    masked = forward.replace("kiln_plan *plan;", f"{mask} kiln_plan *plan;")
    bodies = {
        "training.c": forward + backward,
        "masked.c": masked,
        "serving.c": "".join(examples("embedding.md", "c")),
        "own.cpp": "".join(examples("c-api.md", "cpp")),
    }
    library = Path(kiln.__file__).parent / "lib"
    flags = [f"-I{ROOT}/runtime/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lkiln"]
    for name, body in bodies.items():
        (tmp_path / name).write_text(f"{PROLOGUE} {{ {body} }} }}")
        is_c = name.endswith(".c")
        compiler = ["clang-22"] if is_c else ["clang++-22", "-std=c++20", "-includekiln/kiln.hpp"]
        subprocess.run([*compiler, name, *flags], cwd=tmp_path, check=True)
        subprocess.run(tmp_path / "a.out", cwd=ROOT / "examples", check=True)


def test_commands(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path))
    program = Path(kiln.__file__).parent / "bin" / "kiln"
    lines = "".join(examples("command.md", "sh") + examples("fmha.md", "sh")).splitlines()
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("kiln ")]
    assert len(commands) >= 9
    for words in commands:
        child = subprocess.run([program, *words], cwd=ROOT, capture_output=True, check=False)
        assert child.returncode == ("--require" in words), (words, child.stderr)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", sorted(PAGES))
def test_links(name):
    page = PAGES[name]
    prose = re.sub(r"^```.*?^```|`[^`\n]*`", "", page.read_text(), flags=re.M | re.S)
    for path, anchor in re.findall(r"]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), (path, anchor)


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"]\(docs/([\w-]+\.md)", PAGES["README.md"].read_text())
    assert {page.name for page in (ROOT / "docs").glob("*.md")} == {*linked}


def test_each_promise_has_its_tests():
    tests = ROOT / "tests"
    in_cpp = "".join(file.read_text() for file in tests.glob("*/*Test.cpp"))
    rows = re.findall(r"^\|.*\| (.*) \|$", PAGES["promises.md"].read_text(), re.M)
    for row in set(rows) - {"Tests"}:
        names = re.findall(r"`([^`]+)`", row)
        assert names
        for name in names:
            if "::" in name:
                file, function = name.split("::")
                assert f"def test_{function}(" in (tests / "python" / f"{file}.py").read_text()
            elif name.endswith(".test"):
                assert any(tests.rglob(name))
            else:
                assert f"({name.replace('.', ', ')})" in in_cpp
