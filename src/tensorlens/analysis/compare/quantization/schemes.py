"""How some groups were quantized: learnt from a few, and then applied to each."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from tensorlens.analysis.compare import thresholds
from tensorlens.analysis.compare.quantization.groups import Grouping, Rows
from tensorlens.analysis.compare.quantization.rulers import (
    MOST_STEPS,
    ROUNDINGS,
    Ruler,
    ruler,
    stored_error,
)
from tensorlens.analysis.compare.rounding import (
    BFLOAT16,
    FLOAT16,
    FLOAT32,
    round_to,
    significant_bits,
    ulp,
)
from tensorlens.core.formats import FloatFormat

# The most steps from zero to a level of 4 bits.
FEW_STEPS = 16


@dataclass(frozen=True)
class Scheme:
    grouping: Grouping
    through_zero: bool
    held: FloatFormat  # that the restored values were rounded to
    coarsest: FloatFormat  # that they all fit
    source: FloatFormat  # that the originals were divided in
    scales: FloatFormat | None = None  # that the scales were kept in, if that has 16 bits
    usual: int = 0  # the count of steps that most groups span
    by_range: bool = False  # those span the originals' range, rather than the ruler


@dataclass(frozen=True)
class Grid:
    """One row for each group."""

    origin: np.ndarray
    step: np.ndarray  # zero where a group has one level
    counts: np.ndarray
    is_usual: np.ndarray
    ends: tuple[np.ndarray, np.ndarray]  # of the restored values
    reach: tuple[np.ndarray, np.ndarray]  # of the originals


def learnt_from(scheme: Scheme, rows: Rows) -> Scheme | None:
    """Complete a scheme from a few groups, if they are quantized beyond any coincidence."""
    x, y, real = rows
    rule = ruler(y, scheme.held, scheme.through_zero)
    counts = rule.fewest_steps(np.arange(len(y)))
    if not counts.all():
        return None
    # Rounded values may fit a count beside the true one, so what most groups have comes first.
    recipes = [(15, True), (255, True)] if scheme.through_zero else []
    if len(y) > 1:
        recipes += [(count, False) for count, _ in Counter(counts.tolist()).most_common(3)]
    rivals = [replace(scheme, usual=usual, by_range=by_range) for usual, by_range in recipes]
    fitting = {each: _is_usual(rule, _expected(each, rule, x), counts).mean() for each in rivals}
    if max(fitting.values(), default=0) > 1 / 3:
        scheme = max(fitting, key=fitting.__getitem__)
    if (grid := grid_of(scheme, x, y)) is None:
        return None
    scheme = replace(scheme, scales=_scale_format(scheme.held, grid.step[grid.step > 0]))
    evidence = rule.evidence(grid.counts, grid.is_usual)
    if 2 * np.count_nonzero((evidence < 0) & (grid.counts > FEW_STEPS)) > len(y):
        return None  # most fit only because their ulps are as coarse as these steps
    if grid.counts.max() <= FEW_STEPS:
        evidence = evidence.clip(0).sum() + _found_the_nearest(scheme, grid, x, y)
    if evidence.sum() < 2 * thresholds.CHANCE_BITS:
        return None
    return scheme if _fills_steps(scheme, grid, x, y, real & ~_are_ramps(grid, x, y)) else None


def _expected(scheme: Scheme, rule: Ruler, x: np.ndarray) -> np.ndarray:
    if not scheme.by_range:
        return np.full((len(x), 1), scheme.usual)
    length = x.max(1, keepdims=True).clip(0) - x.min(1, keepdims=True).clip(None, 0)
    guess = np.nan_to_num(scheme.usual * rule.span / length).clip(1, MOST_STEPS)
    nearest, other = np.round(guess), np.floor(guess) + np.ceil(guess) - np.round(guess)
    return np.asarray(np.where(rule.fits(nearest)[:, None], nearest, other), int)


def _is_usual(rule: Ruler, expected: np.ndarray, fewest: np.ndarray) -> np.ndarray:
    """Any multiple of a group's count fits too. With one or two steps, the group hides its own."""
    is_multiple = (fewest > 2) & (expected[:, 0] > fewest) & (expected[:, 0] % fewest == 0)
    return np.asarray(rule.fits(expected) & ~is_multiple)


def _found_the_nearest(scheme: Scheme, grid: Grid, x: np.ndarray, y: np.ndarray) -> int:
    """A few levels lie evenly by chance. Each value that went to its own is worth one more bit."""
    far = np.abs(x - y) > grid.step / 2 + allowance_of(scheme, grid, y)
    if grid.counts.max() >= thresholds.PATTERN - 1:  # enough levels for a flaw to show on
        far &= np.abs(x - y) > grid.step * grid.counts / 2
    return 0 if far.any() else len(np.unique(x[(y != 0) & (x != y)]))


