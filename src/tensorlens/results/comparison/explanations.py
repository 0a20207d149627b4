"""Words for what a whole array shares: other signs, quantization, a factor or an offset."""

from __future__ import annotations

import math

from tensorlens.analysis.compare import thresholds
from tensorlens.analysis.compare.quantization.flaws import Quantization
from tensorlens.analysis.compare.quantization.groups import Grouping
from tensorlens.analysis.compare.signs import Signs
from tensorlens.analysis.compare.trend import Trend
from tensorlens.analysis.error import digits_of
from tensorlens.core.formats import FloatFormat
from tensorlens.results.comparison.numbers import OTHER, digits_text, index_text
from tensorlens.results.wording import listing, plural

# Slices that a sentence names.
NAMED = 8


def signs_sentence(signs: Signs, rank: int, fmt: FloatFormat | None) -> str:
    what = "another phase, the complex form of a sign," if signs.phases else "the other sign"
    if rank == 2:
        noun, names = ("row", "column")[signs.axes[0]], [str(at[0]) for at in signs.first]
    else:
        others = {rank - 2: "column", rank - 1: "row"} if len(signs.axes) == rank - 1 else {}
        noun = next((word for axis, word in others.items() if axis not in signs.axes), "slice")
        places = (dict(zip(signs.axes, at, strict=True)) for at in signs.first)
        names = [index_text([at.get(axis, ":") for axis in range(rank)]) for at in places]
    if signs.changed > NAMED:
        names = [*names[: NAMED - 1], f"{signs.changed - NAMED + 1:,} more"]
    which = f"{signs.changed:,} of {plural(signs.slices, noun)} ({listing(names, NAMED)})"
    left = ", up to rounding" if signs.error else ""
    if fmt and signs.error > thresholds.ordinary(fmt.unit):
        digits = digits_text(digits_of(signs.error, fmt))
        left = f"; then they agree to {digits} digits, fewer than {fmt.name} usually keeps"
    return f"b is a with {what} in {which}{left}."


def signs_advice(signs: Signs) -> str:
    undone = f"b {'/' if signs.phases else '*'} {signs.factor}"
    return f"{undone} undoes it. For eigenvectors and singular vectors, either is right."


def quantization_sentence(found: Quantization, rank: int) -> str:
    result, source = found.result, OTHER[found.result]
    where, steps = _grouping(found.grouping, rank), _steps(found)
    start = f"{result} is {source} quantized to {found.bits} bits {where}"
    values, farthest = plural(found.beyond, "value"), f"{found.farthest:.3g} steps"
    match found.flaw:
        case None:
            return f"{start}, with {steps}, and every value is within half a step{_storage(found)}."
        case "last level":
            return (
                f"{start}, with {steps}: the largest magnitude over {2 ** (found.bits - 1)}. That "
                f"clips {values} by up to one step, and the rest are within half a step."
            )
        case "clipping":
            return (
                f"{start}, with {steps}, and clipped: {values} lay beyond the last level, by up "
                f"to {farthest}. The rest are within half a step."
            )
        case "toward zero" | "down" | "up":
            how = {"toward zero": "truncated toward zero", "down": "truncated downward"}
            return (
                f"{start}, with {steps}, but {how.get(found.flaw, 'rounded up')} instead of to "
                f"the nearest level, which leaves {values} more than half a step off."
            )
        case "wrapped":
            return f"{start}, with {steps}, but {values} beyond the last level wrapped around."
        case "zero point" if found.amounts:
            low, high = (f"{round(amount, 1) + 0.0:g}" for amount in found.amounts)
            shift = f"{low} to {high} steps" if low != high else f"{low} step{'s' * (low != '1')}"
            return f"{start}, with {steps}, but a wrong zero point shifts it by {shift}."
        case "scale" if found.amounts:
            least, most = found.amounts
            ratio = f"{least:.3g} to {most:.3g}" if found.varies else _between(least, most)
            return (
                f"{start}, but restored with a wrong scale: {steps}, {ratio} times the right one."
            )
        case "coarse":
            return (
                f"{result} is {source} quantized {where}, with {steps}, and within half a step. "
                f"But it spans only {found.levels} levels: for 8 bits the scale is far too coarse."
            )
        case "strays":
            return (
                f"{start}, with {steps}, except for {values} more than half a step off, by up to "
                f"{farthest}."
            )
    return (
        f"{result} lies on up to {found.levels} even levels {where}, with {steps}, but it is not "
        f"{source} rounded to them: {values} are more than half a step off, by up to {farthest}."
    )


def quantization_advice(found: Quantization) -> str | None:
    match found.flaw:
        case "clipping" | "wrapped":
            return f"The scale is too small for the range of {OTHER[found.result]}."
        case "scale" | "zero point":
            return f"Check that the values are restored with the {found.flaw} that quantized them."
        case "coarse":
            return "If so few levels are not meant, work the scale out from these values' range."
        case "scatter":
            return "If its inputs were rounded to levels too, their errors add up: compare those."
    return None


def _grouping(grouping: Grouping, rank: int) -> str:
    if grouping.per == "tensor":
        return "per tensor"
    if grouping.per == "channel":
        each = ("row", "column")[grouping.axis or 0] if rank == 2 else None
        return f"per channel ({f'each {each}' if each else f'axis {grouping.axis}'})"
    if grouping.per == "line":
        return f"per channel (each line along axis {grouping.axis})"
    along = "of the flat array" if grouping.axis is None else f"along axis {grouping.axis}"
    return f"per block of {grouping.length}{f' {along}' if rank > 1 else ''}"


def _steps(found: Quantization) -> str:
    digits = 2 if found.stored_in == "bfloat16" else 3
    low, high = (f"{float(f'{step:.{digits}g}'):g}" for step in found.steps)
    return f"a step of {low}" if low == high else f"steps from {low} to {high}"


def _storage(found: Quantization) -> str:
    if round(found.farthest, 2) <= 0.5:
        return ""
    rounding = f"{found.stored_in} rounding" if found.stored_in else "rounding"
    return f", give or take {rounding} ({found.farthest:.2f} steps at most)"


def _between(low: float, high: float) -> str:
    """Write a ratio to the digits that its bounds determine, or both bounds if they say little."""
    places = -math.ceil(math.log10(max(high - low, 1e-6 * low))) if high < math.inf else 0
    middle = round((low + high) / 2, places)
    if middle not in (0, 1) and high <= 1.1 * low:
        return f"about {middle:.7g}"
    digits = next((n for n in range(3, 17) if f"{low:.{n}g}" != f"{high:.{n}g}"), 17)
    return f"between {low:.{digits}g} and {high:.{digits}g}"


def relation(trend: Trend) -> str:
    """Write a factor or an offset to the digits that the values determine."""
    real, imaginary = (repr(x).removesuffix(".0") for x in (trend.known.real, trend.known.imag))
    amount = real if imaginary == "0" else f"({real}{'+' * (imaginary[0] != '-')}{imaginary}j)"
    if trend.kind == "factor":
        return f"a times {amount}"
    return f"a minus {amount[1:]}" if amount.startswith("-") else f"a plus {amount}"


def ambiguity(trend: Trend) -> str:
    if trend.rival is None:
        return ""
    why = "a varies too little to tell a factor from an offset"
    return f" It is also {relation(trend.rival)}: {why}."
