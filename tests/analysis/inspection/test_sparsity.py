import numpy as np
import scipy.sparse

from tensorlens.analysis.inspection.sparsity import Sparsity, sparsity
from tensorlens.arrays import adapt


def test_stored_entries_are_told_from_non_zero_values_without_changing_them():
    data, columns, starts = [1.0, -1.0, 0.0, 4.0], [2, 2, 1, 0], [0, 2, 3, 4]
    x = scipy.sparse.csr_array((data, columns, starts), shape=(3, 3))
    assert sparsity(adapt(x)) == Sparsity(4, 1, 1, 1, None, (2, 2))
    assert (x.data.tolist(), x.indices.tolist()) == (data, columns)


def test_blocks_are_found_in_a_format_that_does_not_declare_them():
    x = scipy.sparse.csr_array(np.kron([[1, 1, 0], [0, 1, 0], [0, 0, 1]], np.ones((2, 3))))
    assert sparsity(adapt(x)).block_shape == (2, 3)


def test_zeros_that_pad_declared_blocks_are_explicit():
    found = sparsity(adapt(scipy.sparse.bsr_array(np.eye(4), blocksize=(2, 2))))
    assert (found.block_shape, found.stored, found.explicit_zeros) == ((2, 2), 8, 4)
