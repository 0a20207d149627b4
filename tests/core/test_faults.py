import numpy as np
import pytest
import torch

import tensorlens as tl
from tensorlens.analysis.audit import blame
from tensorlens.analysis.lineage import tracker

X = np.float32([0.1, 0.2])


def broken(*args):
    return {}["a bug of ours"]


@pytest.mark.parametrize("x", [X, torch.tensor(X)])
def test_a_bug_in_an_audit_is_raised_in_tests_and_is_an_unchecked_step_for_users(monkeypatch, x):
    monkeypatch.setattr(blame, "advance", broken)
    monkeypatch.setattr(blame, "advance_quietly", broken)
    with pytest.raises(KeyError, match="a bug of ours"):
        tl.audit(lambda x: x / 3, x)
    monkeypatch.delenv("TENSORLENS_STRICT")
    audit = tl.audit(lambda x: x / 3, x)
    assert audit.verdict == "undecided" and "a bug of ours" in audit.unchecked[0].reason
    assert (audit.value == x / 3).all()


def test_a_bug_in_tracking_is_raised_in_tests_and_costs_users_only_the_history(monkeypatch):
    monkeypatch.setattr(tracker, "trail_of", broken)
    narrow = tl.track(lambda x: x.astype("float16"))
    with pytest.raises(KeyError, match="a bug of ours"):
        narrow(X)
    monkeypatch.delenv("TENSORLENS_STRICT")
    assert not tl.lineage(narrow(X)).recorded


def test_a_librarys_refusal_is_an_unchecked_step_in_tests_too():
    """This kernel takes float32 alone."""
    weight = torch.ones(2, 2, dtype=torch.int8)
    audit = tl.audit(lambda x: torch._weight_int8pack_mm(x / 3, weight, x[0]), torch.ones(2, 2))
    assert audit.verdict == "undecided" and "RuntimeError" in audit.unchecked[0].reason
