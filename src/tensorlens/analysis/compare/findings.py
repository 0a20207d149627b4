"""All that is found out about two arrays, as frozen data."""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass, field, replace
from fractions import Fraction

import numpy as np

from tensorlens.analysis.compare import thresholds
from tensorlens.analysis.compare.difference import Difference, measure
from tensorlens.analysis.compare.elements import (
    Amount,
    ElementPair,
    element_at,
    elements_at,
    value_at,
)
from tensorlens.analysis.compare.equality import Equality, equality, opaque_mismatches
from tensorlens.analysis.compare.judge import Diagnosis, Measurement, Reason, judge
from tensorlens.analysis.compare.operands import Aligned, BlockPair, align
from tensorlens.analysis.compare.picture import Picture
from tensorlens.analysis.compare.rearrangement import between_shapes
from tensorlens.analysis.compare.sample import take_sample, typical_magnitude
from tensorlens.analysis.compare.tiles import flattened
from tensorlens.analysis.error import digits_of, ruined
from tensorlens.analysis.verdict import Verdict
from tensorlens.arrays import Array, Description, adapt
from tensorlens.arrays.blocks import Index, Position, point, whole
from tensorlens.arrays.lazy import Unsteady, prefetch
from tensorlens.core.formats import FloatFormat, Real, Shortened
from tensorlens.core.text import text
from tensorlens.core.work import stage


@dataclass(frozen=True)
class Accuracy:
    """One side against the reference."""

    max_abs_error: Amount
    correct_digits: float  # infinite where it is exact


@dataclass(frozen=True)
class Findings:
    diagnosis: Diagnosis
    a: Description | None = None
    b: Description | None = None
    mismatched: int | None = None  # None where elements could not be paired
    equality: Equality = field(default_factory=Equality)
    difference: Difference | None = None
    narrow: FloatFormat | None = None  # the format whose ulps are counted
    floor: Real = 0.0  # no error is relative to less than this
    integer_bits: int | None = None  # with the dtypes, they decide what errors are worked out in
    largest: ElementPair | None = None  # by absolute difference, among finite pairs
    farthest: ElementPair | None = None  # by ulps, among finite pairs
    worst: tuple[ElementPair, ...] = ()
    picture: Picture | None = None
    reference: Description | None = None
    accuracy: tuple[Accuracy, Accuracy] | None = None
    conversions: tuple[tuple[str, str], ...] = ()  # a side's name, and how it became an array
    shortenings: tuple[tuple[str, Shortened], ...] = ()  # on each side's device, and untested
    # Of floats so few that the sample had them all: the copy that the verdict was tried on.
    seen: BlockPair | None = field(default=None, compare=False, repr=False)

    @property
    def unmatched(self) -> int:
        return self.difference.unmatched if self.difference else 0

    @property
    def digits(self) -> float:
        return math.inf if self.mismatched == 0 else _digits(self.difference, self.narrow)

    @property
    def max_abs_diff(self) -> Amount | None:
        return self._most(self.largest.gap if self.largest else None)

    @property
    def max_ulps(self) -> Amount | None:
        return self._most(self.farthest.ulps(self.narrow) if self.farthest else None)

    def _most(self, finite: Amount | None) -> Amount | None:
        if self.mismatched == 0:
            return Fraction(0)
        return math.inf if self.unmatched else finite

    @property
    def worst_index(self) -> Position | None:
        if self.largest and not self.unmatched:
            return self.largest.index
        return self.worst[0].index if self.worst else None

    def digest(self) -> int:
        """Return a checksum of all that was measured, to tell whether it would be found again."""
        infos = self.a, self.b, self.reference
        sides = [x and (x.library, x.dtype, x.shape, x.device) for x in infos]
        counts = self.difference and (self.unmatched, self.difference.beyond, self.difference.error)
        worst = [(e.index, *map(_bits, (e.a, e.b, e.reference))) for e in self.worst]
        errors = [(hash(x.max_abs_error), x.correct_digits) for x in self.accuracy or ()]
        facts = self.diagnosis, sides, self.mismatched, self.equality, counts, worst, errors
        picture = self.picture.errors.tobytes() if self.picture else b""
        return zlib.crc32(ascii(facts).encode() + picture)


def _bits(value: np.ndarray | None) -> bytes | str | None:
    """A longdouble's bytes have padding, and an object's are only its address."""
    if value is not None and value.dtype.kind in "biuf" and value.itemsize <= 8:
        return value.tobytes()
    return None if value is None else text(value, "bits")


