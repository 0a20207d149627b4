"""Counts, distances and positions, against brute force in fractions."""

import math
import tracemalloc
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import tensorlens as tl
from tensorlens.analysis.compare import operands
from tensorlens.analysis.compare.ulps import EDGES
from tests.toy_device import to_toy, traffic

NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]


def dtype_of(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def fraction(value):
    if value.dtype.kind in "biu":
        return Fraction(int(value))
    return Fraction(*value.astype(np.longdouble).as_integer_ratio())


def ordinal(value):
    """Ulps from zero, from the bit pattern."""
    width = 8 * value.itemsize
    sign, magnitude = divmod(int(value.view(f"u{value.itemsize}")), 1 << width - 1)
    return -magnitude if sign else magnitude


def finite_patterns(name, count, seed):
    dtype = dtype_of(name)
    values = np.frombuffer(np.random.default_rng(seed).bytes(count * dtype.itemsize), dtype).copy()
    with np.errstate(invalid="ignore"):
        values[~np.isfinite(values)] = 0
    return values


@pytest.fixture
def small_blocks(monkeypatch):
    """Makes a few hundred elements span many blocks, on the host and on a device."""
    monkeypatch.setattr(operands, "BLOCK", 64)
    monkeypatch.setattr(operands, "DEVICE_BLOCK", 128)


@pytest.mark.parametrize("name", [*NARROW, "float32", "float64"])
def test_figures_of_random_bit_patterns_are_exact(library, name, small_blocks):
    a, b = (finite_patterns(name, 330, seed).reshape(15, 22) for seed in (0, 1))
    b[::2] = a[::2]
    result = tl.compare(library.array(a), library.array(b))
    gaps = [abs(fraction(x) - fraction(y)) for x, y in zip(a.flat, b.flat, strict=True)]
    ulps = [abs(ordinal(x) - ordinal(y)) for x, y in zip(a.flat, b.flat, strict=True)]
    assert result.mismatched == sum(map(bool, gaps))
    assert result.max_ulps == max(ulps)
    assert result.worst_index == np.unravel_index(gaps.index(max(gaps)), a.shape)
    assert abs(fraction(np.longdouble(result.max_abs_diff)) / max(gaps) - 1) <= 2**-53
    assert result._found.difference.beyond == tuple(sum(s > e for s in ulps) for e in EDGES)


@given(st.data(), st.sampled_from(["float16", "float32", "float64", "int8", "int64", "uint64"]))
def test_the_largest_difference_is_found_among_any_values(data, name):
    finite = {"allow_nan": False, "allow_infinity": False} if "float" in name else None
    a, b = (data.draw(arrays(name, 6, elements=finite)) for _ in "ab")
    gaps = [abs(fraction(x) - fraction(y)) for x, y in zip(a, b, strict=True)]
    result = tl.compare(a, b)
    assert result.mismatched == sum(map(bool, gaps))
    assert (result.verdict == "identical") == (max(gaps) == 0)
    assert result.worst_index == ((gaps.index(max(gaps)),) if max(gaps) else None)
    if "int" in name:
        assert result.max_abs_diff == result.max_ulps == max(gaps)
    assert tl.compare(b, a).max_ulps == result.max_ulps
    assert result.summary


def test_gaps_that_round_alike_are_told_apart(library):
    a, b = np.float32([1, 1, 1]), np.float32([1e-20, -1e-20, 0])
    assert tl.compare(library.array(a), library.array(b)).worst_index == (1,)


@pytest.mark.parametrize("narrow", [*NARROW, "float32"])
def test_ulps_between_two_dtypes_are_those_of_the_narrower(library, narrow):
    dtype = dtype_of(narrow)
    low = np.abs(finite_patterns(narrow, 50, 2))
    low = low[low < ml_dtypes.finfo(dtype).max]
    high = (low.view(f"u{dtype.itemsize}") + 1).view(dtype)
    quarters = np.where(np.arange(len(low)) == 7, 0.75, 0.25)
    wide = low.astype(float) + quarters * (high.astype(float) - low.astype(float))
    result = tl.compare(library.array(wide), library.array(low))
    assert result.max_ulps == 0.75
    assert result._found.difference.beyond[:2] == (1, 0)


def test_ulps_across_zero_count_both_sides_and_one_zero(library):
    tiny = np.float32(1e-45)
    assert tl.compare(library.array([tiny]), library.array([-tiny])).max_ulps == 2
    assert tl.compare(library.array([tiny]), library.array([np.float32(-0.0)])).max_ulps == 1


def test_signed_zeros_and_nan_payloads_are_identical_and_mentioned(library):
    a = np.array([0x7FC00000, 0x7FC00123, 0, 0x80000000], "uint32").view("float32")
    b = np.array([0x7FC00000, 0x7FC00000, 0, 0], "uint32").view("float32")
    result = tl.compare(library.array(a), library.array(b))
    assert (result.verdict, result.mismatched, result.max_ulps) == ("identical", 0, 0)
    assert "bits differ in 1 zero" in result.summary
    assert "bits differ in 1 NaN" in result.summary


@pytest.mark.parametrize("odd, other", [(np.nan, 1), (np.inf, -np.inf), (np.inf, np.nan)])
def test_a_special_value_on_one_side_is_the_worst_element(library, odd, other):
    a = library.array([np.nan, 5, odd, np.inf], "float32")
    b = library.array([np.nan, 9, other, np.inf], "float32")
    result = tl.compare(a, b)
    assert (result.verdict, result.mismatched, result.worst_index) == ("different", 2, (2,))
    assert result.max_abs_diff == result.max_ulps == math.inf
    assert "the finite ones by up to 4" in result.summary


@pytest.mark.parametrize(
    "a, b, gap",
    [
        (np.int64([2**63 - 1]), np.int64([-(2**63)]), 2**64 - 1),
        (np.uint64([2**64 - 1]), np.int64([-1]), 2**64),
        (np.uint64([2**64 - 1]), np.uint64([2**64 - 2]), 1),
        (np.int64([2**53 + 1]), np.float64([2**53]), 1),
        (np.int32([2**24 + 1]), np.int32([2**24]), 1),
        (np.uint8([0]), np.uint8([255]), 255),
        (np.array([True]), np.array([False]), 1),
    ],
)
def test_integers_are_exact_to_the_last_bit(library, a, b, gap):
    result = tl.compare(library.array(a), library.array(b))
    assert (result.mismatched, result.max_abs_diff) == (1, gap)
    assert str(gap) in result.summary


def test_large_integers_equal_the_floats_that_hold_them(library):
    a = library.array([2**60, -(2**63), 3], "int64")
    assert tl.compare(a, library.array([2**60, -(2**63), 3], "float32")).verdict == "identical"


def test_a_complex_difference_is_a_modulus(library):
    a = library.array([1 + 1j, 10 + 10j, complex(np.nan, 1)], "complex64")
    b = library.array([1 + 5.5j, 13 + 14j, complex(np.nan, 1)], "complex64")
    result = tl.compare(a, b)
    assert (result.mismatched, result.max_abs_diff, result.worst_index) == (2, 5, (1,))


def test_longdouble_keeps_its_digits_and_its_range():
    a = np.array([1, np.finfo(np.longdouble).max / 4], np.longdouble)
    b = np.nextafter(np.nextafter(a, 0), 0)
    result = tl.compare(a, b)
    assert (result.verdict, result.max_ulps, result.worst_index) == ("rounding", 2, (1,))
    assert result.max_abs_diff == a[1] - b[1]


def test_masked_values_are_ignored_and_a_mask_on_one_side_differs():
    a = np.ma.array([1.0, 2.0, 3.0], mask=[0, 1, 0])
    assert tl.compare(a, np.ma.array([1.0, np.nan, 3.0], mask=[0, 1, 0])).verdict == "identical"
    result = tl.compare(a, a.data)
    assert (result.verdict, result.mismatched, result.worst_index) == ("different", 1, (1,))


def test_huge_sparse_arrays_are_compared_by_their_entries():
    def sparse(values, rows, columns):
        return scipy.sparse.coo_array((values, (rows, columns)), shape=(10**7, 10**7))

    a = sparse([0.25, 0.25, 3.0, 0.0], [5, 5, 9_999_999, 8], [7, 7, 2, 8])
    b = torch.sparse_coo_tensor(
        [[5, 9_999_999], [7, 2]], [0.5, 3.0], a.shape, check_invariants=True
    )
    assert tl.compare(a, b).verdict == "identical"
    c = sparse([0.5, 3.0, -4.0], [5, 9_999_999, 123], [7, 2, 4_000_000])
    result = tl.compare(a, c, reference=b)
    assert (result.mismatched, result.max_abs_diff) == (1, 4)
    assert (result.worst_index, result.closer) == ((123, 4_000_000), "a")
    assert tl.compare(sparse([], [], []), sparse([], [], [])).verdict == "identical"


def test_sparse_against_dense():
    dense = np.diag([1.0, 2.0, 3.0])
    sparse = scipy.sparse.csr_array(dense)
    dense[2, 0] = 0.5
    assert tl.compare(sparse, dense).worst_index == (2, 0)


def test_broadcast_values_are_counted_without_being_visited():
    a, b = (np.broadcast_to(row, (10**12, 3)) for row in ([1.0, 2.0, 3.0], [1.0, 2.5, 3.0]))
    result = tl.compare(a, b)
    assert (result.mismatched, result.worst_index) == (10**12, (0, 1))
    column = np.broadcast_to(np.arange(1e6)[:, None], (10**6, 10**6))
    assert tl.compare(column, column.T).verdict == "undecided"


@pytest.mark.parametrize(
    "a, b",
    [
        (np.array(["x", "y"]), np.array(["x", "yz"])),
        (np.array(["NaT", "2024-01-01"], "M8[ns]"), np.array(["NaT", "2024-01-02"], "M8[D]")),
        (np.array([(1, np.nan), (2, 1)], "u1,f8"), np.array([(1, np.nan), (2, 2)], "u1,f8")),
        ([2**70, 2**70], [2**70, 2**70 + 1]),
    ],
)
def test_what_is_not_a_number_is_compared_for_equality(a, b):
    result = tl.compare(a, b)
    assert (result.verdict, result.mismatched, result.worst_index) == ("different", 1, (1,))


def test_neither_layout_nor_blocks_nor_device_change_the_answer(library, request):
    rng = np.random.default_rng(3)
    a = rng.standard_normal((9, 11, 13), "float32")
    b = (a.view("int32") + rng.integers(-2, 3, a.shape, "int32")).view("float32")

    def answer(x, y):
        result = tl.compare(x, y)
        return result.summary, result.to_dict()["worst"], result._view()["heatmap"]

    expected = answer(a, b)
    request.getfixturevalue("small_blocks")
    assert answer(library.array(a), library.array(b)) == expected
    assert answer(library.array(a), np.asfortranarray(b)) == expected
    assert answer(np.asfortranarray(a), np.asfortranarray(b)) == expected
    assert answer(a.astype(">f4"), np.repeat(b, 2, axis=1)[:, ::2]) == expected


@pytest.mark.parametrize("shape", [(5000,), (300, 270), (3, 150, 7, 40), (20000, 3)])
def test_each_heatmap_cell_holds_its_own_differences(library, shape, monkeypatch):
    monkeypatch.setattr(operands, "BLOCK", 3000)
    monkeypatch.setattr(operands, "DEVICE_BLOCK", 30000)
    a = np.ones(shape, "float32")
    places = np.unravel_index(np.random.default_rng(4).choice(a.size, 40), shape)
    b = a.copy()
    b[places] = 0.5
    picture = tl.compare(library.array(a), library.array(b))._found.picture
    expected = np.zeros(picture.layout.counts)
    expected[tuple(at // side for at, side in zip(places, picture.layout.cell, strict=True))] = 0.5
    assert np.array_equal(picture.errors.ravel(), expected.ravel())


@pytest.mark.parametrize("device", ["toy:0", "toy:1"])
@pytest.mark.parametrize("change", [torch.clone, torch.neg, torch.t, torch.Tensor.bfloat16])
def test_the_values_stay_on_their_device(device, change):
    x = torch.randn(1000, 1000, generator=torch.Generator().manual_seed(0))
    a, b = to_toy(x, device), to_toy(change(x), device)
    with traffic() as sent:
        result = tl.compare(a, b)
    assert result.summary == tl.compare(x, change(x)).summary
    assert sent.to_host < 100_000


def test_a_device_is_not_waited_for_block_by_block(monkeypatch):
    x = torch.rand(64, 64, generator=torch.Generator().manual_seed(0))
    a, b = to_toy(x), to_toy(torch.nextafter(x, x + 1))
    transfers = []
    for size in (2048, 128):
        monkeypatch.setattr(operands, "DEVICE_BLOCK", size)
        with traffic() as sent:
            tl.compare(a, b)
        transfers.append(sent.transfers)
    assert transfers[0] == transfers[1]


@pytest.mark.parametrize("change", [np.transpose, np.float16, lambda x: x * np.float64([1 + 1e-7])])
def test_memory_does_not_grow_with_the_arrays(change, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # the peaks of two threads coincide by chance

    def peak(side):
        a = np.random.default_rng(0).standard_normal((side, side), "float32")
        b = change(a)
        tl.compare(a[:400, :400], b[:400, :400])  # what happens once in a process
        tracemalloc.start()
        tl.compare(a, b)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(2048) < 1.2 * peak(1024)


@pytest.mark.parametrize("change", [np.transpose, np.float16, np.float64, np.negative, np.round])
def test_the_number_of_threads_changes_nothing(change, monkeypatch):
    monkeypatch.setattr(operands, "BLOCK", 500)
    # Few distinct values, so that many blocks tie for the worst element.
    a = np.random.default_rng(0).integers(1, 9, (150, 150)).astype("float32") / 7
    b = change(np.nextafter(a, np.float32(9)))
    answers = []
    for threads in "1222":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        result = tl.compare(a, b)
        answers.append((result.to_dict(), result._view()))
    assert all(answer == answers[0] for answer in answers)


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
@pytest.mark.parametrize("finite", [True, False])
def test_every_16_bit_pattern_is_widened_exactly(name, finite):
    narrow = np.arange(2**16, dtype="uint16").view(dtype_of(name))
    with np.errstate(invalid="ignore"):
        narrow = narrow[np.isfinite(narrow) | (not finite)]
        assert tl.compare(narrow, narrow.astype("float64")).verdict == "identical"


@pytest.mark.parametrize("shape", [(128, 256), (4, 1, 128, 128), (2000, 6)])
def test_a_transposed_block_keeps_its_order(shape):
    a = np.random.default_rng(0).standard_normal(shape, "float32")
    b = np.asfortranarray(a)
    b[..., 3, 5] = 9
    result = tl.compare(a, b)
    assert result.mismatched == (a != b).sum()
    assert result.worst_index == np.unravel_index(np.abs(a - b).argmax(), shape)


@pytest.mark.parametrize(
    ("wide", "narrow", "is_cast"),
    [
        (1 + 2.0**-11, 1.0, True),
        (1 + 2.0**-11, 1 + 2.0**-10, False),  # a tie, but not to even
        (2.0**-25, 0.0, True),
        (2.0**-25 * (1 + 2.0**-20), 0.0, False),  # just beyond the tie, far down among subnormals
    ],
)
def test_one_misrounded_value_outside_the_sample_is_no_cast(wide, narrow, is_cast):
    a = 1 + np.random.default_rng(0).random(100_000, "float32")
    b = a.astype("float16")
    a[50_001], b[50_001] = wide, narrow
    cast = tl.compare(a, b).to_dict()["cast"]
    assert (cast is not None) == is_cast
    assert not is_cast or cast["flushed"] == (narrow == 0)


@pytest.mark.parametrize("special", [np.inf, -np.inf, np.nan])
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_a_part_that_is_not_finite_on_both_sides_leaves_the_other_part(library, special, dtype):
    ulp = float(np.finfo(dtype).eps)

    def compared(a, b):
        return tl.compare(library.array(a, dtype), library.array(b, dtype))

    for make in (complex, lambda x, y: complex(y, x)):
        result = compared([make(special, 1), 5], [make(special, 1 + ulp), 6])
        assert (result.mismatched, result.max_abs_diff, result.worst_index) == (2, 1, (1,))
        result = compared([make(special, 1)], [make(special, 1 + ulp)])
        assert (result.verdict, result.max_abs_diff, result.max_ulps) == ("rounding", ulp, 1)
        result = compared([make(special, 1.1), 5], [make(special, 3.1), 5])
        assert (result.verdict, result.worst_index) == ("different", (0,))
        assert result.max_abs_diff == pytest.approx(2)
        assert compared([make(special, 1)], [make(1, 1)]).max_abs_diff == np.inf
