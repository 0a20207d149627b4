"""What a step does, apart from its arrays and their dtypes: its operator and its plain options."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import product, zip_longest
from typing import Any, NamedTuple

from tensorlens.core.formats import FloatFormat, float_format
from tensorlens.operations.calls import Call, Role
from tensorlens.operations.entry import Kind

_LONGEST_OPTION = 8  # a longer list is data


@dataclass(frozen=True)
class Setting:
    op: str
    options: tuple[Any, ...]
    node: str = field(default="", compare=False)  # its name, if it is a node of a graph


class OptionChange(NamedTuple):
    """A step of each side, and their options that differ. One left at its default is None."""

    steps: tuple[Setting, Setting]
    options: list[tuple[Any, Any]]

    @property
    def is_in_the_formula(self) -> bool:
        """A size, a flag or a default may differ with no change in what is computed."""
        kinds = [{type(x), type(y)} for x, y in self.options]
        return any(each == {float} or str in each for each in kinds)


def setting_of(call: Call, is_computed: Callable[[float], bool]) -> Setting | None:
    """None for a step that only one of two dtypes needs, or that computes nothing."""

    def plain(option: Any) -> Any:
        kind = type(option)
        if kind in (list, tuple) and len(option) <= _LONGEST_OPTION:
            return tuple(x for x in map(plain, option) if x is not None) or None
        if kind is slice:
            return plain([option.start, option.stop, option.step])
        if kind is float:
            return None if option != option or is_limit(option) or is_computed(option) else option
        if kind is str:
            return None if option.startswith(("float", "bfloat", "complex")) else option
        return option if kind in (int, bool) else None

    if call.operator.kind is Kind.CAST or call.role in (Role.SOURCE, Role.CHOICE):
        return None
    given = map(plain, [*call.args, *call.kwargs.values()])
    return Setting(call.operator.name, tuple(x for x in given if x is not None), call.node)


def is_limit(number: float) -> bool:
    """Whether code has asked its dtype for this number, to mask with or to clamp at."""
    return any(abs(number) in (x.largest, x.smallest_normal) for x in _common_formats())


def format_with_unit(unit: float) -> str | None:
    return next((x.name for x in _common_formats() if x.unit == unit), None)


@cache
def _common_formats() -> list[FloatFormat]:
    return list(filter(None, map(float_format, ("bfloat16", "float16", "float32", "float64"))))


def first_change(ours: Sequence[Setting], theirs: Sequence[Setting]) -> OptionChange | None:
    """Where two lists have the same steps, return the first that has other options."""
    if [x.op for x in ours] != [x.op for x in theirs]:
        return None
    for x, y in zip(ours, theirs, strict=True):
        if changed := [pair for pair in zip_longest(x.options, y.options) if not _is_same(*pair)]:
            return OptionChange((x, y), changed)
    return None


def other_constant(
    ours: Sequence[Setting], theirs: Sequence[Setting], below: float = math.inf
) -> OptionChange | None:
    """Where each of two spellings of a layer has a constant of its own, return the nearest two."""
    a, b = (
        [(x, v) for x in side for v in x.options if type(v) is float and 0 < abs(v) < below]
        for side in (ours, theirs)
    )
    own = (
        [(x, v) for x, v in one if not any(_is_same(v, w) for _, w in other)]
        for one, other in ((a, b), (b, a))
    )
    changes = (OptionChange((x, y), [(v, w)]) for (x, v), (y, w) in product(*own))
    return min(
        changes,
        key=lambda x: abs(math.log(abs(x.options[0][0])) - math.log(abs(x.options[0][1]))),
        default=None,
    )


def _is_same(x: Any, y: Any) -> bool:
    """A constant may be typed to fewer digits."""
    return math.isclose(x, y, rel_tol=1e-6) if type(x) is type(y) is float else bool(x == y)
