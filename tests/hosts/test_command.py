import json
import os
import signal
import subprocess
import sys
import time
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

import tensorlens as tl
from tensorlens.core.work import stage
from tensorlens.hosts import progress
from tensorlens.hosts.command import diff as command_diff
from tensorlens.hosts.command.main import main

W = np.random.default_rng(0).standard_normal((20, 30)).astype("f4")
COMMAND = [sys.executable, "-m", "tensorlens"]


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("w.npy", W)
    np.save("near.npy", np.nextafter(W, W[::-1]))
    np.save("far.npy", W + (W > 2))
    np.savez("w.npz", w=W)
    np.savez("two.npz", w=W, b=W[0])
    tensors = {"w": torch.tensor(W), "b": torch.tensor(W[0])}
    torch.save(tensors, "two.pt")
    save_file(tensors, "two.safetensors")
    save_file({k: v.bfloat16() for k, v in tensors.items()}, "half.safetensors")


@pytest.fixture
def run(capsys):
    return lambda *arguments: (main(arguments), *capsys.readouterr())


@pytest.mark.parametrize(
    ("a", "b", "status", "verdict"),
    [
        ("two.npz", "two.pt", 0, "Identical"),
        ("two.pt", "two.safetensors", 0, "Identical"),
        ("w.npy", "w.npz", 0, "Identical"),
        ("w.npz", "near.npy", 0, "Rounding"),
        ("two.pt", "half.safetensors", 0, "Cast"),
        ("w.npy", "far.npy", 1, "Different"),
        ("w.npz", "two.npz", 1, "Different"),
    ],
)
def test_the_status_follows_the_verdict_across_formats(run, a, b, status, verdict):
    found, out, err = run("diff", a, b)
    assert (found, out.partition(".")[0], err) == (status, verdict, "")
    assert "tl." not in out and ".items[" not in out


def test_json_is_strict_and_has_the_figures(run):
    np.save("nan.npy", np.where(W > 2, np.nan, W))
    status, out, _ = run("diff", "near.npy", "nan.npy", "--reference", "w.npz", "--json")
    data = json.loads(out, parse_constant=pytest.fail)
    assert (status, data["ok"], data["closer"], data["max_abs_diff"]) == (1, False, "a", "inf")
    assert data["files"] == {"a": "near.npy", "b": "nan.npy", "reference": "w.npz"}


def test_a_lone_reference_does_not_hide_that_two_names_differ(run):
    np.savez("v.npz", v=W)
    assert run("diff", "w.npz", "v.npz", "--reference", "w.npy")[0] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("show missing.npy", "missing.npy: no such file"),
        ("show .", "both have 'b'"),
        ("diff w.npy two.npz", "b has 2 items (w and b)"),
        ("diff w.npy w.npy --reference two.pt", "the reference has 2 items"),
        ("diff w.npy near.npy --html ./near.npy", "one of the input files"),
        ("show w.npy --html far.npy", "overwrite an array file"),
        ("show w.npy --html nowhere/page.html", "folder does not exist"),
        ("show w.npy --html .", "it is a directory"),
    ],
)
def test_an_error_is_one_line_and_changes_no_file(run, arguments, cause):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, err = run(*arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1) and cause in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_a_bug_is_an_error_and_never_a_verdict(run, monkeypatch):
    monkeypatch.setattr(command_diff, "compare", lambda *_, **__: 1 / 0)
    status, _, err = run("diff", "w.npy", "w.npy")
    assert status == 2 and "unexpected ZeroDivisionError" in err


def test_show_lists_every_item_with_its_extremes(run):
    layers = {f"layer{i}": torch.full((5,), i + 0.5) for i in range(100)}
    torch.save({"model": layers, "bad": torch.tensor([[np.nan]]), "epoch": 7, "by": "me"}, "x.pt")
    status, out, _ = run("show", "x.pt")
    rows = {row[0]: row[1:] for row in map(str.split, out.splitlines())}
    assert status == 0 and "102 arrays and 1 other item: 502 values" in out
    assert rows["model.layer99"][:4] == ["float32", "(5,)", "99.5", "99.5"]
    assert (rows["epoch"][-1], rows["by"][-1]) == ("7", "'me'")
    assert "NaNs or infinities are in bad." in out
    assert "99.5" not in run("show", "x.pt", "--no-stats")[1]


