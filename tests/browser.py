"""Chromium or Firefox, and a real JupyterLab to drive in it."""

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import nbformat
from playwright.sync_api import expect, sync_playwright

CHROMIUMS = [
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
]
EXTENSION = "/jupyterlab-tensorlens/static/"
SLOW = 120_000  # milliseconds for a start-up or a cell, on a busy machine

SETTINGS = {
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "notebook-extension/tracker": {"windowingMode": "none"},
}

expect.set_options(timeout=20_000)


def find_chromium():
    names = [os.environ["CHROMIUM"]] if os.environ.get("CHROMIUM") else CHROMIUMS
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=find_chromium(),
            args=["--disable-gpu", "--disable-quic"],
            ignore_default_args=["--hide-scrollbars"],
        )
        yield browser
        browser.close()


@contextmanager
def firefox():
    """Drive the system's own Firefox, over WebDriver BiDi."""
    path = next(filter(None, map(shutil.which, ["firefox-esr", "firefox"])), None)
    assert path, "Firefox is missing. On Debian: apt-get install firefox-esr"
    with sync_playwright() as playwright:
        browser = playwright.firefox.launch(channel="moz-firefox", executable_path=path)
        yield browser
        browser.close()


@contextmanager
def new_page(browser, **options):
    """Yield a page, and fail afterwards if a script on it raised or logged an error."""
    options = {"viewport": {"width": 1200, "height": 1000}, **options}
    if browser.browser_type.name == "chromium":
        options["permissions"] = ["clipboard-read", "clipboard-write"]
    context = browser.new_context(**options)
    page = context.new_page()
    errors = []

    def on_console(message):
        # JupyterLab's own scripts log errors of theirs, such as a missing optional service.
        url = message.location["url"]
        ours = url.startswith(("blob:", "file:")) or EXTENSION in url
        if message.type == "error" and (ours or "anywidget" in message.text):
            errors.append(message.text)

    def on_raise(error):
        stack = error.stack or error.message
        # ipywidgets raises this in any notebook that is opened with no kernel.
        if "reading 'kernel'" in stack and "jupyterlab-manager" in stack:
            return
        if EXTENSION in stack or not re.search("/static/(lab|notebook)/", stack):
            errors.append(stack)

    page.on("console", on_console)
    page.on("pageerror", on_raise)
    try:
        yield page
    finally:
        context.close()
    assert errors == []


@contextmanager
def lab_server(home: Path, python=sys.executable, app="jupyterlab"):
    """Run JupyterLab or "notebook" on a free local port, from `home`; yield url and token."""
    for name, values in SETTINGS.items():
        file = home / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    (home / "notebooks").mkdir()
    folders = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    token = secrets.token_hex(16)
    env = os.environ | {name: str(home / folder) for name, folder in folders.items()}
    env |= {"JUPYTER_TOKEN": token, "PYTHONPATH": str(Path(__file__).parent.parent)}
    env.pop("MPLBACKEND", None)
    command = [python, "-m", app, "--no-browser", "--allow-root", "--port=0"]
    command += ["--ip=127.0.0.1", "--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    with (home / "server.log").open("w") as log:
        server = subprocess.Popen(command, cwd=home / "notebooks", env=env, stdout=log, stderr=log)
    try:
        yield _wait_for_url(server, home), token
    finally:
        server.terminate()
        server.wait(60)


def _wait_for_url(server, home):
    deadline = time.monotonic() + SLOW / 1000
    while time.monotonic() < deadline and server.poll() is None:
        for file in (home / "runtime").glob("jpserver-*.json"):
            if (text := file.read_text()).endswith("}"):
                return json.loads(text)["url"]
        time.sleep(0.1)
    raise RuntimeError(f"JupyterLab did not start:\n{(home / 'server.log').read_text()}")


class Lab:
    """One notebook, open in JupyterLab with a kernel."""

    def __init__(self, page, url, token, home: Path, route="lab/tree"):
        self.page = page
        self.file = home / "notebooks" / "example.ipynb"
        kernel = {"name": "python3", "display_name": "Python 3"}
        cells = [nbformat.v4.new_code_cell()]
        notebook = nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel})
        nbformat.write(notebook, self.file)
        page.goto(f"{url}{route}/{self.file.name}?token={token}", timeout=SLOW)
        ready = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status"
        page.wait_for_function(f"{ready} === 'idle'", timeout=SLOW)
        page.locator("#jupyterlab-splash").wait_for(state="detached", timeout=SLOW)
        page.evaluate("jupyterapp.shell.collapseLeft()")

    def command(self, name, **args):
        self.page.evaluate(
            "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }",
            [name, args],
        )

    def start(self, code):
        """Start running `code` in a new last cell, and return that cell."""
        position = self.page.evaluate(
            """(source) => {
                const notebook = jupyterapp.shell.currentWidget.content;
                const model = notebook.model.sharedModel;
                if (model.cells.at(-1).getSource())
                    model.addCell({ cell_type: "code", metadata: { trusted: true } });
                model.cells.at(-1).setSource(source);
                notebook.deselectAll();
                notebook.activeCellIndex = model.cells.length - 1;
                window.running = jupyterapp.commands.execute("notebook:run-cell");
                return notebook.activeCellIndex;
            }""",
            code,
        )
        return self.page.locator(".jp-Notebook:visible .jp-Cell").nth(position)

    def run(self, code):
        """Run `code` in a new last cell, and return a locator of its output."""
        cell = self.start(code)
        expect(cell.locator(".jp-InputPrompt")).to_contain_text(re.compile(r"\d"), timeout=SLOW)
        failure = cell.locator("[data-mime-type='application/vnd.jupyter.error']")
        assert not failure.count(), failure.inner_text()
        cell.scroll_into_view_if_needed()
        return cell.locator(".jp-OutputArea")

    def set_theme(self, theme):
        """Switch to "Light" or "Dark"."""
        self.command("apputils:change-theme", theme=f"JupyterLab {theme}")
        self.page.locator(f"body[data-jp-theme-name='JupyterLab {theme}']").wait_for(
            state="attached"
        )
        self.page.locator("#jupyterlab-splash").wait_for(state="detached")

    def clear(self):
        """Leave one empty cell and an empty namespace; imported libraries stay loaded."""
        self.run("%reset -f\n%load_ext tensorlens")
        self.page.evaluate(
            """() => {
                const model = jupyterapp.shell.currentWidget.content.model.sharedModel;
                model.insertCell(0, { cell_type: "code", metadata: { trusted: true } });
                model.deleteCellRange(1, model.cells.length);
            }"""
        )
