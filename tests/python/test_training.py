"""examples/train_gpt.py, for a few tiny steps."""

import runpy
import sys

import pytest

import kiln
from support import ROOT


def train(monkeypatch, device):
    flags = "--steps", "20", "--batch", "2", "--context", "48", "--device", device
    monkeypatch.setattr(sys, "argv", ["train_gpt.py", *flags])
    runpy.run_path(str(ROOT / "examples" / "train_gpt.py"), run_name="__main__")


def test_the_loss_follows_pytorchs(monkeypatch, capsys, device):
    train(monkeypatch, device)
    curve = [float(line.split()[1]) for line in capsys.readouterr().out.splitlines()[1:-1]]
    assert len(curve) == 10
    assert curve[-1] < 0.8 * curve[0]


def test_wrong_attention_is_noticed(monkeypatch):
    monkeypatch.setattr(kiln, "attention", lambda q, k, v, causal: v)
    with pytest.raises(SystemExit, match="The curves part"):
        train(monkeypatch, "cpu")
