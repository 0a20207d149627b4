from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from IPython.core.error import UsageError
from playwright.sync_api import expect

import tensorlens as tl
from tests.notebooks import answers, read

SETUP = "import numpy as np, torch\nx = np.linspace(0.1, 0.8, 4)"
THERE_AND_BACK = ["float64", "float32", "float64"]


@pytest.fixture
def tracked(shell):
    shell.run(SETUP)
    assert shell.run("%tensorlens --track on") == []
    return shell


def dtypes(shell, name):
    return tl.lineage(shell.user_ns[name]).dtypes


def test_history_follows_values_across_cells_and_into_their_functions(tracked):
    tracked.run("def widen(t):\n    return t.numpy().astype(float)\npoints = torch.Tensor(x)")
    tracked.run("y = widen(points[1:] * 2)")
    assert dtypes(tracked, "y") == THERE_AND_BACK
    first = tl.lineage(tracked.user_ns["y"]).steps[0]
    assert (first.line, first.source) == (3, "points = torch.Tensor(x)")
    [shown] = tracked.run("%tensorlens y")
    assert "float64 → float32 → float64" in shown["text/html"]


def test_off_leaves_the_shell_and_torch_as_they_were(shell):
    shell.run(SETUP)
    before = set(vars(shell)), torch.nn.Module.__call__
    for cell in ("%tensorlens --track on",) * 2 + ("%tensorlens --track off",) * 2:
        shell.run(cell)
    shell.run("y = torch.Tensor(x)")
    assert not tl.lineage(shell.user_ns["y"]).recorded
    assert (set(vars(shell)), torch.nn.Module.__call__) == before
    with pytest.raises(UsageError, match="on or off"):
        shell.run("%tensorlens --track yes")


def test_outputs_and_names_are_as_usual(tracked):
    before = set(tracked.user_ns)
    assert tracked.run_cell("a, b = x[:2]\nx[0] = 1\nlen(x) + 1").result == 5
    assert tracked.run_cell("x[0] = 2").result is None
    with pytest.raises(IndexError):
        tracked.run("x[9] += 1")
    assert {name for name in set(tracked.user_ns) - before if name[0] != "_"} == {"a", "b"}


def test_a_traceback_shows_the_users_line_and_the_note(tracked, capsys):
    tracked.run("net, data = torch.nn.Linear(4, 2), torch.from_numpy(x)")
    tracked.run_line_magic("colors", "nocolor")
    tracked.run_cell("y = net(data)")
    printed = capsys.readouterr().out
    assert "----> 1 y = net(data)" in printed and "data = data.float()" in printed
    assert "tensorlens/" not in printed


def test_top_level_await(tracked):
    code = "import asyncio\ny = (await asyncio.sleep(0, x.astype('float32'))).astype(float)"
    with ThreadPoolExecutor(1) as pool:  # this thread may hold a browser's event loop
        pool.submit(tracked.run, code).result()
    assert dtypes(tracked, "y") == THERE_AND_BACK


def test_other_magics(tracked):
    tracked.run("%%capture\na, b = x.astype('float32'), 1")
    tracked.run("%time t = torch.from_numpy(a).double()")
    tracked.run("def f(v):\n    %time print(v)\nf(1)\nword = !echo hello")
    assert dtypes(tracked, "t") == THERE_AND_BACK and tracked.user_ns["word"] == ["hello"]


@pytest.mark.parametrize("switch", ["on", "off"])
def test_the_cell_magic_shows_the_lineage_of_what_changed(shell, switch):
    shell.run(f"{SETUP}\n%tensorlens --track {switch}")
    audit, lineage = shell.run("%%tensorlens\nsame = x * 2\ny = torch.Tensor(x).double()")
    assert audit["text/plain"].startswith("Cast.")
    assert lineage["text/plain"].startswith("y: float64 → float32 → float64.")
    assert "same" not in lineage["text/plain"]
    assert [step.count for step in tl.lineage(shell.user_ns["y"]).steps] == [1, 1]


def test_the_cell_magic_explains_errors_and_refuses_await_in_words(shell):
    shell.run(f"{SETUP}\nnet, data = torch.nn.Linear(4, 2), torch.from_numpy(x)")
    with pytest.raises(RuntimeError) as caught:
        shell.run("%%tensorlens\nnet(data)")
    assert "net.double()" in caught.value.__notes__[0]
    with pytest.raises(UsageError, match="cannot run a top-level await"):
        shell.run("%%tensorlens\nawait f()")


def test_the_notebook_on_lineage():
    assert not any(x.get("outputs") for x in read("lineage.ipynb").cells)
    _, _, badge, chain, promotion, autocast, inferred, error, fixed, _ = answers("lineage.ipynb")
    assert "float64 → float32 → float64" in badge
    assert "points = torch.Tensor(coordinates)" in chain
    assert "`bias` is float64 and decided the result" in promotion
    assert "autocast chose bfloat16" in autocast
    assert "float64, but every value fits float32 (inferred)" in inferred
    assert "net.0.weight" in error and "net.double()" in error
    assert "float64" in fixed


def test_the_badge_opens_to_the_chain_in_jupyterlab(lab):
    lab.run(f"{SETUP}\nimport asyncio\n%tensorlens --track on")
    lab.run("points = torch.Tensor(x)  # <b>text</b>\nawait asyncio.sleep(0)\ny = points.double()")
    output = lab.run("%tensorlens y")
    badge = output.get_by_role("button", name="float64 → float32 → float64")
    expect(badge.locator(".lossy")).to_have_text("→ float32")
    badge.click()
    lossy = output.get_by_role("region", name="Lineage").locator("li.lossy")
    expect(lossy).to_contain_text("points = torch.Tensor(x)  # <b>text</b>")
    expect(lossy).to_contain_text("implicit")
