import subprocess
import sys

import numpy as np
import pytest
import torch
from IPython.core.error import UsageError

from tensorlens.hosts.forms import SAVED, WIDGET


def text(shell, code):
    (output,) = shell.run(code)
    return output["text/plain"]


@pytest.fixture(autouse=True)
def variables(shell):
    shell.push({"np": np, "torch": torch, "a": np.array([[0.1, 2.0]]), "b": np.ones((1, 2))})


def test_an_expression_is_shown_in_three_forms_and_kept_out_of_the_history(shell):
    (output,) = shell.run("%tensorlens a[0].T  # a comment")
    assert set(output) == {"text/plain", "text/html", SAVED, WIDGET}
    assert output["text/plain"].startswith("a[0].T: numpy float64 (2,)")
    assert shell.user_ns["Out"] == {}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-a", "-0.1"),
        ("(a, b)", "tuple with 2 arrays"),
        ("{'$a': a}", "$a"),
        ("np.add(a, b)", "1.1"),
        ("", "2 arrays hold 32 bytes in 2 buffers"),
    ],
)
def test_what_a_line_means(shell, line, expected):
    assert expected in text(shell, f"%tensorlens {line}")


def test_a_bare_comma_compares_and_a_third_expression_is_the_reference(shell):
    shell.run("%tensorlens --as r (a + 1), (b), b")
    assert (shell.user_ns["r"].verdict, shell.user_ns["r"].closer) == ("different", "b")


def test_local_variables_are_seen_even_in_a_comprehension(shell):
    code = "def f(a):\n    %tensorlens np.array([a * i for i in (1, 2)])\nf(21)"
    assert "21  42" in text(shell, code)


def test_flags_bind_and_export_the_result(shell, tmp_path):
    shell.run(f'%tensorlens --html "{tmp_path}/a page.html" --as=r a')
    assert shell.user_ns["r"].text((0, 0)) == "0.1"
    assert (tmp_path / "a page.html").read_text() == shell.user_ns["r"].to_html()


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("--htm out a", "unknown flag --htm"),
        ("--as 1 a", "--as must be followed by a variable name, not '1'"),
        ("--html --as r a", "--html must be followed by a file name"),
        ("--auto maybe", "on or off"),
        ("a, b, a, b", "one expression to inspect, two to compare"),
        ("a +", "cannot read 'a \\+'"),
        ("a), (b", "cannot read"),
    ],
)
def test_a_bad_line_is_explained(shell, line, words):
    with pytest.raises(UsageError, match=words):
        shell.run(f"%tensorlens {line}")


def test_sharing_names_other_variables_and_what_they_hold(shell):
    shell.run("same = a; t = torch.from_numpy(a); d = {'row': a[0]}; a")
    assert text(shell, "%tensorlens a").endswith("shares memory with same, t, d['row']")
    assert "shares" not in text(shell, "%tensorlens b")


def test_looking_for_neighbours_runs_none_of_their_code(shell):
    shell.run("class Touchy(dict):\n  items = __iter__ = __class__ = property(lambda _: 1 / 0)")
    assert "0.1" in text(shell, "touchy = Touchy()\n%tensorlens a")


def test_auto_shows_arrays_only_while_it_is_on(shell):
    def shown(x):
        return shell.display_formatter.format(x)[0]

    class Rich:
        def _repr_mimebundle_(self, include, exclude):
            return {"text/markdown": "mine"}

    shell.run("%tensorlens --auto on")
    assert WIDGET in shown(np.ones(2)) and WIDGET in shown(torch.nn.Parameter(torch.ones(2)))
    assert shown([1]) == {"text/plain": "[1]"} and shown(Rich())["text/markdown"] == "mine"
    assert repr(np.ones(1)) == "array([1.])"
    shell.run("%tensorlens --auto off")
    assert shown(np.ones(1)) == {"text/plain": "array([1.])"}


def test_importing_registers_the_magic():
    code = (
        "from IPython import InteractiveShell; shell = InteractiveShell.instance();"
        "import tensorlens; print('tensorlens' in shell.magics_manager.magics['line'])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "True\n"


def test_the_bare_map_lists_arrays_without_a_buffer_and_admits_what_it_skipped(shell, monkeypatch):
    monkeypatch.setattr("tensorlens.hosts.display.MAP_REACH", 5)
    shell.run("shapes_only = torch.empty(3, device='meta'); many = [a] * 10")
    shown = text(shell, "%tensorlens")
    assert "shapes_only" in shown and "Only a part of many could be looked through" in shown


def test_a_tensor_over_a_numpy_variable_is_called_its_view(shell):
    shell.run("%tensorlens --as r torch.from_numpy(a)")
    assert "belongs to a." in next(
        b.explanation for b in shell.user_ns["r"].badges if b.label == "view"
    )


def test_the_budget_flag_sets_the_room_of_a_page(shell, tmp_path):
    page = tmp_path / "page.html"
    shell.run(f"import numpy as np\n%tensorlens --budget 8e3 --html '{page}' np.ones(1001)")
    assert "exceed its budget of 8,000 bytes" in page.read_text()


def test_a_models_generators_are_shown_and_other_iterators_are_left_unused(shell):
    shell.run("m = torch.nn.Linear(2, 3); it = iter([a])")
    assert "list with 2 arrays: 9 values" in text(shell, "%tensorlens m.parameters()")
    assert "\nbias " in text(shell, "%tensorlens m.named_parameters()")
    with pytest.raises(UsageError, match=r"use up\. Write: list\(it\)"):
        shell.run_line_magic("tensorlens", "it")
    assert next(shell.user_ns["it"]) is shell.user_ns["a"]


@pytest.mark.parametrize(
    ("line", "message"),
    [("m.weight.grad", "m.weight.grad is None: no gradient"), ("len", "expected an array, not")],
)
def test_what_is_no_array_is_told_in_one_line(shell, line, message):
    shell.run("m = torch.nn.Linear(2, 3)")
    with pytest.raises(UsageError, match=message):
        shell.run_line_magic("tensorlens", line)
