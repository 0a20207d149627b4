"""What is found out about a sum, as frozen data."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from tensorlens.analysis.audit.history import Step
from tensorlens.core.faults import Unsupported

Additions = tuple[tuple[int, ...], ...]


class Division(NamedTuple):
    """How a mean gets from its sum to its result."""

    by_reciprocal: bool
    dtype: str
    either_fits: bool = False  # the other way gave the same bits in all that was tried


@dataclass(frozen=True)
class Order:
    """One way to add n terms. They are nodes 0 to n - 1, and addition k makes node n + k."""

    additions: Additions = field(repr=False)
    dtypes: tuple[str, ...] = field(repr=False)  # what each addition's result is rounded to
    fused: frozenset[int] = field(default=frozenset(), repr=False)  # products that are not rounded
    division: Division | None = None
    accumulator: str = ""  # the commonest of `dtypes`
    count: int = 0

    @property
    def terms(self) -> int:
        return 1 + sum(len(each) - 1 for each in self.additions)


class Outcome(Enum):
    EXACT = auto()
    ONLY_ON_RANDOM = auto()  # the orders replay on random operands, and not on the real ones
    NO_REPLAY = auto()
    ONLY_ALONE = auto()  # they replay the step by itself, but compiled code gave other bits
    ONLY_WATCHED = auto()  # they replay, but an unwatched call may run another kernel
    COMPENSATED = auto()  # with no orders, if not even a huge term makes it lose one
    # With the rest there are no orders.
    NO_SUM = auto()
    INTEGERS = auto()
    VARIES = auto()
    TOO_LARGE = auto()
    UNDECIDED = auto()


class NoOrder(Unsupported):
    def __init__(self, why: str, outcome: Outcome = Outcome.UNDECIDED) -> None:
        super().__init__(why)
        self.outcome = outcome


@dataclass(frozen=True)
class Study:
    outcome: Outcome
    why: str = ""  # there are no orders
    orders: tuple[Order, ...] = ()  # by their first position
    chosen: np.ndarray | None = None  # the number of each position's order, in the result's shape
    factors: tuple[str, ...] = ()  # their dtypes: two for a sum of products
    has_bias: bool = False  # which is the last term
    calls: int = 0
    mismatched: int = 0  # positions at which the replay misses the real result
    is_bland: bool = False  # the real operands give the same bits in another order
    step: Step | None = None
    device: str = ""
    is_compiled: bool = False  # it ran within a larger program, and was probed by itself
    shares_memory: bool = False  # two of its operands do
    later: Step | None = None  # the last one after it that adds too, and cannot be probed
