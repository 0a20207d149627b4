import subprocess
import sys

import tensorlens as tl

PUBLIC = {
    "audit",
    "compare",
    "compare_runs",
    "export",
    "inspect",
    "lineage",
    "memory",
    "shares_memory",
    "testing",
    "track",
}


def test_the_public_names_are_pinned_and_all_load():
    assert set(tl.__all__) == PUBLIC
    assert all(getattr(tl, name).__doc__ for name in PUBLIC)


def loaded_by(code):
    code = f"import sys; import tensorlens as tl; {code}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", code], text=True).split())


def test_importing_loads_nothing_more():
    assert not loaded_by("pass") & {"numpy", "tensorlens.arrays", "IPython"}


def test_inspecting_loads_no_library_that_the_user_has_not():
    loaded = loaded_by("tl.inspect([1.0, 2.0]).summary; tl.memory({'a': [1]}).summary")
    assert not loaded & {"torch", "scipy", "pandas", "keras", "matplotlib", "IPython"}
