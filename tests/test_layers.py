"""The rules of docs/architecture.md. Imports count wherever they stand, also for types alone."""

import ast
import graphlib
from collections import defaultdict
from pathlib import Path

import pytest

import tensorlens
from tensorlens.arrays.registry import HOST_LIBRARY, LIBRARIES

ROOT = Path(tensorlens.__file__).parent
LAYERS = """core precision operations arrays tracing backends files analysis results hosts api
    testing __main__""".split()
FOREIGN = set(LIBRARIES) - {HOST_LIBRARY}


def module_name(file):
    return ".".join(file.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {module_name(file): ast.parse(file.read_text()) for file in ROOT.rglob("*.py")}


def nodes(module, kind):
    return [node for node in ast.walk(MODULES[module]) if isinstance(node, kind)]


def imports(module):
    found = {alias.name for node in nodes(module, ast.Import) for alias in node.names}
    for node in nodes(module, ast.ImportFrom):
        assert not node.level, f"{module} has a relative import"
        inner = (f"{node.module}.{alias.name}" for alias in node.names)
        found |= {name if name in MODULES else node.module for name in inner}
    return found


def part(module, depth):
    return [*module.split("."), "", ""][depth]


def may_know(module, library):
    """A reader of a library's file format may, and the table of formats names it."""
    is_backend = part(module, 1) == "backends" and part(module, 2) == library
    return is_backend or (
        part(module, 1) == "files" and part(module, 2) in (library, "recognition")
    )


def test_no_package_imports_one_that_builds_on_it():
    upward = {
        (module, other)
        for module in MODULES.keys() - {"tensorlens"}
        for other in imports(module) & MODULES.keys()
        if other == "tensorlens" or LAYERS.index(part(other, 1)) > LAYERS.index(part(module, 1))
    }
    assert upward == set()


def test_there_is_no_import_cycle():
    graph = {module: imports(module) & MODULES.keys() for module in MODULES}
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("tensorlens.core.trees") < order.index("tensorlens.api")


@pytest.mark.parametrize("library", sorted(FOREIGN))
def test_only_its_backend_imports_a_library_or_names_it(library):
    def knows(module):
        names = {node.value for node in nodes(module, ast.Constant) if type(node.value) is str}
        return library in {part(name, 0) for name in imports(module) | names if " " not in name}

    knowing = set(filter(knows, MODULES))
    assert {module for module in knowing if not may_know(module, library)} == set()


def test_a_backend_is_reached_only_through_the_registry():
    outside = (module for module in MODULES if part(module, 1) != "backends")
    assert [x for x in outside if any(".backends" in name for name in imports(x))] == []


def test_each_backend_keeps_its_librarys_private_names_in_one_file():
    ours = {node.name for x in MODULES for node in nodes(x, ast.FunctionDef)} | {"_replace"}
    for module in MODULES:
        stored = (x for x in nodes(module, ast.Attribute) if isinstance(x.ctx, ast.Store))
        ours |= {node.attr for node in stored}

    def is_private(name):
        return name.startswith("_") and not name.endswith("__") and name not in ours | {"_getframe"}

    files = defaultdict(set)
    for module in (each for each in MODULES if part(each, 1) == "backends"):
        used = {node.attr for node in nodes(module, ast.Attribute)}
        used |= {name for each in imports(module) for name in each.split(".")}
        used |= {alias.name for node in nodes(module, ast.ImportFrom) for alias in node.names}
        if any(map(is_private, used)):
            files[part(module, 2)].add(module)
    assert files["torch"] == {"tensorlens.backends.torch.private"}
    assert {library: found for library, found in files.items() if len(found) > 1} == {}


def test_no_two_classes_have_one_name():
    homes = defaultdict(list)
    for module in MODULES:
        for node in nodes(module, ast.ClassDef):
            homes[node.name].append(module)
    assert {name: found for name, found in homes.items() if len(found) > 1} == {}
