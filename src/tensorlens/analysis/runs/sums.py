"""Whether the rounding between two runs starts at a sum or a matrix product."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import astuple
from types import FunctionType
from typing import NamedTuple

from tensorlens.analysis.audit.history import Step
from tensorlens.analysis.audit.operands import Operands
from tensorlens.arrays.registry import value_of
from tensorlens.arrays.values import Value
from tensorlens.core.trees import leaves
from tensorlens.operations.calls import Call
from tensorlens.tracing.sites import Author, author_of

_SUMS_KEPT = 256


class Summed(NamedTuple):
    step: Step
    place: object  # the instruction, and the step, which tells the layer
    given: tuple[int, ...]  # checksums, which no rearrangement changes
    made: int
    size: int
    dtype: str
    is_first_to_round: bool


class SumsApart(NamedTuple):
    steps: tuple[Step, Step]
    take_same_values: bool  # if not, each is the first step of its side that rounds
    are_last: bool  # and so what `summation_order` finds
    calls: tuple[str, str]  # the arguments that it needs for each side


class Sums:
    """One run's sums and products of floats."""

    def __init__(self) -> None:
        self.kept: list[Summed] = []
        self.last_place: object = None
        self._has_rounded = False

    def note(self, call: Call, operands: Operands, result: object, steps: Iterable[Step]) -> None:
        made = value_of(next(iter(leaves(result)), None))
        if made is None or made.dtype.kind != "f":
            return
        self.last_place = astuple(call.site), id(operands.step)
        if len(self.kept) < _SUMS_KEPT:
            step, floats = operands.step, [x for x in operands.carried if x.dtype.kind == "f"]
            is_first = not self._has_rounded and not any(
                x.error_added for x in steps if x is not step
            )
            self._has_rounded = not is_first or step.error_added > 0
            given = tuple(sorted(map(_checksum, floats)))
            facts = math.prod(made.shape), made.dtype.name, is_first and self._has_rounded
            self.kept.append(Summed(step, self.last_place, given, _checksum(made), *facts))


def first_apart(a: Sums, b: Sums, calls: tuple[str, str]) -> SumsApart | None:
    pairs = ((x, y) for x, y in zip(a.kept, b.kept, strict=False) if x.made != y.made)
    for x, y in pairs:
        is_same = bool(x.given) and x.given == y.given and x.size == y.size
        if x.dtype != y.dtype or not (is_same or (x.is_first_to_round and y.is_first_to_round)):
            return None
        are_last = (x.place, y.place) == (a.last_place, b.last_place)
        return SumsApart((x.step, y.step), is_same, are_last, calls)
    return None


def spelled(fn: object, fallback: str, names: list[str], has_keywords: bool) -> str:
    """Spell a function and its arguments, by their own names where they have some."""
    is_own = type(fn) is FunctionType and author_of(fn.__code__.co_filename) is Author.USER
    name = getattr(fn, "__name__", "") if is_own else ""
    is_plain = not has_keywords and all(map(str.isidentifier, names))
    arguments = names if is_plain else ["*args", *["kwargs=kwargs"] * has_keywords]
    return ", ".join([name if name.isidentifier() else fallback, *arguments])


def _checksum(value: Value) -> int:
    """Not linear, or an ulp up in one place and an ulp down in another would cancel."""
    bits = value.space.cast(value.real, "float64").reshape(-1) + 0.0
    bits = bits.view(value.space.xp.int64)
    bits = bits ^ (bits >> 29)
    return int((bits * (bits >> 7)).sum())
