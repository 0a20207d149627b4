import numpy as np
import pytest
import scipy.linalg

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
        tl.testing.assert_accurate(scipy.linalg.expm, np.eye(2))


def test_assert_equivalent_sees_a_difference_of_a_few_ulps():
    x = np.random.default_rng(0).normal(size=10**6).astype("float32")
    tl.testing.assert_equivalent(np.std, lambda x: np.sqrt(x.var()), x)
    with pytest.raises(AssertionError, match="Different"):
        tl.testing.assert_equivalent(np.std, lambda x: x.std(ddof=1), x)
