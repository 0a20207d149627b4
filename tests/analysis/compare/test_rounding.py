from tensorlens.analysis.compare.rounding import INTERMEDIATES
from tensorlens.core.formats import TF32, float_format


def test_the_formats_that_are_spelled_out_agree_with_their_dtypes():
    spelled = [fmt for fmt in INTERMEDIATES if fmt != TF32]
    assert spelled == [float_format(fmt.name) for fmt in spelled]
