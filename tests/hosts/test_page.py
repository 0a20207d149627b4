"""The static page, opened from disk with the network off."""

import numpy as np
import pytest
import torch
from playwright.sync_api import expect

import tensorlens as tl
from tests.zoo import HTML, UNSAFE_TO_READ, ZOO


def test_every_zoo_entry_shows_the_texts_that_python_gives(open_page):
    for name in sorted(set(ZOO) - UNSAFE_TO_READ):
        result = tl.inspect(ZOO[name](), name=name)
        page = open_page(result)
        shown = page.locator("td[data-index]").evaluate_all(
            "cells => cells.map(cell => [cell.dataset.index, cell.textContent])"
        )
        assert shown or page.get_by_role("status").inner_text() in result.summary, name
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


def test_a_failed_write_names_the_file_and_leaves_nothing_behind(tmp_path):
    (tmp_path / "taken").mkdir()
    with pytest.raises(IsADirectoryError, match="taken"):
        tl.inspect(1.0).to_html(tmp_path / "taken")
    assert [file.name for file in tmp_path.iterdir()] == ["taken"]