def test_show_gives_one_arrays_first_values(run):
    assert run("show", "w.npy")[1].splitlines()[1].split()[:2] == [str(W[0, 0]), str(W[0, 1])]


def test_names_cannot_steer_the_terminal(run):
    name = "\x1b[2J\nIdentical.\u202e"
    save_file({name: torch.ones(2)}, "x.safetensors", {name: name})
    for arguments in (["show"], ["diff", "two.pt"], ["diff", "--json", "two.pt"]):
        lines = run(*arguments, "x.safetensors")[1].splitlines()
        assert lines
        assert all(line.isprintable() and not line.startswith("Identical") for line in lines)
    assert r"\x1b[2J\nIdentical.\u202e" in run("show", "x.safetensors")[1]


@pytest.mark.parametrize(
    "arguments", ["show two.pt", "show w.npy", "diff w.npy far.npy", "diff two.pt half.safetensors"]
)
def test_a_page_names_its_files_without_their_folder(run, tmp_path, arguments):
    command, *names = arguments.split()
    status, _, err = run(command, *(str(tmp_path / name) for name in names), "--html", "out.html")
    page = Path("out.html").read_text()
    assert status < 2 and not err
    assert all(name in page for name in names) and tmp_path.name not in page
    assert "they changed after the comparison" not in page


@pytest.mark.parametrize("options", ["--budget 5", "--budget 1e12 --html page.html"])
def test_a_budget_needs_a_page_and_has_a_limit(run, options):
    np.save("x.npy", np.ones(100))
    assert main(["show", "x.npy", *options.split()]) == 2
    assert main(["show", "x.npy", "--html", "page.html", "--budget", "799"]) == 0
    assert "exceed its budget of 799 bytes" in Path("page.html").read_text()


def test_two_files_of_one_name_are_told_apart(run, tmp_path):
    os.mkdir("old")
    np.save("old/w.npy", W)
    assert f"a is old/w.npy and b is {tmp_path.name}/w.npy." in run("diff", "old/w.npy", "w.npy")[1]


def test_slow_work_shows_progress_on_stderr_only(run, monkeypatch):
    def slow(*sides, reference, match):
        result = tl.compare(*sides)
        time.sleep(0.3)
        return result

    monkeypatch.setattr(progress, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(progress, "LOG_SECONDS", 0.01)
    monkeypatch.setattr(command_diff, "compare", slow)
    _, out, err = run("diff", "two.npz", "two.npz", "--json")
    assert json.loads(out)["ok"] and "95%" in err and "comparing b" in err


def test_progress_rises_within_one_large_array():
    done = []
    with stage(listener=lambda progress: done.append(progress.fraction)):
        tl.compare(np.ones(2**23, "u1"), np.ones(2**23, "u1"))
    assert done == [i / 8 for i in range(8)]


def test_the_console_script_has_a_version(capsys):
    [script] = entry_points(group="console_scripts", name="tensorlens")
    with pytest.raises(SystemExit, match="0"):
        script.load()(["--version"])
    assert capsys.readouterr().out == f"tensorlens {tl.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "unneeded"),
    [
        ("--help", "numpy"),
        ("diff w.npy near.npy", "ml_dtypes"),
        ("diff two.npz half.safetensors", "safetensors"),
    ],
)
def test_no_library_is_imported_without_need(arguments, unneeded):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments.split()]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in log.splitlines()}
    assert "argparse" in imported
    assert not imported & {unneeded, "torch", "IPython", "matplotlib"}


def test_an_ascii_terminal_gets_readable_text_from_a_piped_file():
    np.savez("x.npz", größe=W)
    out = subprocess.check_output(
        [*COMMAND, "show", "/dev/stdin"],
        input=Path("x.npz").read_bytes(),
        env=os.environ | {"PYTHONIOENCODING": "ascii"},
    )
    assert rb"gr\xf6\xdfe" in out and b"~ " in out


def test_a_closed_pipe_keeps_the_verdict():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [*COMMAND, "diff", "w.npy", "near.npy"], stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_ctrl_c_leaves_no_traceback():
    os.mkfifo("slow.npy")
    process = subprocess.Popen(
        [*COMMAND, "show", "slow.npy"],
        stderr=subprocess.PIPE,
        # A test run in the background passes on that it ignores the signal.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with open("slow.npy", "wb"):  # returns once the command is reading
        process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=30)[1].endswith(b"tensorlens: interrupted\n")
    assert process.returncode == 130
