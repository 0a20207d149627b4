"""Run as few lines as will do in a wider dtype."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import Any

from tensorlens.analysis.audit.history import Step
from tensorlens.analysis.forms import edits
from tensorlens.analysis.forms.edits import Splice
from tensorlens.analysis.repair.changes import Proposal
from tensorlens.analysis.repair.trials import Attempt, Trials, smallest
from tensorlens.arrays.registry import engine, find, imported
from tensorlens.tracing.definitions import FUNCTIONS, Definition
from tensorlens.tracing.sites import is_routine

# In another dtype these would give other numbers.
_DRAWS = re.compile("rand|normal|uniform|dropout|bernoulli|gumbel")
_VALUES = ast.Name, ast.Attribute, ast.Subscript, ast.Call, ast.BinOp, ast.UnaryOp
_LAYER = "layer", ""

# By the number of an expression: the libraries and dtypes of its values, in the run that looks.
_seen: dict[int, set[tuple[str, str]]] = {}


def seen(number: int, value: Any) -> Any:
    if array := find(value):
        _seen.setdefault(number, set()).add((array.info.library, array.info.dtype))
    elif callable(value) and not is_routine(value) and hasattr(type(value), "forward"):
        _seen.setdefault(number, set()).add(_LAYER)
    return value


class Back(Enum):
    """Which results are converted back to the narrow dtype."""

    EACH = auto()  # unless another widened line reads it
    RETURNED = auto()  # what the outermost function returns
    NONE = auto()


@dataclass(frozen=True, eq=False)
class SourceLine:
    definition: Definition
    statement: ast.stmt | None  # None for the body of a lambda
    value: ast.expr

    @property
    def target(self) -> str:
        found = getattr(self.statement, "targets", [getattr(self.statement, "target", None)])
        return found[0].id if isinstance(found[0], ast.Name) else ""

    @property
    def is_returned(self) -> bool:
        return self.statement is None or isinstance(self.statement, ast.Return)

    def reads(self, name: str) -> bool:
        is_updated = isinstance(self.statement, ast.AugAssign) and self.target == name
        return is_updated or any(getattr(x, "id", None) == name for x in ast.walk(self.value))


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, (*FUNCTIONS, ast.ClassDef, ast.JoinedStr)):
            yield child
            yield from _own_nodes(child)


def _lines(definition: Definition) -> Iterator[SourceLine]:
    if isinstance(definition.node, ast.Lambda):
        yield SourceLine(definition, None, definition.node.body)
    for node in _own_nodes(definition.node):  # a decorator holds no statement
        if isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Return | ast.Expr):
            yield from [SourceLine(definition, node, node.value)] if node.value else ()
        elif isinstance(node, ast.If | ast.While):
            yield SourceLine(definition, node, node.test)


def _stays_as_it_is(node: ast.expr) -> bool:
    is_stored = isinstance(getattr(node, "ctx", None), ast.Store)
    return is_stored or (isinstance(node, ast.Name) and node.id == "super")


def _texts(changes: dict[Definition, list[Splice]]) -> dict[str, str]:
    lines = {each.file: each.lines for each, found in changes.items() if found}
    return {
        file: edits.edited(
            text, [x for k, found in changes.items() if k.file == file for x in found]
        )
        for file, text in lines.items()
    }


class LineWidener:
    def __init__(self, trials: Trials, narrow: str, wide: str) -> None:
        self._trials, self._narrow, self._wide = trials, narrow, wide
        self._all = [x for each in trials.original.definitions for x in _lines(each)]
        self._kinds = self._look()

    def _look(self) -> dict[ast.AST, set[tuple[str, str]]]:
        """Run the code once with each expression reporting its value."""
        nodes: list[ast.AST] = []

        def reporting(node: ast.AST) -> list[Splice]:
            if isinstance(node, (*FUNCTIONS, ast.JoinedStr)):
                return []
            inside = [x for child in ast.iter_child_nodes(node) for x in reporting(child)]
            if not isinstance(node, _VALUES) or _stays_as_it_is(node):
                return inside
            nodes.append(node)
            call = f"__import__({__name__!r}, fromlist='_').seen({len(nodes) - 1}, "
            return edits.around(node, call, ")", inside)

        changes: dict[Definition, list[Splice]] = {}
        for line in self._all:
            changes.setdefault(line.definition, []).extend(reporting(line.value))
        _seen.clear()
        self._trials.errors(Proposal(_texts(changes)))
        return {nodes[number]: kinds for number, kinds in _seen.items()}

    def _conversion(self, node: ast.AST, dtype: str) -> str:
        """Return how to convert an expression, if its value is always a narrow array."""
        kinds = self._kinds.get(node, set())
        libraries = {x for x, own in kinds if own == self._narrow and x in imported()}
        is_sure = len(kinds) == len(libraries) == 1
        return engine(libraries.pop()).conversion(dtype, None) if is_sure else ""

    def _up(self, node: ast.AST, wide_names: set[str]) -> tuple[list[Splice], bool]:
        """Return the edits that widen an expression, and whether it is wide with them."""
        if isinstance(node, (*FUNCTIONS, ast.JoinedStr)):
            return [], False
        if isinstance(node, ast.Name) and node.id in wide_names:
            return [], True
        if found := self._renamed_dtype(node):
            return found, True
        conversion, inside, is_wide = self._conversion(node, self._wide), list[Splice](), False
        for child in self._operands(node, bool(conversion)):
            found, is_child_wide = self._up(child, wide_names)
            inside, is_wide = inside + found, is_wide or is_child_wide
        if conversion and not is_wide and isinstance(node, ast.expr):
            return edits.with_method(node, conversion), True
        return inside, is_wide

    def _operands(self, node: ast.AST, is_narrow: bool) -> Sequence[ast.AST]:
        if isinstance(node, ast.Call):
            name = str(getattr(node.func, "attr", getattr(node.func, "id", "")))
            is_closed = _LAYER in self._kinds.get(node.func, ()) or _DRAWS.search(name)
            if is_closed or name.endswith("_") or name in ("len", "size", "print", "backward"):
                return []
            found = [*node.args, *(x.value for x in node.keywords if x.arg != "out")]
            if isinstance(node.func, ast.Attribute):
                found.insert(0, node.func if self._renamed_dtype(node.func) else node.func.value)
            return found
        if isinstance(node, ast.Attribute | ast.Subscript):
            is_computed = not isinstance(node.value, ast.Name | ast.Attribute | ast.Subscript)
            return [node.value] if is_narrow and is_computed else []
        if isinstance(node, ast.ListComp | ast.GeneratorExp):
            return [node.elt]
        return [x for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr)]

    def _renamed_dtype(self, node: ast.AST) -> list[Splice]:
        """Where the code itself names the narrow dtype, name the wide one."""
        if isinstance(node, ast.Constant) and node.value == self._narrow:
            line, column = edits.start_of(node)
            return [Splice((line, column + 1), (line, edits.end_of(node)[1] - 1), self._wide)]
        if not isinstance(node, ast.Attribute):
            return []
        names = {self._narrow: self._wide}
        for each in (engine(name) for name, x in imported().items() if x.array_type):
            old, new = (each.conversion(x, None) for x in (self._narrow, self._wide))
            if old.endswith("()") and new.endswith("()"):
                names[old[1:-2]] = new[1:-2]
        line, column = edits.end_of(node)
        start = line, column - len(node.attr)
        return [Splice(start, (line, column), names[node.attr])] if node.attr in names else []

    def change(self, chosen: Sequence[SourceLine], back: Back) -> Proposal:
        changes: dict[Definition, list[Splice]] = {}
        touched: set[SourceLine] = set()
        outermost = self._trials.original.definitions[:1]
        for line in chosen:
            near = [x for x in chosen if x.definition is line.definition]
            wide_names = {x.target for x in near if self._stays_wide(x, near, back)}
            wide_names -= {
                x.target for x in self._all if x.definition is line.definition and x not in near
            }
            wide_names -= set(line.definition.parameters)
            wide_names &= {x.target for x in near if x.value.lineno < line.value.lineno}
            if line.is_returned:
                goes_back = back is Back.EACH or (
                    back is Back.RETURNED and line.definition in outermost
                )
            else:
                goes_back = bool(line.target) and not self._stays_wide(line, near, back)
            parts = line.value.elts if isinstance(line.value, ast.Tuple) else [line.value]
            for part in parts:
                found, is_wide = self._up(part, wide_names)
                conversion = self._conversion(part, self._narrow) * (goes_back and is_wide)
                found = edits.with_method(part, conversion, found) if conversion else found
                changes.setdefault(line.definition, []).extend(found)
                touched |= {line} if found else set()
        return Proposal(_texts(changes), lines=len(touched), narrow=self._narrow, wide=self._wide)

    @staticmethod
    def _stays_wide(line: SourceLine, near: Sequence[SourceLine], back: Back) -> bool:
        is_read = any(x is not line and x.reads(line.target) for x in near)
        return back is not Back.EACH or is_read or isinstance(line.statement, ast.AugAssign)

    def search(self, culprit: Step) -> Attempt | None:
        def distance(line: SourceLine) -> tuple[bool, bool, int]:
            gap = culprit.site.line - line.value.lineno
            return line.definition.file != culprit.site.file, gap < 0, abs(gap)

        lines = sorted((x for x in self._all if self._up(x.value, set())[0]), key=distance)
        if lines:
            self._trials.offer_yardstick(
                self.change([x for x in self._all if x in lines], Back.NONE)
            )
        for back in Back if lines else ():
            if found := self._fewest(lines, back):
                return found
        return None

    def _fewest(self, lines: list[SourceLine], back: Back) -> Attempt | None:
        @cache
        def attempt(chosen: frozenset[SourceLine]) -> Attempt | None:
            found = self._trials.audit(self.change([x for x in self._all if x in chosen], back))
            return found if found and found.cures else None

        if (best := attempt(frozenset(lines))) is None:
            return None

        def is_as_good(chosen: list[SourceLine]) -> bool:
            found = attempt(frozenset(chosen))
            if found is None or (best.is_accurate and not found.is_accurate):
                return False
            return _dtypes(found) == _dtypes(best)

        return attempt(frozenset(smallest(lines, is_as_good)))


def _dtypes(attempt: Attempt) -> list[object]:
    return [each.dtype for each in attempt.results if each.was_returned]
