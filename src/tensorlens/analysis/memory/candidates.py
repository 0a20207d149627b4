"""Which pairs of a buffer's regions are worth a test for overlap: of many, usually few."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from tensorlens.analysis.memory.layout import stretches
from tensorlens.arrays import Region

Named = tuple[str, Region]

_ANY_LANE = -1


def candidates(
    members: Sequence[Named], group: Mapping[str, object]
) -> Iterator[tuple[Named, Named]]:
    """Yield pairs from different groups that may overlap. The caller joins groups meanwhile.

    A pair is left out only if it cannot overlap, or if another pair would join the same groups.
    """
    if len(members) == 2:  # the usual case, an array and one view of it
        if group[members[0][0]] is not group[members[1][0]]:
            yield members[1], members[0]
        return
    members = sorted((m for m in members if m[1].span[0] < m[1].span[1]), key=_start_then_longest)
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


def _start_then_longest(member: Named) -> tuple[int, int]:
    low, high = member[1].span
    return low, -high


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
