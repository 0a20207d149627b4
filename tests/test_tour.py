"""The tour notebook, run from top to bottom in a kernel of its own."""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

TOUR = Path(__file__).parent.parent / "notebooks" / "tour.ipynb"


def text_of(cell):
    return "".join(o.get("text") or o.get("data", {}).get("text/plain", "") for o in cell.outputs)


def test_the_tour_is_saved_without_outputs():
    assert not any(cell.get("outputs") for cell in nbformat.read(TOUR, 4).cells)


def test_the_tour_answers_its_five_questions():
    notebook = nbformat.read(TOUR, 4)
    NotebookClient(notebook, timeout=300, store_widget_state=False).execute()
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not [o for cell in cells for o in cell.outputs if o.get("name") == "stderr"]
    _, printout, digits, moved, line, gram, batched, mean = map(text_of, cells)

    assert "Identical. All 420 values are equal.\na and b are the same memory." in printout
    assert digits.startswith("0.071544915\n0.07154491543769836425781250\n")
    assert "float32" in digits
    assert moved.startswith("Cast. b is exactly a rounded to float32.\n400 of 400 values differ")
    assert line.startswith("Cast.")
    assert "torch.Tensor(values)" in line
    # Whether two ways of summing give the same bits depends on the machine.
    for answer in (gram, batched):
        assert answer.startswith(("Rounding.", "Identical."))
        assert "Against the float64 reference" in answer
    assert mean.startswith("The audit's verdict: rounding.")
    assert mean.splitlines()[1].startswith(("Rounding.", "Cast. a is exactly b rounded"))
