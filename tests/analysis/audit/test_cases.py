"""Every audit case gets its verdict, its line and its reference, and its run is left as it was."""

import json

import numpy as np
import pytest
import torch

import tensorlens as tl
from tests.cases import builders, formulas, models
from tests.cases.kinds import Function

pytestmark = pytest.mark.filterwarnings("ignore")

CASES = builders(Function)


def as_complex(x):
    return np.asarray(x.detach().to(torch.complex128) if torch.is_tensor(x) else x, complex)


def bits(x):
    if isinstance(x, list | tuple):
        return [bits(each) for each in x]
    if torch.is_tensor(x):
        return x.dtype, repr(x.tolist())
    return None if x is None else (type(x), np.asarray(x).dtype, np.asarray(x).tobytes())


def check(build):
    case = build()
    audit = tl.audit(case.fn, *case.args)
    assert audit.verdict in case.verdict.split(), audit.summary
    plain = build()
    assert bits(audit.value) == bits(plain.fn(*plain.args))
    if case.truth is not None:
        truth = as_complex(case.truth)
        # A float64 twin of badly cancelling float32 code is itself only good to a few digits.
        closeness = 1e-5 if case.culprit else 1e-10
        np.testing.assert_allclose(
            as_complex(audit.reference), truth, closeness, 1e-12 * abs(truth).max()
        )
    if case.culprit:
        assert any(part in audit.culprit.source for part in case.culprit), audit.summary
        assert audit.culprit.cause in case.cause.split(), audit.summary
        assert audit.culprit.source in audit.summary
    else:
        assert (audit.culprit, audit.unchecked) == (None, []), audit.summary
        assert audit.steps
    json.dumps([audit.to_dict(), audit._view()], allow_nan=False)


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    check(CASES[name])


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16", "float16"])
@pytest.mark.parametrize("name", formulas.FORMULAS)
def test_sound_formulas_raise_no_alarm(name, dtype):
    check(lambda: formulas.formula_case(name, dtype))


@pytest.mark.parametrize("build", models.MODELS)
@pytest.mark.parametrize(
    ("precision", "task"),
    [(precision, task) for precision in models.PRECISIONS for task in ("predict", "gradients")]
    + [(precision, task) for precision in ("float32", "autocast") for task in ("sgd", "adam")],
)
def test_sound_models_raise_no_alarm(build, precision, task, monkeypatch):
    if precision == "autocast" and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
        # On such a processor torch's own oneDNN LSTM raises under autocast, watched or not.
        monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    check(lambda: models.model_case(build, precision, task))
