"""A dask array in a real JupyterLab."""

from playwright.sync_api import expect

SETUP = """
import threading, dask.array as da, numpy as np
gate, computed = threading.Event(), []
def load(chunk, block_id):
    computed.append(block_id)
    if block_id != (0, 0):
        gate.wait()
    return chunk
x = da.arange(90_000.0).reshape(300, 300).rechunk(100).map_blocks(load, meta=np.ones((0, 0)))
%tensorlens x
"""


def test_statistics_wait_for_a_click_and_can_be_stopped(lab):
    view = lab.run(SETUP)
    expect(view.locator("td[data-index='1,2']")).to_have_text("302.0")
    for _ in range(2):  # the view checks its array after each cell
        expect(lab.run("print(computed)")).to_have_text("[(0, 0)]")
    start = view.get_by_role("button", name="Work out statistics")
    start.click()
    view.get_by_role("button", name="Stop").click()
    expect(lab.run("gate.set(); print('open')")).to_have_text("open")
    start.click()
    expect(view).to_contain_text("89999.0")
