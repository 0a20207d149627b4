"""Cut the arrays of two runs of different shapes down to the positions that both have.

The first layer that sees a set of positions fixes which are which, from its input. Later layers are
read at those same positions, whatever they hold there.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import permutations
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from tensorlens.analysis.audit.history import merge
from tensorlens.analysis.audit.measuring import with_measured_error
from tensorlens.analysis.runs.gaps import in_layout_of
from tensorlens.analysis.runs.positions import Positions, Stretch, stretches, symbols_of
from tensorlens.analysis.runs.snapshots import Snapshot, permuted
from tensorlens.arrays import Block
from tensorlens.arrays.spaces import HOST_SPACE
from tensorlens.arrays.values import Twin, Value

Shape = tuple[int, ...]
Calls = tuple[Sequence[Snapshot], Sequence[Snapshot]]  # one array of a layer, in each of its calls

# Of the places that a stretch may have on the other side, those stay that fit nearly as well as the
# best, or to within the twins' roundoff.
_NEARLY_AS_WELL, _ROUNDOFF = 4.0, 2.0**-36


class Overlap(NamedTuple):
    """What one call of the leading side has in common with the other side."""

    calls: tuple[int, int]  # a's and b's; the first, if that side has it in several
    a: Snapshot
    b: Snapshot
    places: np.ndarray | None = None  # each row's index in a's array, with -1 for a whole axis
    surplus: tuple[int, int] = (0, 0)  # positions that only a has, and only b

    def in_a(self, index: Shape) -> Shape:
        """Turn an index of the rows into one of a's own array."""
        if self.places is None:
            return index
        features = list(index[1:])
        return tuple(features.pop() if x < 0 else int(x) for x in self.places[index[0], ::-1])[::-1]


class _Layout(NamedTuple):
    """How to see the arrays of a layer as lines, positions, perhaps keys, and then features."""

    shapes: tuple[list[Shape], list[Shape]]  # of one rank, with a spare axis in front
    axes: tuple[int, ...]

    def rows(self, side: int, call: int, snapshot: Snapshot) -> Snapshot:
        shape = self.shapes[side][call]
        order = (*self.axes, *(x for x in range(len(shape)) if x not in self.axes))
        return snapshot.moved(lambda x: permuted(snapshot.value, x.reshape(shape), order))

    def grids(self) -> list[Positions]:
        outer, line = self.axes[:2]
        return [Positions([(x[outer], x[line]) for x in side]) for side in self.shapes]


@dataclass
class _Frame:
    """One set of positions: the tokens of an encoder, say. The leading side comes first."""

    grids: tuple[Positions, Positions]
    stretches: list[Stretch]

    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        spans = [(x.start, x.partners[0], x.length) for x in sorted(self.stretches, key=_start)]
        i, j = (np.concatenate([x[k] + np.arange(x[2]) for x in spans]) for k in (0, 1))
        return i, j


def _start(stretch: Stretch) -> int:
    return stretch.start


class Alignment:
    def __init__(self) -> None:
        self._frames: list[_Frame] = []
        self.leader = 0  # the side with the fewer positions, whose calls set the time

    @property
    def is_in_use(self) -> bool:
        return bool(self._frames)

    def overlaps(self, calls: Calls) -> list[Overlap] | None:
        """Pair what the two sides have in common. None if that is not known."""
        ordered = self._ordered(calls)
        for frame in self._frames:
            if layout := _fit(frame, ordered):
                _narrow(frame, layout, ordered)
                return list(self._cut(frame, layout, ordered))
        ours, theirs = calls
        if [x.size for x in ours] == [x.size for x in theirs]:
            pairs = enumerate(zip(ours, theirs, strict=True))
            return [Overlap((k, k), x, in_layout_of(x, y)) for k, (x, y) in pairs]
        if ours[0].shape == theirs[0].shape and all(map(_never_changes, calls)):
            return [Overlap((0, 0), ours[0], theirs[0])]  # as a table of positions for any batch
        return None

    def learn(self, calls: Calls) -> None:
        """Line the runs up by what a layer is given, unless it needs no more lining up."""
        is_known = any(_fit(frame, self._ordered(calls)) for frame in self._frames)
        is_direct = [x.size for x in calls[0]] == [x.size for x in calls[1]]
        if is_known or (is_direct and not _are_moved_tokens(*calls)):
            return
        sizes = [(sum(x.size for x in side), -len(side)) for side in calls]
        if not self._frames:
            self.leader = int(sizes[1] < sizes[0])
        ordered = self._ordered(calls)
        frames = [x for layout in _layouts(ordered) if (x := _frame(layout, ordered)).stretches]
        if frames:
            self._frames.append(max(frames, key=lambda x: max(y.length for y in x.stretches)))

    def _ordered(self, pair: Calls) -> Calls:
        return pair[self.leader], pair[1 - self.leader]

    def _cut(self, frame: _Frame, layout: _Layout, calls: Calls) -> Iterator[Overlap]:
        pairs = frame.pairs()
        surplus = [
            len(grid) - len(set(x.tolist())) for grid, x in zip(frame.grids, pairs, strict=True)
        ]
        places = _with_keys(frame, layout) if len(layout.axes) == 3 else _places(frame, *pairs)
        a, b = self.leader, 1 - self.leader  # where each side stands here
        for call in np.unique(places[0][0]):
            chosen = np.flatnonzero(places[0][0] == call)
            chosen = chosen[np.argsort(places[1][0, chosen], kind="stable")]
            at = [x[:, chosen] for x in places]
            cut = [_gather(layout, side, calls[side], at[side]) for side in (0, 1)]
            firsts = int(at[a][0, 0]), int(at[b][0, 0])
            where = _indices(layout, a, calls[a], at[a])
            yield Overlap(firsts, cut[a], cut[b], where, (surplus[a], surplus[b]))


