"""Judge the gap between two results by whether it shrinks with the precision."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from tensorlens.analysis.audit import thresholds
from tensorlens.analysis.audit.distance import measure, measure_carefully, worst_elements
from tensorlens.analysis.audit.errors import Element, Error
from tensorlens.analysis.audit.history import History
from tensorlens.analysis.audit.scales import sample
from tensorlens.analysis.runs.snapshots import Snapshot, permuted
from tensorlens.analysis.verdict import FINE, Verdict
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.dtypes import COMPLEX128, FLOAT64

# A literal typed to float32's digits differs from the exact constant by about this much.
_TYPED_CONSTANT = 2.0**-23
# Constants that were rounded beforehand move a result about as far as rounding on the way does.
_CONSTANTS_RMS, _CONSTANTS_MAX = 4.0, 16.0
# They seldom reach half of that, and a gap that is this many times as large is none of theirs.
_HIGH_RMS, _FAR_RMS = 2.0, 8.0
# Another library's sound kernels can have this many times the error of the watched side's.
_OTHER_KERNELS = 32.0
_FAR_BEYOND = 1e4  # times an estimate, which a constant or a solver's tolerance can be off by
_TIE = 1e-6
_MOST_AXES_TO_PERMUTE = 5


class Why(Enum):
    SAME = auto()
    SHRINKS = auto()
    CONSTANTS = auto()  # it stays, at a size that differently rounded constants explain
    STAYS = auto()
    INPUTS = auto()  # it stays, and both ran the same steps on inputs that one side has rounded
    SETTING = auto()  # rounded inputs could explain it, but a layer has another option
    SHAPES = auto()
    REARRANGED = auto()
    ESTIMATED = auto()  # the references are only as good as an estimate of the errors
    ONE_UNWATCHED = auto()
    BOTH_UNWATCHED = auto()


@dataclass(frozen=True)
class Gap:
    verdict: Verdict  # never `cast` or `unstable`: the sides' own audits say that
    why: Why
    shapes: tuple[tuple[int, ...], tuple[int, ...]]
    dtypes: tuple[str, str]
    units: tuple[float, float]  # of the coarsest format behind each side
    real: Error | None = None
    reference: Error | None = None
    errors: tuple[float, float] | None = None  # each side's largest, against the reference
    has_two_references: bool = True
    lasts: bool = False  # however slightly
    excess: float = 0.0  # the references' gap over the sides' own error, both as RMS
    worst: tuple[Element, ...] = ()  # `real` is a's value, and `reference` b's

    @property
    def is_wide(self) -> bool:
        """Whether half of the digits differ."""
        return self.real is None or self.real.relative > thresholds.suspect(max(self.units))

    @property
    def needs_explaining(self) -> bool:
        """Whether the values alone would not pass for rounding."""
        return self.real is None or self.real.relative > thresholds.ordinary(max(self.units))

    @property
    def is_high(self) -> bool:
        """Whether more stays than rounded weights usually leave."""
        return self.excess > _HIGH_RMS

    @property
    def is_far(self) -> bool:
        """Whether far more stays than they can leave."""
        return self.why is Why.STAYS and self.excess > _FAR_RMS

    @property
    def is_known_to_differ(self) -> bool:
        return self.verdict not in FINE and (self.why is not Why.BOTH_UNWATCHED or self.is_wide)

    @property
    def is_of_two_precisions(self) -> bool:
        is_float = all("float" in name or "complex" in name for name in self.dtypes)
        return is_float and self.why is not Why.SAME and self.units[0] != self.units[1]

    @property
    def closer(self) -> str | None:
        if self.errors is None or self.verdict not in (Verdict.IDENTICAL, Verdict.ROUNDING):
            return None
        a, b = self.errors
        return "tie" if math.isclose(a, b, rel_tol=_TIE) else "a" if a < b else "b"


def is_watched(history: History) -> bool:
    return not history.unchecked


def gap_between(a: Snapshot, b: Snapshot, share_constants: Callable[[], bool]) -> Gap:
    a, b = _on_one_device(a, b)
    shapes = (a.value.shape, b.value.shape)
    dtypes = (a.value.dtype.name, b.value.dtype.name)
    units = _unit(a), _unit(b)
    if shapes[0] != shapes[1]:
        return _unless_rearranged(Gap(Verdict.DIFFERENT, Why.SHAPES, shapes, dtypes, units), a, b)
    a, b = _without_masks(a, b)
    real, worst = _distance(a.value, Twin(a.value.widened()), Twin(b.value.widened()), b.value)
    if real.absolute:  # `measure` looks at b's values alone
        real = replace(real, magnitude=max(real.magnitude, _magnitude(a.value)))
    reference, _ = _distance(a.value, a.twin, b.twin, b.value)
    found = Gap(Verdict.IDENTICAL, Why.SAME, shapes, dtypes, units, real, reference, worst=worst)
    if is_watched(a.history) and is_watched(b.history):
        found = replace(_with_errors(found, a.history, b.history), lasts=_lasts(reference, a, b))
        found = replace(found, excess=reference.rms / max(a.history.rms, b.history.rms, *units))
    else:
        found = replace(found, has_two_references=False, errors=(0.0, 0.0))
    is_estimate = a.history.is_estimate or b.history.is_estimate
    if not real.absolute:
        return replace(found, lasts=found.lasts and not is_estimate)
    if not found.has_two_references:
        found = _against_the_watched_side(found, a, b)
    elif is_estimate:
        found = _by_estimates(found, a, b)
    elif _shrinks(reference, a, b) and not _hides_a_small_value(found, _unit(a, b)):
        found = replace(found, verdict=Verdict.ROUNDING, why=Why.SHRINKS)
    elif (
        _constants_can_explain(reference, a, b)
        and not _hides_a_small_value(found, _unit(a, b))
        and (_is_float64(a, b) or not share_constants())
    ):
        found = replace(found, verdict=Verdict.ROUNDING, why=Why.CONSTANTS)
    else:
        found = replace(found, verdict=Verdict.DIFFERENT, why=Why.STAYS)
    return found if found.verdict in FINE else _unless_rearranged(found, a, b)


def _magnitude(value: Value) -> float:
    sizes = value.space.cast(abs(value.widened()), "float64")
    return float(value.space.xp.where(sizes < math.inf, sizes, 0.0).max())


def _without_masks(a: Snapshot, b: Snapshot) -> tuple[Snapshot, Snapshot]:
    """Code masks with the end of its dtype's range, which is another number on each side."""
    ours, theirs = a.value.dtype.format, b.value.dtype.format
    if not (ours and theirs) or ours == theirs or a.history.magnitude < ours.largest / 2:
        return a, b
    x, y, xp = a.value.widened().real, b.value.widened().real, a.value.space.xp
    masked = (abs(x) >= ours.largest / 2) & (abs(y) >= theirs.largest / 2) & ((x > 0) == (y > 0))
    masked &= xp.isfinite(x) & xp.isfinite(y)
    a, b = (side.moved(lambda v: xp.where(masked, xp.zeros_like(v), v)) for side in (a, b))
    return a, b


