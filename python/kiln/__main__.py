"""The `kiln` command: hands over to the program inside the package."""

import os
import sys
from pathlib import Path

from kiln._nvrtc import chosen_nvrtc


def main() -> None:
    if nvrtc := chosen_nvrtc():
        os.environ["KILN_NVRTC"] = nvrtc
    # The program also looks at the name that it was called by, which a link may make `fmha.exe`.
    os.execv(Path(__file__).parent / "bin" / "kiln", sys.argv)


if __name__ == "__main__":
    main()
