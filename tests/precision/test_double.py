import itertools
import math
import operator
from fractions import Fraction

import numpy as np
import pytest

from tensorlens.precision import DoubleWord, NoRule, scalars
from tensorlens.precision.double import sqrt
from tests.precision.oracle import (
    SPECIALS,
    assert_accurate,
    assert_like_float64,
    each,
    mp,
    on_both,
    values,
    wide,
)

OPERATORS = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}
each_operator = pytest.mark.parametrize("name", OPERATORS)


def spread(seed, decades):
    rng = np.random.default_rng(seed)
    return rng.standard_normal(300) * 10.0 ** rng.uniform(-decades, decades, 300)


@on_both
@each_operator
def test_operators_are_accurate(to, name):
    a, b = wide(spread(1, 9), to, 1), wide(spread(2, 9), to, 2)
    assert_accurate(OPERATORS[name](a, b), OPERATORS[name](values(a), values(b)))


@on_both
def test_a_difference_is_accurate_however_much_cancels(to):
    a, b = wide(spread(1, 9), to, 1), wide(spread(1, 9), to, 2)
    assert_accurate(a - b, values(a) - values(b))


@on_both
@each_operator
def test_special_values_behave_as_in_float64(to, name):
    a, b = np.meshgrid(SPECIALS, SPECIALS)
    with np.errstate(all="raise"):
        got = OPERATORS[name](DoubleWord.of(to(a)), DoubleWord.of(to(b)))
    with np.errstate(all="ignore"):
        want = OPERATORS[name](a, b)
    assert_like_float64(got, want)
    np.testing.assert_array_equal(got.hi, want)


@on_both
def test_the_ends_of_the_range_keep_their_digits(to):
    a, b = wide([1.7e308, 1e-310, 3e305, 1.3e154], to), wide([0.7, 3e300, 1e-300, 1.3e154], to)
    assert_accurate(a * b, values(a) * values(b))
    a, b = wide([1.7e308, 1e-310, 3e305, 1e-300], to), wide([3.0, 3e-310, 7e305, 3e-200], to)
    assert_accurate(a / b, values(a) / values(b))
    assert_accurate(sqrt(a), each(mp.sqrt, values(a)))


@each_operator
def test_scalars_are_accurate(name):
    a, b = wide(spread(3, 150), seed=1), wide(spread(4, 150), seed=2)
    rows = zip(*(word.tolist() for word in (a.hi, a.lo, b.hi, b.lo)), strict=True)
    hi, lo = np.array([getattr(scalars, name)(*row) for row in rows]).T
    assert_accurate(DoubleWord(hi, lo), OPERATORS[name](values(a), values(b)))


@each_operator
def test_scalars_never_raise(name):
    for a, b in itertools.product(SPECIALS, repeat=2):
        hi, lo = getattr(scalars, name)(a, 0.0, b, 0.0)
        with np.errstate(all="ignore"):
            assert repr(hi) == repr(float(OPERATORS[name](np.float64(a), b)))
        assert type(lo) is float
        assert math.isfinite(lo)


def test_the_scalar_root_is_accurate_and_never_raises():
    assert_accurate(DoubleWord.of(DoubleWord(*scalars.sqrt(2.0, 0.0))), mp.sqrt(2))
    assert [repr(scalars.sqrt(x, 0.0)[0]) for x in (-1.0, -0.0, math.inf)] == ["nan", "-0.0", "inf"]


@on_both
@pytest.mark.parametrize("dtype", ["int64", "uint64", "int32", "uint8"])
def test_integers_are_taken_exactly(to, dtype):
    info = np.iinfo(dtype)
    numbers = [info.min, info.min + 1, info.max - 1, info.max, info.max // 3]
    assert list(values(DoubleWord.of(to(np.array(numbers, dtype))))) == numbers


def test_longdouble_and_python_integers_are_taken_exactly():
    third = np.longdouble(1) / 3
    x = DoubleWord.of(third)
    assert Fraction(float(x.hi)) + Fraction(float(x.lo)) == Fraction(*third.as_integer_ratio())
    assert values(DoubleWord.of([2**70 + 1, 0.5])).tolist() == [2**70 + 1, 0.5]


@on_both
def test_numbers_and_arrays_mix_in_on_either_side(to):
    x, plain = wide([3.0, 7.0], to), to(np.array([0.1, 0.2]))
    assert_accurate(0.1 / x - 2, mp.mpf(0.1) / values(x) - 2)
    assert_accurate(1 - plain * x, 1 - values(x) * [0.1, 0.2])


@pytest.mark.parametrize("x", [np.array(["1"]), np.ones(2, object), "1"])
def test_what_is_no_number_is_refused(x):
    with pytest.raises(NoRule):
        DoubleWord.of(x)
