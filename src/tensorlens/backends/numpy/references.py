"""How each of numpy's signatures calls an operation's reference in double words."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import DTypeLike

from tensorlens.core.faults import attempt
from tensorlens.core.trees import leaves, map_leaves
from tensorlens.operations import operators
from tensorlens.operations.entry import Rule, Trait, Way
from tensorlens.operations.operators import Operator, Reference, plain_number
from tensorlens.precision import ordering, reductions
from tensorlens.precision.double import DoubleWord, exact, lift, quiet
from tensorlens.precision.errors import require
from tensorlens.precision.matmul import matmul
from tensorlens.precision.movement import holds_doubles, move
from tensorlens.precision.probing import high_words, picked
from tensorlens.precision.reductions import Axes

_COPYING_PADS = {"constant", "edge", "wrap", "reflect", "symmetric", "even"}
_WIDE = (np.dtype(float), np.dtype(complex))
_MOST_PRODUCTS = 1 << 22  # of a convolution, which holds them all at once


@quiet
def redo(operator: Operator, func: Rule, args: Sequence[object], kwargs: Mapping[str, Any]) -> Any:
    """Redo a numpy call whose floats are double words, or raise `NoRule`. Nothing is mutated."""
    require(operator.signature, f"numpy.{operator.name}")
    is_move = operator.operation.reference is Way.MOVED
    sets_dtype = operator.signature in (astype, constant)
    options = dict(kwargs)
    require(options.pop("out", None) is None, "out=")
    if not (sets_dtype or operator.has(Trait.COMPARES) or holds_doubles(args, options)):
        # The function, since a method may be the in-place form.
        is_own = not is_move and hasattr(np, operator.name.partition(".")[0])
        plain = attempt(attrgetter(operator.name)(np) if is_own else func, *args, **options)
        if not _has_floats(plain):
            return plain
    if is_move:
        return operator.redo(func, args, options)
    if not sets_dtype:
        _check_dtype(options.pop("dtype", None))
    return map_leaves(_as_numpy_gives, operator.redo(func, args, options))


def _has_floats(result: object) -> bool:
    return any(np.asarray(leaf).dtype.kind not in "biu" for leaf in leaves(result))


def _as_numpy_gives(result: Any) -> object:
    """Results without axes are scalars."""
    return result[()] if isinstance(high_words(result), np.ndarray) else result


def _check_dtype(dtype: DTypeLike | None) -> None:
    dtype = getattr(dtype, "type", dtype)  # a ufunc also takes the class of a dtype
    require(dtype is None or np.dtype(dtype) in _WIDE, f"dtype={dtype}")


takes = partial(operators.takes, dtype=_check_dtype, out=lambda _: require(False, "out="))


def _strings(*values: object) -> set[str]:
    return {value for value in values if isinstance(value, str)}


def reshape(reference: Reference, /, *args: object, **kwargs: object) -> Any:
    orders = _strings(*args, *kwargs.values())
    require(not orders & set("KAka"), "an order that depends on the memory layout")
    return reference(*args, **kwargs)


def filling(reference: Reference, /, *args: object, **kwargs: object) -> Any:
    if kwargs.get("dtype") is None:
        require(args and _has_floats(high_words(args[0])), "floats stored among integers")
    return reference(*args, **kwargs)


def pad(reference: Reference, /, *args: object, **kwargs: object) -> Any:
    given = (*args, *kwargs.values())
    known = _strings(*given) <= _COPYING_PADS and not any(map(callable, given))
    require(known, "padding that computes values")
    return filling(reference, *args, **kwargs)


def each(reference: Reference, /, *args: object, **kwargs: object) -> Any:
    """One result for each argument, and integers stay integers."""
    moved = move(reference.func, range(len(args)), args, kwargs)
    if isinstance(moved, DoubleWord):
        return moved
    plain = reference.func(*high_words(args), **kwargs)
    return type(moved)(x if _has_floats(p) else p for x, p in zip(moved, plain, strict=True))


def _truth(x: object) -> object:
    return ordering.not_equal(x, 0.0) if isinstance(x, DoubleWord) else x


def where(reference: Reference, condition: object, a: object, b: object, /) -> Any:
    return reference(np.asarray(map_leaves(_truth, condition)) != 0, a, b)


def astype(
    _: Reference, x: object, dtype: DTypeLike, order: str = "K", casting: str = "", **layout: bool
) -> object:
    require(layout.keys() <= {"copy", "subok"}, f"astype with {sorted(layout)}")
    value, target = DoubleWord.of(x), np.dtype(dtype)
    if target.kind == "b":
        return value.hi != 0
    if target.kind in "iu":
        # Through int64, where a negative lo is defined; the sum then wraps into place.
        def cast(word: Any) -> Any:
            return np.where(word < 0, word.astype(np.int64).astype(target), word.astype(target))

        return ordering.to_integer(value, cast)
    _check_dtype(target)
    return (value if target.kind == "c" else value.real).map(lambda word: np.array(word, target))


def constant(reference: Reference, /, *args: object, **kwargs: object) -> object:
    """A factory of zeros and ones, which float64 holds exactly."""
    result = reference.func(*high_words(args), **kwargs)
    require(result.dtype in _WIDE or not _has_floats(result), f"dtype={result.dtype}")
    return exact(result) if result.dtype in _WIDE else result


def scan(reference: Reference, x: DoubleWord, axis: int | None = None) -> Any:
    return reference(*_flat_unless(x, axis))


def running(combine: reductions.Combine) -> Rule:
    return takes("a axis=0", lambda _, x, axis: reductions.accumulate(x, axis, combine))


def _flat_unless(x: DoubleWord, axis: int | None) -> tuple[DoubleWord, int]:
    return (x.reshape([-1]), 0) if axis is None or x.ndim == 0 else (x, axis)


def average(reference: Reference, x: DoubleWord, weights: object = None, **over: Any) -> Any:
    if weights is None:
        return reductions.mean(x, **over)
    w, axis = DoubleWord.of(weights), over["axis"]
    if w.shape != x.shape:
        require(w.ndim == 1 and isinstance(axis, int), "weights over several axes")
        w = w.reshape([-1 if i in reductions.axes_of(x, axis) else 1 for i in range(x.ndim)])
    return reference(x, w, **over)


def sort(reference: Reference, x: DoubleWord, axis: int | None) -> DoubleWord:
    x, axis = _flat_unless(x, axis)
    return ordering.take_along(x, reference(x, axis), axis)


def norm(
    reference: Reference, x: object, ord: object = None, axis: Axes = None, keepdims: bool = False
) -> Any:
    x, ord = DoubleWord.of(x), plain_number(ord)
    if ord is None or ord in ("fro", "f"):
        return reference(x, axis, keepdims)
    require(len(reductions.axes_of(x, axis)) == 1, f"the matrix norm of order {ord}")
    return reference(x, axis, keepdims, order=ord)


def tensordot(reference: Reference, a: object, b: object, axes: Any = 2) -> Any:
    pair = (range(-axes, 0), range(axes)) if isinstance(axes, int | np.integer) else axes
    return reference(*lift(a, b), *(np.atleast_1d(side).tolist() for side in pair))


def einsum(reference: Reference, equation: object, *operands: object, optimize: object = 0) -> Any:
    """`optimize` only chooses an order of evaluation."""
    require(isinstance(equation, str), "einsum with lists of axes")
    return reference(equation, lift(*operands))


def convolve(_: Reference, a: object, v: object, mode: str = "full") -> DoubleWord:
    short, long = sorted((x.reshape([-1]) for x in lift(a, v)), key=lambda x: x.shape)
    (m,), (n,) = short.shape, long.shape
    parts = {"full": slice(None), "same": slice((m - 1) // 2, (m - 1) // 2 + n)}
    parts["valid"] = slice(m - 1, n)
    require(mode in parts and m * n <= _MOST_PRODUCTS, "this mode or size of convolution")
    require(np.isfinite(short.hi).all(), "an infinity that would meet the padding")
    windows = move(lambda x: sliding_window_view(np.pad(x, m - 1), m), [0], [long], {})
    return matmul(windows[parts[mode]], short[::-1])


def correlate(reference: Reference, a: object, v: object, mode: str = "valid") -> DoubleWord:
    a, v = lift(a, v)
    require(mode != "same" or a.shape >= v.shape, "a kernel that is longer than the signal")
    return convolve(reference, a, v[::-1].conj(), mode)


def solve(reference: Reference, a: object, b: object, /) -> Any:
    a, b = lift(a, b)
    require(b.ndim == 1 or b.ndim != a.ndim - 1, "a b that numpy 1 and 2 read differently")
    return reference(a, b)


def vecdot(_: Reference, a: object, b: object, /, *, axis: int = -1) -> DoubleWord:
    a, b = (x.map(lambda word: np.moveaxis(word, axis, -1)) for x in lift(a, b))
    return reductions.total(a.conj() * b, -1)


def add_at(reference: Reference, x: DoubleWord, indices: Any, values: object, /) -> Any:
    require(isinstance(x, DoubleWord), "floats stored among integers")
    positions = np.arange(math.prod(x.shape)).reshape(x.shape)[indices]
    return reference(x, np.asarray(positions), DoubleWord.of(values))


def by_order(reference: Reference, /, *args: object, **kwargs: object) -> Any:
    """For what leaves its values in an order of the library's own choosing."""
    return picked(reference.func, args, kwargs)


