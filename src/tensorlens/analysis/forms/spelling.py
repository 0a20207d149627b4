"""Write a stable form in the words of one library."""

from __future__ import annotations

import ast
import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from typing import Any, TypeVar

from tensorlens.analysis.forms.matching import parsed
from tensorlens.analysis.forms.table import PORTABLE
from tensorlens.analysis.forms.terms import Term, cancelled, operation_of, pattern
from tensorlens.arrays.backend import Dialect

Given = dict[str, ast.expr]
Tree = TypeVar("Tree", bound=ast.AST)

INFIX = {"+": ast.Add, "*": ast.Mult, "@": ast.MatMult}

# For code on Python's own floats.
MATH = Dialect(
    {"math": "math"},
    {
        "abs(x)": "builtin.abs(x)",
        "maximum(x, y)": "builtin.max(x, y)",
        "where(test, x, y)": "x if test else y",
        "arcsinh(x)": "math.asinh(x)",
        "arctanh(x)": "math.atanh(x)",
    },
)
_IN_ANY = {
    "scalar_log(x)": "math.log(x)",
    "exact_sum(x, None)": "math.fsum(x)",
    "abs(x)": "builtin.abs(x)",
    "finite(x)": "library.nan_to_num(x, posinf=0, neginf=0)",
    "nonzero(x)": "(largest := x) + (largest == 0)",
    **{
        f"{name}(x, a, k)": f"library.{name}(x, axis=a, keepdims=k)"
        for name in ("sum", "mean", "max")
    },
}


class Unspellable(Exception):
    """The library lacks a function that a form needs, or the form does not hold here."""


@dataclass
class Speller:
    """A node that stands in several places of its result is one value, to be computed once."""

    dialect: Dialect
    dtypes: Mapping[str, str]  # what `.narrow` and `.wide` stand for
    module_named: Callable[[str, str], ast.expr]  # given a module, and its usual alias
    operand: Callable[[Speller, Term], ast.expr]
    variable: Callable[[Term], ast.expr | None]  # that holds a term already
    labels: dict[ast.expr, str] = field(default_factory=dict)
    _calls: dict[str, ast.expr] = field(default_factory=dict)

    def written(self, term: Term) -> ast.expr:
        return self.operand(self, term)

    def stable(self, text: str, values: Mapping[str, Term]) -> ast.expr:
        self._values, self._outermost = values, Given()
        return self.expand(parsed(text), self._outermost)

    def expand(self, node: ast.expr, given: Given) -> ast.expr:
        if isinstance(node, ast.Name):
            return given.get(node.id) or self._name(node.id, given)
        if isinstance(node, ast.NamedExpr):
            given[node.target.id] = value = self.expand(node.value, given)
            self.labels.setdefault(value, node.target.id)
            return value
        if isinstance(node, ast.Attribute):
            if isinstance(node.value, ast.Name) and node.value.id == "builtin":
                return ast.Name(node.attr)
            if node.attr in ("narrow", "wide") and node.attr not in self.dtypes:
                raise Unspellable
            return ast.Attribute(
                self.expand(node.value, given), self.dtypes.get(node.attr, node.attr)
            )
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            return self._call(node.func.id, node.args, given)
        return tidied(rebuilt(node, lambda each: self.expand(each, given)))

    def _name(self, name: str, given: Given) -> ast.expr:
        modules = {"math": "math", **self.dialect.modules}
        if name in modules or name == "library":
            alias = name if name in modules else next(iter(self.dialect.modules))
            return self.module_named(modules[alias], alias)
        return given.setdefault(name, self.written(self._values[name]))

    def _call(self, name: str, operands: list[ast.expr], given: Given) -> ast.expr:
        if name in ("cancel", "difference"):
            whole = (
                operands[0] if name == "cancel" else ast.BinOp(operands[0], ast.Sub(), operands[1])
            )
            if (left := cancelled(pattern(whole, self._values))) is None and name == "cancel":
                raise Unspellable
            return self.expand(whole, given) if left is None else self.written(left)
        is_plain = given is self._outermost and all(isinstance(x, ast.Name) for x in operands)
        if is_plain and (
            held := self.variable(pattern(ast.Call(ast.Name(name), operands, []), self._values))
        ):
            return held
        if name == "where" and isinstance(test := self.expand(operands[0], given), ast.Constant):
            choices = [self.expand(each, given) for each in operands[1:]]
            return choices[not test.value]
        found = self.call(name, [self.expand(each, given) for each in operands])
        return self._calls.setdefault(ast.dump(found), found)

    def call(self, name: str, args: list[ast.expr]) -> ast.expr:
        alias, module = next(iter(self.dialect.modules.items()))
        for rows in (self.dialect.spellings, _IN_ANY, PORTABLE):
            if rows is PORTABLE and hasattr(importlib.import_module(module), name):
                return ast.Call(ast.Attribute(self.module_named(module, alias), name), args, [])
            for head, text in rows.items():
                if (bound := _bound(head, name, args)) is not None:
                    if "library." in text and self.dialect is MATH:
                        raise Unspellable
                    return self.expand(parsed(text), bound)
        raise Unspellable


