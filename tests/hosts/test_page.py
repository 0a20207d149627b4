"""The static page, opened from disk with the network off."""

from decimal import Decimal

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

import tensorlens as tl
from tests.browser import new_page
from tests.examples import SHOWN, examples
from tests.zoo import HTML, UNSAFE_TO_READ, ZOO

WITHOUT_CELLS = {
    "numpy/empty": "no elements",
    "torch/empty": "no elements",
    "torch/fake": "no values",
    "torch/meta": "no values",
    "torch/uninitialized_parameter": "no shape or values",
}


def test_every_zoo_entry_shows_the_texts_that_python_gives(open_page):
    for name in sorted(set(ZOO) - UNSAFE_TO_READ):
        result = tl.inspect(ZOO[name](), name=name)
        page = open_page(result)
        shown = page.locator("td[data-index]").evaluate_all(
            "cells => cells.map(cell => [cell.dataset.index, cell.textContent])"
        )
        if name in WITHOUT_CELLS:
            assert not shown, name
            assert page.get_by_role("status").inner_text() in result.summary.splitlines(), name
            expect(page.get_by_role("status")).to_contain_text(WITHOUT_CELLS[name])
        else:
            assert shown, name
        for index, text in shown:
            assert text == result.text([int(i) for i in index.split(",") if i]), name


@pytest.mark.parametrize(
    "build", [tl.inspect, lambda x: tl.inspect({HTML: x}), lambda x: tl.memory({HTML: x})]
)
def test_the_users_text_stays_text(open_page, build):
    page = open_page(build(np.array([HTML])))
    expect(page.locator(".root")).to_contain_text(HTML)
    assert page.locator("#zoo").count() == 0


def test_an_element_is_taken_apart(open_page):
    x = torch.tensor([[0, 0, 0], [0, 0, -0.15625]]).bfloat16()
    page = open_page(tl.inspect(x))
    page.locator("td[data-index='1,2']").click()
    panel = page.get_by_role("tabpanel")
    expect(panel.locator(".fields code")).to_have_text(["1", "01111100", "0100000"])
    expect(panel).to_contain_text("-0.155 gap 2-10 ≈ 9.77e-04")
    expect(panel).to_contain_text(
        f"{x[1, 2].data_ptr():#x} = {x.data_ptr():#x} + 1\u00d76 + 2\u00d72"
    )


@pytest.mark.parametrize("notation", ["shortest", "exact", "bits"])
def test_it_fits_a_narrow_panel_without_cutting_a_digit(open_page, notation):
    result = tl.inspect(np.full((4, 30, 20), 0.1))
    page = open_page(result)
    page.set_viewport_size({"width": 300, "height": 900})
    page.get_by_role("button", name=notation, exact=True).click()
    cell = page.locator("td[data-index='0,0,0']")
    cell.click()
    expect(cell).to_have_text(result.text((0, 0, 0), notation=notation))
    page.wait_for_function("document.documentElement.scrollWidth <= 300")
    assert cell.evaluate("td => td.scrollWidth <= td.clientWidth")


def test_any_part_of_an_embedded_array_is_reached_drawn_and_copied(open_page):
    x = (np.arange(600_000.0).reshape(3, 400, 500) / 7).astype("float32")
    x[2, 321, 123] = np.nan
    page = open_page(tl.inspect(x))
    page.get_by_label("Slice or index").fill("1, ::-1, 490:")
    page.get_by_label("Slice or index").press("Enter")
    cell = page.locator("td[data-index='1,399,491']")
    expect(cell).to_have_text(str(x[1, 399, 491]))
    cell.click()
    page.keyboard.press("2")
    expect(cell).to_have_text(str(Decimal(float(x[1, 399, 491]))))
    page.keyboard.press("Control+c")
    expect(page.locator(".note")).to_contain_text(f"np.array({x[1, 399, 491]!s}, dtype=")
    page.keyboard.press("n")
    expect(page.locator("#cursor")).to_have_attribute("data-index", "2,321,123")
    page.get_by_role("tab", name="Heatmap").click()
    for _ in range(3):
        page.get_by_role("button", name="Zoom in").click()
    expect(page.locator(".heatmap .texts")).to_contain_text("nan")
    page.get_by_role("tab", name="Would it fit?").click()
    expect(page.get_by_role("row").filter(has_text="bfloat16")).to_be_visible()
    page.get_by_role("tab", name="Histogram").click()
    page.get_by_role("button", name="by exponent").click()
    expect(page.get_by_role("tabpanel")).to_contain_text("85714.14")


