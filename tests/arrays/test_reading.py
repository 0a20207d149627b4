import math
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

from tensorlens.arrays import adapt, block_indices, whole
from tests.patterns import patterns
from tests.toy_device import to_toy, traffic

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


@pytest.mark.parametrize("dtype", ["float8_e5m2", "bfloat16", "float16", "float32", "float64"])
def test_reading_keeps_every_bit(library, dtype):
    values = patterns(dtype, limit=500)
    array = adapt(library.array(values))
    assert (array.info.dtype, array.info.device) == (dtype, library.device)
    assert array.read(whole(values.shape)).tobytes() == values.tobytes()


def test_strides_are_in_bytes_for_every_library(library):
    info = adapt(library.array(np.zeros((4, 6)), "float32")[1:, ::2].T).info
    assert (info.shape, info.strides, info.offset) == ((3, 3), (8, 24), 24)


def test_only_the_window_leaves_the_device():
    x = to_toy(torch.arange(1e6).reshape(1000, 1000))
    with traffic() as sent:
        window = adapt(x).read((slice(2, 4), slice(5, 7)))
    assert window.tolist() == [[2005, 2006], [3005, 3006]]
    assert sent.to_host == 16


def test_widening_stays_on_a_device_that_has_float64(library):
    array = adapt(library.array([0.1, 3e38], "bfloat16"))
    wide = array.widened(array.numbers(whole((2,))))
    assert isinstance(wide, np.ndarray) == (library.device == "cpu" or not library.has_float64)
    assert array.to_host(wide).tolist() == [0.10009765625, 3.00405527047391e38]


@given(st.lists(st.integers(0, 5), max_size=4), st.integers(1, 40), st.randoms())
def test_blocks_cover_each_element_once(shape, size, random):
    seen = np.zeros(shape, int)
    for index in block_indices(tuple(shape), size, tuple(random.randint(-9, 9) for _ in shape)):
        assert 0 < seen[index].size <= size
        seen[index] += 1
    assert (seen == 1).all()


def test_blocks_of_a_huge_shape_start_at_once():
    assert next(block_indices((10**12, 10**12), 4)) == (slice(0, 1), slice(0, 4))


def test_reading_leaves_a_tensor_free_to_be_resized_and_swapped():
    x = torch.ones(4)
    adapt(x).read(whole((4,)))
    x.untyped_storage().resize_(0)
    torch.utils.swap_tensors(x, torch.zeros(2))
    assert x.tolist() == [0, 0]


def test_a_storage_freed_after_it_was_described_is_not_read():
    x = torch.ones(4)
    array = adapt(x)
    assert array.info.unreadable is None
    x.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="freed"):
        array.read(whole((4,)))


@pytest.mark.skipif(not hasattr(torch.Tensor, "const_data_ptr"), reason="its every address copies")
def test_reading_does_not_copy_a_lazy_clone():
    clone = torch.ones(4)._lazy_clone()
    assert adapt(clone).read(whole((4,))).tolist() == [1] * 4
    assert torch._C._is_cow_tensor(clone)


def dense(*shape):
    values = np.random.default_rng(0).integers(-2, 3, math.prod(shape)).clip(0).reshape(shape)
    return values.astype("float32")


@pytest.mark.parametrize(
    "build",
    [
        lambda: torch.tensor(dense(4, 6, 2)).to_sparse(),
        lambda: torch.tensor(dense(4, 6, 2)).to_sparse(1),
        lambda: torch.tensor(dense(4, 6, 2)).to_sparse_csr(1),
        lambda: torch.tensor(dense(4, 6)).to_sparse_csr(),
        lambda: torch.tensor(dense(4, 6)).bfloat16().to_sparse_csc(),
        lambda: torch.tensor(dense(4, 6)).to_sparse_bsr((2, 3)),
        lambda: torch.tensor(dense(4, 6)).to_sparse_bsc((2, 3)),
        lambda: torch.tensor(np.stack([dense(4, 6), dense(4, 6)[::-1]])).to_sparse_csr(),
        lambda: torch.zeros(3, 3).to_sparse(),
        lambda: torch.tensor(2.0).to_sparse(),
    ],
)
def test_a_sparse_tensors_window_is_that_of_its_dense_form(build):
    x = build()
    index = (slice(1, 4), slice(0, 6, 2), slice(0, 6))[: x.dim()]
    assert adapt(x).read(index).astype(float).tolist() == x.to_dense()[index].tolist()


@pytest.mark.parametrize("kind", ["coo", "csr", "csc", "bsr", "dia", "dok", "lil"])
def test_a_scipy_window_is_that_of_its_dense_form(kind):
    index = (slice(1, 4), slice(1, 6, 2))
    x = scipy.sparse.coo_matrix(dense(4, 6)).asformat(kind)
    assert adapt(x).read(index).tolist() == dense(4, 6)[index].tolist()


def test_no_library_is_imported_that_the_user_has_not():
    code = (
        "import sys; from tensorlens.arrays import adapt, named_leaves as leaves;"
        "adapt([1.0]).info; leaves({1: 2});"
        "print({'torch', 'scipy', 'pandas', 'keras'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_record_with_a_big_endian_field_is_called_big_endian():
    records = np.zeros(2, [("a", ">f4"), ("b", "<i2")])
    assert [badge.label for badge in adapt(records).info.badges] == ["big-endian"]
