"""Races, kills and damages a program that compiles one kernel and checks its result."""

import argparse
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--kills", type=int, default=200)
parser.add_argument("command", nargs="+")
arguments = parser.parse_args()
cache = Path(os.environ["KILN_CACHE_DIR"])
random.seed(0)


def start():
    return subprocess.Popen(
        arguments.command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def compiled(process):
    """The result must be right, with no warning, and come sooner than a wait for a lock ends."""
    output = process.communicate(timeout=25)[0]
    assert output.endswith(" 0 elements wrong\n"), output
    assert output.count("\n") == 1, output
    return "(compiled)" in output


def flip_a_bit(content):
    at = len(content) // 2
    return content[:at] + bytes([content[at] ^ 4]) + content[at + 1 :]


cache.mkdir()  # So that no cache that was in use is emptied below.
began = time.monotonic()
assert compiled(start())
duration = time.monotonic() - began

shutil.rmtree(cache)
racers = [start() for _ in range(16)]
assert sum(map(compiled, racers)) == 1
print("16 processes, 1 compile")

files = sorted(cache.glob("*-*/*"))
assert len(files) >= 4
for file in files:
    for damage in (lambda _: b"", lambda content: content[: len(content) // 2], flip_a_bit):
        file.write_bytes(damage(file.read_bytes()))
        assert compiled(start()), file
        assert not compiled(start()), file
print(f"{len(files)} files emptied, halved and flipped")

recompiles = 0
for _ in range(arguments.kills):
    shutil.rmtree(cache)
    victim = start()
    time.sleep(random.uniform(0, 1.1 * duration))
    random.choice([os.kill, os.killpg])(victim.pid, signal.SIGKILL)
    victim.communicate()
    recompiles += compiled(start())
print(f"{arguments.kills} kills, {recompiles} of them before the entry was whole")
assert recompiles
