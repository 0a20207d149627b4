from playwright.sync_api import expect

from tests.browser import SLOW, Lab, lab_server, new_page
from tests.hosts.panel.driving import Panel


def test_notebook_7_has_the_panel_and_a_place_for_its_tabs(browser, tmp_path):
    with lab_server(tmp_path, app="notebook") as (url, token), new_page(browser) as page:
        lab = Lab(page, url, token, tmp_path, route="notebooks")
        panel = Panel(lab).open()
        lab.run("import numpy as np\nx = np.array([0.25])")
        panel.line("x").click(timeout=SLOW)
        expect(panel.opened.locator("td")).to_have_text("0.25", timeout=SLOW)
        panel.button("Open in a tab").click()
        expect(page.locator(".tensorlens-tab td")).to_be_in_viewport()
        lab.run("x[0], y = 2, x + 1")
        panel.lists("x", "y")
        expect(page.locator(".tensorlens-tab td")).to_have_text("2.0")
        page.evaluate("jupyterapp.shell.collapseRight()")
        page.evaluate(
            """window.sent = [];
            jupyterapp.shell.currentWidget.sessionContext.session.kernel.anyMessage.connect(
                (_, { msg }) => sent.push(msg.content.data?.method))"""
        )
        lab.run("x[0] = 3")
        expect(page.locator(".tensorlens-tab td")).to_have_text("3.0")
        assert "list" not in page.evaluate("sent")
