"""The MXNet notebook, run from top to bottom in a kernel of its own."""

from tests.notebooks import read, run, text_of


def test_it_explains_the_error_and_checks_the_port():
    notebook = read("mxnet.ipynb")
    assert not any(cell.get("outputs") for cell in notebook.cells)
    cells = run(notebook)
    (error,) = cells[2].outputs
    cast, lineage, _, weights, wrong, right = map(text_of, cells[3:])

    assert error.ename == "MXNetError"
    assert all(x in "".join(error.traceback) for x in ("net.0.weight", 'net.cast("float64")'))
    assert "float64" in cast
    assert lineage.startswith("widened: float64 → float32 → float64")
    assert "quiet = nd.array(values)" in lineage
    assert weights.startswith("Identical")
    assert wrong.startswith("Different")
    assert "layer 1 (LeakyReLU)" in wrong
    assert right.startswith(("Rounding", "Identical"))
