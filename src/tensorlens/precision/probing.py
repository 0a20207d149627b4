"""References from the library's own operator, run on operands on which it cannot round."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorlens.core.dtypes import Block
from tensorlens.core.faults import attempt
from tensorlens.core.trees import leaves, map_leaves
from tensorlens.precision import words
from tensorlens.precision.double import DoubleWord, exact, from_parts, is_complex, patch, quiet
from tensorlens.precision.errors import NoRule, Rule, require
from tensorlens.precision.host import fetched, sent

MOST_LABELLED = 1 << 22  # elements, which take a second or two to sort
_SLICE_BITS = 26  # which leaves room to add up 2^26 terms


def high_words(tree: object) -> Any:
    return map_leaves(lambda x: x.hi if isinstance(x, DoubleWord) else x, tree)


@quiet
def added(func: Callable[[Block], Block], x: DoubleWord) -> DoubleWord:
    """For a function that only adds up elements of x.

    x is cut into slices on a common grid, which float64 adds up without error in any order.
    """
    if x.is_complex:
        return from_parts(added(func, x.real), added(func, x.imag))
    xp, is_finite = x.xp, x.xp.isfinite(x.hi)
    hi, lo, sums = xp.where(is_finite, x.hi, 0.0), x.lo, []
    while 0 not in x.shape and (largest := float(xp.max(abs(hi)))):
        require(largest < 2.0**990, "sums at the end of the range")
        # Adding this and taking it off again rounds to the grid.
        shifter = math.ldexp(1.5, math.frexp(largest)[1] - _SLICE_BITS + 52)
        piece = (hi + shifter) - shifter
        hi, lo = words.two_sum(hi - piece, lo)
        sums.append(func(piece))
    special = func(xp.where(is_finite, 0.0, x.hi))
    total = DoubleWord(*words.total([special * 0, *reversed(sums)], 3)) if sums else exact(special)
    return patch(xp.isfinite(special), total, special)


class _Labels:
    """A label between 1 and 2 for each magnitude, in their order. Zeros and signs stay."""

    def __init__(self, operands: Sequence[DoubleWord]) -> None:
        parts = [y for x in operands for y in ((x.real, x.imag) if x.is_complex else (x,))]
        keys = np.unique(np.concatenate([self._keys(x).ravel() for x in parts]))
        self._keys_in_order = keys[(keys.real > 0) & (keys.real < math.inf)]
        # Uneven, so that no sum or mean of labels is another.
        steps = np.random.default_rng(0).uniform(1, 2, len(self._keys_in_order) + 1).cumsum()
        self._labels = 1 + steps / steps[-1]
        self.has_ties = bool((np.diff(self._keys_in_order.real) == 0).any())

    @staticmethod
    def _keys(x: DoubleWord) -> np.ndarray:
        """numpy orders complex numbers by one part and then by the other, as words are ordered."""
        return np.asarray(abs(x.hi) + 1j * np.where(x.hi < 0, -x.lo, x.lo))

    def of(self, x: DoubleWord) -> np.ndarray:
        if x.is_complex:
            return np.asarray(from_parts(exact(self.of(x.real)), exact(self.of(x.imag))).hi)
        labels = self._labels[np.searchsorted(self._keys_in_order, self._keys(x))]
        is_labelled = np.isfinite(x.hi) & (x.hi != 0)
        return np.asarray(np.where(is_labelled, np.copysign(labels, x.hi), x.hi))

    def read(self, found: np.ndarray, constants: Sequence[float]) -> DoubleWord:
        if is_complex(found):
            return from_parts(self.read(found.real, constants), self.read(found.imag, constants))
        keys = np.append(self._keys_in_order, 0)
        at = np.searchsorted(self._labels[:-1], abs(found))
        is_label = (self._labels[at] == abs(found)) & (at < len(keys) - 1)
        is_kept = ~np.isfinite(found) | np.isin(found, [0, *constants])
        require((is_label | is_kept).all(), "an operator that computes")
        signed = keys[at] * np.sign(found)
        return DoubleWord(
            np.where(is_label, signed.real, found), np.where(is_label, signed.imag, 0)
        )


@quiet
def picked(func: Rule, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    """For any function that only picks and arranges values, even by their order.

    It is run on labels. It is refused unless only labels come back, and they give its own result.
    """
    given = leaves((args, dict(kwargs)))
    operands = {id(x): x for x in given if isinstance(x, DoubleWord)}
    require(operands, "an operator that makes its own floats")
    size = sum(math.prod(x.shape) for x in operands.values())
    require(size <= MOST_LABELLED, "so many labels")
    like, copies = next(iter(operands.values())), {at: fetched(x) for at, x in operands.items()}
    labels, constants = _Labels(list(copies.values())), [x for x in given if type(x) is float]

    def run(word_of: Callable[[DoubleWord], np.ndarray]) -> Any:
        made = {at: sent(word_of(x), operands[at]) for at, x in copies.items()}
        new_args, new_kwargs = map_leaves(lambda x: made.get(id(x), x), (args, dict(kwargs)))
        try:
            return attempt(func, *new_args, **new_kwargs)
        except Exception as error:  # a library may refuse labels in any way
            raise NoRule("no double-word rule for an operator that refuses labels") from error

    labelled = run(labels.of)
    require(any(_is_inexact(fetched(x)) for x in leaves(labelled)), "a result without floats")
    values = [labels.read(x, constants) if _is_inexact(x) else x for x in _arrays(labelled)]
    plain = _arrays(run(lambda x: x.hi.copy()))
    require(len(values) == len(plain), "an operator that goes by more than the order")
    for value, own in zip(values, plain, strict=True):
        if isinstance(value, DoubleWord) or not labels.has_ties:
            is_same = np.array_equal(high_words(value), own, equal_nan=_is_inexact(own))
            require(is_same, "an operator that goes by more than the order")
    rest = iter(values)
    return map_leaves(
        lambda x: sent(y, like) if isinstance(y := next(rest), DoubleWord) else x, labelled
    )


def _arrays(result: object) -> list[np.ndarray]:
    return [np.asarray(fetched(x)) for x in leaves(result)]


def _is_inexact(x: object) -> bool:
    return np.asarray(x).dtype in (np.float64, np.complex128)
