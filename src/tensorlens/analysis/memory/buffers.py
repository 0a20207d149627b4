"""Many arrays at once: the buffers that they hold, and the groups that share bytes."""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tensorlens.analysis.memory.layout import stretches, touched_bytes
from tensorlens.analysis.memory.overlap import Sharing, overlap
from tensorlens.arrays import Region

# A buffer is worth pointing out if its arrays leave this share of it unused, and this many bytes.
WASTED_SHARE = 0.75
WASTED_BYTES = 1024
Named = tuple[str, Region]

_Pair = tuple[Named, Named]
_ANY_LANE = -1


@dataclass(frozen=True)
class HeldBuffer:
    space: str
    address: int
    size: int
    members: tuple[Named, ...]

    @property
    def device(self) -> str:
        return self.space.partition(" ")[0]

    @property
    def mapped(self) -> bool:
        return any(region.mapped for _, region in self.members)

    @property
    def names(self) -> list[str]:
        return list(dict(self.members))

    @cached_property
    def needed(self) -> int | None:
        """If copies of its arrays would free most of it, the bytes that they would take."""
        if self.size < WASTED_BYTES or self.mapped:
            return None
        needed = 0
        for region in {region for _, region in self.members}:
            touched = touched_bytes(region)
            needed += self.size if touched is None else touched
            if self.size - needed < max(WASTED_BYTES, WASTED_SHARE * self.size):
                return None
        return needed


def buffers_of(regions: Mapping[str, Iterable[Region]]) -> list[HeldBuffer]:
    """Join allocations that overlap: two torch storages can lie over one numpy buffer."""
    named = [(name, r) for name, held in regions.items() for r in held if r.buffer_size]
    rank = {name: i for i, name in enumerate(regions)}
    named.sort(key=lambda item: (item[1].space, item[1].buffer_address))
    clusters: list[tuple[int, list[Named]]] = []
    for name, region in named:
        end = region.buffer_address + region.buffer_size
        stop, members = clusters[-1] if clusters else (0, [])
        if members and members[0][1].space == region.space and region.buffer_address < stop:
            members.append((name, region))
            clusters[-1] = max(stop, end), members
        else:
            clusters.append((end, [(name, region)]))
    buffers = []
    for stop, members in clusters:
        first = members[0][1]
        if len(members) > 1:
            members.sort(key=lambda item: rank[item[0]])
        size = stop - first.buffer_address
        buffers.append(HeldBuffer(first.space, first.buffer_address, size, tuple(members)))
    return sorted(buffers, key=lambda buffer: rank[buffer.members[0][0]])


@dataclass(frozen=True)
class Connections:
    groups: list[list[str]]  # of two or more names, connected by shared bytes
    undecided: list[tuple[str, str]]  # pairs in different groups that may share
    unsettled: list[str]  # in the buffers that were not finished by the deadline


def connections(
    names: Iterable[str], buffers: Iterable[HeldBuffer], deadline: float = math.inf
) -> Connections:
    """Find the groups that share bytes.

    Past the `time.monotonic` of `deadline`, a buffer gets only as many tests as it has arrays.
    """
    group = {name: [name] for name in names}
    maybe: list[tuple[str, str]] = []
    unsettled = []
    for buffer in buffers:
        if len(buffer.members) == 1:
            continue
        pairs = _candidates(buffer.members, group)
        for tested, ((name, region), (other, theirs)) in enumerate(pairs):
            if tested >= len(buffer.members) and time.monotonic() > deadline:
                unsettled += buffer.names
                break
            answer = overlap(region, theirs)
            if answer is Sharing.YES:
                _join(group, name, other)
            elif answer is Sharing.MAYBE:
                maybe.append((other, name))
    ordered: dict[int, list[str]] = {}
    for name, members in group.items():
        if len(members) > 1:
            ordered.setdefault(id(members), []).append(name)
    undecided = [(a, b) for a, b in dict.fromkeys(maybe) if group[a] is not group[b]]
    return Connections(list(ordered.values()), undecided, unsettled)


def _join(group: dict[str, list[str]], a: str, b: str) -> None:
    smaller, larger = sorted((group[a], group[b]), key=len)
    larger.extend(smaller)
    group.update(dict.fromkeys(smaller, larger))


def _candidates(members: Sequence[Named], group: Mapping[str, object]) -> Iterator[_Pair]:
    """Yield pairs from different groups that may overlap. The caller joins groups meanwhile.

    A pair is left out only if it cannot overlap, or if another pair would join the same groups.
    """
    if len(members) == 2:  # the usual case, an array and one view of it
        if group[members[0][0]] is not group[members[1][0]]:
            yield members[1], members[0]
        return
    members = [member for member in members if member[1].span[0] < member[1].span[1]]
    members.sort(key=lambda member: (member[1].span[0], -member[1].span[1]))
    patterns = [stretches(region) for _, region in members]
    # The earlier regions that reach this far, by lane: their end, whether solid, and themselves.
    reaching: dict[int, list[tuple[int, bool, Named]]] = {}
    for member, (period, _), lane in zip(members, patterns, _lanes(members, patterns), strict=True):
        name, (low, high), solid = member[0], member[1].span, not period
        covered = False
        for met in list(reaching) if lane == _ANY_LANE else (_ANY_LANE, lane):
            kept = []
            for earlier in reaching.pop(met, ()):
                end, is_solid, other = earlier
                if end <= low:
                    continue
                if group[other[0]] is not group[name]:
                    yield member, other
                # Of two in a group, a solid one that reaches as far will meet all the other would.
                if group[other[0]] is group[name]:
                    if is_solid and end >= high:
                        covered = True
                    elif solid and high >= end and not covered:
                        continue
                kept.append(earlier)
            if kept:
                reaching[met] = kept
        if not covered:
            reaching.setdefault(lane, []).append((high, solid, member))


def _lanes(members: Sequence[Named], patterns: Sequence[tuple[int, int]]) -> list[int]:
    """Number the regions so that two with different numbers share nothing, as columns do not."""
    lanes = [_ANY_LANE] * len(members)
    periods = Counter(period for period, _ in patterns if period)
    if not periods:
        return lanes
    common = periods.most_common(1)[0][0]
    # Counted from the first strided region, so that no block of columns straddles the period.
    origin = next(m[1].span[0] for m, (p, _) in zip(members, patterns, strict=True) if p == common)
    places = sorted(
        ((region.span[0] - origin) % common, length, at)
        for at, ((_, region), (period, length)) in enumerate(zip(members, patterns, strict=True))
        if period and period % common == 0
    )
    lane, end = _ANY_LANE, 0
    for start, length, at in places:
        if start + length <= common:
            lane += start >= end
            lanes[at], end = lane, max(end, start + length)
    return lanes