def _hides_a_small_value(gap: Gap, u: float) -> bool:
    """Whether a gap that is slight beside the typical value is all of a small one, and stays."""
    if not (gap.real and gap.reference and gap.worst and gap.lasts):
        return False
    a, b = gap.worst[0].real, gap.worst[0].reference
    is_large = abs(a - b) > thresholds.ruined(u) * max(abs(a), abs(b))
    return bool(is_large) and math.isclose(
        gap.reference.absolute, gap.real.absolute, rel_tol=_TIE**0.5
    )


def _is_float64(a: Snapshot, b: Snapshot) -> bool:
    """Python's literals are float64, so in such code each side always has rounded constants."""
    return _unit(a, b) <= thresholds.FLOAT64_UNIT


def _with_errors(gap: Gap, a: History, b: History) -> Gap:
    return replace(gap, errors=(a.absolute, b.absolute))


def _unit(*sides: Snapshot) -> float:
    return (
        max(max(x.history.coarsest_unit, x.value.dtype.unit) for x in sides)
        or thresholds.FLOAT64_UNIT
    )


def _on_one_device(a: Snapshot, b: Snapshot) -> tuple[Snapshot, Snapshot]:
    return (a, b) if a.value.space is b.value.space else (a.on_host(), b.on_host())


def _distance(a: Value, x: Twin, y: Twin, b: Value) -> tuple[Error, tuple[Element, ...]]:
    """Measure two wide arrays against each other, on the scale of the coarser of their dtypes."""
    space, dtype = a.space, max(a.dtype, b.dtype, key=lambda each: each.unit)
    dtypes = {space.dtype_name(x.hi), space.dtype_name(y.hi)}
    if len(dtypes) > 1 or dtypes != {dtype.wide}:
        wide = COMPLEX128 if "complex128" in dtypes else FLOAT64
        dtype = replace(wide, format=dtype.format or wide.format)
        x, y = (Twin(space.cast(each.hi, wide.name), each.lo) for each in (x, y))
    low = y.lo if x.lo is None else -x.lo if y.lo is None else y.lo - x.lo
    ours, theirs = (
        Value(None, dtype, space, x.hi),
        Twin(y.hi, None if low is None else space.take(low)),
    )
    error = measure(ours, theirs)
    if not error.absolute:
        return error, ()
    worst = worst_elements(ours, theirs, error)
    return measure_carefully(ours, theirs, error.typical), worst


