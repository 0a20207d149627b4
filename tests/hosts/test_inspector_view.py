"""Selecting, jumping and copying in the inspector, on the static page."""

import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16
from playwright.sync_api import expect

import tensorlens as tl
from tests.hosts.test_lab import button, cell, type_slice


def at(page, *index):
    expect(page.locator("#cursor")).to_have_attribute("data-index", ",".join(map(str, index)))


def copied(page, what):
    code = page.locator(".note code")
    earlier = code.all_inner_texts()
    page.get_by_label(f"Copy the {what}").click()
    for text in earlier:
        expect(code).not_to_have_text(text)
    return code.inner_text()


def test_a_click_on_all_planes_goes_to_the_value_that_the_cell_shows(open_page):
    x = np.random.default_rng(0).random((3, 4, 5, 6))
    x[2, 1, 0, 0], x[1, 3, 1, 1], x[0, 2, 2, 2], x[2, 2, 3, 3] = np.nan, -np.inf, 50, -40
    page = open_page(tl.inspect(x))
    page.get_by_role("tab", name="Heatmap").click()
    page.get_by_label("all planes at once").check()
    expect(page.locator(".legend")).to_contain_text("nan")
    for n, plane in enumerate([(2, 1), (1, 3), (0, 2), (2, 2)]):
        box = page.locator(".picture").bounding_box()
        place = {"x": (n + 0.5) * box["width"] / 6, "y": (n + 0.5) * box["height"] / 5}
        page.locator(".picture").click(position=place)
        at(page, *plane, n, n)


def test_the_slice_box_reads_as_python_does(open_page):
    x = np.arange(4 * 20 * 6).reshape(4, 20, 6)
    page = open_page(tl.inspect(x, name="x"))
    for text in ["x[2][1]", "x[::-1][1][5:][::3, 2]", "d['k'].w[1, 3 : 5]", "[..., 2][1_0:, -1]"]:
        subscripts = text[text.index("[", 5 * text.startswith("d")) :].replace("1_0", "1")
        type_slice(page, text.replace("1_0", "0_1"))
        expected = eval("x" + subscripts).ravel().tolist()
        expect(page.locator("td[data-index]")).to_have_text(list(map(str, expected)))
    type_slice(page, "3 17")
    expect(page.locator(".note")).to_contain_text("Put a comma between two axes.")


def test_the_keys_go_on_working_after_a_jump(open_page):
    x = np.zeros((3, 4, 5))
    x[1, 2, 3] = x[2, 0, 1] = np.nan
    page = open_page(tl.inspect(x))
    type_slice(page, "0, :1, :2")
    button(page, "nan").click()
    at(page, 1, 2, 3)
    page.keyboard.press("ArrowLeft")
    at(page, 1, 2, 2)
    type_slice(page, "2, :1, :1")
    cell(page, 2, 0, 0).click()
    page.keyboard.press("n")
    at(page, 2, 0, 1)
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowRight")
    at(page, 2, 0, 2)


@pytest.mark.parametrize("convert", [torch.tensor, lambda x: x.astype(bfloat16)])
def test_what_is_copied_is_what_was_selected_and_runs(open_page, convert):
    plain = np.arange(144.0).reshape(2, 3, 4, 3, 2)
    x = convert(plain)
    scope = {"np": np, "torch": torch, "x": x}
    page = open_page(tl.inspect(x))
    type_slice(page, "1, 2, 0:3, 0:2, 0:2")
    cell(page, 1, 2, 0, 0, 0).click()
    copy = eval(copied(page, "slice"), scope)
    assert copy.dtype == x.dtype and copy.tolist() == plain[1, 2, 0:3, 0:2, 0:2].tolist()
    type_slice(page, "1, 2, ::-1, ::-1, 0")
    cell(page, 1, 2, 3, 2, 0).click()
    cell(page, 1, 2, 1, 1, 0).click(modifiers=["Shift"])
    expected = plain[1, 2, 3:0:-1, 2:0:-1, 0].tolist()
    assert eval(copied(page, "block"), scope).tolist() == expected
    assert eval("x" + copied(page, "index"), scope).tolist() == expected


def test_beyond_the_budget_a_page_reaches_some_nans_and_says_how_many(open_page):
    x = np.ones((400, 400))
    x[::40, 300] = np.nan
    page = open_page(tl.inspect(x), budget=1000)
    for row in range(0, 320, 40):
        button(page, "nan").click()
        at(page, row, 300)
        expect(page.locator("#cursor")).to_have_text("nan")
    button(page, "nan").click()
    expect(page.get_by_text("This page has only the first 8 of the 10")).to_be_visible()


def test_the_map_shows_that_finely_interleaved_slices_are_apart(open_page):
    a = np.zeros(3000)
    page = open_page(tl.memory({"a": a, "even": a[::2], "odd": a[1::2], "fourth": a[::4]}))
    expect(page.locator(".lane", has_text="apart from even and fourth")).to_contain_text("odd")
    expect(page.get_by_role("button", name="apart from odd")).to_have_count(2)
    for bar, phase in zip(page.locator(".bar.striped").all(), ["0", "0.5", "0"], strict=True):
        expect(bar).to_have_css("--phase", phase)