def examine(a: Array, b: Array, reference: Array | None = None) -> Findings:
    named = {"a": a, "b": b} | ({} if reference is None else {"reference": reference})
    conversions = tuple((name, side.converted) for name, side in named.items() if side.converted)
    values = a.info.size * (1 if reference is None else 3)  # an explanation may read more
    # Overflow and NaN are subjects here, not accidents.
    with np.errstate(all="ignore"), stage(total=values):
        try:
            findings = _examine(a, b)
            if reference is not None and findings.mismatched is not None:
                findings = _with_reference(findings, a, b, reference)
        except Unsteady as error:
            name = next(name for name, side in named.items() if side.backing is error.array)
            findings = _unreadable(f"{name} is not the same each time. {error}")
    if findings.diagnosis.verdict in (Verdict.UNDECIDED, Verdict.DIFFERENT):
        findings = replace(findings, shortenings=_shortenings(findings, a, b))
    return replace(findings, a=a.info, b=b.info, conversions=conversions)


def _shortenings(found: Findings, a: Array, b: Array) -> tuple[tuple[str, Shortened], ...]:
    """Return each side's settings that could leave a gap of this size. None has been tested."""
    if found.difference is None or found.unmatched or found.diagnosis.trend:
        return ()
    error, sides = found.difference.error, zip("ab", (a, b), strict=True)
    return tuple(
        (name, each)
        for name, side in sides
        for each in side.shortenings()
        if each.held.unit / 16 <= error <= ruined(each.held.unit)
    )


def _examine(a: Array, b: Array) -> Findings:
    for name, side in (("a", a), ("b", b)):
        if why := side.info.unreadable:
            return _unreadable(f"{name} cannot be read. {why}")
    is_numeric = "other" not in (a.info.kind, b.info.kind)
    if a.info.shape != b.info.shape:
        if is_numeric and a.info.size == b.info.size and (moved := between_shapes(a, b)):
            return Findings(Diagnosis(Verdict.REARRANGED, Reason.MOVED, rearrangement=moved))
        return Findings(Diagnosis(Verdict.DIFFERENT, Reason.SHAPE))
    operands = align(a, b)
    if operands.endless:
        return _unreadable(
            f"Their {operands.size:,} values take hardly any memory, yet each would have to be "
            "visited. Compare a slice, or the arrays from before they were broadcast."
        )
    if not is_numeric:
        return _examine_opaque(operands)
    equal, operands = equality(operands)
    if equal:
        return Findings(Diagnosis(Verdict.IDENTICAL, Reason.EQUAL), mismatched=0, equality=equal)
    measured, picture = _measure(operands)
    return _findings(judge(measured), measured, picture)


def _unreadable(why: str) -> Findings:
    return Findings(Diagnosis(Verdict.UNDECIDED, Reason.UNREADABLE, detail=why))


def _examine_opaque(operands: Aligned) -> Findings:
    count, first = opaque_mismatches(operands)
    if not count:
        return Findings(Diagnosis(Verdict.IDENTICAL, Reason.EQUAL), mismatched=0)
    prefetch(operands.sides, list(map(point, first)))
    worst = tuple(element_at(operands, position) for position in first)
    return Findings(Diagnosis(Verdict.DIFFERENT, Reason.INEXACT), mismatched=count, worst=worst)


def _measure(operands: Aligned) -> tuple[Measurement, Picture]:
    sample = take_sample(operands)
    typical = typical_magnitude(operands, sample)
    # Below the normal range ulps are no longer relative, so errors must not be either.
    lowest = max((fmt.min_exponent for fmt in operands.formats), default=0)
    floor = max(typical, np.ldexp(type(typical)(1), lowest))
    difference, picture = measure(operands, floor)
    return Measurement(operands, difference, sample, typical, floor), picture


def _findings(diagnosis: Diagnosis, measured: Measurement, picture: Picture) -> Findings:
    operands, difference = measured.operands, measured.difference
    elements = elements_at(operands, difference.positions)
    finite = [element for element in elements.values() if isinstance(element.gap, Fraction)]
    finite.sort(key=lambda element: element.index)
    # Between two dtypes the pass may have rounded the ulps, so exact ones decide among all these.
    a, b = (side.info for side in operands.sides)
    is_exact = a.value_dtype == b.value_dtype and a.kind == "float" and a.itemsize <= 8
    far = [elements[each.position] for each in difference.farthest] if is_exact else finite
    is_seen = operands.size <= thresholds.SAMPLE and len(operands.formats) == 2
    return Findings(
        diagnosis,
        mismatched=difference.mismatched,
        difference=difference,
        narrow=operands.narrow,
        floor=measured.floor,
        integer_bits=operands.integer_bits,
        largest=max(finite, key=lambda element: element.gap, default=None),
        farthest=max(far, key=lambda x: x.ulps(operands.narrow))
        if far[1:]
        else next(iter(far), None),
        worst=tuple(element for element in elements.values() if element.gap),
        picture=picture,
        seen=measured.known if is_seen and not (a.masked or b.masked) else None,
    )


