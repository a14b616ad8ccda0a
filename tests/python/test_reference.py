"""docs/reference.md has every public name and option, and the signatures that the package has."""

import ast
import importlib
import inspect
import pkgutil
import re

import pytest

import kiln
from support import ROOT

PAGE = (ROOT / "docs" / "reference.md").read_text()
MODULES = "kiln", "kiln.cache", "kiln.compat", "kiln.distributed", "kiln.fp8_training"
SIGNATURES = {
    name: parameters
    for block in re.findall(r"^```py\n(.*?)^```$", PAGE, re.M | re.S)
    for name, parameters in re.findall(r"^([\w.]+)(\(.*?\))$", block, re.M | re.S)
}


def parsed(parameters):
    """Blind to spacing, and to the kind of quotes."""
    return ast.unparse(ast.parse(f"def function{parameters}: ..."))


def parameters_of(function):
    if stub := getattr(function, "__nb_signature__", None):  # `inspect` cannot read nanobind's.
        return re.search(r"\(.*\)", stub[0][0])[0]
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def names_in_tables(text):
    cells = re.findall(r"^\| (`.*?) \|", text, re.M)
    return [name for cell in cells for name in re.findall(r"`(\w+)`", cell)]


@pytest.mark.parametrize("name", SIGNATURES)
def test_signatures(name):
    assert parsed(SIGNATURES[name]) == parsed(parameters_of(pkgutil.resolve_name(name)))


@pytest.mark.parametrize("module", MODULES)
def test_every_public_name_is_there(module):
    public = {f"{module}.{name}" for name in importlib.import_module(module).__all__} - {*MODULES}
    functions = {name for name in public if not inspect.isclass(pkgutil.resolve_name(name))}
    assert not functions - SIGNATURES.keys()
    assert not public - {*SIGNATURES, *re.findall(r"`(kiln\.[\w.]+)`", PAGE)}


def test_every_option_is_there_once():
    section = re.search(r"^## Options$(.*?)^## ", PAGE, re.M | re.S)[1]
    assert sorted(names_in_tables(section)) == sorted(kiln.Options.__annotations__)


def test_tables_describe_arguments_that_exist():
    entries = re.findall(r"^```py\n([\w.]+)(.*?)(?=^```py|^## )", PAGE, re.M | re.S)
    described = {(name, argument) for name, text in entries for argument in names_in_tables(text)}
    assert ("kiln.attention", "out") in described
    for name, argument in described:
        assert argument in inspect.signature(pkgutil.resolve_name(name)).parameters, name
