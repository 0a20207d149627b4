"""Imports point one way: down the table in docs/architecture.md."""

import ast
from pathlib import Path

import tensorlens

ROOT = Path(tensorlens.__file__).parent
LAYERS = (
    "trees work formats adapters files precision tracing analysis results hosts testing".split()
)
# Display and export are methods of a result.
EXCEPTIONS = {("results/base.py", "hosts")}


def imported_layers(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.ImportFrom | ast.Import):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for parts in ((prefix + alias.name).split(".") for alias in node.names):
                if parts[0] == "tensorlens" and parts[1:] and parts[1] in LAYERS:
                    yield parts[1]


def test_no_package_imports_one_that_builds_on_it():
    upward = set()
    for file in ROOT.rglob("*.py"):
        path = file.relative_to(ROOT)
        if not path.parts[0].startswith("__"):
            own = LAYERS.index(path.parts[0].removesuffix(".py"))
            above = (layer for layer in imported_layers(file) if LAYERS.index(layer) > own)
            upward |= {(path.as_posix(), layer) for layer in above}
    assert upward == EXCEPTIONS
