"""The side panel in a browser, by what a person sees."""

from playwright.sync_api import expect

from tests.browser import SLOW


class Panel:
    def __init__(self, lab):
        self.lab = lab
        self.root = lab.page.locator("#tensorlens-panel")
        self.lines = self.root.get_by_role("treeitem")
        self.opened = self.root.locator(".panel-opened")

    def open(self):
        self.lab.command("tensorlens:show-arrays")
        return self

    def line(self, name):
        return self.root.get_by_role("treeitem", name=name, exact=True)

    def button(self, name):
        return self.root.get_by_role("button", name=name, exact=True)

    def lists(self, *labels):
        expect(self.lines.locator("b")).to_have_text(list(labels), timeout=SLOW // 2)

    def says(self, text):
        expect(self.root.get_by_role("status").filter(has_text=text)).to_be_visible(
            timeout=SLOW // 2
        )
