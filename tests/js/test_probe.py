"""The front end's digits against Python's, and its slices against Python's own."""

import base64
import itertools
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from tensorlens.arrays import adapt
from tensorlens.core.text import NOTATIONS, text
from tensorlens.results.window import format_of
from tests.patterns import NARROW, patterns


def encoded(values):
    data = base64.b64encode(values.tobytes()).decode()
    return {"bytes": data, "format": format_of(adapt(values).info)}


SAMPLES = {
    **{name: lambda name=name: patterns(name) for name in NARROW},
    "float32": lambda: np.append(patterns("float32", 3000), np.float32(7.038531e-26)),
    "float64": lambda: patterns("float64", 1000),
    "longdouble": lambda: patterns("longdouble", 30),
    "complex64": lambda: patterns("float32", 101).view("complex64"),
    "int64": lambda: patterns("float64", 50).view("int64"),
    "uint64": lambda: patterns("float64", 50).view("uint64"),
    "int4": lambda: np.arange(-8, 8).astype(ml_dtypes.int4),
    "bool": lambda: np.array([True, False]),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_the_browser_writes_what_python_writes(probe, name):
    values = SAMPLES[name]()
    expected = [[text(x, notation) for notation in NOTATIONS] for x in values]
    assert probe("texts", **encoded(values)) == expected


@pytest.mark.parametrize("name", [name for name in NARROW if "16" not in name])
def test_neighbours_in_a_small_format_are_adjacent_in_its_sorted_values(probe, name):
    values = patterns(name)
    wide = values.astype("float64").tolist()
    order = sorted({x for x in wide if x == x})
    for x, found in zip(wide, probe("neighbours", **encoded(values)), strict=True):
        at = order.index(x) if x == x else -5
        expected = [order[i] if 0 <= i < len(order) else None for i in (at - 1, at + 1)]
        assert [one and float(one[0]) for one in found] == expected


@pytest.mark.parametrize("name", ["float16", "float32", "float64", "longdouble"])
def test_neighbours_and_gaps_agree_with_nextafter(probe, name):
    with np.errstate(all="ignore"):
        values = patterns(name, 12)
        values = values[np.abs(values) < np.finfo(name).max]
        for x, found in zip(values, probe("neighbours", **encoded(values)), strict=True):
            for (written, gap), end in zip(found, (-np.inf, np.inf), strict=True):
                there = Fraction(*np.nextafter(x, x.dtype.type(end)).as_integer_ratio())
                assert Fraction(Decimal(written)) == there
                assert Fraction(2) ** gap == abs(there - Fraction(*x.as_integer_ratio()))


def test_a_typed_slice_selects_what_python_selects(probe):
    bounds = ["", "0", "2", "-2", "9", "-9"]
    texts = [":".join(parts) for parts in itertools.product(bounds, bounds, ["", "2", "-1", "-3"])]
    for typed, found in zip(texts, probe("slices", texts=texts, shape=[6]), strict=True):
        expected = list(eval(f"range(6)[{typed}]"))
        if not expected:
            assert "selects nothing" in found
            continue
        ((start, count, step),) = found["ranges"]
        assert list(range(start, start + count * step, step)) == expected
        assert list(eval(f"range(6)[{found['spelled']}]")) == expected


def test_the_other_spellings_of_a_slice(probe):
    texts = ["x[..., -1]", "1", "1, 2, 3, 4", "a, 1", "::0"]
    found = probe("slices", texts=texts, shape=[2, 3, 4])
    assert [one["spelled"] for one in found[:2]] == [":, :, 3", "1, :, :"]
    assert ["too many" in found[2], '"a"' in found[3], "zero" in found[4]] == [True] * 3
