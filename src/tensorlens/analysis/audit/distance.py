"""Measure how far real values lie from their twin."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from tensorlens.analysis.audit.errors import WORST_ELEMENTS, Element, Error, measure_number
from tensorlens.analysis.audit.ratios import Flat
from tensorlens.analysis.audit.scales import (
    PLAIN,
    Scale,
    axis_scales,
    guess_typical,
    typical_magnitude,
)
from tensorlens.analysis.audit.surveys import QueuedError, fetched, survey_one
from tensorlens.arrays import Block
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.threads import WORTH_SHARING, shared_map

_UNTHREADED_DOT = 8192  # for a longer one, BLAS would wake its threads at every block


def measure(output: Value, twin: Twin, scale: Scale = PLAIN, find_flushed: bool = False) -> Error:
    if output.space.xp is not np and _is_surveyed(output, twin, scale):
        return _surveyed(output, twin, twin if find_flushed else None, scale)[0]
    if (size := math.prod(output.shape)) <= 1:
        return _measure_one(output, twin) if size else Error()
    if output.dtype.format is None or scale.resolution or output.space.xp is not np:
        return _on_scale(Flat(output, twin), typical_magnitude(output, twin, scale), find_flushed)
    typical, least = guess_typical(output, twin, scale)
    if typical == math.inf:
        typical, least = typical_magnitude(output, twin, scale), math.inf
    error = _on_scale(flat := Flat(output, twin), typical, find_flushed)
    if _may_be_noise(least, error, output, scale):
        exact = typical_magnitude(output, twin, scale)
        return error if exact == typical else _on_scale(flat, exact, find_flushed)
    return error


def measure_carefully(output: Value, twin: Twin, typical: float) -> Error:
    """Take the median of each element's row and column as a floor too, since rows of very
    different scales are common, in gradients above all.
    """
    if math.prod(output.shape) <= 1:
        return measure(output, twin)
    return _on_scale(Flat(output, twin, axis_scales(output, twin)), typical, False)


def measure_step(
    output: Value, twin: Twin, local: Twin | None, scale: Scale, others: Sequence[Block] = ()
) -> tuple[Error, Error, list[float]]:
    """Return the errors against the twin and against the step redone from its real operands,
    and `others` as floats. As a rule a device is waited for once.
    """
    if output.space.xp is not np and _is_surveyed(output, twin, scale, local):
        return _surveyed(output, twin, local, scale, others)
    error = measure(output, twin, scale, local is twin)
    answers = output.space.fetch(others) if others else []
    return error, _own_error(output, twin, local, error), answers


def _own_error(output: Value, twin: Twin, local: Twin | None, error: Error) -> Error:
    if local is twin or local is None:
        return Error() if local is None else error
    if error.relative < 1 / 2 and error.peaks:
        return _on_scale(Flat(output, local), error.typical, True, with_rms=False)
    return measure(output, local, find_flushed=True)


def _measure_one(output: Value, twin: Twin) -> Error:
    lo = 0.0 if twin.lo is None else twin.lo.item()
    error = measure_number(output.real.item(), twin.hi.item(), lo, output.dtype)
    error.worst = (0,) * len(output.shape)
    return error


def _may_be_noise(least: float, error: Error, output: Value, scale: Scale) -> bool:
    """Whether `guess_typical` may have counted a value that is only the twin's roundoff."""
    assert output.dtype.format is not None
    if 2 * error.absolute / output.dtype.unit == math.inf:  # which bounds no finite gap
        return least < math.inf
    return least <= scale.noise_floor(output.dtype.format, error.magnitude, 2 * error.absolute)


def _on_scale(flat: Flat, typical: float, find_flushed: bool, with_rms: bool = True) -> Error:
    if flat.space.xp is not np:
        return fetched(lambda mends: [QueuedError(flat, typical, find_flushed, mends)])[0][0]
    if len(flat.starts) == 1:
        return flat.merged([_host_block(flat, 0, typical, find_flushed, with_rms)])

    def measure_block(start: int) -> tuple[Error, int]:
        return _host_block(flat, start, typical, find_flushed, with_rms)

    is_shared = flat.starts.stop >= WORTH_SHARING
    each = shared_map if is_shared else map
    return flat.merged(list(each(measure_block, flat.starts)))


