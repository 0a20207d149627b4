"""The side panel in a real JupyterLab: using it, and each way in which its kernel can fail it."""

import json
import os
import re
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

import tensorlens
from tests.browser import SLOW, Lab, lab_server, new_page
from tests.hosts.panel.driving import Panel

SOURCE = str(Path(tensorlens.__file__).parent.parent)
LAUNCH = "from ipykernel.kernelapp import launch_new_instance; launch_new_instance()"
KERNELS = {
    "without": f"import sys; sys.path.remove({SOURCE!r}); {LAUNCH}",
    "older": f"import tensorlens; tensorlens.__version__ = '0.0.1'; {LAUNCH}",
    "foreign": "from ipykernel.ipkernel import IPythonKernel as K; "
    f"K.language_info = {{'name': 'julia'}}; {LAUNCH}",
}
# What JupyterLab logs when a kernel goes away, with or without the panel.
LABS_OWN = re.compile("debug|WebSocket connection|Failed to load resource", re.IGNORECASE)
SESSION = "jupyterapp.shell.currentWidget.sessionContext"


@pytest.fixture(scope="module")
def running(browser, tmp_path_factory):
    home = tmp_path_factory.mktemp("panel")
    for name, code in KERNELS.items():
        argv = [sys.executable, "-c", code, "-f", "{connection_file}"]
        (home / "data" / "kernels" / name).mkdir(parents=True)
        spec = {"argv": argv, "display_name": name, "language": "python"}
        (home / "data" / "kernels" / name / "kernel.json").write_text(json.dumps(spec))
    with lab_server(home) as (url, token), new_page(browser) as page:
        yield Lab(page, url, token, home)


@pytest.fixture
def lab(running):
    """Any error in the console fails a test here, since the panel could make JupyterLab log one."""
    errors = []

    def note(message):
        if message.type == "error" and not LABS_OWN.search(message.text):
            errors.append((message.text, message.location["url"]))

    running.page.on("console", note)
    yield running
    running.page.remove_listener("console", note)
    assert errors == []


@pytest.fixture
def panel(lab):
    """The panel, open on an empty namespace that has never loaded the magics itself."""
    panel = Panel(lab).open()
    lab.run("%reset -f\nimport numpy as np")
    for name in ("Close", "Dismiss"):
        if panel.button(name).count():
            panel.button(name).click()
    lab.command("tensorlens:drop-pins")
    panel.root.get_by_label("Filter").fill("")
    panel.root.get_by_label("Sort").select_option("defined")
    panel.says("No arrays yet")
    return panel


def cell(view, *index):
    return view.locator(f"td[data-index='{','.join(map(str, index))}']")


def printed(lab, code):
    return lab.run(f"print({code})").inner_text().strip()


def test_opening_it_leaves_no_trace_in_the_kernel(lab):
    lab.page.evaluate(f"{SESSION}.restartKernel()")
    lab.run("import sys\nbefore = set(globals())")
    lab.start("1 / 0").get_by_text("ZeroDivisionError").first.wait_for()
    Panel(lab).open().says("No arrays yet")
    facts = (
        "sorted(n for n in set(globals()) - before if not n.startswith('_i')), len(In), "
        "sys.last_type.__name__, 'numpy' in sys.modules"
    )
    assert printed(lab, facts) == "['before'] 4 ZeroDivisionError False"
    expect(lab.page.locator(".jp-InputPrompt").last).to_have_text("[3]:")


def test_it_lists_unfolds_filters_and_sorts(lab, panel):
    lab.run(
        "import torch\n"
        "z = np.zeros((3, 4), 'float32')\n"
        "t = torch.from_numpy(z).T\n"
        "model = torch.nn.Sequential(torch.nn.Linear(100, 50))\n"
        "nest, text = {'k': [1, np.arange(5)]}, 'no array'"
    )
    panel.lists("z", "t", "model", "nest")
    for fact in ["float32", "(4, 3)", "torch · cpu", "48 B", "strides (4, 16) B"]:
        expect(panel.line("t")).to_contain_text(fact)
    expect(panel.line("t")).to_contain_text(printed(lab, "hex(t.data_ptr())"))
    shared = panel.line("t").get_by_text("shared")
    expect(shared).to_have_attribute("title", "It shares memory with z.")
    panel.line("model").click()
    panel.line("model[0]").click()
    panel.lists("z", "t", "model", "[0]", ".weight", ".bias", "nest")
    expect(panel.line("model")).to_contain_text("20.2 kB")
    panel.line("model").click()
    panel.root.get_by_label("Sort").select_option("size")
    panel.lists("model", "z", "t", "nest")
    panel.root.get_by_label("Filter").fill("INT64")
    panel.lists("nest", "['k']", "[1]")


