"""Holding every original against its level, and naming what keeps any from being the nearest."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial, reduce
from typing import Literal, SupportsInt

import numpy as np

from tensorlens.analysis.compare import thresholds
from tensorlens.analysis.compare.operands import Aligned
from tensorlens.analysis.compare.quantization import groups
from tensorlens.analysis.compare.quantization.groups import Grouping, Rows
from tensorlens.analysis.compare.quantization.rulers import (
    MOST_STEPS,
    ROUNDINGS,
    ruler,
)
from tensorlens.analysis.compare.quantization.schemes import Grid, Scheme, allowance_of, grid_of
from tensorlens.analysis.compare.rounding import FLOAT32
from tensorlens.arrays import whole

# "last level" is the clipping that a step of the largest magnitude over 2**(bits - 1) implies.
Flaw = Literal[
    "last level", "clipping", "toward zero", "down", "up", "zero point", "scale", "wrapped",
    "strays", "scatter", "coarse",
]  # fmt: skip
# The usual widths first: positive values that fill int8 also fill 7 bits without a sign.
WIDTHS = 8, 4, 7, 6, 5, 3, 2


@dataclass(frozen=True)
class Quantization:
    """`result` names the side that is the other one quantized."""

    result: str
    grouping: Grouping
    bits: int
    levels: int  # that the widest group spans
    steps: tuple[float, float]  # between the restored levels: the least and the greatest
    beyond: int  # values more than half a step from their original, and more than storing explains
    farthest: float  # in steps
    stored_in: str | None  # the 16-bit format whose rounding, of values or scales, was allowed for
    zeroed: int  # values that became zero
    flaw: Flaw | None = None
    # Of a wrong scale, the restored step over the right one; of a zero point, the shift in steps.
    # The least and the greatest that the values allow.
    amounts: tuple[float, float] | None = None
    varies: bool = False  # no one amount serves every group


@dataclass(frozen=True)
class _Check:
    """What some groups showed. Each entry of `most` merges by taking the larger."""

    counts: Counter[str]
    most: dict[str, float]

    def merge(self, other: _Check) -> _Check:
        most = {name: max(value, other.most[name]) for name, value in self.most.items()}
        return _Check(self.counts + other.counts, most)


def check_all(operands: Aligned, result: str, scheme: Scheme) -> _Check | None:
    """Hold every value against its group's levels; None if one is on none."""
    checks = []
    for check in _checks(operands, result, scheme):
        if check is None or check.most["levels"] > MOST_STEPS + 1:
            return None
        checks.append(check)
    return reduce(_Check.merge, checks)


def _checks(operands: Aligned, result: str, scheme: Scheme) -> Iterator[_Check | None]:
    grouping, shape = scheme.grouping, operands.shape
    if grouping.length or grouping.size(shape) <= groups.PIECE:
        for rows in map(partial(groups.oriented, result), groups.small_groups(operands, grouping)):
            grid = grid_of(scheme, *rows[:2])
            yield _check(scheme, grid, rows) if grid else None
        return
    for box in groups.boxes_of(whole(shape), grouping.cell(shape)):
        # The levels of a large group come from a sample of it, with its extremes.
        found = [groups.sample_of(operands, box)[:2]]
        for a, b, _ in groups.pieces_of(operands, box):
            extremes = [a.argmin(), a.argmax(), b.argmin(), b.argmax()]
            found.append((a[:, extremes], b[:, extremes]))
        a, b = (np.concatenate(side, 1) for side in zip(*found, strict=True))
        grid = grid_of(scheme, *groups.ordered(result, (a, b)))
        for rows in map(partial(groups.oriented, result), groups.pieces_of(operands, box)):
            y = np.concatenate([rows[1], *(grid.ends if grid else ())], 1)
            fits = grid and ruler(y, scheme.held, scheme.through_zero).fits(grid.counts).all()
            yield _check(scheme, grid, rows) if grid and fits else None


