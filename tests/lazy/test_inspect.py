"""Inspecting a dask array computes only what is asked for, and gives the in-memory answer."""

import threading
from dataclasses import replace

import dask
import dask.array as da
import ml_dtypes
import numpy as np
import pytest

import tensorlens as tl
from tensorlens.core.work import finish
from tensorlens.hosts.panel.listing import array_facts
from tensorlens.results.saving import EmbeddedArrays
from tests.lazy.counting import Counted, normal

X = normal((6, 90, 70))
X[2, 40, 3] = X[5, 1, 60] = np.nan
X[4, 80, 69] = np.inf
CHUNKS = (4, 40, 33)

ARRAYS = {
    "float32": X,
    "bfloat16": X.astype(ml_dtypes.bfloat16),
    "int64": np.random.default_rng(0).integers(-(2**62), 2**62, X.shape),
    "bool": X > 1,
    "complex": normal(X.shape) + 1j * normal(X.shape, seed=1),
    "masked": np.ma.masked_less(X, -1),
    "constant": np.full(X.shape, 3, "uint8"),
}
EVERYTHING = [[0, length, 1] for length in X.shape]
QUESTIONS = [
    ("window", {"ranges": [[1, 3, 2], [35, 10, 3], [30, 7, 1]]}),
    ("histogram", {"by_exponent": False}),
    ("histogram", {"by_exponent": True}),
    ("fit", {}),
    ("locate", {"what": "nan"}),
    ("locate", {"what": "nan", "after": [2, 40, 3]}),
    ("locate", {"what": "nan", "after": [5, 1, 60]}),
    ("locate", {"what": "max"}),
    ("heatmap", {"ranges": EVERYTHING, "axes": [1, 2], "size": [13, 9], "log": False}),
    ("heatmap", {"ranges": EVERYTHING, "axes": [2, 0], "size": [70, 4], "log": False}),
    (
        "heatmap",
        {"ranges": [[5, 1, 1], [88, 40, -2], [3, 20, 3]], "axes": [1, 2], "size": [6, 7]}
        | {"log": False},
    ),
]


def ask(x, method, params):
    answer = tl.inspect(x)._answer(method, params)
    return answer if isinstance(answer, dict) else finish(answer)


@pytest.mark.parametrize("name", ARRAYS)
def test_every_answer_is_the_one_in_memory_within_two_passes(name):
    values = ARRAYS[name]
    for method, params in QUESTIONS:
        lazy = Counted(values, CHUNKS)
        assert ask(lazy.x, method, params) == ask(values, method, params), (method, params)
        assert lazy.passes <= 2


@pytest.mark.parametrize("name", ARRAYS)
def test_statistics_take_one_pass(name):
    lazy = Counted(ARRAYS[name], CHUNKS)
    found, expected = tl.inspect(lazy.x).stats, tl.inspect(ARRAYS[name]).stats
    assert replace(found, std=expected.std) == expected
    assert found.std == pytest.approx(expected.std, rel=1e-14)
    assert list(lazy.counts.values()) == [1] * lazy.x.npartitions


def test_chunks_that_are_broadcasts_count_in_full():
    x = da.full((50, 60), 2.5, chunks=(16, 25))
    params = {"ranges": [[0, 50, 1], [0, 60, 1]], "axes": [0, 1], "size": [7, 7], "log": False}
    assert tl.inspect(x).stats.count == 3000
    assert ask(x, "heatmap", params) == ask(np.full((50, 60), 2.5), "heatmap", params)


def test_describing_computes_nothing():
    lazy = Counted(X, CHUNKS)
    result = tl.inspect(lazy.x)
    labels = [badge.label for badge in result.badges]
    assert {"lazy", "chunks (4, 40, 33) × 18"} <= set(labels)  # noqa: RUF001
    assert (result.library, result.shape, result.strides) == ("dask", X.shape, None)
    assert result.to_dict()["stats"] is None
    result._answer_revision()
    array_facts(result._now().info)
    str(tl.memory({"x": lazy.x, "y": X})), str(tl.lineage(lazy.x))
    tl.inspect({"x": lazy.x})._repr_mimebundle_()
    assert not tl.shares_memory(lazy.x, X)
    assert not lazy.counts


def test_a_display_computes_its_first_window_once(shell):
    lazy = shell.user_ns["lazy"] = Counted(X, CHUNKS)
    shell.run("x = lazy.x")
    assert not lazy.counts
    shell.run("%tensorlens x")
    shell.run("%tensorlens")
    assert lazy.counts == {(0, 0, 0): 1}


def test_a_window_computes_only_the_chunks_that_it_touches():
    lazy = Counted(X, (1, 10, 10))
    ask(lazy.x, "window", {"ranges": [[3, 1, 1], [5, 2, 40], [8, 4, 1]]})
    assert lazy.counts == {(3, row, column): 1 for row in (0, 4) for column in (0, 1)}


