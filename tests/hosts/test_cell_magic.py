import numpy as np
import pytest
from IPython.core.error import UsageError

SETUP = "import numpy as np\nx = (1e4 + np.random.default_rng(0).random(500)).astype('float32')"
VARIANCE = "mean = x.mean()\nmean_sq = (x * x).mean()\nvariance = mean_sq - mean * mean"


def audited(shell, body):
    shell.run(SETUP)
    outputs = shell.run(f"%%tensorlens --as r\n{body}")
    return shell.user_ns["r"], outputs


def test_the_cell_runs_as_usual_and_its_assignments_are_judged(shell):
    audit, outputs = audited(shell, f"rate = 0.1\nsame = x\n{VARIANCE}")
    x = shell.user_ns["x"]
    assert shell.user_ns["variance"] == (x * x).mean() - x.mean() * x.mean()
    assert list(audit.outputs) == ["mean", "mean_sq", "variance"]
    assert audit.reference["variance"] == pytest.approx(x.astype(float).var(), rel=1e-5)
    # The editor counts the magic's own line.
    assert (audit.culprit.line, audit.culprit.source) == (6, "variance = mean_sq - mean * mean")
    assert outputs[-1]["text/plain"] == audit.summary
    assert "mean_sq - mean * mean" in outputs[-1]["text/html"]


def test_the_last_expression_is_shown_and_judged_and_stays_out_of_out(shell):
    audit, outputs = audited(shell, "x[:2] / 3")
    assert outputs[0]["text/plain"] == repr(shell.user_ns["x"][:2] / 3)
    assert (list(audit.outputs), audit.verdict) == (["result"], "rounding")
    assert shell.user_ns["Out"] == {}
    assert len(audited(shell, "x[:2] / 3;")[1]) == 1


def test_it_leaves_no_name_of_its_own(shell):
    shell.run(SETUP)
    before = set(shell.user_ns)
    with pytest.raises(IndexError):
        shell.run("%%tensorlens\na, b = x[:2]\nx[0] += 1\nx[9999] += 1")
    assert {name for name in set(shell.user_ns) - before if name[0] != "_"} == {"a", "b"}


def test_a_cell_that_raises_shows_the_audit_so_far_and_still_fails(shell):
    with pytest.raises(ZeroDivisionError):
        audited(shell, f"{VARIANCE}\n1 / 0")
    audit = shell.user_ns["r"]
    assert audit.verdict == "unstable"
    assert "raised ZeroDivisionError" in audit.summary


def test_functions_from_this_cell_and_from_earlier_ones_are_watched(shell):
    shell.run("import numpy as np\ndef square_of_mean(x):\n    return np.mean(x) ** 2")
    body = "import math\ndef spread(x):\n    return math.fabs((x * x).mean() - square_of_mean(x))\n"
    audit, _ = audited(shell, body + "v = spread(x)")
    assert (audit.unchecked, audit.culprit.line) == ([], 4)
    assert shell.user_ns["spread"](np.ones(2)) == 0


def test_what_a_cell_writes_into_existing_objects_is_judged(shell):
    shell.run("import numpy as np\nsmall, log = np.zeros(500, 'float16'), {}")
    audit, _ = audited(shell, "small[:] = x\nlog['losses'] = [float(v) / 3 for v in x]")
    assert {path: output.verdict for path, output in audit.outputs.items()} == {
        "small": "cast",
        "log.losses": "rounding",
    }


def test_other_magics_and_dollar_signs_work_inside(shell):
    audit, _ = audited(shell, "text = '$x {x}'\n%time y = x / 3\nz = y * 2")
    assert shell.user_ns["text"] == "$x {x}"
    assert audit.outputs["z"].verdict == "undecided"


def test_code_on_the_magics_line_is_refused(shell):
    with pytest.raises(UsageError, match="takes only flags"):
        shell.run("%%tensorlens x\ny = 1")


def test_a_temporary_does_no_harm_if_all_that_is_made_from_it_is_sound(shell):
    audit, _ = audited(shell, f"{VARIANCE}\nsize = mean_sq + variance")
    assert (audit.ok, audit.culprit, audit.outputs["variance"].verdict) == (True, None, "unstable")
    assert "`variance`" in audit.summary
    assert not audited(shell, f"{VARIANCE}\nsize = mean_sq + variance\nhalf = variance / 2")[0].ok
    assert not audited(shell, f"{VARIANCE}\nsize = mean_sq + variance\nvariance")[0].ok
