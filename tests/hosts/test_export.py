"""What an exported file holds, and how it is written."""

import base64
import os
import stat
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import tensorlens as tl
from tests.pages import data_of


def embedded(page):
    return [base64.b64decode(array["bytes"]) for array in data_of(page)["arrays"]]


def test_an_array_is_embedded_whole_and_once(library, tmp_path):
    values = np.random.default_rng(0).normal(size=(300, 200)).astype("float32")
    x = library.array(values, "float32")
    tl.export(tmp_path / "page.html", tl.inspect(x), tl.inspect({"again": x}))
    assert embedded((tmp_path / "page.html").read_text()) == [values.tobytes()]


def test_the_budget_goes_to_the_smallest_arrays_and_the_page_says_what_it_lacks():
    arrays = {"large": np.ones(3000), "small": np.full(100, 2.0), "middle": np.full(1000, 3.0)}
    page = tl.inspect(arrays).to_html(budget=8800)
    assert embedded(page) == [arrays["small"].tobytes(), arrays["middle"].tobytes()]
    assert "Of 1 array, this page keeps only the overview" in page
    assert embedded(tl.inspect(arrays).to_html(budget=8799)) == [arrays["small"].tobytes()]


def test_a_page_of_a_large_array_stays_small():
    assert len(tl.inspect(np.arange(5e6).reshape(2000, -1)).to_html()) < 500_000


def test_a_broadcast_and_a_sparse_array_cost_only_what_they_store():
    repeated = np.broadcast_to(np.arange(3.0), (10**9, 3))
    sparse = torch.sparse_coo_tensor([[5], [7]], [2.0], (10**6, 10**6), check_invariants=True)
    assert embedded(tl.inspect(repeated).to_html()) == [np.arange(3.0).tobytes()]
    assert embedded(tl.inspect(sparse).to_html()) == [np.float32(2).tobytes()]


def test_values_that_changed_after_a_comparison_are_not_shown_beside_its_verdict():
    a, b = np.arange(100.0), np.arange(100.0)
    result = tl.compare(a, b)
    assert len(embedded(result.to_html())) == 2
    b[50] = 0
    assert embedded(result.to_html()) == []
    assert "they changed after the comparison" in result.to_html()


@pytest.mark.parametrize("size", [100, 5000])
@pytest.mark.parametrize("dtype", ["float16", "float64", "int64"])
def test_a_change_to_any_side_of_a_differing_pair_keeps_its_values_out(library, dtype, size):
    for side in range(3):
        values = [(np.arange(size) % 100 + shift).astype(dtype) for shift in (0, 1, 3)]
        sides = [library.array(x, dtype) for x in values][: max(side + 1, 2)]
        result = tl.compare(*sides[:2], reference=sides[2] if side == 2 else None)
        assert len(embedded(result.to_html())) == len(sides)
        sides[side][-1] = 120
        assert embedded(result.to_html()) == []


def test_the_page_records_versions_threads_and_precision_settings():
    torch.set_float32_matmul_precision("high")
    try:
        footer = (
            tl.inspect(torch.ones(2)).to_html().partition("<footer>")[2].partition("</footer>")[0]
        )
    finally:
        torch.set_float32_matmul_precision("highest")
    threads = f"<dt>torch threads</dt><dd>{torch.get_num_threads()}</dd>"
    for fact in [tl.__version__, np.__version__, torch.__version__, "device cpu", threads]:
        assert fact in footer
    assert "float32 matmul precision: high;" in footer


def test_the_page_holds_no_folder_of_this_machine(tmp_path):
    script = tmp_path / "secret" / "script.py"
    script.parent.mkdir()
    script.write_text(f"def f(x):\n    return (x + len({str(script)!r})).astype('float16') / 3\n")
    scope = {}
    exec(compile(script.read_text(), str(script), "exec"), scope)
    x, f = np.arange(9.0), scope["f"]
    files = {str(script): x, str(tmp_path / "script.py"): x + 1, "/encoder/layer.0/out": x + 2}
    results = [tl.audit(f, x), tl.lineage(tl.track(f)(x)), tl.compare_runs(f, f, x)]
    tl.export(tmp_path / "page.html", tl.inspect(x, name=str(script)), *results, tl.inspect(files))
    page = (tmp_path / "page.html").read_text()
    for folder in [tmp_path.parent, "secret", Path(__file__).parent, sys.prefix]:
        assert str(folder) not in page
    container = data_of(page)["results"][-1]
    keys = ["…/script.py", "…2/script.py", "/encoder/layer.0/out"]
    assert [row["key"] for row in container["view"]["rows"]] == keys
    lowest = [container["children"][key]["view"]["stats"]["min"] for key in keys]
    assert lowest == ["0.0", "1.0", "2.0"]


def test_a_value_that_is_a_path_stays_as_it_is():
    (saved,) = data_of(tl.inspect({"texts": np.array([sys.prefix + "/x"])}).to_html())["results"]
    (shown,) = saved["children"]["texts"]["view"]["window"]["texts"]["shortest"]
    assert sys.prefix[:40] in shown


def test_a_failed_write_leaves_an_existing_file_as_it_was(tmp_path, monkeypatch):
    def fill_the_disk(path, data):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    (tmp_path / "page.html").write_text("before")
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match=r"No space left.*page\.html"):
        tl.inspect(1.0).to_html(tmp_path / "page.html")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"page.html": "before"}


def test_a_folder_is_refused_by_name(tmp_path):
    with pytest.raises(IsADirectoryError, match=tmp_path.name):
        tl.inspect(1.0).to_html(tmp_path)
    with pytest.raises(FileNotFoundError, match=r"missing.page\.html"):
        tl.inspect(1.0).to_html(tmp_path / "missing" / "page.html")
    assert list(tmp_path.iterdir()) == []


def test_writing_again_keeps_a_link_and_the_files_permissions(tmp_path):
    (tmp_path / "page.html").touch(0o600)
    (tmp_path / "link.html").symlink_to("page.html")
    page = tl.inspect(1.0).to_html(tmp_path / "link.html")
    assert (tmp_path / "page.html").read_text() == page
    assert stat.S_IMODE(os.stat(tmp_path / "page.html").st_mode) == 0o600


@pytest.mark.parametrize(
    ("arguments", "options", "error", "cause"),
    [
        (lambda path, r: (r, path), {}, TypeError, "the file first"),
        (lambda path, r: (path,), {}, TypeError, "at least one result"),
        (lambda path, r: (path, np.ones(2)), {}, TypeError, "not numpy.ndarray"),
        (lambda path, r: (path, r), {"budget": "5 MB"}, TypeError, "number of bytes"),
        (lambda path, r: (path, r), {"budget": -1}, ValueError, "from 0 to"),
        (lambda path, r: (path, r), {"budget": 1e12}, ValueError, "a browser cannot"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(tmp_path, arguments, options, error, cause):
    with pytest.raises(error, match=cause):
        tl.export(*arguments(tmp_path / "page.html", tl.inspect(1.0)), **options)
    assert list(tmp_path.iterdir()) == []
