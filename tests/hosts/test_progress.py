import io
import re
from types import SimpleNamespace

import numpy as np

import tensorlens as tl
from tensorlens.core.work import Progress, finish, stage
from tensorlens.hosts import progress


def test_a_long_audit_shows_progress_apart_from_what_the_code_prints(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.0)
    with (tmp_path / "terminal").open("w") as terminal:
        monkeypatch.setattr("sys.__stderr__", terminal)
        tl.audit(lambda x: print(x * 2), np.ones(1))
    assert "1 step in" in (tmp_path / "terminal").read_text()
    assert capsys.readouterr() == ("[2.]\n", "")


def test_a_comparison_inside_an_audit_leaves_its_count_of_steps(monkeypatch, tmp_path):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.0)
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.0)
    with (tmp_path / "log").open("w") as log:
        monkeypatch.setattr("sys.__stderr__", log)
        tl.audit(lambda x: (x * 2, tl.compare(x, x).ok, x * 3), np.ones(100))
    counts = list(map(int, re.findall(r"(\d+) steps? in", (tmp_path / "log").read_text())))
    assert len(counts) >= 2 and counts == list(range(1, len(counts) + 1))


def test_a_terminals_line_is_rewritten_within_its_width_and_then_erased():
    written = []
    terminal = SimpleNamespace(isatty=lambda: True, fileno=io.StringIO().fileno)
    line = progress.ProgressLine(terminal, written.append)
    for task in ("größe\x1b" * 50, "b"):
        line.quiet = 0
        line.update(Progress(task=task, total=4, done=1))
    line.clear()
    assert written[0].startswith(r"tensorlens: 25%, 0 s, gr??e\x1b") and len(written[0]) == 80
    assert written[1:] == ["tensorlens: 25%, 0 s, b".ljust(79) + "\r", " " * 23 + "\r"]


def test_a_generator_reports_as_its_stages_share_of_the_whole():
    seen = []
    with stage(listener=lambda now: seen.append(now.fraction)), stage(start=0.5, share=0.25):
        finish(iter([0.5, 1.0]))
    assert seen == [0.625, 0.75]
