"""The inspector in a real JupyterLab, used as a person would."""

import json
from decimal import Decimal

import numpy as np
from playwright.sync_api import expect

IMPORTS = "import numpy as np, torch, tensorlens as tl\n"


def cell(view, *index):
    return view.locator(f"td[data-index='{','.join(map(str, index))}']")


def button(view, name):
    return view.get_by_role("button", name=name, exact=True)


def type_slice(view, text):
    view.get_by_label("Slice or index").fill(text)
    view.get_by_label("Slice or index").press("Enter")


def test_scrolling_and_changing_notation_shows_exact_digits(lab):
    view = lab.run(IMPORTS + "x = torch.arange(150_000.0).reshape(500, 300) / 7\n%tensorlens x")
    expect(cell(view, 0, 1)).to_have_text("0.14285715")
    expect(cell(view, 499, 299)).to_have_count(0)
    cell(view, 0, 1).hover()
    lab.page.mouse.wheel(10**5, 10**5)
    last = np.float32(149_999) / np.float32(7)
    expect(cell(view, 499, 299)).to_have_text(str(last))
    cell(view, 499, 299).click()
    button(view, "exact").click()
    expect(cell(view, 499, 299)).to_have_text(str(Decimal(float(last))))
    button(view, "bits").click()
    expect(cell(view, 499, 299)).to_have_text(f"{last.view('uint32'):032b}")


def test_badges_explain_themselves_on_hover_and_on_focus(lab):
    view = lab.run(IMPORTS + "a = np.ones((2, 3))\nt = torch.from_numpy(a)[1]\n%tensorlens t")
    button(view, "shares memory with a").hover()
    expect(view.get_by_role("tooltip")).to_contain_text("a write to one shows in both")
    lab.page.mouse.move(0, 0)
    button(view, "storage offset 3").focus()
    expect(view.get_by_role("tooltip")).to_contain_text("24 bytes")


def test_any_rank_is_reached_by_slice_slider_and_keys(lab):
    view = lab.run(IMPORTS + "x = np.arange(360_000).reshape(6, 200, 300) + 2**60\n%tensorlens x")
    type_slice(view, "::-1, 150, 290::3")
    expect(view.locator("td").first).to_have_text(str(2**60 + 5 * 60_000 + 150 * 300 + 290))
    view.get_by_label("Position on axis 1").fill("7")
    cell(view, 4, 7, 293).click()
    for key in ["]", "ArrowDown", "ArrowRight", "d", "d"]:  # d, d would delete the cell
        lab.page.keyboard.press(key)
    expect(view.locator("#cursor")).to_have_text(str(2**60 + 3 * 60_000 + 8 * 300 + 296))
    view.get_by_label("Axis of the rows").select_option("1")
    expect(cell(view, 3, 9, 296)).to_be_visible()
    type_slice(view, "0, 200")
    expect(view).to_contain_text("Index 200 is outside axis 1, whose length is 200.")


def test_a_copied_block_reads_back_exactly(lab):
    view = lab.run(IMPORTS + "x = (torch.arange(20.0).reshape(4, 5) / 3).bfloat16()\n%tensorlens x")
    cell(view, 1, 1).click()
    cell(view, 2, 3).click(modifiers=["Shift"])
    lab.page.keyboard.press("Control+c")
    expect(view).to_contain_text("Copied")
    copied = lab.page.evaluate("navigator.clipboard.readText()")
    view.get_by_label("Copy the index").click()
    expect(view).to_contain_text("Copied [1:3, 1:4]")
    check = lab.run(f"y = {copied}\ny.dtype == x.dtype and torch.equal(y, x[1:3, 1:4])")
    expect(check).to_contain_text("True")


def test_a_large_array_waits_to_be_asked_and_its_one_nan_is_found(lab):
    code = "x = np.ones((5000, 4000), 'float32'); x[4321, 1234] = np.nan\n%tensorlens x"
    view = lab.run(IMPORTS + code)
    view.get_by_role("tab", name="Heatmap").click()
    button(view, "Draw the heatmap").click()
    expect(view.locator(".legend")).to_contain_text("nan")
    button(view, "Work out statistics").click()
    button(view, "nan").click()
    expect(view.locator("#cursor")).to_have_attribute("data-index", "4321,1234")
    for _ in range(5):
        button(view, "Zoom in").click()
    expect(view.locator(".heatmap .texts")).to_contain_text("nan")
    lab.run("x[3000, 3000] = 5")
    expect(view).to_contain_text("it may be out of date")
    button(view, "Work it out again").first.click()
    expect(view.locator(".stats")).to_contain_text("max 5.0")


