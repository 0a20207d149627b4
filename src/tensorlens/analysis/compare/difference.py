"""The one pass that measures how two arrays differ: a summary of each block, and a merge.

A block only counts, and nominates its worst elements. The figures that the user reads are worked
out exactly from those elements, in `elements.py`.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add, attrgetter
from types import ModuleType
from typing import NamedTuple

import numpy as np

from tensorlens.analysis.compare import thresholds
from tensorlens.analysis.compare.operands import Aligned, BlockPair
from tensorlens.analysis.compare.passes import BlockSummary, by_chunks, sweep
from tensorlens.analysis.compare.picture import Layout, Picture, lay_out, pooled
from tensorlens.analysis.compare.rounding import (
    FLOAT32,
    at_least,
    finite_parts,
    parts,
    round_to,
    ulp,
)
from tensorlens.analysis.compare.ulps import (
    EDGES,
    Ulps,
    close_ulps,
    count_beyond,
    signed_ulps,
    ulps_between,
)
from tensorlens.analysis.error import relative_errors
from tensorlens.arrays import Block, Index, namespace
from tensorlens.arrays.blocks import Position, extent, point, unravel
from tensorlens.arrays.chunks import Values, cut_from, values_of
from tensorlens.arrays.lazy import lazy_of
from tensorlens.core.dtypes import basic_namespace
from tensorlens.core.formats import Real, float_format
from tensorlens.precision.words import two_sum

# Stands in for an error too small to compute, so that no difference counts as none.
LEAST_ERROR = FLOAT32.smallest_normal
_MOST_SORTED = 1024


class Candidate(NamedTuple):
    score: tuple[Real, ...]
    position: Position


_SCORE, _POSITION = attrgetter("score"), attrgetter("position")


def _best(count: int, *groups: tuple[Candidate, ...]) -> tuple[Candidate, ...]:
    """Keep the highest scores, and among equal ones the first in row-major order."""
    candidates = sorted(itertools.chain(*groups), key=_POSITION)
    return tuple(sorted(candidates, key=_SCORE, reverse=True)[:count])


@dataclass(frozen=True)
class Difference:
    """How two blocks differ. Merging is associative and commutative, so any order will do.

    An element's error is |a - b| / max(|a|, |b|, floor).
    """

    mismatched: int = 0
    unmatched: int = 0  # of those, with a NaN, an infinity or a mask that the other side lacks
    beyond: tuple[int, ...] = (0,) * len(EDGES)  # finite pairs further apart than each edge
    error: float = 0.0  # the largest among finite pairs
    peak: Real = 0.0  # the largest finite magnitude
    largest: tuple[Candidate, ...] = ()  # by absolute difference, among finite pairs
    farthest: tuple[Candidate, ...] = ()  # by ulps, among finite pairs
    worst: tuple[Candidate, ...] = ()  # by error, which is infinite for an unmatched element
    # If the narrower side is known to be the other correctly rounded: how many values became zero.
    flushed: int | None = 0

    @property
    def positions(self) -> list[Position]:
        candidates = (*self.worst, *self.largest, *self.farthest)
        return list(dict.fromkeys(candidate.position for candidate in candidates))

    def merge(self, other: Difference) -> Difference:
        return Difference(
            self.mismatched + other.mismatched,
            self.unmatched + other.unmatched,
            tuple(map(int.__add__, self.beyond, other.beyond)),
            max(self.error, other.error),
            max(self.peak, other.peak),
            _best(1, self.largest, other.largest) if other.largest else self.largest,
            _best(1, self.farthest, other.farthest) if other.farthest else self.farthest,
            _best(thresholds.WORST, self.worst, other.worst) if other.worst else self.worst,
            None if self.flushed is None or other.flushed is None else self.flushed + other.flushed,
        )


@dataclass(frozen=True)
class _Part:
    """The measure of some chunks. It carries its candidates' values, which saves computing them."""

    difference: Difference
    picture: Picture
    values: dict[Position, list[Values]]

    def merge(self, other: _Part) -> _Part:
        difference, values = self.difference.merge(other.difference), self.values | other.values
        kept = {at: values[at] for at in difference.positions}
        return _Part(difference, self.picture.merge(other.picture), kept)


def measure(operands: Aligned, floor: Real) -> tuple[Difference, Picture]:
    """Measure every element. No error is taken relative to less than `floor`."""
    found = by_chunks(operands, partial(_measure, floor), _Part.merge)
    for position, pair in found.values.items():
        for side, values in zip(operands.sides, pair, strict=True):
            if lazy := lazy_of(side):
                lazy.keep(point(position), values)
    return found.difference, found.picture


