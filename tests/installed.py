"""Building the package, and using an installed copy of it as a person would."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from playwright.sync_api import expect

from tests.browser import SLOW, Lab, lab_server, new_page
from tests.hosts.panel.driving import Panel

CHECKOUT = Path(__file__).parent.parent


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def without_node(folder: Path):
    """Return an environment whose PATH has git, and neither node nor npm."""
    folder.mkdir()
    for name in ("git", "sh"):
        (folder / name).symlink_to(shutil.which(name))
    return os.environ | {"PATH": str(folder)}


def build_sdist(folder: Path):
    """Build from a copy of the files that git knows, so that this checkout's build is untouched."""
    for name in run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=CHECKOUT).split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(CHECKOUT / name, folder / name)
    (folder / "node_modules").symlink_to(CHECKOUT / "node_modules")
    run(sys.executable, "-m", "hatchling", "build", "--target", "sdist", cwd=folder)
    return next(folder.glob("dist/*.tar.gz"))


def build_wheel(sdist: Path, folder: Path, env):
    options = ["--no-deps", "--no-build-isolation", "--no-cache-dir", "--wheel-dir", folder]
    run(sys.executable, "-m", "pip", "wheel", *options, sdist, env=env)
    return next(folder.glob("*.whl"))


def use(browser, venv: Path, home: Path, make: str):
    """Try the magic, the panel, export and the command line on `x`, which the code `make` binds."""
    python = venv / "bin" / "python"
    home.mkdir()
    listed = run(python, "-m", "jupyterlab.labextensions", "list", cwd=home)
    assert re.search(r"jupyterlab-tensorlens v\S+ \S*enabled\S* \S*OK", listed), listed
    with lab_server(home, python) as (url, token), new_page(browser) as page:
        lab = Lab(page, url, token, home)
        panel = Panel(lab).open()
        lab.run(make)
        panel.line("x").click(timeout=SLOW)
        expect(panel.opened.locator("td").last).to_have_text("0.25", timeout=SLOW)
        view = lab.run("%load_ext tensorlens\n%tensorlens x")
        expect(view.locator("td[data-index='1']")).to_have_text("0.25", timeout=SLOW)
        where = lab.run(
            "import numpy, tensorlens as tl\n"
            "tl.export('report.html', tl.inspect(x))\n"
            "numpy.save('x.npy', x)\n"
            "print(tl.__file__)"
        )
        expect(where).to_contain_text(str(venv))
    with new_page(browser, offline=True) as page:
        page.goto((home / "notebooks" / "report.html").as_uri())
        expect(page.locator("td[data-index='1']")).to_have_text("0.25")
    assert "0.25" in run(venv / "bin" / "tensorlens", "show", home / "notebooks" / "x.npy")
