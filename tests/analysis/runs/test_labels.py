"""Results that are not plain arrays: tables, lists and strings."""

import numpy as np
import pandas as pd
import pytest

import tensorlens as tl
from tests.cases.common import normal


def table(x, names="abc", **others):
    return pd.DataFrame(x * 2, columns=list(names)).assign(**others)


@pytest.mark.parametrize(
    ("f", "g", "verdict"),
    [
        (table, lambda x: table(x, "bac"), "different"),
        (table, lambda x: table(x, "abz"), "different"),
        (table, lambda x: table(x).set_axis(range(1, 6)), "different"),
        (table, lambda x: table(x)[["c", "a", "b"]].sort_values("a"), "identical"),
        (lambda x: table(x).a, lambda x: table(x).a[::-1], "identical"),
        (lambda x: table(x, k="u"), lambda x: table(x, k="u"), "identical"),
        (lambda x: table(x, k="u", n=1), lambda x: table(x, k="v", n=1), "different"),
    ],
)
def test_tables_go_by_label(f, g, verdict):
    x = normal(5, 3).numpy()
    assert f(x).equals(g(x).reindex_like(f(x))) == (verdict == "identical")
    assert tl.compare_runs(f, g, x).verdict == verdict


def test_a_table_of_one_dtype_pairs_with_one_of_two():
    runs = tl.compare_runs(table, lambda x: table(x).astype({"a": "f4"}), np.array([[1, 2, 3]]) / 7)
    assert runs.verdict in ("rounding", "cast")
    assert runs.gap < 2**-24


def test_strings_must_be_equal():
    runs = tl.compare_runs(lambda x: (x * 2, "cat"), lambda x: (x * 2, "dog"), normal(3))
    assert runs.verdict == "different"
    assert "a has 'cat' and b has 'dog'" in runs.summary


@pytest.mark.parametrize("as_list", [np.ndarray.tolist, list])
def test_a_list_pairs_with_an_array(as_list):
    x = normal(2, 3).numpy()
    assert tl.compare_runs(lambda x: as_list(x * 2), lambda x: x * 2, x).verdict == "identical"
    assert tl.compare_runs(lambda x: x * 3, lambda x: as_list(x * 2), x).gap == pytest.approx(
        abs(x).max()
    )
