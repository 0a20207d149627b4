"""Three grades of relative error, for a format whose unit roundoff is `u`.

They go by the share of digits lost, since no fixed number of ulps serves bfloat16 and float64 both.
"""

from __future__ import annotations


def ordinary(u: float) -> float:
    """A third of the digits lost: the error up to which nothing needs explaining."""
    return float(u ** (2 / 3))


def suspect(u: float) -> float:
    """Half of the digits lost: too much, if something besides chance is behind it."""
    return float(u**0.5)


def ruined(u: float) -> float:
    """Two thirds of the digits lost: more than rounding leaves in sound code."""
    return float(u ** (1 / 3))
