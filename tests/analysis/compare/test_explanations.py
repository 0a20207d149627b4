"""Casts, printouts and rearrangements: found where they are, and not where they are not."""

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

import tensorlens as tl
from tensorlens.analysis.compare import thresholds

FORMATS = ["bfloat16", "float16", "float8_e4m3fn", "float8_e5m2"]


def normal(*shape, dtype="float32"):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def cast(x, name):
    with np.errstate(over="ignore", invalid="ignore"):
        return x.astype(getattr(ml_dtypes, name, name))


def keep_bits(x, precision, add=0):
    """Cut float32 to a precision by its bit pattern; adding half an ulp first rounds."""
    dropped = 24 - precision
    return ((x.view("int32") + int(add * 2**dropped)) >> dropped << dropped).view("float32")


@pytest.mark.parametrize(
    "wide, narrow", [*(("float32", n) for n in FORMATS), ("float64", "float32")]
)
def test_a_cast_is_ok_and_a_round_trip_is_not(library, wide, narrow):
    x = normal(600, dtype=wide) * np.logspace(-9, 1, 600, dtype=wide)
    x[:3] = np.nan, 0, -0.0
    source, direct = library.array(x), library.array(cast(x, narrow))
    result = tl.compare(source, direct)
    assert (result.verdict, result.ok) == ("cast", True)
    assert result.max_ulps <= 0.5
    assert f"a is exactly b rounded to {narrow}." in tl.compare(direct, source).summary
    result = tl.compare(source, library.array(cast(x, narrow).astype(wide)))
    assert (result.verdict, result.ok) == ("cast", False)
    assert f"b is exactly a rounded to {narrow}, then stored as {wide}." in result.summary


def test_rounding_twice_through_float32_is_still_a_cast():
    x = torch.tensor([1 + 2**-8 + 2**-30, 0.3], dtype=torch.float64)
    for first in (1.0, 1 + 2**-7):
        assert tl.compare(x, torch.tensor([first, 0.3]).bfloat16()).verdict == "cast"


@pytest.mark.parametrize(
    "precision, add, words",
    [(8, 0, "truncated to bfloat16"), (11, 0, "truncated to TF32"), (11, 0.5, "rounded to TF32")],
)
def test_truncation_and_tf32(library, precision, add, words):
    x = normal(30_000) * 1e10
    result = tl.compare(library.array(x), library.array(keep_bits(x, precision, add)))
    assert (result.verdict, result.ok) == ("cast", False)
    assert words in result.summary


def test_a_truncated_narrow_dtype_is_not_ok():
    x = normal(500)
    result = tl.compare(x, cast(keep_bits(x, 8), "bfloat16"))
    assert (result.verdict, result.ok) == ("cast", False)


def test_a_cast_that_overflows_is_not_ok_and_underflow_is_counted(library):
    x = np.float32([1e5, -7e4, 1e-9, 0.3, np.inf])
    result = tl.compare(library.array(x), library.array(cast(x, "float16")))
    assert (result.verdict, result.ok) == ("cast", False)
    assert "2 values overflowed" in result.summary
    assert "1 value underflowed" in result.summary


def test_one_element_that_the_sample_misses_spoils_a_cast(library):
    x = normal(100_000)
    y = cast(x, "bfloat16")
    y.view("int16")[np.argmin(np.abs(x))] += 1
    assert tl.compare(library.array(x), library.array(y)).verdict == "rounding"


@pytest.mark.parametrize(
    "x, convert, words",
    [
        (normal(20) + 1j * normal(20)[::-1], lambda z: z.real, "imaginary part was dropped"),
        (normal(20) * 9, lambda x: x.astype("int32"), "truncated to whole numbers"),
        (np.arange(250, 270), lambda x: x.astype("uint8"), "wrapped around to fit uint8"),
        (np.arange(20) * 999_983 + 10**9, lambda x: x.astype("f4").astype("i8"), "to float32"),
        (np.arange(20) * 999_983 + 2**60, lambda x: x.astype("f8").astype("i8"), "to float64"),
        (normal(20) * np.float32(2e-38), lambda x: x * (abs(x) >= 2.0**-126), "flushed to zero"),
    ],
)
def test_other_conversions(library, x, convert, words):
    result = tl.compare(library.array(x), library.array(convert(x)))
    assert (result.verdict, result.ok) == ("cast", False)
    assert words in result.summary


@pytest.mark.parametrize(
    "dtype, form, words",
    [
        ("float32", ".4f", "4 decimals"),
        ("float32", ".1f", "1 decimal,"),
        ("float32", ".4e", "5 significant digits"),
        ("float64", ".8f", "8 decimals"),
        ("float64", ".12g", "12 significant digits"),
    ],
)
def test_a_retyped_printout(library, dtype, form, words):
    x = normal(200, dtype=dtype) * 7
    typed = [float(format(value, form)) for value in x]
    for b in (typed, library.array(typed, dtype)):
        result = tl.compare(library.array(x), b)
        assert (result.verdict, result.ok) == ("cast", False)
        assert f"b is a rounded to {words}" in result.summary


def test_one_value_with_enough_digits_shows_its_cast():
    assert "rounded to float32" in tl.compare(0.1, float(np.float32(0.1))).summary
    assert "rounded to 4 decimals" in tl.compare(np.pi, 3.1416).summary


def wobble(x):
    return x * (1 + 3e-7 * normal(*x.shape))


