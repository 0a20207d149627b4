import math
from fractions import Fraction

import ml_dtypes
import mpmath
import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from tensorlens.analysis.inspection import statistics as module
from tensorlens.arrays import Array, adapt
from tensorlens.core.work import finish
from tests.patterns import patterns
from tests.toy_device import to_toy, traffic


def stats_of(x):
    return finish(module.statistics(adapt(x)))


def check(stats, values, tiny=0):
    """Compare with fractions; `values` are Python numbers."""
    finite = [Fraction(x) for x in values if math.isfinite(x)]
    assert stats.nan == sum(x != x for x in values)
    assert stats.inf == len(values) - len(finite) - stats.nan
    assert stats.zero == finite.count(0)
    assert stats.subnormal == sum(0 < abs(x) < tiny for x in finite)
    if not finite:
        assert stats.min is stats.mean is None
        return
    mean = sum(finite) / len(finite)
    assert (stats.min, stats.max, stats.mean) == (min(finite), max(finite), float(mean))
    variance = sum((x - mean) ** 2 for x in finite) / len(finite)
    std = float(mpmath.sqrt(mpmath.mpf(variance.numerator) / variance.denominator))
    assert stats.std == pytest.approx(std, rel=1e-14, abs=5e-324)


def test_without_a_finite_value_there_is_no_minimum_or_mean(library):
    values = [math.nan, math.inf, -math.inf]
    check(stats_of(library.array(values, "float32")), values)


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "bfloat16", "float16", "float32", "float64"])
def test_statistics_of_any_bit_patterns(library, dtype):
    values = patterns(dtype, limit=40)
    with np.errstate(invalid="ignore"):
        expected = values.astype("float64").tolist()
    tiny = float(ml_dtypes.finfo(values.dtype).smallest_normal)
    check(stats_of(library.array(values)), expected, tiny)


@given(st.lists(st.floats(), min_size=1, max_size=20))
@example([1e300, -1e300, 1e-300, 1.0])
@example([1.7e308, 1.7e308, -1.7e308, 5e-324])
@example([1 - 2**-53, 1.0, 1 + 2**-52])
@example([5e-324, 1e-323, 3e-320])
def test_the_mean_is_correctly_rounded_however_much_cancels(values):
    check(stats_of(np.array(values)), values, 2.0**-1022)


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([2**62 + 1, 2**62 + 2, 2**62 + 6] * 4, "int64"),
        ([-(2**63), 2**63 - 1, 0], "int64"),
        ([2**64 - 1, 2**64 - 2], "uint64"),
        ([-128, 127, 0], "int8"),
        ([True, False, True], "bool"),
    ],
)
def test_integers_never_pass_through_a_float(library, values, dtype):
    check(stats_of(library.array(values, dtype)), values)


def test_a_plain_sum_is_redone_when_too_much_cancels(monkeypatch):
    monkeypatch.setattr(module, "AUTOMATIC_LIMIT", 0)
    assert stats_of(np.array([1e30, 1, -1e30, 0], "float32")).mean == 0.25
    assert stats_of(np.arange(100, dtype="float32")).mean == 49.5


def test_longdouble_keeps_its_extra_bits_and_range():
    info = np.finfo(np.longdouble)
    stats = stats_of(np.array([1, 1 + 2 * info.eps], np.longdouble))
    assert (stats.max, stats.mean, stats.std) == (1 + 2 * info.eps, 1 + info.eps, info.eps)
    stats = stats_of(np.array([info.max, info.max, info.tiny / 2, -info.max], np.longdouble))
    assert (stats.mean, stats.subnormal) == (info.max / 4, 1)


def test_complex_values_have_a_mean_and_no_order(library):
    stats = stats_of(library.array([1 + 2j, 3 - 4j, complex(0, np.nan), np.inf], "complex64"))
    assert (stats.min, stats.mean, stats.std) == (None, 2 - 1j, math.sqrt(10))
    assert (stats.nan, stats.inf) == (1, 1)


def test_masked_values_count_for_nothing():
    check(stats_of(np.ma.masked_equal([1.0, -9999.0, 4.0], -9999.0)), [1.0, 4.0])


def test_a_broadcast_is_read_once_and_counted_in_full():
    stats = stats_of(np.broadcast_to([np.nan, 0, 3], (10**12, 3)))
    assert (stats.nan, stats.zero, stats.mean, stats.std) == (10**12, 10**12, 1.5, 1.5)


def test_a_sparse_array_counts_its_implicit_zeros_and_adds_its_duplicates():
    x = scipy.sparse.coo_array(([1.0, 2.0, 5.0, 0.0], ([0, 0, 2, 1], [1, 1, 0, 1])), shape=(3, 4))
    check(stats_of(x), x.toarray().ravel().tolist())


def test_only_summaries_leave_the_device(monkeypatch):
    monkeypatch.setattr(Array, "block_size", 1 << 22)
    with traffic() as sent:
        assert stats_of(to_toy(torch.arange(100_000.0))).mean == 49_999.5
    assert sent.to_host < 200
