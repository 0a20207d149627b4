"""What each operation means, by its textbook formula in 400 bits, on arrays of mpmath numbers.

Nothing here comes from the package. Signatures are numpy's. An oracle returns a bare value where
docs/reference.md bounds the error relative to the result, and otherwise a `Claim`.
"""

import functools
import math
import operator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tests.precision.oracle import mp


@dataclass(frozen=True)
class Claim:
    """A true value, and the size that its error is relative to. A scale of 0 means exact."""

    value: Any
    scale: Any

    def map(self, move):
        return Claim(move(self.value), move(self.scale))


def exact(x):
    """An object array of mpmath numbers."""
    convert = np.frompyfunc(lambda v: mp.mpf(v.item() if isinstance(v, np.generic) else v), 1, 1)
    with np.errstate(invalid="ignore"):
        return np.asarray(convert(np.asarray(x, dtype=object)), dtype=object)


def elementwise(function, dtype=object):
    def oracle(*operands):
        with np.errstate(invalid="ignore"):
            result = np.frompyfunc(function, len(operands), 1)(*map(exact, operands))
        return np.asarray(result, dtype=dtype)

    return oracle


def over_magnitudes(formula, *operands):
    """For a formula of sums and products: its scale is the same formula over the magnitudes."""
    operands = [exact(x) for x in operands]
    return Claim(formula(*operands), formula(*map(abs, operands)))


def linear(function):
    """A sum over the first argument, whatever the options."""
    return lambda x, *args, **kwargs: over_magnitudes(lambda x: function(x, *args, **kwargs), x)


def bilinear(function):
    def oracle(a, b, *args, **kwargs):
        return over_magnitudes(lambda a, b: function(a, b, *args, **kwargs), a, b)

    return oracle


# One element at a time


def trunc(x):
    return mp.floor(x) if x > 0 else mp.ceil(x)


def sigmoid(x):
    return 1 / (1 + mp.exp(-x))


def _unless_nan(choose):
    return lambda a, b: mp.nan if mp.isnan(a) or mp.isnan(b) else choose(a, b)


def _skipping_nan(choose):
    return lambda a, b: b if mp.isnan(a) else a if mp.isnan(b) else choose(a, b)


exp, log, sqrt = map(elementwise, (mp.exp, mp.log, mp.sqrt))
maximum, minimum = elementwise(_unless_nan(max)), elementwise(_unless_nan(min))
isnan = elementwise(mp.isnan, bool)


def logaddexp(a, b):
    value = log(exp(a) + exp(b))
    return Claim(value, maximum(abs(value), abs(maximum(a, b))))


