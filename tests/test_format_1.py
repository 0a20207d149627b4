"""What was saved in format 1 keeps its meaning. The files in format_1*/ are never rewritten."""

import json
from functools import cache
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbconvert import HTMLExporter

from tests.examples import examples, more_examples

FOLDERS = {"format_1": cache(examples), "format_1_more": cache(more_examples)}
SAVED = {
    kind: (saved, make)
    for folder, make in FOLDERS.items()
    for kind, saved in json.loads(
        Path(__file__).with_name(folder).joinpath("dictionaries.json").read_text()
    ).items()
}


def lost(saved, now, path=""):
    """Yield each member of saved data that is gone, or has another type now."""
    if isinstance(saved, dict) and isinstance(now, dict):
        for key, value in saved.items():
            yield from lost(value, now[key], f"{path}.{key}") if key in now else [f"{path}.{key}"]
    elif isinstance(saved, list) and isinstance(now, list):
        for i, value in enumerate(saved):
            yield from lost(value, now[i], f"{path}[{i}]") if i < len(now) else [f"{path}[{i}]"]
    elif type(saved) is not type(now):
        yield path


@pytest.mark.parametrize("kind", SAVED)
def test_a_dictionary_keeps_every_member_that_it_had(kind):
    saved, make = SAVED[kind]
    now = json.loads(json.dumps(make()[kind].to_dict(), allow_nan=False))
    assert list(lost(saved, now)) == []
    assert [now.get(key) for key in ("schema", "kind", "verdict")] == [
        saved.get(key) for key in ("schema", "kind", "verdict")
    ]


def test_a_notebook_run_by_nbconvert_shows_values_and_not_a_widget():
    cell = nbformat.v4.new_code_cell("import numpy, tensorlens\n%tensorlens numpy.float32([1]) / 3")
    notebook = NotebookClient(nbformat.v4.new_notebook(cells=[cell]), timeout=300).execute()
    converted, _ = HTMLExporter().from_notebook_node(notebook)
    assert "<td>0.33333334</td>" in converted
    assert "application/vnd.jupyter.widget-view+json" not in nbformat.writes(notebook)
    assert len(nbformat.writes(notebook)) < 10_000
