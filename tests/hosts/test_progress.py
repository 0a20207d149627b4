import numpy as np

import tensorlens as tl
from tensorlens.hosts import progress


def test_a_long_audit_shows_progress_apart_from_what_the_code_prints(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.0)
    with (tmp_path / "terminal").open("w") as terminal:
        monkeypatch.setattr("sys.__stderr__", terminal)
        tl.audit(lambda x: print(x * 2), np.ones(1))
    assert "1 step in" in (tmp_path / "terminal").read_text()
    assert capsys.readouterr() == ("[2.]\n", "")
