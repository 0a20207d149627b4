"""Formulas in one normal form, whichever way the source spells them.

Sums and products are flat and have no order. `a - b` is `a + neg(b)`, and `a / b` is `a * inv(b)`.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

UNORDERED = ("+", "*")
REDUCTIONS = ("sum", "mean", "prod", "max")
_LONGEST = 12  # more elements than this stay nested, since matching tries their subsets


@dataclass(frozen=True, eq=False)
class Term:
    op: str
    args: tuple[Term, ...] = ()
    value: object = None  # of a constant; or what tells variables and opaque terms apart
    parts: tuple[Term, ...] = ()  # the operands before they were flattened
    node: ast.expr | None = None  # where the source spells it
    reader: object = None  # what knows the meaning of the names in `node`
    steps: frozenset[tuple[int, object]] = field(default=frozenset())  # each a line and a kind
    loop: ast.For | ast.comprehension | None = None  # in each of whose turns it has a value

    @cached_property
    def _hash(self) -> int:
        inner = [hash(each) for each in self.args]
        return hash(
            (self.op, repr(self.value), *(sorted(inner) if self.op in UNORDERED else inner))
        )

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Term) and self._hash == other._hash

    @property
    def number(self) -> float | None:
        return self.value if self.op == "const" and type(self.value) is float else None

    def within(self) -> Iterator[Term]:
        """Yield itself and each distinct term inside it."""
        waiting, seen = [self], {self}
        while waiting:
            yield (term := waiting.pop())
            waiting += (new := set(term.args) - seen)
            seen |= new


def const(value: object) -> Term:
    return Term("const", value=float(value) if type(value) is int and value < 2**53 else value)


ZERO, ONE, NONE, FALSE, TRUE = map(const, (0, 1, None, False, True))


def applied(op: str, *args: Term, value: object = None) -> Term:
    loop = None if op in REDUCTIONS else next((x.loop for x in args if x.loop), None)
    return Term(op, args, value, loop=loop)


def neg(x: Term) -> Term:
    return x.args[0] if x.op == "neg" else applied("neg", x)


def inv(x: Term) -> Term:
    if x.number and math.frexp(x.number)[0] == 1 / 2:
        return const(1 / x.number)
    return (
        neg(inv(x.args[0])) if x.op == "neg" else x.args[0] if x.op == "inv" else applied("inv", x)
    )


def square(x: Term) -> Term:
    x = x.args[0] if x.op == "neg" else x
    return const(x.number**2) if x.number and x.number < 2**26 else applied("square", x)


def elements(x: Term, op: str) -> tuple[Term, ...]:
    return x.args if x.op == op and len(x.args) < _LONGEST else (x,)


def joined(op: str, *parts: Term) -> Term:
    if op == "*":
        if any(x.op == "neg" for x in parts):
            at = next(i for i, x in enumerate(parts) if x.op == "neg")
            return neg(joined(op, *parts[:at], neg(parts[at]), *parts[at + 1 :]))
        if len(parts) == 2 and parts[0] == parts[1]:
            return square(parts[0])
        parts = tuple(x for x in parts if x != ONE) or (ONE,)
    if len(parts) == 1:
        return parts[0]
    flat = [each for part in parts for each in elements(part, op)]
    steps = frozenset().union(*(x.steps for x in parts if x.op == op))
    return replace(applied(op, *flat), parts=parts, steps=steps)


def power(x: Term, exponent: Term) -> Term:
    if exponent.op == "neg" and exponent.args[0].number:
        return inv(power(x, exponent.args[0]))
    if exponent.number == 1 / 2:
        return applied("sqrt", x)
    return (
        x
        if exponent == ONE
        else square(x)
        if exponent.number == 2
        else applied("power", x, exponent)
    )


# Functions that the normal form spells in another way.
SPELLED_OUT: dict[str, Callable[..., Term]] = {
    "add": lambda a, b: joined("+", a, b),
    "subtract": lambda a, b: joined("+", a, neg(b)),
    "multiply": lambda a, b: joined("*", a, b),
    "divide": lambda a, b: joined("*", a, inv(b)),
    "matmul": lambda a, b: joined("@", a, b),
    "power": power,
    "square": square,
    "negative": neg,
    "reciprocal": inv,
    "rsqrt": lambda x: inv(applied("sqrt", x)),
}
OPERATORS: dict[type, str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide",
    ast.MatMult: "matmul", ast.Pow: "power", ast.USub: "negative",
}  # fmt: skip


def called(name: str, *args: Term) -> Term:
    return SPELLED_OUT[name](*args) if name in SPELLED_OUT else applied(name, *args)


def pattern(node: ast.expr, given: Mapping[str, Term]) -> Term:
    """Read a formula of the table, in which a name that is not given is a variable."""
    if isinstance(node, ast.Name):
        return given.get(node.id) or Term("var", value=node.id)
    if isinstance(node, ast.Constant):
        return const(node.value)
    name, operands = operation_of(node)
    return called(name, *(pattern(each, given) for each in operands))


def operation_of(node: ast.expr) -> tuple[str, list[ast.expr]]:
    """Return an empty name for what is no arithmetic and no plain call."""
    if isinstance(node, ast.BinOp):
        return OPERATORS.get(type(node.op), ""), [node.left, node.right]
    if isinstance(node, ast.UnaryOp):
        return OPERATORS.get(type(node.op), ""), [node.operand]
    is_call = isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    return (node.func.id, node.args) if is_call else ("", [])  # type: ignore[attr-defined]


def cancelled(total: Term) -> Term | None:
    """Return a sum without the terms that cancel exactly, or None if there are none."""
    given = list(_signed([total]))
    left = [x for x in given if _constant(x) is None]
    for each in left.copy():
        if each in left and neg(each) in left:
            left.remove(each)
            left.remove(neg(each))
    if number := math.fsum(filter(None, map(_constant, given))):
        left.append(const(number) if number > 0 else neg(const(-number)))
    return (joined("+", *left) if left else ZERO) if len(left) < len(given) else None


def _signed(terms: Iterable[Term]) -> Iterator[Term]:
    for term in terms:
        if term.op == "neg" and term.args[0].op == "+":
            yield from _signed(map(neg, term.args[0].args))
        else:
            yield from _signed(term.args) if term.op == "+" else [term]


def _constant(term: Term) -> float | None:
    number = term.args[0].number if term.op == "neg" else None
    return -number if number else term.number
