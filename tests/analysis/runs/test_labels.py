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


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (np.array(["cat", "dog"]), np.array(["cat", "cow"])),
        (np.array(["2020-01-01"], "M8[D]"), np.array(["2020-01-02"], "M8[D]")),
        (np.ma.masked_less([1.0, 2.0], 2), np.ma.masked_less([1.0, 2.0], 0)),
        (["cat"], ["cat", "dog"]),
        ({1, 2}, {1, 3}),
    ],
)
def test_what_is_not_a_number_counts_too(a, b):
    x = np.ones(2)
    assert tl.compare_runs(lambda x: (x * 2, a), lambda x: (x * 2, b), x).verdict == "different"
    assert tl.compare_runs(lambda x: (x * 2, a), lambda x: (x * 2, a), x).verdict == "identical"


def test_records_of_floats_are_not_held_to_equality():
    a, b = (np.array([(value,)], "f8,") for value in (0.1 * 3, 0.3))
    runs = tl.compare_runs(lambda x: (x * 2, a), lambda x: (x * 2, b), np.ones(2))
    assert runs.ok
    assert "Not compared" in runs.summary


def test_whole_numbers_as_keys_are_not_positions():
    runs = tl.compare_runs(lambda x: {1: x * 2}, lambda x: {2: x * 2}, np.ones(2))
    assert runs.verdict == "different"


def test_an_object_that_is_not_compared_is_named():
    class Box:
        pass

    def f(x):
        return {"y": x * 2, "box": Box()}

    assert "plain values: `box`" in tl.compare_runs(f, f, np.ones(2)).summary
