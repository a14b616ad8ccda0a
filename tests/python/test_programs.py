"""The command and the example, run as a user runs them."""

import re

import kiln
from support import ROOT, run_python


def test_command():
    assert kiln.__version__ in run_python("-m", "kiln", "info")


def test_example():
    error = re.search(r"relative error (\S+)", run_python(ROOT / "examples" / "matmul.py"))[1]
    assert float(error) < 2**-11
