"""Colab has IPython 7.34, and a widget manager that an output has to name."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from IPython.core.compilerop import CachingCompiler
from IPython.utils.capture import capture_output

import tensorlens as tl
from tensorlens.hosts.forms import WIDGET


@pytest.mark.parametrize("file", ["<ipython-input-2-1f3a>", "/tmp/ipykernel_7/1234.py"])
def test_a_cell_goes_by_its_number_on_an_ipython_that_does_not_name_cells(shell, monkeypatch, file):
    monkeypatch.delattr(CachingCompiler, "format_code_name", raising=False)
    monkeypatch.setattr(shell.compile, "get_code_name", lambda *_: file)
    shell.run("import numpy as np\ndef lose(x):\n    return (x + 1e8) - 1e8")
    audit = tl.audit(shell.user_ns["lose"], np.ones(3, "float32"))
    assert "line 3 of cell [2]" in audit.summary.lower()


def test_the_note_under_a_dtype_error_is_shown(shell, capsys):
    shell.run("import torch\n%tensorlens --track on")
    try:
        shell.run_cell("torch.ones(2, 2) @ torch.ones(2, 2).double()")
    finally:
        shell.run_cell("%tensorlens --track off")
    printed = capsys.readouterr()
    assert (printed.out + printed.err).count("tensorlens: ") == 1


@pytest.mark.parametrize(
    "code",
    ["display(tl.inspect(x))", "display(tl.inspect(x).widget())", "%tensorlens x", "display(x)"],
)
def test_an_output_names_colabs_widget_manager(shell, monkeypatch, code):
    manager = SimpleNamespace(_installed_url="the manager's address")
    colab = SimpleNamespace(enable_custom_widget_manager=lambda: None, _widgets=manager)
    monkeypatch.setitem(sys.modules, "google.colab.output", colab)
    shell.run("import numpy as np, tensorlens as tl\nx = np.ones(3)\n%tensorlens --auto on")
    with capture_output() as captured:
        shell.run_cell(code).raise_error()
    (output,) = captured.outputs
    assert WIDGET in output.data
    named = {"colab": {"custom_widget_manager": {"url": "the manager's address"}}}
    assert output.metadata[WIDGET] == named


ODD = "a\ud800b"
X = np.arange(4, dtype="float32")


def _model():
    net = torch.nn.Sequential()
    net.add_module(ODD, torch.nn.Linear(2, 2))
    return net


def _keyed(x):
    return {ODD: (x + 1e8) - 1e8}


@pytest.mark.parametrize(
    "make",
    [
        lambda: tl.inspect({ODD: X, "inner": {ODD: X}}),
        lambda: tl.compare({ODD: X, ODD * 2: X}, {ODD: X + 1}),
        lambda: tl.memory({ODD: X, ODD * 2: X[1:]}),
        lambda: tl.audit(_keyed, X),
        lambda: tl.audit(_model(), torch.ones(2, 2)),
        lambda: tl.compare_runs(_keyed, lambda x: {ODD: x}, X),
        lambda: tl.compare_runs(_model(), _model(), torch.ones(2, 2)),
    ],
)
def test_a_name_with_a_lone_surrogate_can_be_sent_and_saved(make):
    result = make()
    sent = json.dumps([result._repr_mimebundle_(), result._view()], ensure_ascii=False)
    assert rb"a\\ud800b" in sent.encode()
    assert rb"a\\ud800b" in result.to_html().encode()
