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
from functools import partial
from typing import Any

import numpy as np
from flint import arb

from tensorlens.core.dtypes import numpy_dtype
from tensorlens.precision.double import DoubleWord
from tensorlens.precision.errors import NoRule

_created = itertools.count()
# A `WeakValueDictionary` would swallow an interrupt that lands in its callback.
_countings: dict[int, weakref.ref[np.ndarray]] = {}


@dataclass(eq=False)
class Formula:
    """Numbered elements. Each is `compute` of one list of terms from each operand."""

    size: int
    compute: Callable[..., arb]
    # A formula, and which of its elements: an array of this one's shape, with one more axis.
    operands: Sequence[tuple[Formula, np.ndarray]] = ()
    shape: tuple[int, ...] = ()
    order: int = field(default_factory=_created.__next__)  # operands come first

    def terms(self, elements: np.ndarray) -> list[tuple[Formula, np.ndarray]]:
        at = np.unravel_index(elements, self.shape) if self.shape else (None,)
        return [(each, index[at].astype(np.int64)) for each, index in self.operands]

    def values(self, elements: np.ndarray, known: Known) -> list[arb]:
        rows = [known.at(each, index) for each, index in self.terms(elements)]
        return list(map(self.compute, *rows))


class Data(Formula):
    """Numbers hi + lo, each within `radius` of the truth."""

    def __init__(self, hi: np.ndarray, lo: np.ndarray | None = None, radius: float = 0.0) -> None:
        super().__init__(hi.size, arb)
        self.hi, self.lo, self.radius = hi.ravel(), None if lo is None else lo.ravel(), radius

    def values(self, elements: np.ndarray, known: Known) -> list[arb]:
        found = list(map(arb, self.hi[elements].astype(float).tolist()))
        if self.lo is not None:
            found = list(map(operator.add, found, self.lo[elements].tolist()))
        return [x + arb(0, self.radius) for x in found] if self.radius else found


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
        return values[np.searchsorted(elements, index)].tolist()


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
            needed = np.unique(np.concatenate(wanted.pop(last)))
            cost += len(needed) * max(sum(index.shape[-1] for _, index in last.operands), 1)
            if cost > budget:
                return None
            for each, index in last.terms(needed):
                wanted.setdefault(each, []).append(index.ravel())
            found.append((last, needed))
        return Evaluation(array, chosen, dict(reversed(found)), cost)

    def run(
        self, known: Known | None = None, rounded: Mapping[Formula, str] | None = None
    ) -> Known:
        """The values of the formulas in `rounded` are rounded to the dtype that it gives."""
        known = known or Known()
        for formula, elements in self.needed.items():
            values = formula.values(elements, known)
            if rounded and formula in rounded:
                held = np.array([float(x.mid()) for x in values], numpy_dtype(rounded[formula]))
                values = list(map(arb, held.astype(float).tolist()))
            known.add(formula, elements, values)
        return known

    def results(self, known: Known) -> list[arb]:
        found: list[arb] = known.at(self.array.formula, self.array.index.flat[self.chosen])
        return found


class Balls(DoubleWord):
    """Passes for a double word, so that a library's signatures serve here too.

    `hi` numbers the formula's elements, and so moves as they do. Whatever needs `lo` has no rule.
    """

    formula: Formula

    def __init__(self, formula: Formula, index: Any) -> None:
        object.__setattr__(self, "formula", formula)
        object.__setattr__(self, "hi", index)

    @property
    def lo(self) -> Any:
        raise NoRule("no rule in ball arithmetic")

    @property
    def index(self) -> np.ndarray:
        return np.asarray(self.hi)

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
    return numbered((Data if hi.ndim else Constant)(hi, lo if lo.any() else None), hi.shape)


def joined(parts: Sequence[Balls]) -> tuple[Formula, list[Any]]:
    """Number the elements of all the parts together. 0 is a zero, as a library pads with."""
    formulas = list(dict.fromkeys(each.formula for each in parts))
    whole = Joined([Data(np.zeros(1)), *formulas])
    starts = dict(zip(formulas, whole.starts[1:].tolist(), strict=False))
    return whole, [each.hi + starts[each.formula] for each in parts]


def combined(
    compute: Callable[..., arb], shape: tuple[int, ...], *operands: tuple[Balls, np.ndarray]
) -> Balls:
    """Each operand comes with the terms that it gives each element, along a last axis."""
    terms = [(x.formula, np.broadcast_to(at, (*shape, at.shape[-1]))) for x, at in operands]
    return numbered(Formula(math.prod(shape), compute, terms, shape), shape)


def pointwise(function: Callable[..., arb], *operands: object) -> Balls:
    arrays = [as_balls(each) for each in operands]
    shape = np.broadcast_shapes(*(each.shape for each in arrays))
    return combined(
        lambda *terms: function(*(each[0] for each in terms)),
        shape,
        *((each, each.index[..., None]) for each in arrays),
    )
