"""The Python that the extension sends to a kernel to find tensorlens there."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tensorlens as tl

SCRIPT = Path(__file__).parents[3].joinpath("js/lab/attach.ts").read_text()
PYTHON = re.search(r"const PYTHON = `(.*?)`", SCRIPT, re.DOTALL)[1]


def attached(folder, *options, version=tl.__version__):
    """Return the status and the loaded modules, where `folder` is searched first."""
    code = PYTHON.replace("${version}", version)
    code += "import sys; print(Answer()); print(*sys.modules)"
    command = [sys.executable, *options, "-c", code]
    status, modules = subprocess.check_output(command, cwd=folder, text=True).splitlines()
    return json.loads(status), modules.split()


def test_the_hook_is_found_and_numpy_is_not_imported(tmp_path):
    status, modules = attached(tmp_path)
    assert status == {"is": "ready"} and "numpy" not in modules


def test_another_version_is_named(tmp_path):
    expected = {"is": "mismatch", "kernel": tl.__version__, "panel": "9"}
    assert attached(tmp_path, version="9")[0] == expected


@pytest.mark.parametrize(
    "file", ["tensorlens/__init__.py", "tensorlens.py", "tensorlens/x.py", "x"]
)
def test_an_unrelated_package_of_the_name_is_not_imported(tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("raise SystemExit(1)")
    status, modules = attached(tmp_path, "-E", "-S")
    assert status == {"is": "missing"} and "tensorlens" not in modules


def test_a_hook_that_raises_is_reported(tmp_path):
    code = f"__version__ = {tl.__version__!r}\ndef load_jupyterlab_panel(): raise OSError('no')"
    (tmp_path / "tensorlens.py").write_text(code)
    assert attached(tmp_path)[0] == {"is": "failed", "message": "OSError: no"}
