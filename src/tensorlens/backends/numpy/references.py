"""The double-word rule for each numpy operation. A rule's signature lists the options it knows."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorlens.core.trees import leaves, map_leaves
from tensorlens.precision import contractions, elementwise, exponential, ordering, reductions
from tensorlens.precision.double import DoubleWord, exact, lift, quiet, where
from tensorlens.precision.elementwise import Rule, binary, unary
from tensorlens.precision.errors import call_rule, require
from tensorlens.precision.matmul import matmul
from tensorlens.precision.movement import Slots, holds_doubles, move
from tensorlens.precision.reductions import Axes


@quiet
def redo(
    name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Redo a numpy call whose floats are Doubles, or raise `NoRule`. Nothing is mutated."""
    name = ALIASES.get(name, name)
    require(name in MOVES or name in RULES, f"numpy.{name}")
    if name in MOVES:
        return _move(name, func, args, kwargs)
    if name not in EXACT_FOR_INTEGERS and not holds_doubles(args, list(kwargs.values())):
        # Not `func`, which may be the in-place form.
        plain = operator.attrgetter(name)(np)(*args, **kwargs)
        if not _has_floats(plain):
            return plain
    options = dict(kwargs)
    if name not in CASTS:
        _check_output(options.pop("dtype", None), options.pop("out", None))
    return map_leaves(_as_numpy_gives, call_rule(f"numpy.{name}", RULES[name], args, options))


def _hi(x: Any) -> Any:
    return x.hi if isinstance(x, DoubleWord) else x


def _has_floats(result: Any) -> bool:
    return any(np.asarray(leaf).dtype.kind not in "biu" for leaf in leaves(result))


def _as_numpy_gives(result: Any) -> Any:
    """Results without axes are scalars."""
    return result[()] if isinstance(getattr(result, "hi", result), np.ndarray) else result


def _check_output(dtype: Any = None, out: Any = None) -> None:
    require(dtype is None or np.dtype(dtype) == np.float64, f"dtype={dtype}")
    require(out is None, "out=")


