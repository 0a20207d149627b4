"""Find the forms of the table in a term."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import product
from typing import NamedTuple

from tensorlens.analysis.forms.table import FORMS, SAME, Form
from tensorlens.analysis.forms.terms import (
    FALSE,
    NONE,
    UNORDERED,
    Term,
    called,
    const,
    elements,
    inv,
    joined,
    neg,
    operation_of,
    pattern,
)

_DEFAULTS = {"a": NONE, "k": FALSE}  # which a matrix product does not name


class Capture(NamedTuple):
    values: Mapping[str, Term] = {}
    matched: tuple[Term, ...] = ()  # what the form itself accounts for
    trusted: tuple[
        Term, ...
    ] = ()  # counts, and axes that are not kept: one run shows that they fit


class FormMatch(NamedTuple):
    """The whole term is `rest` joined by `op` with the form, whose sign may be the other."""

    form: Form
    fit: Capture
    op: str
    rest: tuple[Term, ...]
    is_negated: bool


def parsed(text: str) -> ast.expr:
    return ast.parse(text.strip(), mode="eval").body


def matches(term: Term) -> Iterator[FormMatch]:
    """Yield each form that is the term or a part of it, once."""
    for form, variants in _patterns():
        found = (each for variant in variants for each in _at_the_root(form, variant, term))
        found = (x for x in found if not all(map(_is_constant, x.fit.values.values())))
        if first := next(found, None):
            yield first._replace(fit=first.fit._replace(values={**_DEFAULTS, **first.fit.values}))


def _is_constant(term: Term) -> bool:
    return all(each.args or each.op == "const" for each in term.within())


@cache
def _patterns() -> list[tuple[Form, list[Term]]]:
    return [(form, list(dict.fromkeys(_variants(parsed(form.unstable), {})))) for form in FORMS]


def _variants(node: ast.expr, given: Mapping[str, Term]) -> Iterator[Term]:
    name, operands = operation_of(node)
    if not name:
        yield pattern(node, given)
        return
    for args in product(*(_variants(each, given) for each in operands)):
        yield called(name, *args)
        for head, others in SAME.items():
            defined, parameters = operation_of(parsed(head))
            for other in others if defined == name else ():
                names = map(ast.unparse, parameters)
                yield from _variants(parsed(other), dict(zip(names, args, strict=True)))


def _at_the_root(form: Form, wanted: Term, term: Term) -> Iterator[FormMatch]:
    op = wanted.op
    if op == "inv":
        op = "*"
    elif op not in UNORDERED:
        if wanted.op == term.op or term.op == "neg":
            is_negated = term.op == "neg"
            for fit in _fits(wanted, neg(term) if is_negated else term, Capture()):
                yield FormMatch(form, fit, "*", (), is_negated)
        return
    for is_negated in (False, True):
        own = elements(neg(term) if is_negated and op == "*" else term, op)
        if op == "+" and len(own) < 2:
            return
        signed = tuple(map(neg, own)) if is_negated and op == "+" else own
        start = Capture({}, (term,))
        for fit, rest in _subsets(op, elements(wanted, op), signed, start, None):
            rest = tuple(map(neg, rest)) if is_negated and op == "+" else rest
            yield FormMatch(form, fit, op, rest, is_negated)


def _fits(wanted: Term, term: Term, fit: Capture) -> Iterator[Capture]:
    if wanted.op == "var":
        name = str(wanted.value)
        if name.lstrip("_") == "n" and term.op != "count":
            return
        if name == "u" and any(each.op == "max" for each in term.within()):
            return
        if name.lstrip("_") == "n" or (name == "_" and term == FALSE):
            fit = fit._replace(trusted=(*fit.trusted, term))
        if name[0] == "_" or (name in fit.values and _whole(fit.values[name]) == _whole(term)):
            yield fit
        elif name not in fit.values:
            yield fit._replace(values={**fit.values, name: term})
        return
    inner = fit._replace(matched=(*fit.matched, term))
    if wanted.op == "neg":
        yield from _fits(wanted.args[0], neg(term), fit)
    elif wanted.op == "inv":
        yield from _fits(wanted.args[0], inv(term), inner) if term.op == "inv" else ()
    elif wanted.op == "square" and (term.op == "square" or term.number):
        root = const(term.number**0.5) if term.number else term.args[0]
        for each in (root, neg(root)) if term.op == "square" or root.number % 1 == 0 else ():  # type: ignore[operator]
            yield from _fits(wanted.args[0], each, inner)
    elif wanted.op in UNORDERED and term.op == wanted.op:
        found = _subsets(term.op, wanted.args, term.args, inner, term)
        yield from (each for each, rest in found if not rest)
    elif (wanted.op, wanted.value, len(wanted.args)) == (term.op, term.value, len(term.args)):
        yield from _in_order(wanted.args, term.args, inner)


def _whole(term: Term) -> Term:
    """A sum over the items of a sequence is one over the sequence."""
    return term.args[0] if term.op == "item" and term.value is None else term


def _in_order(wanted: Sequence[Term], terms: Sequence[Term], fit: Capture) -> Iterator[Capture]:
    if not wanted:
        yield fit
        return
    for each in _fits(wanted[0], terms[0], fit):
        yield from _in_order(wanted[1:], terms[1:], each)


def _subsets(
    op: str, wanted: Sequence[Term], terms: tuple[Term, ...], fit: Capture, whole: Term | None
) -> Iterator[tuple[Capture, tuple[Term, ...]]]:
    """Yield each fit with what is left over. In a `whole`, a last variable takes all of that."""
    if not wanted:
        yield fit, terms
        return
    first, *later = sorted(wanted, key=_is_variable)
    known = fit.values.get(str(first.value)) if first.op == "var" else None
    if known is not None and known.op == op:
        yield from _subsets(op, [*known.args, *later], terms, fit, whole)
    elif whole is not None and not later and _is_variable(first) and len(terms) > 1:
        yield from (
            (each, ()) for each in _fits(first, _as_written(joined(op, *terms), whole), fit)
        )
    else:
        for at, term in enumerate(terms):
            for each in [fit] if first == term else _fits(first, term, fit):
                yield from _subsets(op, later, terms[:at] + terms[at + 1 :], each, whole)


def _is_variable(term: Term) -> bool:
    return (term.args[0] if term.op in ("neg", "inv") else term).op == "var"


def _as_written(term: Term, whole: Term) -> Term:
    """Prefer the operand that the source has, which may be one name."""
    for part in whole.parts:
        if (found := part if part == term else _as_written(term, part)) is not term:
            return found
    return term