def test_the_heatmap_finds_a_nan_in_another_plane_and_zooms_by_dragging(lab):
    code = "x = np.zeros((3, 100, 100)); x[2, 80, 10] = np.nan; x[0, 7, 7] = 1\n%tensorlens x"
    view = lab.run(IMPORTS + code)
    view.get_by_role("tab", name="Heatmap").click()
    expect(view.locator(".legend")).to_have_text("0.01.0")
    view.get_by_label("all planes at once").check()
    expect(view.locator(".legend")).to_contain_text("nan")
    picture = view.locator(".picture")
    side = picture.bounding_box()["width"] / 100
    picture.hover(position={"x": 10.5 * side, "y": 80.5 * side})
    expect(view.locator("figcaption")).to_have_text("[:, 80:81, 10:11] holds nan")
    view.get_by_label("all planes at once").uncheck()
    first, last = ({"x": n * side, "y": n * side} for n in (5.5, 8.5))
    picture.drag_to(picture, source_position=first, target_position=last)
    expect(view.get_by_role("tabpanel")).to_contain_text("[0, 5:9, 5:9]")
    expect(view.locator(".texts span")).to_have_text(["0.0"] * 10 + ["1.0"] + ["0.0"] * 5)


def test_it_works_by_keyboard_alone(lab):
    view = lab.run(IMPORTS + "x = np.float32([0.1, np.inf, -5, np.inf])\n%tensorlens x")
    view.get_by_label("Slice or index").focus()
    lab.page.keyboard.press("Tab")
    for key, index in [("i", "1"), ("i", "3"), ("m", "2"), ("Home", "0")]:
        lab.page.keyboard.press(key)
        expect(view.locator("#cursor")).to_have_attribute("data-index", index)
    for key in ["3", "Enter"]:
        lab.page.keyboard.press(key)
    expect(view.locator("#cursor")).to_have_text("0x1.99999ap-4")
    expect(view.get_by_role("tabpanel")).to_contain_text("0.100000001490116119384765625")


def test_the_end_of_a_billion_rows_can_be_reached(lab):
    code = "x = np.broadcast_to(np.float32(0.1), (10**9, 2))\n%tensorlens x"
    view = lab.run(IMPORTS + code)
    view.locator(".scroller").evaluate("element => element.scrollTop = element.scrollHeight")
    expect(cell(view, 10**9 - 1, 1)).to_have_text("0.1")
    cell(view, 10**9 - 1, 1).hover()
    lab.page.mouse.wheel(0, -100)
    expect(cell(view, 10**9 - 15, 1)).to_be_visible()


def test_a_change_in_place_is_announced_and_never_mixed_in(lab):
    view = lab.run(IMPORTS + "a = np.zeros((4000, 3)); x = torch.from_numpy(a)\n%tensorlens x")
    expect(view.locator(".stats")).to_contain_text("max 0.0")
    lab.run("a[[0, 3999]] = 7")
    expect(view).to_contain_text("x has changed since this was shown")
    expect(cell(view, 0, 0)).to_have_text("0.0")
    type_slice(view, "3999, 0")
    expect(cell(view, 3999, 0)).to_have_text("7.0")
    assert "max 7.0" in view.locator(".stats").text_content()


def test_a_deleted_variable_is_freed_and_the_view_says_so(lab):
    view = lab.run(IMPORTS + "import weakref\nx = np.arange(9000.0)\n%tensorlens x")
    type_slice(view, "8000")
    expect(cell(view, 8000)).to_have_text("8000.0")
    expect(lab.run("alive = weakref.ref(x); del x; alive() is None")).to_contain_text("True")
    expect(view).to_contain_text("x was deleted. The view keeps what it has shown.")
    expect(cell(view, 8000)).to_have_text("8000.0")


def test_a_request_shows_that_it_waits_for_a_busy_kernel(lab):
    view = lab.run(IMPORTS + "x = np.arange(9000)\n%tensorlens x")
    expect(cell(view, 0)).to_be_visible()
    gate = lab.file.with_name("gate")
    wait = "import os, time\nprint('running')\nwhile not os.path.exists('gate'): time.sleep(0.05)"
    expect(lab.start(wait).locator(".jp-OutputArea")).to_contain_text("running")
    type_slice(view, "8000")
    expect(view).to_contain_text("Waiting for the kernel")
    gate.touch()
    expect(cell(view, 8000)).to_have_text("8000")
    expect(view).not_to_contain_text("Waiting for the kernel")


