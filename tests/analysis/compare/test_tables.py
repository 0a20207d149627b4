"""DataFrames and Series, compared by label and column by column."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import tensorlens as tl


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    columns = {
        "shop": ["x", "y", None, "z", "x", "y"],
        "price": rng.random(6).astype("float32"),
        "id": 2**60 + np.arange(6),
        "weight": rng.random(6),
        "kind": pd.Categorical([2**60 + 1, 2, None, 2, 2, 2]),
        "count": pd.array([1, None, 3, 4, 5, 2**60 + 1]),
        "day": pd.to_datetime(["2020-01-01"] * 5 + [None]),
        "when": pd.date_range("2020", periods=6, tz="UTC"),
        "flag": pd.array([True, None, False, True, True, False]),
    }
    return pd.DataFrame(columns, index=list("pqrstu"))


def compared(a, b, **options):
    result = tl.compare(a, b, **options)
    data = result.to_dict()
    assert json.loads(json.dumps(data, allow_nan=False)) == data
    assert result.to_html() and result._static_html() and result.plot()
    assert pickle.loads(pickle.dumps(result)).summary == result.summary
    return result


def test_the_order_of_rows_and_columns_is_mentioned_and_no_difference(frame):
    before = frame.copy()
    result = compared(frame, frame.iloc[::-1, ::-1])
    assert (result.verdict, result.mismatched, result.max_abs_diff) == ("identical", 0, 0)
    assert "rows and columns in another order" in result.summary
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    "column, value",
    [
        ("shop", "w"),
        ("shop", None),
        ("id", 2**60),
        ("kind", 2**60 + 1),
        ("count", None),
        ("day", pd.Timestamp("2021")),
        ("when", pd.Timestamp("2021", tz="UTC")),
        ("flag", False),
    ],
)
def test_one_changed_cell_is_found_in_any_dtype(frame, column, value):
    other = frame.copy()
    other.loc["s", column] = value
    result = compared(frame, other.iloc[::-1])
    assert (result.verdict, result.mismatched, result.first_divergence) == ("different", 1, column)
    assert result.worst_index == (3, list(frame).index(column))
    assert "row labelled s" in result.summary
    assert result.to_dict()["worst"][0]["index"] == list(result.worst_index)


def test_one_ulp_beside_text_is_rounding_also_within_a_container(frame):
    price = frame.price.to_numpy()
    other = frame.assign(price=np.nextafter(price, price + np.resize(np.float32([1, -1]), 6)))
    gaps = np.abs(price - other.price.to_numpy())
    for result in (compared(frame, other), compared([frame], [other]).items["0"]):
        assert (result.verdict, result.mismatched, result.max_ulps) == ("rounding", 6, 1)
        assert (result.max_abs_diff, result.worst_index) == (gaps.max(), (gaps.argmax(), 1))


@pytest.mark.parametrize(
    "values", [([1.5, 2.5], [3.5, 4.5]), ([1, 2], [3, 4]), (["p", "q"], ["r", "s"])]
)
def test_swapped_column_names_are_named(values):
    frame = pd.DataFrame({"x": values[0], "y": values[1], "z": [0, 0]})
    result = compared(frame, frame.rename(columns={"x": "y", "y": "x"}))
    assert result.verdict == "rearranged"
    assert "swapped: the values of a's `x` are in b's `y`" in result.summary.splitlines()[0]
    assert compared(frame, frame.assign(x=frame.y)).verdict == "different"


def test_rows_and_columns_that_one_side_lacks(frame):
    other = frame.drop(index="q", columns="id").assign(extra=1)
    other.loc["t", "weight"] += 1
    result = compared(frame, other)
    assert (result.verdict, result.mismatched, result.worst_index) == ("different", 1, (4, 3))
    assert result.summary.startswith("Different. Only a has 1 row, labelled q.")
    assert (result.to_dict()["only_in_a"], result.to_dict()["only_in_b"]) == (["id"], ["extra"])
    result = compared(frame, frame.reset_index(drop=True))
    assert result.verdict == "different" and "By position the values agree" in result.summary
    renamed = frame.rename(columns={"price": "cost"})
    assert 'match="values"' in compared(frame, renamed).summary
    assert compared(frame, renamed, match="values").verdict == "identical"


def test_repeated_labels_pair_in_their_order():
    frame = pd.DataFrame(np.arange(8.0).reshape(4, 2), index=[7, 7, 8, 7], columns=["x", "x"])
    result = compared(frame, frame.iloc[[2, 0, 1, 3]])
    assert (result.verdict, list(result.items)) == ("identical", ["x", "x (2)"])
    assert not compared(frame, frame.iloc[[1, 0, 2, 3]]).ok
    assert "Only a has 1 row, labelled 7" in compared(frame, frame.iloc[:3]).summary


def test_labels_of_several_levels_and_of_other_dtypes():
    index = pd.MultiIndex.from_product([["x", None], [1, 2]], names=["k", "n"])
    frame = pd.DataFrame(np.arange(16.0).reshape(4, 4), index=index, columns=index)
    assert compared(frame, frame.swaplevel().iloc[::-1, ::-1]).verdict == "identical"
    assert not compared(frame, frame.droplevel(0)).ok
    ids = pd.Series([1.0, 2.0], index=[2**60, 2**60 + 1])
    assert not compared(ids, ids.set_axis([2.0**60] * 2)).ok
    assert not compared(pd.DataFrame({1: [0.5]}), pd.DataFrame({"1": [0.5]})).ok
    for empty in (pd.DataFrame(), frame[:0], frame[[]], ids[:0]):
        assert compared(empty, empty.copy()).verdict == "identical"


def test_rows_pair_as_a_merge_on_label_and_occurrence_does():
    rng = np.random.default_rng(0)
    for _ in range(40):
        sides = [
            pd.Series(rng.integers(0, 3, n), rng.integers(0, 6, n)) for n in rng.integers(1, 12, 2)
        ]
        a, b = (
            {(k, list(s.index[:i]).count(k)): v for i, (k, v) in enumerate(s.items())}
            for s in sides
        )
        result = tl.compare(*sides)
        assert result.mismatched == sum(a[key] != b[key] for key in a.keys() & b.keys())
        assert result.ok == (a == b)


def test_a_series_is_one_array_in_the_order_of_a(frame):
    other = frame.weight.copy()
    other["q"] += 1
    result = compared(frame.weight, other[::-1])
    assert (result.mismatched, result.worst_index, dict(result.items)) == (1, (1,), {})
    assert compared(frame.weight, frame.weight.to_numpy()).verdict == "identical"


def test_a_missing_value_is_missing_in_any_dtype():
    series = pd.Series([1.0, None, 3.0])
    for dtype in ("Float64", "Int64", "category", object):
        assert compared(series, series.astype(dtype)).verdict == "identical"


def test_the_reference_is_lined_up_too(frame):
    a, b = (frame.assign(weight=frame.weight + error) for error in (1e-3, 1e-2))
    assert compared(a, b, reference=frame.iloc[::-1, ::-1]).closer == "a"
    result = compared({"t": b}, {"t": a}, reference={"t": frame[::-1]})
    assert (result.closer, result.max_abs_errors["b"]) == ("b", pytest.approx(1e-3))
    numbers = ["price", "weight"]
    assert compared(a[numbers], b[numbers][::-1], reference=frame[numbers].to_numpy()).closer == "a"
    with pytest.raises(ValueError, match="no row labelled p"):
        tl.compare(a, b, reference=frame[1:])


def test_components_with_the_other_sign():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 3)), columns=list("xyz"))
    result = compared(frame, frame * [1, -1, 1])
    assert (result.verdict, result.first_divergence) == ("rearranged", "y")
    assert "other sign" in result.summary
    assert compared(frame, -frame).verdict == "different"
