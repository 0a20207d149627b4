"""Where a formula has no value, as at a pole or a limit, the library's convention holds."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

from tensorlens.core.trees import leaves, map_leaves
from tensorlens.precision.double import DoubleWord, from_parts, patch, quiet, where
from tensorlens.precision.errors import require

_LARGEST_EXACT = 2.0**32  # a larger whole number may be one only by rounding
_SAME_SHEET = 2.0**-26  # relative: closer than any two branches of a function


def _is_finite(x: object) -> bool:
    return not isinstance(x, DoubleWord) or bool(x.xp.isfinite(x.hi).all())


@quiet
def with_edges(result: object, operands: object, plain: Callable[[], object]) -> Any:
    """`plain` runs the library's operator in float64. It is called only if there is an edge.

    The library may give a NaN, an infinity or a whole number there. Anything else has 53 bits.
    """
    is_regular = all(map(_is_finite, leaves(operands)))
    theirs, at = cache(lambda: leaves(plain())), iter(range(len(leaves(result))))

    def mended(found: object) -> object:
        index = next(at)
        if not isinstance(found, DoubleWord) or (is_regular and _is_finite(found)):
            return found
        require(index < len(theirs()), "a result of another form")
        given, xp = DoubleWord.of(theirs()[index], found), found.xp
        require(given.shape == found.shape, "a result of another shape")
        is_found, is_given = xp.isfinite(found.hi), xp.isfinite(given.hi)
        is_whole = (given.real.hi % 1 == 0) & (given.imag.hi == 0)
        is_exact = ~is_given | (is_whole & (abs(given.hi) < _LARGEST_EXACT))
        require(bool((is_found | is_exact).all()), "a value at which its formula fails")
        require(
            is_regular or not bool((is_found & ~is_given).any()), "operands that are not finite"
        )
        return patch(is_found, found, given.hi)

    return map_leaves(mended, result)


@quiet
def on_side_of_cut(found: DoubleWord, z: DoubleWord, plain: Callable[[], object]) -> DoubleWord:
    """On an axis the sign of a zero chooses the side of a branch cut, and balls have none."""
    is_on_axis = (z.real.hi == 0) | (z.imag.hi == 0)
    if not bool(is_on_axis.any()):
        return found
    given = DoubleWord.of(plain(), found)
    mirrored = [
        where(x.hi * y.hi < 0, -x, x) for x, y in zip(*map(_parts, (found, given)), strict=True)
    ]

    def is_apart(x: DoubleWord) -> Any:
        return is_on_axis & (abs(x.hi - given.hi) > abs(given.hi) * _SAME_SHEET)

    found = where(is_apart(found), from_parts(*mirrored), found)
    require(not bool(is_apart(found).any()), "a value on a branch cut")
    return found


def _parts(z: DoubleWord) -> tuple[DoubleWord, DoubleWord]:
    return z.real, z.imag
