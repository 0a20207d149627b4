"""Functions that numba or torch has compiled, judged against the reference of their source."""

import math
import statistics

import numba
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tensorlens as tl
from tests.cases.common import normal

pytestmark = pytest.mark.xdist_group("compiled")

DATA = np.random.default_rng(0).random(200)


@numba.njit
def variance(x):
    total = squares = 0.0
    for value in x:
        total += value
        squares += value * value
    return squares / len(x) - (total / len(x)) ** 2


def test_numbas_source_names_the_line_and_gives_the_reference():
    x = 1e8 + DATA
    audit = tl.audit(variance, x)
    assert (audit.verdict, audit.value) == ("unstable", variance(x))
    assert audit.culprit.source.startswith("return squares") and not audit.estimated
    assert audit.reference == pytest.approx(statistics.pvariance(x.tolist()), 1e-9)
    assert tl.audit(variance, DATA).verdict == "rounding"


def test_a_long_numba_loop_is_one_step(monkeypatch):
    monkeypatch.setattr("tensorlens.tracing.run.MOST_SOURCE_STEPS", 100)
    audit = tl.audit(variance, 1e8 + DATA)
    assert (audit.verdict, audit.culprit.cause) == ("unstable", "internal")
    assert (
        [step.op for step in audit.steps] == [step.op for step in audit.estimated] == ["variance"]
    )


def test_numba_is_not_blamed_for_what_only_python_loses():
    """Its total is a float64, where Python's takes the array's float32."""

    @numba.njit
    def excess(x, out):
        total = 0.0
        for value in x:
            total += value
        out[0] = total - 1e4 * len(x)

    x, out = (1e4 + DATA).astype("float32"), np.zeros(1)
    audit = tl.audit(excess, x, out)
    assert audit.ok and out[0] == math.fsum(x.tolist()) - 1e4 * len(x)
    assert len(excess.signatures) == 1


def test_an_integer_that_wraps_round_only_when_compiled_is_not_passed():
    @numba.njit
    def factorial(n):
        product = 1
        for k in range(1, n + 1):
            product *= k
        return product

    for n in (20, 21):
        audit = tl.audit(lambda n: 1 / factorial(n), n)
        assert audit.ok == (audit.value == pytest.approx(1 / math.factorial(n), 1e-15, 0))
    assert "an integer wraps round" in audit.summary


def test_another_order_of_adding_is_rounding():
    def total(weights):
        return weights.sum()

    weights = np.exp(-(np.linspace(-3, 3, 2000) ** 2)).astype("float32")
    runs = tl.compare_runs(total, numba.njit(total), weights)
    assert runs.verdict == "rounding" and runs.a.value != runs.b.value
    assert runs.b.reference == pytest.approx(math.fsum(weights.tolist()), 1e-13)


def test_a_numba_function_that_prints_runs_once(capsys):
    @numba.njit
    def loud(x):
        print("called")
        return x / 3

    assert tl.audit(loud, 1.0).verdict == "undecided"
    assert capsys.readouterr().out == "called\n"


def block(*more):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 16), nn.GELU(), *more, nn.LayerNorm(16), nn.Linear(16, 4))


def approximate(graph, _):
    for node in graph.graph.find_nodes(op="call_function", target=F.gelu):
        node.kwargs = {"approximate": "tanh"}
    graph.recompile()
    return graph


def off_by(factor):
    return lambda graph, _: lambda *args: [x * factor for x in graph(*args)]


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("backend", "verdict"),
    [
        ("eager", "identical"),
        (off_by(1 + 3e-7), "rounding"),
        (off_by(1 + 1e-4), "undecided"),
        (approximate, "different"),
    ],
)
def test_a_compiled_model_is_judged_by_its_eager_error(backend, verdict):
    model, x = block(), normal(5, 8)
    compiled = torch.compile(model, backend=backend)
    runs = tl.compare_runs(model, compiled, x)
    assert runs.verdict == verdict and torch.equal(runs.b.value, compiled(x))
    assert runs.b.verdict == ("rounding" if verdict == "identical" else verdict)
    torch.testing.assert_close(runs.b.reference, model.double()(x.double()), rtol=0, atol=1e-13)


def test_a_line_of_a_compiled_function_is_named():
    @torch.compile(backend="eager")
    def spread(x):
        mean = x.mean()
        return (x * x).mean() - mean * mean

    audit = tl.audit(spread, 1e4 + normal(100))
    assert audit.verdict == "unstable" and "mean * mean" in audit.culprit.source


def test_the_source_leaves_no_trace():
    model, calls, x = block(nn.BatchNorm1d(16)), [], normal(5, 8)

    @torch.compile(backend="eager")
    def step(x):
        calls.append(1)
        return model(x.mul_(2))

    given = x.clone()
    with torch.no_grad():
        audit = tl.audit(step, given)
    assert audit.ok and "model[2].running_mean" in " ".join(audit.outputs).replace(".2.", "[2].")
    assert calls == [1] and model[2].num_batches_tracked == 1 and torch.equal(given, 2 * x)


@pytest.mark.parametrize("reason", ["random", "print"])
def test_a_source_that_draws_or_prints_is_no_reference(reason, capsys):
    def loud(x):
        print("called")
        return x / 3

    compiled = torch.compile(loud if reason == "print" else block(nn.Dropout()), backend="eager")
    x = normal(5, 8)
    torch.manual_seed(1)
    audit = tl.audit(compiled, x)
    assert capsys.readouterr().out.count("called") == (reason == "print")
    torch.manual_seed(1)
    assert torch.equal(audit.value, compiled(x))
    assert audit.verdict == "undecided" and reason in audit.summary
