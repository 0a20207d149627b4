"""Fold a tree of additions into sequences and pairwise sums, which a reader can take in.

Nothing is lost: the tree can be made again from its folds.
"""

from __future__ import annotations

from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple

from tensorlens.analysis.summation.orders import Order

_ALIKE = 1.5  # parts whose sizes are within this factor belong side by side
_APART = 4  # and by this factor, at different levels


class Joining(StrEnum):
    TERM = "term"
    SEQUENCE = "in sequence"
    PAIRWISE = "pairwise"  # neighbours, then neighbouring pairs, and so on
    AT_ONCE = "at once"


class Fold(NamedTuple):
    how: Joining
    size: int
    first: int  # the lowest and the highest of its terms
    last: int
    parts: tuple[Fold, ...] = ()

    @property
    def is_flat(self) -> bool:
        return self.size == len(self.parts)

    @property
    def is_interleaved(self) -> bool:
        spans = sorted((x.first, x.last) for x in self.parts)
        return any(b[0] < a[1] for a, b in pairwise(spans))


def folded(order: Order, has_bias: bool = False) -> Fold:
    count = order.terms
    children = [*[()] * count, *order.additions]
    sizes, firsts, lasts = [1] * count, list(range(count)), list(range(count))
    if has_bias:
        lasts[-1] = 0  # it lies nowhere among the others
    intakes = [0] * count  # the most that a running sum has taken in at once
    for parts in order.additions:
        running, added, *_ = sorted(parts, key=lambda x: -sizes[x])
        intakes.append(max(intakes[running], sizes[added]))
        sizes.append(sum(sizes[x] for x in parts))
        firsts.append(min(firsts[x] for x in parts))
        lasts.append(max(lasts[x] for x in parts))

    def halving(node: int) -> bool | None:
        """Return whether its halves interleave, or None if it is not made of two halves."""
        if len(children[node]) != 2:
            return None
        a, b = children[node]
        is_even = max(sizes[a], sizes[b]) < _ALIKE * min(sizes[a], sizes[b])
        return firsts[b] < lasts[a] if is_even else None

    def chain(node: int) -> list[int]:
        """Follow the running sum down, for as long as what it takes in is of one kind."""
        taken: list[int] = []
        largest = 0
        while len(children[node]) == 2 and min(sizes[node] / _ALIKE, 2 * intakes[node]) >= largest:
            running, added = sorted(children[node], key=lambda x: -sizes[x])
            if largest and (sizes[added] > _APART * largest or largest == 1 < sizes[added]):
                break
            taken.append(added)
            node, largest = running, max(largest, sizes[added])
        return [node, *reversed(taken)]

    def fold(node: int) -> Fold:
        parts = list(children[node])
        how = Joining.AT_ONCE if parts else Joining.TERM
        if (kind := halving(node)) is not None:
            while all(halving(x) is kind for x in parts):
                parts = [half for x in parts for half in children[x]]
            how = Joining.PAIRWISE if len(parts) > 2 else Joining.SEQUENCE
        elif len(parts) == 2:
            how, parts = Joining.SEQUENCE, chain(node)
        return Fold(how, sizes[node], firsts[node], lasts[node], tuple(map(fold, parts)))

    return fold(len(children) - 1)
