import json

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import torch
from numpy.lib.stride_tricks import as_strided

import tensorlens as tl
from tests.cases import builders
from tests.cases.kinds import Alias


@pytest.mark.parametrize("build", list(builders(Alias).values()))
def test_views_and_copies_that_surprised_someone(build):
    case = build()
    assert tl.shares_memory(case.a, case.b) is case.shares
    assert tl.memory({"a": case.a, "b": case.b}).groups == ([["a", "b"]] if case.shares else [])


def test_sharing_is_exact_on_every_device(library):
    x, other = library.array(range(10)), library.array(range(10))
    pairs = [(x[::2], x[1::2]), (x[:6], x[5:]), (x, other)]
    assert [tl.shares_memory(a, b) for a, b in pairs] == [False, True, False]
    assert tl.memory({"x": x, "tail": x[5:], "other": other}).nbytes == 160


def test_each_buffer_is_counted_once_across_libraries():
    a = np.zeros(10)
    arrays = {"left": torch.from_numpy(a[:6]), "right": torch.from_numpy(a[5:]), "last": a[9:]}
    found = tl.memory(arrays | {"alone": torch.zeros(2)})
    assert (found.nbytes, found.groups) == (88, [["left", "right", "last"]])
    assert "right shares memory with left and last, which share none" in found.summary


@pytest.mark.parametrize(
    "cut",
    [
        lambda: np.zeros(10**6, "uint8")[:10],
        lambda: torch.zeros(10**6, dtype=torch.uint8)[:10].numpy(),
        lambda: as_strided(np.zeros(10**6, "uint8"), (10,)),
        lambda: np.frombuffer(memoryview(bytes(10**6))[5:15], "uint8"),
    ],
)
def test_a_small_view_that_keeps_a_large_buffer_alive_is_pointed_out(cut):
    found = tl.memory({"head": cut()})
    assert found.nbytes == 10**6
    assert "head keeps a buffer of 1 MB alive for 10 bytes" in found.summary


def test_a_small_view_beside_its_owner_is_no_waste():
    a = np.zeros(10**5)
    assert "alive" not in tl.memory({"a": a, "head": a[:2]}).summary


def test_an_array_that_overlaps_itself_is_unsafe_to_write():
    x = torch.zeros(6)
    views = {"expanded": x.expand(2, 6), "windows": x.unfold(0, 3, 1), "tiles": x.unfold(0, 3, 3)}
    assert tl.memory(views).to_dict()["overlap_themselves"] == ["expanded", "windows"]


def test_a_sparse_array_shares_through_its_parts():
    x = scipy.sparse.csr_array(np.eye(3))
    assert tl.shares_memory(x, x.data[1:]) and not tl.shares_memory(x, x.copy())


def test_a_problem_too_hard_to_settle_is_called_may_share():
    # The hard instance in numpy's documentation of shares_memory. These arrays are never read.
    x = np.zeros(192163377, "int8")
    a = as_strided(x, (1049, 1049, 1049), (36674, 61119, 85569))
    b = as_strided(x[64023025:], (1049, 1049, 1), (12223, 12224, 1))
    found = tl.memory({"a": a, "b": b})
    assert found.groups == [] and "a and b may share memory" in found.summary
    with pytest.warns(RuntimeWarning, match="may share"):
        assert tl.shares_memory(a, b)


def test_a_thousand_arrays_make_a_small_output():
    rows = np.zeros((1000, 4000))
    found = tl.memory({f"column {i}": rows[:200, i] for i in range(1000)})
    assert found.groups == []
    assert len(json.dumps(found._view()) + found._static_html() + found.summary) < 50_000


def test_the_plot_has_a_row_for_each_array():
    a = np.zeros(4)
    labels = tl.memory({"a": a, "b": a[::2]}).plot().axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == ["a", "b"]


@pytest.mark.parametrize(("bad", "name"), [(np.ones(2), "numpy.ndarray"), ({"a": "x"}, "str")])
def test_what_is_not_a_mapping_of_arrays_is_refused_by_its_type(bad, name):
    with pytest.raises(TypeError, match=name):
        tl.memory(bad)


def test_a_frame_shares_through_the_buffers_of_its_columns():
    x = np.arange(4.0)
    columns = {
        "x": x,
        "text": list("abab"),
        "kind": pd.Categorical(list("abab")),
        "n": pd.array([1, None, 3, 4]),
        "when": pd.date_range("2020", periods=4, tz="UTC"),
    }
    frame = pd.DataFrame(columns, copy=False)
    assert np.shares_memory(frame["x"].to_numpy(), x)
    assert tl.shares_memory(frame, x) and tl.shares_memory(frame, frame)
    for name in columns:
        assert tl.shares_memory(frame[name], frame[1:])
        assert not tl.shares_memory(frame[name][:1], frame[1:])
        assert not tl.shares_memory(frame[name], frame.copy())
    result = tl.memory({"frame": frame, "x": x, "copy": frame.copy()})
    assert result.groups == [["frame", "x"]]
    assert "hidden" not in result.summary and result.to_html()
    square = np.eye(3)
    assert tl.memory({"a": pd.DataFrame(square, copy=False), "b": square}).nbytes == square.nbytes


def test_there_is_no_answer_for_what_is_read_by_copying():
    x = np.arange(4.0)

    class Wrapper:
        def __init__(self, read):
            self.read = read

        def __array__(self, dtype=None, copy=None):
            return self.read()

    assert tl.shares_memory(Wrapper(lambda: x[1:]), x)
    for copied in (Wrapper(x.copy), [1.0, 2.0]):
        with pytest.raises(TypeError, match=r"what memory b shares: .* makes a copy"):
            tl.shares_memory(x, copied)
        result = tl.memory({"x": x, "other": copied})
        assert result.nbytes == x.nbytes
        assert "memory of other is hidden" in result.summary and "No two" not in result.summary
