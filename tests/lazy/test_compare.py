"""Comparing dask arrays gives what comparing their values in memory gives, in few passes."""

import threading

import dask
import dask.array as da
import ml_dtypes
import numpy as np
import pytest
import torch

import tensorlens as tl
from tensorlens.backends.dask import arrays
from tests.lazy.counting import Counted, findings, normal, nudged

X = normal((90, 70))
SQUARE = normal((64, 64))
WHOLE = np.random.default_rng(2).integers(-(2**40), 2**40, X.shape)


def changed(x, index, value):
    x = x.copy()
    x[index] = value
    return x


SPARSE = changed(np.zeros_like(X), (slice(1, None, 11), slice(2, None, 13)), X[:9, :6])

PAIRS = {
    "identical": (X, X.copy()),
    "signed zero": (changed(X, (5, 5), 0.0), changed(X, (5, 5), -0.0)),
    "rounding": (X, nudged(X)),
    "one wrong value": (X, changed(X, (61, 33), 7)),
    "nan": (X, changed(X, (89, 69), np.nan)),
    "bfloat16": (X, X.astype(ml_dtypes.bfloat16)),
    "round trip": (X, X.astype("float16").astype("float32")),
    "printout": (X.astype(float), X.astype(float).round(3)),
    "factor": (X, X * np.float32(1.5)),
    "complex": (X + 1j * X[::-1], X - 1j * X[::-1]),
    "transposed": (SQUARE, SQUARE.T.copy()),
    "transposed, with rounding": (X, nudged(X.T)),
    "reshaped": (X, X.reshape(70, 90)),
    "rolled": (X, np.roll(X, 1, 0)),
    "flipped": (X, X[:, ::-1]),
    "shuffled": (X, np.random.default_rng(3).permutation(X.ravel()).reshape(X.shape)),
    "other shape": (X, X[1:]),
    "integers": (WHOLE, changed(WHOLE, (3, 60), 5)),
    "one huge integer": (changed(WHOLE, (80, 1), 2**62), changed(WHOLE, (80, 1), 2**62 + 1)),
    "wrapped": (WHOLE, WHOLE.astype("int16")),
    "booleans": (X > 0, X > 0.01),
    "nearly all zero": (SPARSE, SPARSE * (1 + normal(X.shape, seed=5) / 100)),
    "masked": (np.ma.masked_greater(X, 2), np.ma.masked_greater(nudged(X), 2.1)),
    "strings": (X.astype("U4"), changed(X, (44, 9), 3).astype("U4")),
    "objects": (WHOLE.astype(object) << 40, changed(WHOLE, (7, 7), 0).astype(object) << 40),
    "longdouble": (X.astype(np.longdouble), nudged(X.astype(np.longdouble))),
    "0-d": (np.array(1.5), np.array(1.25)),
    "empty": (X[:0], X[:0]),
}


@pytest.mark.parametrize("name", PAIRS)
def test_any_chunkings_give_the_answer_in_memory(name):
    a, b = PAIRS[name]
    expected = findings(tl.compare(a, b))
    x, y = Counted(a, 32).x, Counted(b, (25, 50)[: b.ndim]).x
    assert findings(tl.compare(x, y)) == expected
    assert findings(tl.compare(x, b)) == expected
    assert findings(tl.compare(a, y)) == expected


def test_the_other_side_may_be_a_tensor_or_a_memmap(tmp_path):
    np.save(tmp_path / "b.npy", b := nudged(X))
    expected = findings(tl.compare(X, b))
    for other in (torch.from_numpy(b), np.load(tmp_path / "b.npy", mmap_mode="r")):
        assert findings(tl.compare(Counted(X, 32).x, other)) == expected


def test_a_side_that_must_be_copied_goes_in_rounds(monkeypatch):
    monkeypatch.setattr(arrays, "ROUND_BYTES", 6000)
    a, b = Counted(X, 32), nudged(X).astype(">f4")
    assert findings(tl.compare(a.x, b)) == findings(tl.compare(X, b))
    assert a.passes == 2


