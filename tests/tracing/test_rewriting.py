"""Rewritten code does what Python does: each function here is run both ways."""

import asyncio
import collections
import dataclasses
import functools
import importlib.util
import logging
import pickle
import sys
import threading
import traceback
import warnings

import numpy as np
import pandas as pd
import pytest

import tensorlens as tl
from tensorlens.tracing.copies import rewritten
from tensorlens.tracing.probe import Probe


def order_of_evaluation():
    log = []

    def note(value):
        log.append(repr(value))
        return value

    box = note([[0, 1], [2, 3]])
    note(box)[note(0)][note(1)] += note(5)
    note(box)[note(1)], (first, *note(box)[note(slice(1))]) = note([7]), note("abc")
    a = note(box)[note(0)] = b = note(9)
    chain = 1 < a <= b < note(3) < note(4), 0 < a < 10 != b
    return log, box, first, chain, note(max)(*note([1, 2]), **note({"key": None}))


def frames_and_scopes():
    hidden = 4
    total = [y := hidden + i for i in range(3)]
    point = collections.namedtuple("point", "x")
    return (
        sorted(locals()),
        eval("hidden * 2"),
        total,
        y,
        point.__module__,
        sys._getframe().f_lineno,
    )


def a_library_that_reads_its_callers_frame():
    least = 2  # noqa: F841
    return pd.DataFrame({"a": [1, 2, 3]}).query("a > @least").a.tolist()


class Base:
    def size(self):
        return 2.5


class Derived(Base):
    def __init__(self):
        self.__private = 1.5
        self.__private += 1
        self.items = [1]
        self.items += [2]

    def size(self):
        return super().size() * self.__private

    def __add__(self, other):
        return NotImplemented

    def __rmul__(self, other):
        return other * 3

    def __getitem__(self, index):
        return index

    def __iter__(self):
        yield from self.items

    @functools.cached_property
    def cached(self):
        return object()


class Reflected:
    def __radd__(self, other):
        return "reflected"


def classes():
    x = Derived()
    a, b = x
    return (
        x.size(),
        x + Reflected(),
        2.0 * x,
        x[1:2, ...],
        a,
        b,
        x.cached is x.cached,
        vars(x).keys() - {"cached"},
    )


def closures_and_generators():
    count = 0

    def bump(step=1, *, times=2):
        nonlocal count
        count += step * times
        received = yield count
        yield received

    steps = bump(3)
    double, halve = lambda x: x * 2, lambda x: x / 2
    return next(steps), steps.send(4), count, double(3), halve(3), (lambda: lambda: 1 + count)()()


def statements():
    @dataclasses.dataclass
    class Point:
        x: float = -1.0

    found: list[str] = []
    for value in (Point(), [1, 2], {"a": -3}, np.pi):
        match value:
            case Point(x=-1.0):
                found.append("point")
            case [first, *_] if first + 1 > 1:
                found.append(f"{first * 2!r:>{first + 3}}")
            case {"a": -3} | np.pi:
                found.append("other")
    try:
        [][0] += 1
    except IndexError as error:
        found.append(str(error))
    del found[0:0]
    return found


def coroutines():
    async def doubled(x):
        await asyncio.sleep(0)
        return [2 * each async for each in items(x)]

    async def items(x):
        yield x + 1

    return asyncio.run(doubled(1.5))


def builtins_on_arrays():
    x = np.array([3, 1, 2], "float32")
    return repr((
        sum(x), sum([0.1] * 10), sum([(1,), (2,)], ()), sum(x, start=1),
        min(x), max(1, 2.0, key=abs),
        max([], default=3), sorted(x), list(reversed(x)), list(zip(x, x.flat, strict=True)),
        round(x[0]), round(0.125, 2), divmod(7.5, 2), pow(2, 5, 7), int("7"), float("1e3"),
        complex(1, x[1]), abs(-x), len(x), x @ x, np.frompyfunc(str, 1, 1)(x), np.float32("0.1"),
        np.apply_along_axis(lambda row: row * 2, 0, x), np.ma.masked_less(x, 2).mean(), [1.5] * 2,
        np.array(["a", "b"])[0] + "c", np.zeros(2, "i4,f4")["f1"] + 1, np.r_[x, 1], x.T.real,
        np.datetime64("2020-01-01") + np.timedelta64(1, "D"), 2**100 / 3, np.array([2**70]) * 2,
    ))  # fmt: skip


