import numpy as np
from playwright.sync_api import expect

from tensorlens.analysis.summation.bench import Bench
from tensorlens.analysis.summation.study import study_kernel
from tensorlens.results.summation import result
from tests.summing import normal


def two_orders(x):
    """The last row of the result keeps two interleaved sums."""
    total = np.cumsum(x, 0)[-1]
    total[-1] = np.cumsum(x[::2, -1], 0)[-1] + np.cumsum(x[1::2, -1], 0)[-1]
    return total


def test_a_click_on_the_map_shows_that_positions_tree(open_page, monkeypatch):
    monkeypatch.setattr(result, "_PICTURE_BYTES", 0)  # so that the view has to ask for it
    x = normal(40, 3, 4)
    study = study_kernel(Bench(lambda: two_orders(x), [x]), two_orders(x))
    found = result.SummationOrder(study)
    found._account.notes.append("<img src=x onerror=alert(1)>")
    page = open_page(found)
    tree = page.get_by_label("Tree of additions")
    expect(tree).to_contain_text("Additions at [0, 0]")
    expect(tree).to_contain_text("40 terms in sequence0 to 39")
    expect(page.get_by_text("<img src=x onerror=alert(1)>")).to_be_visible()

    page.locator(".order-map").click(position={"x": 25, "y": 45})
    expect(tree).to_contain_text("Additions at [2, 1]")
    expect(tree).to_contain_text("2 interleaved sums of 20")
    expect(tree).to_contain_text("1, 3, 5 … 39")
    tree.get_by_role("button", name="20 terms in sequence").first.click()
    tree.get_by_role("button", name="17 more").click()
    expect(tree.get_by_text("one term")).to_have_count(20)

    page.locator(".order-map").press("ArrowUp")
    expect(tree).to_contain_text("Additions at [1, 1]")
    expect(page.get_by_role("button", name="The first 8 positions")).to_have_attribute(
        "aria-pressed", "true"
    )
