import numpy as np
import pytest

from tensorlens.results.levels import EMPTY, MINUS_INF, NAN, PLUS_INF, TOP, levels


@pytest.mark.parametrize(
    "values",
    [
        1 + np.finfo("float64").eps * np.arange(3),
        1 + np.finfo("longdouble").eps * np.arange(3),
        np.array([0, 5e-324, 1e-323]),
        np.array([-1.7e308, 0, 1.7e308]),
        np.array([2**64 - 3, 2**64 - 2, 2**64 - 1], "uint64"),
        np.array([-(2**63), 0, 2**63 - 1]),
    ],
)
def test_the_scale_spans_the_values_however_near_or_far(values):
    assert levels(values[None], values[None]).cells.tolist() == [[0, TOP // 2, TOP]]


def test_a_cell_shows_its_outlier_on_either_side():
    low, high = np.array([[5.0, 0, 5, 5, 5]]), np.array([[5.0, 5, 10, 5, 5]])
    assert levels(low, high).cells.tolist() == [[125, 0, TOP, 125, 125]]


def test_special_cells_lie_off_the_scale():
    low, high = np.array([[np.nan, 1, -np.inf, np.inf]]), np.array([[np.nan, np.inf, 1, -np.inf]])
    assert levels(low, high).cells.tolist() == [[NAN, PLUS_INF, MINUS_INF, EMPTY]]
