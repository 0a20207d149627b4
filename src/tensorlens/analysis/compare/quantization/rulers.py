"""Finding the evenly spaced levels on which a group of values lies. Each row is one group."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from tensorlens.analysis.compare.rounding import FLOAT32, ulp
from tensorlens.core.formats import FloatFormat

# The most steps between two levels of 8 bits.
MOST_STEPS = 255
# Roundings that restoring a value may take in float32 or float64. In 16 bits only one is allowed
# for: more would leave no trace of the levels.
ROUNDINGS = 4
# How many times wider than some of its values a whole group is allowed to be.
_WIDER_GROUP = 16
# Values of a group on which every count of steps is tried, before the rest see those that pass.
_FIRST_TRIED = 3
# Elements in the temporaries of that search.
_SEARCHED = 1 << 17


@dataclass(frozen=True)
class Ruler:
    """Values as shares of the span from their group's origin to its farthest value."""

    origin: np.ndarray
    span: np.ndarray
    shares: np.ndarray
    slack: np.ndarray  # how far storing them may have moved each share

    def fits(self, counts: np.ndarray | int, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Whether all of a group's values lie on levels, if its span has so many steps."""
        return np.asarray(_on_levels(self.shares[rows], self.slack[rows], counts).all(-1))

    def fewest_steps(self, rows: np.ndarray) -> np.ndarray:
        """Return the least count that fits each of these groups, and 0 where none does."""
        found = np.zeros(len(rows), int)
        counts = np.arange(1, MOST_STEPS + 1)
        many = _SEARCHED // MOST_STEPS
        for start in range(0, len(rows), many):
            some = rows[start : start + many]
            shares, slack = self.shares[some], self.slack[some]
            # Values in the middle of the span tell neighbouring counts apart.
            telling = np.argsort(np.abs(np.abs(shares) - 0.3), 1)[:, :_FIRST_TRIED]
            passed = np.ones((len(some), MOST_STEPS), bool)
            for column in telling.T:
                at = np.arange(len(some)), column
                passed &= _on_levels(shares[at][:, None], slack[at][:, None], counts)
            while len(waiting := np.flatnonzero(passed.any(1))):
                tried = passed[waiting].argmax(1)
                fit = self.fits(counts[tried, None], some[waiting])
                found[start + waiting[fit]] = counts[tried[fit]]
                passed[waiting, tried] = False
                passed[waiting[fit]] = False
        return found

    def evidence(self, counts: np.ndarray, foreseen: np.ndarray | bool = False) -> np.ndarray:
        """Return, in bits, the odds against other values fitting some count as well as these."""
        order = np.argsort(np.abs(self.shares), 1)
        levels = np.round(np.abs(np.take_along_axis(self.shares, order, 1)) * counts)
        chance = 2 * counts * np.take_along_axis(self.slack, order, 1)
        # The ends fit by construction, and a value fits for free where its equal does.
        is_new = (np.diff(levels, prepend=0) > 0) & (levels < counts)
        bits = -np.log2(np.where(is_new, chance.clip(2.0**-53, 1), 1)).sum(1, keepdims=True)
        tried = np.where(foreseen, 2, np.minimum(counts**2, MOST_STEPS))
        return np.asarray(bits - np.log2(tried))


def _on_levels(shares: np.ndarray, slack: np.ndarray, counts: np.ndarray | int) -> np.ndarray:
    levels = shares * counts
    return np.asarray(np.abs(levels - np.round(levels)) <= slack * counts)


def stored_error(held: FloatFormat, values: np.ndarray) -> np.ndarray:
    roundings = ROUNDINGS if held.precision >= FLOAT32.precision else 1 + 4 * held.unit
    return np.asarray(ulp(held, values) * (roundings / 2))


def ruler(y: np.ndarray, held: FloatFormat, through_zero: bool) -> Ruler:
    """Levels pass through zero where the zero point is a whole number; else they start anywhere."""
    low, high = y.min(1, keepdims=True), y.max(1, keepdims=True)
    origin = np.zeros_like(low) if through_zero else low
    span = np.maximum(high - origin, origin - low)
    unit = np.where(span > 0, span, np.inf)
    shares = (y - origin) / unit
    slack = stored_error(held, y) + np.abs(shares) * stored_error(held, span)
    if not through_zero:  # the ends were rounded too, and so was the product before the sum
        slack += (1 - shares) * stored_error(held, low) + shares * stored_error(held, high)
        # These may be only some of a group, whose first level lies far below theirs.
        is_wide = held.precision >= FLOAT32.precision
        slack += stored_error(held, _WIDER_GROUP * span if is_wide else y - origin)
    return Ruler(origin, span, shares, slack / unit)