def test_a_trillion_values_open_at_once():
    x = da.ones((10**6, 10**6), chunks=1000) * 3
    assert tl.inspect(x).text((-1, -1)) == "3.0"


def test_an_assignment_changes_the_revision():
    x = da.zeros(10, chunks=5)
    result = tl.inspect(x)
    before = result._answer_revision()
    x[3] = 7
    assert result._answer_revision() != before
    assert result.text(3) == "7.0"


@pytest.mark.parametrize(
    "values",
    [np.array(2.5), np.zeros((0, 3)), np.array([{}, "a", 2**80], object), np.ma.masked_all(())],
    ids=["0-d", "empty", "objects", "masked 0-d"],
)
def test_odd_arrays_show_what_they_do_in_memory(values):
    result, expected = tl.inspect(Counted(values, 2).x), tl.inspect(values)
    assert result.stats == expected.stats
    assert result._view()["empty"] == expected._view()["empty"]
    for index in np.ndindex(values.shape):
        assert result.text(index) == expected.text(index)
    assert "dask" in result.to_html()


def test_unknown_chunk_sizes_are_stated_and_not_found_out():
    lazy = Counted(X[0], 40)
    result = tl.inspect(lazy.x[lazy.x[:, 0] > 0])
    assert "(?, 70)" in result.summary
    assert "compute_chunk_sizes" in result.to_html()
    assert result.to_dict()["shape"] == [None, 70]
    assert not lazy.counts


def test_a_graph_that_changes_between_passes_gets_no_histogram():
    x = Counted(X, CHUNKS, lambda chunk, _, count: chunk * count).x
    with pytest.raises(ValueError, match="gave other values when it was computed again"):
        ask(x, "histogram", {"by_exponent": False})


@pytest.mark.parametrize(("budget", "passes"), [(10**7, 1), (0, 2)])
def test_a_page_keeps_what_it_does_in_memory_in_few_passes(budget, passes):
    lazy = Counted(X, (1, 40, 33))
    embedded = EmbeddedArrays(budget), EmbeddedArrays(budget)
    found, expected = tl.inspect(lazy.x)._save(embedded[0]), tl.inspect(X)._save(embedded[1])
    for answer in expected.answers:  # to find a second NaN would take one more pass
        if answer["method"] == "places":
            del answer["value"]["places"][1:], expected.view["more"][-1]
    assert found.answers == expected.answers
    assert embedded[0].arrays == embedded[1].arrays
    for key in ("stats", "more", "window", "leftOut"):
        assert found.view.get(key) == expected.view.get(key)
    # The first window and those around the extremes take their few chunks once more.
    assert sorted(lazy.counts.values())[len(lazy.counts) // 2] == passes
    assert lazy.passes <= passes + 2 * (not budget)


def test_long_work_reports_progress_and_stops():
    gate = threading.Semaphore(5)

    def waiting(chunk, *_):
        gate.acquire()
        return chunk

    lazy = Counted(normal(2000), 10, waiting)
    before = set(threading.enumerate())
    with dask.config.set(scheduler="synchronous"):
        work = tl.inspect(lazy.x)._answer("stats", {})
        while not (done := next(work)):
            pass
    assert done < 6 / 200
    work.close()
    gate.release(200)
    for thread in set(threading.enumerate()) - before:
        thread.join()
    assert len(lazy.counts) <= 6


def test_an_audit_neither_clears_nor_loads_a_dask_array():
    lazy = Counted(normal(1000), 100)
    audit = tl.audit(lambda x: (x + 1e8) - 1e8, lazy.x)
    assert audit.verdict == "undecided"
    assert not lazy.counts


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: ((x + 1e8) - 1e8).compute(),
        lambda x: np.asarray((x + 1e8) - 1e8) * 2,
        lambda x: float(np.sum((x + 1e8) - 1e8)),
        lambda x: ((da.from_array(normal(9)) + 1e8) - 1e8).compute(scheduler="synchronous"),
    ],
)
def test_an_audit_does_not_clear_what_dask_computed(fn):
    assert not tl.audit(fn, da.from_array(normal(1000), 100)).ok


@pytest.mark.parametrize("other", [lambda x: x + 2, lambda _: normal(1000) + 1])
def test_two_runs_get_no_verdict_on_results_that_were_not_computed(other):
    lazy = Counted(normal(1000), 100)
    result = tl.compare_runs(lambda: lazy.x + 1, lambda: other(lazy.x))
    assert result.verdict == "undecided"
    assert "were not read" in result.to_html()
    assert result.to_dict()["gap"] is None
    assert not lazy.counts
    assert tl.compare(result.a.value, result.b.value).mismatched in (0, 1000)