def test_beyond_the_budget_the_overview_and_the_extremes_remain(open_page):
    x = np.ones((2, 1000, 700))
    x[1, 900, 600], x[0, 500, 3] = 1e300, np.nan
    page = open_page(tl.inspect(x), budget=10**6)
    expect(page.locator(".note")).to_contain_text(
        "The values (11.2 MB) are not in this page, since they exceed its budget of 1 MB."
    )
    page.get_by_role("tab", name="Heatmap").click()
    expect(page.locator(".legend")).to_contain_text("nan")
    page.get_by_label("all planes at once").check()
    expect(page.locator(".legend")).to_contain_text("1e+300")
    page.get_by_role("button", name="max", exact=True).click()
    expect(page.locator("td[data-index='1,900,600']")).to_have_text("1e+300")
    page.get_by_role("button", name="Zoom in").click()
    expect(page.get_by_role("tabpanel")).to_contain_text("That is not in this page.")


def test_a_comparison_opens_its_items_cells_and_sides(open_page):
    a = {"same": np.ones(3), "w": np.arange(1.0, 90_001).reshape(300, 300)}
    b = {"same": np.ones(3), "w": a["w"].copy()}
    b["w"][1, 2] += 0.5
    page = open_page(tl.compare(a, b))
    page.locator(".picture").click(position={"x": 1, "y": 1})
    row = page.get_by_role("table", name="Worst in this cell").locator("tbody td")
    expect(row).to_have_text(["[1, 2]", "303.0", "303.5", "0.5", "8.8e+12"])  # steps of 2**-44
    page.get_by_label("Inspect b").click()
    expect(page.locator("#cursor")).to_have_text("303.5")
    page.get_by_role("button", name="same", exact=True).click()
    expect(page.locator(".opened")).to_contain_text("All 3 values are equal")


def test_a_small_side_shows_what_the_page_works_out_from_its_values(open_page):
    a = np.float32([[1, 2], [4, 300.5]])
    page = open_page(tl.compare({"w": a}, {"w": a + np.float32([0, 0.25])}))
    worst = page.get_by_role("table", name="Worst elements").locator("tbody tr").first
    expect(worst.locator("td")).to_have_text(["[0, 1]", "2.00", "2.25", "0.25", "1,048,576"])
    page.get_by_label("Inspect a").click()
    expect(page.locator("td[data-index='1,0']")).to_have_text("4.0")
    expect(page.locator(".stats")).to_contain_text(f"≈ {a.std(dtype=float):.6g}")
    page.get_by_role("button", name="max", exact=True).click()
    expect(page.locator("#cursor")).to_have_text("300.5")
    page.get_by_role("tab", name="Histogram").click()
    expect(page.get_by_role("tabpanel")).to_contain_text("The tallest bar holds 3 of 4 values.")
    page.get_by_role("tab", name="Would it fit?").click()
    expect(page.get_by_role("row").filter(has_text="bfloat16")).to_contain_text("1 25%")


def test_every_kind_of_result_opens_in_one_file_with_its_text_as_text(open_page):
    page = open_page(*examples().values())
    sections = page.locator("main > section")
    for i, expected in enumerate(SHOWN.values()):
        expect(sections.nth(i).locator(".root")).to_contain_text(expected)
    for kind in ("container", "memory"):
        section = sections.nth(list(SHOWN).index(kind))
        section.get_by_role("button", name=HTML, exact=True).click()
        expect(section.locator("td[data-index='0,1']")).to_have_text("0.33333334")
    assert page.locator("#zoo").count() == 0


def test_all_the_steps_of_a_long_audit_are_in_its_page(open_page):
    model = torch.nn.Sequential(*(torch.nn.Tanh() for _ in range(150)))
    page = open_page(tl.audit(model, torch.linspace(-1, 1, 9)))
    page.get_by_role("tab", name="Error by step").click()
    page.get_by_role("button", name="Show all").click()
    expect(page.get_by_role("table", name="Steps").locator("tbody tr")).to_have_count(150)


def test_the_page_is_readable_with_scripts_off(browser, tmp_path):
    tl.export(tmp_path / "page.html", *examples().values())
    with new_page(browser, offline=True, java_script_enabled=False) as page:
        page.goto((tmp_path / "page.html").as_uri())
        for text, expected in zip(
            page.locator("section").all_inner_texts(), SHOWN.values(), strict=True
        ):
            assert expected in text
        assert page.locator("#zoo").count() == 0
