"""`make test-floors`: a quick part of the tests, on the oldest versions that pyproject.toml allows.

They go into `.venv-floors`. dask and JAX need a newer numpy than the oldest, so they go into a
folder of their own, which comes first on the path for their tests. Arguments are passed to pytest.
"""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / ".venv-floors"
PYTHON = HOME / "bin/python"
NEWER = HOME / "newer/site-packages"  # by that name, an audit tells a library from the user's code

EXTRAS = "torch scipy pandas sklearn numba hdf5 gguf onnx".split()
TOOLS = "hypothesis ipykernel mpmath nbclient playwright pytest pytest-xdist safetensors".split()
TESTS = """test_floors.py test_testing.py arrays/test_reading.py analysis/memory
    analysis/inspection/test_statistics.py analysis/compare/test_verdicts.py
    analysis/compare/test_tables.py analysis/audit/test_reference.py analysis/audit/test_training.py
    analysis/audit/test_whole_calls.py analysis/lineage/test_notes.py analysis/runs/test_runs.py
    backends/test_onnxruntime.py files/test_torch_files.py
    hosts/test_magics.py hosts/test_cell_magic.py hosts/test_tracked_cells.py
    hosts/test_colab.py""".split()

NEWER_EXTRAS = ["dask", "jax"]
NEWER_TOOLS = ["flax==0.12.0", "matplotlib"]  # the oldest matplotlib was built for numpy 1
NEWER_TESTS = """lazy/test_compare.py lazy/test_inspect.py jax/test_arrays.py jax/test_audits.py
    jax/test_references.py""".split()

# By a part of their names, with what they need of a newer or an absent library.
LEFT_OUT = {
    "jupyterlab": "JupyterLab",
    "jax_code": "JAX and flax",
    "RMSNormalization": "ONNX's opset 23",
    "handed_back_as_they_came": "pandas 3, whose `assign` does not copy the other columns",
    "estimated]": "a scipy whose cosine distance is never the integer 0",
}


def oldest(requirements: list[str]) -> list[str]:
    return [each.replace(">=", "==") for each in requirements]


def install(stamp: Path, requirements: list[str], *options: object) -> None:
    wanted = "\n".join(requirements)
    if not stamp.exists() or stamp.read_text() != wanted:
        command = [PYTHON, "-m", "pip", "install", "--quiet", *options, *requirements]
        subprocess.run(list(map(str, command)), check=True)
        stamp.write_text(wanted)


def run(tests: list[str], *first: Path) -> int:
    path = os.pathsep.join(map(str, [*first, ROOT / "src"]))
    command = [PYTHON, "-m", "pytest", *(f"tests/{each}" for each in tests), *sys.argv[1:]]
    command += ["-k", f"not ({' or '.join(LEFT_OUT)})"]
    return subprocess.run(command, cwd=ROOT, env=os.environ | {"PYTHONPATH": path}).returncode


def main() -> int:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

    def of(extras: list[str]) -> list[str]:
        return [x for name in extras for x in project["optional-dependencies"][name]]

    if not PYTHON.exists():
        subprocess.run([sys.executable, "-m", "venv", HOME], check=True)
    install(HOME / ".installed", oldest(project["dependencies"] + of(EXTRAS)) + TOOLS)
    newer = oldest(of(NEWER_EXTRAS)) + NEWER_TOOLS
    install(HOME / ".installed-newer", newer, "--upgrade", "--target", NEWER)
    return max(run(TESTS), run(NEWER_TESTS, NEWER))


if __name__ == "__main__":
    sys.exit(main())