def test_the_inspector_follows_a_name_in_the_panel_and_in_a_tab(lab, panel, tmp_path):
    lab.run("x = np.arange(6.0).reshape(6, 1) / 7")
    panel.line("x").click()
    expect(cell(panel.opened, 5, 0)).to_have_text(repr(5 / 7))
    panel.button("Open in a tab").click()
    tab = lab.page.locator(".tensorlens-tab")
    expect(cell(tab, 5, 0)).to_have_text(repr(5 / 7))
    lab.page.locator(".jp-Notebook").click()
    lab.run("x[5, 0] = 0.5")
    for view in (panel.opened, tab):
        expect(cell(view, 5, 0)).to_have_text("0.5")
    gate = tmp_path / "gate"
    lab.start(f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.02)")
    expect(tab).to_contain_text("The kernel is busy.")
    gate.touch()
    lab.run("x = {'now': x}")
    expect(tab).to_contain_text("dict with 1 array")
    lab.run("del x")
    expect(tab).to_contain_text("There is no x now.")
    lab.run("x = np.array([7])")
    expect(cell(tab, 0)).to_have_text("7")
    lab.page.locator(".lm-TabBar-tab[title^='x in'] .lm-TabBar-tabCloseIcon").click()
    expect(tab).to_have_count(0)


def test_a_float64_takes_one_line_in_the_side_bar(lab, panel):
    value = -1.2345678901234567e-05
    lab.run(f"x = np.full((50, 50), {value!r})")
    panel.line("x").click()
    expect(cell(panel.opened, 0, 0)).to_have_text(repr(value))
    assert panel.root.bounding_box()["width"] <= 250
    assert cell(panel.opened, 0, 0).bounding_box()["height"] < 30


def test_two_are_compared_and_a_pin_keeps_the_earlier_self(lab, panel):
    lab.run("a = np.linspace(0, 1, 50)\nb = a.astype('float32')")
    panel.root.get_by_label("Choose a").check()
    panel.root.get_by_label("Choose b").check()
    expect(panel.opened.locator(".verdict").first).to_contain_text("cast")
    panel.line("a").hover()
    panel.button("Pin a copy of a").click()
    panel.button("Compare with now").click()
    expect(panel.opened.locator(".verdict").first).to_contain_text("identical")
    lab.run("a[3] = 9")
    panel.says("a has changed since this verdict was reached.")
    panel.button("Compare again").click()
    expect(panel.opened).to_contain_text("1 of 50 values differs")
    lab.run("a[4] = 9")
    panel.button("Compare with now").click()
    expect(panel.opened).to_contain_text("2 of 50 values differ")
    panel.root.get_by_role("button", name="Drop a pinned").click()
    panel.lists("a", "b")
    lab.run("huge = np.broadcast_to(1.0, (10**6, 10**6))")
    panel.line("huge").click()
    lab.command("tensorlens:pin")
    panel.says("cannot pin huge: a copy takes 8 TB")
    lab.run("same = huge")
    panel.root.get_by_label("Choose same").check()
    panel.button("Compare").click()
    expect(panel.opened.locator(".verdict").first).to_contain_text("identical")


def test_the_memory_tab_and_the_lineage_switch(lab, panel):
    switch = panel.root.get_by_role("switch")
    switch.check()
    lab.run("a = np.linspace(0, 1, 50)\nb, view = a.astype('float16'), a[::2]")
    expect(panel.line("b")).to_contain_text("float64 → float16")
    lab.command("tensorlens:track")
    expect(switch).not_to_be_checked()
    lab.command("tensorlens:show-memory")
    expect(panel.root).to_contain_text("a and view share memory.")
    lab.run("del view\n%tensorlens --track on")
    expect(panel.root).to_contain_text("No two share a byte.")
    expect(switch).to_be_checked()
    switch.uncheck()


