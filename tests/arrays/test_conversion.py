import numpy as np
import pandas as pd
import pytest

from tensorlens.arrays import adapt, whole


def values(x):
    array = adapt(x)
    return array.read(whole(array.info.shape)).tolist()


class OnlyDLPack:
    def __dlpack__(self, **options):
        return np.arange(3.0).__dlpack__(**options)

    def __dlpack_device__(self):
        return (1, 0)


@pytest.mark.parametrize(
    ("x", "expected", "name"),
    [
        (0.1, 0.1, "float"),
        ([[1, 2], [3, 4]], [[1, 2], [3, 4]], "list"),
        ([2**53 + 1, 0.5], [2**53 + 1, 0.5], "list"),
        ((2**63 + 1, -1), [2**63 + 1, -1], "tuple"),
        (OnlyDLPack(), [0, 1, 2], "OnlyDLPack"),
        (pd.DataFrame({"id": [2**53 + 1], "x": [0.5]}), [[2**53 + 1, 0.5]], "pandas.DataFrame"),
        (pd.Series([2**53 + 1], dtype="Int64"), [2**53 + 1], "pandas.Series"),
    ],
)
def test_conversion_keeps_the_values_and_says_that_it_happened(x, expected, name):
    assert values(x) == expected
    assert name in adapt(x).converted


def test_an_array_is_not_converted(library):
    assert adapt(library.array([1])).converted is None


def test_missing_pandas_values_are_masked():
    array = adapt(pd.Series([1, None], dtype="Int64"))
    assert array.mask(whole((2,))).tolist() == [False, True]


@pytest.mark.parametrize(
    ("x", "name"), [("1", "str"), (None, "NoneType"), ([[1, "a"]], "list holding str")]
)
def test_anything_else_is_refused_by_its_type(x, name):
    with pytest.raises(TypeError, match=f"not {name}"):
        adapt(x)


def test_a_ragged_list_is_refused_as_ragged():
    with pytest.raises(ValueError, match="ragged list"):
        adapt([[1, 2], [3]])
