"""A notebook cell, rewritten so that it can be watched."""

from __future__ import annotations

import ast
from types import FunctionType
from typing import Any

from tensorlens.core.undo import Shelter
from tensorlens.tracing.probe import Probe
from tensorlens.tracing.rewrite import TEMPORARY, Rewriter
from tensorlens.tracing.run import Watching, admit
from tensorlens.tracing.tracer import Tracer

_LAST_VALUE = f"{TEMPORARY} last value"


class Cell:
    def __init__(self, tree: ast.Module, file: str, namespace: dict[str, Any], flags: int) -> None:
        self.last_value: Any = None  # of the expression that ends the cell
        self.error: BaseException | None = None
        self.file, self.namespace = file, namespace
        self._used = list(dict.fromkeys(x.id for x in ast.walk(tree) if isinstance(x, ast.Name)))
        self._targets = list(dict.fromkeys(_targets(tree)))
        self._ids_before = {name: id(value) for name, value in namespace.items()}
        if tree.body and isinstance(last := tree.body[-1], ast.Expr):
            kept = ast.Assign([ast.Name(_LAST_VALUE, ast.Store())], last.value)
            tree.body[-1] = ast.copy_location(kept, last)
        rewriter = Rewriter(file, Probe)
        tree.body = rewriter.block(tree.body)
        self._code = rewriter.bind(compile(tree, file, "exec", flags, dont_inherit=True))

    def run(self, tracer: Tracer) -> None:
        try:
            with Shelter(), Watching(tracer):
                admit(tracer, [FunctionType(self._code, self.namespace)])
                exec(self._code, self.namespace)
        except BaseException as error:
            self.error = error
        self.last_value = self.namespace.get(_LAST_VALUE)
        drop_temporaries(self.namespace)

    def variables(self) -> list[tuple[str, Any]]:
        """Return the variables that the cell mentions, as they are now."""
        return [(name, self.namespace[name]) for name in self._used if name in self.namespace]

    def assigned(self) -> dict[str, Any]:
        """Return what the cell assigned or assigned into, and as `result` the value it ends in."""
        space = self.namespace
        rebound = [x for x in space if self._ids_before.get(x) != id(space[x]) and x[0] != "_"]
        found = {name: space[name] for name in [*self._targets, *rebound] if name in space}
        if self.last_value is not None and not any(x is self.last_value for x in found.values()):
            found["result" if "result" not in found else "last value"] = self.last_value
        return found


def drop_temporaries(namespace: dict[str, Any]) -> None:
    for name in [x for x in namespace if isinstance(x, str) and x.startswith(TEMPORARY)]:
        del namespace[name]


def _targets(node: ast.AST) -> list[str]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.ClassDef):
        return []
    if isinstance(getattr(node, "ctx", None), ast.Store) and not isinstance(
        node, ast.Tuple | ast.List
    ):
        while isinstance(node, ast.Subscript | ast.Attribute | ast.Starred):
            node = node.value
        return [node.id] if isinstance(node, ast.Name) else []
    return [name for child in ast.iter_child_nodes(node) for name in _targets(child)]
