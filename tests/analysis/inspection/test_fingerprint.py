import pytest

from tensorlens.analysis.inspection.fingerprint import fingerprint
from tensorlens.arrays import adapt


@pytest.mark.parametrize("after", [[0.0, 1.0, 2.0000002], [-0.0, 1.0, 2.0], [1.0, 0.0, 2.0]])
def test_any_change_of_bits_shows(library, after):
    x = library.array([0.0, 1.0, 2.0], "float32")
    before = fingerprint(adapt(x))
    assert before.complete and fingerprint(adapt(x)) == before
    x[:] = library.array(after, "float32")
    assert fingerprint(adapt(x)) != before


def test_a_sample_does_not_claim_to_be_complete(library):
    assert not fingerprint(adapt(library.array([1, 2, 3])), limit=2).complete