def test_keys_reach_any_of_a_thousand_arrays(lab, panel):
    lab.run("many = [np.full(2, i) for i in range(1000)]")
    panel.lists("many")
    panel.root.get_by_role("tree").focus()
    for key in ["ArrowDown", "ArrowRight", "End", "ArrowUp", "Enter"]:
        lab.page.keyboard.press(key)
    expect(cell(panel.opened, 0)).to_have_text("998")
    expect(panel.line("many[998]")).to_be_in_viewport()
    assert panel.lines.count() < 50
    for key in ["ArrowDown", "Space"]:
        lab.page.keyboard.press(key)
    expect(panel.opened.locator(".verdict").first).to_contain_text("different")
    for key in ["Escape", "ArrowLeft", "ArrowLeft"]:
        lab.page.keyboard.press(key)
    panel.lists("many")
    expect(panel.opened).to_have_count(0)


def test_a_scrolled_list_comes_back_after_it_was_empty(lab, panel):
    make = "import numpy as np\nglobals().update({f'x{i}': np.ones(1) for i in range(200)})"
    lab.run(make)
    filter_by = panel.root.get_by_label("Filter").fill
    for do, emptying, filling in [(filter_by, "nothing", ""), (lab.run, "%reset -f", make)]:
        panel.root.get_by_role("tree").evaluate("list => list.scrollTop = list.scrollHeight")
        expect(panel.line("x199")).to_be_in_viewport()
        do(emptying)
        expect(panel.lines).to_have_count(0)
        do(filling)
        expect(panel.line("x0")).to_be_in_viewport()


def test_pins_wait_their_turn_differ_in_name_and_are_dropped_one_at_a_time(lab, panel, tmp_path):
    lab.run("import os, time\na, b = {'w': np.ones(3)}, np.zeros(3)")
    panel.lists("a", "b")
    lab.start(f"while not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.05)")
    panel.says("The kernel is busy")
    for name in "ab":
        panel.line(name).hover()
        panel.button(f"Pin a copy of {name}").click()
    panel.says("a, b will be pinned")
    (tmp_path / "go").touch()
    panel.lists("a", "b", "a", "b")
    panel.line("a").hover()
    panel.button("Pin a copy of a").click()
    pins = panel.root.locator(".pinned")
    expect(pins).to_have_count(3)
    names = pins.all_inner_texts()
    assert names[0] != names[2]
    pins.first.get_by_role("button", name="Drop").dblclick(delay=400)
    panel.says("Dropped a pinned")
    expect(pins).to_have_count(2)
    panel.button("Undo").click()
    expect(pins).to_have_text(names, use_inner_text=True)


def test_refresh_reads_the_open_view_again(lab, panel, tmp_path):
    go, done = (str(tmp_path / name) for name in ("go", "done"))
    lab.run(
        "import os, threading, time\nx = np.zeros(2)\n"
        "def write():\n"
        f"    while not os.path.exists({go!r}): time.sleep(0.02)\n"
        f"    x[0] = 5; os.mkdir({done!r})\n"
        "threading.Thread(target=write).start()"
    )
    panel.line("x").click()
    expect(cell(panel.opened, 0)).to_have_text("0.0")
    Path(go).touch()
    while not Path(done).exists():
        lab.page.wait_for_timeout(20)
    panel.button("Refresh").click()
    expect(cell(panel.opened, 0)).to_have_text("5.0")


def test_a_long_comparison_shows_how_far_it_is(lab, panel, tmp_path):
    lab.run(
        "import os, time\nfrom tensorlens.core.work import stage\n"
        "from tensorlens.hosts.panel import subjects\n"
        "a, b, real = np.ones(2), np.ones(2), subjects.result_for\n"
        "def slow(*given):\n"
        "    subjects.result_for = real\n"
        "    with stage(total=4) as progress:\n"
        f"        while not os.path.exists({str(tmp_path / 'go')!r}):\n"
        "            progress.report(3); time.sleep(0.02)\n"
        "    return real(*given)\n"
        "subjects.result_for = lambda *x: (slow if x[2:] else real)(*x)"
    )
    panel.root.get_by_label("Choose a").check()
    panel.root.get_by_label("Choose b").check()
    expect(panel.opened).to_contain_text("75%")
    (tmp_path / "go").touch()
    expect(panel.opened.locator(".verdict").first).to_contain_text("identical")