def _check(scheme: Scheme, grid: Grid, rows: Rows) -> _Check:
    x, y, real = rows
    step, (low, high), allowance = grid.step, grid.ends, allowance_of(scheme, grid, y)
    gap, has_step = x - y, step > 0
    far = np.abs(gap) > step / 2 + allowance
    levels = np.where(has_step, np.round((high - low) / step), 0) + 1
    # The ends were rounded, which in bfloat16 can put them a level farther apart.
    levels = np.where(levels * (1 - 2 * scheme.held.unit) <= 256, levels.clip(None, 256), levels)
    # Where the usual count is unknown, a group of two or three levels does not show its step.
    shows_step = has_step & (grid.is_usual | (levels > 3) | (len(step) == 1))
    counts: dict[str, SupportsInt] = {"values": real.sum(), "groups": has_step.sum()}
    counts["beyond"] = np.count_nonzero(far & real)
    counts["fractions"] = np.count_nonzero(np.abs(y - np.round(y)) > FLOAT32.unit * np.abs(y))
    counts["zeroed"] = np.count_nonzero((y == 0) & (x != 0) & real)
    most = {
        "levels": levels.max(),
        "reach": grid.counts.max(),
        "step": step[shows_step].max(initial=0),
        "-step": (-step[shows_step]).max(initial=-np.inf),
        "farthest": np.where(has_step, np.abs(gap).max(1, keepdims=True) / step, 0).max(),
        "stepless": np.where(has_step | ~far, 0, np.abs(gap)).max(),  # as in a channel of zeros
    }
    # How far off the ends may be, since a scale is worked out from them.
    leeway = allowance.max(1, keepdims=True) * 2 + step / 256
    peak = np.maximum(*map(np.abs, grid.reach))
    spans = grid.reach[1] - grid.reach[0], grid.reach[1].clip(0) - grid.reach[0].clip(None, 0)
    for bits in WIDTHS:
        half = 2 ** (bits - 1)
        recipes = [(peak, half - less) for less in (1, 0.5, 0)] + [(s, 2 * half - 1) for s in spans]
        fills = [np.abs(length - count * step) <= leeway for length, count in recipes]
        counts[f"fills {bits}"] = (np.any(fills, 0) & has_step & (levels <= 2 * half)).sum()
    is_halved = np.any([np.abs(peak - 2 ** (bits - 1) * step) <= leeway for bits in WIDTHS], 0)
    outside = has_step & (((y == high) & (gap > 0)) | ((y == low) & (gap < 0)))
    is_last = outside & is_halved & (np.abs(gap) <= step + allowance)
    # Each of these counts the values, or the groups, that a flaw leaves unexplained.
    counts["last level"] = np.count_nonzero(far & ~is_last)
    counts["clipping"] = np.count_nonzero(far & ~outside)
    for flaw, lost in (("toward zero", gap * np.sign(x)), ("down", gap), ("up", -gap)):
        is_cut = np.abs(lost - step / 2) <= step / 2 + allowance
        counts[flaw] = np.count_nonzero(~is_cut & (far | ~outside))
    if not far.any():
        most |= {"zero point": 0, "-zero point": 0}
    else:
        period = np.where(levels > 16, 256, 16) * step
        wrapped = np.abs(np.abs(gap) - period) <= step / 2 + allowance
        counts["wrapped"] = np.count_nonzero(far & ~(wrapped & has_step))
        middle = (gap.max(1, keepdims=True) + gap.min(1, keepdims=True)) / 2
        shift = np.where(has_step, np.round(np.median(gap, 1, keepdims=True) / step), 0)
        shift = shift if scheme.through_zero else np.where(has_step, middle / step, 0)
        counts["zero point"] = np.count_nonzero(np.abs(gap - shift * step) > step / 2 + allowance)
        most |= {"zero point": (-shift).max(), "-zero point": shift.max()}
    # Levels that do not reach zero may still be counted from it.
    origins = [0.0] if scheme.through_zero else [0.0, grid.origin]
    bounds = (_ratios(x - origin, y - origin, step / 2 + allowance) for origin in origins)
    least, greatest = min(bounds, key=lambda each: np.count_nonzero(each[0] > each[1]))
    counts["scale"] = np.count_nonzero(np.where(has_step, least > greatest, far.any(1)[:, None]))
    least, greatest = least[has_step], greatest[has_step]
    most |= {"least": least.max(initial=0), "-greatest": (-greatest).max(initial=-np.inf)}
    most |= {"-least": (-least).max(initial=-np.inf), "greatest": greatest.max(initial=0)}
    return _Check(Counter({name: int(n) for name, n in counts.items()}), most)


