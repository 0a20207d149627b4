"""Showing a variable does not keep it alive, and leaves no trace on it."""

import gc

import numpy as np
import pytest
import torch
from ipywidgets.widgets.widget import _instances

import tensorlens as tl
from tensorlens.hosts import operands
from tensorlens.hosts.forms import WIDGET
from tests.asking import reply


@pytest.fixture(autouse=True)
def imports(shell):
    shell.run("import weakref, numpy as np, torch, tensorlens as tl")
    gc.disable()  # memory must go at the `del`, not at some later collection
    yield
    gc.enable()


def shown(shell, code):
    """Run a cell, and return a function that asks what its view would."""
    (output,) = shell.run(code)
    source = _instances[output[WIDGET]["model_id"]]._source
    return lambda method="view", **params: reply(source, method, **params)


@pytest.mark.parametrize(
    "code",
    [
        "%tensorlens x",
        "%tensorlens x[1:].T",
        "%tensorlens {'x': (x, x[0])}",
        "%tensorlens x, x",
        "display(tl.inspect(x))",
    ],
)
def test_a_variable_is_freed_at_its_del(shell, code):
    shell.run("x = np.ones((3, 3))")
    view = shown(shell, code)
    assert view()["type"] == "answer"
    shell.run("alive = weakref.ref(x); del x; assert alive() is None")
    assert view()["message"] == "x was deleted."


@pytest.mark.parametrize(
    "code",
    [
        "%tensorlens torch.from_numpy(x).t()",
        "display(tl.compare(x, x + 1))",
        "display(tl.memory({'x': x}))",
    ],
)
def test_a_temporary_lets_go_of_a_deleted_variables_memory(shell, code):
    shell.run("x = np.ones((3, 3)); alive = weakref.ref(x)")
    view = shown(shell, code)
    assert view()["type"] == "answer"
    shell.run("del x")
    assert shell.user_ns["alive"]() is None
    assert view()["message"] == "x was deleted."


def test_a_shown_variable_can_still_be_resized_and_swapped(shell):
    shell.run("a = np.ones(3); model = torch.nn.Sequential(torch.nn.Linear(2, 2))")
    for code in (
        "%tensorlens a",
        "%tensorlens model[0].weight[1]",
        "%tensorlens model",
        "%tensorlens",
    ):
        assert shown(shell, code)()["type"] == "answer"
    shell.run("a.resize(5); model[0].weight.untyped_storage().resize_(0)")
    shell.run("torch.utils.swap_tensors(model[0].weight, torch.nn.Parameter(torch.ones(1)))")
    assert shell.user_ns["model"][0].weight.tolist() == [1]


def test_the_users_code_in_an_expression_runs_once(shell):
    shell.run(
        "calls = []\nclass Loader:\n  batch = property(lambda _: calls.append(1) or np.ones(2))"
    )
    view = shown(shell, "loader = Loader()\n%tensorlens loader.batch")
    assert view()["value"]["shape"] == [2] and shell.user_ns["calls"] == [1]


def test_a_rebound_name_is_not_shown_as_the_old_array(shell):
    view = shown(shell, "x = np.ones(3)\n%tensorlens x")
    shell.run("x = x + 1")
    assert view()["message"] == "x now names another object."


def test_old_and_new_values_are_kept_apart(shell):
    view = shown(shell, "x = np.ones(3)\n%tensorlens x")
    revision = view()["value"]["revision"]
    assert view("stats", revision=revision)["type"] == "answer"
    shell.run("x[2] = 5")
    assert view("stats", revision=revision)["type"] == "changed"


def test_a_verdict_is_not_explained_by_later_values(shell):
    view = shown(shell, "a, b = np.ones(3), np.ones(3)\n%tensorlens a, b")
    shell.run("b[2] = 5")
    assert "changed since this verdict" in view()["message"]


@pytest.mark.parametrize("sides", ["a, b", "{'x': a}, {'x': b}"])
@pytest.mark.parametrize("change", ["b[1] += 1e-9", "b[70], b[71] = b[71], b[70]"])
def test_a_change_that_the_summary_would_miss_is_noticed(shell, sides, change):
    shell.run("a = np.ones(100); b = a.copy(); b[:20] = np.arange(2, 22); b[19] = 90; b[70] = 1.5")
    shell.run("b[1] = 40")
    view = shown(shell, f"%tensorlens {sides}")
    shell.run(f"before = tl.compare({sides}).summary")
    assert view()["type"] == "answer"
    shell.run(f"{change}\nassert tl.compare({sides}).summary == before")
    assert "changed since this verdict" in view()["message"]


