"""Spell a form's operands in the user's own words, at the place where the new form goes."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from tensorlens.analysis.forms.reading import Binding, Reader, Spot
from tensorlens.analysis.forms.spelling import INFIX, Speller, infixed, rebuilt, tidied
from tensorlens.analysis.forms.terms import Term


class Need(NamedTuple):
    """A variable that an operand reads, and that must still hold this value at the spot."""

    operand: Term
    spot: Spot
    binding: Binding


@dataclass
class Quoter:
    reader: Reader
    spot: Spot
    named: Mapping[ast.expr, str]  # source that has been given a variable
    needs: list[Need] = field(default_factory=list)
    # How often each call was copied that the table does not know. It may be costly, or random.
    calls: Counter[ast.expr] = field(default_factory=Counter)

    def operand(self, speller: Speller, term: Term) -> ast.expr:
        """One with a value in each turn of a loop becomes an array."""
        self._speller, self._operand = speller, term
        if term.loop is None or term.loop in self.spot.blocks:
            return self._spelled(term)
        item = next(x for x in term.within() if x.op == "item" and x.loop is term.loop)
        items = self._copied(term.loop.iter, cast(Reader, item.reader))
        if term.op != "item" or term.value is not None:
            each = ast.comprehension(term.loop.target, items, [], False)
            items = ast.ListComp(self._spelled(term), [each])
        return speller.call("gathered", [items])

    def variable(self, term: Term) -> ast.expr | None:
        """Return a variable that holds this very term."""
        for each in self.spot.variables.values():
            if each.term == term and each.statement and each.block in self.spot.blocks:
                self.needs.append(Need(term, self.spot, each))
                return ast.Name(each.name)
        return None

    def _spelled(self, term: Term) -> ast.expr:
        if term.op == "const":
            value: Any = term.value
            is_whole = term.number is not None and value % 1 == 0 and value < 1e9
            return ast.Constant(int(value) if is_whole else value)
        if not isinstance(term.node, ast.Name) and (name := self.variable(term)):
            return name
        if term.node is not None:
            return self._copied(term.node, cast(Reader, term.reader))
        args = [self._spelled(each) for each in term.args]
        if term.op in INFIX:
            return infixed(term.op, args)
        if term.op == "neg":
            return tidied(ast.UnaryOp(ast.USub(), args[0]))
        if term.op == "inv":
            return ast.BinOp(ast.Constant(1), ast.Div(), args[0])
        if term.op in ("square", "power"):
            return ast.BinOp(args[0], ast.Pow(), [*args, ast.Constant(2)][1])
        return self._speller.call(term.op, args)

    def _copied(self, node: ast.expr, reader: Reader) -> ast.expr:
        """Copy the source, with each variable that cannot be used at the spot written out."""
        if node in self.named:
            return ast.Name(self.named[node])
        if isinstance(node, ast.Call) and (home := self.reader.spots.get(node)):
            self.calls[node] += home.term.op == "opaque" and home.term.loop is None
        if not isinstance(node, ast.Name) or (binding := reader.reads.get(node)) is None:
            return rebuilt(node, lambda each: self._copied(each, reader))
        if binding.block is not None and binding.block not in self.spot.blocks:
            is_target = binding.term.op == "item" and not binding.statement
            return ast.Name(node.id) if is_target else self._spelled(binding.term)
        own = binding if reader is self.reader else self.reader.lookup(binding.name, {})
        self.needs.append(Need(self._operand, self.spot, own))
        return ast.Name(binding.name)
