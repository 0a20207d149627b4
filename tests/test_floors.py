"""What differs on the oldest versions. `make test-floors` runs these there."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import tensorlens as tl

FIRST_USES = """
import torch, tensorlens as tl

def train(x):
    net = torch.nn.Linear(4, 2)
    optimizer = torch.optim.Adam(net.parameters())
    net(x).sum().backward()
    optimizer.step()
    return net(x)

x = torch.linspace(0, 1, 12).reshape(3, 4)
print(tl.audit(train, x).verdict, tuple(train(x).shape))

runs = []
def backend(graph, _):
    return lambda *args: runs.append(1) or graph(*args)

seen = torch.compile(lambda x: x.sin() + 1, backend=backend)
unseen = torch.compile(lambda x: x.cos() + 1, backend=backend)
print(tl.audit(lambda x: seen(x) * 2, x).verdict, len(runs))
print(tl.audit(lambda x: eval("f(x)", {"f": unseen, "x": x}) * 2, x).verdict, len(runs))
seen(x), unseen(x)
print(len(runs))
"""


@pytest.mark.skipif(torch.__version__ >= "2.9", reason="this torch compiles under a mode by itself")
def test_the_first_optimizer_and_the_first_compilation_may_happen_inside_an_audit(tmp_path):
    (script := tmp_path / "first.py").write_text(FIRST_USES)
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["rounding (3, 2)", "rounding 1", "undecided 2", "4"], done


def _model(net, x):
    return torch.tanh(net(x)).sum(0) / 3


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda patch: patch.setattr(torch, "__version__", "2.4.1"), "2.6 or later, not 2.4.1"),
        (lambda patch: patch.delattr(torch._C, "_current_autograd_node"), "lacks torch._C._curr"),
    ],
)
def test_a_torch_that_cannot_be_watched_says_so_and_is_not_harmed(monkeypatch, change, words):
    net, x = torch.nn.Linear(4, 2), torch.linspace(0, 1, 12).reshape(3, 4)
    expected = _model(net, x)
    change(monkeypatch)
    audit = tl.audit(_model, net, x)
    assert (audit.verdict, torch.equal(audit.value, expected)) == ("undecided", True)
    assert words in audit.summary
    assert tl.audit(net, x).verdict == "undecided"
    assert tl.audit(lambda x: x / 3, np.ones(3, "float32")).verdict == "rounding"
    assert tl.compare(x, x.clone()).verdict == "identical"
