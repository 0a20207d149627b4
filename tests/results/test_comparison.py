"""What a comparison says and gives: references, containers, data, pictures and errors."""

import json
import math
import warnings
from decimal import Decimal

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot

import tensorlens as tl
from tensorlens.analysis.compare.elements import ElementPair
from tensorlens.results.comparison.numbers import side_by_side
from tests.zoo import HTML, ZOO

UNREADABLE = {"meta", "fake", "uninitialized_parameter", "storage_freed", "storage_shrunk"}


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, "float32")


def all_forms(result):
    json.dumps([result.to_dict(), result._view()], allow_nan=False)
    return result.summary + result._static_html()


@pytest.mark.parametrize("name", ZOO)
def test_every_awkward_array_equals_itself_and_can_be_told_from_another(name):
    a, b = ZOO[name](), ZOO[name]()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        result = tl.compare(a, b)
        expected = "undecided" if name.partition("/")[2] in UNREADABLE else "identical"
        assert result.verdict == expected
        assert all_forms(result)
        if expected == "identical" and result._found.a.size:
            other = tl.compare(a, np.broadcast_to(np.float32(7.5), result._found.a.shape))
            assert not other.ok
            assert all_forms(other)


def test_comparing_leaves_no_trace_on_a_tensor():
    a, b = torch.tensor(normal(9)), torch.tensor(normal(9, seed=1), requires_grad=True)
    tl.compare(a, b, reference=a)
    assert (a._version, b._version, b.grad) == (0, 0, None)
    assert np.array_equal(a.resize_(1000)[:9], normal(9))


def test_the_figures_are_those_of_the_call():
    a, b = normal(9), normal(9, seed=1)
    result, expected = tl.compare(a, b), all_forms(tl.compare(a, b))
    b[:] = a
    assert all_forms(result) == expected


def test_the_closer_side_is_named_with_both_errors(library):
    truth = np.array([1.0, 2.0, 4.0])
    a, b = (
        library.array(truth + np.array([0, 0, error]), "float32") for error in (2**-10, -(2**-20))
    )
    result = tl.compare(a, b, reference=truth)
    assert result.closer == "b"
    assert result.max_abs_errors == {"a": 2**-10, "b": 2**-20}
    assert result.correct_digits["b"] == pytest.approx(22 * math.log10(2))
    assert "b is closer: its largest error is 9.54e-07 against 0.000977" in result.summary
    assert tl.compare(b, a, reference=truth).closer == "a"
    assert tl.compare(a, a, reference=truth).closer == "tie"
    assert tl.compare(a, b).closer is None


def test_closer_is_exact_and_a_nan_is_never_closer():
    assert tl.compare([2**60 + 2], [2**60 - 1], reference=[2**60]).closer == "b"
    assert tl.compare([1.0], [-1.0], reference=[1e-300]).closer == "a"
    assert tl.compare([np.nan, 1.0], [9.0, 9.0], reference=[1.0, 1.0]).closer == "b"


def test_other_shapes_are_answered_and_never_broadcast():
    result = tl.compare(normal(4, 1), normal(4, seed=1))
    assert (result.verdict, result.mismatched, result.max_abs_diff) == ("different", None, None)
    assert "a has shape (4, 1) and b has (4,)" in result.summary
    assert "b.T has a's shape" in tl.compare(normal(3, 4), normal(4, 3, seed=1)).summary