def test_the_cache_of_temporaries_is_bounded(shell, monkeypatch):
    monkeypatch.setattr(operands, "MAX_TEMPORARIES", 2)
    monkeypatch.setattr(operands, "MAX_TEMPORARY_BYTES", 1000)
    views = [shown(shell, "%tensorlens np.ones(3)") for _ in range(3)]
    assert [view()["type"] for view in views] == ["gone", "answer", "answer"]
    large = shown(shell, "%tensorlens np.ones(1000)")
    assert large()["type"] == "answer"
    shell.run("pass")
    assert "assign it to a variable" in large()["message"]


def test_a_result_that_the_user_holds_keeps_its_array(shell):
    view = shown(shell, "x = np.arange(3)\n%tensorlens --as r x")
    shell.run("del x")
    assert view()["value"]["stats"]["max"] == "2" == shell.user_ns["r"].text(2)


def test_no_request_is_served_while_a_cell_runs(shell):
    result = tl.inspect(torch.from_numpy(np.ones(3)))
    shell.push({"ask": lambda: reply(result, "stats")["type"]})
    shell.run("during = ask()")
    assert (shell.user_ns["during"], shell.user_ns["ask"]()) == ("busy", "answer")


def test_a_container_that_the_user_holds_follows_its_members():
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(2))
    result = tl.inspect(model)
    model.double().append(torch.nn.Linear(1, 1))
    dtypes = {path: item.dtype for path, item in result.items.items()}
    assert dtypes == {k: str(x.dtype).removeprefix("torch.") for k, x in model.state_dict().items()}


def test_a_tied_weight_names_its_partner_and_not_itself(shell):
    shell.run("m = torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in 'ab'))")
    shell.run("m[1].weight = m[0].weight")
    view = shown(shell, "%tensorlens m")
    for own, other in ["01", "10"]:
        last = view(path=[f"{own}.weight"])["value"]["badges"][-1]
        assert last["label"] == f"shares memory with m[{other}].weight"
    assert tl.inspect(shell.user_ns["m"][1].weight).badges[-1].label == (
        "tied: m[0].weight, m[1].weight"
    )


def test_a_map_that_the_user_holds_is_shown_as_the_variables_are_now(shell):
    view = shown(shell, "a = np.ones(4); z = a[1:]; r = tl.memory(); display(r)")
    before = view()["value"]
    shell.run("a = a.copy()")
    assert view("revision")["value"]["revision"] != before["revision"]
    assert "No two share a byte" in view()["value"]["headline"]


@pytest.mark.parametrize(
    "call", ["audit(np.exp, x)", "compare_runs(np.exp, np.expm1, x)", "summation_order(np.sum, x)"]
)
def test_a_record_of_a_run_keeps_no_array_and_still_answers(shell, call):
    shell.run("x = np.float32([0.1, 2, 3]); alive = weakref.ref(x)")
    view = shown(shell, f"display(tl.{call})")
    shell.run("del x")
    gc.collect()
    assert shell.user_ns["alive"]() is None
    assert view("picture" if "sum" in call else "whole")["type"] == "answer"


@pytest.mark.parametrize(
    ("change", "told"),
    [("pass", None), ("b['n'] = 2", "b has"), ("a['x'] += 1; b['l'][70] = 5", "a and b have")],
)
def test_a_verdict_hears_of_any_change_without_comparing_again(shell, monkeypatch, change, told):
    shell.run("a, b = ({'x': np.ones(3), 'n': 1, 'l': [0] * 99} for _ in 'ab')")
    view = shown(shell, "%tensorlens a, b")
    monkeypatch.setattr("tensorlens.results.comparison.items.compare", None)
    shell.run(change)
    found = view("revision")["value"]
    assert found["complete"]
    assert found.get("notice") == (told and f"{told} changed since this verdict was reached.")


def test_a_member_that_was_passed_by_itself_is_followed_by_its_path(shell):
    view = shown(shell, "m = torch.nn.BatchNorm1d(2); display(tl.inspect(m.running_var))")
    shell.run("m.double();")
    assert view()["value"]["format"]["name"] == "float64"