def _never_changes(calls: Sequence[Snapshot]) -> bool:
    first = calls[0]
    return all(x.shape == first.shape and bool((x.twin.hi == first.twin.hi).all()) for x in calls)


def _are_moved_tokens(ours: Sequence[Snapshot], theirs: Sequence[Snapshot]) -> bool:
    """Whether both have the same tokens in other places, as with left and right padding."""
    if ours[0].value.is_float or theirs[0].value.is_float or ours[0].shape != theirs[0].shape:
        return False
    x, y = (side[0].on_host().value.real for side in (ours, theirs))
    return not np.array_equal(x, y) and np.array_equal(np.sort(x, None), np.sort(y, None))


def _of_one_rank(shapes: Sequence[Sequence[Shape]]) -> tuple[list[Shape], list[Shape]]:
    rank = 1 + max(len(x) for side in shapes for x in side)
    ours, theirs = ([(1,) * (rank - len(x)) + x for x in side] for side in shapes)
    return ours, theirs


def _varying(shapes: tuple[list[Shape], list[Shape]]) -> set[int]:
    lengths = zip(*shapes[0], *shapes[1], strict=True)
    return {axis for axis, each in enumerate(lengths) if len(set(each)) > 1}


def _layouts(calls: Calls) -> list[_Layout]:
    """Positions lie along the axes whose lengths vary, and along the first, which is a batch's."""
    shapes = _of_one_rank([[x.shape for x in side] for side in calls])
    rank, varying = len(shapes[0][0]), _varying(shapes)
    if not varying and not calls[0][0].value.is_float:
        varying = {rank - 1}
    others = varying - {1}
    if len(others) > 1 or rank < 2:
        return []
    if not others:
        return [_Layout(shapes, (0, 1))]
    (axis,) = others
    is_batch_last = 1 in varying and calls[0][0].shape[0] > 1
    return [_Layout(shapes, (1, axis)), *[_Layout(shapes, (axis, 1))] * is_batch_last]


def _frame(layout: _Layout, calls: Calls) -> _Frame:
    ours, theirs = layout.grids()
    figures = [
        _figures(layout, side, calls[side], grid) for side, grid in enumerate((ours, theirs))
    ]
    values, scales = np.concatenate(figures, axis=1)
    are_tokens = not calls[0][0].value.is_float and len(layout.shapes[0][0]) == 2 + (
        0 not in layout.axes
    )
    return _Frame((ours, theirs), stretches((ours, theirs), symbols_of(values, scales), are_tokens))


def _figures(layout: _Layout, side: int, calls: Sequence[Snapshot], grid: Positions) -> np.ndarray:
    """Return a random projection of each position's twin, and the size of its terms."""
    values, scales = [], []
    for call, snapshot in enumerate(calls):
        rows = layout.rows(side, call, snapshot)
        twin = rows.twin.hi if rows.value.is_float else rows.value.widened()
        x = np.nan_to_num(
            HOST_SPACE.take(twin).real.astype(float), nan=0.3, posinf=0.7, neginf=-0.7
        )
        x = np.broadcast_to(x, (*grid.shapes[call], *x.shape[2:])).reshape(*grid.shapes[call], -1)
        weights = np.random.default_rng(0).uniform(0.5, 1, x.shape[-1]) / x.shape[-1]
        values.append(x @ weights)
        scales.append(abs(x) @ weights)
    return np.array([grid.in_order(values), grid.in_order(scales)])