def test_scalars_and_empty_arrays():
    result = tl.compare(np.float32(1), torch.tensor(1 + 2**-23))
    assert (result.verdict, result.worst_index, result.max_ulps) == ("rounding", (), 1)
    assert tl.compare([], torch.empty(0)).verdict == "identical"


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda: tl.compare("x", 1), TypeError, "cannot compare a: expected an array, not str"),
        (lambda: tl.compare(1, None), TypeError, "cannot compare b.*NoneType"),
        (lambda: tl.compare(len, len), TypeError, "compare_runs"),
        (lambda: tl.compare({"x": 1}, 1), TypeError, "a container with an array"),
        (lambda: tl.compare([1], [2], reference=[1, 2]), ValueError, r"reference has shape \(2,\)"),
        (lambda: tl.compare({"w": 1}, {"w": 2}, reference={"w": [1]}), ValueError, "at 'w'"),
        (lambda: bool(tl.compare(1, 1)), TypeError, r"\.ok"),
    ],
)
def test_bad_input_names_its_cause(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_data_holds_as_text_what_a_json_number_cannot():
    data = tl.compare(np.uint64([2**64 - 1]), np.uint64([2])).to_dict()
    assert data["max_abs_diff"] == str(2**64 - 3)
    assert (data["worst"][0]["a"], data["worst"][0]["b"]) == (str(2**64 - 1), 2)
    data = tl.compare(np.float32([np.nan, 0.1]), np.float32([1, 0.1])).to_dict()
    assert (data["schema"], data["max_abs_diff"], data["worst"][0]["a"]) == (1, "inf", "nan")
    assert sum(data["histogram"].values()) == 2


@given(st.floats(allow_nan=False, allow_infinity=False, width=32), st.integers(1, 9), st.booleans())
def test_values_side_by_side_differ_and_read_back(value, ulps, widen):
    a = np.array(value, "float32")
    b = np.array(value, "float64" if widen else "float32")
    for _ in range(ulps):
        b = np.array(np.nextafter(b, b.dtype.type(-1 if value > 0 else 1)))
    texts = side_by_side(ElementPair((), a, b))
    assert Decimal(texts[0]) != Decimal(texts[1])
    assert [x.dtype.type(text) for x, text in zip((a, b), texts, strict=True)] == [a, b]


def test_one_shortest_text_of_two_numbers_is_not_shown_twice():
    assert "a is 0.100000001 and b is 0.100000000" in tl.compare(np.float32(0.1), 0.1).summary


@pytest.fixture
def containers():
    w = normal(6, 6)
    a = {"same": w, "near": w, "net": [w, {"w": w}], "old": w, "name": "v1"}
    b = {"new": 1, "net": [w.T, {"w": w + 1}], "near": np.nextafter(w, 9), "same": w, "name": "v1"}
    return a, b


def test_containers_keep_their_order_and_are_summarised_worst_first(containers):
    result = tl.compare(*containers)
    assert [(path, item.verdict) for path, item in result.items.items()] == [
        ("same", "identical"),
        ("near", "rounding"),
        ("net.0", "rearranged"),
        ("net.1.w", "different"),
        ("old", "different"),
        ("new", "different"),
    ]
    assert (result.verdict, result.first_divergence, result.ok) == ("different", "net.0", False)
    assert result.mismatched == 36 + 30 + 36
    assert result.max_abs_diff == result.items[result.worst_path].max_abs_diff
    listed = [line.split(":")[0].strip() for line in result.summary.splitlines()[1:4]]
    assert listed == ["net.1.w", "net.0", "near"]
    assert "Keys that only a has: old.\nKeys that only b has: new." in result.summary
    assert result.to_dict()["only_in_b"] == ["new"]


def test_a_model_against_its_checkpoint_in_another_dtype():
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
    assert tl.compare(model, model.state_dict()).verdict == "identical"
    halved = {name: value.half() for name, value in model.state_dict().items()}
    result = tl.compare(model, halved, reference=model)
    assert (result.verdict, result.ok, result.first_divergence) == ("cast", True, None)
    assert result.closer == "a"


def test_what_is_not_an_array_in_a_container_is_not_passed_over():
    assert (
        tl.compare({"x": 1, "mode": "train"}, {"x": 1, "mode": "eval"}).first_divergence == "mode"
    )
    assert tl.compare({"grad": None}, {"grad": normal(3)}).verdict == "different"
    result = tl.compare({"f": len}, {"f": abs})
    assert (result.verdict, result.ok) == ("undecided", False)
    assert "Not compared, since they are not arrays: f." in result.summary


def test_user_text_stays_text():
    result = tl.compare({HTML: np.array([HTML])}, {HTML: np.array(["$x$"])})
    for part in (result, result.items[HTML]):
        assert "<b id" not in part._static_html()
        assert "&lt;b id" in part._static_html()


def test_a_view_saves_little_and_can_ask_for_the_rest():
    a = {f"layer.{i}.weight": np.float32([i + 0.5]) for i in range(300)} | {"big": normal(500, 500)}
    result = tl.compare(a, a | {"big": normal(500, 500, seed=1)})
    view = result._view()
    assert len(json.dumps(view)) < 50_000
    assert len(view["items"]) < len(result._answer("items", {})["items"]) == 301
    assert result._child(view["items"][0]["path"]) is result.items["big"]


@pytest.mark.parametrize("kind", ["dense", "sparse", "broadcast"])
def test_a_cell_gives_its_worst_element(kind):
    a, b = np.ones((2, 300, 300))
    b[4, 7], b[5, 8], b[100, 100] = 1.5, 1.25, 9
    if kind == "sparse":
        a, b = (scipy.sparse.coo_array(side) for side in (a, b))
        for side in (a, b):
            side.resize(38_400, 38_400)
    elif kind == "broadcast":
        a, b = (np.broadcast_to(side[4], (10**9, 300)) for side in (a, b))
    result = tl.compare(a, b, reference=a)
    expected = {"dense": [4, 7], "sparse": [100, 100], "broadcast": [0, 7]}[kind]
    cell = result._view()["heatmap"]["cell"]
    box = [[at - at % side, at - at % side + side] for at, side in zip(expected, cell, strict=True)]
    element = result._answer("cell", {"box": box})["element"]
    assert (element["index"], element["exact"][2]) == (expected, "1.0")
    box[1] = [end + 20 * cell[1] for end in box[1]]
    assert "equal" in result._answer("cell", {"box": box})["note"]


def test_the_plot_shows_one_wrong_element_in_a_million():
    a = normal(1000, 1000)
    b = a.copy()
    b[123, 456] += 1
    figure = tl.compare(a, b).plot()
    image = figure.axes[0].images[0]
    (row,), (column,) = np.nonzero(~image.get_array().mask)
    assert (row, column) == (123 // 8, 456 // 8)
    pyplot.close(figure)


def test_every_kind_of_comparison_draws_on_given_axes(containers):
    figure, axes = pyplot.subplots(1, 5)
    pairs = [containers, (1, 1), (1.0, 2.0), ([1.0, np.nan], [1.0, 2.0]), ([1], [1, 2])]
    for ax, pair in zip(axes, pairs, strict=True):
        result = tl.compare(*pair)
        assert result.plot(ax) is figure
        assert ax.get_title().lower().startswith(result.verdict)
    figure.canvas.draw()
    pyplot.close(figure)


def test_values_flushed_to_zero_are_not_said_to_agree():
    tiny = np.linspace(1e-10, 1e-9, 500, dtype="float32")
    summary = tl.compare(tiny, tiny.astype("float16")).summary
    assert "underflowed" in summary
    assert "agrees to" not in summary


def test_a_buffer_of_zeros_is_no_evidence_of_a_cast():
    assert tl.compare(np.linspace(0.1, 0.9, 500), np.zeros(500, int)).verdict == "different"


def test_keys_that_differ_by_a_wrappers_prefix_are_pointed_out():
    plain = {"fc.weight": np.ones(2), "fc.bias": np.ones(2)}
    wrapped = {f"module.{key}": value for key, value in plain.items()}
    assert "Some keys differ only by `module.` in front." in tl.compare(plain, wrapped).summary
    assert "in front" not in tl.compare({"x": np.ones(2)}, wrapped).summary
