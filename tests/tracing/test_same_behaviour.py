"""Under `audit` and `track` a program gives the same answer, with the same side effects."""

import bisect
import collections
import copy
import functools
import heapq
import itertools
import math
import operator
import pickle
import random
import threading
import warnings

import numpy as np
import pytest
import torch

import tensorlens as tl
from tests.tracing import interrupts, standard_tests
from tests.tracing.standard_tests import WATCHERS

watchers = pytest.mark.parametrize("watch", WATCHERS.values(), ids=WATCHERS)


def logged(log, items):
    for item in items:
        log.append(("took", item))
        yield item


def noting(log, func):
    return lambda *args: log.append(("called", args)) or func(*args)


class Watchful:
    """Notes whatever is asked of it."""

    def __init__(self, log):
        object.__setattr__(self, "log", log)

    def __getattribute__(self, name):
        object.__getattribute__(self, "log").append(name)
        return object.__getattribute__(self, name)

    def __repr__(self):
        return "watchful"

    def __call__(self, *args):
        return 1.5

    def __float__(self):
        return 2.5


class Loud(float):
    def __float__(self):
        raise AssertionError("nobody has asked")


def complaint(step):
    with pytest.raises(TypeError) as caught:
        step()
    return str(caught.value)


def warned(step):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        step()
    return len(caught)


SETS = [set(np.random.default_rng(size).random(size).tolist()) for size in range(12)]
# Each takes a list for its side effects, and an array.
PROGRAMS = {
    "reduce from an array": lambda _, x: functools.reduce(np.add, [x, x], x),
    "repeat": lambda _, x: [each is x for each in itertools.repeat(x, 2)],
    "groups": lambda *_: max(itertools.groupby("abbbcc"), key=lambda g: len(list(g[1])))[0],
    "pairs of flat": lambda _, x: list(zip(it := x.flat, it, strict=True)),
    "pairs of items": lambda _, x: list(zip(it := iter(x), it, strict=True)),
    "an iterator's type": lambda _, x: [type(f(x)) for f in (iter, reversed, enumerate, zip)],
    "identity": lambda _, x: (max(items := x.tolist()) is items[-1], min([x]) is x),
    "an array that changes": lambda _, x: [(each, x.fill(7)) for each in x],
    "a pickled iterator": lambda _, x: list(pickle.loads(pickle.dumps(enumerate(x)))),
    "a copied map": lambda _, x: list(copy.deepcopy(map(math.sqrt, x))),
    "a counter of a mapping": lambda *_: collections.Counter({"a": 0.2, "b": 0.9}),
    "copies of sets": lambda *_: [list(set(each)) for each in SETS],
    "a frozen set": lambda *_: frozenset(kept := frozenset([1.5])) is kept,
    "a buffer": lambda _, x: ((made := bytearray()).extend(x), made),
    "the largest, with a NaN": lambda *_: heapq.nlargest(4, np.array([1, np.nan, 3, 2])),
    "a float's subclass": lambda *_: 1 if Loud(2) else 0,
    "a keyword twice": lambda *_: complaint(lambda: dict(a=1, **{"a": 2})),  # noqa: PIE804
    "no mapping": lambda *_: complaint(lambda: logged(**3)),
    "a kernel's warning": lambda *_: warned(lambda: torch.ones(1).std()),
    "a watchful object": lambda log, x: (
        [len({1: (o := Watchful(log))}), o(x), float(o), math.sqrt(o), list(map(o, x))],
        [np.isscalar(o), len([o]), f"{o}", o == 1, o in [o], max([o], key=float) is o, bool(o)],
    ),
}
# Generated programs hand an iterable through some of these, and then to one of the next.
STAGES = [
    lambda log, items: logged(log, items),
    lambda log, items: map(noting(log, abs), items),
    lambda log, items: filter(noting(log, lambda v: v > 0.2), items),
    lambda log, items: itertools.accumulate(items, noting(log, operator.mul)),
    lambda log, items: itertools.takewhile(noting(log, math.isfinite), items),
    lambda log, items: itertools.starmap(noting(log, max), itertools.pairwise(items)),
    lambda _, items: itertools.accumulate(items),
    lambda _, items: itertools.islice(itertools.cycle(items), 1, 6),
    lambda _, items: itertools.chain(*itertools.tee(items)),
    lambda _, items: itertools.chain.from_iterable([items, items]),
    lambda _, items: (a - b for a, b in zip(items, items, strict=False)),
    lambda _, items: (i * v for i, v in enumerate(items)),
    lambda _, items: (key for key, _ in itertools.groupby(items)),
    lambda _, items: iter(items),
    lambda _, items: reversed(items),
    lambda _, items: np.fromiter(items, "f4"),
    lambda log, items: sorted(items, key=noting(log, operator.neg), reverse=True),
    lambda log, items: heapq.nsmallest(3, items, key=noting(log, abs)),
]
ENDS = [
    *(lambda _, items, end=end: end(items) for end in (sum, min, max, any, all, next, len, tuple)),
    lambda _, items: (math.prod(items), math.fsum(items), sum(items, 0.5), max(items, default=0)),
    lambda log, items: min(items, key=noting(log, operator.neg)),
    lambda log, items: functools.reduce(noting(log, operator.sub), items),
    lambda _, items: (len(set(items)), 0.5 in items, bisect.bisect(sorted(items), 0.5)),
]
STARTS = [lambda x: x, lambda x: x.flat, np.ndarray.tolist, torch.from_numpy, lambda x: x[:0]]