def test_chunks_without_elements_are_passed_over():
    x = Counted(X, ((0, 40, 0, 50, 0), (70, 0))).x
    assert findings(tl.compare(x, nudged(X))) == findings(tl.compare(X, nudged(X)))


def test_the_reference_may_be_lazy():
    truth = normal(X.shape, "float64")
    lazy = tl.compare(Counted(X, 32).x, nudged(X), reference=Counted(truth, 40).x)
    assert findings(lazy) == findings(tl.compare(X, nudged(X), reference=truth))
    assert lazy.closer == "a"


@pytest.mark.parametrize(
    ("name", "passes"),
    [
        ("identical", 1),
        ("rounding", 2),
        ("bfloat16", 2),
        ("round trip", 3),
        ("integers", 4),
        ("transposed", 4),
    ],
)
def test_each_chunk_is_computed_a_few_times(name, passes):
    a, b = (Counted(x, size) for x, size in zip(PAIRS[name], (32, 25), strict=True))
    result = tl.compare(a.x, b.x)
    result.to_dict(), result._view(), result._static_html()
    assert max(a.passes, b.passes) <= passes


def test_a_cell_of_the_heatmap_computes_only_its_chunk():
    a, b = (Counted(x, 32) for x in PAIRS["integers"])
    result = tl.compare(a.x, b.x)
    a.counts.clear()
    assert result._answer_cell([[3, 4], [60, 61]])["element"]["values"][1] == "5"
    assert a.counts == {(0, 1): 1}


def test_the_configured_scheduler_runs_each_pass_as_one_graph():
    graphs = []

    def scheduler(graph, keys, **options):
        graphs.append(graph)
        return dask.get(graph, keys, **options)

    a = Counted(X, 10)
    with dask.config.set(scheduler=scheduler):
        assert tl.compare(a.x, da.from_array(nudged(X), 16)).verdict == "rounding"
    assert len(graphs) == 2
    assert a.threads == {threading.get_ident()}


@pytest.mark.parametrize("values", [X, X[:40, :40]])
def test_a_graph_that_changes_between_passes_gets_no_verdict(values):
    def drifting(chunk, cell, count):
        return chunk + (cell == (1, 1) and count == 1)

    result = tl.compare(values, Counted(values, 32, drifting).x)
    assert result.verdict == "undecided"
    assert "b is not the same each time. Its chunk (1, 1) gave other values" in result.summary
    assert result.mismatched is None


def test_unknown_chunk_sizes_are_stated_and_not_found_out():
    a = Counted(X.ravel(), 500)
    result = tl.compare(a.x[a.x > 0], X[X > 0])
    assert result.verdict == "undecided"
    assert "compute_chunk_sizes" in result.summary
    assert not a.counts


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda chunk: chunk.astype("float64"), "is float64, where its metadata says float32"),
        (lambda chunk: chunk[:1], r"has the shape \(1, 32\), where its metadata says \(32, 32\)"),
        (lambda chunk: np.ma.masked_greater(chunk, 0), "has masked values"),
    ],
)
def test_a_chunk_that_belies_the_metadata_is_an_error(change, message):
    x = Counted(X, 32, lambda chunk, cell, _: change(chunk) if cell == (1, 0) else chunk).x
    for look in (lambda: tl.compare(x, X), lambda: tl.inspect(x).text((40, 0))):
        with pytest.raises(ValueError, match=rf"chunk \(1, 0\) of the dask array {message}"):
            look()


def test_the_error_of_a_task_reaches_the_caller():
    def failing(*_):
        raise OSError("the disk is gone")

    with pytest.raises(OSError, match="the disk is gone"):
        tl.compare(Counted(X, 32, failing).x, X)


def test_a_page_of_a_comparison_computes_each_chunk_once():
    a, b = Counted(X, 32), Counted(nudged(X), 25)
    result = tl.compare(a.x, b.x)
    a.counts.clear(), b.counts.clear()
    assert '"canOpen":true' in result.to_html()
    assert a.passes == b.passes == 1
