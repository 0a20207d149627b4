"""Put stable forms into a function's text, and take out the lines that only fed the old ones."""

from __future__ import annotations

import ast
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce
from itertools import count
from types import ModuleType
from typing import Any, NamedTuple

from tensorlens.analysis.forms import edits
from tensorlens.analysis.forms.edits import Edit
from tensorlens.analysis.forms.matching import Match
from tensorlens.analysis.forms.reading import Binding, Reader, Spot
from tensorlens.analysis.forms.spelling import Speller, Unspellable, tidied
from tensorlens.analysis.forms.terms import REDUCTIONS, Term
from tensorlens.arrays.backend import Dialect
from tensorlens.tracing.definitions import FUNCTIONS

_INFIX = {"+": ast.Add, "*": ast.Mult, "@": ast.MatMult}
_LOOSE_IN_LISTS = ast.Compare, ast.BoolOp, ast.comprehension


class Occurrence(NamedTuple):
    reader: Reader
    node: ast.expr
    match: Match
    dialects: Sequence[Dialect]


class Writer:
    """For some occurrences in one function, none of which holds another."""

    def __init__(self, reader: Reader, dtypes: Mapping[str, str]) -> None:
        self._reader, self._dtypes = reader, dtypes
        self._root, self._lines = reader.definition.node, reader.definition.lines
        self._parents = {
            x: node for node in ast.walk(self._root) for x in ast.iter_child_nodes(node)
        }
        self._taken = {*reader.callees.known} | {x.id for x in reader.reads}
        self._named: dict[
            ast.expr, str
        ] = {}  # operands that get a line of their own, where they are
        self._suffixes = count(2)

    def write(self, found: Sequence[Occurrence]) -> tuple[list[Edit], str]:
        """Return the edits; and the first stable form, if it can stand in its place by itself."""
        for _ in range(2):
            self._needs: list[tuple[Term, Spot, Binding]] = []
            self._calls = Counter[
                ast.expr
            ]()  # of what the table does not know, which may be costly
            self._added: dict[ast.stmt, dict[str, None]] = {}
            made = [self._replacement(each) for each in found]
            dead = self._dead([each.node for each in found])
            if not (late := self._out_of_reach(dead, found)):
                break
            self._named |= {node: self._fresh("value") for node in late}
        else:
            raise Unspellable
        removed = {x.statement for x in dead if x.statement}
        removed -= {x.statement for x in self._reader.bindings if x not in dead}
        gone = {x for each in (*removed, *(x.node for x in found)) for x in ast.walk(each)}
        moved = [x for node in self._named for x in self._set_apart(node, node in gone)]
        added = [self._line_before(x, line) for x, lines in self._added.items() for line in lines]
        changes = [*moved, *added, *self._removals(removed), *(edit for edit, _ in made)]
        lookup = self._reader.lookup
        is_alone = all(lookup(x.name, spot.variables) is x for _, spot, x in self._needs)
        return changes, made[0][1] * (is_alone and not self._named)

    def _replacement(self, found: Occurrence) -> tuple[Edit, str]:
        node, match, spot = found.node, found.match, self._reader.spots[found.node]
        known, calls = len(self._needs), self._calls.copy()
        is_reduced = any(x.op in REDUCTIONS and x.args[0].loop for x in match.fit.matched)
        if is_reduced and any(x.loop in spot.blocks for x in match.fit.values.values()):
            raise Unspellable  # the form needs all the items, and here there is one
        for dialect in found.dialects:
            for text in match.form.stable:
                imports: list[str] = []
                ways = partial(self._operand, spot), partial(self._variable, spot)
                speller = Speller(dialect, self._dtypes, partial(self._module, imports), *ways)
                try:
                    stable = speller.stable(text, match.fit.values)
                    signed = tidied(ast.UnaryOp(ast.USub(), stable)) if match.is_negated else stable
                    whole = _joined(match.op, [*map(speller.written, match.rest), signed])
                    advice = ast.unparse(whole)
                    self._add(spot, [*dict.fromkeys(imports)])
                except Unspellable:
                    self._needs, self._calls = self._needs[:known], calls.copy()
                    continue
                new = self._shared_once(whole, spot, speller.labels)
                return self._in_place_of(node, new), advice
        raise Unspellable

    def _can_add(self, spot: Spot) -> bool:
        return (
            spot.statement is not None and edits.indent_of(spot.statement, self._lines) is not None
        )

    def _add(self, spot: Spot, lines: list[str]) -> None:
        if lines and not (spot.statement and self._can_add(spot)):
            raise Unspellable
        if spot.statement:
            self._added.setdefault(spot.statement, {}).update(dict.fromkeys(lines))

    def _line_before(self, statement: ast.stmt, line: str) -> Edit:
        start = statement.lineno, 0
        return Edit(start, start, f"{edits.indent_of(statement, self._lines)}{line}\n")

    def _module(self, imports: list[str], module: str, alias: str) -> ast.expr:
        """Return the user's own name for a module, or import it."""
        known, used = self._reader.callees.known, {x.id for x in self._reader.reads}
        names = [k for k, x in known.items() if type(x) is ModuleType and x.__name__ == module]
        names += [k for k in used if known.get(k) is sys.modules.get(module, self)]
        if names := [name for name in names if name[0] != "_" or name in used]:
            return ast.Name(max(names, key=lambda name: (name in used, name == alias)))
        name = alias if alias not in self._taken else f"{alias}_module"
        imports.append(f"import {module}" + f" as {name}" * (name != module))
        return ast.Name(name)

    def _fresh(self, label: str) -> str:
        name = label if label not in self._taken else f"{label}_{next(self._suffixes)}"
        self._taken.add(name)
        return name

    def _operand(self, spot: Spot, speller: Speller, term: Term) -> ast.expr:
        """Spell a term where `spot` is. One with a value in each turn of a loop becomes an array."""
        spell = partial(self._spelled, spot, speller, term)
        if term.loop is None or term.loop in spot.blocks:
            return spell(term)
        items = self._copied(term.loop.iter, self._reader_of(term), spell, spot, term)
        if term.op != "item" or term.value is not None:
            each = ast.comprehension(term.loop.target, items, [], False)
            items = ast.ListComp(spell(term), [each])
        return speller.call("gathered", [items])

    def _variable(self, spot: Spot, term: Term) -> ast.expr | None:
        """Return a variable that holds this very term."""
        for each in spot.variables.values():
            if each.term == term and each.statement and each.block in spot.blocks:
                self._needs.append((term, spot, each))
                return ast.Name(each.name)
        return None

    @staticmethod
    def _reader_of(term: Term) -> Any:
        return next(x.reader for x in term.within() if x.op == "item" and x.loop is term.loop)

    def _spelled(self, spot: Spot, speller: Speller, whole: Term, term: Term) -> ast.expr:
        spell = partial(self._spelled, spot, speller, whole)
        if term.op == "const":
            is_whole = term.number is not None and term.number % 1 == 0 and term.number < 1e9
            return ast.Constant(int(term.number or 0) if is_whole else term.value)  # type: ignore[arg-type]
        if not isinstance(term.node, ast.Name) and (name := self._variable(spot, term)):
            return name
        if term.node is not None:
            return self._copied(term.node, term.reader, spell, spot, whole)
        args = [spell(each) for each in term.args]
        if term.op in _INFIX:
            return _joined(term.op, args)
        if term.op == "neg":
            return tidied(ast.UnaryOp(ast.USub(), args[0]))
        if term.op == "inv":
            return ast.BinOp(ast.Constant(1), ast.Div(), args[0])
        if term.op in ("square", "power"):
            return ast.BinOp(args[0], ast.Pow(), [*args, ast.Constant(2)][1])
        return speller.call(term.op, args)

    def _copied(self, node: Any, reader: Any, spell: Any, spot: Spot, whole: Term) -> Any:
        """Copy the source, with each variable that cannot be used at `spot` written out."""
        if isinstance(node, list):
            return [self._copied(each, reader, spell, spot, whole) for each in node]
        if not isinstance(node, ast.AST):
            return node
        if node in self._named:
            return ast.Name(self._named[node])
        if isinstance(node, ast.Call) and (home := self._reader.spots.get(node)):
            self._calls[node] += home.term.op == "opaque" and home.term.loop is None
        binding = reader.reads.get(node)
        if binding is None or (binding.term.op == "item" and binding.block not in spot.blocks):
            if binding is not None and binding.statement:
                return spell(binding.term)
            inner = {
                k: self._copied(x, reader, spell, spot, whole) for k, x in ast.iter_fields(node)
            }
            return type(node)(**inner)
        if binding.block is not None and binding.block not in spot.blocks:
            return spell(binding.term)
        own = binding if reader is self._reader else self._reader.lookup(binding.name, {})
        self._needs.append((whole, spot, own))
        return ast.Name(binding.name)

    def _shared_once(self, whole: ast.expr, spot: Spot, labels: dict[ast.expr, str]) -> ast.expr:
        """Give a line of its own to each value that is used more than once."""
        uses, names = Counter[ast.AST](), dict[ast.AST, ast.expr]()

        def tally(node: ast.AST) -> None:
            uses[node] += 1
            for child in ast.iter_child_nodes(node) if uses[node] == 1 else ():
                tally(child)

        def rebuilt(node: Any) -> Any:
            if isinstance(node, list):
                return list(map(rebuilt, node))
            if not isinstance(node, ast.AST) or node in names:
                return names.get(node, node) if isinstance(node, ast.AST) else node
            new = type(node)(**{k: rebuilt(x) for k, x in ast.iter_fields(node)})
            if uses[node] > 1 and isinstance(node, ast.expr) and not _is_plain(node):
                name = self._fresh(labels.get(node, "value"))
                self._add(spot, [f"{name} = {ast.unparse(new)}"])
                new = names[node] = ast.Name(name)
            return new

        tally(whole)
        result: ast.expr = rebuilt(whole) if self._can_add(spot) else whole
        return result

    def _in_place_of(self, old: ast.expr, new: ast.expr) -> Edit:
        """With brackets only if the text around would bind more tightly."""
        text, parent = ast.unparse(new), self._parents[old]
        fields = {k: new if x is old else x for k, x in ast.iter_fields(parent)}
        if not isinstance(parent, ast.expr) or new not in fields.values():
            is_loose = isinstance(new, ast.IfExp) and isinstance(parent, _LOOSE_IN_LISTS)
            return edits.replacing(old, f"({text})" if is_loose else text)
        is_needed = f"({text})" in ast.unparse(type(parent)(**fields))
        (line, column), (last, end) = edits.start_of(old), edits.end_of(old)
        before, after = (
            self._lines[line - 1].encode()[:column],
            self._lines[last - 1].encode()[end:],
        )
        has_them = before.endswith(b"(") and after.startswith(b")")
        return Edit(
            (line, column - has_them), (last, end + has_them), f"({text})" if is_needed else text
        )

    def _dead(self, replaced: list[ast.expr]) -> set[Binding]:
        reader, gone = self._reader, {x for node in replaced for x in ast.walk(node)}
        shared: set[str] = set()  # with other functions, which may read them at any time
        for node in reader.definition.nodes():
            if isinstance(node, ast.Global | ast.Nonlocal):
                shared.update(node.names)
            elif isinstance(node, FUNCTIONS):
                own = {x.arg for x in ast.walk(node.args) if isinstance(x, ast.arg)}
                shared |= {x.id for x in ast.walk(node) if isinstance(x, ast.Name)} - own
        owners: dict[ast.AST, list[Binding]] = {}
        for each in reader.bindings:
            for node in ast.walk(each.statement) if each.statement else ():
                owners.setdefault(node, []).append(each)

        def live(reads: Iterable[ast.Name], kept: list[Binding]) -> set[Binding]:
            needs: dict[Binding | None, list[Binding]] = {None: kept.copy()}
            for node in reads:
                for owner in owners.get(node) or [None]:
                    needs.setdefault(owner, []).append(reader.reads[node])
            found, waiting = set(), needs[None]
            while waiting:
                if (each := waiting.pop()) not in found:
                    found.add(each)
                    waiting += [*needs.get(each, ()), *each.sources]
            return found

        used = {*reader.reads.values(), *(x for each in reader.bindings for x in each.sources)}
        kept = [x for x in reader.bindings if x.statement and (x not in used or x.name in shared)]
        kept += [x for node in replaced for x in owners.get(node, ())]
        before = live(reader.reads, kept)
        kept += [x for x in reader.bindings if x.statement and x not in before]
        kept += [binding for _, _, binding in self._needs]
        kept += [reader.reads[x] for t in self._named for x in ast.walk(t) if x in reader.reads]
        return before - live(reader.reads.keys() - gone, kept)

    def _out_of_reach(self, dead: set[Binding], roots: Sequence[Occurrence]) -> list[ast.expr]:
        """Return the operands that were overwritten since, or that would be computed twice."""
        spots, found = self._reader.spots, []
        for whole, spot, wanted in self._needs:
            current: Binding | None = self._reader.lookup(wanted.name, spot.variables)
            while current is not None and current is not wanted and current in dead:
                current = current.previous
            if current is not wanted:
                found.append(whole.node or (whole.args[0].node if whole.op == "neg" else None))
        going = [*(x.node for x in roots), *(x.statement for x in dead if x.statement)]
        gone = {x for each in going for x in ast.walk(each)}
        twice = [x for x, copies in self._calls.items() if copies + (x not in gone) > 1]
        found += [x for x in twice if self._can_add(spots[x])]
        for node in found:
            home = spots.get(node) if node else None
            is_before = home and all(home.blocks[-1] in spots[x.node].blocks for x in roots)
            if not (home and is_before and self._can_add(home)):
                raise Unspellable
        inner = {x for each in found if each for x in list(ast.walk(each))[1:]}
        return [x for x in dict.fromkeys(found) if x and x not in inner]

    def _set_apart(self, node: ast.expr, is_gone: bool) -> Iterator[Edit]:
        statement, name = self._reader.spots[node].statement, self._named[node]
        assert statement is not None
        yield self._line_before(statement, f"{name} = {ast.unparse(node)}")
        if not is_gone and not isinstance(node, ast.Name):
            yield edits.replacing(node, name)

    def _removals(self, removed: set[ast.stmt]) -> Iterator[Edit]:
        for loop in [x for x in self._parents if isinstance(x, ast.For)]:
            if removed.issuperset(loop.body):
                removed = removed - set(loop.body) | {loop}
        for each in removed:
            bodies = (x for _, x in ast.iter_fields(self._parents[each]) if isinstance(x, list))
            body = next(x for x in bodies if each in x)
            yield from edits.removal(each, body, removed, self._lines)


def _joined(op: str, operands: list[ast.expr]) -> ast.expr:
    def join(left: ast.expr, right: ast.expr) -> ast.expr:
        if op == "*" and _divisor(left) and not _divisor(right):
            left, right = right, left
        if op == "*" and (divisor := _divisor(right)):
            return ast.BinOp(left, ast.Div(), divisor)
        return tidied(ast.BinOp(left, _INFIX[op](), right))

    return reduce(join, operands)


def _divisor(node: ast.expr) -> ast.expr | None:
    is_quotient = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div)
    return node.right if is_quotient and ast.unparse(node.left) == "1" else None  # type: ignore[attr-defined]


def _is_plain(node: ast.expr) -> bool:
    while isinstance(node, ast.UnaryOp | ast.Attribute):
        node = node.operand if isinstance(node, ast.UnaryOp) else node.value
    return isinstance(node, ast.Name | ast.Constant)