def generated(seed):
    draw = random.Random(seed)
    start, stages, end = draw.choice(STARTS), draw.choices(STAGES, k=seed % 4), draw.choice(ENDS)

    def program(log, x):
        items = start(x)
        for stage in stages:
            items = stage(log, items)
        return end(log, items), list(items)

    return program


def outcome(program, watch):
    log, x = [], np.float32([0.1, 0.5, 0.5, 0.7])
    try:
        answer = watch(lambda: program(log, x))
    except Exception as error:
        answer = error
    return repr((answer, log, x))


@watchers
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_does_the_same(name, watch):
    plain = outcome(PROGRAMS[name], operator.call)
    assert "Error" not in plain and outcome(PROGRAMS[name], watch) == plain


@watchers
def test_generated_programs_do_the_same(watch):
    for seed in range(300):
        assert outcome(generated(seed), watch) == outcome(generated(seed), operator.call), seed


@pytest.mark.parametrize("name", ["augassign", "class", "scope", "with", "property", "super"])
def test_pythons_own_tests_pass(name, tmp_path):
    if standard_tests.source_of(name) is None:
        pytest.skip("this Python was installed without its tests")
    results = dict(standard_tests.outcomes(name, tmp_path))
    assert results and not any(results.values())


@watchers
def test_numba_compiles_and_runs(watch):
    numba = pytest.importorskip("numba")

    @numba.experimental.jitclass([("factor", numba.float64)])
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

    def program():
        halved = numba.njit(lambda x: x / 2)
        return numba.njit(lambda x: halved(x).sum())(np.ones(3)) * Scaler(3.0).factor

    assert watch(program) == 4.5


@watchers
@pytest.mark.filterwarnings("ignore")
def test_a_model_can_be_exported(watch):
    net, x = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh()), torch.ones(3, 4)
    assert torch.equal(watch(lambda: torch.export.export(net, (x,)).module()(x)), net(x))


@watchers
def test_an_interrupt_comes_through_and_restores_everything(watch):
    assert list(interrupts.faults(watch, trials=100)) == []


def test_an_audit_hides_no_warning_of_another_thread():
    stop, count = threading.Event(), 0

    def warn():
        nonlocal count
        while not stop.wait(0.0002):
            warnings.warn("from another thread", stacklevel=1)
            count += 1

    def work(x):
        while count < 30:
            np.sqrt(x / 3)

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        (thread := threading.Thread(target=warn)).start()
        try:
            tl.audit(work, np.ones(10_000, "f4"))
        finally:
            stop.set()
            thread.join()
    assert len(caught) == count
