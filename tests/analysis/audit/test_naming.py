"""A step goes by the function that was called, however the code spells it."""

from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import acos as sqrt
from torch.nn.functional import linear as dense

import tensorlens as tl

X = torch.tensor([[2.0, 3.0], [0.5, 4.0]])  # 2 has no arc cosine


def _imported(x):
    return sqrt(x)


def _parameter(x, log=torch.acos):
    return log(x)


def _attribute(x):
    block = SimpleNamespace(relu=torch.acos)
    return block.relu(x)


def _mapped(x):
    return max(map(torch.acos, x[0]))


@pytest.mark.parametrize("run", [_imported, _parameter, _attribute, _mapped])
def test_another_functions_name_is_not_believed(run):
    audit = tl.audit(run, X)
    assert "the acos of" in audit.summary
    assert audit._answer_whole()["steps"][0]["op"] == "acos"


def test_an_alias_goes_by_torchs_name_for_it():
    assert tl.audit(lambda x: dense(x, x, x[0]), X)._answer_whole()["steps"][0]["op"] == "linear"


def test_a_backward_step_that_two_functions_share_goes_by_neither():
    def run(x):
        (F.linear(x, x, x[0]) @ x).sum().backward()

    steps = tl.audit(run, (X / 7).requires_grad_())._answer_whole()["steps"]
    products = [x for x in steps if x["backward"] and "mm" in (x["op"], x["operator"])]
    assert [x["op"] for x in products] == ["mm"]
