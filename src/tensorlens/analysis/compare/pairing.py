"""Pairing the arrays of two containers by what they hold, allowing for transposition.

Each array is known by a small sample, whose positions depend only on the lengths of its axes. So
the sample of a transposed array is the transposed sample.
"""

from __future__ import annotations

import itertools
import math
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorlens.analysis.compare import thresholds
from tensorlens.analysis.compare.equality import equality
from tensorlens.analysis.compare.findings import examine
from tensorlens.analysis.compare.operands import align
from tensorlens.analysis.compare.rearrangement import Move, orders
from tensorlens.arrays import Array, Block, adapt, namespace, whole
from tensorlens.arrays.blocks import Shape
from tensorlens.arrays.lazy import lazy_of
from tensorlens.core.dtypes import computable
from tensorlens.core.formats import float_format

# Values in an array's sample.
SAMPLED = 256
# Arrays with one sample that are each compared with an array in full, to find its partner.
FULL_CHECKS = 8


@dataclass(frozen=True)
class Partner:
    """The item of b that an item of a is compared with."""

    path: str
    code: str = "b"  # the numpy that lays it out as a's
    transposed: bool = False
    tied: bool = False  # other items would have done as well


class _Edge(NamedTuple):
    distance: float  # between the samples, relative to a's
    ours: int
    theirs: int
    order: Shape


def pair_by_values(a: dict[str, Array], b: dict[str, Array]) -> dict[str, tuple[Partner, Array]]:
    """Return, for those of a's paths that have one, the partner and its values in a's layout."""
    left, right = list(a.values()), list(b.values())
    with np.errstate(all="ignore"):
        edges = sorted(_edges(left, right))
        chosen = _Matching(left, right, _affinity(edges, list(a), list(b))).of(edges)
    found, paths = {}, list(b)
    for i, path in enumerate(a):
        if i in chosen:
            edge, tied = chosen[i]
            source, target = right[edge.theirs].info.shape, left[i].info.shape
            move = Move(_squeezed(source), edge.order)
            code = "b" if source == target and not move.transposes else _code(move, source, target)
            partner = Partner(paths[edge.theirs], code, move.transposes, tied)
            found[path] = partner, _turned(right[edge.theirs], edge.order, target)
    return found


def _code(move: Move, source: Shape, target: Shape) -> str:
    if not move.transposes:
        move = Move(source, tuple(range(len(source))))
    elif len(source) == len(target) and 1 in source:  # say it with the axes that the user knows
        long, short = ([i for i, n in enumerate(source) if (n == 1) == one] for one in (0, 1))
        moved, ones = (long[axis] for axis in move.order), iter(short)
        move = Move(source, tuple(next(ones if n == 1 else moved) for n in target))
    return "b" + move.code(source, target)[1:]


def _squeezed(shape: Shape) -> Shape:
    return tuple(length for length in shape if length != 1)


