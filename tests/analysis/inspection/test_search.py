import numpy as np
import pytest
import scipy.sparse

from tensorlens.analysis.inspection.search import locate
from tensorlens.arrays import adapt
from tensorlens.core.work import finish


def find(x, what, after=None):
    return finish(locate(adapt(x), what, after))


@pytest.mark.parametrize(("what", "test"), [("nan", np.isnan), ("inf", np.isinf)])
def test_the_next_special_value_is_found_in_row_major_order_and_wraps(library, what, test):
    values = np.random.default_rng(0).choice([1, 2, 3, 4, 5, np.nan, -np.inf], (5, 2, 3))
    x = library.array(values, "float16").swapaxes(0, 2)
    expected = [tuple(index) for index in np.argwhere(test(values.swapaxes(0, 2))).tolist()]
    found = [find(x, what)]
    for _ in expected:
        found.append(find(x, what, found[-1]))
    assert found == [*expected, expected[0]]


def test_the_extremes_are_those_of_the_finite_values(library):
    x = library.array([[np.nan, 2, -np.inf], [-3, np.inf, -3]], "float32")
    assert (find(x, "min"), find(x, "max")) == ((1, 0), (0, 1))


def test_integers_that_float64_confuses_are_told_apart(library):
    assert find(library.array([2**64 - 2, 2**64 - 1], "uint64"), "max") == (1,)


def test_a_search_of_a_huge_broadcast_ends():
    x = np.broadcast_to([1.0, np.nan], (10**12, 2))
    assert (find(x, "inf", (5, 0)), find(x, "nan", (10**11, 1))) == (None, (10**11 + 1, 1))


def test_a_sparse_minimum_may_be_a_zero_that_is_not_stored():
    x = scipy.sparse.coo_array(([1.0, 9.0, 2.0], ([0, 0, 7], [0, 1, 7])), shape=(10**6, 10**6))
    assert (find(x, "min"), find(x, "max"), find(x, "nan")) == ((0, 2), (0, 1), None)


def test_a_masked_value_is_never_found():
    assert find(np.ma.array([np.nan, 1, np.nan], mask=[True, False, False]), "nan") == (2,)
