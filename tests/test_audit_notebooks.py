"""The notebooks on audits and on ports, each run from top to bottom in a kernel of its own."""

import nbformat
from nbclient import NotebookClient

from tests.test_tour import TOUR, text_of


def answers(name):
    notebook = nbformat.read(TOUR.with_name(name), 4)
    NotebookClient(notebook, timeout=300, store_widget_state=False).execute()
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not [o for cell in cells for o in cell.outputs if o.get("name") == "stderr"]
    return [text_of(cell) for cell in cells]


def test_finding_an_unstable_line():
    _, one_pass, two_pass, logarithm, bfloat16, autocast, _ = answers("unstable.ipynb")
    assert one_pass.startswith("Unstable.") and "`variance = mean_sq - mean * mean`" in one_pass
    assert two_pass.startswith("Rounding.")
    assert "`probabilities = torch.softmax(logits, -1)`, underflows" in logarithm
    assert "`optimizer.step()`, makes updates too small for bfloat16" in bfloat16
    assert autocast.startswith("Rounding.")


def test_checking_a_ported_model():
    _, padded, swapped, right, _ = answers("porting.ipynb")
    assert padded.startswith("Different.") and "layer 4 (SameConv) of a and 4 (Conv2d)" in padded
    assert "layer 0 (SameConv)" in swapped and "The weights differ" in swapped
    assert right.startswith(("Rounding.", "Identical."))
