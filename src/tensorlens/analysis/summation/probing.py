"""Find one position's additions, and the precision of each, by what the kernel loses.

With a huge number at term i and its negative at term j, a small term survives exactly if it is
outside the smallest subtree that holds both (the masking of Xie and others' FPRev). Here each small
term is another power of two, so that one result names many survivors, and no count has to fit in
16 bits.
"""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from tensorlens.analysis.summation.orders import Additions, NoOrder, Order, Outcome
from tensorlens.analysis.summation.terms import Terms
from tensorlens.core.dtypes import host_dtype
from tensorlens.core.formats import FloatFormat, dtype_named

_FARTHEST = 100  # binary exponent, either way: more than any accumulator spans
_MASKED_BITS = 25  # what the huge number must hide at least: a float32 accumulator, and a half
_SPARE_BITS = 3  # a mean's division must not blur the lowest survivor
_GUESSES = 16
_ONE = 2.0**14  # the scale of the probes for precision, which float16 can hold
_NO_TREE = "the terms that it loses to rounding fit no tree of additions"

Pair = tuple[int, int]


def format_of(dtype: np.dtype) -> FloatFormat:
    found = host_dtype(dtype).format
    assert found is not None
    return found


def accumulators(terms: Terms) -> list[np.dtype]:
    """Return the dtypes in which it may add, from the narrowest."""
    own = max(terms.factors[0].view.dtype, terms.dtype, key=lambda x: format_of(x).unit)
    usual = map(np.dtype, (np.float32, np.float64, np.longdouble))
    wider = {format_of(x).unit: x for x in reversed(list(usual))}
    return [own, *(wider[u] for u in sorted(wider, reverse=True) if u < format_of(own).unit)]