_FLOATS = {
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": abs,
    "abs": abs,
    "sign": mp.sign,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "sqrt": mp.sqrt,
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "exp": mp.exp,
    "exp2": lambda x: mp.power(2, x),
    "expm1": mp.expm1,
    "log": mp.log,
    "log2": lambda x: mp.log(x, 2),
    "log10": mp.log10,
    "log1p": mp.log1p,
    "sinh": mp.sinh,
    "cosh": mp.cosh,
    "tanh": mp.tanh,
    "sin": mp.sin,
    "cos": mp.cos,
    "tan": mp.tan,
    "deg2rad": mp.radians,
    "rad2deg": mp.degrees,
    "floor": mp.floor,
    "ceil": mp.ceil,
    "trunc": trunc,
    "rint": mp.nint,
    "sigmoid": sigmoid,
    "erf": mp.erf,
    "erfc": mp.erfc,
    "relu": lambda x: max(x, mp.zero),
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": mp.power,
    "floor_divide": lambda a, b: mp.floor(a / b),
    "remainder": lambda a, b: a - b * mp.floor(a / b),
    "fmod": lambda a, b: a - b * trunc(a / b),
    "fmax": _skipping_nan(max),
    "fmin": _skipping_nan(min),
    "copysign": lambda a, b: abs(a) * mp.sign(b),
    "hypot": mp.hypot,
    **{f"arc{name}": getattr(mp, f"a{name}") for name in "sin cos tan sinh cosh tanh".split()},
    "arctan2": mp.atan2,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "logit": lambda x: mp.log(x / (1 - x)),
    "xlogy": lambda x, y: x * mp.log(y),
    "ndtr": mp.ncdf,
    "heaviside": lambda x, at_zero: (mp.sign(x) + 1) / 2 if x else at_zero,
    "ldexp": lambda x, n: x * 2**n,
    "logaddexp2": lambda a, b: mp.log(2**a + 2**b, 2),
}
_TRUTHS = {
    "isnan": mp.isnan,
    "isinf": mp.isinf,
    "isfinite": mp.isfinite,
    "signbit": lambda x: x < 0,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
ELEMENTWISE = {
    **{name: elementwise(function) for name, function in _FLOATS.items()},
    **{name: elementwise(function, bool) for name, function in _TRUTHS.items()},
    "maximum": maximum,
    "minimum": minimum,
    "logaddexp": logaddexp,
}

to_integers = elementwise(lambda x: int(trunc(x)), np.int64)


def round_to(x, decimals=0):
    unit = mp.mpf(10) ** -decimals
    return elementwise(lambda x: mp.nint(x / unit) * unit)(x)


def clip(x, low=None, high=None):
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def nan_to_num(x, nan=0, posinf=None, neginf=None):
    top = np.finfo(float).max
    ends = {mp.inf: top if posinf is None else posinf, -mp.inf: -top if neginf is None else neginf}
    return elementwise(lambda x: nan if mp.isnan(x) else ends.get(x, x))(x)


# Along axes


def reduction(function, dtype=object):
    """Make a function of a list of numbers into one of an array, its axes and `keepdims`."""

    def oracle(x, axis=None, keepdims=False):
        x = exact(x)
        axes = range(x.ndim) if axis is None or not x.ndim else np.ravel(axis) % x.ndim
        kept = [size for i, size in enumerate(x.shape) if i not in axes]
        rows = np.moveaxis(x, axes, range(len(kept), x.ndim)).reshape(math.prod(kept), -1)
        shape = [1 if i in axes else size for i, size in enumerate(x.shape)] if keepdims else kept
        return np.array([function(list(row)) for row in rows], dtype).reshape(shape)

    return oracle


def running(oracle):
    """The cumulative form of a reduction: it is applied to each prefix anew."""

    def cumulative(x, axis=None):
        x, axis = (np.ravel(x), 0) if axis is None else (x, axis)
        parts = [oracle(x.take(range(i + 1), axis), axis) for i in range(x.shape[axis])]
        if isinstance(parts[0], Claim):
            sides = zip(*((part.value, part.scale) for part in parts), strict=True)
            return Claim(*(np.stack(side, axis) for side in sides))
        return np.stack(parts, axis)

    return cumulative


def _mean(row):
    return mp.fsum(row) / len(row)


def _nan_last(x):
    return (True, 0) if mp.isnan(x) else (False, x)


def _middle(row):
    return sorted(row)[(len(row) - 1) // 2 : len(row) // 2 + 1]


def _position(choose):
    def find(row):
        holes = [i for i, x in enumerate(row) if mp.isnan(x)]
        return holes[0] if holes else row.index(choose(row))

    return reduction(find, np.int64)


sum_of, mean_of = reduction(mp.fsum), reduction(_mean)
total, mean, product = linear(sum_of), linear(mean_of), reduction(mp.fprod)
largest = reduction(lambda row: functools.reduce(_unless_nan(max), row))
smallest = reduction(lambda row: functools.reduce(_unless_nan(min), row))
argmax, argmin = _position(max), _position(min)
median = reduction(lambda row: _mean(_middle(row)))


def variance(x, axis=None, keepdims=False, ddof=0):
    def of_row(row):
        centre = _mean(row)
        return mp.fsum((x - centre) ** 2 for x in row) / (len(row) - ddof)

    return reduction(of_row)(x, axis, keepdims)


def deviation(*args, **kwargs):
    return sqrt(variance(*args, **kwargs))


def norm(x, order=2, axis=None, keepdims=False):
    def of_row(row):
        sizes = [abs(x) for x in row]
        if order == 0:
            return mp.fsum(size != 0 for size in sizes)
        if mp.isinf(order):
            return max(sizes) if order > 0 else min(sizes)
        return mp.fsum(size**order for size in sizes) ** (1 / mp.mpf(order))

    return reduction(of_row)(x, axis, keepdims)


def logsumexp(x, axis=None, keepdims=False):
    value = log(sum_of(exp(x), axis, keepdims))
    return Claim(value, maximum(abs(value), abs(largest(x, axis, keepdims))))


def softmax(x, axis=-1):
    return exp(x) / sum_of(exp(x), axis, True)


def log_softmax(x, axis=-1):
    return log(softmax(x, axis))


def argsort(x, axis=-1, descending=False):
    def order(row):
        return sorted(range(len(row)), key=lambda i: _nan_last(row[i]), reverse=descending)

    return np.apply_along_axis(order, axis or 0, np.ravel(x) if axis is None else x)


def sort(x, axis=-1, descending=False):
    return np.take_along_axis(x, argsort(x, axis, descending), axis)


def diff(x, n=1, axis=-1, prepend=None, append=None):
    edge = np.take(x, [0], axis).shape
    parts = [exact(part) for part in (prepend, x, append) if part is not None]
    x = np.concatenate([part if part.ndim else np.broadcast_to(part, edge) for part in parts], axis)
    value = scale = np.moveaxis(np.diff(x, 1, axis), axis, 0)
    for _ in range(n - 1):
        value, scale = value[1:] - value[:-1], abs(scale[1:]) + abs(scale[:-1])
    return Claim(value, scale).map(lambda x: np.moveaxis(x, 0, axis))


# Linear algebra


def _contract(equation, a, b):
    """`einsum` of two operands, term by term. numpy 1.23 has none for objects."""
    inputs, arrow, output = equation.partition("->")
    left, right = inputs.split(",")
    output = output if arrow else sorted(c for c in left + right if inputs.count(c) == 1)
    sizes = dict(zip(left + right, a.shape + b.shape, strict=True))
    result = exact(np.zeros([sizes[c] for c in output]))
    for index in np.ndindex(*sizes.values()):
        at = dict(zip(sizes, index, strict=True))
        i, j, k = (tuple(at[c] for c in axes) for axes in (left, right, output))
        result[k] += a[i] * b[j]
    return result


def einsum(equation, a, b):
    return over_magnitudes(functools.partial(_contract, equation), a, b)


matmul = bilinear(np.matmul)


def _inverse(a):
    inverses = [mp.inverse(mp.matrix(m.tolist())).tolist() for m in a.reshape(-1, *a.shape[-2:])]
    return exact(inverses).reshape(a.shape)


def solve(a, b):
    """It loses bits to the condition number, which is Skeel's here: |A⁻¹| |A| |x|."""
    if b.ndim == a.ndim - 1:
        return solve(a, b[..., None]).map(lambda x: x[..., 0])
    x = _inverse(a) @ b
    return Claim(x, abs(_inverse(a)) @ abs(a) @ abs(x))


def inverse(a):
    return solve(a, np.broadcast_to(exact(np.eye(a.shape[-1])), a.shape))


# Factories


def linspace(start, stop, num, endpoint=True):
    start, stop = np.broadcast_arrays(exact(start), exact(stop))
    shares = exact(np.arange(num)) / max(num - endpoint, 1)
    rise = np.multiply.outer(shares, stop - start)
    return Claim(rise + start, abs(rise) + abs(start))


def arange(start, stop=None, step=1):
    """The length is that of float64, as the reference must have the shape of the real result."""
    start, stop = (0, start) if stop is None else (start, stop)
    count = len(np.arange(float(start), float(stop), float(step)))
    return over_magnitudes(lambda start, step: np.arange(count) * step + start, start, step)
