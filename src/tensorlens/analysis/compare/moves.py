"""The ways in which code commonly moves an array's elements, each with the numpy that does it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tensorlens.arrays import Block

Ints = tuple[int, ...]

# Beyond this rank there are too many orders of axes to try them all, so only swaps are tried.
FULL_RANK = 5
# An axis is split by factors up to this, and by their cofactors: heads, channels, pairs.
LARGEST_FACTOR = 32


@dataclass(frozen=True)
class Move:
    """Reshape to `split`, flip, roll, transpose, and reshape to the other side's shape."""

    split: Ints
    order: Ints
    flips: Ints = ()
    rolls: tuple[tuple[int, int], ...] = ()  # axis and shift

    @property
    def result(self) -> Ints:
        return tuple(self.split[axis] for axis in self.order)

    @property
    def transposes(self) -> bool:
        return list(self.order) != sorted(self.order)

    def sources(self, places: np.ndarray) -> np.ndarray:
        """Return the row-major position in the source of each row-major position in the result."""
        found = np.zeros_like(places)
        shifts = dict(self.rolls)
        for axis in reversed(self.order):
            length = self.split[axis]
            places, along = np.divmod(places, length)
            if axis in shifts:
                along = (along - shifts[axis]) % length
            if axis in self.flips:
                along = length - 1 - along
            found += along * math.prod(self.split[axis + 1 :])
        return found

    def is_view(self, source: Ints, target: Ints) -> bool:
        """Whether numpy does it without a copy, whatever the strides."""
        return (self.split, self.result) == (source, target) and not self.rolls

    def applied(self, target: Ints, x: Block) -> Block:
        """Do it to a numpy array, or to a lazy array that numpy's functions work on."""
        x = np.flip(_reshaped(x, self.split), self.flips)
        for axis, shift in self.rolls:
            x = np.roll(x, shift, axis)
        return _reshaped(x.transpose(self.order), target)

    def undone(self, source: Ints, x: Block) -> Block:
        x = _reshaped(x, self.result).transpose(tuple(np.argsort(self.order).tolist()))
        for axis, shift in self.rolls:
            x = np.roll(x, -shift, axis)
        return _reshaped(np.flip(x, self.flips), source)

    def code(self, source: Ints, target: Ints) -> str:
        """Return the numpy expression that makes b from a."""
        text = "a" if self.split == source else f"a.reshape({_listed(self.split) or '()'})"
        if self.flips:
            text = f"np.flip({text}, {_one_or_tuple(self.flips)})"
        if self.rolls:
            axes, shifts = zip(*self.rolls, strict=True)
            text = f"np.roll({text}, {_one_or_tuple(shifts)}, {_one_or_tuple(axes)})"
        if self.transposes:
            text += ".T" if len(self.order) == 2 else f".transpose({_listed(self.order)})"
        return text if self.result == target else f"{text}.reshape({_listed(target) or '()'})"

    def name(self, source: Ints, target: Ints) -> str:
        done = {
            "flipped": self.flips,
            "rolled": self.rolls,
            "reshaped": self.split != source,
            "transposed": self.transposes,
        }
        words = [word for word, happens in done.items() if happens]
        if self.result != target and "reshaped" not in words:
            words.append("reshaped")
        return " and ".join(words)


def _reshaped(x: Block, shape: Ints) -> Block:
    # By way of one axis, since dask can only merge and split them.
    return x if x.shape == shape else x.reshape(-1).reshape(shape)


def _listed(numbers: Ints) -> str:
    return ", ".join(map(str, numbers))


def _one_or_tuple(numbers: Ints) -> str:
    return str(numbers[0] if len(numbers) == 1 else numbers)


def moves(source: Ints, target: Ints) -> list[Move]:
    """List the moves from one shape to another of its size, the simplest first."""
    return list(dict.fromkeys(_moves(source, target)))


def _moves(source: Ints, target: Ints) -> Iterator[Move]:
    axes = tuple(range(len(source)))
    long_axes = [axis for axis in axes if source[axis] > 1]
    if source != target:
        yield Move(source, axes)
    transpositions = [Move(source, order) for order in _orders(len(source))]
    yield from (move for move in transpositions if move.result == target)
    if source == target:
        for count in range(1, min(len(long_axes), FULL_RANK - 2) + 1):
            for chosen in itertools.combinations(long_axes[-FULL_RANK:], count):
                yield Move(source, axes, flips=chosen)
        yield Move(source, axes, flips=tuple(long_axes))
        for axis in long_axes:
            for shift in (1, -1, source[axis] // 2, -(source[axis] // 2)):
                yield Move(source, axes, rolls=((axis, shift),))
        yield Move(source, axes, rolls=tuple((axis, source[axis] // 2) for axis in long_axes))
    if len(source) == 2 and source[::-1] == target:
        yield from (Move(source, (1, 0), flips) for flips in ((0,), (1,), (0, 1)))
    yield from transpositions
    for order in _orders(len(target)):
        yield Move(tuple(target[order.index(axis)] for axis in range(len(target))), order)
    for axis in long_axes:
        for factor in _factors(source[axis]):
            split = (*source[:axis], factor, source[axis] // factor, *source[axis + 1 :])
            for first in range(max(axis - 1, 0), axis + 1):
                yield Move(split, _swap(len(split), first, first + 1))


def _orders(rank: int) -> list[Ints]:
    if rank <= FULL_RANK:
        return list(itertools.permutations(range(rank)))[1:]
    swaps = [_swap(rank, *pair) for pair in itertools.combinations(range(rank), 2)]
    return [*swaps, tuple(range(rank))[::-1]]


def _swap(rank: int, first: int, second: int) -> Ints:
    return tuple({first: second, second: first}.get(axis, axis) for axis in range(rank))


def _factors(length: int) -> list[int]:
    small = [n for n in range(2, min(length, LARGEST_FACTOR + 1)) if length % n == 0]
    return sorted({*small, *(length // n for n in small)})
