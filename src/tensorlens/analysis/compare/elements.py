"""Single elements of both sides, and their differences in exact arithmetic."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from tensorlens.analysis.compare.operands import Aligned
from tensorlens.analysis.compare.rounding import finite_parts
from tensorlens.analysis.inspection.statistics import square_root
from tensorlens.arrays import Array
from tensorlens.arrays.blocks import Position, point
from tensorlens.core.dtypes import computable, kind_of
from tensorlens.core.formats import FloatFormat, Real
from tensorlens.precision.words import two_sum

# An exact amount, or infinity where a side is not a finite number.
Amount = Fraction | float
# One stored value as a 0-d array, or None where it is masked.
StoredValue = np.ndarray | None
# The real and the imaginary part of a finite number, or None for anything else.
Exact = tuple[Fraction, Fraction] | None

_ZERO = Fraction(0)


@dataclass(frozen=True, eq=False)
class ElementPair:
    index: Position
    a: StoredValue
    b: StoredValue
    reference: StoredValue = None

    @cached_property
    def _exact(self) -> tuple[Exact, Exact]:
        a, b = self.a, self.b
        if a is not None and b is not None and "c" in (a.dtype.kind, b.dtype.kind):
            a, b = _without_matched(a, b)
        return exact(a), exact(b)

    @property
    def _doubles(self) -> tuple[float, float] | None:
        a, b = self.a, self.b
        if a is None or b is None or a.dtype.char not in "efd" or b.dtype.char not in "efd":
            return None
        return a.item(), b.item()

    @cached_property
    def gap(self) -> Amount:
        if doubles := self._doubles:
            gap, dropped = two_sum(doubles[0], -doubles[1])
            if dropped == 0:  # the usual, quickly
                return Fraction(abs(gap))
        return _distance(*self._exact)

    def ulps(self, fmt: FloatFormat | None) -> Amount:
        """Return the distance in ulps of a format, and for complex values the larger part's."""
        if fmt and (doubles := self._doubles):
            (x, exponent), (y, other) = map(math.frexp, doubles)
            # The usual, quickly: within one binade of the normal range, each step here is exact.
            if exponent == other > fmt.min_exponent and 0 < x * y < 1:
                return Fraction(math.ldexp(abs(x - y), fmt.precision))
        a, b = self._exact
        if fmt is None or a is None or b is None:
            return self.gap
        moved = ((x, y) for x, y in zip(a, b, strict=True) if x != y)
        return max((abs(fmt.ordinal(x) - fmt.ordinal(y)) for x, y in moved), default=_ZERO)


def value_at(array: Array, position: Position) -> StoredValue:
    mask = array.mask(point(position))
    return None if mask is not None and mask.all() else array.element(position)


def element_at(operands: Aligned, position: Position) -> ElementPair:
    a, b = (value_at(side, position) for side in operands.sides)
    return ElementPair(operands.locate(position), a, b)


def elements_at(operands: Aligned, positions: list[Position]) -> dict[Position, ElementPair]:
    if not (picked := operands.picked(positions)):
        return {at: element_at(operands, at) for at in positions}
    a, b = picked
    return {
        at: ElementPair(operands.locate(at), a[i, ...], b[i, ...]) for i, at in enumerate(positions)
    }


def exact(value: StoredValue) -> Exact:
    if value is not None and value.dtype.type in (np.float32, np.float64):  # the usual, quickly
        return (Fraction(real), _ZERO) if math.isfinite(real := value.item()) else None
    if value is None or kind_of(value.dtype.name) == "other":
        return None
    number = computable(value).flat[0]
    if number.dtype.kind in "biu":
        return Fraction(int(number)), _ZERO
    if not np.isfinite(number):
        return None
    imaginary = Fraction(*number.imag.as_integer_ratio()) if number.dtype.kind == "c" else _ZERO
    return Fraction(*number.real.as_integer_ratio()), imaginary


def _without_matched(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An infinity or a NaN that both have in one part adds nothing to their distance."""
    if "other" in (kind_of(a.dtype.name), kind_of(b.dtype.name)) or np.isfinite(a):
        return a, b
    x, y, unmatched = finite_parts(*(computable(side).reshape(1) + 0j for side in (a, b)))
    return (a, b) if unmatched.any() else (x.reshape(()), y.reshape(()))


def _distance(a: Exact, b: Exact) -> Amount:
    if a is None or b is None:
        return math.inf
    if a[1] == b[1]:
        return abs(a[0] - b[0])
    real, imaginary = abs(a[0] - b[0]), abs(a[1] - b[1])
    return square_root(real**2 + imaginary**2) if real else imaginary


def as_number(amount: Amount, whole: bool = False) -> Real:
    """Return an int if `whole` allows it, else the nearest float; a longdouble beyond its range."""
    if isinstance(amount, float):
        return amount
    if whole and amount.denominator == 1:
        return int(amount)
    exponent = amount.numerator.bit_length() - amount.denominator.bit_length()
    if abs(exponent) < 1020:
        return float(amount)
    with np.errstate(all="ignore"):
        wide = np.ldexp(np.longdouble(float(amount / Fraction(2) ** exponent)), exponent)
        return float(wide) if float(wide) == wide else wide
