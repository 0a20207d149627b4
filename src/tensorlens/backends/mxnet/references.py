"""The double-word rule for MXNet's operators. A rule's signature lists the options it knows."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorlens.backends.numpy import references as numpy_rules
from tensorlens.precision import elementwise, exponential, ordering, reductions
from tensorlens.precision.double import DoubleWord, quiet
from tensorlens.precision.elementwise import Rule
from tensorlens.precision.errors import call_rule, require
from tensorlens.precision.layers import transposed
from tensorlens.precision.matmul import matmul

# These only move their operands' elements, so each word can be moved by itself.
REARRANGING = frozenset(
    "transpose SwapAxis Reshape reshape Flatten expand_dims squeeze slice slice_axis Concat "
    "concatenate stack SliceChannel split split_v2 broadcast_to broadcast_axis tile repeat reverse "
    "flip roll".split()
)


@quiet
def redo(name: str, args: Sequence[Any], options: Mapping[str, Any]) -> DoubleWord:
    """Redo an operator whose floats are Doubles, or raise `NoRule`. The shape may be flat."""
    require(name in RULES, f"MXNet's {name}")
    # is_int only tells how the scalar was written.
    options = {k: x for k, x in options.items() if x is not None and k != "is_int"}
    require(options.pop("dtype", "float64") == "float64", "another dtype")
    operands = [DoubleWord.of(each) for each in args]
    return DoubleWord.of(call_rule(f"MXNet's {name}", RULES[name], operands, options))


def _reduce(name: str) -> Rule:
    def rule(x: DoubleWord, axis: Any = None, keepdims: Any = False, exclude: Any = False) -> Any:
        require(axis != (), "an empty tuple of axes")
        if exclude and axis is not None:
            kept = {each % x.ndim for each in ([axis] if isinstance(axis, int) else axis)}
            axis = tuple(each for each in range(x.ndim) if each not in kept)
        return numpy_rules.RULES[name](x, axis)

    return rule


def _dot(
    a: DoubleWord, b: DoubleWord, transpose_a: Any = False, transpose_b: Any = False
) -> DoubleWord:
    require(a.ndim <= 2 and b.ndim <= 2 and a.ndim and b.ndim, "dot beyond matrices")
    a = transposed(a) if transpose_a and a.ndim == 2 else a
    return matmul(a, transposed(b) if transpose_b and b.ndim == 2 else b)


def _fully_connected(
    x: DoubleWord,
    weight: DoubleWord,
    bias: DoubleWord | None = None,
    *,
    num_hidden: int,
    no_bias: Any = False,
    flatten: Any = True,
) -> DoubleWord:
    rows = x.reshape([x.shape[0], math.prod(x.shape[1:])]) if flatten else x
    product = matmul(rows, transposed(weight))
    return product if bias is None or no_bias else product + bias


def _activation(x: DoubleWord, act_type: str) -> Any:
    require(act_type in ("relu", "sigmoid", "tanh"), act_type)
    return RULES[act_type](x)


def _softmax(function: Callable[[DoubleWord, int], DoubleWord]) -> Rule:
    return lambda x, /, axis=-1: function(x, axis)


_AS_IN_NUMPY = """
    add subtract multiply divide power maximum minimum negative absolute sign square reciprocal sqrt
    exp expm1 log log2 log10 log1p sinh cosh tanh sin cos tan floor ceil trunc matmul var std
"""
RULES: dict[str, Rule] = {
    **{name: numpy_rules.RULES[name] for name in _AS_IN_NUMPY.split()},
    **{name: _reduce(name) for name in ("sum", "mean", "prod", "max", "min")},
    "abs": elementwise.RULES["absolute"],
    "relu": lambda x, /: ordering.maximum(x, DoubleWord.of(0.0, x)),
    "sigmoid": lambda x, /: exponential.sigmoid(x),
    "softmax": _softmax(reductions.softmax),
    "log_softmax": _softmax(reductions.log_softmax),
    "dot": _dot,
    "FullyConnected": _fully_connected,
    "Activation": _activation,
}
