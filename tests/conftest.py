import gc
import importlib.util
import os

import pytest
from hypothesis import settings

import tensorlens as tl
from tests import accelerators, toy_device
from tests.libraries import PLACES, Library

os.environ.setdefault("KERAS_BACKEND", "torch")
os.environ.setdefault("MPLBACKEND", "Agg")
# A bug of ours is raised, where a user would get an unchecked step. Kernels inherit this.
os.environ.setdefault("TENSORLENS_STRICT", "1")

# These run in an environment of their own, where `make test-mxnet` names them.
collect_ignore = [] if importlib.util.find_spec("mxnet") else ["mxnet"]

# Autograd counts its devices at the first backward pass, so this cannot wait for the fixture.
if toy_device.IS_POSSIBLE:
    toy_device.start()

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--firefox", action="store_true", help="run only the page tests, in Firefox")


def pytest_runtest_setup():
    """Many tests collect garbage, which takes a second once all the libraries are loaded."""
    gc.collect()
    gc.freeze()


@pytest.fixture(params=PLACES)
def library(request):
    """Runs a test on numpy, on torch, and on torch devices with and without float64."""
    if not accelerators.CHOSEN:
        yield Library.at(request.param)
        return
    with accelerators.started(accelerators.CHOSEN) as device:
        yield Library("torch", device.name, device.has_float64)


@pytest.fixture(params=accelerators.NAMES)
def accelerator(request):
    """Runs a test on the toy device as CUDA and as MPS, or on the device of `make test-device`."""
    with accelerators.started(request.param) as device:
        yield device


@pytest.fixture
def shell():
    from tests.shell import running_shell

    with running_shell() as shell:
        yield shell


@pytest.fixture(scope="module")
def browser(pytestconfig):
    # Not for the whole session: Playwright keeps an event loop running, which nbclient trips on.
    from tests.browser import chromium, find_chromium, firefox

    launch = firefox if pytestconfig.getoption("firefox") else chromium
    if launch is chromium and find_chromium() is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("Chromium is missing. `make chromium` installs it, or says how.")
    with launch() as browser:
        yield browser


@pytest.fixture
def open_page(browser, tmp_path):
    """Gives a function that exports results and opens the page, with the network off."""
    from tests.browser import new_page

    def open_page(*results, **options):
        tl.export(tmp_path / "page.html", *results, **options)
        page.goto((tmp_path / "page.html").as_uri())
        return page

    with new_page(browser, offline=True) as page:
        yield open_page


@pytest.fixture(scope="module")
def _lab(browser, tmp_path_factory):
    from tests.browser import Lab, lab_server, new_page

    home = tmp_path_factory.mktemp("lab")
    with lab_server(home) as (url, token), new_page(browser) as page:
        yield Lab(page, url, token, home)


@pytest.fixture
def lab(_lab):
    """An empty notebook in a real JupyterLab, with the magics loaded. One kernel a module."""
    _lab.clear()
    return _lab


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Keep a module's browser tests on one worker, so that its browser starts once."""
    if accelerators.CHOSEN:
        items[:] = [x for x in items if {"library", "accelerator"} & set(x.fixturenames)]
    if config.getoption("firefox"):
        items[:] = [item for item in items if "open_page" in item.fixturenames]
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))
