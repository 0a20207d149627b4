"""Measuring on a device: all the figures are queued, and fetched together. No array leaves it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from tensorlens.analysis.audit.errors import WORST_ELEMENTS, Element, Error, measure_number
from tensorlens.analysis.audit.ratios import Flat
from tensorlens.arrays import Block
from tensorlens.arrays.values import Twin, Value


class QueuedError:
    """The work that gives an array's `Error`, queued for every block.

    With `beside`, the values at each block's worst elements come along.
    """

    def __init__(
        self,
        flat: Flat,
        typical: Block,
        find_flushed: bool,
        mends: bool,
        beside: Flat | None = None,
    ) -> None:
        self.flat, self.figures, self._has_words = flat, [typical], beside is not None
        self._count = WORST_ELEMENTS if beside else 1
        for start in flat.starts:
            gap, size = flat.gaps_and_sizes(block := flat.block(start))
            facts = [size.min(), 0, 0, 0, 0]
            if mends:
                gap, size, *facts = flat.mended(block, gap, size)
            flushed = 0
            if find_flushed and flat.smallest_normal:
                flushed = flat.has_flushed(gap, size) & (size.min() < flat.smallest_normal)
            self.figures += [gap.max(), gap.min(), size.max(), flushed, *facts]
            ratio = flat.ratios(block, gap, size, typical)
            self.figures.append((capped := ratio.clip(0, 1)).dot(capped))
            words = [*block[:3], *beside.block(start)[1:3]] if beside else []
            for at, peak in flat.peaks(ratio, self._count):
                self.figures += [at, peak, *(0.0 if x is None else x[at] for x in words)]

    def error(self, numbers: Iterator[float]) -> Error:
        """Take its figures' values from `numbers`."""
        flat, typical, blocks, elements = self.flat, next(numbers), [], {}
        for start in flat.starts:
            error = Error(typical=typical)
            gap, least_gap, error.magnitude, flushed, error.smallest = islice(numbers, 5)
            error.absolute, error.agrees = gap if gap == gap else math.inf, not least_gap
            error.nan, error.inf, error.twin_nan, error.twin_inf = map(bool, islice(numbers, 4))
            error.flushed, error.rms = bool(flushed), next(numbers)
            count = min(self._count, flat.starts.stop - start)
            peaks = [list(islice(numbers, 7 if self._has_words else 2)) for _ in range(count)]
            at, error.relative, *error.words = peaks[0]
            blocks.append((error, start + int(at)))
            elements[start] = [(start + int(at), *rest) for at, *rest in peaks]
        error = flat.merged(blocks)
        if self._has_words:
            found = sorted(
                (x for _, at in error.worst_blocks() for x in elements[at]), key=_by_error
            )
            error.elements = tuple(
                Element(flat.position(int(at)), real, hi, ratio)
                for at, ratio, real, hi, *_ in found[:WORST_ELEMENTS]
                if ratio > 0
            )
        return error


def fetched(
    queue: Callable[[bool], list[QueuedError]], others: Sequence[Block] = ()
) -> tuple[list[Error], list[float]]:
    """Queue the surveys again, with mending, only if some value turns out not to be finite."""
    for mends in (False, True):
        surveys = queue(mends)
        figures = [x for each in surveys for x in each.figures]
        numbers = iter(surveys[0].flat.space.fetch([*figures, *others]))
        errors = [each.error(numbers) for each in surveys]
        if all(each.absolute < math.inf for each in errors):
            break
    return errors, list(numbers)


def survey_one(
    output: Value, twin: Twin, local: Twin | None, others: Sequence[Block]
) -> tuple[Error, Error, list[float]]:
    words = [0.0 if x is None else x for x in (output.real, *twin, *(local or twin))]
    real, hi, lo, own_hi, own_lo, *answers = output.space.fetch([*words, *others])
    error = measure_number(real, hi, lo, output.dtype)
    own = Error() if local is None else measure_number(real, own_hi, own_lo, output.dtype)
    error.worst = own.worst = (0,) * len(output.shape)
    error.words = real, hi, lo, own_hi, own_lo
    error.elements = (Element(error.worst, real, hi, error.relative),) * (error.relative > 0)
    return error, error if local is twin else own, answers


def _by_error(peak: Sequence[Any]) -> float:
    return float(-peak[1])