def _measure(floor: Real, operands: Aligned) -> _Part:
    is_sparse = operands.coords is not None
    layout = lay_out(operands.shape, operands.shape if is_sparse else operands.scanned)
    # Errors are worked out in that dtype, and a checkpoint keeps a picture for each tensor.
    cells = np.zeros(layout.counts, np.float32 if operands.working == np.float32 else np.float64)
    total, picture = Difference(), Picture(layout, cells)

    def of_block(index: Index) -> BlockSummary:
        # On the host each block sees the total so far, and can skip what cannot beat it.
        return summarise(operands, index, floor, None if is_sparse else layout, total)

    def absorb(summary: BlockSummary) -> bool:
        nonlocal total
        if "cells" not in summary:
            total = total.merge(Difference(peak=summary["peak"]))
            return True
        total = total.merge(_difference(summary, operands.repeats))
        if operands.coords is None:
            picture.add_block(summary["index"], summary["cells"])
        else:
            picture.add_entries(operands.coords[:, summary["index"][0]], summary["cells"])
        return True

    sweep(operands, operands.indices(), of_block, absorb)
    values = {}
    for position in () if operands.held is None else total.positions:
        index = operands.within_sides(point(position))
        values[position] = [cut_from(values_of(s, index), (), copy=True) for s in operands.sides]
    return _Part(total, picture, values)


def summarise(
    operands: Aligned, index: Index, floor: Real, layout: Layout | None, so_far: Difference
) -> BlockSummary:
    """Summarise one block. Off the host, nothing here reads a value or waits for one."""
    pair, on_host = operands.read(index), operands.on_host
    xp = np if on_host else namespace(pair.a)
    gap = _gap(pair, xp)
    unmatched = None
    widest_at = gap.argmax() if on_host and pair.lone_mask is None else None  # or the first NaN
    if widest_at is None or not np.isfinite(widest := gap[widest_at]):
        widest_at = None
        pair, unmatched = _without_specials(pair)
        gap = _gap(pair, xp)
        widest = gap.max()
        if on_host and np.isfinite(widest) and not unmatched.any():
            unmatched = None
    fmt, close = operands.narrow, None
    if widest_at is not None and widest and fmt and not pair.rests and gap.dtype == pair.a.dtype:
        close = close_ulps(pair.a, pair.b, fmt)
    summary: BlockSummary = {"index": index}
    if close:
        ulps = close
        summary |= _count_ulps(close, on_host)
        # Only a cast needs the keys again. One temporary fewer keeps a block nearer to the core.
        is_spare = summary["farthest"][0] > close.key_of(0.5)
        size = _larger_of_one_sign(pair.a, pair.b, close.keys if is_spare else None)
        summary["peak"] = size.max()
    else:
        size = _larger(pair.a, pair.b)
        summary["peak"] = size.max()
        if on_host and not widest and unmatched is None:
            return summary
        ulps = _ulps(pair, gap, size, operands)
        summary |= _count_ulps(ulps, on_host)
    is_counted = close and not close.key_of(EDGES[0])
    summary["differing"] = summary["beyond"][0] if is_counted else xp.count_nonzero(gap != 0)
    if on_host and so_far.flushed is not None and unmatched is None:
        summary["flushed"] = _flushed(pair, size, ulps, summary["farthest"][0].item(), operands)
    if not (on_host and so_far.largest and widest < so_far.largest[0].score[0]):
        summary |= _nominate_largest(pair, gap, widest, ulps.are_close, widest_at)

    def cells_of(errors: Block) -> Block:
        return (errors if layout is None else pooled(errors, index, layout)) + 0

    errors = relative_errors(gap, size, floor)
    cells = cells_of(errors) if on_host and unmatched is None else None
    # An error that underflows matters only if its cell has no larger one, or it is among the worst.
    is_sure = cells is not None and cells.size >= thresholds.WORST and cells.min() >= LEAST_ERROR
    mended = errors if is_sure else _mended(errors, gap, summary["differing"], cells is None)
    if mended is not errors:
        errors, cells = mended, None
    summary["error"] = (errors if cells is None else cells).max()
    if unmatched is not None:
        summary["unmatched"] = xp.count_nonzero(unmatched)
        errors = xp.where(unmatched, xp.full_like(errors, math.inf), errors)
    summary["cells"] = cells = cells_of(errors) if cells is None else cells
    to_beat = so_far.worst[-1].score[0] if len(so_far.worst) == thresholds.WORST else LEAST_ERROR
    if not on_host:
        summary |= _nominate_worst(errors, None)
    elif unmatched is not None or summary["error"] >= to_beat:
        summary |= _worst_on_host(errors, cells.reshape(-1), to_beat)
    return summary


