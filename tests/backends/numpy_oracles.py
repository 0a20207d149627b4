"""The oracle of each numpy function, by numpy's name and in its signature."""

import numpy as np

from tests.backends import oracles
from tests.backends.calls import all_of
from tests.backends.oracles import ELEMENTWISE, Claim, bilinear, exact, linear, running

# These compute nothing, so numpy's own function says where each element goes.
COPYING = frozenset(
    """getitem reshape ravel flatten squeeze expand_dims transpose permute_dims
    matrix_transpose swapaxes moveaxis rollaxis broadcast_to copy array asarray asanyarray
    ascontiguousarray asfortranarray float real conj conjugate item tolist concatenate concat
    stack vstack hstack dstack column_stack block split array_split hsplit vsplit take
    take_along_axis delete repeat tile roll flip fliplr flipud rot90 diag diagflat diagonal tril
    triu sliding_window_view atleast_1d atleast_2d atleast_3d broadcast_arrays meshgrid where
    pad append insert full full_like zeros ones eye identity zeros_like ones_like""".split()
)


def _astype(x, dtype):
    kind = np.dtype(dtype).kind
    return x != 0 if kind == "b" else Claim(x, 0) if kind == "f" else oracles.to_integers(x)


def _nansum(x, axis=None):
    return oracles.total(np.where(oracles.isnan(x), 0, x), axis)


def _nanmean(x, axis=None):
    return _nansum(x, axis).map(lambda total: total / exact((~oracles.isnan(x)).sum(axis)))


def _average(x, axis=None, weights=None, keepdims=False):
    weights = np.broadcast_to(exact(1 if weights is None else weights), x.shape)
    total = oracles.total(x * weights, axis, keepdims)
    return total.map(lambda total: total / oracles.sum_of(weights, axis, keepdims))


def _polyval(p, x):
    def formula(p, x):
        return sum(x**power * c for power, c in enumerate(p[::-1]))

    return oracles.over_magnitudes(formula, p, x)


def _norm(x, ord=None, axis=None):
    return oracles.norm(x, 2 if ord in (None, "fro") else ord, axis)


def _down_the_rows(oracle):
    return lambda x, axis=0, **options: oracle(x, axis, **options)


_UFUNCS = {
    "add": oracles.total,
    "multiply": oracles.product,
    "maximum": oracles.largest,
    "minimum": oracles.smallest,
    "logaddexp": oracles.logsumexp,
}
ORACLES = {
    **ELEMENTWISE,
    **{f"{name}.reduce": _down_the_rows(each) for name, each in _UFUNCS.items()},
    **{f"{name}.accumulate": _down_the_rows(running(each)) for name, each in _UFUNCS.items()},
    "true_divide": ELEMENTWISE["divide"],
    "fabs": ELEMENTWISE["absolute"],
    "mod": ELEMENTWISE["remainder"],
    "fix": ELEMENTWISE["trunc"],
    "radians": ELEMENTWISE["deg2rad"],
    "degrees": ELEMENTWISE["rad2deg"],
    **all_of("pow float_power", ELEMENTWISE["power"]),
    "divmod": lambda a, b: (ELEMENTWISE["floor_divide"](a, b), ELEMENTWISE["remainder"](a, b)),
    **all_of("round around", oracles.round_to),
    "modf": lambda x: (x - ELEMENTWISE["trunc"](x), ELEMENTWISE["trunc"](x)),
    "astype": _astype,
    "nan_to_num": oracles.nan_to_num,
    "clip": oracles.clip,
    "sum": oracles.total,
    "prod": oracles.product,
    "mean": oracles.mean,
    "nansum": _nansum,
    "nanmean": _nanmean,
    "average": _average,
    "var": oracles.variance,
    "std": oracles.deviation,
    **all_of("max amax", oracles.largest),
    **all_of("min amin", oracles.smallest),
    "ptp": oracles.reduction(lambda row: max(row) - min(row)),
    "median": oracles.median,
    "argmax": oracles.argmax,
    "argmin": oracles.argmin,
    "argsort": oracles.argsort,
    "sort": oracles.sort,
    "cumsum": running(oracles.total),
    "cumprod": running(oracles.product),
    "cumulative_sum": running(oracles.total),
    "cumulative_prod": running(oracles.product),
    "diff": oracles.diff,
    **all_of("matmul linalg.matmul", oracles.matmul),
    "dot": bilinear(np.dot),
    "inner": bilinear(np.inner),
    "vdot": bilinear(lambda a, b: (a * b).sum()),
    "outer": bilinear(np.outer),
    "tensordot": bilinear(np.tensordot),
    "einsum": lambda equation, a, b, optimize=False: oracles.einsum(equation, a, b),
    "trace": linear(np.trace),
    "polyval": _polyval,
    "expit": ELEMENTWISE["sigmoid"],
    "convolve": bilinear(np.convolve),
    "correlate": bilinear(np.correlate),
    "linalg.norm": _norm,
    "linalg.solve": oracles.solve,
    "linalg.inv": oracles.inverse,
    "linspace": oracles.linspace,
    "arange": oracles.arange,
}