def test_a_tab_is_named_after_its_notebook_and_comes_back_with_the_workspace(lab, panel):
    lab.run("x = np.array([41, 42])")
    panel.line("x").click()
    for _ in range(2):
        panel.button("Open in a tab").click()
    title = lab.page.locator("#jp-main-dock-panel .lm-TabBar-tab", has_text="x in example.ipynb")
    expect(title).to_have_count(1)
    lab.command("docmanager:save-all")
    with lab.page.expect_response(
        lambda x: "workspaces" in x.url and "tensorlens-view" in (x.request.post_data or "")
    ):
        title.click()
        lab.page.locator(".jp-Notebook").click()
    lab.page.reload()
    expect(cell(lab.page.locator(".tensorlens-tab"), 1)).to_have_text("42", timeout=SLOW)
    lab.page.locator("#jupyterlab-splash").wait_for(state="detached", timeout=SLOW)
    title.locator(".lm-TabBar-tabCloseIcon").click()
    lab.page.locator(".jp-Notebook").click()


def test_html_in_names_stays_text(lab, panel):
    html = "<img src=x onerror=alert(1)>"
    lab.run(
        f"globals()[{html!r}] = np.array([{html!r}])\n"
        f"d = {{{html!r}: np.zeros(1, [({html!r}, 'f4')])}}"
    )
    panel.line("d").click()
    panel.lists(html, "d", f"[{html!r}]")
    panel.line(html).click()
    expect(cell(panel.opened, 0)).to_contain_text(html)
    panel.button("Open in a tab").click()
    title = lab.page.locator("#jp-main-dock-panel .lm-TabBar-tab", has_text=html)
    expect(title).to_be_visible()
    expect(lab.page.locator("img[src=x]")).to_have_count(0)
    title.locator(".lm-TabBar-tabCloseIcon").click()


def test_closed_it_sends_the_kernel_nothing(lab, panel):
    lab.run("x = np.ones(3)")
    panel.line("x").click()
    expect(cell(panel.opened, 0)).to_have_text("1.0")
    lab.page.evaluate("jupyterapp.shell.collapseRight()")
    lab.page.evaluate(
        f"""window.sent = [];
        {SESSION}.session.kernel.anyMessage.connect((_, {{ msg, direction }}) => {{
            if (direction === "send") sent.push(msg.header.msg_type);
        }})"""
    )
    lab.run("x[0], y = 5, np.ones(2)")
    lab.run("import time; time.sleep(1)")
    sent = lab.page.evaluate("sent")
    assert sent.count("execute_request") == 2
    assert not [kind for kind in sent if kind.startswith("comm")]
    panel.open().lists("x", "y")
    expect(cell(panel.opened, 0)).to_have_text("5.0")


def test_a_busy_kernel_keeps_the_list_and_answers_afterwards(lab, panel, tmp_path):
    lab.run("import os, time\nx = np.ones(3)")
    panel.lists("x")
    lab.start(f"y = x + 1\nwhile not os.path.exists({str(tmp_path / 'go')!r}): time.sleep(0.05)")
    panel.says("The kernel is busy")
    panel.line("x").click()
    panel.lists("x")
    (tmp_path / "go").touch()
    panel.lists("x", "y")
    expect(cell(panel.opened, 0)).to_have_text("1.0")
    expect(panel.root.get_by_text("The kernel is busy")).to_have_count(0)


