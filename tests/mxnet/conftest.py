import pytest


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "ignore::DeprecationWarning:mxnet")


@pytest.fixture(autouse=True)
def _no_late_error_is_left_behind():
    import mxnet as mx

    mx.random.seed(0)
    yield
    mx.nd.waitall()
