import pytest
import torch


@pytest.fixture(autouse=True)
def one_thread():
    """These tests run many small kernels, for which torch's threads mostly wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
