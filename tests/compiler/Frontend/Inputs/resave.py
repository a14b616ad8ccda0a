"""Copies a kernel into folders, as different editors would save it."""

import sys
from pathlib import Path

source, folder = map(Path, sys.argv[1:])
text = source.read_text(encoding="utf-8")
for name, saved in {
    "clean": text,
    "crlf": text.replace("\n", "\r\n"),
    "bom": "\ufeff" + text,
    "tabs": text.replace("    ", "\t"),
    "comments": text.replace("# Comment", "# Größe → 行"),
    "unended": text.rstrip("\n"),
    "trailing blanks": text.replace(":\n", ": \t\n") + "  \n\n\t",
}.items():
    (folder / name).mkdir(parents=True, exist_ok=True)
    (folder / name / "kernel.tile").write_bytes(saved.encode())
