"""Which elements of the operands make each term of each position.

That is measured too, so no operator's axes, flags or equation need be understood.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

import numpy as np

from tensorlens.analysis.summation.bench import Bench
from tensorlens.analysis.summation.orders import NoOrder, Outcome
from tensorlens.core.dtypes import host_dtype

MOST_TERMS = 1 << 16
_CALLS_A_TERM = 2  # at least
_MARK = 64.0  # as the only term of a mean, it leaves a normal number even in float16
_NOT_A_SUM = "it does not act as a plain sum or mean of one array, or sum of products of two"


class Columns(NamedTuple):
    """An operand's values: term k of position p is `table[k, of_position[p]]`."""

    table: np.ndarray
    of_position: np.ndarray


class Example(NamedTuple):
    """Operands, and the kernel's flat result for them."""

    factors: list[Columns]
    bias: Columns | None
    result: np.ndarray


@dataclass(frozen=True)
class Slots:
    """A stand-in, with the axes that are summed at the end."""

    view: np.ndarray
    summed: tuple[int, ...]  # their lengths
    of_position: np.ndarray

    def put(self, terms: Sequence[int], values: object) -> None:
        index = np.unravel_index(terms, self.summed) if len(self.summed) > 1 else (terms,)
        self.view[(..., *index)] = values

    def read(self) -> Columns:
        return Columns(self.view.reshape(-1, math.prod(self.summed)).T.copy(), self.of_position)

    def write(self, table: np.ndarray) -> None:
        self.view[...] = table.T.reshape(self.view.shape)


@dataclass(frozen=True)
class Terms:
    """A kernel whose terms can be set by number. A bias is the last."""

    bench: Bench
    factors: list[Slots]  # the first is the widest, and carries the probes
    bias: Slots | None
    is_mean: bool
    dtype: np.dtype  # of the result

    @property
    def length(self) -> int:
        return math.prod(self.factors[0].summed)

    @property
    def count(self) -> int:
        return self.length + (self.bias is not None)

    @property
    def positions(self) -> int:
        return len(self.factors[0].of_position)

    @property
    def slots(self) -> list[Slots]:
        return [*self.factors, *filter(None, [self.bias])]

    def clear(self) -> None:
        for each in self.slots:
            each.view[...] = any(each is x for x in self.factors[1:])

    def probe(self, terms: list[int], values: list[float]) -> np.ndarray:
        """Return the result with these terms set, and the others zero, as `clear` leaves them."""
        if self.bias and self.length in terms:
            at = terms.index(self.length)
            self.bias.view[...] = values[at]
            result = self.probe(terms[:at] + terms[at + 1 :], values[:at] + values[at + 1 :])
            self.bias.view[...] = 0
            return result
        self.factors[0].put(terms, values)
        result = self.bench()
        self.factors[0].put(terms, 0)
        return result

    def example(self, result: np.ndarray) -> Example:
        """Return a copy of what the stand-ins hold."""
        bias = self.bias.read() if self.bias else None
        return Example([x.read() for x in self.factors], bias, result)


def find_terms(bench: Bench) -> Terms:
    """Raises `NoOrder` unless small whole numbers give what the terms that were found say."""
    # The terms are at least as many as the shortest axis is long, which settles most refusals.
    bench()  # timed, now that any compiling is over
    require_room(bench, min((n for x in bench.arrays for n in x.shape if n > 1), default=1))
    factors, biases = _roles(bench)
    if len(factors) > 2 or len(biases) > 1:
        raise NoOrder(_NOT_A_SUM)
    factors.sort(key=lambda x: host_dtype(x.dtype).unit)
    axes = [_axes(bench, x, factors) for x in factors]
    first = _slots(factors[0], *axes[0])
    bias = _slots(biases[0], *_axes(bench, biases[0], [])) if biases else None
    require_room(bench, math.prod(first.summed))
    marked = _response(bench, factors[0], (0,) * factors[0].ndim, factors)
    for summed in permutations(axes[-1][0] if len(factors) == 2 else ()):
        slots = [first, *(_slots(x, summed, axes[1][1]) for x in factors[1:])]
        terms = Terms(bench, slots, bias, bool(marked[0] != _MARK), marked.dtype)
        if _is_right(terms):
            return terms
    raise NoOrder(_NOT_A_SUM)


