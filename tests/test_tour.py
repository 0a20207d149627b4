"""The tour notebook, run from top to bottom in a kernel of its own."""

from tests.notebooks import answers, read


def test_the_tour_is_saved_without_outputs():
    assert not any(cell.get("outputs") for cell in read("tour.ipynb").cells)


def test_the_tour_answers_its_five_questions():
    _, printout, digits, moved, line, gram, batched, mean = answers("tour.ipynb")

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