def _fit(frame: _Frame, calls: Calls) -> _Layout | None:
    """Find the axes of a layer's arrays that have this frame's lengths, in every call."""
    wanted = [x for grid in frame.grids for x in grid.shapes]
    if [len(side) for side in calls] != [len(grid.shapes) for grid in frame.grids]:
        return None
    given = [[x.shape for x in side] for side in calls]
    ways = [given]
    if all(x[:1] == (math.prod(y),) for x, y in zip(given[0] + given[1], wanted, strict=True)):
        sides = zip(given, frame.grids, strict=True)  # batch and time share one axis
        ways += [[[y + x[1:] for x, y in zip(xs, g.shapes, strict=True)] for xs, g in sides]]
    fits = []
    for shapes in map(_of_one_rank, ways):
        every, varying = shapes[0] + shapes[1], _varying(shapes)
        for outer, line in permutations(range(len(every[0])), 2):
            pairs = [((x[outer], x[line]), y) for x, y in zip(every, wanted, strict=True)]
            keys = tuple(varying - {outer, line})
            if (
                line
                and all(x in (y, (1, y[1])) for x, y in pairs)
                and _are_keys(shapes, line, keys)
            ):
                broadcasts = sum(x != y for x, y in pairs)
                fits.append((broadcasts, len(keys), _Layout(shapes, (outer, line, *keys))))
    return min(fits, key=lambda fit: fit[:2])[2] if fits else None


def _are_keys(shapes: tuple[list[Shape], list[Shape]], line: int, axes: tuple[int, ...]) -> bool:
    """Whether at most one more axis varies, and has the positions so far, as self-attention's."""
    if len(axes) != 1:
        return not axes
    key = axes[0]
    opens = all(side[0][key] == side[0][line] for side in shapes)
    return opens and all(x[key] >= x[line] for side in shapes for x in side)


def _narrow(frame: _Frame, layout: _Layout, calls: Calls) -> None:
    """Two lines with the same tokens part once they have seen different contexts."""
    open_ = [x for x in frame.stretches if len(x.partners) > 1]
    if not open_ or len(layout.axes) == 3:
        return
    ours, theirs = (_figures(layout, k, calls[k], frame.grids[k]) for k in (0, 1))
    for each in open_:
        values, scales = ours[:, each.start : each.start + each.length]
        gaps = [abs(theirs[0, j : j + each.length] - values).max() for j in each.partners]
        bar = _NEARLY_AS_WELL * min(gaps) + _ROUNDOFF * scales.max()
        each.partners = [j for j, gap in zip(each.partners, gaps, strict=True) if gap <= bar]


def _places(frame: _Frame, i: np.ndarray, j: np.ndarray) -> list[np.ndarray]:
    """Return for each side the call, the line and the place in it of every position."""
    sides = zip(frame.grids, (i, j), strict=True)
    return [np.array([grid.call[at], grid.outer[at], grid.at[at]]) for grid, at in sides]


def _with_keys(frame: _Frame, layout: _Layout) -> list[np.ndarray]:
    """As `_places`, for each pair of positions of a stretch. The keys end where the line does."""
    found: list[list[np.ndarray]] = [[], []]
    _, line, key = layout.axes
    for each in frame.stretches:
        query, other = np.indices((each.length, each.length)).reshape(2, -1)
        is_held = np.ones(len(query), bool)
        sides = []
        for places, shapes in zip(
            _places(frame, each.start + query, each.partners[0] + query), layout.shapes, strict=True
        ):
            lengths = np.array(shapes)[places[0]]
            keys = places[2] + lengths[:, key] - lengths[:, line] + other - query
            is_held &= (keys >= 0) & (keys < lengths[:, key])
            sides.append(np.vstack([places, keys]))
        for side, places in zip(found, sides, strict=True):
            side.append(places[:, is_held])
    return [np.hstack(side) for side in found]


def _gather(layout: _Layout, side: int, calls: Sequence[Snapshot], places: np.ndarray) -> Snapshot:
    """Join the rows at these places. Rows of one call are next to each other."""
    parts = []
    for part in np.split(places, np.flatnonzero(np.diff(places[0])) + 1, axis=1):
        rows = layout.rows(side, part[0, 0], calls[part[0, 0]])
        index = tuple(
            (at % length).tolist() for at, length in zip(part[1:], rows.shape, strict=False)
        )
        parts.append(rows.moved(itemgetter(index)))
    first = parts[0].value

    def joined(arrays: list[Block]) -> Block:
        return arrays[0] if len(arrays) == 1 else first.space.xp.concatenate(arrays)

    twins = [x.twin for x in parts]
    lows = [x.lo if x.lo is not None else first.space.xp.zeros_like(x.hi) for x in twins]
    has_lows = any(x.lo is not None for x in twins)
    twin = Twin(joined([x.hi for x in twins]), joined(lows) if has_lows else None)
    value = Value(None, first.dtype, first.space, joined([x.value.real for x in parts]), twin=twin)
    history = reduce(merge, (x.history for x in parts))
    return Snapshot(value, with_measured_error(value, history)[0])


def _indices(
    layout: _Layout, side: int, calls: Sequence[Snapshot], places: np.ndarray
) -> np.ndarray:
    shape, own = layout.shapes[side][places[0, 0]], calls[places[0, 0]].shape
    found = np.full((places.shape[1], len(shape)), -1)
    found[:, layout.axes] = (
        places[1:] % np.array(layout.shapes[side])[places[0]].T[list(layout.axes)]
    ).T
    if shape[len(shape) - len(own) :] != own:  # batch and time share one axis
        found[:, 2] += found[:, 1] * shape[2]
    return found[:, len(shape) - len(own) :]
