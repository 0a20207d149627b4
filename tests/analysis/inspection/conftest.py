import pytest

from tensorlens.analysis.inspection import overview
from tensorlens.arrays import Array


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    """Cut even a small array into many blocks, so that merging them is tested too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Array, "block_size", 4)
        patch.setattr(overview, "BLOCK", 7)
        yield
