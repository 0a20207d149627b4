"""A copy of an array of a run, with its twin and its history."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorlens.analysis.audit.history import History
from tensorlens.analysis.compare.findings import Findings, examine
from tensorlens.arrays import Block, adapt
from tensorlens.arrays.spaces import HOST_SPACE
from tensorlens.arrays.values import Twin, Value


class Snapshot(NamedTuple):
    value: Value
    history: History

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def size(self) -> int:
        return math.prod(self.value.shape)

    @property
    def twin(self) -> Twin:
        return self.value.truth()

    def moved(self, move: Callable[[Block], Block]) -> Snapshot:
        return Snapshot(self.value.mapped(move), self.history)

    def on_host(self) -> Snapshot:
        if isinstance(self.value.real, np.ndarray):
            return Snapshot(replace(self.value, space=HOST_SPACE), self.history)
        value = replace(self.value, real=self.value.widened(), _wide=None)
        return Snapshot(replace(value.mapped(HOST_SPACE.take), space=HOST_SPACE), self.history)

    def depends_on(self, other: Snapshot) -> bool:
        step = other.history.step
        return step is not None and bool(step.bit & self.history.upstream)


def permuted(value: Value, array: Block, order: tuple[int, ...]) -> Block:
    xp = value.space.xp
    return (getattr(xp, "permute_dims", None) or xp.transpose)(array, order)


def compared(a: Snapshot, b: Snapshot) -> Findings:
    """Return what `tl.compare` makes of the real values."""
    return examine(adapt(a.value.real), adapt(b.value.real))
