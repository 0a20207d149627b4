"""What a float in a library's own Python code stands for: 1/3, π or √2, not their roundings."""

from __future__ import annotations

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache

from tensorlens.precision.constants import LN2, LN10, PI, ln, root
from tensorlens.precision.errors import NoRule

# Fewer than one in a thousand arbitrary floats pass for one of the forms below by chance.
_EXACT_BITS = 32
_DECIMAL_DIGITS = 8
_LARGEST_FRACTION = 2**36  # numerator times denominator
_LARGEST_FACTOR = 2**24  # the same, of a constant or under a root
_ROUNDINGS = 2  # ulps, by which a product with a constant may be off
_NUDGE = 2.0**-30
_LEAST_BESIDE_ONE = 2.0**-14  # below this, 1 - x has rounded the nudge away
_SMALLEST_FOLLOWED = 1e-100  # so that a product of two stays in range
_LOG_PI = ln(math.pi) + (PI / Fraction(math.pi) - 1)
_CONSTANTS = [PI, 1 / PI, LN2, 1 / LN2, LN10, 1 / LN10, _LOG_PI, _LOG_PI + LN2]


def is_short(x: float) -> bool:
    """Whether it has so few bits that no rounding has made it."""
    return not math.isfinite(x) or math.ldexp(math.frexp(x)[0], _EXACT_BITS) % 1 == 0


def _simple(x: Fraction, largest: int) -> Fraction:
    """Return the nearest fraction whose terms have at most that product, or zero."""
    if not Fraction(1, largest) <= abs(x) <= largest:
        return Fraction(0)
    return x.limit_denominator(max(math.isqrt(int(largest / abs(x))), 1))


def meant(x: float) -> Fraction | float:
    """Refuse a float that is not recognised, since it may hold only 53 bits of its meaning."""
    return x if is_short(x) or x % 1 == 0 else _recognised(x)


class Literals:
    """Tells the caller's floats, which mean what they hold, from a library's own.

    A caller's 0.1 and a library's 1/10 are one float. So the library is given a stand-in that is
    no simple number, and what it makes of that is known by it.
    """

    def __init__(self) -> None:
        self.held: set[float] = set()  # the caller's, for which there is no stand-in
        self._pairs: list[tuple[Fraction, Fraction]] = []  # each stand-in, and its float

    def stand_in(self, x: object) -> object:
        if isinstance(x, complex):
            self.held |= {x.real, x.imag}
        if not isinstance(x, float):
            return x
        if is_short(x) or not _SMALLEST_FOLLOWED < abs(x) < 1 / _SMALLEST_FOLLOWED:
            self.held.add(x)
            return x
        moved = x * (1 + _NUDGE * math.log(len(self._pairs) + 2))
        self._pairs.append((Fraction(moved), Fraction(x)))
        return moved

    def meant(self, x: float) -> Fraction | float:
        if is_short(x) or x in self.held or -x in self.held:
            return x
        for moved, own in self._forms():
            factor = _simple(Fraction(x) / moved, _LARGEST_FACTOR)
            if abs(factor * moved - Fraction(x)) <= _ROUNDINGS * math.ulp(x):
                exact = factor * own
                return float(exact) if float(exact) == exact else exact
        return meant(x)

    def _forms(self) -> Iterator[tuple[Fraction, Fraction]]:
        yield from self._pairs
        for moved, own in self._pairs:
            yield 1 / moved, 1 / own
            if abs(own) > _LEAST_BESIDE_ONE:
                yield 1 - moved, 1 - own
            yield from ((moved * other, own * its) for other, its in self._pairs)


@lru_cache(maxsize=1024)
def _recognised(x: float) -> Fraction:
    held = Fraction(x)
    if float(simple := _simple(held, _LARGEST_FRACTION)) == x:
        return simple
    if float(decimal := f"{x:.{_DECIMAL_DIGITS}g}") == x:
        return Fraction(decimal)
    forms = [_simple(held / each, _LARGEST_FACTOR) * each for each in _CONSTANTS]
    for each in (1, PI, 1 / PI):
        forms.append(root(_simple(held**2 / each, _LARGEST_FACTOR) * each) * (1 if x > 0 else -1))
    for form in forms:
        if abs(form - held) <= _ROUNDINGS * math.ulp(x):
            return form
    raise NoRule(f"no double-word rule for the constant {x!r}")
