"""In a real JupyterLab, a view is current or says that it is not."""

from playwright.sync_api import expect

from tests.hosts.test_lab import IMPORTS, button, cell

RENEW = "Show it as it is now"


def then(lab, view, code):
    """Run a cell, and come back to the view, which checks itself only while in sight."""
    lab.run(code)
    view.scroll_into_view_if_needed()


def test_a_models_table_and_its_opened_item_are_refreshed_together(lab):
    view = lab.run(IMPORTS + "m = torch.nn.BatchNorm1d(2)\ntl.inspect(m)")
    button(view, "running_mean").click()
    expect(cell(view, 0)).to_have_text("0.0")
    then(lab, view, "m.double()(torch.full((4, 2), 5.0).double());")
    button(view, RENEW).click()
    expect(cell(view, 0)).to_have_text("0.5")
    expect(view).not_to_contain_text("float32")
    expect(button(view, RENEW)).to_have_count(0)


def test_an_opened_item_that_was_deleted_says_so(lab):
    view = lab.run(IMPORTS + "d = {'w': np.arange(3), 'v': np.ones(2)}\ntl.inspect(d)")
    button(view, "w").click()
    expect(cell(view, 2)).to_have_text("2")
    then(lab, view, "del d['w']")
    button(view, RENEW).click()
    expect(view.locator(".opened")).to_have_text("w is no longer there.")
    then(lab, view, "d['w'] = np.array([7])")
    button(view, RENEW).click()
    expect(cell(view, 0)).to_have_text("7")


def test_a_claim_of_sharing_is_taken_back_and_a_rebound_name_is_told(lab):
    view = lab.run(IMPORTS + "a = np.arange(4.0); z = a[1:]\ntl.inspect(z)")
    expect(button(view, "shares memory with a")).to_be_visible()
    then(lab, view, "a = a.copy()")
    expect(view).to_contain_text("z no longer shares memory with a.")
    button(view, RENEW).click()
    expect(button(view, "shares memory with a")).to_have_count(0)
    then(lab, view, "z = None")
    expect(view).to_contain_text("z now names another object.")


def test_every_reading_of_an_array_too_large_to_check_is_read_again(lab):
    view = lab.run(IMPORTS + "L = torch.zeros(3000, 2000)\ntl.inspect(L)")
    cell(view, 5, 3).click()
    expect(view.get_by_role("tabpanel")).to_contain_text("tensor([0.])")
    then(lab, view, "L[5, 3] = 7.25")
    expect(cell(view, 5, 3)).to_have_text("7.25")
    expect(view.get_by_role("tabpanel")).to_contain_text("tensor([7.2500])")


def test_a_verdict_tells_which_operand_has_changed(lab):
    view = lab.run(IMPORTS + "old, new = np.ones(3), np.ones(3)\ntl.compare(old, new)")
    then(lab, view, "new[1] = 2")
    expect(view).to_contain_text("new has changed since this verdict was reached.")
    then(lab, view, "new[1] = 1")
    expect(view).not_to_contain_text("has changed")


def test_an_audit_outlives_its_variables(lab):
    lab.run(IMPORTS + "net = torch.nn.Sequential(*(torch.nn.Tanh() for _ in range(90)))")
    view = lab.run("%%tensorlens\nloss = net(torch.linspace(-1, 1, 9)).square().mean()")
    then(lab, view, "loss = None")
    view.get_by_role("tab", name="Error by step").click()
    button(view, "Show all").click()
    expect(view.get_by_role("table", name="Steps").locator("tbody tr")).to_have_count(93)
