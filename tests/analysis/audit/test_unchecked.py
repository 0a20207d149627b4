"""No false all-clear: what cannot be redone is listed, and what depends on it is undecided."""

import concurrent.futures
import statistics

import numpy as np
import pandas as pd
import pytest
import scipy.fft
import scipy.optimize
import scipy.special
import torch

import tensorlens as tl
from tensorlens.backends.numpy.engine import NumpyEngine
from tests.cases.common import normal

pytestmark = pytest.mark.filterwarnings("ignore")

X = normal(6, 6).numpy()


def _without_source(text):
    scope = {"np": np, "torch": torch}
    exec(text, scope)
    return scope["f"]


def _written_by_unknown_code(x):
    out = np.zeros_like(x)
    _without_source("def f(x, out): np.divide(x, 3, out=out)")(x, out)
    return out * 2


def _noting(least):
    return lambda t: print(end="") or (t - least) ** 2


class _InNumpy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.from_numpy(np.exp(x.numpy()))


@torch.library.custom_op("tensorlens_tests::cube", mutates_args=())
def _cube(x: torch.Tensor) -> torch.Tensor:
    return x**3


def _in_a_thread(x):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(lambda: np.exp(x)).result() * 2


HIDDEN = {
    "the standard library": lambda x: statistics.variance(x[0].tolist()) * 2,
    "a library's call with workers": lambda x: scipy.fft.dct(x, workers=2) * 2,
    "an object from one": lambda x: np.polynomial.Polynomial(x[0])(0.5) * 2,
    "an attribute of one": lambda x: scipy.optimize.minimize_scalar(_noting(x[0, 0])).x * 2,
    "a table's own language": lambda x: pd.DataFrame({"a": x[0]}).eval("a / 3").values * 2,
    "a table": lambda x: pd.DataFrame({"a": x[0]}).eval("b = a / 3"),
    "sparse torch": lambda x: torch.from_numpy(x).to_sparse() @ torch.from_numpy(x),
    "a masked array": lambda x: np.ma.masked_less(x, 0).mean() * 2,
    "a callback": lambda x: np.apply_along_axis(lambda row: row.var(), 0, x) * 2,
    "vectorize": lambda x: np.vectorize(lambda v: v / 3)(x) * 2,
    "a write by unknown code": _written_by_unknown_code,
    "a custom autograd function": lambda x: _InNumpy.apply(torch.from_numpy(x)) * 2,
    "a custom operator": lambda x: _cube(torch.from_numpy(x)) * 2,
    "bytes": lambda x: np.frombuffer((x / 3).tobytes(), "float32") * 2,
    "a float from a library": lambda x: x * scipy.optimize.fminbound(_noting(0.3), 0, 2),
    "a thread": _in_a_thread,
    "eval": lambda x: eval("x / 3") * 2,
    "no source": _without_source("def f(x): return x / 3"),
    "no source, through numpy": lambda x: _without_source(
        "def f(x): return torch.from_numpy(x.numpy() / 3) * 2"
    )(torch.from_numpy(x)),
    "bits": lambda x: ((x / 3).view("int32") + 1).view("float32"),
    "float64 without a rule": lambda x: scipy.special.dawsn(x.astype(float)),
    "longdouble": lambda x: x.astype(np.longdouble) / 3,
    "a twin that overflows, with no replay": lambda x: np.sinc(1 / (1 + np.exp(x * 1000))),
    "a shuffle": lambda x: np.random.default_rng(0).permutation(x / 3),
    "a residual of unknown code": lambda x: x @ (np.matrix(x).I.A @ x[0]) - x[0],
}


@pytest.mark.parametrize("name", HIDDEN)
def test_an_output_that_depends_on_unseen_arithmetic_is_undecided(name):
    audit = tl.audit(HIDDEN[name], X)
    assert audit.verdict == "undecided", audit.summary
    assert audit.unchecked and all(step.reason for step in audit.unchecked)
    assert (audit.culprit, audit.correct_digits, audit.ok) == (None, None, False)


def test_an_unchecked_step_that_reaches_no_output_is_listed_and_harmless():
    def work(x):
        scipy.fft.dct(x, workers=2)
        return x / 3

    audit = tl.audit(work, X)
    assert audit.verdict == "rounding"
    assert [step.op for step in audit.unchecked] == ["dct"]


def test_a_fault_is_still_found_after_an_unchecked_step():
    def variance(x):
        x = scipy.fft.dct(x, workers=2) + 1e4
        return (x * x).mean() - x.mean() ** 2

    assert tl.audit(variance, X).culprit.cause == "cancellation"


def test_torch_code_without_source_is_still_checked():
    variance = _without_source("def f(x): return ((x * x).mean() - x.mean() ** 2).item()")
    assert tl.audit(variance, torch.from_numpy(X + 1e4)).verdict == "unstable"
    assert tl.audit(variance, torch.from_numpy(X)).verdict == "rounding"


def test_data_from_a_file_or_a_table_is_an_input(tmp_path):
    np.save(tmp_path / "x.npy", X)
    assert tl.audit(lambda: np.load(tmp_path / "x.npy") / 3).verdict == "rounding"
    assert tl.audit(lambda table: table["a"].to_numpy() / 3, pd.DataFrame({"a": X[0]})).ok


def test_a_twin_that_runs_out_of_memory_does_not_stop_the_run(monkeypatch):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr(NumpyEngine, "redo", exhausted)
    monkeypatch.setattr(NumpyEngine, "on_floats", exhausted)
    audit = tl.audit(lambda x: np.cos(x), X)
    assert np.array_equal(audit.value, np.cos(X))
    assert (audit.verdict, audit.unchecked[0].reason) == ("undecided", "its twin ran out of memory")


@pytest.mark.parametrize("fn", [lambda x: None, lambda x: x, lambda x: "text", lambda x: len(x)])
def test_with_nothing_computed_the_verdict_is_undecided(fn):
    assert tl.audit(fn, X).verdict == "undecided"


@pytest.mark.parametrize("array", [np.asarray, torch.tensor])
def test_the_first_nan_is_traced_also_when_high_precision_has_it_too(array):
    def work(x):
        shifted = x - 2
        root = shifted**0.5
        return root * 3 + 1

    audit = tl.audit(work, array(np.array([1, 3], "float32")))
    assert audit.first_non_finite.source == "root = shifted**0.5"
    assert "high precision too" in audit.summary
    assert (audit.verdict, audit.culprit.source) == ("undefined", "root = shifted**0.5")
    assert "was in the data" in tl.audit(work, array(np.array([np.nan, 3], "float32"))).summary


def test_the_nan_of_a_fully_masked_row_is_traced_to_the_softmax():
    def attend(scores):
        masked = scores.masked_fill(scores < 9, -torch.inf)
        return masked.softmax(-1) * 2

    assert tl.audit(attend, normal(2, 3)).first_non_finite.op == "softmax"
