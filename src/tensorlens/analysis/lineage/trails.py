"""A value's history as frozen data of bounded size. It refers to no array."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum, auto

from tensorlens.operations.calls import Site
from tensorlens.tracing.sites import NOWHERE

MOST_CHANGES = 32
_KEPT_AT_EACH_END = 8


class Occasion(StrEnum):
    REQUESTED = auto()
    DEFAULT = auto()  # a constructor's default dtype
    PROMOTION = auto()  # another operand decided
    AUTOCAST = auto()
    ASSIGNMENT = auto()  # into an existing buffer
    INHERITED = auto()  # new values with another array's dtype and device
    GRADIENT = auto()
    PYTHON = auto()  # into a Python float
    OPERATION = auto()  # the operation's own rule
    MISSING = auto()  # integers cannot hold a missing value
    UNSEEN = auto()  # inside a call that cannot be watched


@dataclass(frozen=True, slots=True)
class Origin:
    """Where a history starts. Without `op`, the values were there before tracking saw them."""

    dtype: str
    device: str
    op: str = ""
    site: Site = NOWHERE


@dataclass(frozen=True, slots=True)
class Decider:
    """The operand that gave a result its dtype, and the step that gave the operand its own."""

    text: str  # as the user wrote it; empty where that is not known
    origin: Origin
    has_axes: bool = False  # and it won over an operand that has none


@dataclass(frozen=True, slots=True)
class Change:
    op: str
    site: Site
    from_dtype: str
    to_dtype: str
    from_device: str
    device: str
    cause: Occasion
    loss: float | None = 0.0  # the largest absolute one; None where it could not be measured
    of_result: bool = False  # the loss is the step's result's, against the same step kept wide
    decider: Decider | None = None
    layer: str = ""
    count: int = 1
    changed: str = ""  # the first whole numbers that became other ones

    @property
    def key(self) -> tuple[object, ...]:
        return self.site, self.op, self.from_dtype, self.to_dtype, self.device, self.cause

    def merged(self, later: Change) -> Change:
        worst = max(self, later, key=lambda each: (each.loss or 0.0, each.loss is None))
        layer = self.layer if self.layer == later.layer else ""
        return replace(worst, layer=layer, count=self.count + later.count)


@dataclass(frozen=True, slots=True)
class Trail:
    origin: Origin
    changes: tuple[Change, ...] = ()
    omitted: int = 0  # changes dropped from the middle
    loss: float = 0.0  # the largest of any change
    has_changed: bool = False  # in dtype or device
    unseen: str = ""  # the last call on the way whose inside could not be watched
    is_partial: bool = False  # it may hold for only a part of the buffer

    @property
    def dtype(self) -> str:
        return self.changes[-1].to_dtype if self.changes else self.origin.dtype

    @property
    def dtypes(self) -> list[str]:
        each = (dtype for x in self.changes for dtype in (x.from_dtype, x.to_dtype))
        return [dtype for dtype, _ in itertools.groupby([self.origin.dtype, *each])]

    @property
    def latest(self) -> Origin:
        """The step that gave the values their present dtype."""
        for last in reversed(self.changes):
            if last.from_dtype != last.to_dtype:
                return Origin(last.to_dtype, last.device, last.op, last.site)
        return self.origin

    def then(self, change: Change) -> Trail:
        changes, omitted = _collapsed((*self.changes, change)), self.omitted
        if len(changes) > MOST_CHANGES:
            middle = range(_KEPT_AT_EACH_END, len(changes) - _KEPT_AT_EACH_END)
            at = min(middle, key=lambda i: changes[i].loss or 0.0)
            changes, omitted = changes[:at] + changes[at + 1 :], omitted + changes[at].count
        loss = max(self.loss, change.loss or 0.0)
        has_changed = self.has_changed or change.cause is not Occasion.INHERITED
        return Trail(self.origin, changes, omitted, loss, has_changed, self.unseen, self.is_partial)


def _collapsed(changes: tuple[Change, ...]) -> tuple[Change, ...]:
    """Fold a run of changes at the end into the same run just before it."""
    keys = [change.key for change in changes]
    for length in range(1, len(keys) // 2 + 1):
        if keys[-1] == keys[-1 - length] and keys[-length:] == keys[-2 * length : -length]:
            runs = changes[-2 * length : -length], changes[-length:]
            return (*changes[: -2 * length], *map(Change.merged, *runs))
    return changes


def followed(trails: Iterable[Trail]) -> Trail:
    """Return the one that lost most, else the first that changed, else the first."""
    return max(trails, key=lambda trail: (trail.loss, trail.has_changed))
