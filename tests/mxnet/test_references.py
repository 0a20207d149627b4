"""Every rule for MXNet has MXNet's signature, and reaches the 100 bits that are claimed."""

import mxnet as mx
import numpy as np
import pytest
from mxnet import nd

import tensorlens as tl
from tensorlens.backends.mxnet.operators import OPERATORS, moved, redo_in_double_words
from tensorlens.precision import DoubleWord, NoRule
from tests.backends import network_oracles, oracles
from tests.backends.calls import call, each_of, leaves, map_leaves
from tests.backends.numpy_calls import DELICATE, POSITIVE, SQUARE, A, B, V
from tests.backends.oracles import ELEMENTWISE, Claim
from tests.backends.sweep import assert_as_claimed, computed, with_low_words


def redo(name, args, options):
    return redo_in_double_words(OPERATORS.get(name), args, options)


def test_the_sweep_covers_every_rule():
    signatures = {name: each.signature for name, each in OPERATORS.listed.items()}
    assert CALLS.keys() == {name for name, each in signatures.items() if each not in (None, moved)}
    assert MOVES.keys() == {name for name, each in signatures.items() if each is moved}


CUBE = np.random.default_rng(1).normal(size=(2, 3, 4))
ALONG = call(A), call(A, axis=1), call(CUBE, axis=(0, 2), keepdims=True)
CALLS = {
    **each_of(
        """negative absolute abs sign square reciprocal exp expm1 sinh cosh tanh sin cos tan floor
        ceil trunc relu sigmoid""",
        call(A * 3),
    ),
    **each_of("sqrt log log2 log10 log1p", call(POSITIVE)),
    **each_of("add subtract multiply divide maximum minimum", call(A, V), call(A, 0.1), call(2, A)),
    **each_of("sum mean prod max min", *ALONG, call(CUBE, axis=-2, exclude=True)),
    **each_of("var std", *ALONG, call(A, ddof=1)),
    **each_of("softmax log_softmax", call(A), call(A, axis=0)),
    "power": (call(POSITIVE, B), call(A, 3), call(2.5, A)),
    "matmul": (call(A, SQUARE), call(CUBE, SQUARE)),
    "dot": (
        call(V, V),
        call(A, SQUARE),
        call(A, B, transpose_a=True),
        call(A, B, transpose_b=True),
    ),
    "FullyConnected": (
        call(A, SQUARE, V, num_hidden=4),
        call(CUBE, A.reshape(1, 12), num_hidden=1, no_bias=True),
        call(CUBE, SQUARE, V, num_hidden=4, flatten=False),
    ),
    **each_of("rsubtract rdivide rpower", call(A, 0.1)),
    "Activation": tuple(call(A, act_type=kind) for kind in ("relu", "sigmoid", "tanh")),
}
ONLY_IN_MX_NP = {"absolute", "matmul", "var", "std"}


def _reduce(oracle):
    def reduce(x, axis=None, keepdims=False, exclude=False):
        return oracle(x, np.delete(range(x.ndim), axis) if exclude else axis, keepdims)

    return reduce


def _dot(a, b, transpose_a=False, transpose_b=False):
    return oracles.matmul(a.T if transpose_a else a, b.T if transpose_b else b)


def _fully_connected(x, weight, bias=None, *, num_hidden, no_bias=False, flatten=True):
    return network_oracles.linear(x.reshape(len(x), -1) if flatten else x, weight, bias)


ORACLES = {
    **ELEMENTWISE,
    "sum": _reduce(oracles.total),
    "mean": _reduce(oracles.mean),
    "prod": _reduce(oracles.product),
    "max": _reduce(oracles.largest),
    "min": _reduce(oracles.smallest),
    "var": oracles.variance,
    "std": oracles.deviation,
    "softmax": oracles.softmax,
    "log_softmax": oracles.log_softmax,
    "matmul": oracles.matmul,
    "dot": _dot,
    "FullyConnected": _fully_connected,
    "Activation": lambda x, act_type: ELEMENTWISE[act_type](x),
}


# With a scalar on the left.
REVERSED = {
    "rsubtract": lambda x, scalar: scalar - x,
    "rdivide": lambda x, scalar: scalar / x,
    "rpower": lambda x, scalar: scalar**x,
}
ORACLES |= {name: lambda x, y, name=name: ORACLES[name[1:]](y, x) for name in REVERSED}