def _gap(pair: BlockPair, xp: ModuleType) -> Block:
    gap = pair.a - pair.b
    if pair.rests:
        gap = gap + (pair.rests[0] - pair.rests[1])
    return np.abs(gap, out=gap) if xp is np and gap.dtype.kind == "f" else xp.abs(gap)


def _larger(x: Block, y: Block) -> Block:
    size = abs(x)
    if isinstance(size, np.ndarray):
        return np.maximum(size, abs(y), out=size)
    return namespace(x).maximum(size, abs(y))


def _larger_of_one_sign(x: np.ndarray, y: np.ndarray, out: np.ndarray | None) -> Block:
    unsigned = f"u{x.itemsize}"
    size = np.maximum(x.view(unsigned), y.view(unsigned), out=out).view(x.dtype)
    return np.abs(size, out=size)


def _flushed(
    pair: BlockPair, size: Block, ulps: Ulps, farthest: Real, operands: Aligned
) -> int | None:
    """Within half an ulp of the narrower side, only ties and tiny values can be rounded wrongly."""
    fmt, half = operands.narrow, ulps.key_of(0.5)
    are_bits = ulps.keys.dtype.kind == "u" and operands.working.kind == "f"
    if fmt is None or not are_bits or farthest > half:
        return None
    doubtful = ulps.keys == ulps.keys.dtype.type(half) if farthest == half else np.False_
    if size.min() < 2 * fmt.smallest_normal:
        doubtful = doubtful | ((size < 2 * fmt.smallest_normal) & (pair.a != pair.b))
    at = np.flatnonzero(doubtful)
    pair = pair.swapped() if float_format(operands.a.info.value_dtype) == fmt else pair
    source, result = pair.a[at], pair.b[at]
    if len(at) and not np.array_equal(round_to(fmt, source), result):
        return None
    return int(np.count_nonzero(result == 0))


def _without_specials(pair: BlockPair) -> tuple[BlockPair, Block]:
    """Return the pair with zeros where a side is not finite, and where those do not match."""
    xp, (a, b, unmatched) = namespace(pair.a), finite_parts(pair.a, pair.b)
    if pair.lone_mask is not None:  # its values are zeros already
        unmatched = unmatched | pair.lone_mask
    rests = pair.rests and pair.map(lambda x: xp.where(unmatched, xp.zeros_like(x), x)).rests
    return replace(pair, a=a, b=b, rests=rests), unmatched


def _mended(errors: Block, gap: Block, differing: Block, may_overflow: bool) -> Block:
    """Return the same object if no error has underflowed, nor may have overflowed."""
    xp = basic_namespace(gap)
    if may_overflow:  # the gap, or a complex magnitude
        errors = xp.where(errors <= 2, errors, xp.full_like(errors, 2))
    elif np.count_nonzero(errors >= LEAST_ERROR) == differing:
        return errors
    return xp.where(gap != 0, at_least(errors, LEAST_ERROR), errors)


def _ulps(pair: BlockPair, gap: Block, size: Block, operands: Aligned) -> Ulps:
    fmt = operands.narrow
    if fmt is None:
        return Ulps(gap)
    if operands.working.kind != "c" and not pair.rests:
        return ulps_between(pair.a, pair.b, size, fmt)
    xp = namespace(gap)
    xs, ys = parts(pair.a), parts(pair.b)
    if pair.rests:
        signed = [signed_ulps(x, y, fmt) for x, y in zip(xs, ys, strict=True)]
        signed[0] += pair.rests[0] / ulp(fmt, xs[0]) - pair.rests[1] / ulp(fmt, ys[0])
        return Ulps(reduce(xp.maximum, map(xp.abs, signed)))
    real, imaginary = (ulps_between(x, y, _larger(x, y), fmt) for x, y in zip(xs, ys, strict=True))
    return Ulps(xp.maximum(real.keys, imaginary.keys), real.key_of)


