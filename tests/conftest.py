import os

import pytest
from hypothesis import settings

from tests import toy_device
from tests.libraries import PLACES, Library

os.environ.setdefault("KERAS_BACKEND", "torch")
os.environ.setdefault("MPLBACKEND", "Agg")

# Autograd counts its devices at the first backward pass, so this cannot wait for the fixture.
toy_device.start()

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=PLACES)
def library(request):
    """Runs a test on numpy, on torch, and on torch devices with and without float64."""
    return Library.at(request.param)
