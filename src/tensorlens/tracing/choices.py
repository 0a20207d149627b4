"""Tell the listener of choices that Python makes from numbers, with no operator to show it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorlens.arrays.registry import has_engine, is_a
from tensorlens.core.trees import leaves
from tensorlens.operations.calls import Call, Role, Site
from tensorlens.operations.plans import Plan
from tensorlens.tracing.reach import peek
from tensorlens.tracing.sites import NOWHERE
from tensorlens.tracing.tracer import Tracer, host_operator

_NUMBERS = (float, complex, np.number, np.ndarray)
_COMPARABLE = frozenset({int, bool, str, float, *np.sctypeDict.values()})
_REMARK = "Python makes a choice from a value that has lost its digits, or that was not checked"


def report(
    tracer: Tracer,
    site: Site,
    name: str,
    operands: Sequence[Any],
    choose: Callable[..., object] | None = None,
) -> None:
    """`choose` makes the same choice from other numbers, where that can be done."""
    if tracer.ledger is not None and operands:
        call = Call(host_operator(name), choose, operands, {}, site, Role.CHOICE, remark=_REMARK)
        tracer.report(call, None)


def compared(tracer: Tracer, site: Site, name: str, value: object) -> None:
    """Numbers in this value are hashed or compared."""
    found = [part for each in peek(value) for part in _parts(each)]
    report(tracer, site, name, [each for each in found if is_a(each, _NUMBERS)])


def raised(tracer: Tracer, plan: Plan) -> None:
    """This step has raised, and the code has gone on by another way."""
    given = peek(plan.call.args) if plan.call else plan.run.args
    numbers = [x for x in given if is_a(x, _NUMBERS) or has_engine(x)]
    report(tracer, plan.call.site if plan.call else NOWHERE, "exception", numbers)


def _parts(value: Any) -> tuple[Any, ...]:
    return (value.start, value.stop, value.step) if type(value) is slice else (value,)


def looked_up(tracer: Tracer, site: Site, item: object, container: object) -> None:
    if any(is_a(each, (int, *_NUMBERS)) for each in peek(item)):
        compared(
            tracer, site, "membership test", (item, () if is_a(container, dict) else container)
        )


def tested(tracer: Tracer, site: Site, value: Any) -> None:
    if is_a(value, _NUMBERS[:-1]) or (type(value) is np.ndarray and value.size == 1):
        report(tracer, site, "truth test", [value], bool)


def counted(tracer: Tracer, site: Site, values: Iterable[Any]) -> None:
    """numpy's integers among these values serve as Python's, to count or to index."""
    found = []
    for each in values:
        for part in _parts(each):
            if is_a(part, np.integer) or (type(part) is np.ndarray and part.dtype.kind in "iu"):
                found.append(part)
    report(tracer, site, "index", found)


def ordered(tracer: Tracer, site: Site, func: Any, keys: list[Any], reverse: bool) -> None:
    """Python has sorted by these keys, or with `min` or `max` has picked by them."""
    found = leaves(keys)
    if any(is_a(each, _NUMBERS) for each in found):
        is_pure = all(type(each) in _COMPARABLE for each in found)
        order = partial(_order, func, reverse) if is_pure else None
        report(tracer, site, func.__name__, [keys], order)


def _order(func: Any, reverse: bool, keys: list[Any]) -> object:
    if func in (min, max):
        return func(range(len(keys)), key=keys.__getitem__)
    return sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)
