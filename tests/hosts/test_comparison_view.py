"""The comparison view in a real JupyterLab and on a static page."""

import re

import numpy as np
import pandas as pd
from playwright.sync_api import expect

import tensorlens as tl
from tests.zoo import HTML

PAIR = """import numpy as np
a = np.random.default_rng(0).standard_normal((1000, 1000), "float32")
b = np.nextafter(a, np.float32(9))
a[123, 456], b[123, 456] = 1.25, 1.27
"""


def rows(view, label):
    return view.get_by_role("table", name=label).locator("tbody tr")


def click_element(view, row, column, side=1000):
    picture = view.get_by_role("application", name="Where a and b differ")
    box = picture.bounding_box()
    x, y = ((at + 0.5) / side for at in (column, row))
    picture.click(position={"x": x * box["width"], "y": y * box["height"]})


def test_one_wrong_element_in_a_million_is_found_by_eye_and_by_click(lab):
    view = lab.run(PAIR + "%tensorlens a, b, a.astype('float64')")
    expect(view.locator(".banner")).to_contain_text("at [123, 456] a is 1.25 and b is 1.27")
    expect(rows(view, "Worst elements").first.locator("mark")).to_have_text(["5", "7"])
    expect(view.locator("dd", has=lab.page.locator(".closer"))).to_contain_text("all digits")
    brightest = view.locator("canvas").evaluate(
        """(canvas) => {
            const { width, height } = canvas;
            const { data } = canvas.getContext("2d").getImageData(0, 0, width, height);
            let at = 0;
            while (at < data.length && !(data[at] === 253 && data[at + 1] === 231)) at += 4;
            return [Math.floor(at / 4 / width) / height, ((at / 4) % width) / width];
        }"""
    )
    assert np.allclose(brightest, [0.123, 0.456], atol=0.01)
    click_element(view, 123, 459)
    cells = rows(view, "Worst in this cell").locator("td")
    expect(cells).to_contain_text(["[123, 456]", "1.25", "1.27"])


def test_a_cell_says_so_when_its_values_have_changed(lab):
    view = lab.run(PAIR + "%tensorlens --as r a, b")
    lab.run("b[123, 456] = 5")
    click_element(view, 123, 459)
    expect(view.get_by_text("The values have changed")).to_be_visible()


def test_picking_an_element_sets_the_widgets_selection(lab):
    view = lab.run(PAIR + "import tensorlens as tl\nw = tl.compare(a, b).widget()\nw")
    view.get_by_role("button", name="[123, 456]").click()
    expect(rows(view, "Worst elements").first).to_have_class("picked")
    expect(lab.run("w.selection")).to_contain_text("{'index': [123, 456]}")


def test_a_container_lists_the_worst_first_and_opens_any_item(lab):
    view = lab.run(
        PAIR + "old = {'same': a[0], 'near': a[1], 'turned': a[:5, :5], 'gone': a[2]}\n"
        "new = {'same': a[0], 'near': b[1], 'turned': a[:5, :5].T}\n"
        "%tensorlens old, new"
    )
    names = rows(view, "Items").locator("td:first-child")
    expect(names).to_have_text(["gone", "turned", "near", "same"])
    view.get_by_role("button", name="turned").click()
    expect(view.locator(".opened .banner")).to_contain_text("transposed: it is a.T.")
    view.get_by_role("button", name="item", exact=True).click()
    expect(names).to_have_text(["same", "near", "turned", "gone"])


def test_a_static_page_keeps_every_digit(open_page):
    page = open_page(tl.compare(np.uint64([7, 2**64 - 1]), np.uint64([7, 2**64 - 2])))
    expect(rows(page, "Worst elements")).to_contain_text(f"{2**64 - 1}{2**64 - 2}1")
    page = open_page(tl.compare(np.float32([0.1, 1]), [0.1, 1]))
    page.get_by_role("button", name="exact").click()
    expect(rows(page, "Worst elements")).to_contain_text(
        "0.100000001490116119384765625"
        + "0.1000000000000000055511151231257827021181583404541015625"
    )


def test_user_text_stays_text(open_page):
    page = open_page(tl.compare({HTML: np.array([HTML])}, {HTML: np.array(["x"])}))
    expect(page.locator(".opened h4").first).to_have_text(HTML)
    expect(rows(page, "Side by side")).to_contain_text(re.compile(re.escape(HTML)))
    expect(page.locator("#zoo")).to_have_count(0)


def test_a_pairing_by_values_shows_each_partner(open_page):
    w = np.random.default_rng(0).normal(size=(4, 3))
    page = open_page(tl.compare({"fc.weight": w}, {"dense/kernel": w.T}, match="values"))
    expect(rows(page, "Items, the worst first")).to_contain_text("dense/kernel, transposed (b.T)")


def test_a_table_within_a_container_opens_down_to_its_values(open_page):
    frame = pd.DataFrame({"shop": ["x", "y"], "price": [1.5, 2.5]})
    page = open_page(tl.compare({"t": frame}, {"t": frame.assign(price=[1.5, 2.75])}))
    expect(rows(page, "Worst elements")).to_contain_text("2.75")
    page.get_by_role("button", name="shop").click()
    expect(page.locator(".opened .opened .banner")).to_contain_text("All 2 values are equal")
