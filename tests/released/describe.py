"""Prints one of Kiln's interfaces, `c` or `python`, in the form of the lists beside this file.

Add a line to those when an interface grows. Never change or remove one.
"""

import importlib
import inspect
import json
import pkgutil
import subprocess
import sys
from pathlib import Path

import kiln.compat

HEADERS = Path(__file__).parents[2] / "runtime" / "include"


def type_of(node):
    return node["type"]["qualType"]


def c_declarations():
    command = ["clang-22", f"-I{HEADERS}", "-fsyntax-only", "-Xclang", "-ast-dump=json"]
    tree = json.loads(subprocess.check_output([*command, HEADERS / "kiln" / "kiln.h"]))
    for node in tree["inner"]:
        name, kind, parts = node.get("name", ""), node["kind"], node.get("inner", [])
        if not name.startswith("kiln_"):
            continue
        if kind == "FunctionDecl" or (kind == "TypedefDecl" and "(" in type_of(node)):
            yield f"{name}: {type_of(node)}"
        elif kind == "RecordDecl" and parts:
            yield f"struct {name}: {'; '.join(fields(node))}"
        elif kind == "EnumDecl":
            for part in parts:
                if part["kind"] == "EnumConstantDecl":
                    value = part["inner"][0]
                    yield f"{part['name']} = {value.get('value') or value['inner'][0]['value']}"


def fields(record):
    for part in record["inner"]:
        if part["kind"] == "RecordDecl":
            yield f"{part['tagUsed']} {{{'; '.join(fields(part))}}}"
        elif part["kind"] == "FieldDecl" and "name" in part:
            yield f"{type_of(part)} {part['name']}"


def spell(parameter):
    """One that can only be given by name begins with a dot."""
    marks = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": "."}
    default = "" if parameter.default is parameter.empty else f"={parameter.default!r}"
    return marks.get(parameter.kind.name, "") + parameter.name + default.replace(" ", "")


def signatures(name, thing):
    if inspect.isfunction(thing):
        yield " ".join([name, *map(spell, inspect.signature(thing).parameters.values())])
    elif hasattr(thing, "__optional_keys__"):
        keys = [f".{key}" + "=" * (key in thing.__optional_keys__) for key in thing.__annotations__]
        yield " ".join([name, *keys])
    elif hasattr(thing, "_fields"):
        yield " ".join([name, *thing._fields])
    elif inspect.isclass(thing):
        yield name
        for method, function in inspect.getmembers(thing, inspect.isfunction):
            is_public = not method.startswith("_") or method in ("__init__", "__call__")
            if is_public and function.__module__.startswith("kiln"):
                yield from signatures(f"{name}.{method}", function)
    elif callable(thing):
        yield name


def python_signatures():
    names = ["kiln", "kiln.cache", "kiln.distributed", "kiln.fp8_training", "kiln.compat"]
    names += [found.name for found in pkgutil.walk_packages(kiln.compat.__path__, "kiln.compat.")]
    for module in [importlib.import_module(name) for name in names if "._" not in name]:
        own = [
            name
            for name, thing in vars(module).items()
            if getattr(thing, "__module__", None) == module.__name__
            and (name.startswith("_flash_attn") or not name.startswith("_"))
        ]
        for name in sorted({*getattr(module, "__all__", []), *own}):
            yield from signatures(f"{module.__name__}.{name}", getattr(module, name))


if __name__ == "__main__":
    print(*{"c": c_declarations, "python": python_signatures}[sys.argv[1]](), sep="\n")
