import json
import subprocess
import sys
from pathlib import Path

from checkpoints import saved
from vllm_engine import SMALL


def test_it_prints_every_row(tmp_path):
    """No other back end runs here, so Kiln meets itself."""
    saved("llama", tmp_path)
    settings = json.dumps(SMALL | {"max_num_seqs": 64, "max_num_batched_tokens": 1024})
    flags = ["--model", tmp_path, "--against", "KILN", "--shrink", "512", "--settings", settings]
    command = [sys.executable, "-m", "benchmarks.engine", *flags]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    rows = [line.split("|")[2:5] for line in printed.splitlines() if line.startswith("| ")][1:]
    assert len(rows) == 8
    assert all(float(figure) > 0 for row in rows for figure in row)
    assert "compiled after start-up: 0." in printed
