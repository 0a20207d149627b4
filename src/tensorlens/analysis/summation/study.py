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
from tensorlens.analysis.summation.replay import agree, finished, last_addends, replays
from tensorlens.analysis.summation.terms import Example, Terms, find_terms
from tensorlens.core.faults import tolerate
from tensorlens.core.quiet import Quiet
from tensorlens.core.work import stage
from tensorlens.operations.calls import Role
from tensorlens.tracing.run import run_watched
from tensorlens.tracing.tracer import Tracer

_DTYPES = ("float64", "float32", "float16", "bfloat16")
_CALLS_A_TERM = 2  # at least, for each order
_SAMPLE, _BLOCK = 512, 1 << 14  # positions: of each order on random operands, and replayed at once


def study_call(fn: Callable[..., object], args: Sequence[Any], kwargs: dict[str, Any]) -> Study:
    catcher = Catcher()
    run_watched(Tracer(catcher), fn, args, kwargs)
    later = catcher.later and step_of(catcher.later)
    if (caught := catcher.last) is None:
        return Study(Outcome.NO_SUM, later=later)
    with Quiet(), stage("Probing the sum"):
        # Compiled code may add in its own way, so it is probed whole wherever it is just that sum.
        found = _study(caught.program) if caught.program else None
        if found is None or (caught.is_compiled and found.outcome is not Outcome.EXACT):
            found = replace(_study(caught), is_compiled=caught.is_compiled)
            if found.outcome is Outcome.EXACT and caught.is_changed_by_compiling:
                found = replace(found, outcome=Outcome.ONLY_ALONE)
    return replace(found, step=step_of(caught.call), later=later)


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
    return replace(found, chosen=chosen.copy(), device=at.device)


def _checked_result(caught: Caught) -> np.ndarray:
    if caught.is_of_integers:
        raise NoOrder("", Outcome.INTEGERS)
    if caught.call.role is not Role.PURE or caught.result is None or not caught.operands:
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
    if not any(x.at.dtype.format for x in caught.operands.values()):
        raise NoOrder("it converts integers, which cannot hold the probes. Cast them first")
    assert caught.result.values is not None
    return caught.result.values


def study_kernel(bench: Bench, result: np.ndarray) -> Study:
    """The bench holds the real operands, of which `result` was made. Raises `NoOrder`."""
    operands, again = [x.copy() for x in bench.arrays], bench()
    bench()  # the first call may have compiled something
    shortest = min((n for x in bench.arrays for n in x.shape if n > 1), default=0)
    bench.require_time(_CALLS_A_TERM * shortest)
    terms = find_terms(bench)
    if terms.count < 2:
        raise NoOrder("each position has one term, so it adds nothing", Outcome.NO_SUM)
    bench.require_time(_CALLS_A_TERM * terms.count)
    drawn = random_example(terms)
    for array, values in zip(bench.arrays, operands, strict=True):
        array[...] = values
    require_steady(terms, again)
    if again.dtype != result.dtype or not agree(again, result.reshape(-1)).all():
        raise NoOrder(
            "run again on copies of its operands, it gives other bits. A library may take another "
            "kernel where operands share memory, or under a setting that has ended"
        )
    real, chosen = terms.example(again), np.full(terms.positions, -1)
    orders, mismatched, all_fit, is_bland = [], 0, True, terms.count > 2
    while (open_ := chosen < 0).any():
        bench.require_time(_CALLS_A_TERM * terms.count)
        prober = Prober(terms, int(open_.argmax()))
        order, fits = _completed(terms, prober.order(), drawn, prober.alike & open_)
        positions = np.flatnonzero(prober.alike & open_)
        if not fits:
            prober.require_uncompensated(order)
        blocks = np.array_split(positions, -(-len(positions) // _BLOCK))
        mismatched += sum(int((~replays(order, real, x)).sum()) for x in blocks)
        is_bland = is_bland and all(replays(_rival(order), real, x).all() for x in blocks)
        chosen[positions], all_fit = len(orders), all_fit and fits
        orders.append(replace(order, count=len(positions)))
    outcome = Outcome.ONLY_ON_RANDOM if mismatched else Outcome.EXACT
    return Study(
        outcome if all_fit else Outcome.NO_REPLAY,
        orders=tuple(orders),
        chosen=chosen.reshape(result.shape),
        factors=tuple(x.view.dtype.name for x in terms.factors),
        has_bias=terms.bias is not None,
        calls=bench.calls,
        mismatched=mismatched,
        is_bland=is_bland,
        dtype=result.dtype.name,
    )


def _completed(terms: Terms, order: Order, drawn: Example, alike: np.ndarray) -> tuple[Order, bool]:
    """Return the order with the ending that replays on the random operands, and whether any does."""
    every = np.flatnonzero(np.tile(alike, len(drawn.result) // len(alike)))
    sample = np.random.default_rng(0).choice(every, min(_SAMPLE, len(every)), replace=False)
    addends, endings = last_addends(order, drawn, sample), list(_endings(terms, order))
    for each in endings:
        if agree(finished(each, addends, terms.dtype), drawn.result[sample]).all():
            return each, True
    return endings[0], False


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