def require_room(bench: Bench, terms: int) -> None:
    """Refuse before one more order of so many terms is begun, if it is past a limit."""
    if terms > MOST_TERMS:
        why = f"its sums have at least {terms:,} terms, and the limit is {MOST_TERMS:,}"
        raise NoOrder(why, Outcome.TOO_LARGE)
    bench.require_time(_CALLS_A_TERM * terms)


def _with_ones(bench: Bench, ones: Iterable[np.ndarray]) -> None:
    chosen = set(map(id, ones))
    for each in bench.arrays:
        each[...] = id(each) in chosen


def _roles(bench: Bench) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the factors and what is added to them. A destination is neither."""

    def responds(ones: Iterable[np.ndarray]) -> bool:
        _with_ones(bench, ones)
        return bool((bench() != 0).any())

    if responds([]):
        raise NoOrder("it adds a constant of its own, or is no plain sum")
    added = sorted((x for x in bench.arrays if responds([x])), key=lambda x: -x.size)
    rest = [x for x in bench.arrays if all(x is not y for y in added)]
    if responds(rest):
        return [x for x in rest if not responds(y for y in rest if y is not x)], added
    if not added:
        raise NoOrder(_NOT_A_SUM)
    return added[:1], added[1:]


def _response(
    bench: Bench, array: np.ndarray, index: tuple[int, ...], factors: list[np.ndarray]
) -> np.ndarray:
    _with_ones(bench, (x for x in factors if x is not array))
    array[index] = _MARK
    return bench()


def _axes(
    bench: Bench, array: np.ndarray, factors: list[np.ndarray]
) -> tuple[list[int], np.ndarray]:
    """Return the axes that are summed, and each position's flat index along the others.

    A step along a kept axis moves the result's first nonzero by that axis's stride.
    """
    positions = np.arange(len(bench()))
    summed, columns = [], np.zeros_like(positions)
    for axis, length in enumerate(array.shape):
        if length > 1:
            index = tuple(int(each == axis) for each in range(array.ndim))
            if stride := int(np.argmax(_response(bench, array, index, factors) != 0)):
                columns = columns * length + positions // stride % length
            else:
                summed.append(axis)
    return summed, columns


def _slots(array: np.ndarray, summed: Sequence[int], columns: np.ndarray) -> Slots:
    view = array.transpose([x for x in range(array.ndim) if x not in summed] + list(summed))
    lengths = tuple(array.shape[axis] for axis in summed)
    return Slots(view, lengths, columns) if lengths else Slots(view[..., None], (1,), columns)


def _is_right(terms: Terms) -> bool:
    """The numbers are so few and small that any order adds them exactly, even in bfloat16."""
    lengths = [math.prod(x.summed) for x in terms.slots]
    if lengths != [terms.length] * len(terms.factors) + [1] * bool(terms.bias):
        return False
    random = np.random.default_rng(0)
    for _ in range(3):
        used = random.permutation(terms.length)[:16]
        for each in terms.slots:
            each.view[...] = 0
            at = [0] if each is terms.bias else used.tolist()
            kept = each.view.shape[: -len(each.summed)]
            each.put(at, random.choice([-3, -2, -1, 1, 2, 3], (*kept, len(at))))
        factors, bias, result = terms.example(terms.bench())
        total = bias.table[0, bias.of_position].astype(float) if bias else np.zeros(len(result))
        for k in used:
            total += math.prod(x.table[k, x.of_position].astype(float) for x in factors)
        form, scale = host_dtype(terms.dtype).format, terms.length if terms.is_mean else 1
        assert form is not None
        slack = terms.is_mean * (4 * form.unit * abs(total) + scale * 2.0**form.min_ulp_exponent)
        if not (abs(result.astype(float) * scale - total) <= slack).all():
            return False
    return True
