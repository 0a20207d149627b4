"""Arrays in ball arithmetic, of which only the elements that are asked for are worked out.

Each value has a rigorous radius, at any precision and with no limit of range (python-flint's arb).
An array is a formula for each of its elements, so one element costs only what it depends on.
"""

from __future__ import annotations

import itertools
import math
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import partial
from typing import Any, ClassVar

import numpy as np
from flint import arb

from tensorlens.core.dtypes import numpy_dtype
from tensorlens.precision.double import BITS, DoubleWord
from tensorlens.precision.errors import NoRule, Rule

# A NaN that is in the data. Any other NaN may stand for a number that is not known.
MISSING = arb(math.nan)

_created = itertools.count()
# A `WeakValueDictionary` would swallow an interrupt that lands in its callback.
_countings: dict[int, weakref.ref[np.ndarray]] = {}


@dataclass(eq=False)
class Formula:
    """Numbered elements. Each is `compute` of one list of terms from each operand."""

    size: int
    compute: Callable[..., Any]
    # A formula, and which of its elements: an array of this one's shape, with one more axis.
    operands: Sequence[tuple[Formula, np.ndarray]] = ()
    shape: tuple[int, ...] = ()
    extra: int = 0  # what an element costs beyond its terms
    order: int = field(default_factory=_created.__next__)  # operands come first

    def terms(self, elements: np.ndarray) -> list[tuple[Formula, np.ndarray]]:
        at = np.unravel_index(elements, self.shape) if self.shape else (None,)
        return [(each, index[at].astype(np.int64)) for each, index in self.operands]

    def values(self, elements: np.ndarray, known: Known) -> list[arb]:
        rows = [known.at(each, index) for each, index in self.terms(elements)]
        return list(map(self.compute, *rows))


class Pointwise(Formula):
    """Each operand gives one term, which `compute` takes by itself."""

    def values(self, elements: np.ndarray, known: Known) -> list[arb]:
        terms = self.terms(elements)
        return list(map(self.compute, *(known.at(each, index.ravel()) for each, index in terms)))


class Data(Formula):
    """Numbers hi + lo, each within `radius` of the truth."""

    def __init__(self, hi: np.ndarray, lo: np.ndarray | None = None, radius: float = 0.0) -> None:
        super().__init__(hi.size, arb)
        self.hi, self.lo, self.radius = hi.ravel(), None if lo is None else lo.ravel(), radius

    def values(self, elements: np.ndarray, known: Known) -> list[arb]:
        found = [arb(x) if x == x else MISSING for x in self.hi[elements].astype(float).tolist()]
        if self.lo is not None and self.lo[elements].any():
            found = list(map(operator.add, found, self.lo[elements].tolist()))
        return list(map(arb(0, self.radius).__add__, found)) if self.radius else found


class Constant(Data):
    """A number written in the code."""

    def values(self, elements: np.ndarray, known: Known) -> list[arb]:
        return list(map(known.literal, super().values(elements, known)))


class Joined(Formula):
    """The elements of several formulas, one after the other."""

    def __init__(self, parts: Sequence[Formula]) -> None:
        self.parts, self.starts = parts, np.cumsum([0, *(each.size for each in parts)])
        super().__init__(int(self.starts[-1]), arb)

    def terms(self, elements: np.ndarray) -> list[tuple[Formula, np.ndarray]]:
        cuts = np.searchsorted(elements, self.starts)
        spans = zip(self.parts, self.starts, cuts, cuts[1:], strict=False)
        return [(part, elements[a:b] - start) for part, start, a, b in spans if a < b]

    def values(self, elements: np.ndarray, known: Known) -> list[arb]:
        return [x for part, index in self.terms(elements) for x in known.at(part, index)]


class Known:
    """The elements that have been worked out, at the current precision."""

    def __init__(self, literal: Callable[[arb], arb] = operator.pos) -> None:
        self.literal = literal
        self._found: dict[Formula, tuple[np.ndarray, np.ndarray]] = {}

    def add(self, formula: Formula, elements: np.ndarray, values: list[arb]) -> None:
        self._found[formula] = elements, np.fromiter(values, object, len(values))

    def at(self, formula: Formula, index: np.ndarray) -> Any:
        elements, values = self._found[formula]
        is_whole = len(elements) == formula.size
        return values[index if is_whole else np.searchsorted(elements, index)].tolist()

    def copy(self) -> Known:
        other = Known(self.literal)
        other._found = dict(self._found)
        return other