def _host_block(
    flat: Flat, start: int, typical: float, find_flushed: bool, with_rms: bool
) -> tuple[Error, int]:
    # `argmax` finds a NaN as `max` does, and takes a quarter of the time to start.
    block, error = flat.block(start), Error(typical=typical)
    gap, size = flat.gaps_and_sizes(block)
    error.absolute = gap.item(gap.argmax())
    error.smallest = least = size.item(size.argmin())
    if not error.absolute < math.inf:
        gap, size, smallest, *flags = flat.mended(block, gap, size)
        error.nan, error.inf, error.twin_nan, error.twin_inf = map(bool, flags)
        error.absolute, error.smallest, least = float(gap.max()), float(smallest), size.min()
    error.magnitude, error.agrees = size.item(size.argmax()), not gap.item(gap.argmin())
    if not error.absolute:
        return error, start
    if find_flushed and least < flat.smallest_normal:
        error.flushed = bool(flat.has_flushed(gap, size))
    ratio = flat.ratios(block, gap, size, typical)
    at = int(ratio.argmax())
    error.relative = ratio.item(at)
    if with_rms:
        error.ratios = ratio if len(flat.starts) == 1 else None
        error.rms = _sum_of_squares(ratio.clip(0, 1) if error.relative > 1 else ratio)
    return error, start + at


def _sum_of_squares(block: np.ndarray) -> float:
    if len(block) <= _UNTHREADED_DOT:
        return float(block.dot(block))
    starts = range(0, len(block), _UNTHREADED_DOT)
    return sum([_sum_of_squares(block[at : at + _UNTHREADED_DOT]) for at in starts])


def worst_elements(output: Value, twin: Twin, error: Error) -> tuple[Element, ...]:
    if error.elements is not None:
        return error.elements

    def element(position: tuple[int, ...], relative: float) -> Element:
        return Element(position, output.real[position].item(), twin.hi[position].item(), relative)

    if not error.peaks:
        return (element(error.worst, error.relative),) if error.relative > 0 else ()
    flat, found = Flat(output, twin), []
    bar = 0.0
    for peak, start in error.worst_blocks():
        if peak <= bar:
            break
        figures = flat.peaks(_ratios(flat, start, error), WORST_ELEMENTS)
        numbers = iter(flat.space.fetch([x for each in figures for x in each]))
        found += [(start + int(at), ratio) for at, ratio in zip(numbers, numbers, strict=True)]
        found.sort(key=lambda each: -each[1])
        bar = found[WORST_ELEMENTS - 1][1] if len(found) >= WORST_ELEMENTS else 0.0
    return tuple([element(flat.position(at), x) for at, x in found[:WORST_ELEMENTS] if x > 0])


def _ratios(flat: Flat, start: int, error: Error) -> Block:
    if (known := error.ratios) is not None:
        error.ratios = None  # the caller spoils them
        return known
    gap, size = flat.gaps_and_sizes(block := flat.block(start))
    if error.nan or error.inf or error.twin_nan or error.twin_inf or error.absolute == math.inf:
        gap, size, *_ = flat.mended(block, gap, size)
    return flat.ratios(block, gap, size, error.typical)


def _is_surveyed(output: Value, twin: Twin, scale: Scale, local: Twin | None = None) -> bool:
    """Whether all that is wanted of an array on a device can be fetched as float64."""
    space = output.space
    if output.dtype.kind != "f" or scale.resolution or 0 in output.shape:
        return False
    return all(space.dtype_name(each.hi) == "float64" for each in (twin, local) if each)


def _surveyed(
    output: Value, twin: Twin, local: Twin | None, scale: Scale, others: Sequence[Block] = ()
) -> tuple[Error, Error, list[float]]:
    """Do as `measure_step` does, on a scale that is guessed, and checked afterwards."""
    if math.prod(output.shape) == 1:
        return survey_one(output, twin, local, others)
    flat = Flat(output, twin)
    own_flat = None if local is None or local is twin else Flat(output, local)

    def surveys(typical: Block, mends: bool) -> list[QueuedError]:
        first = QueuedError(flat, typical, local is twin, mends, own_flat or flat)
        return [first, QueuedError(own_flat, typical, True, mends)] if own_flat else [first]

    guess, least = guess_typical(output, twin, scale)
    errors, (least, *answers) = fetched(partial(surveys, guess), [least, *others])
    typical = errors[0].typical
    is_unsure = typical == math.inf or _may_be_noise(least, errors[0], output, scale)
    if is_unsure and (exact := typical_magnitude(output, twin, scale)) != typical:
        errors = fetched(partial(surveys, exact))[0]
    if own_flat and errors[0].relative < 1 / 2:
        return errors[0], errors[1], answers
    return errors[0], _own_error(output, twin, local, errors[0]), answers
