"""A notebook's outputs after saving: reopened, reloaded, converted, and without the extension."""

import json
import shutil
from pathlib import Path

import nbformat
import pytest
from nbconvert import HTMLExporter
from playwright.sync_api import expect

from tests.browser import SLOW, new_page
from tests.examples import MORE_SHOWN, SHOWN

FORMAT_1 = Path(__file__).parent.parent / "format_1" / "notebook.ipynb"
PLUGIN = "jupyterlab-tensorlens:outputs"
LARGE = "import numpy as np\nx = np.arange(10**6).reshape(1000, 1000)\n"


def outputs(lab):
    notebook = lab.page.evaluate("jupyterapp.shell.currentWidget.id")
    return lab.page.locator(f"[id='{notebook}'] .jp-OutputArea-child > .jp-OutputArea-output")


def go_to(view, text):
    view.get_by_label("Slice or index").fill(text)
    view.get_by_label("Slice or index").press("Enter")


def reload(lab):
    lab.command("docmanager:save")
    lab.page.reload()
    ready = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"
    lab.page.wait_for_function(f"{ready} === 'idle'", timeout=SLOW)
    lab.page.locator("#jupyterlab-splash").wait_for(state="detached", timeout=SLOW)


@pytest.fixture
def reopen(lab):
    """Gives a function that opens a copy of a notebook file, untrusted and with no kernel."""

    def reopen(file):
        copy = shutil.copy(file, lab.file.with_name("copy.ipynb"))
        lab.page.evaluate(
            """async (path) => {
                const kernelPreference = { shouldStart: false, canStart: false };
                const options = { path, kernelPreference };
                const panel = await jupyterapp.commands.execute("docmanager:open", options);
                jupyterapp.shell.activateById(panel.id);
                await panel.context.ready;
            }""",
            copy.name,
        )
        lab.page.wait_for_function("jupyterapp.shell.currentWidget.title.label === 'copy.ipynb'")
        assert lab.page.evaluate("!jupyterapp.shell.currentWidget.sessionContext.session")
        return outputs(lab)

    yield reopen
    lab.page.evaluate("jupyterapp.shell.currentWidget.dispose()")
    lab.command("docmanager:open", path=lab.file.name)


def test_a_notebook_of_format_1_opens_whole_with_no_kernel(lab, reopen):
    shown = reopen(FORMAT_1)
    for i, text in enumerate(SHOWN.values()):
        expect(shown.nth(i).locator(".root")).to_contain_text(text)
    expect(shown.first.locator(".stats > *")).to_contain_text(["min", "max", "mean", "std"])
    shown.first.get_by_role("button", name="exact", exact=True).click()
    expect(shown.first).to_contain_text("0.3333333432674407958984375")
    shown.first.get_by_role("tab", name="Heatmap").click()
    expect(shown.first.locator(".legend")).to_contain_text("3.6666667")
    assert lab.page.locator("#zoo").count() == 0
    assert lab.page.get_by_text("model not found").count() == 0


def test_so_does_one_with_the_further_kinds_of_result(lab, reopen):
    shown = reopen(FORMAT_1.parent.with_name("format_1_more") / "notebook.ipynb")
    for i, text in enumerate(MORE_SHOWN.values()):
        expect(shown.nth(i).locator(".root")).to_contain_text(text)
    shown.first.get_by_role("button", name="added", exact=True).click()
    expect(shown.first.get_by_role("table", name="Layers").locator("tbody tr")).to_have_count(2)


def test_a_reopened_view_says_what_needs_the_kernel(lab, reopen):
    lab.run(LARGE + "%tensorlens x")
    lab.run("import tensorlens as tl\ntl.inspect(np.float32([0.1, 2])).widget()")
    lab.command("docmanager:save")
    large, widget = reopen(lab.file).first, outputs(lab).last
    expect(large.locator("td[data-index='1,2']")).to_have_text("1002")
    expect(widget.locator("td[data-index='0']")).to_have_text("0.1")
    expect(large.get_by_role("status")).to_have_count(0)
    go_to(large, "900, 900")
    expect(large).to_contain_text("This needs the kernel that made the output.")


def test_a_reopened_comparison_offers_no_values(lab, reopen):
    live = lab.run(LARGE + "%tensorlens x, x.T")
    expect(live.get_by_label("Inspect a")).to_be_visible()
    lab.command("docmanager:save")
    view = reopen(lab.file).first
    expect(view.locator(".verdict").first).to_have_text("rearranged")
    expect(view.get_by_label("Inspect a")).to_have_count(0)
    expect(view).not_to_contain_text("Click for the digits")


@pytest.mark.parametrize("extension", [True, False], ids=["extension", "widget alone"])
def test_a_view_survives_clearing_the_first_output_and_reloading(lab, extension):
    config = lab.file.parent.parent / "config" / "labconfig" / "page_config.json"
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(json.dumps({"disabledExtensions": {"jupyterlab-tensorlens": not extension}}))
    try:
        lab.run(LARGE + "%tensorlens x")
        lab.run("%tensorlens x.T")
        lab.page.evaluate(
            "jupyterapp.shell.currentWidget.content.model.cells.get(0).outputs.clear()"
        )
        reload(lab)
        view = outputs(lab).first
        go_to(view, "900, 800")
        expect(view.locator("#cursor")).to_have_text("800900")
        assert lab.page.evaluate(f"jupyterapp.isPluginActivated({PLUGIN!r})") == extension
    finally:
        config.unlink()
        if not extension:
            reload(lab)


def test_fifty_outputs_do_not_store_the_script(lab):
    lab.run("import numpy as np\nfor i in range(50):\n    %tensorlens np.ones(3) * i")
    expect(outputs(lab).locator("td[data-index='0']")).to_have_count(50)
    lab.command("docmanager:save")
    assert lab.file.stat().st_size < 50 * 8000


def test_nbconvert_writes_every_output_readably_without_scripts(browser, tmp_path):
    converted, _ = HTMLExporter().from_notebook_node(nbformat.read(FORMAT_1, 4))
    (tmp_path / "notebook.html").write_text(converted)
    with new_page(browser, offline=True, java_script_enabled=False) as page:
        page.goto((tmp_path / "notebook.html").as_uri())
        texts = page.locator(".jp-OutputArea-output").all_inner_texts()
        assert page.locator("#zoo").count() == 0
    for text, expected in zip(texts, SHOWN.values(), strict=True):
        assert expected in text
