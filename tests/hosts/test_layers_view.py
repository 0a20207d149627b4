"""An audit of a model answers by layer, and what matters comes into sight on a small screen."""

import re

import numpy as np
import pytest
import torch
from playwright.sync_api import expect
from torch import nn

import tensorlens as tl

LAPTOP = {"width": 1366, "height": 768}


@pytest.fixture(scope="module")
def training():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True)
    model = nn.TransformerEncoder(layer, 8, enable_nested_tensor=False)
    opt, x = torch.optim.Adam(model.parameters()), torch.randn(2, 4, 16)

    def step():
        nn.functional.mse_loss(model(x), x).backward()
        opt.step()

    return tl.audit(step)


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor


def rows(page, name):
    return page.get_by_role("table", name=name).locator("tbody tr")


def test_weights_gradients_and_state_go_by_the_models_paths():
    model = nn.Sequential(*[nn.Sequential(nn.Sequential(nn.Sequential(nn.Linear(2, 2))))])
    opt = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def step():
        model(torch.full((2,), 0.3)).square().sum().backward()
        opt.step()

    step()
    paths = [f"model.{name}" for name, _ in model.named_parameters()]
    forms = ("{}", "{}.grad", "opt.state[{}]['momentum_buffer']")
    assert set(tl.audit(step).outputs) == {form.format(x) for x in paths for form in forms}


def test_a_sound_result_reads_in_two_lines_with_one_way_to_write_a_number(training, open_page):
    assert training.ok and len(training.summary.splitlines()) == 2
    page = open_page(training)
    note = page.get_by_text("A gradient counts as a whole")
    expect(note).to_be_hidden()
    page.get_by_text("How this was judged").click()
    expect(note).to_be_visible()
    exponents = re.findall(r"\de([-+]?\d+)", page.locator(".root").inner_text())
    assert exponents and all(re.fullmatch(r"[-+]\d\d+", each) for each in exponents)


def test_steps_go_by_the_function_that_was_called():
    def f(x, w):
        y = nn.functional.linear(x, w, w[0])
        z = torch.addmm(w[0], y, w)
        return nn.functional.normalize(z @ w).sum().backward()

    audit = tl.audit(f, torch.rand(3, 3), torch.rand(3, 3, requires_grad=True))
    steps = audit._answer_whole()["steps"]
    forward = [step["op"] for step in steps if not step["backward"]]
    assert forward[:4] == ["linear", "addmm", "matmul", "normalize"]
    assert {"linear", "matmul"} <= {step["op"] for step in steps if step["backward"]}
    assert [step.op for step in audit.steps[:3]] == ["addmm", "addmm", "mm"]


def test_a_sort_covers_all_steps_and_all_layers(training, open_page):
    worst = max(training.steps, key=lambda step: step.error_added)
    page = open_page(training)
    expect(page.locator(".errorchart .band text")).to_contain_text(
        [f"layers.{n}" for n in range(8)]
    )
    page.get_by_role("button", name=worst.phase, exact=True).click()
    page.get_by_role("button", name="added", exact=True).click()
    expect(rows(page, "Layers").first).to_contain_text(f"{worst.error_added:.2g}")
    page.get_by_role("tab", name="Error by step").click()
    page.get_by_role("button", name="added", exact=True).click()
    expect(page.get_by_text("Showing")).to_have_count(0)
    expect(rows(page, "Steps").first).to_contain_text(f"{worst.error_added:.2g}")


def test_the_tree_tells_how_near_a_layer_comes_to_its_dtypes_limits(open_page):
    inner = nn.Sequential(Scale(30_000.3), Scale(1 / 30_000))
    model = nn.Sequential(Scale(0.9), inner, Scale(0.0003))
    page = open_page(tl.audit(model, torch.tensor([0.5, 1.1]).half()))
    limits, peak = np.finfo("float16"), 1.1 * 0.9 * 30_000
    top, bottom = float(limits.max) / peak, 1.1 * 0.9 * 0.0003 / float(limits.smallest_normal)
    found = [row.inner_text() for row in rows(page, "Layers").all()]
    assert len(found) == 5
    for text, times in zip([found[1], found[2], found[4]], [top, top, bottom], strict=True):
        shown, side = re.search(r"([\d.]+)\u00d7 (\w+) float16", text).groups()
        assert side == ("below" if times == top else "above")
        assert times / 1.1 < float(shown) <= times * 1.02
    page.get_by_label("Unfold 1").click()
    expect(rows(page, "Layers")).to_have_count(3)


def test_the_culprits_line_is_in_sight_in_a_long_function(open_page, tmp_path):
    file = tmp_path / "long.py"
    file.write_text("def f(x):\n" + "    x = x * 1.01\n" * 50 + "    return (x + 1e7) - 1e7\n")
    scope = {}
    exec(compile(file.read_text(), file, "exec"), scope)
    page = open_page(tl.audit(scope["f"], np.float32([0.3])))
    page.set_viewport_size(LAPTOP)
    expect(page.locator(".source .culprit")).to_be_in_viewport(ratio=0.9)


def test_the_first_layer_that_parts_is_in_sight_and_a_click_moves_nothing(open_page):
    a, b = (nn.Sequential(*(Scale(1.01 + (n == at)) for n in range(50))) for at in (None, 40))
    page = open_page(tl.compare_runs(a, b, torch.rand(5)))
    page.set_viewport_size(LAPTOP)
    expect(page.locator("tr.picked")).to_contain_text("40")
    expect(page.locator("tr.picked")).to_be_in_viewport(ratio=0.9)
    earlier = page.get_by_role("button", name="39 Scale")
    before = earlier.bounding_box()
    page.mouse.click(before["x"] + 5, before["y"] + 5)
    expect(page.locator("tr.picked")).to_contain_text("39")
    assert earlier.bounding_box() == before


def test_a_cells_digits_and_an_array_from_the_map_come_into_sight(open_page):
    a = np.random.default_rng(0).normal(size=(600, 500))
    page = open_page(tl.compare(a, a + 1e-3, reference=a))
    page.set_viewport_size(LAPTOP)
    picture = page.locator(".picture")
    before = picture.bounding_box()
    picture.click(position={"x": 9, "y": 9})
    expect(page.get_by_role("table", name="Worst in this cell")).to_be_in_viewport(ratio=0.9)
    assert picture.bounding_box() == before
    page = open_page(tl.memory({f"x{n}": np.ones((30, 4)) for n in range(30)}))
    page.get_by_role("button", name="x0", exact=True).click()
    expect(page.get_by_role("grid")).to_be_in_viewport(ratio=0.9)