def _bound(head: str, name: str, args: list[ast.expr]) -> Given | None:
    defined, parameters = operation_of(parsed(head)) if head.startswith(name) else ("", [])
    if defined != name:
        return None
    pairs = list(zip(parameters, args, strict=True))
    if any(isinstance(x, ast.Constant) and ast.dump(x) != ast.dump(y) for x, y in pairs):
        return None
    return {x.id: y for x, y in pairs if isinstance(x, ast.Name)}


def rebuilt(node: Tree, change: Callable[[ast.expr], ast.expr]) -> Tree:
    """Return a copy of a node, with the expressions right inside it changed."""

    def changed(child: object) -> object:
        if isinstance(child, list):
            return [changed(each) for each in child]
        if isinstance(child, ast.keyword | ast.comprehension):
            return rebuilt(child, change)
        return change(child) if isinstance(child, ast.expr) else child

    fields: dict[str, Any] = {name: changed(child) for name, child in ast.iter_fields(node)}
    return type(node)(**fields)


def infixed(op: str, operands: list[ast.expr]) -> ast.expr:
    def join(left: ast.expr, right: ast.expr) -> ast.expr:
        if op == "*" and _divisor(left) and not _divisor(right):
            left, right = right, left
        if op == "*" and (divisor := _divisor(right)):
            return ast.BinOp(left, ast.Div(), divisor)
        return tidied(ast.BinOp(left, INFIX[op](), right))

    return reduce(join, operands)


def _divisor(node: ast.expr) -> ast.expr | None:
    match node:
        case ast.BinOp(ast.Constant(1), ast.Div(), divisor):
            return divisor
    return None


def tidied(node: ast.expr) -> ast.expr:
    """Leave out double signs, and options that have their defaults."""
    if isinstance(node, ast.Call):
        dropped = [x for x in node.keywords if ast.unparse(x.value) in ("None", "False")]
        is_whole = any(x.arg in ("axis", "dim") for x in dropped)
        dropped += [x for x in node.keywords if is_whole and str(x.arg).startswith("keepdim")]
        node.keywords = [x for x in node.keywords if x not in dropped]
        if ast.unparse(node.func) == "abs":
            node.args = [_negated(node.args[0]) or node.args[0]]
            return node.args[0] if isinstance(node.args[0], ast.Constant) else node
    match node:
        case ast.BinOp(left, ast.Add() | ast.Sub() as op, ast.UnaryOp(ast.USub(), right)):
            return ast.BinOp(left, ast.Sub() if isinstance(op, ast.Add) else ast.Add(), right)
        case ast.Compare(left, [ast.Gt()], [ast.Constant(0)] as zero):
            if isinstance(_negated(left) or left, ast.Constant):
                return ast.Constant(not _negated(left))
            return ast.Compare(x, [ast.Lt()], zero) if (x := _negated(left)) else node
    return (_negated(inner) if (inner := _negated(node)) else None) or node


def _negated(node: ast.expr) -> ast.expr | None:
    return node.operand if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub) else None
