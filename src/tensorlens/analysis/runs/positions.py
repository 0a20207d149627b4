"""Find, by their values, which positions of one run are which of the other's.

A position is a token of a prompt or a sample of a batch. Each call of a layer holds some lines of
them. A line goes on in the next call, as a cached prompt does, or a batch in its next micro-batch.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

# Of pairs of equal positions. Beyond it they are mostly alike, and tell nothing of the order.
_MOST_PAIRS = 1 << 22
# Rows whose twins agree to this share are one symbol.
_SAME_ROW = 2.0**-36


class Positions:
    """One side's positions, numbered so that each line is followed by its continuation."""

    def __init__(self, shapes: Sequence[tuple[int, int]]) -> None:
        self.shapes = list(shapes)  # of each call: how many lines, and their length
        lines = [
            (call, outer, shapes[call][1], call == calls[0])
            for count, group in groupby(range(len(shapes)), lambda call: shapes[call][0])
            for calls in [list(group)]
            for outer in range(count)
            for call in calls
        ]
        calls, outers, lengths, opens = map(np.array, zip(*lines, strict=True))
        self.call, self.outer = np.repeat(calls, lengths), np.repeat(outers, lengths)
        self.stop = np.repeat(lengths.cumsum(), lengths)  # of each position's line
        self.start = self.stop - np.repeat(lengths, lengths)
        self.at = np.arange(len(self.call)) - self.start
        self.goes_on = (self.at > 0) | ~np.repeat(opens, lengths)  # from the position before

    def __len__(self) -> int:
        return len(self.call)

    def in_order(self, figures: Sequence[np.ndarray]) -> np.ndarray:
        """Join one array of figures for each call."""
        starts = np.cumsum([0, *(lines * length for lines, length in self.shapes)])
        flat = starts[self.call] + self.outer * (self.stop - self.start) + self.at
        joined: np.ndarray = np.concatenate([each.reshape(-1) for each in figures])[flat]
        return joined


@dataclass
class Stretch:
    """Successive positions of the leading side, and where the other side may have them."""

    start: int
    length: int
    partners: list[int]  # the start of each; later layers tell them apart
    rank: tuple[int, int]


class _Text(NamedTuple):
    grid: Positions
    symbols: np.ndarray

    def is_padding(self, start: int, stop: int) -> bool:
        """Whether the rest of the first and the last line is at most one symbol, repeated."""
        rest = np.r_[self.grid.start[start] : start, stop : self.grid.stop[stop - 1]]
        return len(set(self.symbols[rest].tolist())) <= 1

    def strays(self, start: int, stop: int) -> tuple[int, int]:
        """Count the positions at each end that have run into another line by chance."""
        first_stop, last_start = int(self.grid.stop[start]), int(self.grid.start[stop - 1])
        if first_stop >= stop:
            return 0, 0
        before = 0 if self.is_padding(start, first_stop) else first_stop - start
        return before, 0 if self.is_padding(last_start, stop) else stop - last_start

    def repeats(self, at: int) -> tuple[int, int]:
        """Count how often a symbol follows itself in its line, backwards and forwards."""
        line = self.symbols[self.grid.start[at] : self.grid.stop[at]]
        others = np.flatnonzero(line != self.symbols[at]) - self.grid.at[at]
        back = -others[others < 0].max(initial=-self.grid.at[at] - 1) - 1
        return int(back), int(others[others > 0].min(initial=self.grid.stop[at] - at) - 1)


def symbols_of(figures: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Number the distinct values, given the size of the terms that each was summed from."""
    order = np.argsort(figures)
    is_new = np.diff(figures[order]) > _SAME_ROW * scales[order][1:]
    symbols = np.empty(len(order), int)
    symbols[order] = np.r_[0, is_new.cumsum()]
    return symbols


def stretches(
    grids: tuple[Positions, Positions], symbols: np.ndarray, are_tokens: bool
) -> list[Stretch]:
    """Cover the first grid with the longest stretches of it that the second has too.

    Two prompts share some tokens by chance, so a stretch of tokens has to fill a line.
    """
    ours, theirs = map(_Text, grids, np.split(symbols, [len(grids[0])]))
    found: dict[tuple[int, int], Stretch] = {}
    taken = np.zeros(len(ours.grid), int)  # by a stretch of this length
    is_unique = np.bincount(symbols)[ours.symbols] == 2
    for i, j, raw_length in _diagonals(ours, theirs):
        if taken[i : i + raw_length].min() > raw_length:
            continue
        ends = zip(ours.strays(i, i + raw_length), theirs.strays(j, j + raw_length), strict=True)
        before, after = map(max, ends)
        i, j, length = i + before, j + before, raw_length - before - after
        if length <= 0:
            continue
        filled = _fills(ours, i, length) + _fills(theirs, j, length)
        if not filled and (are_tokens or not is_unique[i : i + length].all()):
            continue
        start, stop = _without_padding(ours, theirs, i, j, length)
        rank = raw_length, filled
        known = found.get((start, stop))
        if known and rank >= known.rank:
            known.partners = [*(known.partners if rank == known.rank else ()), j + start - i]
            known.rank = rank
        elif not taken[start:stop].any():
            found[start, stop] = Stretch(start, stop - start, [j + start - i], rank)
            taken[i : i + length] = np.maximum(taken[i : i + length], raw_length)
    return list(found.values())


def _fills(text: _Text, start: int, length: int) -> bool:
    """One decoded token proves nothing. Nor does a stretch of the padding itself."""
    grid, stop = text.grid, start + length
    is_whole = grid.start[start] == start and grid.stop[stop - 1] == stop
    if is_whole:
        return bool(length > 1 or not grid.goes_on[start])
    ends = text.symbols[[grid.start[start], grid.stop[stop - 1] - 1]]
    is_only_padding = text.repeats(start)[1] >= length - 1 and sum(text.repeats(start)) >= length
    return text.is_padding(start, stop) and not (is_only_padding and text.symbols[start] in ends)


def _without_padding(ours: _Text, theirs: _Text, i: int, j: int, length: int) -> tuple[int, int]:
    """Leave out a symbol at either end that one side repeats more often than the other."""
    last = length - 1
    first_repeats, last_repeats = ours.repeats(i), ours.repeats(i + last)
    before = first_repeats[1] + 1 if first_repeats[0] != theirs.repeats(j)[0] else 0
    after = last_repeats[0] + 1 if last_repeats[1] != theirs.repeats(j + last)[1] else 0
    return (i + before, i + length - after) if before + after < length else (i, i + length)


def _diagonals(ours: _Text, theirs: _Text) -> list[tuple[int, int, int]]:
    """Return each common run of symbols, longest first: both its starts, and its length."""
    order = np.argsort(theirs.symbols, kind="stable")
    low, high = (np.searchsorted(theirs.symbols[order], ours.symbols, x) for x in ("left", "right"))
    counts = high - low
    if not 0 < counts.sum() <= _MOST_PAIRS:
        return []
    i = np.repeat(np.arange(len(counts)), counts)
    j = order[np.arange(len(i)) + np.repeat(low - counts.cumsum() + counts, counts)]
    along = np.lexsort((i, j - i))
    i, j = i[along], j[along]
    is_next = np.r_[False, (np.diff(i) == 1) & (np.diff(j) == 1)]
    starts = np.flatnonzero(~(is_next & ours.grid.goes_on[i] & theirs.grid.goes_on[j]))
    lengths = np.diff(starts, append=len(i))
    runs = np.c_[i[starts], j[starts], lengths][np.argsort(-lengths, kind="stable")]
    return list(map(tuple, runs.tolist()))