def on_mxnet(x):
    return nd.array(x, dtype="float64") if isinstance(x, np.ndarray) else x


def doubled(x):
    return DoubleWord.of(x) if isinstance(x, np.ndarray) else x


@pytest.mark.parametrize("name", CALLS)
def test_rules_agree_with_mxnet(name):
    for args, options in CALLS[name]:
        operands = map_leaves(on_mxnet, args)
        if name in ONLY_IN_MX_NP:
            with mx.np_shape():
                want = getattr(mx.np, name)(*(x.as_np_ndarray() for x in operands), **options)
                want = want.asnumpy()
        else:
            want = (REVERSED.get(name) or getattr(nd, name))(*operands, **options).asnumpy()
        got = redo(name, map_leaves(doubled, args), options)
        np.testing.assert_allclose(np.ravel(got.hi), want.ravel(), rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("name", CALLS)
def test_rules_reach_100_bits(name):
    """A rule may leave the shape to its caller, so only the order of the elements is compared."""
    for plain in (*CALLS[name], *DELICATE.get(name, ())):
        arguments = with_low_words(plain)
        want = computed(ORACLES[name], arguments)
        want = want if isinstance(want, Claim) else Claim(want, want)
        assert_as_claimed(redo(name, *arguments).reshape([-1]), want.map(np.ravel))


def _in_mx_np(move):
    def run(x):
        with mx.np_shape():
            return move(x.as_np_ndarray()).as_nd_ndarray()

    return run


MOVES = {
    "transpose": lambda x: nd.transpose(x, (2, 0, 1)),
    "SwapAxis": lambda x: nd.SwapAxis(x, 0, 2),
    "Reshape": lambda x: nd.Reshape(x, (0, -1)),
    "reshape": _in_mx_np(lambda x: mx.np.reshape(x, (4, 6))),
    "Flatten": nd.Flatten,
    "expand_dims": lambda x: nd.expand_dims(x, 1),
    "squeeze": lambda x: nd.squeeze(x[:1]),
    "slice": lambda x: nd.slice(x, (0, 1, 3), (2, 3, 0), (1, 1, -2)),
    "slice_axis": lambda x: nd.slice_axis(x, 2, 1, 3),
    "Concat": lambda x: nd.Concat(x, x[:1], dim=0),
    "concatenate": _in_mx_np(lambda x: mx.np.concatenate([x, x[:1]])),
    "stack": lambda x: nd.stack(x[1], x[0], axis=1),
    "SliceChannel": lambda x: nd.SliceChannel(x, 2, axis=2),
    "split": lambda x: nd.split(x, 3, axis=1),
    "split_v2": lambda x: nd.split_v2(x, (1,), axis=2),
    "broadcast_to": lambda x: nd.broadcast_to(x[:1], (3, 3, 4)),
    "broadcast_axis": lambda x: nd.broadcast_axis(x[:1], 0, 3),
    "tile": lambda x: nd.tile(x, (1, 2, 1)),
    "repeat": lambda x: nd.repeat(x, 2, 1),
    "reverse": lambda x: nd.reverse(x, 1),
    "flip": _in_mx_np(lambda x: mx.np.flip(x, 2)),
    "roll": _in_mx_np(lambda x: mx.np.roll(x, 1, 2)),
}


@pytest.mark.parametrize("name", MOVES)
def test_moves_carry_the_low_word(name):
    """MXNet itself moves each word, so this needs a whole audit."""

    def low_words(hi, lo):
        pairs = zip(leaves(MOVES[name](hi + lo)), leaves(MOVES[name](hi)), strict=True)
        return [whole - high for whole, high in pairs]

    x = with_low_words(CUBE)
    hi, lo = on_mxnet(x.hi), on_mxnet(x.lo)
    audit = tl.audit(low_words, hi, lo)
    assert audit.unchecked == [], audit.summary
    for got, want in zip(audit.reference, leaves(MOVES[name](lo)), strict=True):
        assert got.asnumpy().tolist() == want.asnumpy().tolist()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("erf", call(A)),
        ("sum", call(A, axis=())),
        ("sum", call(A, dtype="float32")),
        ("softmax", call(A, temperature=0.3)),
        ("Activation", call(A, act_type="softrelu")),
        ("dot", call(CUBE, SQUARE)),
    ],
)
def test_what_has_no_rule_is_refused(name, arguments):
    with pytest.raises(NoRule):
        redo(name, *map_leaves(doubled, arguments))
