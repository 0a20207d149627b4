"""The twin and the history of every live value of a watched run."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from tensorlens.analysis.audit.history import History, Step, merge
from tensorlens.analysis.twin.shadows import Buffers, Reinterpreted, Scalars, Shadow
from tensorlens.arrays.registry import (
    engine_of,
)
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.dtypes import DType


@dataclass(slots=True, eq=False)
class Entry:
    history: History
    is_input: bool  # the buffer was there before the run
    sealed_by: Step | None = None


@cache
def input_history(dtype: DType) -> History:
    return History(working_unit=dtype.unit, from_arrays=True)


CONSTANT = History()


class TwinStore:
    def __init__(self) -> None:
        self._buffers: Buffers[Entry] = Buffers()
        self._scalars: Scalars[History] = Scalars()
        self.written_inputs: dict[Entry, DType] = {}
        # Once values have escaped to unseen code, any stranger may be that code's work.
        self.escape: Step | None = None
        self.scalar, self.write_scalar = self._scalars.find, self._scalars.add

    def close(self) -> None:
        self._buffers.clear()
        self._scalars.clear()

    def shadow(self, value: Value) -> Shadow[Entry] | None:
        return self._buffers.find(value.location) if value.location else None

    def knows(self, value: Value) -> bool:
        return self.shadow(value) is not None if value.location else self.knows_scalar(value.source)

    def knows_scalar(self, scalar: Any) -> bool:
        return self.scalar(scalar) is not None

    def release(self, value: Value, step: Step) -> None:
        """Let go of a buffer, since a weak reference would keep it from being resized."""
        if self.read(value).absolute:
            step.remark = "the array was resized in place, which its twin cannot follow"
            self.escape = step
        if value.location is not None:
            self._buffers.release(id(value.location.owner))

    def read(self, value: Value, step: Step | None = None) -> History:
        """Give the value its twin, and return its history. A stranger is taken for an input."""
        if value.location is None:
            return self._read_scalar(value)
        shadow = self._buffers.find(value.location)
        if shadow is None:
            history = self._strangers_history(value)
            self._buffers.add(value.location, Entry(history, is_input=not history.unchecked))
            return history
        if shadow.seal is not None:
            self.check_seal(value)
        history = shadow.note.history
        try:
            value.twin = shadow.read(value, value.location)
        except Reinterpreted:
            if step is None:
                return History(from_arrays=True)
            step.unchecked = "it reads the bits of an inexact array as another dtype"
            return History(step, from_arrays=True, unchecked=history.unchecked | {step})
        return history

    def _read_scalar(self, value: Value) -> History:
        entry = self._scalars.find(value.source)
        if entry is None:
            is_pythons = not isinstance(value.source, np.generic)
            return CONSTANT if is_pythons else self._strangers_history(value)
        _, hi, lo, history = entry
        if hi is not None:
            value.twin = Twin(np.asarray(hi), np.asarray(lo) if lo else None)
        return history

    def _strangers_history(self, value: Value) -> History:
        history, engine = input_history(value.dtype), engine_of(value.source)
        if (
            self.escape is None
            or not value.is_float
            or (engine and engine.is_trained(value.source))
        ):
            return history
        self.escape.unchecked = self.escape.remark
        return replace(history, step=self.escape, unchecked=frozenset({self.escape}))

    def write(self, value: Value, twin: Twin | None, history: History, fresh: bool = False) -> None:
        """Record what a step put into a value. `fresh` says that no one else holds the twin."""
        location = value.location
        if isinstance(value.source, int):
            return  # Python shares its small integers, so they cannot go by identity
        if location is None:
            hi = None if twin is None else twin.hi.item()
            lo = 0.0 if twin is None or twin.lo is None else twin.lo.item()
            self._scalars.add(value.source, hi, lo, history)
            return
        shadow = self._buffers.find(location) or self._buffers.add(location, Entry(history, False))
        if 0 in location.shape:
            return
        entry, fills = shadow.note, shadow.is_filled_by(location)
        entry.history = (
            history if fills or entry.history is history else merge(entry.history, history)
        )
        shadow.seal = None
        if entry.is_input:
            self.written_inputs[entry] = value.dtype
        if twin is None and (fills or shadow.hi is None):
            shadow.forget()
            return
        try:
            shadow.write(value, location, twin or Twin(value.widened()), may_keep=fresh)
        except Reinterpreted:
            self._lose(shadow, history.step, "it writes into an inexact array as another dtype")

    def seal(self, value: Value, step: Step) -> None:
        """Remember a buffer's bytes, to tell later whether unseen code wrote to it."""
        shadow = self.shadow(value)
        if shadow is not None and shadow.start:
            shadow.seal = _checksum(shadow, value)
            shadow.note.sealed_by = step

    def check_seal(self, value: Value, keep: bool = True) -> None:
        if (shadow := self.shadow(value)) is None:
            return
        if shadow.seal is not None and shadow.seal != (checksum := _checksum(shadow, value)):
            step = shadow.note.sealed_by
            assert step is not None
            self._lose(shadow, step, step.remark)
            shadow.seal = checksum
            if shadow.note.is_input:
                self.written_inputs[shadow.note] = value.dtype
        if not keep:
            shadow.seal = None

    def _lose(self, shadow: Shadow[Entry], step: Step | None, reason: str) -> None:
        assert step is not None
        step.unchecked = reason
        shadow.forget()
        old = shadow.note.history
        shadow.note.history = History(
            step, working_unit=old.working_unit, from_arrays=True, unchecked=old.unchecked | {step}
        )


def _checksum(shadow: Shadow[Entry], value: Value) -> int:
    memory: Any = value.buffer(shadow.start, shadow.nbytes)
    return zlib.crc32(memory.view(np.uint8))