def _ratios(x: np.ndarray, y: np.ndarray, half: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the bounds on the restored step over one with which every level is the nearest."""
    along = y * np.sign(x)
    least = np.where(x == 0, np.where(np.abs(y) > half, np.inf, 0), (along - half) / np.abs(x))
    greatest = np.where(x == 0, np.inf, (along + half) / np.abs(x))
    return least.max(1, keepdims=True).clip(0), greatest.min(1, keepdims=True)


def named(result: str, scheme: Scheme, check: _Check, is_declared: bool) -> Quantization | None:
    counts, most = check.counts, {name: float(value) for name, value in check.most.items()}
    levels, steps = int(most["levels"]), (-most["-step"], most["step"])
    flaw = _flaw(scheme, counts, most)
    if not steps[1] or (flaw == "scatter" and 4 * counts["beyond"] > 3 * counts["values"]):
        return None
    if flaw in ("strays", "scatter") and levels * scheme.held.unit > 1 / 8:
        return None  # in bfloat16, so many levels may be slightly other ones
    filled = [bits for bits in WIDTHS if 2 * counts[f"fills {bits}"] > counts["groups"]]
    filled = [bits for bits in filled if levels <= 2**bits and (bits in (4, 8) or not is_declared)]
    used = max(levels, most["reach"] + 1)
    # Rounding to a decimal place is common enough without a quantizer. It takes a sign of 8 bits.
    is_about = partial(math.isclose, rel_tol=2 * max(scheme.held.unit, ROUNDINGS * FLOAT32.unit))
    is_decimal = all(is_about(step, 10.0 ** round(math.log10(steps[0]))) for step in steps)
    is_round = (is_decimal or not counts["fractions"]) and not is_declared
    is_byte = most["reach"] in (127, 128, 255) or levels >= 255
    are_codes = flaw == "scale" and not 1 / 2 < most["least"] < 2
    if is_round and not (is_byte and (flaw == "clipping" or are_codes)):
        return None
    bits = filled[0] if filled else 4 if used <= 16 else 8
    is_coarse = used <= thresholds.COARSE_LEVELS and not thresholds.FULL_NIBBLE <= used <= 16
    if flaw is None and is_coarse and not filled:
        flaw, bits = "coarse", 8
    amounts, varies = None, False
    if flaw == "scale":
        varies = most["least"] > -most["-greatest"]
        common = most["least"], -most["-greatest"]
        amounts = (-most["-least"], most["greatest"]) if varies else common
    elif flaw == "zero point":
        amounts = -most["-zero point"], most["zero point"]
        varies = amounts[0] != amounts[1]
    farthest = max(most["farthest"], most["stepless"] / steps[1])
    figures = counts["beyond"], farthest, scheme.scales.name if scheme.scales else None
    return Quantization(
        result,
        scheme.grouping,
        bits,
        levels,
        steps,
        *figures,
        counts["zeroed"],
        flaw,
        amounts,
        varies,
    )


def _flaw(scheme: Scheme, counts: Counter[str], most: dict[str, float]) -> Flaw | None:
    """Return the first that accounts for every value."""
    if not counts["beyond"]:
        return None
    flaws: list[Flaw] = ["last level", "clipping", "wrapped"]
    # The others act on every value, and one or two that are off fit any of them.
    is_common = counts["beyond"] >= thresholds.MOVED_VALUES
    if is_common:
        flaws += ["toward zero", "down", "up"]
    # One large group is read in pieces, and all of them must tell of the same amount.
    is_one = scheme.grouping.per == "tensor"
    if is_common and (not is_one or most["zero point"] + most["-zero point"] < 0.5):
        flaws.append("zero point")
    if is_common and (not is_one or most["least"] <= -most["-greatest"]):
        flaws.append("scale")
    is_rare = counts["beyond"] <= thresholds.NOISY_SHARE * counts["values"]
    return next((flaw for flaw in flaws if not counts[flaw]), "strays" if is_rare else "scatter")
