"""References in ball arithmetic. Each takes the arguments of its counterpart in double words."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate
from typing import Any

import numpy as np
from flint import arb, arb_mat

from tensorlens.precision import contractions, layers, reductions, special
from tensorlens.precision.balls import MISSING, Balls, as_balls, combined, joined, pointwise
from tensorlens.precision.double import DoubleWord
from tensorlens.precision.errors import require
from tensorlens.precision.reductions import Axes, axes_of, kept_shape

Terms = list[arb]
_ZERO, _ONE, _EITHER = arb(0), arb(1), arb(0.5, 0.5)
_LARGEST_TABLE = 1 << 22


def _sqrt(x: arb) -> arb:
    """A ball around zero is taken to be in the domain. A higher precision may show otherwise."""
    return (x.nonnegative_part() if x.is_finite() and x.contains(0) else x).sqrt()


def _angle(y: arb, x: arb) -> arb:
    return arb.atan2(y, x) if (x + y).is_finite() else arb(math.nan)


def _divide(a: arb, b: arb) -> arb:
    """Only an exact zero gives an infinity. A ball around zero leaves the answer open."""
    return arb(math.copysign(math.inf, float(a))) if b.is_zero() and not a.contains(0) else a / b


def _log(x: arb) -> arb:
    return arb(-math.inf) if x.is_zero() else x.log()


def _clip(x: arb, low: arb, high: arb) -> arb:
    return x.max(low).min(high)


def _hypot(a: arb, b: arb) -> arb:
    return _sqrt(a * a + b * b)


def _trunc(x: arb) -> arb:
    return x.floor() if x >= 0 else x.ceil() if x <= 0 else x.floor().union(x.ceil())


# By the name of the operation. arb has the rest as methods.
POINTWISE: dict[str, Callable[..., arb]] = {
    name: getattr(arb, name)
    for name in "rsqrt exp expm1 sin cos tan sinh cosh tanh erf erfc floor ceil".split()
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
    "sqrt": _sqrt,
    "arcsin": lambda x: _angle(x, _sqrt(1 - x * x)),
    "arccos": lambda x: _angle(_sqrt(1 - x * x), x),
    "arctan": arb.atan,
    "arcsinh": arb.asinh,
    "arccosh": arb.acosh,
    "arctanh": arb.atanh,
    # A ball has no sign of zero, which chooses between π and -π.
    "arctan2": lambda y, x: arb.nan() if y.is_zero() and not x > 0 else arb.atan2(y, x),
    "logit": lambda x: _log(x) - _log(1 - x),
    "xlogy": lambda x, y: x if x.is_zero() and not y.is_nan() else x * _log(y),
    "normal_cdf": lambda x: (-x / arb(2).sqrt()).erfc() / 2,
    "normal_pdf": lambda x: (-x * x / 2).exp() / (2 * arb.pi()).sqrt(),
    "trunc": _trunc,
    "frac": lambda x: x - _trunc(x),
    "floor_divide": lambda a, b: (a / b).floor(),
    "trunc_divide": lambda a, b: _trunc(a / b),
    "remainder": lambda a, b: a - b * (a / b).floor(),
    "fmod": lambda a, b: a - b * _trunc(a / b),
    "cbrt": lambda x: x if x.is_zero() else x.sgn() * abs(x).root(3),
}
POINTWISE |= special.FUNCTIONS


def _total(terms: Terms) -> arb:
    return sum(terms, _ZERO)


def _mean(terms: Terms) -> arb:
    return _total(terms) / len(terms)


def _variance(terms: Terms, correction: float = 0, root: bool = False) -> arb:
    mean = _mean(terms)
    variance = _total([(x - mean) * (x - mean) for x in terms]) / (len(terms) - correction)
    return _sqrt(variance) if root else variance


def _norm(terms: Terms, order: float = 2) -> arb:
    if math.isinf(order):
        return reduce(arb.max if order > 0 else arb.min, map(abs, terms))
    return _total([abs(x) ** order for x in terms]) ** (1 / arb(order))


def _logsumexp(terms: Terms) -> arb:
    return _log(_total([x.exp() for x in terms]))


def _present(function: Callable[[Terms], arb], terms: Terms) -> arb:
    return function([x for x in terms if x is not MISSING])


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


def _entries(lists: Balls, count: int) -> Balls:
    """Spread along a new last axis the elements that are lists, each worked out at one go."""
    return pointwise(lambda x, i: x[int(float(i))], lists[..., None], np.arange(count))


def _running(combine: Callable[[arb, arb], arb], x: Balls, axis: int) -> Balls:
    rows = np.moveaxis(x.index, axis, -1)
    lists = combined(lambda terms: list(accumulate(terms, combine)), rows.shape[:-1], (x, rows))
    return _entries(lists, rows.shape[-1]).map(lambda index: np.moveaxis(index, -1, axis))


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


def _of_matrices(function: Callable[..., Any], *operands: object) -> Balls:
    """One element for each matrix of a stack."""
    arrays = [as_balls(each) for each in operands]
    n = arrays[0].shape[-1]
    return combined(
        lambda *entries: function(*(arb_mat(n, len(x) // n, x) for x in entries)),
        np.broadcast_shapes(*(x.shape[:-2] for x in arrays)),
        *((x, x.index.reshape((*x.shape[:-2], -1))) for x in arrays),
        extra=n * n * max(x.shape[-1] for x in arrays) // 16,
    )


def _solve(a: Balls, b: Balls) -> DoubleWord:
    """A matrix that is not shown to be regular gives NaN."""
    if b.ndim == 1:
        return _solve(a, b[:, None])[..., 0]
    solutions = _of_matrices(lambda x, y: x.solve(y, nonstop=True).entries(), a, b)
    return _entries(solutions, math.prod(b.shape[-2:])).reshape(solutions.shape + b.shape[-2:])


def _slogdet(a: Balls) -> tuple[Balls, Balls]:
    det = _of_matrices(arb_mat.det, a)
    return pointwise(arb.sgn, det), pointwise(lambda x: _log(abs(x)), det)


def _add_at(x: object, positions: object, values: object) -> Balls:
    """Each element has a row of what is added to it, filled up with zeros."""
    x, at = as_balls(x), np.asarray(positions)
    formula, (old, new) = joined([x, as_balls(as_balls(values).broadcast_to(at.shape))])
    order = np.argsort(at, None)
    rows = at.ravel()[order]
    columns = np.arange(at.size) - np.searchsorted(rows, rows) + 1
    shape = old.size, columns.max(initial=0) + 1
    require(math.prod(shape) <= _LARGEST_TABLE, "so many additions")
    table = np.zeros(shape)
    table[:, 0], table[rows, columns] = old.ravel(), new.ravel()[order]
    return _reduced(_total, Balls(formula, table.reshape((*x.shape, -1))), -1)


def _log_softmax(x: Balls, axis: Axes) -> Balls:
    return x - _reduced(_logsumexp, x, axis, True)


def _where(condition: object, a: object, b: object) -> Balls:
    return pointwise(_chosen, condition, a, b)


def _chosen(condition: arb, a: arb, b: arb) -> arb:
    return b if condition.is_zero() else a.union(b) if condition.contains(0) else a


def _comparison(holds: Callable[..., bool], fails: Callable[..., bool]) -> Callable[..., Balls]:
    """A mask of ones and zeros, for the `where` of a decomposition. Balls compare if certain."""
    return partial(
        pointwise, lambda a, b: _ONE if holds(a, b) else _ZERO if fails(a, b) else _EITHER
    )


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
    "nansum": partial(_present, _total),
    "nanmean": partial(_present, _mean),
    "prod": math.prod,
    "max": partial(reduce, arb.max),
    "min": partial(reduce, arb.min),
    "var": _variance,
    "std": partial(_variance, root=True),
    "norm": _norm,
    "logsumexp": _logsumexp,
}
RULES: dict[str, Callable[..., Any]] = {
    **{name: partial(pointwise, function) for name, function in POINTWISE.items()},
    **{name: partial(_reduced, function) for name, function in _REDUCTIONS.items()},
    "cumsum": partial(_running, operator.add),
    "cumprod": partial(_running, operator.mul),
    "matmul": _matmul,
    "solve": _solve,
    "inverse": lambda a: _solve(a, as_balls(np.eye(a.shape[-1]))),
    "det": partial(_of_matrices, arb_mat.det),
    "slogdet": _slogdet,
    "add_at": _add_at,
    "centred": lambda x, axis: x - _reduced(_mean, x, axis, True),
    "less": _comparison(operator.lt, operator.ge),
    "less_equal": _comparison(operator.le, operator.gt),
    "greater": _comparison(operator.gt, operator.le),
    "greater_equal": _comparison(operator.ge, operator.lt),
    "log_softmax": _log_softmax,
    "softmax": lambda x, axis: pointwise(arb.exp, _log_softmax(x, axis)),
    "where": _where,
    "clip": _clipped,
    "diff": _difference,
    "polyval": _polyval,
}
Balls.rules.update(RULES)

# References in double words that go by primitives alone. `hi` holds no values in a ball.
COMPOSITES = frozenset(
    {contractions.dot, contractions.inner, contractions.vdot, contractions.outer}
    | {contractions.tensordot, contractions.einsum}
    | {reductions.average, reductions.trace, reductions.span}
    | {layers.gelu, layers.gelu_backward, layers.layer_norm, layers.safe_softmax}
)