def test_a_widgets_selection_goes_both_ways(lab):
    code = "import ipywidgets\nw = tl.inspect(np.eye(3)).widget()\nipywidgets.HBox([w])"
    view = lab.run(IMPORTS + code)
    cell(view, 1, 2).click()
    expect(view).to_contain_text("numpy prints")  # a round trip, which the selection went before
    expect(lab.run("w.selection")).to_contain_text("{'index': [1, 2]}")
    lab.run("w.selection = {'index': [2, 0]}")
    expect(view.locator("#cursor")).to_have_attribute("data-index", "2,0")


def test_a_model_is_a_sortable_table_whose_rows_open(lab):
    code = """net = torch.nn.Sequential(*(torch.nn.Linear(2, n + 1) for n in range(40)))
net.append(net[0]); net[39].bias.data[:] = 0.1
%tensorlens net"""
    view = lab.run(IMPORTS + code)
    expect(view).to_contain_text("0.weight and 40.weight are tied")
    expect(view.locator("tbody tr")).to_have_count(82)
    button(view, "values").click()
    button(view, "values").click()
    expect(view.locator("tbody tr").first).to_contain_text("39.weight")
    button(view, "39.bias").click()
    expect(cell(view, 39)).to_have_text("0.1")


def test_the_memory_map_draws_interleaved_slices_apart(lab):
    code = "a = np.arange(4.0); even, odd = a[::2], torch.from_numpy(a)[1::2]; del a\n%tensorlens"
    view = lab.run(IMPORTS + code)
    expect(view).to_contain_text("even and odd lie in one buffer, and have no byte in common.")
    even, odd, even_again, _ = (view.locator(".bar i").nth(i).bounding_box() for i in (0, 2, 1, 3))
    assert even["x"] + even["width"] - 1 < odd["x"] < even_again["x"] - odd["width"] + 1
    button(view, "odd").click()
    expect(cell(view, 1)).to_have_text("3.0")


def test_the_view_follows_the_theme(lab):
    view = lab.run(IMPORTS + "%tensorlens np.eye(2)")
    expect(cell(view, 0, 0)).to_have_css("color", "rgba(0, 0, 0, 0.87)")
    lab.set_theme("Dark")
    expect(cell(view, 0, 0)).to_have_css("color", "rgb(255, 255, 255)")
    lab.set_theme("Light")


def test_a_saved_output_is_small_and_has_static_forms(lab):
    view = lab.run(IMPORTS + "%tensorlens np.full((3000, 3000), 1 / 3)")
    expect(cell(view, 0, 0)).to_be_visible()
    lab.command("docmanager:save")
    (output,) = json.loads(lab.file.read_text())["cells"][0]["outputs"]
    assert lab.file.stat().st_size < 100_000
    for form in ("text/html", "text/plain"):
        assert "0.3333333333333333" in "".join(output["data"][form])


def test_without_its_kernel_a_view_says_so_and_shows_no_earlier_values_as_later_ones(lab):
    large = lab.run(IMPORTS + "x = np.arange(9000)\n%tensorlens x")
    expect(cell(large, 0)).to_be_visible()
    renewed = lab.run("y = np.array([[1.0, 2.0], [3.0, 4.0]])\n%tensorlens y")
    outdated = lab.run("%tensorlens y")
    lab.run("y += 10")
    renewed.scroll_into_view_if_needed()
    button(renewed, "Show it as it is now").click()
    expect(cell(renewed, 0, 0)).to_have_text("11.0")
    outdated.scroll_into_view_if_needed()
    expect(outdated).to_contain_text("has changed since")
    # As from another tab: no connection of this page asks for the restart.
    lab.page.evaluate(
        """async () => {
            const { id } = jupyterapp.shell.currentWidget.sessionContext.session.kernel;
            const { baseUrl, token } = jupyterapp.serviceManager.serverSettings;
            await fetch(`${baseUrl}api/kernels/${id}/restart?token=${token}`, { method: "POST" });
        }"""
    )
    type_slice(large, "8000")
    renewed.get_by_role("tab", name="Heatmap").click()
    button(outdated, "Show it as it is now").click()
    for view in (large, renewed, outdated):
        expect(view).to_contain_text("This needs the kernel that made the output")
