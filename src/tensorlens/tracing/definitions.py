"""The source of the user's functions, as a tree, with the objects that its names stand for."""

from __future__ import annotations

import ast
import linecache
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from types import FunctionType
from typing import Any

from tensorlens.core.quiet import Quiet
from tensorlens.tracing import methods
from tensorlens.tracing.copies import node_of
from tensorlens.tracing.sites import Author, author_of

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)


@dataclass(frozen=True, eq=False)
class Definition:
    """Of a function, or of a cell."""

    file: str
    lines: list[str]  # of the whole file
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.Module
    globals: dict[str, Any]
    captured: dict[str, Any]
    owner: object = None  # of a method
    functions: tuple[FunctionType, ...] = ()  # none, if the code around it makes them

    @property
    def namespace(self) -> dict[str, Any]:
        return self.globals | self.captured

    def nodes(self) -> Iterator[ast.AST]:
        """Yield all in its body, and so none of its decorators."""
        body = self.node.body
        for each in body if isinstance(body, list) else [body]:
            yield from ast.walk(each)

    @property
    def parameters(self) -> list[str]:
        given = [] if isinstance(self.node, ast.Module) else ast.iter_child_nodes(self.node.args)
        return [each.arg for each in given if isinstance(each, ast.arg)]


@lru_cache(maxsize=8)
def tree_of(text: str) -> ast.Module:
    with Quiet():  # the user has seen the compiler's warnings already
        try:
            return ast.parse(text)
        except (SyntaxError, ValueError):
            return ast.Module([], [])


def definition_of(function: Any, owner: object = None) -> Definition | None:
    """Return None unless it is the user's own, and its source is at hand."""
    code = methods.own_code(function)
    lines = linecache.getlines(code.co_filename)
    node = author_of(code.co_filename) is Author.USER and node_of(tree_of("".join(lines)), code)
    captured = dict(methods.enclosed(function, code))
    found = code.co_filename, lines, node, function.__globals__, captured, owner, (function,)
    return Definition(*found) if node else None  # type: ignore[arg-type]


def cell_definition(file: str, namespace: dict[str, Any]) -> Definition:
    lines = linecache.getlines(file)
    return Definition(file, lines, tree_of("".join(lines)), namespace, {})


def definitions_of(
    functions: Iterable[tuple[FunctionType, object]], cell: Definition | None = None
) -> list[Definition]:
    """Return each once, and those of the functions inside them too."""
    found: dict[tuple[object, ...], Definition] = {}
    outers = list(filter(None, [cell, *(definition_of(*each) for each in functions)]))
    for each in [*outers, *(x for outer in outers for x in _inner(outer))]:
        place = getattr(each.node, "lineno", 0), getattr(each.node, "col_offset", 0)
        if first := found.get(key := (each.file, *place)):
            each = replace(first, functions=first.functions + each.functions)
        found[key] = each
    return list(found.values())


def _inner(outer: Definition) -> Iterator[Definition]:
    for node in outer.nodes():
        if isinstance(node, FUNCTIONS):
            yield replace(outer, node=node, owner=None, functions=())
