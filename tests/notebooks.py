"""Running one of the example notebooks from top to bottom, in a kernel of its own."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parent.parent / "notebooks"


def read(name):
    return nbformat.read(NOTEBOOKS / name, 4)


def run(notebook):
    """Run it in place and return its code cells, of which none may have written to stderr."""
    NotebookClient(notebook, timeout=300).execute()
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not [o for cell in cells for o in cell.outputs if o.get("name") == "stderr"]
    return cells


def text_of(cell):
    return "".join(o.get("text") or o.get("data", {}).get("text/plain", "") for o in cell.outputs)


def answers(name):
    return [text_of(cell) for cell in run(read(name))]
