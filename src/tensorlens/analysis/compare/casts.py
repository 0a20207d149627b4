"""Recognising that one side is the other, converted: to a narrower dtype, or to a printout.

Each guess is tried on the sample, must be more than chance there, and is then checked against
every element.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from tensorlens.analysis.compare import rounding, thresholds
from tensorlens.analysis.compare.difference import Difference
from tensorlens.analysis.compare.equality import matches, same
from tensorlens.analysis.compare.operands import Aligned, BlockPair
from tensorlens.analysis.compare.passes import PairTest, count_where
from tensorlens.analysis.compare.rounding import FLOAT32, FLOAT64, parts, round_to, ulp
from tensorlens.analysis.compare.sample import finite
from tensorlens.analysis.error import median
from tensorlens.arrays import Block, Description, namespace
from tensorlens.core.dtypes import basic_namespace, integer_range
from tensorlens.core.formats import FloatFormat, Real, float_format

CastKind = Literal["float", "real part", "integer", "wrapped", "flushed", "decimals", "digits"]

# The relative error of scaling by a power of ten and back. Changes near this size prove nothing.
PRINT_SLACK = 4 * FLOAT64.unit
# Nearly every guess is wrong, and this many values are enough to rule most of them out.
_FIRST_TRIED = 32


@dataclass(frozen=True)
class Cast:
    """`result` names the side that is the other one converted."""

    kind: CastKind
    result: str = "b"
    to: str = ""  # the format
    mode: str = "nearest"  # or "toward zero", or "ties away"
    direct: bool = False  # the format is that side's own dtype, not an intermediate one
    places: int = 0  # of a printout
    overflowed: int = 0
    flushed: int = 0

    @property
    def correctly_rounded(self) -> bool:
        is_nearest = self.kind == "float" and self.mode == "nearest"
        return is_nearest and self.direct and not self.overflowed


@dataclass(frozen=True)
class _Hypothesis:
    """In each pair that these functions see, `a` is the source and `b` the result."""

    cast: Cast
    test: PairTest
    convincing: Callable[[BlockPair], bool] = lambda _: True
    fmt: FloatFormat | None = None
    wide: bool = False  # the test needs float64


_Guesses = Iterator[_Hypothesis]
_Measure = Callable[[np.ndarray], np.ndarray]


def find_cast(operands: Aligned, sample: BlockPair, difference: Difference) -> Cast | None:
    a, b = (side.info for side in operands.sides)
    wide = sample.map(lambda x: x if x.dtype == bool else x.astype(np.promote_types(x.dtype, "f8")))
    for family in (_own_dtype, _intermediates, _printouts):
        for result, seen, source, target in (("b", wide, a, b), ("a", wide.swapped(), b, a)):
            for guess in family(source, target, seen):
                fits = guess.test(seen).all() and guess.convincing(finite(seen))
                if fits and (cast := _confirmed(guess, operands, result, difference)):
                    return cast
    return None


def _confirmed(
    guess: _Hypothesis, operands: Aligned, result: str, difference: Difference
) -> Cast | None:
    def oriented(test: PairTest) -> PairTest:
        return test if result == "b" else lambda pair: test(pair.swapped())

    counted = {}
    if guess.fmt:
        may_overflow = difference.unmatched or difference.peak > guess.fmt.largest
        is_measured = guess.cast.correctly_rounded and guess.fmt == operands.narrow
        if is_measured and difference.flushed is not None and not may_overflow:
            return replace(guess.cast, result=result, flushed=difference.flushed)
        counted["flushed"] = oriented(lambda pair: (pair.b == 0) & (pair.a != 0))
        if may_overflow:
            counted["overflowed"] = oriented(partial(_overflowed, guess.fmt))
    whole = operands.settled(wide=True) if guess.wide else operands
    if (counts := count_where(whole, oriented(guess.test), **counted)) is None:
        return None
    flushed, overflowed = counts.get("flushed", 0), counts.get("overflowed", 0)
    return replace(guess.cast, result=result, flushed=flushed, overflowed=overflowed)


def _own_dtype(source: Description, target: Description, sample: BlockPair) -> _Guesses:
    """What `astype` would do. A dtype is there for all to see, so these need little evidence."""
    name, fmt = target.value_dtype, float_format(target.value_dtype)
    if source.kind == "complex" and not np.any(sample.b.imag):
        test = partial(_is_real_part, fmt)
        yield _Hypothesis(Cast("real part"), test, lambda s: target.kind != "complex" or _many(s))
    if fmt and fmt != float_format(source.value_dtype):
        for mode in ("nearest", "toward zero"):
            cast = Cast("float", to=fmt.name, mode=mode, direct=True)
            enough = partial(_many, least=0 if mode == "nearest" else thresholds.CHANCE_BITS)
            yield _Hypothesis(cast, _by_part(_is_rounded, fmt, mode), enough, fmt)
    if target.kind in ("int", "uint") and source.kind == "float":
        for mode in ("toward zero", "nearest"):
            cast = Cast("integer", to=name, mode=mode, direct=True)
            yield _Hypothesis(cast, _by_part(_is_whole, mode), _mostly_moved)
    if {source.kind, target.kind} <= {"int", "uint"} and target.itemsize < source.itemsize:
        test = partial(_is_wrapped, *integer_range(name))
        yield _Hypothesis(Cast("wrapped", to=name, direct=True), test, wide=True)


def _intermediates(source: Description, target: Description, sample: BlockPair) -> _Guesses:
    own = float_format(target.value_dtype)
    last = parts(sample.b)[0][-thresholds.WORST :].tolist()
    tops = [abs(x.as_integer_ratio()[0]) for x in last if 0 < abs(x) < math.inf]
    used = max([(top // (top & -top)).bit_length() for top in tops], default=0)
    for fmt in rounding.INTERMEDIATES:
        if fmt.precision < used or (own and own.precision < fmt.precision) or fmt == own:
            continue
        if all(rounding.representable(fmt, part).all() for part in parts(sample.b)):
            for mode in ("nearest", "ties away", "toward zero"):
                convincing = partial(
                    _beyond_chance, partial(ulp, fmt), rounding.significant_bits, own
                )
                test = _by_part(_is_rounded, fmt, mode)
                yield _Hypothesis(Cast("float", to=fmt.name, mode=mode), test, convincing, fmt)
    if own and not all(part.all() for part in parts(sample.b)):
        yield _Hypothesis(Cast("flushed", to=own.name), _by_part(_is_flushed, own), _many, own)


def _printouts(source: Description, target: Description, sample: BlockPair) -> _Guesses:
    """The largest change tells the last place that was kept, to within a place or two."""
    own, origin = float_format(target.value_dtype), float_format(source.value_dtype)
    if origin is None or own is None or _is_no_printout(sample, own):
        return
    x, y = _real_values(finite(sample))
    changed = (np.abs(x - y) > 4 * PRINT_SLACK * np.abs(x)) & (x != 0)
    if not changed.any():
        return
    x, y = x[changed], y[changed]
    change, last = np.abs(x - y), slice(-_FIRST_TRIED, None)
    leeway = ulp(own, y[last]) + 4 * PRINT_SLACK * np.abs(y[last])
    relative = change / 10 ** (np.floor(np.log10(np.abs(x))) + 1)
    kinds: dict[CastKind, Real] = {"decimals": change.max(), "digits": relative.max()}
    for kind, largest in kinds.items():
        if not 0 < largest < 1:
            continue
        most = int(-np.log10(largest))
        # What is far from every number with the most places is as far from those with fewer.
        finest = _decimal_scale(Cast(kind, places=most), x[last])
        miss = np.abs(np.round(y[last] * finest) / finest - y[last])
        if (np.isfinite(miss) & (miss > leeway)).any():
            continue
        for places in range(max(most - 2, int(kind == "digits")), most + 1):
            cast = Cast(kind, places=places)
            quantum, digits = partial(_decimal_quantum, cast), partial(_decimal_digits, cast)
            test = _by_part(_is_printed, cast, origin, own)
            yield _Hypothesis(cast, test, partial(_beyond_chance, quantum, digits, own), wide=True)


def _is_no_printout(sample: BlockPair, own: FloatFormat) -> bool:
    """Whether one of the worst pairs rules out every number of places, as noise soon does.

    A value that has moved was printed to no finer a place than its own change allows, in decimals
    and in digits alike, and so lies on that place's grid.
    """
    if sample.a.dtype != np.float64:
        return False
    last = slice(-thresholds.WORST, None)
    for x, y in zip(sample.a[last].tolist(), sample.b[last].tolist(), strict=True):
        change = abs(x - y)
        if 1e-100 < 4 * PRINT_SLACK * abs(x) < change < 1e100:
            scale = 10.0 ** math.floor(1e-9 - math.log10(change))
            spacing = max(2.0 ** math.frexp(y)[1] / 2, own.smallest_normal) * 2 * own.unit
            if abs(round(y * scale) / scale - y) > spacing + 4 * PRINT_SLACK * abs(y):
                return True
    return False


def _by_part(test: Callable[..., Block], *options: object) -> PairTest:
    """Make a test of pairs from `test(*options, source, result)` on real blocks."""

    def holds(pair: BlockPair) -> Block:
        passed = rounding.in_all_parts(partial(test, *options), pair.a, pair.b)
        if pair.rests:
            passed = passed & (pair.rests[1] == 0)
        return passed if pair.lone_mask is None else passed & ~pair.lone_mask

    return holds


def _is_rounded(fmt: FloatFormat, mode: str, x: Block, y: Block) -> Block:
    xp, rounded = namespace(x), round_to(fmt, x, mode)
    if isinstance(x, np.ndarray) and np.abs(y).max() <= fmt.largest and (fit := rounded == y).all():
        return fit
    holds = same(rounded, y)
    if fmt.precision < FLOAT32.precision and x.dtype.itemsize > 4:
        # torch and ml_dtypes reach 16 bits and fewer through float32, and so round twice.
        holds = holds | (round_to(fmt, round_to(FLOAT32, x), mode) == y)
    # Out of range, a conversion gives an infinity, saturates, or gives NaN for want of either.
    clipped = (xp.abs(y) >= fmt.largest) & (xp.sign(x) == xp.sign(y))
    clipped = clipped & (xp.isinf(y) | (xp.abs(y) == fmt.largest))
    if fmt.specials != "ieee":
        clipped = clipped | xp.isnan(y)
    return xp.where(xp.abs(rounded) > fmt.largest, clipped, holds)


def _overflowed(fmt: FloatFormat, pair: BlockPair) -> Block:
    in_range = _by_part(lambda x, _: ~(abs(round_to(fmt, x)) > fmt.largest))(pair)
    return ~in_range & ~matches(pair)


def _is_real_part(fmt: FloatFormat | None, pair: BlockPair) -> Block:
    real, (kept, imaginary) = parts(pair.a)[0], parts(pair.b)
    holds = same(real, kept) | same(round_to(fmt, real) if fmt else real, kept)
    return holds & (imaginary == 0) & (True if pair.lone_mask is None else ~pair.lone_mask)


def _is_whole(mode: str, x: Block, y: Block) -> Block:
    return (namespace(x).round if mode == "nearest" else namespace(x).trunc)(x) == y


def _is_wrapped(low: int, high: int, pair: BlockPair) -> Block:
    span = float(high - low + 1)
    rest = pair.rests[0] if pair.rests else 0
    return _by_part(lambda x, y: (x % span + rest - y) % span == 0)(pair)


def _is_flushed(fmt: FloatFormat, x: Block, y: Block) -> Block:
    return basic_namespace(x).where(abs(x) < fmt.smallest_normal, y == 0, same(x, y))


def _decimal_scale(printout: Cast, x: Block) -> Block:
    """Return the power of ten that makes the last printed place the units."""
    xp = basic_namespace(x)
    if printout.kind == "decimals":
        return xp.full_like(x, 10.0 ** min(printout.places, 308))
    leading = xp.floor(xp.log10(xp.where(x == 0, xp.ones_like(x), xp.abs(x))))
    return 10.0 ** (printout.places - 1 - leading)


def _decimal_quantum(printout: Cast, x: Block) -> Block:
    return 1 / _decimal_scale(printout, x)


def _is_printed(printout: Cast, origin: FloatFormat, own: FloatFormat, x: Block, y: Block) -> Block:
    xp, scale = namespace(x), _decimal_scale(printout, x)
    printed = xp.round(y * scale) / scale
    slack = PRINT_SLACK * xp.abs(y)
    reads_back = xp.abs(printed - y) <= ulp(own, y) / 2 + slack
    # One ulp more, since `round(x, n)` in x's own dtype can land on the farther side.
    nearest = xp.abs(printed - x) <= 0.5 / scale + ulp(origin, x) + slack
    return (reads_back & nearest) | same(x, y)


def _real_values(sample: BlockPair) -> tuple[np.ndarray, np.ndarray]:
    return np.concatenate(parts(sample.a)), np.concatenate(parts(sample.b))


def _many(sample: BlockPair, least: int = thresholds.MOVED_VALUES) -> bool:
    return len(np.unique(sample.a[~matches(sample)])) >= least


def _mostly_moved(sample: BlockPair) -> bool:
    moved = np.abs(sample.a - sample.b) >= thresholds.LEAST_MOVE
    # A buffer of zeros is what truncating small values gives, and also what doing nothing gives.
    is_blank = not sample.b.any() and len(sample.b) >= thresholds.MOVED_VALUES
    return not is_blank and bool(moved.any() and 2 * moved.sum() >= np.count_nonzero(sample.a))


def _decimal_digits(printout: Cast, y: np.ndarray) -> np.ndarray:
    """Return the bits that the printed digits are worth, without their trailing zeros."""
    scaled = np.abs(y * _decimal_scale(printout, y)).astype(float)
    printed = [f"{whole:.0f}".rstrip("0") for whole in scaled]
    return np.array([math.log2(int(digits)) if digits.isdigit() else 0.0 for digits in printed])


def _beyond_chance(
    quantum_of: _Measure, digits_of: _Measure, own: FloatFormat | None, sample: BlockPair
) -> bool:
    """Whether the values moved as rounding moves them, and are too round for a coincidence."""
    x, y = _real_values(sample)
    move = x - y
    if sample.rests:
        move[: len(sample.a)] += sample.rests[0]
    quantum, is_whole = quantum_of(x), y == np.round(y)
    moved = np.abs(move) >= thresholds.LEAST_MOVE * quantum
    # Among values with digits to lose, a cast spares few; and an offset moves them all alike.
    spared = np.unique(y[(move == 0) & ~is_whole])
    values, first = np.unique(y[moved], return_index=True)
    if len(values) < max(len(spared), 1) or 2 * moved.sum() < np.count_nonzero(move):
        return False
    quantum, is_whole, move = (v[moved][first] for v in (quantum, is_whole, move))
    alike = np.ptp(move) < thresholds.LEAST_MOVE * quantum.min()
    if alike and len(values) >= thresholds.MOVED_VALUES:
        return False
    # A whole number is round for many reasons, so only its trailing zeros count, and one bit more.
    spacing = ulp(own, values) if own else np.ones_like(values)
    choices = quantum / np.where(is_whole, np.maximum(spacing, 1), spacing)
    # Nothing is rare where the dtype left hardly another choice.
    rarity = np.where(quantum >= 2 * spacing, np.log2(choices).clip(0) + is_whole, 0)
    few = slice(0, None, max(len(values) // (8 * thresholds.PATTERN), 1))
    carried = digits_of(values[few])
    unused = median(np.log2(np.abs(values[few]) / quantum[few]) - carried)
    return bool(
        carried.sum() >= thresholds.CARRIED_BITS
        and unused < thresholds.UNUSED_BITS
        and rarity.sum() >= thresholds.CHANCE_BITS
    )