def _sample(array: Array) -> np.ndarray:
    shape = _squeezed(array.info.shape)
    count = max(int(SAMPLED ** (1 / max(len(shape), 1))), 2)
    index = tuple(slice(0, n, max(-(-n // count), 1)) for n in array.info.shape)
    values = array.read(index)
    if array.info.kind == "other":
        hashes = [zlib.crc32(ascii(item).encode()) for item in values.reshape(-1).tolist()]
        values = np.reshape(hashes, values.shape)
    values = computable(values).astype(complex if array.info.kind == "complex" else float)
    mask = array.mask(index)
    values = np.where(np.isfinite(values) & (True if mask is None else ~mask), values, 0)
    return values.reshape(
        [n for n, own in zip(values.shape, array.info.shape, strict=True) if own != 1]
    )


def _edges(left: list[Array], right: list[Array]) -> Iterator[_Edge]:
    """Yield the pairs whose samples are equal up to rounding, or far closer than by chance."""
    wanted: dict[Shape, list[int]] = defaultdict(list)
    for i, array in enumerate(left):
        wanted[_squeezed(array.info.shape)].append(i)
    offered: dict[Shape, list[tuple[int, Shape, np.ndarray]]] = defaultdict(list)
    for j, array in enumerate(right):
        shape, sample = _squeezed(array.info.shape), None
        for order in [tuple(range(len(shape))), *([] if array.info.sparse else orders(len(shape)))]:
            if (turned := tuple(shape[axis] for axis in order)) in wanted:
                sample = _sample(array) if sample is None else sample
                offered[turned].append((j, order, sample.transpose(order).reshape(-1)))
    for shape, offers in offered.items():
        samples = np.stack([sample for _, _, sample in offers])
        roundings = np.array([_rounding(right[j]) for j, _, _ in offers])
        for i in wanted[shape]:
            own = _sample(left[i]).reshape(-1)
            scale = np.abs(own).max(initial=0) or 1.0
            size = np.linalg.norm(own / scale)
            limits = np.maximum(roundings, _rounding(left[i])) * size
            if len(own) >= thresholds.PATTERN:
                spread = np.linalg.norm(own / scale - np.mean(own / scale))
                limits = np.maximum(limits, thresholds.RELATED * spread)
            distances = np.linalg.norm((samples - own) / scale, axis=1)
            for k in np.flatnonzero(distances <= limits):
                yield _Edge(float(distances[k] / (size or 1)), i, *offers[k][:2])


def _rounding(array: Array) -> float:
    fmt = float_format(array.info.value_dtype)
    return thresholds.ordinary(fmt.unit) if fmt else 0.0


def _affinity(edges: list[_Edge], a: list[str], b: list[str]) -> Callable[[_Edge], Shape]:
    """Rank tied pairs by the sure ones: a bias goes where the weight beside it went."""
    sure = _without_rivals(edges)
    parents = {(_parent(a[i]), _parent(b[j])) for i, j in sure.items()}
    shifts = list(
        itertools.accumulate(range(len(a)), lambda old, i: sure.get(i, i + old) - i, initial=0)
    )

    def rank(edge: _Edge) -> Shape:
        ours, theirs = a[edge.ours], b[edge.theirs]
        is_beside = (_parent(ours), _parent(theirs)) in parents
        away = abs(edge.theirs - edge.ours - shifts[edge.ours + 1])
        return not is_beside, ours != theirs, away, edge.ours, edge.theirs

    return rank


def _without_rivals(edges: list[_Edge]) -> dict[int, int]:
    found: dict[int, int] = {}
    seen_ours: set[int] = set()
    seen_theirs: set[int] = set()
    for _, level in itertools.groupby(edges, lambda edge: edge.distance):
        pairs = {(e.ours, e.theirs) for e in level}
        pairs = {(i, j) for i, j in pairs if i not in seen_ours and j not in seen_theirs}
        ours, theirs = Counter(i for i, _ in pairs), Counter(j for _, j in pairs)
        found |= {i: j for i, j in pairs if ours[i] == theirs[j] == 1}
        seen_ours |= ours.keys()
        seen_theirs |= theirs.keys()
    return found


def _parent(path: str) -> str:
    return path.replace("/", ".").rpartition(".")[0]


class _Matching:
    """The closest pairs go first. Where samples tie, all the values decide, and then the names."""

    def __init__(
        self, left: list[Array], right: list[Array], rank: Callable[[_Edge], Shape]
    ) -> None:
        self.left, self.right, self.rank = left, right, rank
        self.chosen: dict[int, tuple[_Edge, bool]] = {}
        self.taken: set[int] = set()
        self.checks: Counter[int] = Counter()

    def of(self, edges: list[_Edge]) -> dict[int, tuple[_Edge, bool]]:
        for _, equally_far in itertools.groupby(edges, lambda edge: edge.distance):
            level = sorted(filter(self._is_free, equally_far), key=self.rank)
            ways = Counter(edge.ours for edge in level), Counter(edge.theirs for edge in level)
            pairs = {(edge.ours, edge.theirs) for edge in level}
            rivals = Counter(i for i, _ in pairs), Counter(j for _, j in pairs)
            for accepts in (self._is_equal, self._is_ok, None):
                for edge in filter(self._is_free, level):
                    is_alone = ways[0][edge.ours] == ways[1][edge.theirs] == 1
                    if is_alone or accepts is None or accepts(edge):
                        tied = rivals[0][edge.ours] > 1 or rivals[1][edge.theirs] > 1
                        self.chosen[edge.ours] = edge, tied
                        self.taken.add(edge.theirs)
        return self.chosen

    def _is_free(self, edge: _Edge) -> bool:
        return edge.ours not in self.chosen and edge.theirs not in self.taken

    def _sides(self, edge: _Edge) -> tuple[Array, Array]:
        ours = self.left[edge.ours]
        return ours, _turned(self.right[edge.theirs], edge.order, ours.info.shape)

    def _is_equal(self, edge: _Edge) -> bool:
        a, b = self._sides(edge)
        if "other" in (a.info.kind, b.info.kind) or a.info.shape != b.info.shape:
            return False
        operands = align(a, b)
        return not operands.endless and equality(operands)[0] is not None

    def _is_ok(self, edge: _Edge) -> bool:
        self.checks[edge.ours] += 1
        return self.checks[edge.ours] <= FULL_CHECKS and examine(*self._sides(edge)).diagnosis.ok


def _turned(array: Array, order: Shape, shape: Shape) -> Array:
    """Return a view with the axes in another order; the array itself where there can be none."""
    own = array.info.shape
    if (own == shape and list(order) == sorted(order)) or array.info.sparse:
        return array
    turn = partial(_turn, _squeezed(own), order, shape)
    if lazy := lazy_of(array):
        if turned := lazy.transformed(turn):
            return turned
        if math.prod(own) > thresholds.SMALL:
            return array
    block, mask = array.block(whole(own)), array.mask(whole(own))
    return adapt(turn(block) if mask is None else np.ma.MaskedArray(turn(block), turn(mask)))


def _turn(squeezed: Shape, order: Shape, shape: Shape, x: Block) -> Block:
    x = x.reshape(squeezed)
    # numpy and what it dispatches to order axes by `transpose`; a device's library may not.
    is_numpy = hasattr(x, "__array_function__")
    return (np.transpose(x, order) if is_numpy else namespace(x).permute_dims(x, order)).reshape(
        shape
    )