def resizing_in_place():
    x = np.ones(3, "float32")
    x.resize(5)
    return x.tolist()


def deep_recursion(depth=600):
    return 0 if depth == 0 else 1 + deep_recursion(depth - 1)


def threads():
    found = []
    squares = (x * x for x in [1.5, 2.5])
    thread = threading.Thread(target=lambda: found.extend(squares))
    thread.start()
    thread.join()
    return found


def with_an_assert():
    value = 1 + len("ab")
    assert value > 2, "too small"
    return value


PROGRAMS = [
    order_of_evaluation, frames_and_scopes, a_library_that_reads_its_callers_frame, classes,
    closures_and_generators, statements, coroutines, builtins_on_arrays, resizing_in_place,
    deep_recursion, threads, with_an_assert,
]  # fmt: skip


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_rewritten_program_gives_what_the_original_gives(program):
    assert rewritten(program.__code__, __file__, Probe).co_code != program.__code__.co_code
    assert tl.audit(program).value == program()


def test_the_original_function_is_untouched_and_still_pickles():
    code = classes.__code__
    audit = tl.audit(lambda: pickle.dumps(classes))
    assert pickle.loads(audit.value) is classes
    assert classes.__code__ is code


def test_a_generator_that_outlives_the_audit_runs_on():
    def counting(x):
        while True:
            x[0] += 1
            yield x[0] * 2

    numbers = tl.audit(counting, np.zeros(1)).value
    assert [next(numbers), next(numbers)] == [2, 4]


def _fails(x):
    doubled = x * 2
    return doubled.reshape(7)


def test_an_exception_comes_through_with_the_users_own_lines():
    with pytest.raises(ValueError, match="cannot reshape") as caught:
        tl.audit(lambda x: _fails(x), np.ones(3))
    frames = traceback.extract_tb(caught.value.__traceback__)
    assert [frame.name for frame in frames][-2:] == ["<lambda>", "_fails"]
    assert frames[-1].line == "return doubled.reshape(7)"


def _warns(x):
    for _ in range(3):
        np.log(x - 1)
        logging.getLogger("example").warning("once more")
    return np.empty(0, "float32").mean()


def test_warnings_and_log_records_are_those_of_a_plain_call(caplog):
    def observed(call):
        caplog.clear()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            call(np.zeros(2, "float32"))
        shown = [(str(each.message), each.filename, each.lineno) for each in caught]
        return shown, [(each.funcName, each.lineno) for each in caplog.records]

    assert observed(lambda x: tl.audit(_warns, x)) == observed(_warns)


def test_the_twin_ignores_the_users_floating_point_traps():
    def trapped(x):
        with np.errstate(all="raise"):
            return np.where(x > 0, x, 0) * np.float32(1.1)

    assert tl.audit(trapped, np.array([0, np.inf, 3], "float32")).ok


def test_source_that_has_changed_since_it_was_loaded_is_not_run(tmp_path):
    file = tmp_path / "edited.py"
    file.write_text("def f(x):\n    return x * 3 + 1\n")
    spec = importlib.util.spec_from_file_location("edited", file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    file.write_text("def f(x):\n    return x * 3 - 1\n")
    audit = tl.audit(module.f, np.ones(2, "float32"))
    assert audit.value.tolist() == [4, 4]
    assert audit.verdict == "undecided"
    assert "source of f" in audit.summary
