"""An array of double-word numbers, with IEEE behaviour at the ends of the range."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ParamSpec, TypeAlias, TypeVar

import array_api_compat
import numpy as np

from tensorlens.precision import words
from tensorlens.precision.errors import NoRule, require
from tensorlens.precision.words import SMALLEST_NORMAL, TINY, Pair

__all__ = ["BITS", "Array", "Double", "NoRule"]

# The precision of every rule. Two words hold 106 bits; the rest is the margin for their rounding.
BITS = 100

Array: TypeAlias = Any
P = ParamSpec("P")
R = TypeVar("R")

_NAMESPACES: dict[type, Any] = {}


def namespace(x: Array) -> Any:
    kind = type(x)
    if kind not in _NAMESPACES:
        _NAMESPACES[kind] = array_api_compat.array_namespace(np.empty(0) if kind is float else x)
    return _NAMESPACES[kind]


def quiet(function: Callable[P, R]) -> Callable[P, R]:
    """Silence numpy, which would warn or raise about values that are computed only to be masked."""

    @functools.wraps(function)
    def quietly(*args: P.args, **kwargs: P.kwargs) -> R:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return quietly


@dataclass(frozen=True, slots=True, eq=False)
class Double:
    """The unevaluated sum `hi + lo` of two float64 arrays, of which `hi` is the rounded value.

    `lo` is zero where `hi` is not finite. The words may be shared, so they are never written to.
    """

    hi: Array
    lo: Array

    __array_ufunc__ = None  # makes `ndarray + Double` come to `__radd__`

    @staticmethod
    def of(x: Any, like: Double | None = None) -> Double:
        """Convert a real array or number exactly. A number goes to the device of `like`."""
        if isinstance(x, Double):
            value = Double(np.float64(x.hi), np.float64(x.lo)) if type(x.hi) is float else x
        elif isinstance(x, float):
            value = Double(np.float64(x), np.float64(0.0))
        elif isinstance(x, int | Fraction):
            require(-(2**1023) < x < 2**1023, "an integer beyond the range of float64")
            value = Double(np.float64(float(x)), np.float64(float(x - Fraction(float(x)))))
        else:
            value = _of_array(x)
        is_number = isinstance(value.hi, np.generic | np.ndarray) and value.ndim == 0
        if like is not None and is_number and like.xp is not value.xp:
            return Double(like.array(float(value.hi)), like.array(float(value.lo)))
        return value

    @property
    def xp(self) -> Any:
        return namespace(self.hi)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.hi.shape)

    @property
    def ndim(self) -> int:
        return len(self.hi.shape)

    def array(self, values: Any) -> Array:
        """Return Python floats as a float64 array of this library, on this device."""
        device = getattr(self.hi, "device", None)
        return self.xp.asarray(values, dtype=self.xp.float64, device=device)

    def map(self, move: Callable[[Array], Array]) -> Double:
        """Apply to both words a function that only moves data, or that scales it exactly."""
        return Double(move(self.hi), move(self.lo))

    def reshape(self, shape: Sequence[int]) -> Double:
        return self.map(lambda word: word.reshape(tuple(shape)))

    def permute(self, axes: Sequence[int]) -> Double:
        return self.map(lambda word: self.xp.permute_dims(word, tuple(axes))) if axes else self

    def broadcast_to(self, shape: Sequence[int]) -> Double:
        return self.map(lambda word: self.xp.broadcast_to(word, tuple(shape)))

    def __getitem__(self, key: Any) -> Double:
        return Double(self.hi[key], self.lo[key])

    def __neg__(self) -> Double:
        return Double(-self.hi, -self.lo)

    def __add__(self, other: Any) -> Double:
        return _add(*lift(self, other))

    def __sub__(self, other: Any) -> Double:
        a, b = lift(self, other)
        return _add(a, -b)

    def __rsub__(self, other: Any) -> Double:
        b, a = lift(self, other)
        return _add(a, -b)

    def __mul__(self, other: Any) -> Double:
        return _multiply(*lift(self, other))

    def __truediv__(self, other: Any) -> Double:
        return _divide(*lift(self, other))

    def __rtruediv__(self, other: Any) -> Double:
        return _divide(*lift(other, self))

    __radd__ = __add__
    __rmul__ = __mul__


def lift(*operands: Any) -> list[Double]:
    """Convert operands to Doubles of one library: numbers follow the arrays."""
    values = [Double.of(x) for x in operands]
    like = next((x for x in values if not isinstance(x.hi, np.generic | np.ndarray)), None)
    return values if like is None else [Double.of(x, like) for x in values]


def exact(hi: Array) -> Double:
    """Wrap a float64 array."""
    return Double(hi, namespace(hi).zeros_like(hi))


@quiet
def _of_array(x: Array) -> Double:
    if isinstance(x, list | tuple | range):
        parts = [Double.of(item) for item in x]  # one by one: numpy would round a large integer
        return Double(np.array([p.hi for p in parts]), np.array([p.lo for p in parts]))
    name = str(getattr(x, "dtype", type(x).__name__))
    if isinstance(x, np.ndarray | np.generic):
        name = x.dtype.name  # the same for either byte order
    is_real = any(kind in name for kind in ("float", "int", "bool"))
    require(is_real and hasattr(x, "dtype"), f"values of type {name}")
    xp = namespace(x)
    if name.endswith("int64"):
        # Each half fits a float64. torch cannot shift uint64, so its bits are read as int64.
        bits = xp.astype(x, xp.int64)
        upper = (bits >> 32) & 0xFFFFFFFF if name.endswith("uint64") else bits >> 32
        halves = xp.astype(upper, xp.float64) * 2.0**32, xp.astype(bits & 0xFFFFFFFF, xp.float64)
        return Double(*words.two_sum(*halves))
    hi = xp.astype(x, xp.float64, copy=False)
    if name in ("float96", "float128"):
        return Double(hi, xp.astype(xp.where(xp.isfinite(hi), x - hi, 0.0), xp.float64))
    return exact(hi)


def where(condition: Array, a: Any, b: Any) -> Double:
    a, b = lift(a, b)
    xp = namespace(condition) if hasattr(condition, "dtype") else a.xp
    if xp is not a.xp:
        like = Double(condition, condition)  # lends only its library and device
        a, b = Double.of(a, like), Double.of(b, like)
    return Double(xp.where(condition, a.hi, b.hi), xp.where(condition, a.lo, b.lo))


def concatenate(parts: Sequence[Double], axis: int = 0) -> Double:
    xp = parts[0].xp
    return Double(
        xp.concat([x.hi for x in parts], axis=axis), xp.concat([x.lo for x in parts], axis=axis)
    )


def patch(valid: Array, value: Double, plain: Array) -> Double:
    """Keep `value` where it is valid, and elsewhere take what float64 itself gives."""
    xp = value.xp
    if bool(valid.all()):
        return value
    return Double(xp.where(valid, value.hi, plain), xp.where(valid, value.lo, 0.0))


def power_of_two(exponent: Array) -> Array:
    """Return 2^exponent for integers from -1022 to 1023. Made of bits, as `pow` may round."""
    xp = namespace(exponent)
    return ((xp.astype(exponent, xp.int64, copy=False) + 1023) << 52).view(xp.float64)


@quiet
def ldexp(x: Double, exponent: Array) -> Double:
    """Multiply by 2^exponent, which is exact unless the result leaves the normal range."""
    xp = x.xp
    last = exponent.clip(-1022, 1023)
    if bool((last != exponent).any()):
        first = power_of_two((exponent - last).clip(-1022, 1023))
        x = Double(x.hi * first, x.lo * first)
    factor = power_of_two(last)
    hi = x.hi * factor
    return patch(xp.isfinite(hi), Double(hi, x.lo * factor), hi)


def exponent_of(word: Array) -> Array:
    """Return the least e with |word| < 2^e, and 0 for zeros, infinities and NaN."""
    xp = namespace(word)
    return xp.astype(xp.frexp(xp.where(xp.isfinite(word), word, 0.0))[1], xp.int64)


def frexp(x: Double) -> tuple[Double, Array]:
    """Split into a significand in [1/2, 1) and an exponent."""
    exponent = exponent_of(x.hi)
    return ldexp(x, -exponent), exponent


@quiet
def _add(a: Double, b: Double) -> Double:
    xp = a.xp
    result = Double(*words.add(a.hi, a.lo, b.hi, b.lo))
    finite = xp.isfinite(result.hi)
    if bool((finite & (result.hi != 0)).all()):
        return result
    plain = a.hi + b.hi
    edge = ~finite & xp.isfinite(a.hi) & xp.isfinite(b.hi)
    result = patch(finite & ((result.hi != 0) | (plain != 0)), result, plain)
    if bool(edge.any()):  # an intermediate overflowed, which the sum itself need not
        hi, lo = words.add(a.hi / 4, a.lo / 4, b.hi / 4, b.lo / 4)
        result = where(edge, patch(xp.isfinite(hi * 4), Double(hi * 4, lo * 4), hi * 4), result)
    return result


@quiet
def _multiply(a: Double, b: Double) -> Double:
    return _scaling(words.multiply, a, b, a.hi * b.hi, 1)


@quiet
def _divide(a: Double, b: Double) -> Double:
    return _scaling(words.divide, a, b, a.hi / b.hi, -1)


def _scaling(core: Callable[..., Pair], a: Double, b: Double, plain: Array, sign: int) -> Double:
    """Multiply or divide. Near the ends of the range, work on significands and add exponents."""
    xp = a.xp
    result = Double(*core(a.hi, a.lo, b.hi, b.lo))
    size = abs(plain)
    valid = xp.isfinite(result.hi) & (size > TINY) & (abs(a.hi) > TINY)
    if bool(valid.all()):
        return result
    result = patch(valid, result, plain)
    edge = ~valid & xp.isfinite(plain) & (size >= SMALLEST_NORMAL)
    if bool(edge.any()):
        (a, a_exponent), (b, b_exponent) = frexp(a), frexp(b)
        scaled = Double(*core(a.hi, a.lo, b.hi, b.lo))
        result = where(edge, ldexp(scaled, a_exponent + sign * b_exponent), result)
    return result


@quiet
def sqrt(x: Double) -> Double:
    xp = x.xp
    half = exponent_of(x.hi) >> 1
    scaled = ldexp(x, -2 * half)
    root = ldexp(Double(*words.sqrt(scaled.hi, scaled.lo, xp.sqrt(scaled.hi))), half)
    return patch(xp.isfinite(x.hi) & (x.hi > 0), root, xp.sqrt(x.hi))
