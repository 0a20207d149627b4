import numpy as np
import pytest
import scipy.sparse
import torch

from tensorlens.analysis.inspection.overview import overview
from tensorlens.arrays import Array, adapt
from tensorlens.core.work import finish
from tests.toy_device import to_toy, traffic


def by_brute_force(values, ranges, axes, cell, reduce):
    chosen = values[np.ix_(*map(list, ranges))]
    chosen = chosen[None] if axes[0] is None else chosen
    plane = np.moveaxis(chosen, (0, axes[1] + 1) if axes[0] is None else axes, (0, 1))
    rows, columns = (range(0, n, each) for n, each in zip(plane.shape, cell, strict=False))
    return [[reduce(plane[r : r + cell[0], c : c + cell[1]]) for c in columns] for r in rows]


@pytest.mark.parametrize(
    ("ranges", "axes"),
    [
        ([range(1, 2), range(9), range(11)], (1, 2)),
        ([range(3), range(8, 0, -1), range(1, 11, 2)], (2, 1)),
        ([range(2, 0, -1), range(4, 5), range(10, -1, -1)], (None, 2)),
    ],
)
def test_each_cell_has_the_extremes_of_what_it_covers(library, ranges, axes):
    values = np.random.default_rng(0).normal(size=(3, 9, 11)).astype("float32")
    values[1, 4, 5] = np.nan
    found = finish(overview(adapt(library.array(values)), ranges, axes, (2, 4)))
    for cells, reduce in ((found.low, np.min), (found.high, np.max)):
        np.testing.assert_array_equal(
            cells, by_brute_force(values, ranges, axes, found.cell, reduce)
        )


def test_only_the_cells_leave_the_device(monkeypatch):
    monkeypatch.setattr(Array, "block_size", 1 << 22)
    array = adapt(to_toy(torch.ones(500, 500)))
    with traffic() as sent:
        finish(overview(array, [range(500)] * 2, (0, 1), (10, 10)))
    assert sent.to_host == 2 * 100 * 4


def test_a_cell_without_values_is_told_from_one_of_zeros():
    sparse = scipy.sparse.coo_array(([0.0, 5.0], ([0, 10**6 - 1], [0, 0])), shape=(10**6, 10**6))
    masked = np.ma.array([[0, 9], [5, 9]], mask=[[False, True], [False, True]])
    for x in (sparse, masked):
        found = finish(overview(adapt(x), list(map(range, x.shape)), (0, 1), (2, 2)))
        assert (found.low > found.high).tolist() == [[False, True], [False, True]]
        assert found.high[:, 0].tolist() == [0, 5]
