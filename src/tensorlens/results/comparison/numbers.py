"""A comparison's numbers as text. Values keep every digit; only figures about them are rounded."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from decimal import Context, Decimal

from tensorlens.analysis.compare.elements import Amount, ElementPair, StoredValue, as_number
from tensorlens.analysis.compare.findings import Findings
from tensorlens.core.digits import SHORTEST_POSITIONAL
from tensorlens.core.dtypes import dtype_name, kind_of
from tensorlens.core.text import JsonScalar, json_number, text
from tensorlens.results.wording import shortened

OTHER = {"a": "b", "b": "a"}
# Whole numbers are written in full up to here, which takes in every 64-bit difference.
WHOLE = 10**20
LONGEST_VALUE = 120
LONGEST_EXACT = 1200
# Decimal writes e-8 where Python and numpy write e-08.
_SHORT_EXPONENT = re.compile(r"(?<=e[+-])\d$")


def figure(amount: Amount, digits: int = 3, whole: int = 10**9) -> str:
    """Write a figure to a few significant digits, or in full if it is a whole number."""
    if isinstance(amount, float):
        return f"{amount:.{digits}g}"
    if amount.denominator == 1 and amount.numerator < whole:
        return str(amount)
    number = as_number(amount)
    if isinstance(number, float) and math.isfinite(number) and number:
        return f"{number:.{digits}g}"
    rounded = Context(digits).divide(Decimal(amount.numerator), Decimal(amount.denominator))
    return f"{rounded.normalize():e}"


def gap_text(findings: Findings, amount: Amount) -> str:
    """Write a difference, with no digit left out if an integer may be behind it."""
    exactly = any(side and side.kind in ("int", "uint") for side in (findings.a, findings.b))
    return figure(amount, whole=WHOLE) if exactly else figure(amount)


def ulps_text(ulps: Amount) -> str:
    if not isinstance(ulps, float) and 100 <= ulps.numerator // ulps.denominator < 10**9:
        return f"{math.ceil(ulps):,}"
    return figure(ulps)


def digits_text(digits: float) -> str:
    """Round down, so as not to promise a digit that is not there."""
    return "all" if digits == math.inf else f"{math.floor(10 * digits) / 10:.1f}"


def index_text(index: Sequence[object]) -> str:
    return f"[{', '.join(map(str, index)) or '()'}]"


def value_text(value: StoredValue, notation: str = "shortest", most: int = LONGEST_EXACT) -> str:
    return "--" if value is None else shortened(text(value, notation), most)


def json_value(value: StoredValue) -> JsonScalar:
    if value is None:
        return None
    return value_text(value) if kind_of(value.dtype.name) == "other" else json_number(value)


def side_by_side(element: ElementPair) -> tuple[str, str]:
    """Write two close floats to one number of places, so that their digits can be compared.

    Shortest texts would not do: 0.1 is that of two different numbers in float32 and float64.
    """
    a, b = values = element.a, element.b
    short = [value_text(value, most=LONGEST_VALUE) for value in values]
    if a is None or b is None or isinstance(element.gap, float):
        if a is not None and b is not None and short[0] == short[1]:
            return f"{short[0]} ({a.dtype})", f"{short[1]} ({b.dtype})"
        return short[0], short[1]
    if {kind_of(dtype_name(a.dtype)), kind_of(dtype_name(b.dtype))} != {"float"}:
        alike = short[0].split("+")[0] == short[1].split("+")[0] and a.dtype != b.dtype
        return (text(a, "exact"), text(b, "exact")) if alike else (short[0], short[1])
    numbers = [Decimal(text(value, "exact")) for value in (a, b)]
    power = numbers[0].adjusted()
    if not all(numbers) or power != numbers[1].adjusted():
        if short[0] != short[1]:
            return short[0], short[1]
        power = min(number.adjusted() for number in numbers)
    digits = max(len(s.partition("e")[0].replace(".", "").strip("-0")) for s in short)
    while True:
        is_positional = power in SHORTEST_POSITIONAL
        form = f".{max(digits - 1 - power, 1)}f" if is_positional else f".{digits - 1}e"
        first, second = format(numbers[0], form), format(numbers[1], form)
        if not is_positional:
            first, second = (_SHORT_EXPONENT.sub(r"0\g<0>", each) for each in (first, second))
        if first != second or not element.gap:
            return first, second
        digits += 1