def _count_ulps(ulps: Ulps, on_host: bool) -> BlockSummary:
    keys = ulps.keys
    at = (keys.argmax() if ulps.farthest_at is None else ulps.farthest_at).reshape(1)
    edges = [ulps.key_of(edge) for edge in EDGES]
    if on_host:
        beyond: Block = count_beyond(keys, edges, keys[at[0]].item())
    else:
        beyond = namespace(keys).stack([(keys > edge).sum() for edge in edges])
    return {"beyond": beyond, "farthest_at": at, "farthest": keys[at]}


def _nominate_largest(
    pair: BlockPair, gap: Block, widest: Block, is_exact: bool, first: Block | None
) -> BlockSummary:
    """Rounded gaps can tie where exact ones do not, so ties go by what the rounding dropped."""
    if is_exact:
        return {"largest_at": [gap.argmax() if first is None else first], "largest": (widest, 0)}
    xp = namespace(gap)
    tied, places = gap == widest, None
    if isinstance(gap, np.ndarray):
        places = np.flatnonzero(tied)
        pair, gap, tied = pair.map(lambda x: x[places]), gap[places], tied[places]
    dropped = xp.zeros_like(gap) if len(parts(pair.a)) > 1 else _dropped(pair, gap)
    dropped = xp.where(tied, dropped, xp.full_like(gap, -math.inf))
    at = dropped.argmax().reshape(1)
    score = xp.concat([gap[at], dropped[at]])
    return {"largest_at": at if places is None else places[at], "largest": score}


def _dropped(pair: BlockPair, gap: Block) -> Block:
    """Return the exact gap less the rounded one; half of it, if it overflowed."""
    xp = namespace(gap)
    total, error = two_sum(pair.a, -pair.b)
    if pair.rests:
        rest = pair.rests[0] - pair.rests[1]
        error, total = (total - (total + rest)) + rest + error, total + rest
    return xp.where(xp.isfinite(error), error * xp.sign(total), xp.abs(pair.a / 2 - pair.b / 2))


def _worst_on_host(errors: np.ndarray, cells: np.ndarray, to_beat: Real) -> BlockSummary:
    """The worst cells hold that many errors, so nothing below the least of those can count."""
    if len(cells) >= thresholds.WORST:
        to_beat = max(to_beat, np.partition(cells, -thresholds.WORST)[-thresholds.WORST])
    places = (errors >= to_beat).nonzero()[0]
    if len(places) > _MOST_SORTED:  # they tie
        return _nominate_worst(errors, to_beat)
    places = places[np.argsort(-errors[places], kind="stable")[: thresholds.WORST]]
    return {"worst_at": places, "worst": errors[places]}


def _nominate_worst(errors: Block, to_beat: Real | None) -> BlockSummary:
    places: list[Block] = []
    scores = []
    for _ in range(min(thresholds.WORST, len(errors))):
        at = errors.argmax().reshape(1)
        if to_beat is not None and places and errors[at[0]] < to_beat:
            break
        places.append(at)
        scores.append(errors[at])
        errors[at] = -1
    xp = namespace(errors)
    return {"worst_at": xp.concat(places), "worst": xp.concat(scores)}


def _difference(summary: BlockSummary, repeats: int) -> Difference:
    starts, lengths = [cut.start for cut in summary["index"]], extent(summary["index"])

    def candidate(at: int | np.integer, *score: Real) -> Candidate:
        return Candidate(score, tuple(map(add, starts, unravel(int(at), lengths))))

    differing, unmatched = int(summary["differing"]), int(summary.get("unmatched", 0))
    largest: tuple[Candidate, ...] = ()
    farthest: tuple[Candidate, ...] = ()
    if differing:
        farthest = (candidate(summary["farthest_at"][0], summary["farthest"][0]),)
        largest = tuple(candidate(at, *summary["largest"]) for at in summary.get("largest_at", ()))
    worst: tuple[Candidate, ...] = ()
    if "worst" in summary:
        scored = zip(summary["worst_at"].tolist(), summary["worst"].tolist(), strict=True)
        worst = tuple(candidate(at, score) for at, score in scored if score > 0)
    flushed = summary.get("flushed")
    return Difference(
        mismatched=(differing + unmatched) * repeats,
        unmatched=unmatched * repeats,
        beyond=tuple(int(count) * repeats for count in summary["beyond"]),
        error=float(summary["error"]),
        peak=summary["peak"],
        largest=largest,
        farthest=farthest,
        worst=worst,
        flushed=flushed and flushed * repeats,
    )
