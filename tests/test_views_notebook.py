"""The notebook on views, run from top to bottom in a kernel of its own."""

import json

from tests.notebooks import read, run, text_of


def test_it_answers_its_questions_and_stays_small():
    notebook = read("views.ipynb")
    cells = run(notebook)
    _, transposed, sliced, restrided, unpacked, astype, image, rows, everything = map(
        text_of, cells
    )

    assert "strides (16, 48, 4) bytes = (4, 12, 1) elements" in transposed
    assert sliced.startswith("share memory: True")
    assert restrided.startswith("share memory: True")
    assert unpacked.startswith("share memory: False")
    assert "red, green and blue lie in one buffer, and have no byte in common." in unpacked
    assert [line.split()[-1] for line in astype.splitlines()] == ["False", "True", "True", "False"]
    assert "shares memory with image" in image
    assert "overlaps itself" in rows
    assert "first_rows keeps a buffer of 32 MB alive for 32 kB" in everything

    # Seven views, with the widgets' state and the one script that they share.
    assert len(json.dumps(notebook)) < 200_000
