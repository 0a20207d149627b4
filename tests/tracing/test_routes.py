"""A ruined value is never cleared, whichever way it travels through Python."""

import collections
import types

import numpy as np
import pytest
import torch

import tensorlens as tl
from tests.tracing.routes import FOLLOWED, HUGE, MAKERS, OTHERS, SMALL, lose, verdicts

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("name", FOLLOWED)
def test_a_common_route_is_followed(name):
    for kind, make in MAKERS.items():
        ruined, sound = verdicts(FOLLOWED[name], make)
        assert ruined.verdict == "unstable", (kind, ruined.summary)
        assert sound.ok, (kind, sound.summary)


@pytest.mark.parametrize("name", OTHERS)
def test_any_other_route_costs_an_undecided_at_most(name):
    if name == "numba":
        pytest.importorskip("numba")
    for kind, make in MAKERS.items():
        ruined, sound = verdicts(OTHERS[name], make)
        assert not ruined.ok, (kind, ruined.summary)
        assert sound.ok or sound.verdict == "undecided", (kind, sound.summary)


def test_a_product_with_false_is_no_underflow():
    assert tl.audit(lambda x: x * (x > 5), 3.3).verdict == "identical"
    assert tl.audit(lambda x: (x / 3) * False, np.float32([1, 2])).ok


def test_only_a_view_of_an_operand_is_judged_by_its_size_alone():
    x = np.float32([[1, 2], [1, 2], [3, 0]])
    rows = tl.audit(lambda x: np.unique(x / 3, axis=0) * 2, x)  # a view of a buffer of its own
    assert (rows.verdict, rows.unchecked) == ("rounding", [])
    assert tl.audit(lambda x: x * len(np.trim_zeros(lose(x[0], HUGE))), x).verdict == "unstable"


HOLDERS = {
    "a deque": lambda x: collections.deque([x]),
    "an array of objects": lambda x: np.array([x, "a"], object),
    "a dict's values": lambda x: {"a": x}.values(),
    "an attribute": lambda x: types.SimpleNamespace(loss=x),
}


@pytest.mark.parametrize("name", HOLDERS)
def test_what_a_returned_object_holds_is_judged(name):
    def work(x, big):
        return HOLDERS[name](lose(x, big)), x * 2

    assert not tl.audit(work, 3.3, HUGE).ok
    assert tl.audit(work, 3.3, SMALL).ok


def test_batches_from_a_worker_process_are_unchecked():
    def total(data):
        return sum(x.square().sum() for x in torch.utils.data.DataLoader(data, 4, num_workers=1))

    audit = tl.audit(total, np.float32(range(8)) / 3)
    assert audit.verdict == "undecided" and "worker process" in audit.summary
