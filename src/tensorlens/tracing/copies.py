"""Rewritten copies of the user's functions."""

from __future__ import annotations
import __future__

import ast
import copy
import linecache
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any

from tensorlens.core.quiet import Quiet
from tensorlens.operations.calls import Site
from tensorlens.tracing.rewrite import Rewriter, is_placeholder

ProbeMaker = Callable[[Site, str], object]
_Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_FUTURE_FLAGS = __future__.annotations.compiler_flag
_PYTEST_MARK = "@pytest_ar"


def with_code(function: FunctionType, code: CodeType) -> FunctionType:
    cells = function.__closure__
    if cells and code.co_freevars != (names := function.__code__.co_freevars):
        cells = tuple(cells[names.index(name)] for name in code.co_freevars)
    twin = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    twin.__qualname__ = function.__qualname__
    return twin


# Equal code can come from two files, so the file is part of the key.
@lru_cache(maxsize=4096)
def rewritten(original: CodeType, file: str, make_probe: ProbeMaker) -> CodeType | None:
    """Return watched code, or None without source that compiles to the original."""
    with Quiet():  # the user has seen the compiler's warnings already
        for _ in range(2):
            for module in _contexts(original, "".join(linecache.getlines(file))):
                if original in _nested(_compile(module, original)):
                    return _rewrite_within(module, original, make_probe)
            linecache.checkcache(file)
    return None


@lru_cache(maxsize=16)
def _parse(source: str) -> list[ast.stmt]:
    try:
        return ast.parse(source).body
    except (SyntaxError, ValueError):
        return []


def _first_line(node: Any) -> int:
    return int(min(each.lineno for each in [node, *getattr(node, "decorator_list", [])]))


def _contexts(code: CodeType, source: str) -> Iterator[ast.Module]:
    """Yield the top-level statement around the code, in each way that it may have been compiled."""
    body = _parse(source)
    for statement in body:
        if not _holds(statement, code):
            continue
        # A call on an imported name compiles differently, and IPython compiles statement by
        # statement, so without the imports.
        imports = [each for top in body if top is not statement for each in _imports(top)]
        statement = _pruned(statement, code)
        for statements in ([*imports, statement], [statement]):
            module = ast.Module(copy.deepcopy(statements), [])
            if any(_PYTEST_MARK in each.co_names for each in _nested(code)):
                _rewrite_asserts(module, source, code.co_filename)
            yield module


def _holds(statement: ast.stmt, code: CodeType) -> bool:
    return _first_line(statement) <= code.co_firstlineno <= (statement.end_lineno or 0)


def _pruned(statement: ast.stmt, code: CodeType) -> ast.stmt:
    """Leave out a class's other methods, or rewriting them all would take quadratic time."""
    if not isinstance(statement, ast.ClassDef):
        return statement
    pruned = copy.copy(statement)
    pruned.body = [_pruned(x, code) for x in statement.body if _holds(x, code)] or statement.body
    return pruned


def _imports(node: ast.AST) -> Iterator[ast.stmt]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        if getattr(node, "module", None) != "__future__":
            yield node
    elif not isinstance(node, _Function | ast.ClassDef | ast.expr):
        for child in ast.iter_child_nodes(node):
            yield from _imports(child)


def _rewrite_asserts(module: ast.Module, source: str, file: str) -> None:
    """Do to the tree what pytest did to the test module."""
    if pytest_rewriter := sys.modules.get("_pytest.assertion.rewrite"):
        pytest_rewriter.rewrite_asserts(module, source.encode(), file)


def _compile(module: ast.Module, like: CodeType) -> CodeType | None:
    flags = like.co_flags & _FUTURE_FLAGS | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    try:
        code: CodeType = compile(module, like.co_filename, "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError):
        return None
    return code


def _nested(code: CodeType | None) -> Iterator[CodeType]:
    if code is not None:
        yield code
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from _nested(constant)


def _rewrite_within(
    module: ast.Module, original: CodeType, make_probe: ProbeMaker
) -> CodeType | None:
    node = node_of(module, original)
    if node is None:
        return None
    rewriter = Rewriter(original.co_filename, make_probe)
    if isinstance(node, ast.Lambda):
        node.body = rewriter.visit(node.body)
    else:
        node.body = rewriter.block(node.body)
    compiled = _compile(module, original)
    if compiled is None:
        return None
    for code in _nested(compiled):
        same_name = (code.co_qualname, code.co_firstlineno) == (
            original.co_qualname,
            original.co_firstlineno,
        )
        if same_name and any(is_placeholder(c) for each in _nested(code) for c in each.co_consts):
            return rewriter.bind(code) if code.co_freevars == original.co_freevars else None
    return original  # nothing in it needs watching


def code_of(module: ast.Module, node: _Function, like: CodeType, file: str) -> CodeType | None:
    """Compile one function of a module, as the new code of the function that has `like`."""
    compiled = _compile(module, like.replace(co_filename=file))
    found = (x for x in _nested(compiled) if x.co_qualname == like.co_qualname)
    return next((x for x in found if node_of(module, x) is node), None)


def node_of(module: ast.Module, code: CodeType) -> _Function | None:
    """Find the code's own node. Lambdas on one line are told apart by their columns."""
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and end_line and column is not None and end_column
    ]

    def holds_the_code(node: Any) -> bool:
        start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
        return all(start <= first and last <= end for first, last in spans)

    candidates = [
        node
        for node in ast.walk(module)
        if isinstance(node, _Function)
        and getattr(node, "name", "<lambda>") == code.co_name
        and _first_line(node) == code.co_firstlineno
        and (not isinstance(node, ast.Lambda) or holds_the_code(node.body))
    ]
    return candidates[-1] if candidates else None
