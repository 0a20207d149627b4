"""The views of an audit and of two runs, on the static page and in JupyterLab."""

import json

import numpy as np
import pytest
from matplotlib.figure import Figure
from playwright.sync_api import expect

import tensorlens as tl
from tests.cases import ports
from tests.decoder import PROMPT, Decoder

X = (1e4 + np.random.default_rng(0).random(500)).astype("float32")


def variance(x):
    mean = x.mean()
    mean_sq = (x * x).mean()  # <b id="bold">$x$</b></script>
    return mean_sq - mean * mean


@pytest.fixture(scope="module")
def runs():
    case = ports.port_pads_differently()
    return tl.compare_runs(case.f, case.g, *case.args)


def test_the_source_shows_the_digits_that_survive_and_stays_text(open_page):
    audit = tl.audit(variance, X)
    page = open_page(audit)
    expect(page.locator(".source .culprit")).to_contain_text("mean_sq - mean * mean")
    expect(page.locator(".source .culprit .figure")).to_have_text("0.0")
    line = page.locator(".source button", has_text='<b id="bold">')
    line.click()
    expect(page.get_by_label("Chosen step")).to_contain_text(str((X * X).mean()))
    assert page.locator("#bold").count() == 0
    assert "<b id" not in audit._static_html()


def test_the_chart_of_steps_works_by_keyboard(open_page):
    page = open_page(tl.audit(variance, X))
    page.get_by_role("tab", name="Error by step").click()
    page.get_by_role("slider").press("ArrowLeft")
    expect(page.get_by_label("Chosen step")).to_contain_text("multiply")


def test_two_runs_open_at_the_layer_where_they_part(open_page, runs):
    page = open_page(runs)
    expect(page.locator("tr.picked")).to_contain_text("different")
    expect(page.get_by_label("Chosen layer").locator("b")).to_have_text("Layer 4")


def test_two_precisions_list_the_layers_that_add_most_error(open_page):
    runs = tl.compare_runs(Decoder(), Decoder().bfloat16(), PROMPT)
    page = open_page(runs)
    page.get_by_role("tab", name="Most error added").click()
    first = page.locator("table button").first
    name = first.inner_text().split()[0]
    assert f"(RMS) are {name} (" in runs.summary
    first.click()
    expect(page.get_by_label("Chosen layer").locator("b")).to_have_text(f"Layer {name}")


def test_plots_and_saved_views_are_complete_and_small(runs):
    for result in (runs, runs.a, tl.audit(variance, X), tl.audit(lambda: None)):
        assert isinstance(result.plot(), Figure)
        assert len(json.dumps(result._view())) < 60_000


def test_the_cell_magic_in_jupyterlab(lab):
    lab.run("import numpy as np\nx = np.float32([1e-9, 3e-8])")
    output = lab.run("%%tensorlens --as r\nprint('ran')\nfactor = 1 + x\ngrowth = np.log(factor)")
    expect(output).to_contain_text("ran")
    expect(output.locator(".verdict").first).to_have_text("unstable")
    expect(output.locator(".source .culprit .number")).to_have_text("4")
    expect(output.get_by_label("Worst elements")).to_contain_text("1e-09")