def test_it_follows_the_active_notebook_or_console(lab, panel):
    lab.run("first = np.ones(1)")
    panel.lists("first")
    lab.command("notebook:create-new", kernelName="python3")
    panel.says("No arrays yet")
    lab.run("import numpy as np\nsecond = np.ones(1)")
    panel.lists("second")
    lab.command("docmanager:open", path="example.ipynb")
    panel.lists("first")
    # A console on the notebook's kernel is refused JupyterLab's own comms.
    lab.command("notebook:create-console")
    lab.page.evaluate(
        "jupyterapp.shell.activateById(document.querySelector('.jp-ConsolePanel').id)"
    )
    lab.page.wait_for_function(f"{SESSION}.session?.kernel?.status === 'idle'", timeout=SLOW)
    lab.page.evaluate("jupyterapp.shell.currentWidget.console.inject('third = first + 1')")
    panel.lists("first", "third")
    lab.page.evaluate("jupyterapp.shell.currentWidget.dispose()")
    lab.command("docmanager:open", path="example.ipynb")
    lab.run("del first")
    panel.lists("third")


def test_it_recovers_from_a_restart_a_crash_and_a_shutdown(lab, panel):
    lab.run("x = np.ones(3)")
    panel.line("x").click()
    panel.button("Pin a copy").click()
    panel.lists("x", "x")
    lab.page.evaluate(f"void {SESSION}.restartKernel()")
    panel.says("No arrays yet")
    lab.run("import numpy as np, os\nx = np.zeros(3)")
    panel.lists("x")
    expect(cell(panel.opened, 0)).to_have_text("0.0")
    lab.start("os._exit(1)")
    lab.page.locator(".jp-Dialog .jp-mod-accept").click(timeout=SLOW)
    panel.says("No arrays yet")
    lab.page.evaluate(f"{SESSION}.shutdown()")
    panel.says("No kernel is running")
    change_kernel(lab, "python3")
    lab.run("import numpy as np\nagain = np.ones(1)")
    panel.lists("again")


def change_kernel(lab, name):
    lab.page.evaluate(f"async (name) => {{ await {SESSION}.changeKernel({{ name }}) }}", name)


def test_a_kernel_that_cannot_serve_it_says_why(lab, panel):
    change_kernel(lab, "foreign")
    panel.says("Its language is julia")
    change_kernel(lab, "older")
    panel.says(f"The kernel has 0.0.1 and this panel is from {tensorlens.__version__}.")
    change_kernel(lab, "without")
    panel.says("tensorlens is not installed in this kernel")
    lab.run(f"import sys, numpy as np\nsys.path.append({SOURCE!r})\nfound = np.ones(1)")
    panel.lists("found")


def test_files_open_and_are_compared_in_tabs_whose_kernels_end_with_them(lab):
    page, folder = lab.page, lab.file.parent / "download"
    folder.mkdir()
    np.save(folder / "a.npy", [0.25])
    np.save(folder / "b.npy", [0.5])
    (folder / "numpy.py").write_text("open('ran', 'w')")
    kernels = """async () => {
        await jupyterapp.serviceManager.kernels.refreshRunning();
        return [...jupyterapp.serviceManager.kernels.running()].length;
    }"""
    before = page.evaluate(kernels)
    lab.command("filebrowser:go-to-path", path="download")
    a, b = (page.locator(".jp-DirListing-item", has_text=name) for name in ("a.npy", "b.npy"))
    tab = page.locator(".tensorlens-tab:visible")

    def close():
        assert page.evaluate(kernels) == before + 1
        lab.command("application:close")
        for _ in range(100):
            if page.evaluate(kernels) == before:
                return
            page.wait_for_timeout(100)
        raise AssertionError("the kernel is still running")

    a.dblclick()
    expect(tab.locator("td")).to_have_text("0.25", timeout=SLOW)
    close()
    a.click()
    b.click(modifiers=["Control"])
    b.click(button="right")
    page.get_by_role("menuitem", name="Compare").click()
    expect(tab.locator(".verdict").first).to_have_text("different", timeout=SLOW)
    close()
    assert sorted(x.name for x in folder.iterdir()) == ["a.npy", "b.npy", "numpy.py"]
    page.evaluate("jupyterapp.shell.collapseLeft()")


def test_with_the_server_down_it_does_not_blame_the_kernel(lab, panel):
    """It comes last, since it leaves no server."""
    (record,) = (lab.file.parent.parent / "runtime").glob("jpserver-*.json")
    os.kill(json.loads(record.read_text())["pid"], signal.SIGTERM)
    panel.says("No connection to the kernel")
