"""The recipes of docs/architecture.md work, as that page has them, in a copy of the package."""

import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import tensorlens

PAGE = (Path(__file__).parent.parent / "docs/architecture.md").read_text()


def code_under(heading):
    section = PAGE.partition(f"### {heading}\n")[2].partition("\n#")[0]
    return list(map(textwrap.dedent, re.findall(r"```python\n(.*?) *```", section, re.DOTALL)))


@pytest.fixture
def package(tmp_path):
    source, ignored = Path(tensorlens.__file__).parent, shutil.ignore_patterns("static")
    return shutil.copytree(source, tmp_path / "tensorlens", ignore=ignored)


def printed(package, code):
    script = package.parent / "script.py"
    script.write_text(f"import numpy as np, tensorlens as tl\n{textwrap.dedent(code)}")
    return subprocess.check_output([sys.executable, script], text=True)


def test_a_library_is_one_new_folder(package):
    [backend] = code_under("Adding a library")
    (package / "backends/array").mkdir()
    (package / "backends/array/__init__.py").write_text(backend)
    code = """
        import array
        x = array.array("f", [0.1, 2.5])
        print(tl.inspect(x).library, tl.inspect(x).stats.max, tl.compare(x, [0.1, 2.5]).verdict)
        print(tl.memory({"x": x, "view": np.asarray(x)[1:]}).groups)
    """
    assert printed(package, code) == "array 2.5 cast\n[['x', 'view']]\n"


def test_an_operation_is_a_reference_an_entry_and_a_word(package):
    code = """
        from scipy.special import exprel
        audit = tl.audit(lambda x: exprel(x), np.array([0.0, 0.3]))
        print(audit.verdict, len(audit.unchecked))
    """
    assert printed(package, code) == "undecided 1\n"
    files = ("precision/exponential.py", "operations/table.py")
    for file, addition in zip(files, code_under("Adding an operation"), strict=True):
        (package / file).write_text((package / file).read_text() + addition)
    rows = package / "backends/numpy/operators.py"
    rows.write_text(rows.read_text().replace('""": unary', ' exprel""": unary'))
    assert printed(package, code) == "rounding 0\n"
