"""References in ball arithmetic. Each takes the arguments of its counterpart in double words."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce

import numpy as np
from flint import arb

from tensorlens.precision.balls import Balls, Data, as_balls, combined, numbered, pointwise
from tensorlens.precision.errors import require
from tensorlens.precision.reductions import Axes, axes_of, kept_shape

Terms = list[arb]
_ZERO = arb(0)


def _divide(a: arb, b: arb) -> arb:
    """Only an exact zero gives an infinity. A ball around zero leaves the answer open."""
    return arb(math.copysign(math.inf, float(a))) if b.is_zero() and not a.contains(0) else a / b


def _log(x: arb) -> arb:
    return arb(-math.inf) if x.is_zero() else x.log()


def _clip(x: arb, low: arb, high: arb) -> arb:
    return x.max(low).min(high)


def _hypot(a: arb, b: arb) -> arb:
    return (a * a + b * b).sqrt()


# By the name of the operation. arb has the rest as methods.
POINTWISE: dict[str, Callable[..., arb]] = {
    name: getattr(arb, name)
    for name in "sqrt rsqrt exp expm1 sin cos tan sinh cosh tanh erf erfc floor ceil".split()
} | {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": _divide,
    "negative": operator.neg,
    "positive": operator.pos,
    "absolute": abs,
    "reciprocal": lambda x: _divide(arb(1), x),
    "power": operator.pow,
    "square": lambda x: x * x,
    "exp2": lambda x: 2**x,
    "log": _log,
    "log2": lambda x: _log(x) / arb(2).log(),
    "log10": lambda x: _log(x) / arb(10).log(),
    "log1p": lambda x: _log(x + 1) if x == -1 else x.log1p(),
    "sigmoid": lambda x: 1 / (1 + (-x).exp()),
    "logaddexp": lambda a, b: _log(a.exp() + b.exp()),
    "hypot": _hypot,
    "deg2rad": lambda x: x * arb.pi() / 180,
    "rad2deg": lambda x: x * 180 / arb.pi(),
    "maximum": arb.max,
    "minimum": arb.min,
    "relu": lambda x: x.max(_ZERO),
    "lerp": lambda start, end, weight: start + weight * (end - start),
    "arcsin": arb.asin,
    "arccos": arb.acos,
    "arctan": arb.atan,
    "arcsinh": arb.asinh,
    "arccosh": arb.acosh,
    "arctanh": arb.atanh,
    "arctan2": arb.atan2,
}


def _total(terms: Terms) -> arb:
    return sum(terms, _ZERO)


def _mean(terms: Terms) -> arb:
    return _total(terms) / len(terms)


def _variance(terms: Terms, correction: float = 0, root: bool = False) -> arb:
    mean = _mean(terms)
    variance = _total([(x - mean) * (x - mean) for x in terms]) / (len(terms) - correction)
    return variance.sqrt() if root else variance


def _norm(terms: Terms, order: float = 2) -> arb:
    return _total([abs(x) ** order for x in terms]) ** (1 / arb(order))


def _logsumexp(terms: Terms) -> arb:
    return _log(_total([x.exp() for x in terms]))


def _reduced(
    function: Callable[..., arb],
    x: object,
    axis: Axes = None,
    keepdims: bool = False,
    **options: object,
) -> Balls:
    x = as_balls(x)
    axes = axes_of(x, axis)
    require(x.index.size, "a reduction of no values")
    rows = np.moveaxis(x.index, axes, range(-len(axes), 0))
    shape = rows.shape[: x.ndim - len(axes)]
    result = combined(partial(function, **options), shape, (x, rows.reshape((*shape, -1))))
    return result.map(lambda index: index.reshape(kept_shape(x, axes) if keepdims else shape))


def _running(function: Callable[[Terms], arb], x: Balls, axis: int) -> Balls:
    rows = np.moveaxis(x.index, axis, -1)
    count = numbered(Data(np.arange(1, rows.shape[-1] + 1)), (rows.shape[-1], 1))
    result = combined(
        lambda terms, n: function(terms[: int(float(n[0]))]),
        rows.shape,
        (x, rows[..., None, :]),
        (count, count.index),
    )
    return result.map(lambda index: np.moveaxis(index, -1, axis))


def _matmul(a: object, b: object) -> Balls:
    a, b = as_balls(a), as_balls(b)
    rows = (a.index[None] if a.ndim == 1 else a.index)[..., :, None, :]
    columns = (b.index[None] if b.ndim == 1 else b.index.swapaxes(-1, -2))[..., None, :, :]
    shape = np.broadcast_shapes(rows.shape[:-1], columns.shape[:-1])
    product = combined(
        lambda x, y: _total(list(map(operator.mul, x, y))), shape, (a, rows), (b, columns)
    )
    dropped = tuple(axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1)
    return product.map(lambda index: index.squeeze(dropped))


def _dot(a: Balls, b: Balls) -> Balls:
    require(0 < a.ndim <= 2 and 0 < b.ndim <= 2, "dot beyond matrices")
    return _matmul(a, b)


def _log_softmax(x: Balls, axis: Axes) -> Balls:
    return x - _reduced(_logsumexp, x, axis, True)


def _where(condition: object, a: object, b: object) -> Balls:
    return pointwise(lambda c, x, y: y if c.is_zero() else x, np.asarray(condition), a, b)


def _clipped(x: object, low: object = None, high: object = None) -> Balls:
    return pointwise(
        _clip, x, -math.inf if low is None else low, math.inf if high is None else high
    )


def _difference(x: Balls, n: int, axis: int, before: object = None, after: object = None) -> Balls:
    require(before is None and after is None, "diff with ends")
    lead = (slice(None),) * range(x.ndim)[axis]
    for _ in range(n):
        x = x[(*lead, slice(1, None))] - x[(*lead, slice(-1))]
    return x


def _polyval(coefficients: Balls, x: object) -> Balls:
    terms = as_balls(coefficients)
    return reduce(lambda y, i: y * x + terms[i], range(terms.shape[0]), as_balls(0.0))


_REDUCTIONS: dict[str, Callable[..., arb]] = {
    "sum": _total,
    "mean": _mean,
    "prod": math.prod,
    "max": partial(reduce, arb.max),
    "min": partial(reduce, arb.min),
    "var": _variance,
    "std": partial(_variance, root=True),
    "norm": _norm,
    "logsumexp": _logsumexp,
}
RULES: dict[str, Callable[..., Balls]] = {
    **{name: partial(pointwise, function) for name, function in POINTWISE.items()},
    **{name: partial(_reduced, function) for name, function in _REDUCTIONS.items()},
    "cumsum": partial(_running, _total),
    "cumprod": partial(_running, math.prod),
    "matmul": _matmul,
    "dot": _dot,
    "log_softmax": _log_softmax,
    "softmax": lambda x, axis: pointwise(arb.exp, _log_softmax(x, axis)),
    "where": _where,
    "clip": _clipped,
    "diff": _difference,
    "polyval": _polyval,
}
