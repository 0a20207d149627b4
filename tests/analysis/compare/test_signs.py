"""Rows and columns with the other sign, and factors and offsets on values that hardly vary."""

import re

import dask.array as da
import numpy as np
import pytest
import scipy.linalg

import tensorlens as tl


def normal(*shape, seed=0, dtype="float32"):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def assert_undone(result, a, b, tolerance=1e-5):
    assert result.verdict == "rearranged", result.summary
    assert "sign" in result.summary.splitlines()[0]
    names = {"a": a, "b": b, "np": np}
    undone = re.search(r"^(.*) undoes it", result.summary, re.MULTILINE)[1]
    np.testing.assert_allclose(eval(undone, names), a, 0, tolerance)
    code = result.to_dict()["rearrangement"]["code"]
    np.testing.assert_allclose(eval(code, names), b, 0, tolerance)


@pytest.mark.parametrize(
    "shape, signs, words",
    [
        ((2, 2), (1, 2), "1 of 2 columns (0)"),
        ((9, 7), (9, 1), "3 of 9 rows (0, 3 and 6)"),
        ((30, 40), (1, 40), "14 of 40 columns (0, 3, 6, 9, 12, 15, 18 and 7 more)"),
        ((2, 6, 4), (2, 1, 4), "3 of 8 columns ([0, :, 0], [0, :, 3] and [1, :, 2])"),
        ((5, 4, 6), (5, 4, 1), "7 of 20 rows"),
        ((4, 5, 3, 3), (4, 1, 1, 1), "2 of 4 slices ([0, :, :, :] and [3, :, :, :])"),
    ],
)
def test_slices_with_the_other_sign_are_named_and_undone(library, shape, signs, words):
    a = normal(*shape)
    factors = np.where(np.arange(np.prod(signs)) % 3, 1, -1).reshape(signs)
    b = (a * factors * (1 + 2e-7 * normal(*shape, seed=1))).astype("float32")
    result = tl.compare(library.array(a), library.array(b))
    assert_undone(result, a, b)
    assert words in result.summary
    assert (
        tl.compare(da.from_array(a, 3), b).summary.split("\n")[0] == result.summary.split("\n")[0]
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_vectors_of_two_solvers(dtype):
    for seed in range(8):
        x = normal(60, 60, seed=seed, dtype=dtype)
        a, b = np.linalg.eigh(x + x.T)[1], scipy.linalg.eigh(x + x.T, driver="evr")[1]
        assert_undone(tl.compare(a, b), a, b, 1e-3)


def test_complex_vectors_with_other_phases(library):
    a = normal(8, 5) + 1j * normal(8, 5, seed=1)
    for factors, words in ((np.exp(1j * np.arange(5)), "phase"), ([1, -1, 1, 1, -1], "other sign")):
        b = (a * factors).astype("complex64")
        result = tl.compare(library.array(a), library.array(b))
        assert_undone(result, a, b)
        assert words in result.summary


def test_other_changes_of_sign_are_different():
    for seed in range(10):
        a, signs = normal(12, 9, seed=seed), np.sign(normal(12, 9, seed=seed + 50))
        one, spoilt = a.copy(), a * signs[0]
        one[3, 4] *= -1
        spoilt[5, 5] += 1
        for x, y in [
            (a.ravel(), (a * signs).ravel()),
            (a.reshape(-1, 1), (a * signs).reshape(-1, 1)),
            (np.diag(a[0]), np.diag(a[0] * signs[0])),
            *((a, b) for b in (a * signs, np.abs(a), -a, one, spoilt, 2 * a * signs[0])),
            (a + 1j * signs, (a + 1j * signs) * np.exp(1j)),
        ]:
            result = tl.compare(x, y)
            assert result.verdict == "different", result.summary


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_on_constant_values_both_a_factor_and_an_offset_are_named(library, dtype):
    ones = np.ones((4, 5), dtype)
    result = tl.compare(library.array(ones), library.array(ones * 1.001))
    assert result.verdict == "different"
    assert "a times 1.001 throughout" in result.summary
    assert "also a plus 0.001: a varies too little" in result.summary
    summary = tl.compare(library.array(0 * ones), library.array(ones / 4)).summary
    assert "a plus 0.25 throughout" in summary and "times" not in summary
    mask = np.tril(ones)
    summary = tl.compare(library.array(mask), library.array(mask * 1.001)).summary
    assert "a times 1.001 throughout" in summary and "plus" not in summary


def test_equal_values_that_were_rounded_alike_get_the_verdict_of_one():
    for count in (100, 3000, 100_000):
        total = np.full(count, 0.1, "float32").cumsum()[-1]
        one = tl.compare(np.float32(count / 10), total).verdict
        assert tl.compare(np.full(50, count / 10, "f4"), np.full(50, total)).verdict == one


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("amount", [1e-6, 3e-6, 1e-5, 7e-4, 0.1, 0.3, 1.1, 12345.0])
def test_an_amount_has_only_digits_that_are_known(dtype, amount):
    for x in (normal(500, dtype=dtype) / 4, normal(500, dtype=dtype) / 50 + 0.6):
        for y, word, true in (
            (x + amount, "plus", amount),
            (x * (1 + amount), "times", 1 + amount),
        ):
            if said := re.search(rf"a {word} ([-+e.\d]*\d)", tl.compare(x, y).summary):
                assert float(said[1]) == float(f"{true:.12g}")
            else:
                assert (dtype, amount) == ("float32", 1e-6)


def test_closer_and_the_digits_agree_or_the_sentence_says_why_not():
    explained = 0
    for seed in range(30):
        x, w = normal(16, 256, seed=seed), normal(256, 16, seed=seed + 99)
        terms = x.T[:, :, None] * w[:, None]  # BLAS would add them in an order of the machine's
        result = tl.compare(sum(terms), sum(terms[::-1]), reference=x.astype("f8") @ w)
        digits = result.correct_digits
        is_behind = result.closer != "tie" and digits[result.closer] < max(digits.values())
        assert is_behind == ("But digits go by each error relative to" in result.summary)
        explained += is_behind
    assert explained


def test_a_factor_is_found_beside_a_mask():
    x = np.ma.masked_less(normal(50), -1)
    assert "a times 2 throughout" in tl.compare(x, 2 * x).summary


def test_constant_integers_have_only_a_whole_factor():
    summary = tl.compare(np.full(4, 7), np.full(4, 6)).summary
    assert "a minus 1 throughout" in summary and "times" not in summary