class Prober:
    """It follows one position. `alike` are those that have answered every probe as it has."""

    def __init__(self, terms: Terms, position: int) -> None:
        self._terms, self._position = terms, position
        self.alike = np.ones(terms.positions, bool)
        self._random = random.Random(0)
        given = [format_of(x.view.dtype) for x in (terms.factors[0], terms.bias) if x]
        result = format_of(terms.dtype)
        self._scale = terms.length if terms.is_mean else 1
        self._smallest = max(x.min_ulp_exponent for x in given)
        room = (self._scale - 1).bit_length() + terms.is_mean
        low = max(-_FARTHEST, self._smallest, result.min_ulp_exponent + room)
        high = min(_FARTHEST, *(int(math.log2(x.largest)) for x in (*given, result)))
        held = min(x.precision for x in (*given, result)) - _SPARE_BITS * terms.is_mean
        self._huge, self._unit = 2.0**high, 2.0**low
        self._weights = [2.0 ** (low + k) for k in range(min(held, high - low - _MASKED_BITS))]
        if not self._weights:
            raise NoOrder(f"{result.name} has too little range to probe a mean of so many terms")

    def order(self) -> Order:
        self._terms.clear()
        self._require_masking()
        additions = self._additions()
        count, ladder = self._terms.count, accumulators(self._terms)
        first, beside = _landmarks(additions, count)
        dtypes = [
            self._dtype(ladder, first[parts[0]], first[parts[1]], beside[count + k])
            for k, parts in enumerate(additions[:-1])
        ]
        products = range(self._terms.length if len(self._terms.factors) == 2 else 0)
        fused = frozenset(k for k in products if self._is_fused(k, beside[k]))
        # No later addition shows the last one's precision. The replay settles it.
        return Order(additions, (*dtypes, ladder[0].name), fused)

    def is_compensated(self, order: Order) -> bool:
        """Huge terms defeat Kahan's method, so it probes as a plain sum. Two slight ones do not."""
        self._terms.clear()
        count = self._terms.count
        first, beside = _landmarks(order.additions, count)
        for k in reversed(range(count, len(first) - 1)):
            name = order.dtypes[k - count]
            slight = _ONE * 0.75 * format_of(dtype_named(name)).unit
            for x in order.additions[k - count]:
                if x >= count and order.dtypes[x - count] == name:
                    left, right, *_ = (first[each] for each in order.additions[x - count])
                    terms = [left, right, beside[x], beside[k]]
                    if self._terms.probe(terms, [_ONE, slight, slight, -_ONE])[self._position]:
                        return True
        return False

    def _lost(self, i: int, j: int, witnesses: list[int]) -> list[int]:
        values = [self._huge, -self._huge, *self._weights[: len(witnesses)]]
        result = self._terms.probe([i, j, *witnesses], values)
        codes = np.rint(result.astype(float) * (self._scale / self._unit))
        self.alike &= codes == (code := codes[self._position])
        if not 0 <= code < 1 << len(witnesses):
            raise NoOrder(_NO_TREE)
        survivors = int(code)
        return [term for bit, term in enumerate(witnesses) if not survivors >> bit & 1]

    def _require_masking(self) -> None:
        """Of any three terms, some pair must hide the third, or every pair would seem a subtree."""
        if self._terms.count > 2 and not any(
            self._lost(i, j, [3 - i - j]) for i, j in combinations(range(3), 2)
        ):
            ratio = f"2^{math.log2(self._huge / self._unit):.0f}"
            raise NoOrder(
                f"it does not lose a term even beside one {ratio} times as large, so it carries "
                "its rounding errors along, or adds in a format too wide to round these terms",
                Outcome.COMPENSATED,
            )

    def _subtree(self, group: list[int], apart: Pair) -> tuple[list[int], Pair] | None:
        """Return a subtree short of the whole, and two terms that meet only at its top.

        There is none if one addition takes the whole group.
        """
        width = len(self._weights)
        for (i, j), is_a_guess in self._pairs(group, apart):
            others = [x for x in group if x != i and x != j]
            shares = -(-len(others) // width)
            inside = [i, j]
            for share in range(shares):
                inside += self._lost(i, j, witnesses := others[share::shares])
                if is_a_guess and not share and len(inside) == 2 + len(witnesses):
                    break  # by this sample, it would split off little or nothing
            else:
                if len(inside) < len(group):
                    return sorted(inside), (i, j)
        return None

    def _pairs(self, group: list[int], apart: Pair) -> Iterator[tuple[Pair, bool]]:
        """If two terms meet only at the top, any third meets one of them sooner."""
        for _ in range(min(_GUESSES, len(group) - 2)):
            while (third := self._random.choice(group)) in apart:
                continue
            for each in sorted(apart):
                yield (each, third), True
        for pair in combinations(group, 2):
            yield pair, False

    def _additions(self) -> Additions:
        """Solve a subtree, and then the rest, in which its first term stands for it."""
        count = self._terms.count
        node_of, made = list(range(count)), list[tuple[int, ...]]()
        groups = [(list(range(count)), (0, count - 1))]
        while groups:
            group, apart = groups.pop()
            if len(group) > 2 and (inner := self._subtree(group, apart)):
                (first, *others), _ = inner
                gone = set(others)
                i, j = (first if x in gone else x for x in apart)
                rest = [x for x in group if x not in gone]
                groups += [(rest, (i, j) if i != j else (rest[0], rest[-1])), inner]
            else:
                made.append(tuple(node_of[x] for x in group))
                node_of[group[0]] = count + len(made) - 1
        return _depth_first(made, count)

    def _survives(self, terms: list[int], values: list[float]) -> bool:
        survives = self._terms.probe(terms, values) != 0
        self.alike &= survives == survives[self._position]
        return bool(survives[self._position])

    def _dtype(self, ladder: list[np.dtype], left: int, right: int, beside: int) -> str:
        """Add a quarter of an ulp, and have the next addition take the large part away."""
        for dtype in ladder[:-1]:
            small = _ONE * format_of(dtype).unit / 2
            if small < 2.0**self._smallest or not self._survives(
                [left, right, beside], [_ONE, small, -_ONE]
            ):
                return dtype.name
        return ladder[-1].name

    def _is_fused(self, term: int, beside: int) -> bool:
        """Of (1 + a)(1 + b) - (1 + a + b), something is left only if the product is not rounded."""
        first, second = self._terms.factors
        a, b = (2 * format_of(x.view.dtype).unit for x in (first, second))
        second.put([term], 1 + b)
        is_fused = self._survives([term, beside], [_ONE * (1 + a), -_ONE * (1 + a + b)])
        second.put([term], 1)
        return is_fused


def _landmarks(additions: Additions, count: int) -> tuple[list[int], dict[int, int]]:
    """Return a term of each node, and for each but the last, a term of what it is added to."""
    first, beside = list(range(count)), dict[int, int]()
    for parts in additions:
        first.append(first[parts[0]])
        beside |= {x: first[parts[x == parts[0]]] for x in parts}
    return first, beside


def _depth_first(made: list[tuple[int, ...]], count: int) -> Additions:
    """Number the additions so that equal trees are equal, and a replay holds few sums at once."""
    visited, stack = [], [count + len(made) - 1]
    while stack:
        if (node := stack.pop()) >= count:
            visited.append(node)
            stack += made[node - count]
    numbers = {node: count + k for k, node in enumerate(reversed(visited))}
    return tuple(tuple(numbers.get(x, x) for x in made[node - count]) for node in numbers)
