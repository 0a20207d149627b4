"""Take the pictures in docs/images from a real JupyterLab: `make screenshots`.

Arguments choose among the scenes.
"""

import sys
import tempfile
from pathlib import Path

from tests.browser import Lab, chromium, lab_server, new_page
from tests.hosts.panel.driving import Panel

IMAGES = Path(__file__).parent.parent / "docs" / "images"


def save(lab, name):
    """Save the last cell with its output."""
    lab.page.mouse.move(0, 0)
    lab.page.wait_for_timeout(500)
    lab.page.locator(".jp-Notebook .jp-Cell").last.screenshot(path=IMAGES / f"{name}.png")


def inspector(lab):
    view = lab.run(
        'weights = np.random.default_rng(0).normal(0, 0.07, (768, 768)).astype("float32")\n'
        "x = torch.from_numpy(weights).T\n"
        "%tensorlens x"
    )
    view.locator("td[data-index='2,1']").click()
    view.get_by_text("torch prints").wait_for()


def heatmap(lab):
    view = lab.run(
        "i = torch.arange(10_000.0)\n"
        "x = torch.sin(i[:, None] / 900) * torch.cos(i / 1500)\n"
        'x[2500, 7000], x[6600, 1200] = float("nan"), 2\n'
        "%tensorlens x"
    )
    view.get_by_role("tab", name="Heatmap").click()
    view.get_by_role("button", name="Draw the heatmap").click()
    view.locator("canvas").wait_for()


def memory(lab):
    view = lab.run(
        "a = np.arange(2400.0)\n"
        "even, odd = a[::2], torch.from_numpy(a)[1::2]\n"
        "head = np.zeros((1000, 1000))[:30]\n"
        "rows = torch.ones(4).expand(3, 4)\n"
        "%tensorlens"
    )
    view.locator(".bar").first.wait_for()


def audit(lab):
    lab.run('readings = (1e4 + np.random.default_rng(0).random(1000)).astype("float32")')
    view = lab.run(
        "%%tensorlens\n"
        "mean = readings.mean()\n"
        "mean_sq = (readings * readings).mean()\n"
        "variance = mean_sq - mean * mean"
    )
    view.locator(".source").wait_for()


def layers(lab):
    lab.run(
        "from torch import nn\n"
        "torch.manual_seed(0)\n"
        "layer = nn.TransformerEncoderLayer(64, 4, 128, dropout=0, batch_first=True)\n"
        "model = nn.TransformerEncoder(layer, 8, enable_nested_tensor=False)\n"
        "x, y = torch.randn(2, 4, 16, 64)"
    )
    view = lab.run("%%tensorlens\nloss = nn.functional.mse_loss(model(x), y)\nloss.backward()")
    view.get_by_label("Unfold layers.1", exact=True).click()
    view.get_by_role("button", name="linear1", exact=True).click()
    view.get_by_label("Worst elements").wait_for()


def runs(lab):
    lab.run(
        "import tensorlens as tl\n"
        "from tests.cases.ports import port_pads_differently\n"
        "case = port_pads_differently()\n"
        "original, port, (spectrogram,) = case.f, case.g, case.args"
    )
    lab.run("tl.compare_runs(original, port, spectrogram)").locator(".errorchart").wait_for()


def lineage(lab):
    lab.run("places = np.array([[48.85661, 2.35222], [48.85658, 2.35231]])\n%tensorlens --track on")
    view = lab.run(
        "points = torch.Tensor(places)\n"
        "origin = torch.from_numpy(places[0])\n"
        "offsets = points - origin\n"
        "%tensorlens --track off offsets"
    )
    view.locator("button.lineage").click()


def repair(lab):
    lab.run("scores = np.float32([[0, 60, 130]])")
    view = lab.run(
        "import tensorlens as tl\n\n\n"
        "def log_odds(scores):\n"
        "    odds = torch.softmax(scores, -1)\n"
        "    return torch.log(odds)\n\n\n"
        "tl.repair(log_odds, torch.tensor(scores))"
    )
    view.locator(".patch").first.wait_for()


def summation(lab):
    output = lab.run(
        "import tensorlens as tl\n\ntl.summation_order(lambda x: x.sum(0), torch.randn(256, 9, 9))"
    )
    output.locator(".legend button").last.click()


def panel(lab):
    """Unlike the others this shows the whole window, and leaves the panel open."""
    lab.page.set_viewport_size({"width": 1180, "height": 820})
    side = Panel(lab).open()
    edge = side.root.bounding_box()
    lab.page.mouse.move(edge["x"] - 2, 400)
    lab.page.mouse.down()
    lab.page.mouse.move(edge["x"] - 130, 400, steps=5)
    lab.page.mouse.up()
    side.root.get_by_role("switch").check()
    lab.run(
        "samples = np.random.default_rng(0).normal(size=(32, 768))\n"
        "x = torch.from_numpy(samples).T\n"
        "half = x.float().bfloat16()\n"
        "model = torch.nn.Linear(768, 64)"
    )
    side.line("half").hover()
    side.button("Pin a copy of half").click()
    side.button("Compare with now").wait_for()
    lab.run("half = half * 3 / 3")
    side.line("samples").click()
    side.button("Open in a tab").click()
    side.button("Compare with now").click()
    side.opened.locator(".verdict").wait_for()
    lab.page.locator(".tensorlens-tab td[data-index='1,1']").wait_for()
    lab.page.mouse.move(0, 0)
    lab.page.wait_for_timeout(1000)
    lab.page.screenshot(path=IMAGES / "panel.png")


def main():
    IMAGES.mkdir(exist_ok=True)
    window = {"viewport": {"width": 1060, "height": 1400}, "device_scale_factor": 1.5}
    with (
        tempfile.TemporaryDirectory() as home,
        chromium() as browser,
        lab_server(Path(home)) as (url, token),
        new_page(browser, **window) as page,
    ):
        lab = Lab(page, url, token, Path(home))
        page.add_style_tag(content=".jp-cell-toolbar, .jp-Collapser { visibility: hidden }")
        scenes = inspector, heatmap, memory, audit, layers, runs, lineage, repair, summation, panel
        for scene in scenes:
            if sys.argv[1:] and scene.__name__ not in sys.argv[1:]:
                continue
            lab.clear()
            lab.run("import numpy as np, torch")
            scene(lab)
            if scene is not panel:
                save(lab, scene.__name__)


if __name__ == "__main__":
    main()