def _lasts(reference: Error, a: Snapshot, b: Snapshot) -> bool:
    """Whether the references differ by more than their own roundoff."""
    u = _unit(a, b)
    # Half way, in digits, between a gap that stays and one that shrinks as the roundoff does.
    shrunk = math.sqrt(max(thresholds.twin_unit(_unit(x)) for x in (a, b)) / u)
    if a.history.noise or b.history.noise:
        are_zero = all(x.history.noise or not x.twin.hi.any() for x in (a, b))
        largest = max(a.history.absolute, b.history.absolute)
        return not are_zero and reference.absolute > shrunk * largest
    return reference.relative > shrunk * min(max(a.history.error, b.history.error, u), 1.0)


def _shrinks(reference: Error, a: Snapshot, b: Snapshot) -> bool:
    is_slight = reference.relative <= min(2 * _unit(a, b), _TYPED_CONSTANT)
    return is_slight or not _lasts(reference, a, b)


def _constants_can_explain(reference: Error, a: Snapshot, b: Snapshot) -> bool:
    u = _unit(a, b)
    largest, rms = max(a.history.error, b.history.error, u), max(a.history.rms, b.history.rms, u)
    return (
        reference.relative <= _CONSTANTS_MAX * min(largest, 1.0)
        and reference.rms <= _CONSTANTS_RMS * rms
    )


def _by_estimates(gap: Gap, a: Snapshot, b: Snapshot) -> Gap:
    """The references agree if the estimates cover their gap. Far beyond them, the gap stays."""
    assert gap.reference is not None
    estimates = [x.history for x in (a, b) if x.history.is_estimate]
    if any(x.history.noise for x in (a, b)):
        times = gap.reference.absolute / (sum(x.history.absolute for x in (a, b)) or _unit(a, b))
    else:
        times = gap.reference.relative / (sum(x.error for x in estimates) + _unit(a, b))
    if times > _FAR_BEYOND:
        return replace(gap, verdict=Verdict.DIFFERENT, why=Why.STAYS)
    verdict = Verdict.ROUNDING if times <= _CONSTANTS_MAX else Verdict.UNDECIDED
    errors = None
    for at, (estimated, other) in enumerate([(a, b), (b, a)]):
        ours, theirs = estimated.history, other.history
        if not ours.is_estimate:
            continue
        if not theirs.is_estimate and _unit(other) <= _unit(estimated):
            error, _ = _distance(
                estimated.value, Twin(estimated.value.widened()), other.twin, other.value
            )
            errors = (error.absolute, theirs.absolute)[:: 1 - 2 * at]
        elif ours.absolute * thresholds.UNDERSTATED < theirs.absolute / theirs.overstated:
            errors = a.history.absolute, b.history.absolute
    return replace(gap, verdict=verdict, why=Why.ESTIMATED, errors=errors, lasts=False)  # type: ignore[arg-type]


