"""What a repair leaves as it was, and what it refuses to offer."""

import json
import shutil
import subprocess
from collections import deque
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from playwright.sync_api import expect

import tensorlens as tl

pytestmark = pytest.mark.filterwarnings("ignore")

SMALL = np.array([1e-12, 3e-14])


def growth(rate):
    factor = 1 + rate  # <script>alert(1)</script>
    return np.log(factor)


def test_a_training_step_is_tried_from_one_state_and_left_in_it(capsys):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.BatchNorm1d(3), torch.nn.Dropout(), torch.nn.Linear(3, 1))
    optimizer, losses, generator = torch.optim.Adam(model.parameters()), [], np.random.default_rng()

    def step(x):
        x += generator.random()
        p = torch.sigmoid(1000 * model(x))
        loss = -(p.log() + (1 - p).log()).mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
        print(loss)
        return loss

    def state():
        arrays = [x, torch.get_rng_state(), *model.state_dict().values()]
        return [each.tolist() for each in arrays], generator.bit_generator.state

    x = torch.randn(8, 3)
    before = state()
    repair = tl.repair(step, x)
    assert repair.ok and repair.patch.count("logsigmoid") == 2
    assert state() == before and not losses and not optimizer.state and not capsys.readouterr().out
    assert model[2].weight.grad is None


def test_the_patch_applies_to_the_file(tmp_path):
    copy = tmp_path / Path(__file__).name
    copy.write_text(Path(__file__).read_text())
    patch = tl.repair(growth, SMALL).patch
    subprocess.run(["git", "apply", "-p0"], input=patch, text=True, cwd=tmp_path, check=True)
    assert "def growth(rate):\n    return np.log1p(rate)\n" in copy.read_text()


def test_a_helper_is_repaired_only_while_the_repaired_function_runs():
    repair = tl.repair(lambda x: 2 * {"f": growth}["f"](x), SMALL)
    assert repair.fn(1e-20) == 2e-20 and growth(1e-20) == 0
    assert tl.audit(repair.fn, SMALL).ok


def test_a_compiled_function_and_its_repair_share_no_trace():
    fn, x = jax.jit(lambda x: jnp.log(jax.nn.softmax(x))), jnp.array([0.0, 130])
    repair = tl.repair(fn, x)
    assert repair.fn(x).tolist() == [-130, 0] and fn(x).tolist() == [-np.inf, 0]


def test_a_form_that_the_code_only_seems_to_have_is_not_offered():
    class Impostor:
        def __init__(self, x):
            self.x = x

        def exp(self):
            return 1 + 2 * self.x

    def rise(x):
        return Impostor(x).exp() - 1

    assert not tl.repair(rise, SMALL).ok


def test_a_change_whose_reference_is_another_is_not_offered():
    def logs(x):
        y = x * 1
        alias = y
        factor = 1 + y
        alias *= 2
        return np.log(factor)

    repair = tl.repair(logs, SMALL)
    assert not repair.ok and "does not agree with the original's reference" in repair.summary


def test_code_that_does_not_repeat_itself_is_said_to():
    factors = iter(range(1, 99))
    repair = tl.repair(lambda x: np.log(1 + x) * next(factors), SMALL)
    assert not repair.ok and "another result each time" in repair.summary


def test_sound_code_needs_none_and_a_nan_of_the_maths_has_none():
    sound = tl.repair(growth, np.ones(2))
    assert (sound.ok, sound.fn, sound.patch, sound.widened) == (True, growth, None, [])
    assert "no value" in tl.repair(lambda x: x / x, np.zeros(2)).summary.splitlines()[0]


def test_it_is_a_result_like_the_others():
    repair = tl.repair(growth, SMALL)
    data = json.loads(json.dumps(repair.to_dict(), allow_nan=False))
    assert (data["before"]["verdict"], data["after"]["ok"]) == ("unstable", True)
    assert repair.plot().axes[0].patches[1].get_width() > 15
    assert "<script>" not in repair._static_html()


def test_the_cell_runs_once_as_written_and_its_repair_is_shown(shell):
    shell.run("import numpy as np\nx = np.array([1e-12]); runs = []")
    outputs = shell.run("%%tensorlens --repair --as r\nruns.append(1)\ny = 1 + x\nz = np.log(y)")
    space = shell.user_ns
    assert space["runs"] == [1] and space["z"] == np.log(1 + space["x"])
    assert space["r"]._view()["code"] == "runs.append(1)\nz = np.log1p(x)\n"
    assert outputs[-1]["text/plain"] == space["r"].summary


def test_the_page_shows_the_diff_and_the_digits_and_copies_the_code(open_page):
    page = open_page(tl.repair(growth, SMALL))
    expect(page.locator(".patch .good")).to_have_text("+ return np.log1p(rate)")
    expect(page.locator(".patch .bad").first).to_contain_text("<script>")
    expect(page.get_by_label("Correct digits")).to_contain_text("15.9 of 16.0 digits")
    page.evaluate("navigator.clipboard.writeText = async (x) => { window.copied = x }; 0")
    page.get_by_role("button", name="Copy the new code").click()
    expect(page.get_by_text("Copied.")).to_be_visible()
    assert page.evaluate("copied") == "def growth(rate):\n    return np.log1p(rate)\n"


def test_sets_long_buffers_and_counts_in_a_class_are_put_back():
    class Counted:
        calls = 0

    seen, buffer = set(), deque(range(999), 999)

    def fn(x):
        Counted.calls += 1
        seen.add(len(seen))
        buffer.append(-1)
        return np.log(1 + x)

    assert tl.repair(fn, np.array([1e-13])).ok
    assert (Counted.calls, seen, list(buffer)) == (0, set(), list(range(999)))


@pytest.mark.skipif(not shutil.which("git"), reason="git applies the patch")
@pytest.mark.parametrize(("end", "last"), [("\n", ""), ("\r\n", "\r\n")])
def test_a_patch_applies_whatever_the_line_ends(end, last, tmp_path):
    file = tmp_path / "growth.py"
    text = end.join(["import numpy as np", "def f(x):", "    return np.log(1 + x)"]) + last
    file.write_bytes(text.encode())
    exec(compile(text, file, "exec"), names := {})
    patch = tl.repair(names["f"], np.array([1e-13])).patch
    subprocess.run(["git", "apply", "-p0"], input=patch.encode(), cwd=tmp_path, check=True)
    assert file.read_bytes().decode() == text.replace("log(1 + x)", "log1p(x)")
