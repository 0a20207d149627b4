"""An array of double-word numbers, with IEEE behaviour at the ends of the range."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar, ParamSpec, TypeVar

import numpy as np

from tensorlens.core.dtypes import Block, namespace
from tensorlens.precision import words
from tensorlens.precision.errors import Rule, require
from tensorlens.precision.words import SMALLEST_NORMAL, TINY

# The precision of every rule. Two words hold 106 bits; the rest is the margin for their rounding.
BITS = 100

_ON_HOST = (np.ndarray, np.generic)

P = ParamSpec("P")
R = TypeVar("R")


def quiet(function: Callable[P, R]) -> Callable[P, R]:
    """Silence numpy, which would warn or raise about values that are computed only to be masked."""

    @functools.wraps(function)
    def quietly(*args: P.args, **kwargs: P.kwargs) -> R:
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return quietly


def primitive(name: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Hand over to an operand's own rule, so that what is made of primitives serves balls too."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def choose(*args: P.args, **kwargs: P.kwargs) -> Any:
            for each in args:
                if isinstance(each, DoubleWord) and each.rules:
                    return each.rules[name](*args, **kwargs)
            return function(*args, **kwargs)

        return choose

    return decorate


@dataclass(frozen=True, slots=True, eq=False)
class DoubleWord:
    """The unevaluated sum `hi + lo` of two float64 arrays, of which `hi` is the rounded value.

    `lo` is zero where `hi` is not finite. The words may be shared, so they are never written to.
    They may be complex128, for the rules that `complex_numbers` lists and for no others.
    """

    hi: Block
    lo: Block
    rules: ClassVar[dict[str, Rule]] = {}  # a subclass's own primitives

    __array_ufunc__ = None  # makes `ndarray + DoubleWord` come to `__radd__`

    @staticmethod
    def of(x: object, like: DoubleWord | None = None) -> DoubleWord:
        """Convert an array or a number exactly. A number goes to the device of `like`."""
        if isinstance(x, DoubleWord):
            is_plain = type(x.hi) in (float, complex)
            value = DoubleWord(np.asarray(x.hi)[()], np.asarray(x.lo)[()]) if is_plain else x
        elif isinstance(x, float) or (isinstance(x, int) and abs(x) <= 2**53):
            value = DoubleWord(np.float64(x), np.float64(0.0))
        elif isinstance(x, complex):
            value = DoubleWord(np.complex128(x), np.complex128(0.0))
        elif isinstance(x, int | Fraction):
            require(-(2**1023) < x < 2**1023, "an integer beyond the range of float64")
            value = DoubleWord(np.float64(float(x)), np.float64(float(x - Fraction(float(x)))))
        else:
            value = _of_array(x)
        is_number = like is not None and isinstance(value.hi, _ON_HOST) and value.ndim == 0
        if like is not None and is_number and like.xp is not value.xp:
            if value.is_complex:
                return from_parts(DoubleWord.of(value.real, like), DoubleWord.of(value.imag, like))
            return DoubleWord(like.array(float(value.hi)), like.array(float(value.lo)))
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

    @property
    def is_complex(self) -> bool:
        return is_complex(self.hi)

    @property
    def real(self) -> DoubleWord:
        return self.map(self.xp.real) if self.is_complex else self

    @property
    def imag(self) -> DoubleWord:
        return self.map(self.xp.imag if self.is_complex else self.xp.zeros_like)

    def conj(self) -> DoubleWord:
        return from_parts(self.real, -self.imag) if self.is_complex else self

    def array(self, values: object) -> Block:
        """Return Python floats as a float64 array of this library, on this device."""
        device = getattr(self.hi, "device", None)
        return self.xp.asarray(values, dtype=self.xp.float64, device=device)

    def map(self, move: Callable[[Block], Block]) -> DoubleWord:
        """Apply to both words a function that only moves data, or that scales it exactly."""
        return DoubleWord(move(self.hi), move(self.lo))

    def reshape(self, shape: Sequence[int]) -> DoubleWord:
        return self.map(lambda word: word.reshape(tuple(shape)))

    def permute(self, axes: Sequence[int]) -> DoubleWord:
        return self.map(lambda word: self.xp.permute_dims(word, tuple(axes))) if axes else self

    def broadcast_to(self, shape: Sequence[int]) -> DoubleWord:
        return self.map(lambda word: self.xp.broadcast_to(word, tuple(shape)))

    def __getitem__(self, key: object) -> DoubleWord:
        return DoubleWord(self.hi[key], self.lo[key])

    def __neg__(self) -> DoubleWord:
        return DoubleWord(-self.hi, -self.lo)

    def __add__(self, other: object) -> DoubleWord:
        return _add(*lift(self, other))

    def __sub__(self, other: object) -> DoubleWord:
        a, b = lift(self, other)
        return _add(a, -b)

    def __rsub__(self, other: object) -> DoubleWord:
        b, a = lift(self, other)
        return _add(a, -b)

    def __mul__(self, other: object) -> DoubleWord:
        return _scaling(self, other, divides=False)

    def __truediv__(self, other: object) -> DoubleWord:
        return _scaling(self, other, divides=True)

    def __rtruediv__(self, other: object) -> DoubleWord:
        return _scaling(other, self, divides=True)

    __radd__ = __add__
    __rmul__ = __mul__


def is_complex(x: object) -> bool:
    dtype = getattr(x, "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype.kind == "c"
    return isinstance(x, complex) or getattr(dtype, "is_complex", False) is True


def from_parts(real: DoubleWord, imag: DoubleWord) -> DoubleWord:
    """Not `real + 1j * imag`, which would spread a NaN and lose the sign of a zero."""
    xp = real.xp

    def word(*parts: Block) -> Block:
        pairs = xp.stack(xp.broadcast_arrays(*parts), axis=-1)
        return pairs.reshape(-1).view(xp.complex128).reshape(pairs.shape[:-1])

    return DoubleWord(word(real.hi, imag.hi), word(real.lo, imag.lo))


def lift(*operands: object) -> list[DoubleWord]:
    """Convert operands to double words of one library: numbers follow the arrays."""
    values = list(map(DoubleWord.of, operands))
    for like in values:
        if not isinstance(like.hi, _ON_HOST):
            return [DoubleWord.of(x, like) for x in values]
    return values


def exact(hi: Block) -> DoubleWord:
    """Wrap a float64 array."""
    return DoubleWord(hi, namespace(hi).zeros_like(hi))


@quiet
def _of_array(x: Block) -> DoubleWord:
    if isinstance(x, list | tuple | range):
        parts = [DoubleWord.of(item) for item in x]  # one by one: numpy would round a large integer
        return DoubleWord(np.array([p.hi for p in parts]), np.array([p.lo for p in parts]))
    name = str(getattr(x, "dtype", type(x).__name__))
    if isinstance(x, np.ndarray | np.generic):
        name = x.dtype.name  # the same for either byte order
    is_number = any(kind in name for kind in ("float", "int", "bool", "complex64", "complex128"))
    require(is_number and hasattr(x, "dtype"), f"values of type {name}")
    xp = namespace(x)
    if "complex" in name:
        return exact(xp.astype(x, xp.complex128, copy=False))
    if name.endswith("int64"):
        # Each half fits a float64. torch cannot shift uint64, so its bits are read as int64.
        bits = xp.astype(x, xp.int64)
        upper = (bits >> 32) & 0xFFFFFFFF if name.endswith("uint64") else bits >> 32
        halves = xp.astype(upper, xp.float64) * 2.0**32, xp.astype(bits & 0xFFFFFFFF, xp.float64)
        return DoubleWord(*words.two_sum(*halves))
    hi = xp.astype(x, xp.float64, copy=False)
    if name in ("float96", "float128"):
        return DoubleWord(hi, xp.astype(xp.where(xp.isfinite(hi), x - hi, 0.0), xp.float64))
    return exact(hi)


@primitive("where")
def where(condition: Block, a: object, b: object) -> DoubleWord:
    a, b = lift(a, b)
    xp = namespace(condition) if hasattr(condition, "dtype") else a.xp
    if xp is not a.xp:
        like = DoubleWord(condition, condition)  # lends only its library and device
        a, b = DoubleWord.of(a, like), DoubleWord.of(b, like)
    return DoubleWord(xp.where(condition, a.hi, b.hi), xp.where(condition, a.lo, b.lo))


def concatenate(parts: Sequence[DoubleWord], axis: int = 0) -> DoubleWord:
    hi, lo = [x.hi for x in parts], [x.lo for x in parts]
    return DoubleWord(parts[0].xp.concat(hi, axis=axis), parts[0].xp.concat(lo, axis=axis))


def patch(valid: Block, value: DoubleWord, plain: Block) -> DoubleWord:
    """Keep `value` where it is valid, and elsewhere take what float64 itself gives."""
    xp = value.xp
    if bool(valid.all()):
        return value
    return DoubleWord(xp.where(valid, value.hi, plain), xp.where(valid, value.lo, 0.0))


def power_of_two(exponent: Block) -> Block:
    """Return 2^exponent for integers from -1022 to 1023. Made of bits, as `pow` may round."""
    xp = namespace(exponent)
    return ((xp.astype(exponent, xp.int64, copy=False) + 1023) << 52).view(xp.float64)


@quiet
def ldexp(x: DoubleWord, exponent: Block) -> DoubleWord:
    """Multiply by 2^exponent, which is exact unless the result leaves the normal range."""
    if x.is_complex:
        return from_parts(ldexp(x.real, exponent), ldexp(x.imag, exponent))
    xp = x.xp
    last = exponent.clip(-1022, 1023)
    if bool((last != exponent).any()):
        first = power_of_two((exponent - last).clip(-1022, 1023))
        x = DoubleWord(x.hi * first, x.lo * first)
    factor = power_of_two(last)
    hi = x.hi * factor
    return patch(xp.isfinite(hi), DoubleWord(hi, x.lo * factor), hi)


def exponent_of(word: Block) -> Block:
    """Return the least e with |word| < 2^e, and 0 for zeros, infinities and NaN."""
    xp = namespace(word)
    return xp.astype(xp.frexp(xp.where(xp.isfinite(word), word, 0.0))[1], xp.int64)


def frexp(x: DoubleWord) -> tuple[DoubleWord, Block]:
    """Split into a significand in [1/2, 1) and an exponent."""
    exponent = exponent_of(x.hi)
    return ldexp(x, -exponent), exponent


@quiet
def _add(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    if a.is_complex or b.is_complex:
        return from_parts(_add(a.real, b.real), _add(a.imag, b.imag))
    xp = a.xp
    result = DoubleWord(*words.add(a.hi, a.lo, b.hi, b.lo))
    finite = xp.isfinite(result.hi)
    if bool((finite & (result.hi != 0)).all()):
        return result
    plain = a.hi + b.hi
    edge = ~finite & xp.isfinite(a.hi) & xp.isfinite(b.hi)
    result = patch(finite & ((result.hi != 0) | (plain != 0)), result, plain)
    if bool(edge.any()):  # an intermediate overflowed, which the sum itself need not
        hi, lo = words.add(a.hi / 4, a.lo / 4, b.hi / 4, b.lo / 4)
        result = where(edge, patch(xp.isfinite(hi * 4), DoubleWord(hi * 4, lo * 4), hi * 4), result)
    return result


@quiet
def _scaling(x: object, y: object, divides: bool) -> DoubleWord:
    """Multiply or divide. Near the ends of the range, work on significands and add exponents."""
    a, b = lift(x, y)
    if a.is_complex or b.is_complex:
        return _complex_quotient(a, b) if divides else bilinear(DoubleWord.__mul__, a, b)
    core, plain = (words.divide, a.hi / b.hi) if divides else (words.multiply, a.hi * b.hi)
    xp, sign = a.xp, -1 if divides else 1
    result = DoubleWord(*core(a.hi, a.lo, b.hi, b.lo))
    size = abs(plain)
    valid = xp.isfinite(result.hi) & (size > TINY) & (abs(a.hi) > TINY)
    if bool(valid.all()):
        return result
    result = patch(valid, result, plain)
    edge = ~valid & xp.isfinite(plain) & (size >= SMALLEST_NORMAL)
    if bool(edge.any()):
        (a, a_exponent), (b, b_exponent) = frexp(a), frexp(b)
        scaled = DoubleWord(*core(a.hi, a.lo, b.hi, b.lo))
        result = where(edge, ldexp(scaled, a_exponent + sign * b_exponent), result)
    return result


def bilinear(product: Rule, a: DoubleWord, b: DoubleWord) -> DoubleWord:
    """Extend a product of real arrays to complex ones. Its error is relative to the moduli."""
    if not b.is_complex:
        return from_parts(product(a.real, b), product(a.imag, b))
    if not a.is_complex:
        return from_parts(product(a, b.real), product(a, b.imag))
    real = product(a.real, b.real) - product(a.imag, b.imag)
    return from_parts(real, product(a.real, b.imag) + product(a.imag, b.real))


def _complex_quotient(a: DoubleWord, b: DoubleWord) -> DoubleWord:
    if not b.is_complex:
        return from_parts(a.real / b, a.imag / b)
    # Both are scaled near 1, so that no square leaves the range.
    top, bottom = (exponent_of(x.xp.maximum(abs(x.real.hi), abs(x.imag.hi))) for x in (a, b))
    p, q = ldexp(a, -top), ldexp(b, -bottom)
    value = ldexp(p * q.conj() / (q.real * q.real + q.imag * q.imag), top - bottom)
    return patch(a.xp.isfinite(value.hi), value, a.hi / b.hi)


@quiet
def sqrt(x: DoubleWord) -> DoubleWord:
    xp = x.xp
    half = exponent_of(x.hi) >> 1
    scaled = ldexp(x, -2 * half)
    root = ldexp(DoubleWord(*words.sqrt(scaled.hi, scaled.lo, xp.sqrt(scaled.hi))), half)
    return patch(xp.isfinite(x.hi) & (x.hi > 0), root, xp.sqrt(x.hi))
