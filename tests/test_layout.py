"""Imports run one way, in the order of the table in CONTRIBUTING.md."""

import ast
import re
from importlib.util import resolve_name

import pytest

from .support import ROOT

PACKAGE = ROOT / "hf_robusttrainer"
TABLE_ROW = re.compile(r"^\| `(\w+)(?:/|\.py)` \|", re.MULTILINE)
# From the top down.
LAYERS = TABLE_ROW.findall((ROOT / "CONTRIBUTING.md").read_text("utf-8"))


def find_imports(layer):
    """Yield the full name of everything that the layer imports, for type checking too."""
    for path in [*PACKAGE.glob(f"{layer}.py"), *PACKAGE.glob(f"{layer}/**/*.py")]:
        package = ".".join(path.parent.relative_to(ROOT).parts)
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)
            elif isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)


def find_imported_layers(layer):
    return {name.split(".")[1] for name in find_imports(layer) if name.startswith("hf_robusttrainer.")} - {layer}


def test_the_table_lists_every_layer():
    names = {path.relative_to(PACKAGE).parts[0].removesuffix(".py") for path in PACKAGE.rglob("*.py")}
    assert sorted(LAYERS) == sorted(names - {"__init__"})


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below_it(layer):
    assert find_imported_layers(layer) <= {*LAYERS[LAYERS.index(layer) + 1 :]}


def test_detection_works_on_arrays_alone():
    assert find_imported_layers("detection") == {"numerics"}


@pytest.mark.parametrize("layer", ["detection", "tasks"])
def test_the_mathematics_does_not_import_trainer(layer):
    assert not [name for name in find_imports(layer) if name.startswith(("transformers", "accelerate"))]
