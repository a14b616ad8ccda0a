"""Makes seeded mistakes in the kernels of a folder. Each must compile, or be refused at a line."""

import random
import re
import subprocess
import sys
from pathlib import Path

folder, mutant = map(Path, sys.argv[1:])
sources = [re.findall(r"\w+|\s+|.", file.read_text()) for file in sorted(folder.glob("*.tile"))]
random.seed(0)
statuses = set()
for _ in range(200):
    words = random.choice(sources).copy()
    places = [at for at, word in enumerate(words) if not word.isspace()]
    words[random.choice(places)] = random.choice(["", words[random.choice(places)], "0", "-1"])
    mutant.write_text("".join(words))
    command = ["kilnc", mutant, "--emit", "ttir"]
    child = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    is_refused = child.returncode == 1 and re.match(r".*:\d+:\d+: error: ", child.stderr)
    assert child.returncode == 0 or is_refused, child.stderr
    statuses.add(child.returncode)
assert statuses == {0, 1}
