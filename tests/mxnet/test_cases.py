"""Every MXNet case gets its right answer, and its run is left as it was."""

import json

import mxnet as mx
import numpy as np
import pytest

import tensorlens as tl
from tests.cases import builders, kinds

CASES = builders(*kinds.KINDS, mxnet=True)


def on_host(x):
    return x.asnumpy() if hasattr(x, "asnumpy") else np.asarray(x)


def check_function(case, build):
    audit, plain = tl.audit(case.fn, *case.args), build()
    assert audit.verdict in case.verdict.split(), audit.summary
    assert on_host(audit.value).tobytes() == on_host(plain.fn(*plain.args)).tobytes()
    assert type(audit.reference) is type(audit.value)
    closeness = 1e-5 if case.culprit else 1e-10
    np.testing.assert_allclose(on_host(audit.reference), on_host(case.truth), closeness)
    assert audit.unchecked == [], audit.summary
    if case.culprit:
        assert any(part in audit.culprit.source for part in case.culprit), audit.summary
        assert audit.culprit.cause in case.cause.split(), audit.summary
    else:
        assert audit.culprit is None
    json.dumps([audit.to_dict(), audit._view()], allow_nan=False)


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    match case := CASES[name]():
        case kinds.Pair(a, b, verdict):
            assert tl.compare(a, b).verdict in verdict.split()
        case kinds.Alias(a, b, shares):
            assert tl.shares_memory(a, b) == shares
        case kinds.Runs(f, g, args, verdict, first):
            runs = tl.compare_runs(f, g, *args)
            assert runs.verdict in verdict.split(), runs.summary
            assert runs.layers
            assert getattr(runs.first_divergence, "name_b", None) == first, runs.summary
        case kinds.History(fn, args, dtypes, lossy):
            lineage = tl.lineage(tl.track(fn)(*args))
            assert lineage.dtypes == dtypes, lineage.summary
            sources = [step.source for step in lineage.steps if step.lossy]
            assert lossy in sources[0] if lossy else not sources
        case kinds.Failure(fn, args, mentions):
            with pytest.raises(mx.MXNetError) as raised:
                tl.track(fn)(*args)
            notes = "\n".join(raised.value.__notes__)
            assert [word for word in mentions if word not in notes] == [], notes
        case _:
            check_function(case, CASES[name])