def _against_the_watched_side(gap: Gap, a: Snapshot, b: Snapshot) -> Gap:
    """No size of gap proves a difference, since code that is out of sight may lose every digit."""
    u = _unit(a, b)
    if not is_watched(a.history) and not is_watched(b.history):
        return replace(gap, verdict=Verdict.UNDECIDED, why=Why.BOTH_UNWATCHED, errors=None)
    seen, unseen = (a, b) if is_watched(a.history) else (b, a)
    error, _ = _distance(unseen.value, Twin(unseen.value.widened()), seen.twin, seen.value)
    history = replace(unseen.history, absolute=error.absolute, error=error.relative)
    gap = _with_errors(gap, *((seen.history, history) if seen is a else (history, seen.history)))
    usual = _OTHER_KERNELS * max(seen.history.error, u)
    if seen.history.noise:
        is_usual = error.absolute <= _OTHER_KERNELS * seen.history.absolute
    else:
        is_usual = error.relative <= min(usual, max(thresholds.suspect(u), 2 * seen.history.error))
    verdict = Verdict.ROUNDING if is_usual else Verdict.UNDECIDED
    return replace(gap, verdict=verdict, why=Why.ONE_UNWATCHED)


def _unless_rearranged(gap: Gap, a: Snapshot, b: Snapshot) -> Gap:
    size = math.prod(a.value.shape)
    if (
        size != math.prod(b.value.shape)
        or size < 2
        or "c" in (a.value.dtype.kind, b.value.dtype.kind)
    ):
        return gap
    xp = a.value.space.xp
    x, y = (Twin(xp.sort(each.twin.hi.real.reshape(-1))) for each in (a, b))
    error, _ = _distance(a.value, x, y, b.value)
    if is_watched(a.history) and is_watched(b.history):
        is_same = _shrinks(error, a, b)
    else:
        is_same = _constants_can_explain(error, a, b)
    # Sorting must be what closes the gap.
    is_same &= (
        gap.reference is None or error.absolute < gap.reference.absolute / thresholds.COMPARABLE
    )
    return replace(gap, verdict=Verdict.REARRANGED, why=Why.REARRANGED) if is_same else gap


def in_layout_of(a: Snapshot, b: Snapshot) -> Snapshot:
    """Return b with its axes in the order that brings it closest to a: channels last, say."""
    if a.shape == b.shape and len(set(a.shape)) == len(a.shape):
        return b
    a, b = _on_one_device(a, b)
    shape, space = a.value.shape, a.value.space
    ours = sample(space.cast(a.twin.hi.real, "float64"), space)

    def misfit(move: Callable[[Any], Any]) -> float:
        gaps = abs(space.cast(sample(move(b.twin.hi.real), space), "float64") - ours)
        return float(space.xp.where(gaps < math.inf, gaps, 0.0).sum())

    best = min(_moves(b.value, shape), key=misfit, default=None)
    return b if best is None else b.moved(best)


def _moves(given: Value, wanted: tuple[int, ...]) -> Iterator[Callable[[Any], Any]]:
    lengths = [n for n in given.shape if n != 1]
    if math.prod(given.shape) != math.prod(wanted):
        return
    yield lambda x: x.reshape(wanted)
    if len(lengths) > _MOST_AXES_TO_PERMUTE:
        return
    for order in itertools.permutations(range(len(lengths))):
        if [lengths[axis] for axis in order] == [n for n in wanted if n != 1] and order:
            yield lambda x, order=order: permuted(given, x.reshape(lengths), order).reshape(wanted)  # type: ignore[misc]
