"""Put stable forms into a function's text, and take out the lines that only fed the old ones."""

from __future__ import annotations

import ast
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import count, product
from typing import NamedTuple

from tensorlens.analysis.forms import edits, liveness
from tensorlens.analysis.forms.edits import Splice
from tensorlens.analysis.forms.liveness import within
from tensorlens.analysis.forms.matching import FormMatch
from tensorlens.analysis.forms.quoting import Need, Quoter
from tensorlens.analysis.forms.reading import Binding, Reader, Spot
from tensorlens.analysis.forms.spelling import Speller, Unspellable, infixed, rebuilt, tidied
from tensorlens.analysis.forms.terms import REDUCTIONS
from tensorlens.arrays.backend import Dialect

_LOOSE_IN_LISTS = ast.Compare, ast.BoolOp, ast.comprehension
_VIEWS = ast.Name, ast.Attribute, ast.Subscript


class Occurrence(NamedTuple):
    reader: Reader
    node: ast.expr
    match: FormMatch
    dialects: Sequence[Dialect]


class Writer:
    """For some occurrences in one function, none of which holds another."""

    def __init__(self, found: Sequence[Occurrence], dtypes: Mapping[str, str]) -> None:
        self._found, self._reader, self._dtypes = found, found[0].reader, dtypes
        self._roots, self._lines = [x.node for x in found], self._reader.definition.lines
        nodes = ast.walk(self._reader.definition.node)
        self._parents = {x: node for node in nodes for x in ast.iter_child_nodes(node)}
        # Operands that get a line of their own, where they are.
        self._named: dict[ast.expr, str] = {}

    def write(self) -> tuple[list[Splice], str]:
        """Return the edits; and the first stable form, if it can stand in its place by itself."""
        reader = self._reader
        for _ in range(2):
            self._taken = {*reader.callees.known, *self._named.values()}
            self._needs, self._calls = list[Need](), Counter[ast.expr]()
            self._shared: dict[tuple[ast.stmt | None, str], str] = {}
            self._added: dict[ast.stmt, dict[str, None]] = {}
            made = [self._replacement(each) for each in self._found]
            needed = [x.binding for x in self._needs]
            set_apart = within(self._named)
            needed += [x for node, x in reader.reads.items() if node in set_apart]
            dead = liveness.dead(reader, self._roots, needed)
            removed = {x.statement for x in dead if x.statement}
            removed -= {x.statement for x in reader.bindings if x not in dead}
            gone = within([*removed, *self._roots])
            if not (late := self._out_of_reach(dead, gone)):
                break
            self._named |= {node: self._fresh("value") for node in late}
        else:
            raise Unspellable
        moved = [x for node in self._named for x in self._set_apart(node, node in gone)]
        added = [self._line_before(x, line) for x, lines in self._added.items() for line in lines]
        changes = [*moved, *added, *self._removals(removed), *(edit for edit, _ in made)]
        is_alone = all(reader.lookup(x.name, spot.variables) is x for _, spot, x in self._needs)
        return changes, made[0][1] * (is_alone and not self._named)

    def _replacement(self, found: Occurrence) -> tuple[Splice, str]:
        match, spot = found.match, self._reader.spots[found.node]
        is_reduced = any(x.op in REDUCTIONS and x.args[0].loop for x in match.fit.matched)
        if is_reduced and any(x.loop in spot.blocks for x in match.fit.values.values()):
            raise Unspellable  # the form needs all the items, and here there is one
        for dialect, text in product(found.dialects, match.form.stable):
            quoter, imports = Quoter(self._reader, spot, self._named), list[str]()
            ways = partial(self._module, imports), quoter.operand, quoter.variable
            speller = Speller(dialect, self._dtypes, *ways)
            try:
                stable = speller.stable(text, match.fit.values)
                signed = tidied(ast.UnaryOp(ast.USub(), stable)) if match.is_negated else stable
                whole = infixed(match.op, [*map(speller.written, match.rest), signed])
                self._add(spot, imports)
            except Unspellable:
                continue
            self._needs += quoter.needs
            self._calls += quoter.calls
            new = self._shared_once(whole, spot, speller.labels)
            return self._in_place_of(found.node, new), ast.unparse(whole)
        raise Unspellable

    def _can_add(self, spot: Spot) -> bool:
        return bool(spot.statement and edits.indent_of(spot.statement, self._lines) is not None)

    def _add(self, spot: Spot, lines: list[str]) -> None:
        if lines and not self._can_add(spot):
            raise Unspellable
        if spot.statement:
            self._added.setdefault(spot.statement, {}).update(dict.fromkeys(lines))

    def _line_before(self, statement: ast.stmt, line: str) -> Splice:
        start = statement.lineno, 0
        return Splice(start, start, f"{edits.indent_of(statement, self._lines)}{line}\n")

    def _module(self, imports: list[str], module: str, alias: str) -> ast.expr:
        """Return the user's own name for a module, or import it."""
        known, used = self._reader.callees.known, {x.id for x in self._reader.reads}
        names = [name for name, x in known.items() if x is sys.modules.get(module, self)]
        if names := [name for name in names if name[0] != "_" or name in used]:
            return ast.Name(max(names, key=lambda name: (name in used, name == alias)))
        name = alias if alias not in known else f"{alias}_module"
        imports.append(f"import {module}" + f" as {name}" * (name != module))
        return ast.Name(name)

    def _fresh(self, label: str) -> str:
        names = (label if at == 1 else f"{label}_{at}" for at in count(1))
        self._taken.add(name := next(x for x in names if x not in self._taken))
        return name

    def _shared_once(self, whole: ast.expr, spot: Spot, labels: dict[ast.expr, str]) -> ast.expr:
        """Give a line of its own to each value that is used more than once."""
        uses, names = Counter[ast.AST](), dict[ast.expr, ast.expr]()

        def tally(node: ast.AST) -> None:
            uses[node] += 1
            for child in ast.iter_child_nodes(node) if uses[node] == 1 else ():
                tally(child)

        def shared(node: ast.expr) -> ast.expr:
            if uses[node] == 1 or _is_plain(node):
                return rebuilt(node, shared)
            if node not in names:
                text, name = ast.unparse(rebuilt(node, shared)), labels.get(node, "value")
                if (key := (spot.statement, text)) not in self._shared:
                    self._shared[key] = self._fresh(name)
                    self._add(spot, [f"{self._shared[key]} = {text}"])
                names[node] = ast.Name(self._shared[key])
            return names[node]

        tally(whole)
        return shared(whole) if self._can_add(spot) else whole

    def _in_place_of(self, old: ast.expr, new: ast.expr) -> Splice:
        """With brackets only if the text around would bind more tightly."""
        text, parent = ast.unparse(new), self._parents[old]
        if not isinstance(parent, ast.expr) or all(x is not old for x in vars(parent).values()):
            is_loose = isinstance(new, ast.IfExp) and isinstance(parent, _LOOSE_IN_LISTS)
            return edits.replacing(old, f"({text})" if is_loose else text)
        is_needed = f"({text})" in ast.unparse(rebuilt(parent, lambda x: new if x is old else x))
        return edits.with_its_brackets(old, f"({text})" if is_needed else text, self._lines)

    def _out_of_reach(self, dead: set[Binding], gone: set[ast.AST]) -> list[ast.expr]:
        """Return the operands that were overwritten since, or that would be computed twice."""
        spots, found = self._reader.spots, list[ast.expr]()
        for operand, spot, wanted in self._needs:
            current: Binding | None = self._reader.lookup(wanted.name, spot.variables)
            while current is not None and current is not wanted and current in dead:
                current = current.previous
            if current is not wanted:
                node = operand.node or (operand.args[0].node if operand.op == "neg" else None)
                if node is None or node not in spots:
                    raise Unspellable
                if isinstance(node, _VIEWS) and _is_written_to(current, wanted):
                    raise Unspellable  # another name for it would see that change too
                found.append(node)
        twice = [x for x, copies in self._calls.items() if copies + (x not in gone) > 1]
        found += [x for x in twice if self._can_add(spots[x])]
        for home in map(spots.__getitem__, found):
            is_before = all(home.blocks[-1] in spots[x].blocks for x in self._roots)
            if not (is_before and self._can_add(home)):
                raise Unspellable
        inner = within(x for each in found for x in ast.iter_child_nodes(each))
        return [x for x in dict.fromkeys(found) if x not in inner]

    def _set_apart(self, node: ast.expr, is_gone: bool) -> Iterator[Splice]:
        statement, name = self._reader.spots[node].statement, self._named[node]
        assert statement is not None
        yield self._line_before(statement, f"{name} = {ast.unparse(node)}")
        if not is_gone and not isinstance(node, ast.Name):
            yield edits.replacing(node, name)

    def _removals(self, removed: set[ast.stmt]) -> Iterator[Splice]:
        for loop in [x for x in self._parents if isinstance(x, ast.For)]:
            if removed.issuperset(loop.body):
                removed = removed - set(loop.body) | {loop}
        for each in removed:
            bodies = (x for _, x in ast.iter_fields(self._parents[each]) if isinstance(x, list))
            body = next(x for x in bodies if each in x)
            yield from edits.removal(each, body, removed, self._lines)


def _is_written_to(current: Binding | None, since: Binding) -> bool:
    while current is not None and current is not since and not current.may_be_in_place:
        current = current.previous
    return current is not None and current is not since


def _is_plain(node: ast.expr) -> bool:
    while isinstance(node, ast.UnaryOp | ast.Attribute):
        node = node.operand if isinstance(node, ast.UnaryOp) else node.value
    return isinstance(node, ast.Name | ast.Constant)
