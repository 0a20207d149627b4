"""The twin and the history of every live value of a watched run."""

from __future__ import annotations

import ctypes
import zlib
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from tensorlens.analysis.audit.history import History, Step, merge
from tensorlens.analysis.audit.listed import ZEROS, DenseForm, Listed
from tensorlens.analysis.error import suspect
from tensorlens.analysis.twin.shadows import Buffers, Reinterpreted, Scalars, Shadow
from tensorlens.arrays.registry import (
    engine_of,
    is_a,
    locate,
    value_of,
)
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.dtypes import DType
from tensorlens.core.quiet import Quiet

# Every read compares this many stretches of a buffer, and so all of a small one.
_STRETCHES, _STRETCH_BYTES = 8, 512
_NEWEST_SCALARS = 4096
_STRANGER = (
    "it takes a value that was made out of sight, as on another thread or in a worker process"
)
_COLLECTED = "a library has made this array of a float that is wrong or unchecked"
_CHANGED = "it takes an array that was changed where tensorlens could not see"


@dataclass(slots=True, eq=False)
class Entry:
    history: History
    is_input: bool  # the buffer was there before the run
    sealed_by: Step | None = None
    checked_at: int = 0  # how many unseen calls there had been when its seal was last checked
    glimpse: tuple[int, int] | None = None  # the buffer's size, and a checksum of a part of it


@cache
def input_history(dtype: DType) -> History:
    return History(working_unit=dtype.unit, from_arrays=True)


CONSTANT = History()


def is_ruined(history: History) -> bool:
    return not history.noise and history.error > suspect(history.unit)