def _scale_format(held: FloatFormat, steps: np.ndarray) -> FloatFormat | None:
    if held.precision < FLOAT32.precision:
        return held
    for fmt in (BFLOAT16, FLOAT16):
        kept = round_to(fmt, steps)
        # A step such as 1/64 is in every format, and was rounded to none.
        is_full = significant_bits(kept).max(initial=0) > BFLOAT16.precision // 2
        if is_full and (np.abs(kept - steps) <= 4 * stored_error(held, steps)).all():
            return fmt
    return None


def grid_of(scheme: Scheme, x: np.ndarray, y: np.ndarray) -> Grid | None:
    rule = ruler(y, scheme.held, scheme.through_zero)
    ends, reach = ((v.min(1, keepdims=True), v.max(1, keepdims=True)) for v in (y, x))
    counts, is_usual = np.ones((len(y), 1), int), np.zeros(len(y), bool)
    if scheme.usual:  # which saves the search, where it leaves nothing to explain
        counts = _expected(scheme, rule, x)
        grid = Grid(rule.origin, rule.span / counts, counts, is_usual, ends, reach)
        is_near = np.abs(x - y) <= grid.step / 2 + allowance_of(scheme, grid, y)
        is_usual = rule.fits(counts) & is_near.all(1)
    fewest, others = counts[:, 0].copy(), np.flatnonzero(~is_usual)
    fewest[others] = rule.fewest_steps(others)
    if not fewest.all():
        return None
    if scheme.usual and len(others):
        is_usual = _is_usual(rule, counts, fewest)
    counts = np.where(is_usual[:, None], counts, fewest[:, None])
    return Grid(rule.origin, rule.span / counts, counts, is_usual[:, None], ends, reach)


def _are_ramps(grid: Grid, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Whether a group's values are evenly spaced and each from one original, as by `linspace`."""
    before, gaps = np.diff(np.sort(x)), np.diff(np.sort(y))
    merged = np.count_nonzero(gaps, 1) < np.count_nonzero(before, 1)
    unevenness = gaps.max(1) - np.where(gaps > 0, gaps, np.inf).min(1)
    return np.asarray(~merged & (unevenness < grid.step[:, 0] / 2))[:, None]


def _fills_steps(
    scheme: Scheme, grid: Grid, x: np.ndarray, y: np.ndarray, counted: np.ndarray
) -> bool:
    """Whether the originals lie all over the steps. If not, both sides have levels of their own."""
    # Clipped values gather at the ends, and small ones around zero.
    inner = (grid.ends[0] < y) & (y < grid.ends[1]) & (np.abs(y) > grid.step / 2)
    if grid.counts.max() < 3:  # then there is hardly any other
        inner = y != 0
    inner &= 8 * stored_error(scheme.source, x) < grid.step  # or their own rounding spreads them
    inner &= 3 * ulp(scheme.coarsest, y) < grid.step  # a format's own spacing is no quantizer's
    inner &= 2 * allowance_of(scheme, grid, y) < grid.step
    inner &= counted
    count = inner.sum(1, keepdims=True)
    if count.sum() < thresholds.PATTERN:
        return False
    p, q = (np.where(inner, (v - grid.origin) / grid.step, 0) for v in (x, y))
    fractions = (p - np.round(p))[inner]
    p, q = (np.where(inner, v - v.sum(1, keepdims=True) / count, 0) for v in (p, q))
    slope = (p * q).sum(1, keepdims=True) / (q * q).sum(1, keepdims=True)
    left = np.where(np.abs(slope) > 0, p / slope - q, p)
    spread = math.sqrt((left**2).sum() / max((count - 2).clip(0).sum(), 1))
    if grid.counts.max() < 3:  # and those have only the tails of the data
        return bool(fractions.std() > thresholds.STEP_SPREAD / 4)
    least = thresholds.STEP_SPREAD * (1 - 2 / math.sqrt(count.sum()))
    return bool(min(spread, fractions.std()) > least)


def allowance_of(scheme: Scheme, grid: Grid, y: np.ndarray) -> np.ndarray:
    """Return how much more than half a step the rounding of values and scales can explain."""
    reach = np.maximum(np.abs(y - grid.origin), np.abs(y)) + grid.step
    # A zero point is added before the rounding to a level, and may be as large as the whole span.
    sizes = np.maximum(np.abs(y), grid.ends[1] - grid.ends[0])
    allowance = stored_error(scheme.held, y) + scheme.source.unit * reach
    allowance += ROUNDINGS * FLOAT32.unit * np.minimum(sizes, MOST_STEPS * grid.step)
    if not scheme.through_zero:
        allowance += stored_error(scheme.held, y - grid.origin + grid.step) + stored_error(
            scheme.source, sizes
        )
    if scheme.scales:
        # A rounded scale also shortens the whole range, which shows at its ends.
        reach = np.where((y == grid.ends[0]) | (y == grid.ends[1]), np.maximum(reach, sizes), reach)
        allowance += reach * np.nan_to_num(ulp(scheme.scales, grid.step) / 2 / grid.step, posinf=0)
        allowance += 0 if scheme.through_zero else ulp(scheme.scales, grid.origin) / 2
    return np.asarray(allowance)
