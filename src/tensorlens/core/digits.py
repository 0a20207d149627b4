"""A float's digits, worked out in whole numbers so that nothing is rounded on the way.

js/formats/digits.ts does the same in the browser; the tests hold the two against each other.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from decimal import Decimal

from tensorlens.core.formats import Decoded, FloatFormat

# Powers of ten written without an exponent: as Python does, and a wider range for expansions.
SHORTEST_POSITIONAL = range(-4, 16)
EXACT_POSITIONAL = range(-7, 21)


def shortest(number: Decoded, fmt: FloatFormat) -> str:
    """Return the fewest digits that round back to this magnitude, and of those the nearest."""
    if not number.significand:
        return "0.0"
    starts_binade = number.significand == 1 << fmt.fraction_bits
    lowest = number.exponent == fmt.min_ulp_exponent and fmt.fraction_bits
    # What rounds to it, in quarters of an ulp.
    value, quarter = 4 * number.significand, number.exponent - 2
    low, high = value - (1 if starts_binade and not lowest else 2), value + 2
    wins_ties = number.significand % 2 == 0

    def is_within(low: float, reading: float, high: float) -> bool:
        return low < reading < high or (wins_ties and low <= reading <= high)

    def reads_back(whole: int) -> bool:
        return is_within(low * up, whole * unit, high * up) and all(
            is_within(math.ldexp(low, quarter), reading, math.ldexp(high, quarter))
            for reading in _readings(whole, power, fmt)
        )

    def scale(power: int) -> tuple[int, int]:
        """Return a quarter and 10**power, on a scale on which both are whole."""
        return 10 ** max(-power, 0) << max(quarter, 0), 10 ** max(power, 0) << max(-quarter, 0)

    # From a place of about an ulp, up to the first that has no multiple in the range.
    power = math.floor(number.exponent * math.log10(2))
    up, unit = scale(power)
    while high * up // unit * unit >= low * up:
        up, unit = scale(power := power + 1)
    fits: list[int] = []
    while not fits:
        up, unit = scale(power := power - 1)
        below = value * up // unit  # 0 until the first digit's place is reached
        fits = list(filter(reads_back, (below, below + 1))) if below else []
    whole = min(fits, key=lambda whole: (abs(whole * unit - value * up), whole % 2))
    # 65500.0 for 65504 would show zeros that are not the number's digits.
    ends_in_zero = power > 0 or whole % 10 ** (1 - power) == 0
    padded = ends_in_zero and whole * unit != value * up
    return _write(str(whole), power, range(0) if padded else SHORTEST_POSITIONAL)


def _readings(whole: int, power: int, fmt: FloatFormat) -> Iterator[float]:
    """Yield a decimal as later stages of reading it see it: Python parses to float64 first, and
    torch and ml_dtypes reach 16 bits and fewer through float32."""
    if fmt.fraction_bits < 52:
        yield (double := float(f"{whole}e{power}"))
        if fmt.fraction_bits < 23:
            yield struct.unpack("=f", struct.pack("=f", min(double, 3.4028234e38)))[0]


def exact(number: Decoded) -> str:
    """Return the whole decimal expansion of a magnitude."""
    if not number.significand:
        return "0.0"
    power = min(number.exponent, 0)
    whole = number.significand * 5**-power << max(number.exponent, 0)
    # Decimal, because str() refuses integers as long as a longdouble's expansion.
    return _write(str(Decimal(whole)), power, EXACT_POSITIONAL)


def hexadecimal(number: Decoded, fmt: FloatFormat) -> str:
    """Return a magnitude as `float.hex` would, with as many places as the format has."""
    if not number.significand:
        return "0x0.0p+0"
    places = max(-(-fmt.fraction_bits // 4), 1)
    shifted = number.significand << 4 * places - fmt.fraction_bits
    digits = f"{shifted:0{places + 1}x}"
    return f"0x{digits[0]}.{digits[1:]}p{number.exponent + fmt.fraction_bits:+d}"


def _write(digits: str, power: int, positional: range) -> str:
    """Write digits · 10**power."""
    leading = power + len(digits) - 1
    digits = digits.rstrip("0")
    if leading not in positional:
        return f"{digits[0]}{'.' if digits[1:] else ''}{digits[1:]}e{leading:+03d}"
    if leading < 0:
        return f"0.{'0' * (-leading - 1)}{digits}"
    return f"{digits[: leading + 1].ljust(leading + 1, '0')}.{digits[leading + 1 :] or '0'}"