@dataclass(frozen=True)
class Evaluation:
    """How to work out some elements of an array, which `chosen` gives by flat position."""

    array: Balls
    chosen: np.ndarray
    needed: dict[Formula, np.ndarray]  # operands first
    cost: int  # in terms

    @staticmethod
    def of(array: Balls, chosen: np.ndarray, budget: int) -> Evaluation | None:
        wanted, found, cost = {array.formula: [array.index.flat[chosen].astype(np.int64)]}, [], 0
        while wanted:
            last = max(wanted, key=operator.attrgetter("order"))
            needed = _distinct(np.concatenate(wanted.pop(last)))
            terms = sum(index.shape[-1] for _, index in last.operands)
            cost += len(needed) * (max(terms, 1) + last.extra)
            if cost > budget:
                return None
            for each, index in last.terms(needed):
                wanted.setdefault(each, []).append(index.ravel())
            found.append((last, needed))
        return Evaluation(array, chosen, dict(reversed(found)), cost)

    def run(
        self,
        known: Known | None = None,
        rounded: Mapping[Formula, str] | None = None,
        since: int = 0,
    ) -> Known:
        """The values of the formulas in `rounded` are rounded to the dtype that it gives.

        Those whose order is below `since` are in `known` already.
        """
        known = known or Known()
        for formula, elements in self.needed.items():
            if formula.order < since:
                continue
            values = formula.values(elements, known)
            if rounded and formula in rounded:
                held = np.array([float(x.mid()) for x in values], numpy_dtype(rounded[formula]))
                values = list(map(arb, held.astype(float).tolist()))
            known.add(formula, elements, values)
        return known

    def results(self, known: Known) -> list[arb]:
        elements = self.array.index.flat[self.chosen].astype(np.int64)
        found: list[arb] = known.at(self.array.formula, elements)
        return found


def _distinct(elements: np.ndarray) -> np.ndarray:
    elements.sort(kind="stable")  # which is quick on runs, as np.unique is not
    return np.concatenate((elements[:1], elements[1:][elements[1:] != elements[:-1]]))


class Balls(DoubleWord):
    """Passes for a double word, so that a library's signatures serve here too.

    `hi` numbers the formula's elements, and so moves as they do. Whatever needs `lo` has no rule.
    """

    formula: Formula
    rules: ClassVar[dict[str, Rule]] = {}

    def __init__(self, formula: Formula, index: Any) -> None:
        object.__setattr__(self, "formula", formula)
        object.__setattr__(self, "hi", index)

    @property
    def lo(self) -> Any:
        raise NoRule("no rule in ball arithmetic")

    @property
    def index(self) -> np.ndarray:
        return np.asarray(self.hi)

    @property
    def is_plain(self) -> bool:
        """Whether it has all of its formula's elements, in their order."""
        index, size = self.index, self.formula.size
        if index.size != size or not index.flags.c_contiguous:
            return False
        return size == 1 or np.may_share_memory(index, counting(size))

    def map(self, move: Callable[[Any], Any]) -> Balls:
        return Balls(self.formula, move(self.hi))

    def __getitem__(self, key: Any) -> Balls:
        return self.map(lambda index: index[key])

    def __neg__(self) -> Balls:
        return pointwise(operator.neg, self)

    def __add__(self, other: object) -> Balls:
        return pointwise(operator.add, self, other)

    def __sub__(self, other: object) -> Balls:
        return pointwise(operator.sub, self, other)

    def __mul__(self, other: object) -> Balls:
        return pointwise(operator.mul, self, other)

    def __truediv__(self, other: object) -> Balls:
        return pointwise(operator.truediv, self, other)

    def __rsub__(self, other: object) -> Balls:
        return pointwise(operator.sub, other, self)

    def __rtruediv__(self, other: object) -> Balls:
        return pointwise(operator.truediv, other, self)

    __radd__, __rmul__ = __add__, __mul__


def numbered(formula: Formula, shape: tuple[int, ...]) -> Balls:
    return Balls(formula, counting(math.prod(shape)).reshape(shape))


def counting(size: int) -> np.ndarray:
    """All arrays of a size share one numbering, so a long chain of steps takes no more memory."""
    found = known() if (known := _countings.get(size)) else None
    if found is None:
        found = np.arange(size, dtype=float)
        _countings[size] = weakref.ref(found, partial(_countings.pop, size))
    return found


def as_balls(x: object) -> Balls:
    if isinstance(x, Balls):
        return x
    words = DoubleWord.of(x)
    hi, lo = np.asarray(words.hi), np.asarray(words.lo)
    if isinstance(x, Fraction):  # it stands for a constant such as pi
        return numbered(Data(hi, lo, abs(float(x)) * 2.0**-BITS), ())
    return numbered((Data if hi.ndim else Constant)(hi, lo if lo.any() else None), hi.shape)


def joined(parts: Sequence[Balls]) -> tuple[Formula, list[Any]]:
    """Number the elements of all the parts together. 0 is a zero, as a library pads with."""
    formulas = list(dict.fromkeys(each.formula for each in parts))
    whole = Joined([Data(np.zeros(1)), *formulas])
    starts = dict(zip(formulas, whole.starts[1:].tolist(), strict=False))
    return whole, [each.index + starts[each.formula] for each in parts]


def combined(
    compute: Callable[..., Any],
    shape: tuple[int, ...],
    *operands: tuple[Balls, np.ndarray],
    kind: type[Formula] = Formula,
    extra: int = 0,
) -> Balls:
    """Each operand comes with the terms that it gives each element, along a last axis."""
    terms = [(x.formula, np.broadcast_to(at, (*shape, at.shape[-1]))) for x, at in operands]
    return numbered(kind(math.prod(shape), compute, terms, shape, extra), shape)


def pointwise(function: Callable[..., arb], *operands: object) -> Balls:
    arrays = [as_balls(each) for each in operands]
    shape = np.broadcast_shapes(*(each.shape for each in arrays))
    return combined(function, shape, *((x, x.index[..., None]) for x in arrays), kind=Pointwise)
