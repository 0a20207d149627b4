import operator
import subprocess
import sys

import numpy as np
import pytest

from tensorlens.backends.numpy.references import ALIASES, MOVES, RULES, redo
from tensorlens.core.trees import leaves, map_leaves
from tensorlens.precision import DoubleWord, NoRule, elementwise
from tests.precision.oracle import assert_accurate, mp, values, wide

RNG = np.random.default_rng(0)
A, B, SQUARE = RNG.normal(size=(3, 4)), RNG.normal(size=(3, 4)), RNG.normal(size=(4, 4))
V, POSITIVE, HOLES = A[0], abs(A) + 0.1, np.where(A > 1, np.nan, A)
INDEX = np.array([[2, 0, 1, 1]])


def call(*args, **kwargs):
    return args, kwargs


def all_of(names, *calls):
    return dict.fromkeys(names.split(), calls)


ALONG = call(A), call(A, 1), call(A, axis=0, keepdims=True)
CALLS = {
    **all_of(" ".join(elementwise.UNARY) + " rint", call(POSITIVE), call(np.float64(2.5))),
    **all_of(" ".join([*elementwise.BINARY, *elementwise.COMPARISONS]), call(A, V), call(2, A)),
    **all_of("power float_power divmod", call(POSITIVE, B), call(A, 2), call(2.0, INDEX + 1)),
    **all_of("sum prod mean max min ptp median", *ALONG, call(A, (0, 1)), call(INDEX)),
    **all_of("argmax argmin", *ALONG, call(HOLES, 1), call(A, keepdims=True)),
    **all_of("var std", *ALONG, call(A, ddof=1), call(INDEX)),
    **all_of("nansum nanmean", call(HOLES), call(HOLES, axis=1)),
    **all_of("sort argsort cumsum cumprod", call(A), call(HOLES, 0), call(A, axis=None)),
    **all_of(" ".join(name for name in RULES if name.endswith(".reduce")), *ALONG),
    **all_of(" ".join(name for name in RULES if name.endswith(".accumulate")), *ALONG[:2]),
    **all_of("matmul dot inner", call(A, SQUARE), call(V, V), call(INDEX, SQUARE)),
    **all_of("vdot outer", call(A, B)),
    **all_of("zeros ones eye identity", call(3), call(3, dtype=int)),
    **all_of("zeros_like ones_like", call(A)),
    "average": (*ALONG, call(A, 1, POSITIVE[0]), call(A, weights=POSITIVE)),
    "astype": (call(A * 9, np.int32), call(A, bool), call(INDEX, float), call(POSITIVE, "uint8")),
    "nan_to_num": (call(HOLES), call(np.array([np.inf, -np.inf, np.nan]), nan=2, posinf=3.0)),
    "round": (call(A * 9), call(A, 2), call(A * 99, decimals=-1)),
    "clip": (call(A, -0.5, 0.5), call(A, None, B), call(INDEX, 0.5, 1.5)),
    "diff": (call(A), call(A, 2, 0), call(A, prepend=0.1, append=B)),
    "tensordot": (call(A, B), call(A, SQUARE, 1), call(A, B, (0, 0)), call(A, V, 0)),
    "einsum": (call("ij,kj", A, B, optimize=True),),
    "trace": (call(A), call(A, 1)),
    "polyval": (call(V, A), call([1, 2.5], 0.1)),
    "linalg.norm": (call(A), call(A, "fro"), *(call(A, p, 1) for p in (0, 1, 3, np.inf, -np.inf))),
    "linalg.solve": (call(SQUARE, V), call(SQUARE, A.T)),
    "linalg.inv": (call(SQUARE),),
    "linspace": (call(0, 1, 7), call(V, 3, 4, endpoint=False), call(2, 3, 1), call(2, 3, 0)),
    "arange": (call(0, 1, 0.1), call(3.5), call(5), call(1, 0, -0.3), call(1, 1.3, step=0.1)),
    **all_of(
        """ravel flatten squeeze transpose T mT permute_dims matrix_transpose copy asanyarray real
        ascontiguousarray asfortranarray float64 conj conjugate tolist flip fliplr flipud rot90 diag
        diagflat diagonal tril triu atleast_1d atleast_2d""",
        call(A),
    ),
    **all_of("array asarray", call([[V[0], 2], [0.1, V[1]]]), call([1, 2]), call(A, dtype=float)),
    **all_of("concatenate stack vstack hstack dstack column_stack block", call([A[:1], INDEX])),
    **all_of("expand_dims rollaxis item repeat tile roll take delete split vsplit", call(A, 1)),
    **all_of("array_split hsplit", call(A, 2)),
    **all_of("swapaxes moveaxis", call(A, 0, 1)),
    **all_of("meshgrid broadcast_arrays append", call(V, INDEX[0])),
    "getitem": (call(A, (1, 2)), call(A, A > 0), call(A, (slice(None), INDEX))),
    "reshape": (call(A, (2, 6)), call(A, -1, order="F")),
    "broadcast_to": (call(V, (2, 4)),),
    "take_along_axis": (call(A, INDEX, 1),),
    "lib.stride_tricks.sliding_window_view": (call(V, 2),),
    "where": (call(A > 0, A, 0.1), call(A, 1, B)),
    "pad": (call(A, 1), call(A, 1, constant_values=(0.1, 7)), call(A, 2, mode="reflect")),
    "insert": (call(V, 1, 0.1),),
    "full": (call(3, 0.1), call((2, 2), V[0])),
    "full_like": (call(A, 7),),
}
METHODS = {
    "getitem": operator.getitem,
    "astype": np.ndarray.astype,
    **{name: operator.attrgetter(name) for name in ("T", "mT")},
    **{name: getattr(np.ndarray, name) for name in ("flatten", "item", "tolist")},
}