def interp(
    reference: Reference,
    x: object,
    xp: object,
    fp: object,
    left: object = None,
    right: object = None,
) -> Any:
    return reference(*lift(x, xp, fp), left, right)


def fft(inverse: bool, half: bool) -> Rule:
    def transform(
        reference: Reference, x: DoubleWord, axis: int, n: int | None = None, norm: str = "backward"
    ) -> Any:
        scaling = ["backward", "ortho", "forward"].index(norm)
        if n is None and half and inverse:
            n = 2 * (x.shape[axis] - 1)
        return reference(x, [axis], inverse, 2 - scaling if inverse else scaling, n, half)

    return takes("a n axis=-1 norm ~out", transform)


def linspace(
    reference: Reference,
    start: object,
    stop: object,
    num: int = 50,
    endpoint: bool = True,
    *,
    axis: int = 0,
) -> Any:
    first, last = lift(start, stop)
    counts = np.arange(num).reshape([num] + [1] * max(first.ndim, last.ndim))
    found = reference(counts, first, last, num - 1 if endpoint else num)
    return found.map(lambda word: np.moveaxis(word, 0, axis))


def arange(reference: Reference, start: object, stop: object = None, step: object = None) -> Any:
    bounds = (0, start) if stop is None else (start, stop)
    first, last, stride = lift(*bounds, 1 if step is None else step)
    # The length is numpy's own, so that the shapes agree.
    length = max(math.ceil((last.hi - first.hi) / stride.hi), 0)
    return reference(DoubleWord.of(np.arange(length)), first, stride)
