"""Every rule for numpy has numpy's signature, and reaches the 100 bits that are claimed."""

import operator
import subprocess
import sys

import numpy as np
import pytest

from tensorlens.backends.numpy import references
from tensorlens.backends.numpy.operators import OPERATORS
from tensorlens.backends.numpy.watcher import describe
from tensorlens.precision import DoubleWord, NoRule
from tests.backends.calls import call, leaves, map_leaves
from tests.backends.numpy_calls import CALLS, DELICATE, INDEX, A, B, V
from tests.backends.numpy_oracles import COPYING, ORACLES
from tests.backends.sweep import assert_as_claimed, computed, moved, swept, with_low_words
from tests.backends.test_derived import NUMPY
from tests.precision.oracle import assert_accurate, mp, values, wide

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def redo(name, *args, **kwargs):
    return references.redo(OPERATORS.get(name), function(name), doubled(args), doubled(kwargs))


def test_the_sweep_covers_every_rule():
    assert swept(OPERATORS, [describe(each[0], ())[0] for each in NUMPY]) <= CALLS.keys()


METHODS = {
    "getitem": operator.getitem,
    "astype": np.ndarray.astype,
    "float": np.float64,
    "sliding_window_view": np.lib.stride_tricks.sliding_window_view,
    **{name: getattr(np.ndarray, name) for name in ("flatten", "item", "tolist")},
}


def doubled(tree):
    return map_leaves(
        lambda x: DoubleWord.of(x) if getattr(x, "dtype", 0) == np.float64 else x, tree
    )


def function(name):
    if name == "mT" and not hasattr(np.ndarray, name):
        pytest.skip(f"numpy {np.__version__} has no {name}")
    if name in ("erf", "erfc", "expit", "ndtr", "xlogy", "logit"):
        return getattr(pytest.importorskip("scipy.special"), name)
    try:
        return METHODS.get(name) or operator.attrgetter(name)(np)
    except AttributeError:
        pytest.skip(f"numpy {np.__version__} has no {name}")


@pytest.mark.parametrize("name", CALLS)
def test_rules_agree_with_numpy(name):
    for args, kwargs in CALLS[name]:
        want = function(name)(*args, **kwargs)
        for got, plain in zip(leaves(redo(name, *args, **kwargs)), leaves(want), strict=True):
            assert isinstance(got, DoubleWord) == (np.asarray(plain).dtype == np.float64)
            value = got.hi if isinstance(got, DoubleWord) else got
            if name != "tensordot":  # which alone gives arrays without axes
                assert isinstance(value, np.ndarray) == isinstance(plain, np.ndarray)
            assert (value.shape, value.dtype) == (np.shape(plain), np.asarray(plain).dtype)
            np.testing.assert_allclose(value, plain, rtol=1e-12, atol=1e-15)
            if name in COPYING and isinstance(got, DoubleWord):
                assert not got.lo.any()


@pytest.mark.parametrize("name", CALLS | DELICATE)
def test_rules_reach_100_bits(name):
    for plain in (*CALLS[name], *DELICATE.get(name, ())):
        args, kwargs = arguments = with_low_words(plain)
        if name in COPYING:
            want = moved(function(name), arguments)
        else:
            want = computed(ORACLES[name], arguments)
        assert_as_claimed(redo(name, *args, **kwargs), want)


def test_moves_carry_the_low_word_and_fill_it_with_zero():
    x = wide(V)
    assert values(redo("pad", x, 1, constant_values=0.1)).tolist() == [0.1, *values(x), 0.1]
    assert values(redo("array", [x[1], 2**60 + 1])).tolist() == [values(x)[1], 2**60 + 1]


def test_integer_operands_are_taken_exactly():
    big = np.array([2**63 + 1], "uint64")
    assert values(redo("add", big, np.array([2]))).tolist() == [2**63 + 3]
    assert_accurate(redo("true_divide", big, 7), [mp.mpf(2**63 + 1) / 7])
    assert redo("greater", big, 2.0**63).tolist() == [True]


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_casts_to_integers_heed_the_low_word(dtype):
    numbers = np.array([np.iinfo(dtype).max, np.iinfo(dtype).min + 1, 2**60 - 1], dtype)
    assert redo("astype", DoubleWord.of(numbers), dtype).tolist() == numbers.tolist()
    assert redo("astype", DoubleWord.of(np.array([3.0])) - 1e-25, dtype).tolist() == [2]


def test_factories_are_redone():
    assert_accurate(redo("linspace", 0, 1, 8), [mp.mpf(i) / 7 for i in range(8)])
    assert_accurate(redo("arange", 0, 1, 0.1), [mp.mpf(0.1) * i for i in range(10)])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("frexp", call(A)),
        ("maximum", call(A, 1j)),
        ("add", call(A, B, where=A > 0)),
        ("add", call(A, B, dtype=np.float32)),
        ("sum", call(A, initial=1.0)),
        ("sum", call(A, 0, np.float32)),
        ("astype", call(A, np.float32)),
        ("asarray", call(A, np.int64)),
        ("pad", call(A, 1, mode="mean")),
        ("pad", call(A, 1, mode="reflect", reflect_type="odd")),
        ("ravel", call(A, "K")),
        ("full_like", call(INDEX, V[0])),
        ("linalg.norm", call(A, 2)),
        ("linspace", call(0, 1, retstep=True)),
    ],
)
def test_what_has_no_rule_is_refused(name, arguments):
    with pytest.raises(NoRule):
        redo(name, *arguments[0], **arguments[1])


def test_torch_is_not_imported():
    code = "import sys, tensorlens.backends.numpy.references; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