@pytest.mark.parametrize(
    "a, b",
    [
        (np.float32([1, 2, 3]), np.float32([1.0000001, 2, 3])),
        (np.float32([1, 2, 3]), np.float32([1.1, 2.1, 3.2])),
        (np.float32([101]), np.float32([101.1])),
        (np.ones(500, "f4"), wobble(np.ones(500, "f4"))),
        (np.arange(200, dtype="f4"), wobble(np.arange(200, dtype="f4"))),
        (np.arange(200), wobble(np.arange(200, dtype="f4"))),
        (np.arange(200.0), np.arange(200) + 0.3),
        (np.zeros(50), normal(50, dtype="f8") / 10),
        (np.array([19.99, 0.07, 1234.56]), np.array([19.99, 0.07, 1234.564])),
    ],
)
def test_round_numbers_are_not_taken_for_a_cast(a, b):
    assert tl.compare(a, b).verdict != "cast"


def test_last_bit_differences_of_tiny_arrays_are_rounding():
    rng = np.random.default_rng(1)
    for size in [1, 2, 3] * 60:
        a = rng.standard_normal(size, "float32")
        b = (a.view("int32") + rng.integers(1, 4, size, "int32")).view("float32")
        assert tl.compare(a, b).verdict == "rounding"


@pytest.mark.parametrize("name", [*FORMATS, "float32", "float64"])
def test_an_ulp_either_way_is_no_printout_at_any_size(name):
    rng = np.random.default_rng(5)
    info = ml_dtypes.finfo(getattr(ml_dtypes, name, name))
    for power in range(-4, min(int(info.maxexp) - 3, 60)):
        a = cast(rng.uniform(1, 2, 200) * 2.0**power, name)
        whole = a.view(f"i{a.itemsize}")
        b = (whole + rng.integers(-1, 2, 200, whole.dtype)).view(a.dtype)
        result = tl.compare(a, b)
        assert result.verdict == "rounding", result.summary


def assert_named(a, b, library):
    result = tl.compare(library.array(a), library.array(b))
    assert result.verdict == "rearranged"
    code = result.to_dict()["rearrangement"]["code"]
    assert code in result.summary
    assert np.array_equal(eval(code, {"a": a, "np": np}), b)


@pytest.mark.parametrize(
    "shape, move",
    [
        ((7, 7), lambda x: x.T),
        ((3, 5), lambda x: x.T),
        ((3, 5), lambda x: x.reshape(5, 3)),
        ((3, 5), lambda x: x.T.reshape(3, 5)),
        ((6,), lambda x: x[:, None]),
        ((6,), lambda x: x[::-1]),
        ((4, 5), np.rot90),
        ((4, 6), np.fft.fftshift),
        ((8, 8, 3), lambda x: x[..., ::-1]),
        ((2, 3, 4, 5), lambda x: x.transpose(0, 2, 3, 1)),
        ((4, 4, 3, 3), lambda x: x[:, :, ::-1, ::-1]),
        ((5, 16), lambda x: np.concatenate([x[:, ::2], x[:, 1::2]], axis=1)),
    ],
)
def test_a_common_move_is_named_by_code_that_does_it(library, shape, move):
    assert_named(normal(*shape), move(normal(*shape)), library)


@given(st.lists(st.integers(2, 4), min_size=2, max_size=5), st.randoms())
def test_any_transposition_is_named(shape, random):
    order = random.sample(range(len(shape)), len(shape))
    a = normal(*shape)
    code = (tl.compare(a, a.transpose(order)).to_dict()["rearrangement"] or {"code": "a"})["code"]
    assert np.array_equal(eval(code, {"a": a, "np": np}), a.transpose(order))


def test_a_new_axis_on_a_large_array_is_a_reshape(monkeypatch):
    monkeypatch.setattr(thresholds, "SMALL", 10)
    assert "a.reshape(1, 50)" in tl.compare(normal(50), normal(50)[None]).summary


def test_a_transposed_mask_is_named(library):
    mask = np.tril(np.ones((8, 8), bool))
    assert_named(mask, mask.T, library)


def test_a_transposition_is_seen_through_rounding(library):
    a = normal(30, 20)
    result = tl.compare(library.array(a), library.array(wobble(a).T))
    assert result.verdict == "rearranged"
    assert "a.T, up to rounding" in result.summary


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64", "complex64"])
def test_a_shuffle_is_rearranged_until_one_bit_changes(library, dtype):
    a = (normal(3000, dtype="f8") * 2.0**60).astype(dtype)
    b = np.random.default_rng(2).permutation(a)
    assert "in other places" in tl.compare(library.array(a), library.array(b)).summary
    b.view("uint8")[0] ^= 1
    assert tl.compare(library.array(a), library.array(b)).verdict == "different"


def test_a_shuffle_of_longdouble_or_of_huge_sparse_values():
    a = normal(50, dtype=np.longdouble) / 3
    assert tl.compare(a, np.sort(a)).verdict == "rearranged"
    for shape in ((10**6, 10**6), (10**6, 10**7)):
        sparse = scipy.sparse.coo_array((normal(4), ([1, 2, 3, 4], [9, 7, 8, 0])), shape=shape)
        assert tl.compare(sparse, sparse.T).verdict == "rearranged"


@pytest.mark.parametrize(
    "a, b",
    [
        ([0, 1], [1, 0]),
        ([True, False, False], [False, False, True]),
        (np.eye(1, 100, 3), np.eye(1, 100, 40)),
        (np.zeros((2, 3)), np.zeros((3, 2))),
        (np.zeros((0, 3)), np.zeros((3, 0))),
        (normal(3, 4), normal(3, 4).T + 1),
        (normal(3), np.broadcast_to(normal(3), (2, 3))),
    ],
)
def test_too_little_evidence_of_a_move_is_different(a, b):
    assert tl.compare(a, b).verdict == "different"
