"""Run a function, probe its last sum, and check what was found by replaying it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from tensorlens.analysis.summation.bench import Bench, bench_of
from tensorlens.analysis.summation.capture import MOST_ELEMENTS, Catcher, Caught, step_of
from tensorlens.analysis.summation.examples import random_example, require_steady
from tensorlens.analysis.summation.orders import Division, NoOrder, Order, Outcome, Study
from tensorlens.analysis.summation.probing import Prober, accumulators
from tensorlens.analysis.summation.replay import agree, misses
from tensorlens.analysis.summation.terms import Example, Terms, find_terms, require_room
from tensorlens.core.faults import tolerate
from tensorlens.core.quiet import Quiet
from tensorlens.core.trees import leaves
from tensorlens.core.work import stage
from tensorlens.tracing.run import run_watched
from tensorlens.tracing.tracer import Tracer

_DTYPES = ("float64", "float32", "float16", "bfloat16")
_SAMPLE, _BLOCK = 512, 1 << 14  # positions: of each order on random operands, and replayed at once


def study_call(fn: Callable[..., object], args: Sequence[Any], kwargs: dict[str, Any]) -> Study:
    catcher = Catcher()
    run_watched(Tracer(catcher), fn, args, kwargs)
    later = step_of(catcher.later) if catcher.later else None
    if (caught := catcher.last) is None:
        return Study(Outcome.NO_SUM, later=later)
    with Quiet(), stage("Probing the sum"):
        # Compiled code may add in its own way, so it is probed whole wherever it is just that sum.
        found = _study(caught.program) if caught.program else None
        if found is None or (caught.is_compiled and not _is_explained(found)):
            found = replace(_study(caught), is_compiled=caught.is_compiled)
            if found.outcome is Outcome.EXACT and caught.is_changed_by_compiling:
                found = replace(found, outcome=Outcome.ONLY_ALONE)
    step = step_of(caught.call)
    if found.outcome is Outcome.EXACT and step.remark:
        found = replace(found, outcome=Outcome.ONLY_WATCHED)
    return replace(found, step=step, later=later)


def _is_explained(found: Study) -> bool:
    return bool(found.orders) and found.outcome in (Outcome.EXACT, Outcome.COMPENSATED)


def _study(caught: Caught) -> Study:
    try:
        result = _checked_result(caught)
        found = study_kernel(bench_of(caught), result)
    except NoOrder as error:
        return Study(error.outcome, str(error))
    except Exception as error:
        tolerate(error)
        return Study(Outcome.UNDECIDED, f"it cannot be run again ({' '.join(str(error).split())})")
    assert caught.result is not None and found.chosen is not None
    at, chosen = caught.result.at, found.chosen
    if view := caught.seen_as:
        memory = np.empty(chosen.size, np.int64)
        by_kernel, by_user = (
            np.ndarray(x.shape, np.int64, memory, 0, [s * 8 // x.dtype.itemsize for s in x.strides])
            for x in (at, view)
        )
        by_kernel[...], chosen = chosen, by_user
    given = [caught.operands.get(id(x)) for x in leaves((caught.call.args, caught.call.kwargs))]
    starts = [x.at.address + x.at.offset for x in given if x and x.at.address]
    shares = len(set(starts)) < len(starts)
    return replace(found, chosen=chosen.copy(), device=at.device, shares_memory=shares)


def _checked_result(caught: Caught) -> np.ndarray:
    if caught.is_of_integers:
        raise NoOrder("", Outcome.INTEGERS)
    if caught.result is None or not caught.operands:
        raise NoOrder("its terms are Python numbers, or in no dense array")
    arrays = [*caught.operands.values(), caught.result]
    for each in arrays:
        name, size = each.at.dtype.name, int(np.prod(each.at.shape))
        if size > MOST_ELEMENTS:
            why = f"an array has {size:,} elements, and the limit is {MOST_ELEMENTS:,}"
            raise NoOrder(why, Outcome.TOO_LARGE)
        if not size:
            raise NoOrder("it has an empty array, and so adds nothing", Outcome.NO_SUM)
        if each.values is None:
            raise NoOrder("its arrays' values cannot be read")
        if each.at.dtype.format and name not in _DTYPES:
            raise NoOrder(f"it works on {name}, and the probes only on {', '.join(_DTYPES)}")
    kinds = {x.at.dtype.kind for x in caught.operands.values()}
    if "i" in kinds or "f" not in kinds:
        raise NoOrder("it converts integers, which cannot hold the probes. Cast them first")
    assert caught.result.values is not None
    return caught.result.values


def study_kernel(bench: Bench, result: np.ndarray) -> Study:
    """The bench holds the real operands, of which `result` was made. Raises `NoOrder`."""
    operands, again = [x.copy() for x in bench.arrays], bench()
    terms = find_terms(bench)
    if terms.count < 2:
        raise NoOrder("each position has one term, so it adds nothing", Outcome.NO_SUM)
    drawn = random_example(terms)
    for array, values in zip(bench.arrays, operands, strict=True):
        array[...] = values
    require_steady(terms, again)
    if again.dtype != result.dtype or not agree(again, result.reshape(-1)).all():
        raise NoOrder(
            "it gives other bits on copies of its operands. A library may take another "
            "kernel where operands share memory, or under a setting that has ended"
        )
    real, chosen = terms.example(again), np.full(terms.positions, -1)
    orders, faults, mismatched, is_bland = list[Order](), set(), 0, terms.count > 2
    while (open_ := chosen < 0).any():
        require_room(bench, terms.length)
        prober = Prober(terms, int(open_.argmax()))
        endings = list(_endings(terms, prober.order()))
        alike = prober.alike & open_
        positions, fitting = np.flatnonzero(alike), _fitting(endings, drawn, alike)
        blocks = np.array_split(positions, -(-len(positions) // _BLOCK))
        order, missed = _best(fitting or endings[:1], real, blocks)
        mismatched += missed
        if not fitting:
            faults.add(Outcome.COMPENSATED if prober.is_compensated(order) else Outcome.NO_REPLAY)
        is_bland = is_bland and not any(misses([_rival(order)], real, x)[0] for x in blocks)
        chosen[positions] = len(orders)
        orders.append(replace(order, count=len(positions)))
    outcome = Outcome.ONLY_ON_RANDOM if mismatched else Outcome.EXACT
    return Study(
        Outcome.COMPENSATED if Outcome.COMPENSATED in faults else next(iter(faults), outcome),
        orders=tuple(orders),
        chosen=chosen.reshape(result.shape),
        factors=tuple(x.view.dtype.name for x in terms.factors),
        has_bias=terms.bias is not None,
        calls=bench.calls,
        mismatched=mismatched,
        is_bland=is_bland,
    )


def _fitting(endings: list[Order], drawn: Example, alike: np.ndarray) -> list[Order]:
    """Return those that replay on the random operands."""
    every = np.flatnonzero(np.tile(alike, len(drawn.result) // len(alike)))
    sample = np.random.default_rng(0).choice(every, min(_SAMPLE, len(every)), replace=False)
    return [x for x, n in zip(endings, misses(endings, drawn, sample), strict=True) if not n]


def _best(endings: list[Order], real: Example, blocks: list[np.ndarray]) -> tuple[Order, int]:
    """Return the first that misses the fewest real results, and how many."""
    counts = np.sum([misses(endings, real, x) for x in blocks], 0)
    order, *equals = (x for x, n in zip(endings, counts, strict=True) if n == counts.min())
    if way := order.division:
        other = replace(order, division=way._replace(by_reciprocal=not way.by_reciprocal))
        order = replace(order, division=way._replace(either_fits=other in equals))
    return order, int(counts.min())


def _endings(terms: Terms, order: Order) -> Iterator[Order]:
    """Yield each precision of the last addition with each way to divide, the plainest first."""
    inner, names = order.dtypes[:-1], [x.name for x in accumulators(terms)]
    usual = Counter(inner or names[:1]).most_common(1)[0][0]
    names.sort(key=lambda name: name != usual)
    divisions = [Division(way, name) for name in names for way in (False, True)]
    for last, division in product(names, divisions if terms.is_mean else [None]):
        dtypes, accumulator = (*inner, last), usual if inner else last
        yield replace(order, dtypes=dtypes, division=division, accumulator=accumulator)


def _rival(order: Order) -> Order:
    """Return another order: from the last term to the first, or the reverse if it is that."""
    count = order.terms
    is_backwards = order.additions[0][0] == count - 2 and order.additions[-1][0] == 0
    first, *rest = range(count)[:: 1 if is_backwards else -1]
    additions = tuple((count + k - 1 if k else first, term) for k, term in enumerate(rest))
    return replace(order, additions=additions, dtypes=(order.accumulator,) * len(rest))