class TwinStore:
    def __init__(self) -> None:
        self._buffers: Buffers[Entry] = Buffers()
        self._scalars: Scalars[History] = Scalars()
        self._constants: Scalars[None] = Scalars()  # literals, and other floats that are inputs
        self.written_inputs: dict[Entry, DType] = {}
        # A stranger is put down to the latest step that ran unseen code, the user's own first.
        self.escape: Step | None = None
        self.unseen: Step | None = None
        self.unseen_calls = 0
        self.is_loading = False  # a call that can only return data is under way
        self.has_doubtful_scalars = False
        self.has_hidden_floats = False  # inexact ones have gone into an array of records or text
        self.scalar, self.write_scalar = self._scalars.find, self._scalars.add
        self.constant = self._constants.find
        self.digest_of, self.owned_by = self._buffers.digest_of, self._buffers.owned_by

    def close(self) -> None:
        self._buffers.clear()
        self._scalars.clear()
        self._constants.clear()

    def admit(self, number: Any) -> None:
        """Take a float or an array for an input, unless it is known."""
        if is_a(number, (float, complex)) and not is_a(number, np.generic):
            if not self.scalar(number):
                self._constants.add(number, None, 0.0, None)
        elif engine_of(number) or is_a(number, np.number):
            if (value := value_of(number)) is None or self.knows(value):
                return
            if value.location is None:
                self._scalars.add(number, None, 0.0, input_history(value.dtype))
            else:
                self._add(value, Entry(input_history(value.dtype), is_input=True))

    def admit_literal(self, array: object, step: Step) -> None:
        """Take what a library has made of Python's numbers for an input, unless one is in doubt."""
        self.admit(array)
        value = value_of(array) if self.has_doubtful_scalars else None
        if value and value.dtype.kind == "f" and value.space.xp is np:
            newest = self._scalars.newest(_NEWEST_SCALARS)
            doubtful = np.real([x for x, _, _, history in newest if _is_doubtful(history)])
            with Quiet():
                is_met = np.isin(doubtful.astype(value.real.dtype), value.real).any()
            if is_met and (shadow := self.shadow(value)):
                self._lose(shadow, step, _COLLECTED)

    def differ(self, a: object, b: object) -> bool:
        found = [self.scalar(each) or (each, None, 0.0, CONSTANT) for each in (a, b)]
        first, second = (
            (hi, lo, history.unchecked, history.lost, history.blind) for _, hi, lo, history in found
        )
        return first != second

    def is_computed(self, number: object) -> bool:
        return self.scalar(number) is not None

    def is_new(self, number: object) -> bool:
        value = value_of(number)
        return value is not None and value.is_float and not self.knows(value)

    def is_doubtful(self, scalar: object) -> bool:
        entry = self.scalar(scalar)
        return entry is not None and _is_doubtful(entry[3])

    def may_hide_floats(self, array: np.ndarray) -> bool:
        shadow = self._buffers.find(at) if (at := locate(array)) else None
        is_inexact = shadow and (shadow.hi is not None or _is_doubtful(shadow.note.history))
        return self.has_hidden_floats or bool(is_inexact)

    def shadow(self, value: Value) -> Shadow[Entry] | None:
        return self._buffers.find(value.location) if value.location else None

    def knows(self, value: Value) -> bool:
        if value.location:
            return self.shadow(value) is not None
        return bool(self.scalar(value.source) or self.constant(value.source))

    def has_met(self, array: object) -> bool:
        return (value := value_of(array)) is not None and self.knows(value)

    def release(self, value: Value, step: Step) -> None:
        """Let go of a buffer, since a weak reference would keep it from being resized."""
        if self.read(value).absolute:
            step.remark = "the array was resized in place, which its twin cannot follow"
            self.escape = self.unseen = step
        else:
            self.is_loading = True
        if value.location is not None:
            self._buffers.release(id(value.location.owner))

    def read(self, value: Value, step: Step | None = None) -> History:
        """Give the value its twin, and return its history. A stranger is unchecked."""
        if value.location is None:
            return self._read_scalar(value, step)
        shadow = self._buffers.find(value.location)
        if shadow is None:
            history = self._strangers_history(value, step)
            self._add(value, Entry(history, is_input=not history.unchecked))
            return history
        entry = shadow.note
        if shadow.seal is not None and entry.checked_at != self.unseen_calls:
            entry.checked_at = self.unseen_calls
            self.check_seal(value)
        if entry.glimpse != (glimpse := _glimpse(shadow)):
            if entry.glimpse and glimpse and entry.glimpse[0] == glimpse[0]:
                self._lose_unseen(shadow, value, self._suspect(step, _CHANGED))
            entry.glimpse = glimpse
        history = shadow.note.history
        try:
            value.twin = shadow.read(value, value.location)
            if shadow.perturbed:
                value.perturbed = shadow.perturbed.read(value, value.location)
        except Reinterpreted:
            if step is None:
                return History(from_arrays=True)
            step.unchecked = "it reads the bits of an inexact array as another dtype"
            return History(step, from_arrays=True, unchecked=history.unchecked | {step})
        return history

    def _add(self, value: Value, entry: Entry) -> Shadow[Entry]:
        at = value.location
        assert at is not None
        shadow = self._buffers.add(at.owner, at.start, at.nbytes, entry)
        entry.glimpse = _glimpse(shadow)
        return shadow

    def accept_change(self, value: Value) -> None:
        if shadow := self.shadow(value):
            shadow.note.glimpse, shadow.seal = _glimpse(shadow), None

    def _read_scalar(self, value: Value, step: Step | None) -> History:
        entry = self._scalars.find(value.source)
        if entry is None:
            is_known = isinstance(value.source, int) or self.constant(value.source)
            return CONSTANT if is_known else self._strangers_history(value, step)
        _, hi, lo, history = entry
        value.perturbed = history.perturbed
        if hi is not None:
            value.twin = Twin(np.asarray(hi), np.asarray(lo) if lo else None)
        return history

    def _strangers_history(self, value: Value, reader: Step | None) -> History:
        history, engine = input_history(value.dtype), engine_of(value.source)
        # A hook hears of each array that its library makes, except where unseen code runs.
        was_there = engine and not self.unseen and engine.is_made_under_hook(value.source)
        if was_there or self.is_loading or not (value.is_float or (self.escape and engine)):
            return history
        step = self._suspect(reader, _STRANGER)
        return replace(history, step=step, unchecked=frozenset({step}))

    def _suspect(self, reader: Step | None, reason: str) -> Step:
        unseen = self.escape or self.unseen
        step = unseen or reader or Step.unwatched("code")
        step.unchecked = step.remark if unseen else reason
        return step

    def write(self, value: Value, twin: Twin | None, history: History, fresh: bool = False) -> None:
        """Record what a step put into a value. `fresh` says that no one else holds the twin."""
        location = value.location
        if isinstance(value.source, int):
            return  # Python shares its small integers, so they cannot go by identity
        if location is None:
            hi = None if twin is None else twin.hi.item()
            lo = 0.0 if twin is None or twin.lo is None else twin.lo.item()
            self._scalars.add(value.source, hi, lo, history)
            self.has_doubtful_scalars |= _is_doubtful(history)
            return
        shadow = self._buffers.find(location) or self._buffers.add(
            location.owner, location.start, location.nbytes, Entry(history, False)
        )
        if 0 in location.shape:
            return
        entry, fills = shadow.note, shadow.is_filled_by(location)
        entry.history = (
            history if fills or entry.history is history else merge(entry.history, history)
        )
        shadow.seal, entry.glimpse = None, _glimpse(shadow)
        if entry.is_input:
            self.written_inputs[entry] = value.dtype
        perturbed, history.perturbed = history.perturbed, None
        second = None if fills else shadow.perturbed
        try:
            if perturbed or second:
                second = second or shadow.fork(value.space, is_empty=fills)
                second.write(
                    value,
                    location,
                    perturbed or twin or Twin(value.widened()),
                    may_keep=fresh and fills,
                )
            if twin is None and (fills or shadow.hi is None):
                shadow.forget()
            else:
                shadow.write(value, location, twin or Twin(value.widened()), may_keep=fresh)
            shadow.perturbed = second
        except Reinterpreted:
            self._lose(shadow, history.step, "it writes into an inexact array as another dtype")

    def add_dense(self, owner: object, start: int, nbytes: int) -> Shadow[Entry]:
        return self._buffers.add(owner, start, nbytes, Entry(CONSTANT, False))

    def write_dense(self, shadow: Shadow[Entry], form: DenseForm, made: Listed) -> None:
        """Do as `write` does, for a host array in C order that is all of its buffer."""
        entry, nbytes = shadow.note, form.nbytes
        entry.history = made.history
        entry.glimpse = nbytes, zlib.crc32(_bytes(nbytes).from_address(shadow.start))
        if entry.is_input:
            self.written_inputs[entry] = form.dtype
        if made.history.absolute:
            hi, lo = np.array(made.his), None if made.los is ZEROS else np.array(made.los)
            if len(form.shape) != 1:
                hi, lo = hi.reshape(form.shape), None if lo is None else lo.reshape(form.shape)
            shadow.hi, shadow.lo, shadow.dtype = hi, lo, form.dtype
            shadow.layout, shadow.whole = form.layout, form.whole
        else:
            shadow.forget()
        shadow.seal, shadow.perturbed, shadow.digest = None, None, made

    def keep_digest(self, value: Value, digest: Listed) -> None:
        if (
            value.location
            and (shadow := self.shadow(value))
            and shadow.is_filled_by(value.location)
        ):
            shadow.digest = digest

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
            self._lose_unseen(shadow, value, shadow.note.sealed_by)
            shadow.seal, shadow.note.glimpse = checksum, _glimpse(shadow)
        if not keep:
            shadow.seal = None

    def lose(self, value: Value, step: Step, reason: str) -> None:
        """A step has written to this array in a way that cannot be followed."""
        if shadow := self.shadow(value):
            step.unchecked = reason
            self._lose_unseen(shadow, value, step)
            shadow.note.glimpse = _glimpse(shadow)

    def _lose_unseen(self, shadow: Shadow[Entry], value: Value, step: Step | None) -> None:
        self._lose(shadow, step, step.unchecked or step.remark if step else "")
        if shadow.note.is_input:
            self.written_inputs[shadow.note] = value.dtype

    def _lose(self, shadow: Shadow[Entry], step: Step | None, reason: str) -> None:
        assert step is not None
        step.unchecked = reason
        shadow.forget()
        old = shadow.note.history
        shadow.note.history = History(
            step, working_unit=old.working_unit, from_arrays=True, unchecked=old.unchecked | {step}
        )


def _is_doubtful(history: History) -> bool:
    return (
        is_ruined(history) or history.is_in_doubt or bool(history.unchecked and history.from_arrays)
    )


def _glimpse(shadow: Shadow[Entry]) -> tuple[int, int] | None:
    start, size = shadow.start, shadow.nbytes
    if not start:
        return None
    if size <= _STRETCHES * _STRETCH_BYTES:
        return size, zlib.crc32(_bytes(size).from_address(start))
    stretch, checksum = _bytes(_STRETCH_BYTES), 0
    for at in range(_STRETCHES):
        offset = at * (size - _STRETCH_BYTES) // (_STRETCHES - 1)
        checksum = zlib.crc32(stretch.from_address(start + offset), checksum)
    return size, checksum


@lru_cache(maxsize=256)
def _bytes(size: int) -> Any:
    return ctypes.c_char * size


def _checksum(shadow: Shadow[Entry], value: Value) -> int:
    memory: Any = value.buffer(shadow.start, shadow.nbytes)
    return zlib.crc32(memory.view(np.uint8))
