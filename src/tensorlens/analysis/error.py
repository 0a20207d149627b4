"""The one measure of error, which comparisons, audits and two runs share.

An element's error is its gap, over its own magnitude or the typical one, whichever is larger.
Without that floor, a value that happens to lie near zero would cry wolf; with the largest magnitude
as the floor, one huge entry would hide wrong small ones.

Three grades go by the share of digits lost, for a format whose unit roundoff is `u`, since no fixed
number of ulps serves bfloat16 and float64 both.
"""

from __future__ import annotations

import math

import numpy as np

from tensorlens.arrays import Block, namespace
from tensorlens.core.formats import FloatFormat, Real


def median(magnitudes: Block) -> Real:
    """Return the lower median, which one huge value beside one small one does not raise."""
    middle = (len(magnitudes) - 1) // 2
    if not isinstance(magnitudes, np.ndarray):
        return float(namespace(magnitudes).sort(magnitudes)[middle])
    found: Real = np.partition(magnitudes, middle)[middle] if middle >= 0 else magnitudes.sum()
    return found


def relative_errors(gaps: Block, magnitudes: Block, floor: Real) -> Block:
    """It may write over `magnitudes`."""
    if isinstance(magnitudes, np.ndarray):
        return np.divide(gaps, magnitudes.clip(floor, np.inf, out=magnitudes), out=magnitudes)
    return gaps / magnitudes.clip(float(floor), None)


def digits_of(error: float, held: FloatFormat | None) -> float:
    """Return how many leading decimal digits an error leaves, at most those of a format."""
    least = held.unit if held else 0.0
    return max(0.0, -math.log10(max(error, least))) if error or least else math.inf


def ordinary(u: float) -> float:
    """A third of the digits lost: the error up to which nothing needs explaining."""
    return float(u ** (2 / 3))


def suspect(u: float) -> float:
    """Half of the digits lost: too much, if something besides chance is behind it."""
    return float(u**0.5)


def ruined(u: float) -> float:
    """Two thirds of the digits lost: more than rounding leaves in sound code."""
    return float(u ** (1 / 3))