def doubled(tree):
    return map_leaves(
        lambda x: DoubleWord.of(x) if getattr(x, "dtype", 0) == np.float64 else x, tree
    )


def run(name, *args, **kwargs):
    func = METHODS.get(name) or operator.attrgetter(name)(np)
    return redo(name, func, doubled(args), {key: doubled(x) for key, x in kwargs.items()})


def test_the_sweep_covers_every_rule():
    assert CALLS.keys() == RULES.keys() | MOVES.keys()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("name", [*CALLS, *ALIASES])
def test_rules_agree_with_numpy(name):
    for args, kwargs in CALLS[ALIASES.get(name, name)]:
        try:
            want = (METHODS.get(name) or operator.attrgetter(name)(np))(*args, **kwargs)
        except AttributeError:
            pytest.skip(f"numpy {np.__version__} has no {name}")
        for got, plain in zip(leaves(run(name, *args, **kwargs)), leaves(want), strict=True):
            assert isinstance(got, DoubleWord) == (np.asarray(plain).dtype == np.float64)
            value = got.hi if isinstance(got, DoubleWord) else got
            if name != "tensordot":  # which alone gives arrays without axes
                assert isinstance(value, np.ndarray) == isinstance(plain, np.ndarray)
            assert (value.shape, value.dtype) == (np.shape(plain), np.asarray(plain).dtype)
            np.testing.assert_allclose(value, plain, rtol=1e-12, atol=1e-15)
            if name in MOVES and isinstance(got, DoubleWord):
                assert not got.lo.any()


def test_moves_carry_the_low_word_and_fill_it_with_zero():
    x = wide(V)
    assert values(run("pad", x, 1, constant_values=0.1)).tolist() == [0.1, *values(x), 0.1]
    assert values(run("array", [x[1], 2**60 + 1])).tolist() == [values(x)[1], 2**60 + 1]


def test_integer_operands_are_taken_exactly():
    big = np.array([2**63 + 1], "uint64")
    assert values(run("add", big, np.array([2]))).tolist() == [2**63 + 3]
    assert_accurate(run("true_divide", big, 7), [mp.mpf(2**63 + 1) / 7])
    assert run("greater", big, 2.0**63).tolist() == [True]


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_casts_to_integers_heed_the_low_word(dtype):
    numbers = np.array([np.iinfo(dtype).max, np.iinfo(dtype).min + 1, 2**60 - 1], dtype)
    assert run("astype", DoubleWord.of(numbers), dtype).tolist() == numbers.tolist()
    assert run("astype", DoubleWord.of(np.array([3.0])) - 1e-25, dtype).tolist() == [2]


def test_factories_are_redone():
    assert_accurate(run("linspace", 0, 1, 8), [mp.mpf(i) / 7 for i in range(8)])
    assert_accurate(run("arange", 0, 1, 0.1), [mp.mpf(0.1) * i for i in range(10)])


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("arctan", call(A)),
        ("add", call(A, 1j)),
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
        run(name, *arguments[0], **arguments[1])


def test_torch_is_not_imported():
    code = "import sys, tensorlens.backends.numpy.references; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
