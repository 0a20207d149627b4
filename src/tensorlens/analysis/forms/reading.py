"""Read a function's source as terms, through its variables, loops and small helpers.

It goes by the source and not by one run, so a term stands for every path that reaches it.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import count

from tensorlens.analysis.forms.callees import MISSING, Callees, kind_of
from tensorlens.analysis.forms.terms import (
    FALSE,
    NONE,
    ONE,
    OPERATORS,
    REDUCTIONS,
    TRUE,
    ZERO,
    Term,
    applied,
    called,
    const,
    joined,
)
from tensorlens.tracing.definitions import FUNCTIONS, Definition, definition_of

_DEEPEST_HELPER = 3
_COMPREHENSIONS = (ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp)
_READING = re.compile("print|append|extend|assert|check|log|debug|info|plot|show|save|display")
_serial = count()


@dataclass(eq=False)
class Binding:
    """One assignment to a name, or the meeting of several."""

    name: str
    term: Term
    block: object = None  # in which it can be used; None for anywhere
    statement: ast.stmt | None = None  # if that does nothing else, and so can be removed
    previous: Binding | None = None
    sources: list[Binding] = field(default_factory=list)

    @property
    def may_be_in_place(self) -> bool:
        return not isinstance(self.statement, ast.Assign | ast.AnnAssign)


@dataclass(frozen=True)
class Spot:
    """An expression, with what is known where it stands."""

    term: Term
    statement: ast.stmt | None  # before which a line can be added
    variables: dict[str, Binding]
    blocks: tuple[object, ...]


class Reader:
    def __init__(self, definition: Definition, depth: int = 0) -> None:
        self.definition, self._depth = definition, depth
        self.spots: dict[ast.expr, Spot] = {}
        self.reads: dict[ast.Name, Binding] = {}
        self.bindings: list[Binding] = []
        self.steps: dict[ast.AST, frozenset[tuple[int, object]]] = {}  # that each node makes itself
        self.callees = Callees(definition)
        self._variables: dict[str, Binding] = {}
        self._outer: dict[str, Binding] = {}  # parameters and globals
        self._blocks: tuple[object, ...] = (self,)
        self._statement: ast.stmt | None = None

    def read(self) -> Reader:
        body = self.definition.node.body
        self._body(body) if isinstance(body, list) else self._term(body)
        return self

    def lookup(self, name: str, variables: dict[str, Binding] | None = None) -> Binding:
        found = (self._variables if variables is None else variables).get(name)
        return found or self._outer.setdefault(name, Binding(name, Term("outer", value=name)))

    def _bind(self, name: str, term: Term | None, statement: ast.stmt | None = None) -> Binding:
        term = term or Term("unknown", value=next(_serial))
        found = Binding(name, term, self._blocks[-1], statement, self.lookup(name))
        self._variables = self._variables | {name: found}
        self.bindings.append(found)
        return found

    def _forget(self, names: set[str]) -> dict[str, Binding]:
        """Give each name a value that is not known, and may be the one that it had."""
        found = {name: self._bind(name, None) for name in sorted(names)}
        for each in found.values():
            each.sources += filter(None, [each.previous])
        return found

    @contextmanager
    def _block(self, block: object, statement: ast.stmt | None) -> Iterator[None]:
        before = self._blocks, self._statement
        self._blocks, self._statement = (*self._blocks, block), statement
        yield
        self._blocks, self._statement = before

    def _body(self, statements: Sequence[ast.stmt]) -> None:
        for each in statements:
            self._statement = None if isinstance(each, ast.While) else each
            if isinstance(each, ast.Assign | ast.AnnAssign | ast.AugAssign) and each.value:
                self._assignment(each, each.value)
            elif isinstance(each, ast.For | ast.While):
                self._loop(each)
            elif isinstance(each, ast.With):
                for item in each.items:
                    self._term(item.context_expr)
                    self._forget(_changed(item))
                self._body(each.body)
            elif not isinstance(each, (*FUNCTIONS, ast.ClassDef)):
                self._branches(each)

    def _assignment(
        self, node: ast.Assign | ast.AnnAssign | ast.AugAssign, value: ast.expr
    ) -> None:
        targets, term = (
            node.targets if isinstance(node, ast.Assign) else [node.target],
            self._term(value),
        )
        first = targets[0]
        if isinstance(node, ast.AugAssign):
            name, old = OPERATORS.get(type(node.op)), self._term(first)
            term = self._made(name, node, called(name, old, term)) if name else None  # type: ignore[assignment]
        if len(targets) == 1 and isinstance(first, ast.Name):
            self._bind(first.id, term, node)
        elif len(targets) == 1 and _pairs_up(first, value):
            for target, item in zip(first.elts, value.elts, strict=True):  # type: ignore[attr-defined]
                self._bind(target.id, self.spots[item].term, node)
        else:
            for target in targets if not isinstance(node, ast.AugAssign) else ():
                self._term(target)
            self._forget(_changed(node))

    def _branches(self, node: ast.AST) -> None:
        """Read any other statement. Each of its bodies may run, or a part of it."""
        bodies = []
        for _, child in ast.iter_fields(node):
            for each in child if isinstance(child, list) else [child]:
                if isinstance(each, ast.expr):
                    self._term(each)
                elif isinstance(each, ast.ExceptHandler | ast.match_case):
                    bodies.append(each.body)
            if isinstance(child, list) and child and isinstance(child[0], ast.stmt):
                bodies.append(child)
        start, known, changed = self._variables, len(self.bindings), _changed(node)
        for body in bodies:
            with self._block(object(), None):
                self._body(body)
            if isinstance(node, ast.If):
                self._variables = start
            else:
                self._meet(changed, known)
        self._meet(changed, known)

    def _meet(self, names: set[str], since: int) -> dict[str, Binding]:
        inner = self.bindings[since:]
        met = self._forget(names)
        for each in inner:
            if each.name in met:
                met[each.name].sources.append(each)
        return met

    def _loop(self, node: ast.For | ast.While) -> None:
        items = self._term(node.iter) if isinstance(node, ast.For) else None
        start, known, changed = self._variables, len(self.bindings), _changed(node)
        with self._block(node, None):
            carried = self._forget(changed)
            if isinstance(node, ast.While):
                self._term(node.test)
            elif items:
                self._bind_items(node, items)
            self._body(node.body)
        ends, self._variables = self._variables, start
        for each in self.bindings[known:]:
            if each.name in carried:
                carried[each.name].sources.append(each)
        is_plain = all(isinstance(x, ast.Assign | ast.AugAssign) for x in node.body)
        for name, after in self._meet(changed, known).items():
            if items and is_plain and not node.orelse and after.previous:
                old = [each.term for each in carried.values()]
                found = _folded(
                    after.previous.term, carried[name].term, ends[name].term, old, items
                )
                after.term = found or after.term
        if node.orelse:
            self._branches(ast.If(ast.Constant(True), node.orelse, []))

    def _bind_items(self, loop: ast.For | ast.comprehension, items: Term) -> None:
        targets = [x for x in ast.walk(loop.target) if isinstance(x, ast.Name)]
        for at, target in enumerate(targets):
            place = at if target is not loop.target else None
            item = Term("item", (items,), place, node=ast.Name(target.id), reader=self, loop=loop)
            self._bind(target.id, item)

    def _made(self, name: str, node: ast.expr | ast.stmt, term: Term) -> Term:
        lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
        self.steps[node] = steps = frozenset((line, kind_of(name)) for line in lines)
        if term.op == "neg" and name != "negative":  # the sign was moved out of a product
            return replace(term, args=(replace(term.args[0], steps=term.args[0].steps | steps),))
        return replace(term, steps=term.steps | steps)

    def _term(self, node: ast.expr) -> Term:
        place = self._statement, self._variables, self._blocks
        found = self._meaning(node)
        is_items = isinstance(node, _COMPREHENSIONS) and found.loop is not None
        term = found if is_items else replace(found, node=node, reader=self)
        self.spots[node] = Spot(term, *place)
        return term

    def _meaning(self, node: ast.expr) -> Term:
        if isinstance(node, ast.Constant):
            return const(node.value)
        if isinstance(node, ast.Name):
            self.reads[node] = self.lookup(node.id)
            return self.reads[node].term
        if isinstance(node, ast.BinOp | ast.UnaryOp) and (name := OPERATORS.get(type(node.op))):
            operands = [node.left, node.right] if isinstance(node, ast.BinOp) else [node.operand]
            return self._made(name, node, called(name, *map(self._term, operands)))
        if isinstance(node, _COMPREHENSIONS):
            return self._comprehension(node)
        if isinstance(node, ast.Lambda):
            return Term("unknown", value=next(_serial))
        is_conditional = isinstance(node, ast.IfExp | ast.BoolOp)
        statement, self._statement = self._statement, None if is_conditional else self._statement
        inner = [self._term(each) for each in _operands(node)]
        self._statement = statement
        if isinstance(node, ast.NamedExpr):
            self._forget({node.target.id})
        known = self._call(node) if isinstance(node, ast.Call) else self._lookalike(node)
        own = [x for _, x in ast.iter_fields(node) if isinstance(x, str | ast.operator)]
        own += [getattr(x, "arg", x) for x in getattr(node, "keywords", getattr(node, "ops", []))]
        own += [x for x, part in ast.iter_fields(node) if part is None]  # the bounds of a slice
        label = type(node).__name__, *(x if isinstance(x, str) else type(x) for x in own)
        return known or applied("opaque", *inner, value=label)

    def _comprehension(
        self, node: ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp
    ) -> Term:
        start, first = self._variables, node.generators[0]
        with self._block(first, None):
            for each in node.generators:
                self._bind_items(each, self._term(each.iter))
                for test in each.ifs:
                    self._term(test)
            parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
            found = [self._term(each) for each in parts]
        self._variables = start
        is_plain = isinstance(node, ast.ListComp | ast.GeneratorExp) and len(node.generators) == 1
        if is_plain and not first.ifs and found[0].loop is first:
            return found[0]
        return Term("unknown", value=next(_serial))

    def _lookalike(self, node: ast.expr) -> Term | None:
        """An attribute or an index that is a transpose, a count, or an axis put back."""
        if not isinstance(node, ast.Attribute | ast.Subscript):
            return None
        owner = self.spots[node.value].term
        if owner.op == "max" and ast.unparse(node).endswith((".values", "[0]")):
            return owner  # torch gives the indices too
        if isinstance(node, ast.Attribute):
            name = {"T": "T", "mT": "T", "size": "count"}.get(node.attr)
            return applied(name, owner) if name else None
        if isinstance(node.value, ast.Attribute) and node.value.attr == "shape":
            return applied("count", owner, self.spots[node.slice].term)
        adds_an_axis = any(x in ast.unparse(node.slice) for x in ("None", "newaxis"))
        kept = _with_axis_kept(owner) if adds_an_axis else None
        return kept or applied("at", owner, self.spots[node.slice].term)

    def _call(self, node: ast.Call) -> Term | None:
        if any(isinstance(x, ast.Starred) for x in node.args) or not all(
            x.arg for x in node.keywords
        ):
            return None
        args = [self.spots[each].term for each in node.args]
        options = {str(each.arg): self.spots[each.value].term for each in node.keywords}
        callee = self.callees.value(node.func)
        receiver = node.func.value if isinstance(node.func, ast.Attribute) else None
        if receiver is not None and not isinstance(self.callees.value(receiver), type(sys)):
            with_receiver = [self.spots[receiver].term, *args]
        else:
            with_receiver = args
        if helper := self.callees.helper(node.func):
            return self._inlined(helper, with_receiver, options)
        name, own = self.callees.function(node.func, callee)
        if name == "keep_axis":
            return _with_axis_kept(with_receiver[0]) if with_receiver else None
        given = args if own is not None and callee is not MISSING else with_receiver
        found = self.callees.applied(name, given, (own or {}) | options)
        return found and self._made(name, node, found)

    def _inlined(self, helper: object, args: list[Term], options: dict[str, Term]) -> Term | None:
        definition = definition_of(helper) if self._depth < _DEEPEST_HELPER else None
        if definition is None or isinstance(node := definition.node, ast.Module):
            return None
        returns = [
            x for x in ast.walk(node) if isinstance(x, ast.Return | ast.Yield | ast.YieldFrom)
        ]
        is_straight = isinstance(node, ast.Lambda) or returns == node.body[-1:]
        result = node.body if isinstance(node, ast.Lambda) else is_straight and returns[0].value
        names = [each.arg for each in (*node.args.posonlyargs, *node.args.args)]
        if not result or len(args) > len(names) or node.args.kwonlyargs:
            return None
        inner = Reader(definition, self._depth + 1)
        defaults = zip(names[::-1], map(inner._term, node.args.defaults[::-1]), strict=False)
        given = dict(defaults) | dict(zip(names, args, strict=False)) | options
        if given.keys() != set(names):
            return None
        for name, term in given.items():
            inner._bind(name, term)
        found = inner.read().spots[result].term
        return (
            None if any(x.op == "unknown" and x.reader is inner for x in found.within()) else found
        )


def _operands(node: ast.expr) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.expr | ast.keyword):
            yield child.value if isinstance(child, ast.keyword) else child


def _pairs_up(target: ast.expr, value: ast.expr) -> bool:
    return (
        isinstance(target, ast.Tuple)
        and isinstance(value, ast.Tuple)
        and len(target.elts) == len(value.elts)
        and all(isinstance(each, ast.Name) for each in target.elts)
    )


def _changed(statement: ast.AST) -> set[str]:
    """Name what a statement assigns, assigns into, or may change in place."""
    found = set()
    for node in (x for each in ast.walk(statement) for x in _written(each)):
        while isinstance(node, ast.Attribute | ast.Subscript):
            node = node.value
        if isinstance(node, ast.Name):
            found.add(node.id)
    return found


def _written(node: ast.AST) -> list[ast.AST]:
    if isinstance(node, ast.keyword):
        return [node.value] * (node.arg == "out")
    if isinstance(node, ast.Expr) and isinstance(call := node.value, ast.Call):
        name = str(getattr(call.func, "attr", getattr(call.func, "id", "")))
        if name.endswith("_") or name in ("sort", "fill"):
            return [call.func]
        # A call whose result is dropped is there for its effect, as `np.fill_diagonal(x, 0)` is.
        return [] if _READING.search(name) else [*call.args[:1]]
    return [node] * isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)


def _with_axis_kept(term: Term) -> Term | None:
    return replace(term, args=(*term.args[:2], TRUE)) if term.op in REDUCTIONS else None


def _folded(first: Term, old: Term, new: Term, carried: list[Term], items: Term) -> Term | None:
    """Return the sum or the product that a loop makes, if that is all it does to a variable."""
    neutral, name = (ZERO, "sum") if new.op == "+" else (ONE, "prod")
    if new.op not in ("+", "*") or first != neutral or new.args.count(old) != 1:
        return None
    rest = (
        [x for x in new.parts if x != old]
        if old in new.parts
        else [x for x in new.args if x != old]
    )
    each = joined(new.op, *rest)
    if each == ONE and name == "sum":
        return applied("count", items)
    if not each.loop or any(x in carried for x in each.within()):
        return None
    return replace(applied(name, each, NONE, FALSE), steps=new.steps, value=None)