def still_holds(found: Findings, arrays: list[Array]) -> bool:
    """Whether the arrays, as they are now, give the same findings."""
    if found.seen and [x.info for x in arrays] == [found.a, found.b]:
        pairs = zip(arrays, (found.seen.a, found.seen.b), strict=True)
        if all(_starts_with(*pair) for pair in pairs):
            return True
    return examine(*arrays).digest() == found.digest()


def _starts_with(array: Array, seen: np.ndarray) -> bool:
    with np.errstate(invalid="ignore"):  # widening a signalling NaN
        now = flattened(array.to_host(array.block(whole(array.info.shape))), seen.dtype)
    return seen.tobytes().startswith(now.tobytes())


def _with_reference(findings: Findings, a: Array, b: Array, reference: Array) -> Findings:
    info = reference.info
    if info.unreadable:
        raise ValueError(f"the reference cannot be read. {info.unreadable}")
    if info.shape != a.info.shape:
        raise ValueError(
            f"the reference has shape {info.shape}, while a and b have {a.info.shape}. "
            "Shapes are never broadcast."
        )
    if "other" in (a.info.kind, b.info.kind):
        return findings
    if info.kind == "other":
        raise TypeError(f"the reference must hold numbers, not {info.dtype}.")
    prefetch([reference], [point(element.index) for element in findings.worst])
    worst = tuple(replace(e, reference=value_at(reference, e.index)) for e in findings.worst)
    accuracy = _accuracy(a, reference), _accuracy(b, reference)
    return replace(findings, worst=worst, reference=info, accuracy=accuracy)


def _accuracy(side: Array, reference: Array) -> Accuracy:
    operands = align(side, reference)
    if operands.endless:
        raise ValueError(
            f"checking {operands.size:,} values against this reference would visit each of them. "
            "Store the reference as a and b are stored, or compare a slice."
        )
    equal, operands = equality(operands)
    if equal:
        return Accuracy(Fraction(0), math.inf)
    difference = _measure(operands)[0].difference
    if difference.unmatched:
        return Accuracy(math.inf, 0.0)
    largest = element_at(operands, difference.largest[0].position)
    return Accuracy(largest.gap, _digits(difference, operands.narrow))


def _digits(difference: Difference | None, narrow: FloatFormat | None) -> float:
    """Return the decimal digits on which the worst pair agrees, at most those of the format."""
    return digits_of(difference.error, narrow) if difference and not difference.unmatched else 0.0


class Changed(Exception):
    """The arrays no longer give the picture that was drawn from them."""


def worst_within(
    found: Findings, box: Index, a: Array, b: Array, reference: Array | None = None
) -> ElementPair | None:
    """Look up the worst element in one cell of the heatmap; None if all there are equal."""
    a, b = adapt(a.raw), adapt(b.raw)  # afresh, since either may have been resized
    if found.picture is None or (a.info, b.info) != (found.a, found.b):
        raise Changed
    operands = _restricted(replace(align(a, b), known_bits=found.integer_bits), box)
    with np.errstate(all="ignore"):
        difference, picture = measure(operands, found.floor)
    if picture.error_at(box) != found.picture.error_at(box):
        raise Changed
    if not difference.worst:
        return None
    element = element_at(operands, difference.worst[0].position)
    if reference is None:
        return element
    return replace(element, reference=value_at(reference.again(), element.index))


def _restricted(operands: Aligned, box: Index) -> Aligned:
    if operands.coords is None:
        cuts = zip(box, operands.scanned, strict=True)
        return replace(operands, box=tuple(slice(cut.start, min(cut.stop, n)) for cut, n in cuts))
    along = zip(operands.coords, box, strict=True)
    inside = np.all([(cut.start <= at) & (at < cut.stop) for at, cut in along], axis=0)
    a, b = (adapt(side.raw[inside]) for side in operands.sides)
    return replace(operands, a=a, b=b, scanned=a.info.shape, coords=operands.coords[:, inside])
