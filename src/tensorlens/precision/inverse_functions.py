"""Inverse trigonometric and hyperbolic functions, and the cube root."""

from __future__ import annotations

from tensorlens.precision.constants import LN2
from tensorlens.precision.double import (
    DoubleWord,
    exact,
    exponent_of,
    ldexp,
    lift,
    patch,
    quiet,
    sqrt,
    where,
)
from tensorlens.precision.exponential import log, log1p
from tensorlens.precision.ordering import absolute, copysign
from tensorlens.precision.trigonometric import cos, sin

_HUGE = 2.0**60  # from here 1 is nothing beside a square


@quiet
def arctan2(a: object, b: object) -> DoubleWord:
    """Turn the point back by float64's angle. What is left is small enough to be its tangent."""
    y, x = lift(a, b)
    xp = x.xp
    is_far = xp.isinf(x.hi) | xp.isinf(y.hi)
    y, x = (where(is_far, xp.where(xp.isinf(z.hi), xp.sign(z.hi), z.hi * 0), z) for z in (y, x))
    x = where((x.hi == 0) & (y.hi == 0), copysign(exact(xp.ones_like(x.hi)), x), x)
    scale = exponent_of(xp.maximum(abs(x.hi), abs(y.hi)))
    angle = exact(xp.atan2(y.hi, x.hi))
    y, x, sine, cosine = ldexp(y, -scale), ldexp(x, -scale), sin(angle), cos(angle)
    return where(angle.hi == 0, angle, angle + (y * cosine - x * sine) / (x * cosine + y * sine))


def arctan(x: DoubleWord) -> DoubleWord:
    return arctan2(x, 1.0)


def arcsin(x: DoubleWord) -> DoubleWord:
    return arctan2(x, sqrt((1.0 - x) * (1.0 + x)))


def arccos(x: DoubleWord) -> DoubleWord:
    return arctan2(sqrt((1.0 - x) * (1.0 + x)), x)


def arcsinh(x: DoubleWord) -> DoubleWord:
    size = absolute(x)
    near = log1p(size + size * size / (sqrt(size * size + 1.0) + 1.0))
    return copysign(where(size.hi < _HUGE, near, log(size) + LN2), x)


def arccosh(x: DoubleWord) -> DoubleWord:
    above = where(x.hi < 1, float("nan"), x - 1.0)
    return where(x.hi < _HUGE, log1p(above + sqrt(above * (x + 1.0))), log(x) + LN2)


def arctanh(x: DoubleWord) -> DoubleWord:
    size = absolute(x)
    return copysign(log1p(size * 2.0 / (1.0 - size)) * 0.5, x)


@quiet
def cbrt(x: DoubleWord) -> DoubleWord:
    """Two steps of Newton's method, on a value that is scaled near 1."""
    xp, third = x.xp, exponent_of(x.hi) // 3
    scaled = ldexp(x, -3 * third)
    root = exact(xp.sign(scaled.hi) * abs(scaled.hi) ** (1 / 3))
    for _ in range(2):
        root = root + (scaled - root * root * root) / (root * root * 3.0)
    return patch(xp.isfinite(x.hi) & (x.hi != 0), ldexp(root, third), x.hi)