def _move(
    name: str, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    require(kwargs.get("out") is None, "out=")
    if not holds_doubles(args, list(kwargs.values())):
        plain = func(*args, **kwargs)
        if not _has_floats(plain):
            return plain
    strings = {value for value in (*args, *kwargs.values()) if isinstance(value, str)}
    if name in ("ravel", "flatten", "reshape"):
        require(not strings & set("KAka"), "an order that depends on the memory layout")
    if name == "pad":
        known = strings <= COPYING_PADS and not any(map(callable, (*args, *kwargs.values())))
        require(known, "padding that computes values")
    if name in ("pad", "insert", "full_like") and kwargs.get("dtype") is None:
        require(_has_floats(map_leaves(_hi, args[0])), "floats stored among integers")
    if name == "where":
        require(len(args) == 3, "where with one argument")
        args = [args[0].hi != 0 if isinstance(args[0], DoubleWord) else args[0], *args[1:]]
    if MOVES[name] != EVERY:
        return move(func, MOVES[name], args, kwargs)
    # One result for each argument, and integers stay integers.
    moved = move(func, tuple(range(len(args))), args, kwargs)
    if isinstance(moved, DoubleWord):
        return moved
    plain = func(*map_leaves(_hi, args), **kwargs)
    return type(moved)(x if _has_floats(p) else p for x, p in zip(moved, plain, strict=True))


def _astype(x: Any, dtype: Any, order: str = "K", casting: str = "", **layout: bool) -> Any:
    require(layout.keys() <= {"copy", "subok"}, f"astype with {sorted(layout)}")
    x, target = DoubleWord.of(x), np.dtype(dtype)
    if target.kind == "b":
        return x.hi != 0
    if target.kind in "iu":
        # Through int64, where a negative lo is defined; the sum then wraps into place.
        def cast(word: Any) -> Any:
            return np.where(word < 0, word.astype(np.int64).astype(target), word.astype(target))

        return ordering.to_integer(x, cast)
    _check_output(target)
    return x.map(np.array)


def _reduce(function: Callable[..., DoubleWord], default_axis: Axes = None) -> Rule:
    def rule(
        a: Any, axis: Axes = default_axis, dtype: Any = None, out: Any = None, keepdims: Any = False
    ) -> DoubleWord:
        _check_output(dtype, out)
        return function(DoubleWord.of(a), axis, keepdims)

    return rule


def _extreme(function: Callable[..., DoubleWord]) -> Rule:
    return lambda a, axis=None, out=None, keepdims=False: _reduce(function)(
        a, axis, None, out, keepdims
    )


def _scan(
    function: Callable[[DoubleWord, int], DoubleWord], default_axis: int | None = None
) -> Rule:
    def rule(a: Any, axis: Any = default_axis, dtype: Any = None, out: Any = None) -> DoubleWord:
        _check_output(dtype, out)
        return function(*_flat_unless(DoubleWord.of(a), axis))

    return rule


def _running(combine: reductions.Combine) -> Rule:
    return _scan(lambda x, axis: reductions.accumulate(x, axis, combine), 0)


def _flat_unless(x: DoubleWord, axis: int | None) -> tuple[DoubleWord, int]:
    return (x.reshape([-1]), 0) if axis is None or x.ndim == 0 else (x, axis)


def _spread(root: bool) -> Rule:
    def rule(
        a: Any,
        axis: Axes = None,
        dtype: Any = None,
        out: Any = None,
        ddof: Any = 0,
        keepdims: bool = False,
        *,
        correction: Any = None,
    ) -> DoubleWord:
        _check_output(dtype, out)
        lost = ddof if correction is None else correction
        return reductions.variance(DoubleWord.of(a), axis, keepdims, correction=lost, root=root)

    return rule


def _nanmean(x: DoubleWord, axis: Axes, keepdims: bool) -> DoubleWord:
    return _nansum(x, axis, keepdims) / reductions.total(
        DoubleWord.of(x.hi == x.hi), axis, keepdims
    )


def _nansum(x: DoubleWord, axis: Axes, keepdims: bool) -> DoubleWord:
    return reductions.total(where(np.isnan(x.hi), 0.0, x), axis, keepdims)


def _average(
    a: Any, axis: Axes = None, weights: Any = None, *, keepdims: bool = False
) -> DoubleWord:
    x = DoubleWord.of(a)
    if weights is None:
        return reductions.mean(x, axis, keepdims)
    w = DoubleWord.of(weights)
    if w.shape != x.shape:
        require(w.ndim == 1 and isinstance(axis, int), "weights over several axes")
        w = w.reshape([-1 if i in reductions.axes_of(x, axis) else 1 for i in range(x.ndim)])
    return reductions.total(x * w, axis, keepdims) / reductions.total(w, axis, keepdims)


def _arg_extreme(sign: float) -> Rule:
    def rule(a: Any, axis: Any = None, out: Any = None, *, keepdims: bool = False) -> Any:
        _check_output(None, out)
        x = DoubleWord.of(a)
        index = ordering.argmax(*_flat_unless(x.map(lambda word: sign * word), axis))
        index = index.reshape(reductions.kept_shape(x, axis))
        return index if keepdims else index.squeeze(axis)

    return rule


def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """Always stable, which is a right answer for every `kind`."""
    return ordering.argsort(*_flat_unless(DoubleWord.of(a), axis))


def _sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> DoubleWord:
    x, axis = _flat_unless(DoubleWord.of(a), axis)
    return ordering.take_along(x, ordering.argsort(x, axis), axis)


def _norm(x: Any, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> DoubleWord:
    x = DoubleWord.of(x)
    if ord is None or ord in ("fro", "f"):
        return reductions.norm(x, axis, keepdims)
    require(len(reductions.axes_of(x, axis)) == 1, f"the matrix norm of order {ord}")
    require(not isinstance(ord, DoubleWord), "an order that is a numpy float")
    return reductions.norm(x, axis, keepdims, order=ord)


def _clip(
    a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> DoubleWord:
    return ordering.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


def _diff(
    a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None
) -> DoubleWord:
    ends = (None if end is None else DoubleWord.of(end) for end in (prepend, append))
    return reductions.difference(DoubleWord.of(a), n, axis, *ends)


def _dot(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    return contractions.tensordot(a, b, [-1], [max(b.ndim - 2, 0)])


def _inner(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    return a * b if a.ndim == 0 or b.ndim == 0 else contractions.tensordot(a, b, [-1], [-1])


def _tensordot(a: Any, b: Any, axes: Any = 2) -> DoubleWord:
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    a_axes, b_axes = (np.atleast_1d(side).tolist() for side in pair)
    return contractions.tensordot(DoubleWord.of(a), DoubleWord.of(b), a_axes, b_axes)


def _einsum(equation: Any, *operands: Any, optimize: Any = False) -> DoubleWord:
    """`optimize` only chooses an order of evaluation."""
    require(isinstance(equation, str), "einsum with lists of axes")
    return contractions.einsum(equation, [DoubleWord.of(x) for x in operands])


def _trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> DoubleWord:
    return reductions.total(
        DoubleWord.of(a).map(lambda word: word.diagonal(offset, axis1, axis2)), -1
    )


def _solve(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    require(b.ndim == 1 or b.ndim != a.ndim - 1, "a b that numpy 1 and 2 read differently")
    return contractions.solve(a, b)


def _polyval(p: Any, x: Any) -> DoubleWord:
    p, x = DoubleWord.of(p), DoubleWord.of(x)
    value = exact(np.zeros_like(x.hi))
    for i in range(p.shape[0]):
        value = value * x + p[i]
    return value


def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> DoubleWord:
    first, last = DoubleWord.of(start), DoubleWord.of(stop)
    span = last - first
    steps = np.arange(num).reshape([num] + [1] * span.ndim)
    intervals = max(num - 1 if endpoint else num, 1)
    return where(steps == intervals, last, first + span * steps / intervals)


def _arange(start: Any, stop: Any = None, step: Any = None) -> DoubleWord:
    bounds = (0, start) if stop is None else (start, stop)
    first, last, stride = lift(*bounds, 1 if step is None else step)
    # The length is numpy's own, so that the shapes agree.
    length = max(math.ceil((last.hi - first.hi) / stride.hi), 0)
    return first + stride * DoubleWord.of(np.arange(length))


def _constant(make: Callable[..., Any]) -> Rule:
    """A factory of zeros and ones, which float64 holds exactly."""

    def rule(*args: Any, **kwargs: Any) -> Any:
        result = make(*map_leaves(_hi, args), **kwargs)
        return exact(result) if result.dtype == np.float64 else _integers(result)

    return rule


def _integers(result: Any) -> Any:
    require(not _has_floats(result), f"dtype={result.dtype}")
    return result


EVERY: Slots = ("*",)
COPYING_PADS = {"constant", "edge", "wrap", "reflect", "symmetric", "even"}
CONSTANTS = ("zeros", "ones", "eye", "identity", "zeros_like", "ones_like")
CASTS = {"astype", *CONSTANTS}  # these deal with `dtype` themselves
EXACT_FOR_INTEGERS = {*CASTS, *elementwise.COMPARISONS}

ALIASES = {
    "true_divide": "divide",
    "abs": "absolute",
    "fabs": "absolute",
    "mod": "remainder",
    "pow": "power",
    "amax": "max",
    "amin": "min",
    "around": "round",
    "fix": "trunc",
    "radians": "deg2rad",
    "degrees": "rad2deg",
    "concat": "concatenate",
    "linalg.matmul": "matmul",
}

_FIRST_ARGUMENT_MOVES = """
    getitem reshape ravel flatten squeeze expand_dims transpose T mT permute_dims matrix_transpose
    swapaxes moveaxis rollaxis broadcast_to copy array asarray asanyarray ascontiguousarray
    asfortranarray float64 real conj conjugate item tolist concatenate stack vstack hstack dstack
    column_stack block split array_split hsplit vsplit take take_along_axis delete repeat tile roll
    flip fliplr flipud rot90 diag diagflat diagonal tril triu lib.stride_tricks.sliding_window_view
"""
MOVES: dict[str, Slots] = {
    **dict.fromkeys(_FIRST_ARGUMENT_MOVES.split(), (0,)),
    **dict.fromkeys(["atleast_1d", "atleast_2d", "broadcast_arrays", "meshgrid"], EVERY),
    "where": (1, 2),
    "pad": (0, "constant_values"),
    "append": (0, 1, "values"),
    "insert": (0, 2, "values"),
    "full": (1, "fill_value"),
    "full_like": (0, 1, "fill_value"),
}

RULES: dict[str, Rule] = {
    **elementwise.RULES,
    **{name: _constant(getattr(np, name)) for name in CONSTANTS},
    "astype": _astype,
    "nan_to_num": lambda x, *, nan=None, posinf=None, neginf=None: elementwise.nan_to_num(
        DoubleWord.of(x), nan, posinf, neginf
    ),
    "float_power": elementwise.RULES["power"],
    "divmod": binary(ordering.floor_divmod),
    "rint": unary(ordering.rint),
    "round": lambda a, decimals=0: ordering.round_to(DoubleWord.of(a), decimals),
    "clip": _clip,
    "sum": _reduce(reductions.total),
    "prod": _reduce(reductions.product),
    "mean": _reduce(reductions.mean),
    "nansum": _reduce(_nansum),
    "nanmean": _reduce(_nanmean),
    "average": _average,
    "var": _spread(root=False),
    "std": _spread(root=True),
    "max": _extreme(reductions.largest),
    "min": _extreme(reductions.smallest),
    "ptp": _extreme(lambda *args: reductions.largest(*args) - reductions.smallest(*args)),
    "median": lambda a, axis=None, *, keepdims=False: reductions.median(
        DoubleWord.of(a), axis, keepdims
    ),
    "argmax": _arg_extreme(1.0),
    "argmin": _arg_extreme(-1.0),
    "argsort": _argsort,
    "sort": _sort,
    "cumsum": _scan(reductions.cumulative_sum),
    "cumprod": _scan(reductions.cumulative_product),
    "diff": _diff,
    "add.reduce": _reduce(reductions.total, 0),
    "multiply.reduce": _reduce(reductions.product, 0),
    "maximum.reduce": _reduce(reductions.largest, 0),
    "minimum.reduce": _reduce(reductions.smallest, 0),
    "logaddexp.reduce": _reduce(reductions.logsumexp, 0),
    "add.accumulate": _scan(reductions.cumulative_sum, 0),
    "multiply.accumulate": _scan(reductions.cumulative_product, 0),
    "maximum.accumulate": _running(ordering.maximum),
    "minimum.accumulate": _running(ordering.minimum),
    "logaddexp.accumulate": _running(exponential.logaddexp),
    "matmul": binary(matmul),
    "dot": binary(_dot),
    "inner": binary(_inner),
    "vdot": binary(lambda a, b: matmul(a.reshape([-1]), b.reshape([-1]))),
    "outer": binary(lambda a, b: a.reshape([-1, 1]) * b.reshape([1, -1])),
    "tensordot": _tensordot,
    "einsum": _einsum,
    "trace": _trace,
    "polyval": _polyval,
    "linalg.norm": _norm,
    "linalg.solve": binary(_solve),
    "linalg.inv": unary(contractions.inverse),
    "linspace": _linspace,
    "arange": _arange,
}
