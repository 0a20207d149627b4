"""The twin and the history of every live value of a watched run."""

from __future__ import annotations

import zlib
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from tensorlens.analysis.audit.history import History, Step, merge
from tensorlens.analysis.twin.libraries import library_of
from tensorlens.analysis.twin.shadows import Buffers, Reinterpreted, Scalars, Shadow
from tensorlens.analysis.twin.values import Twin, Value
from tensorlens.arrays.memory import HOST, DType, Location


@dataclass(slots=True, eq=False)
class Entry:
    history: History
    is_input: bool  # the buffer was there before the run
    sealed_by: Step | None = None


@cache
def input_history(number: DType) -> History:
    return History(working_unit=number.unit, from_arrays=True)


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
        return self._buffers.find(value.place) if value.place else None

    def knows(self, value: Value) -> bool:
        return self.shadow(value) is not None if value.place else self.knows_scalar(value.source)

    def knows_scalar(self, scalar: Any) -> bool:
        return self.scalar(scalar) is not None

    def release(self, value: Value, step: Step) -> None:
        """Let go of a buffer, since a weak reference would keep it from being resized."""
        if self.read(value).absolute:
            step.remark = "the array was resized in place, which its twin cannot follow"
            self.escape = step
        if value.place is not None:
            self._buffers.release(id(value.place.owner))

    def read(self, value: Value, step: Step | None = None) -> History:
        """Give the value its twin, and return its history. A stranger is taken for an input."""
        if value.place is None:
            return self._read_scalar(value)
        shadow = self._buffers.find(value.place)
        if shadow is None:
            history = self._strangers_history(value)
            self._buffers.add(value.place, Entry(history, is_input=not history.unchecked))
            return history
        if shadow.seal is not None:
            self.check_seal(value)
        history = shadow.note.history
        try:
            hi, lo = shadow.read(value.place)
        except Reinterpreted:
            if step is None:
                return History(from_arrays=True)
            step.unchecked = "it reads the bits of an inexact array as another dtype"
            return History(step, from_arrays=True, unchecked=history.unchecked | {step})
        value.twin = None if hi is None else Twin(hi, lo)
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
        history, library = input_history(value.number), library_of(value.source)
        if (
            self.escape is None
            or not value.is_float
            or (library and library.is_trained(value.source))
        ):
            return history
        self.escape.unchecked = self.escape.remark
        return replace(history, step=self.escape, unchecked=frozenset({self.escape}))

    def write(self, value: Value, twin: Twin | None, history: History, fresh: bool = False) -> None:
        """Record what a step put into a value. `fresh` says that no one else holds the twin."""
        place = value.place
        if isinstance(value.source, int):
            return  # Python shares its small integers, so they cannot go by identity
        if place is None:
            hi = None if twin is None else twin.hi.item()
            lo = 0.0 if twin is None or twin.lo is None else twin.lo.item()
            self._scalars.add(value.source, hi, lo, history)
            return
        shadow = self._buffers.find(place) or self._buffers.add(place, Entry(history, False))
        if 0 in place.shape:
            return
        entry, fills = shadow.note, shadow.is_filled_by(place)
        entry.history = (
            history if fills or entry.history is history else merge(entry.history, history)
        )
        shadow.seal = None
        if entry.is_input:
            self.written_inputs[entry] = value.number
        if twin is None and (fills or shadow.hi is None):
            shadow.forget()
            return
        hi, lo = twin or Twin(value.widened())
        try:
            shadow.write(place, hi, lo, may_keep=fresh)
        except Reinterpreted:
            self._lose(shadow, history.step, "it writes into an inexact array as another dtype")

    def seal(self, value: Value, step: Step) -> None:
        """Remember a buffer's bytes, to tell later whether unseen code wrote to it."""
        shadow = self.shadow(value)
        if shadow is not None and value.place is not None and value.space is HOST:
            shadow.seal = _checksum(shadow, value.place)
            shadow.note.sealed_by = step

    def check_seal(self, value: Value, keep: bool = True) -> None:
        shadow, place = self.shadow(value), value.place
        if shadow is None or place is None:
            return
        if shadow.seal is not None and shadow.seal != (checksum := _checksum(shadow, place)):
            step = shadow.note.sealed_by
            assert step is not None
            self._lose(shadow, step, step.remark)
            shadow.seal = checksum
            if shadow.note.is_input:
                self.written_inputs[shadow.note] = place.number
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


def _checksum(shadow: Shadow[Entry], place: Location) -> int:
    memory: Any = place.whole(shadow.start, shadow.nbytes)
    return zlib.crc32(memory.view(np.uint8))
