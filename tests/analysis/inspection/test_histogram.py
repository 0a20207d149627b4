import bisect
import math

import numpy as np
import pytest

from tensorlens.analysis.inspection.histogram import histogram
from tensorlens.arrays import adapt
from tensorlens.core.work import finish
from tests.patterns import patterns

CASES = {
    "bfloat16": patterns("bfloat16", 40),
    "float64": np.append(patterns("float64", 40), -np.finfo("float64").max),
    "int64": np.array([-(2**63), 2**63 - 1, 0, 2**53 + 1, 3]),
    "uint8": np.arange(0, 256, 9, "uint8"),
    "constant": np.zeros(3, "float32"),
}


@pytest.mark.parametrize("by_exponent", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_each_finite_value_is_counted_between_its_edges(library, case, by_exponent):
    found = finish(histogram(adapt(library.array(CASES[case])), by_exponent))
    starts, expected = found.starts.tolist(), [0] * len(found.counts)
    for x in filter(math.isfinite, CASES[case].tolist()):
        x = abs(x) if by_exponent else x
        assert starts[0] <= x <= found.highest.item()
        expected[bisect.bisect_right(starts, x) - 1] += 1
    assert found.counts == expected


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "longdouble"])
def test_values_one_bit_apart_get_a_bin_each(dtype):
    values = 1 + np.finfo(dtype).eps * np.array([0, 1, 1, 2, 2, 2], dtype)
    assert finish(histogram(adapt(values), False)).counts == [1, 2, 3]


def test_there_is_none_without_a_finite_value():
    assert finish(histogram(adapt(np.array([np.nan])), False)) is None
