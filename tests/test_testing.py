import numpy as np
import pandas as pd
import pytest

import tensorlens as tl

X = (1e4 + np.random.default_rng(0).random(500)).astype("float32")


def one_pass(x, *, ddof=0):
    return ((x * x).mean() - x.mean() ** 2) * len(x) / (len(x) - ddof)


def test_assert_same_allows_rounding_and_nothing_more():
    tl.testing.assert_same(X / 3, X * np.float32(1 / 3))
    with pytest.raises(AssertionError, match="Different"):
        tl.testing.assert_same(X, X * 1.5)


def test_assert_accurate_fails_with_the_culprit():
    tl.testing.assert_accurate(np.var, X, kwargs={"ddof": 1})
    with pytest.raises(AssertionError, match="subtracts two numbers"):
        tl.testing.assert_accurate(one_pass, X, kwargs={"ddof": 1})


def test_undecided_is_not_a_pass():
    with pytest.raises(AssertionError, match="Undecided"):
        tl.testing.assert_accurate(np.sqrt, X.astype(np.longdouble))


def test_assert_equivalent_sees_a_difference_of_a_few_ulps():
    x = np.random.default_rng(0).normal(size=10**6).astype("float32")
    tl.testing.assert_equivalent(np.std, lambda x: np.sqrt(x.var()), x)
    with pytest.raises(AssertionError, match="Different"):
        tl.testing.assert_equivalent(np.std, lambda x: x.std(ddof=1), x)


def fails(words, assertion, *args, **options):
    with pytest.raises(AssertionError, match=words):
        assertion(*args, **options)


def test_digits_tighten_and_loosen_assert_same():
    same, x = tl.testing.assert_same, np.linspace(1, 2, 50)
    noise = np.resize([1, -1], 50)
    same(x, x * (1 + 1e-12 * noise))
    fails(
        "digits=13 was asked for, but only 1[12].. digits agree",
        same,
        x,
        x * (1 + 1e-12 * noise),
        digits=13,
    )
    same({"x": x, "n": "a"}, {"x": x * (1 + 1e-4 * noise), "n": "a"}, digits=3.9)
    fails("only [34].. digits", same, {"x": x}, {"x": x * (1 + 1e-4 * noise)}, digits=4.1)
    same(X, X, digits=30)


@pytest.mark.parametrize(
    "a, b",
    [
        ({"x": X, "y": X}, {"x": X}),
        (X, X[:-1]),
        (X.reshape(20, 25), X.reshape(20, 25).T),
        ([1.0, 2.0], [1.0, np.nan]),
        ({"x": X, "name": "a"}, {"x": X, "name": "b"}),
        (np.array(["a"]), np.array(["b"])),
        ({"x": object()}, {"x": object()}),
        (pd.Series([1.0, 2.0]), pd.Series([1.0])),
    ],
)
def test_digits_accept_nothing_but_a_numeric_gap(a, b):
    fails("digits=0 was asked for, but no count", tl.testing.assert_same, a, b, digits=0)


def test_digits_of_an_audit():
    accurate = tl.testing.assert_accurate
    accurate(np.var, X, digits=3)
    fails("digits=9 was asked for, but only .* digits are correct", accurate, np.var, X, digits=9)
    x = X - 9900
    fails("Unstable", accurate, one_pass, x)
    accurate(one_pass, x, digits=1)
    fails("no count", accurate, np.sqrt, X.astype(np.longdouble), digits=0)
    with np.errstate(all="ignore"):
        fails("no count", accurate, lambda x: np.sqrt(-x), X, digits=0)
        fails("no count", accurate, lambda x: np.exp(x) / np.exp(x), X, digits=0)


@pytest.mark.parametrize("digits", ["3", True, -1, float("nan")])
def test_digits_must_be_a_count(digits):
    with pytest.raises((TypeError, ValueError), match="digits must be"):
        tl.testing.assert_same(X, X, digits=digits)


def test_finite_refuses_what_both_sides_have(library):
    x = library.array([1, np.nan, np.inf, -np.inf], "float32")
    tl.testing.assert_same(x, x)
    words = "a has 1 NaN and 2 infinities at w"
    fails(words, tl.testing.assert_same, {"w": x, "s": "x"}, {"w": x, "s": "x"}, finite=True)
    tl.testing.assert_same(x[:1], x[:1], finite=True)
    frame = pd.DataFrame({"name": ["x"], "value": [np.nan]})
    fails("1 NaN", tl.testing.assert_same, frame, frame, finite=True)


def test_strict_asks_for_equal_dtypes(library):
    same = tl.testing.assert_same
    same(library.array(X), X, strict=True)
    same(X, X.astype("float64"))
    fails("a is float32 and b is float64 at x", same, {"x": X}, {"x": X.astype("f8")}, strict=True)
    frame = pd.DataFrame({"n": [1, 2]})
    fails("a is int64 and b is Int64 at n", same, frame, frame.astype("Int64"), strict=True)
    fails("a is int64 and b is Int64", same, frame.n, frame.n.astype("Int64"), strict=True)
