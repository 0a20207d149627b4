import doctest
import inspect
import pickle
import re
import subprocess
import sys

import numpy as np
import pytest

import tensorlens as tl

PUBLIC = {
    "audit",
    "compare",
    "compare_runs",
    "export",
    "guard",
    "inspect",
    "lineage",
    "load",
    "memory",
    "repair",
    "shares_memory",
    "summation_order",
    "testing",
    "track",
}


def test_the_public_names_are_pinned_and_all_load():
    assert set(tl.__all__) == PUBLIC
    assert all(getattr(tl, name).__doc__ for name in PUBLIC)


FUNCTIONS = [getattr(tl, name) for name in sorted(PUBLIC - {"testing"})]
FUNCTIONS += [getattr(tl.testing, name) for name in tl.testing.__all__]


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_docstring_describes_each_parameter_and_the_result(function):
    text, signature = inspect.getdoc(function), inspect.signature(function)
    section = text.partition("\nArgs:\n")[2].partition("\n\n")[0]
    described = re.findall(r"^    (\w[\w, ]*): \S", section, re.MULTILINE)
    assert ", ".join(described).split(", ") == list(signature.parameters)
    assert ("\nReturns:\n" in text) == (signature.return_annotation != "None")


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_docstrings_example_gives_what_it_shows(function, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    [example] = doctest.DocTestFinder().find(function, globs={"np": np, "tl": tl})
    assert any(f".{function.__name__}(" in line.source for line in example.examples)
    assert doctest.DocTestRunner().run(example).failed == 0


def loaded_by(code):
    code = f"import sys; import tensorlens as tl; {code}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_importing_loads_nothing_more():
    assert not loaded_by("pass") & {"numpy", "tensorlens.arrays", "IPython"}


def test_inspecting_loads_no_library_that_the_user_has_not():
    loaded = loaded_by("tl.inspect([1.0, 2.0]).summary; tl.memory({'a': [1]}).summary")
    assert not loaded & {"torch", "scipy", "pandas", "keras", "matplotlib", "IPython"}


def test_looking_at_arrays_loads_no_other_analysis():
    assert "tensorlens.analysis.compare" not in loaded_by("tl.inspect([1.0]).summary")
    loaded = loaded_by("tl.inspect([1.0]).summary; tl.compare([1.0], [2.0]).summary")
    assert not loaded & {"tensorlens.analysis.audit.auditor", "tensorlens.tracing.rewrite"}


def test_a_result_can_be_shown_by_a_process_that_has_only_unpickled_it():
    code = "import pickle, sys; assert 'Different' in pickle.load(sys.stdin.buffer).to_html()"
    subprocess.run([sys.executable, "-c", code], input=pickle.dumps(tl.compare(1, 2)), check=True)
