"""What the package makes of the files that pip installs around it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from pip._vendor.distlib.scripts import ScriptMaker

import kiln
from support import run_script


@pytest.fixture
def fmha(tmp_path):
    """Runs a link named fmha.exe to the launcher that pip writes for the command."""
    maker = ScriptMaker(None, tmp_path)
    maker.executable, maker.variants, maker.set_mode = sys.executable, {""}, True
    (launcher,) = maker.make("kiln = kiln.__main__:main")
    (link := tmp_path / "fmha.exe").symlink_to(launcher)
    settings = os.environ | {"PYTHONPATH": str(Path(kiln.__file__).parents[1])}
    return lambda flags: subprocess.run(
        [link, *flags.split()], env=settings, capture_output=True, text=True, check=False
    )


def test_the_fmha_link_refuses_bad_flags(fmha):
    result = fmha("-d 99999 -h 16 -no-such-flag")
    assert result.returncode == 2
    assert "-no-such-flag: no such flag" in result.stderr


def test_the_fmha_link_runs_and_checks(fmha):
    result = fmha("-b 2 -h 3 -d 32 -s 10 -v 0 -device cpu")
    assert result.returncode == 0
    assert result.stdout.startswith("passed")
    assert "on all 60 rows" in result.stdout


@pytest.mark.parametrize(
    ("cuda", "library"),
    [
        ("12.8", "cuda_nvrtc/lib/libnvrtc.so.12"),
        ("13.0", "cu13/lib/libnvrtc.so.13"),
        (None, "cu13/lib/libnvrtc.so.13"),
        ("14.0", None),
    ],
)
def test_of_several_nvrtcs_pytorchs_is_taken(tmp_path, cuda, library):
    for name in [
        "nvidia/__init__.py",
        "nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
        "nvidia/cu13/lib/libnvrtc.so.13",
        "torch/__init__.py",
    ]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "torch/version.py").write_text(f"cuda = {cuda!r}")
    script = f"""
        import sys
        sys.path.insert(0, {str(tmp_path)!r})
        from kiln._nvrtc import chosen_nvrtc
        print(chosen_nvrtc())
    """
    expected = library and tmp_path / "nvidia" / library
    assert run_script(script, KILN_NVRTC="").strip() == str(expected)
