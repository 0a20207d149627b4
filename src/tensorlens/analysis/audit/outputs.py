"""Collect what a run produced, measure each piece against its twin, and rule on it."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tensorlens.analysis.audit.auditor import Auditor
from tensorlens.analysis.audit.errors import Element, Error, measure, worst_elements
from tensorlens.analysis.audit.history import History
from tensorlens.analysis.audit.inputs import reachable
from tensorlens.analysis.audit.judge import Ruling, correct_digits, rule_on
from tensorlens.analysis.audit.thresholds import ABSORBED_SHARE, FLOAT64_UNIT
from tensorlens.analysis.twin.libraries import library_of
from tensorlens.analysis.twin.places import Number, number_of
from tensorlens.analysis.twin.values import Value, Words, value_of
from tensorlens.tracing.sites import source_of

RESULT = "result"
# In these few bits, one weight whose updates vanish is a finding. In float32 the odd one does no harm.
_SHORT_FORMAT = 2.0**-16
_FLOAT64 = number_of("float64", 8)


@dataclass(frozen=True)
class Measured:
    """One output, judged."""

    path: str
    number: Number
    size: int
    history: History  # with the error of this very array
    ruling: Ruling
    digits: float
    worst: tuple[Element, ...] = ()
    has_nan: bool = False
    has_inf: bool = False
    was_written: bool = False


def members(value: Any) -> Iterable[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple):
        return zip(getattr(type(value), "_fields", range(len(value))), value, strict=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(each.name, getattr(value, each.name)) for each in dataclasses.fields(value)]
    return None


def paths(value: Any, path: str = "", ancestors: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    inner = members(value)
    if inner is None:
        yield path, value
    elif id(value) not in ancestors:
        for key, item in inner:
            yield from paths(item, f"{path}.{key}" if path else str(key), (*ancestors, id(value)))


def rebuilt(value: Any, change: Callable[[Any], Any], ancestors: tuple[int, ...] = ()) -> Any:
    """Return the same structure, of the same types where they allow it, with each leaf changed."""
    inner = members(value)
    if inner is None or id(value) in ancestors:
        return change(value)
    items = {key: rebuilt(item, change, (*ancestors, id(value))) for key, item in inner}
    if isinstance(value, list | tuple):
        make = getattr(type(value), "_make", type(value))
        try:
            return make(list(items.values()))
        except TypeError:
            return tuple(items.values())
    if isinstance(value, Mapping) and not isinstance(value, dict):
        return items
    twin = copy.copy(value)
    for key, item in items.items():
        if isinstance(twin, dict):
            twin[key] = item
        else:
            object.__setattr__(twin, key, item)
    return twin


class Collector:
    """Reads a finished run's outputs out of the auditor's ledger."""

    def __init__(self, auditor: Auditor, stand_ins: dict[int, Any]) -> None:
        self._auditor, self._ledger = auditor, auditor.ledger
        self._stand_ins = stand_ins
        self._judged: set[Any] = set()
        self.outputs: dict[str, Measured] = {}

    def read(self, source: Any) -> tuple[Value, History] | None:
        value = value_of(self._stand_ins.get(id(source), source))
        return None if value is None else (value, self._ledger.read(value))

    def reference(self, source: Any) -> Any:
        found = self.read(source)
        if found is None:
            return source
        value, _ = found
        wide = value.twin.hi if value.twin else value.widened()
        if value.space.dtype_name(wide) == "uint64" and not (
            0 in value.shape or wide.max() >= 2**63
        ):
            wide = value.space.cast(wide, "int64")
        wide = value.space.copy(wide)
        if (library := library_of(source)) is not None:
            return library.present(wide, source)
        return wide[()] if isinstance(source, np.generic) else wide.item()

    def add_returned(self, path: str, returned: Any, given: set[int], skip_strangers: bool) -> None:
        """Judge what a call returned or a cell assigned. `given` holds the ids of the inputs."""
        for name, leaf in paths(returned, path):
            found = self.read(leaf)
            if found is None:
                self._add_object(name, leaf, skip_strangers)
                continue
            value, history = found
            if history.step is None:
                shadow = self._ledger.shadow(value)
                if skip_strangers or id(leaf) in given:
                    continue
                if shadow and shadow.note in self._auditor.known_inputs and not history.unchecked:
                    history = replace(history, step=self._auditor.view_step())
            self._add(name or RESULT, value, history)

    def _add_object(self, path: str, leaf: Any, skip_strangers: bool) -> None:
        """Judge the arrays that a returned object holds, such as a model or a result record."""
        found = (
            [(name, self.read(each)) for name, each in reachable([(path, leaf)])]
            if not callable(leaf) or hasattr(leaf, "forward")
            else []
        )
        computed = [
            (name, x) for name, x in found if x and x[1].step and (x[1].absolute or x[1].unchecked)
        ]
        is_table = any(hasattr(type(leaf), name) for name in ("__array__", "toarray"))
        if (
            is_table
            and not isinstance(leaf, np.generic)
            and getattr(getattr(leaf, "dtype", None), "kind", "f") in "fciubO"
        ):
            unseen = self._auditor.opaque_results.get(type(leaf))
            if unseen or not skip_strangers:
                assert _FLOAT64 is not None
                history = History(unchecked=frozenset({unseen} if unseen else ()))
                if unseen:
                    unseen.unchecked = unseen.remark
                self._record(path or RESULT, _FLOAT64, 0, history)
            return
        for name, (value, history) in computed:
            self._add(name or RESULT, value, history)

    def add_side_effects(self, roots: list[tuple[str, Any]]) -> None:
        """Judge the gradients, and the arrays that were there before and have been written."""
        gradients, written = dict(self._auditor.gradients), dict(self._ledger.written_inputs)
        if not gradients and not written:
            return
        named = list(reachable(roots))
        names = {id(item): name for name, item in named}
        for key, gradient in gradients.items():
            leaf = gradient.leaf()
            library = library_of(leaf)
            path = f"{names.get(key) or 'a leaf'}.grad"
            found = library and self.read(library.gradient_of(leaf))
            if found and (found[1].absolute or not gradient.history.absolute):
                self._add(path, *found)
            else:  # it has been cleared since
                self._record(path, gradient.dtype, 0, gradient.history)
        for name, item in named:
            if (found := self.read(item)) and (shadow := self._ledger.shadow(found[0])):
                if shadow.note in self._ledger.written_inputs:
                    written.pop(shadow.note, None)
                    self._add(name, *found)
        for entry, number in written.items():
            if entry not in self._judged and entry.history.step:
                line = source_of(entry.history.step.site)
                self._record(
                    f"the array written by `{line}`", number, 0, entry.history, was_written=True
                )

    def finish(self) -> dict[str, Measured]:
        self._rule_on_updates()
        decision = self._auditor.decision
        if decision is not None:
            number = number_of("bool", 1)
            assert number is not None
            ruling = rule_on(decision, number, is_broken=False, is_update=False)
            if not self.outputs:
                self._record(RESULT, number, 1, decision)
            for path, output in self.outputs.items():
                if output.ruling.culprit is None:
                    self.outputs[path] = replace(output, ruling=ruling)
        return self.outputs

    def _rule_on_updates(self) -> None:
        """An update that vanishes leaves a weight right to the last digit, and untrained."""
        updates = defaultdict(list)
        for output in self.outputs.values():
            if output.was_written or (
                output.history.from_gradient and not _is_gradient(output.history)
            ):
                updates[output.number].append(output)
        for number, outputs in updates.items():
            lost = sum(each.size for each in outputs if each.history.absorbed)
            if number.unit > _SHORT_FORMAT or lost > ABSORBED_SHARE * sum(
                each.size for each in outputs
            ):
                for each in outputs:
                    if each.ruling.culprit is None:
                        ruling = rule_on(each.history, number, is_broken=False, is_update=True)
                        self.outputs[each.path] = replace(each, ruling=ruling)

    def _add(self, path: str, value: Value, history: History) -> None:
        shadow = self._ledger.shadow(value)
        place = value.place
        key = place and (
            shadow,
            place.start + place.offset,
            place.shape,
            place.strides,
            place.number,
        )
        if key and key in self._judged:
            return
        self._judged.update((key, shadow and shadow.note))
        error, worst = measure_output(value, history)
        if error.absolute:
            quiet = history.noise is not None
            history = replace(
                history,
                absolute=error.absolute,
                magnitude=error.magnitude,
                error=history.error if quiet else error.relative,
                rms=history.rms if quiet else error.rms,
            )
        else:
            history = replace(history, absolute=0.0, error=0.0, rms=0.0, noise=None)
        was_written = shadow is not None and shadow.note in self._ledger.written_inputs
        size = math.prod(value.shape)
        self._record(path, value.number, size, history, error, worst, was_written)

    def _record(
        self,
        path: str,
        number: Number,
        size: int,
        history: History,
        error: Error | None = None,
        worst: tuple[Element, ...] = (),
        was_written: bool = False,
    ) -> None:
        nan, inf = (
            (error.nan, error.inf) if error else (bool(history.first_nan), bool(history.first_inf))
        )
        vanished = error is not None and not error.magnitude and size > 0
        ruling = rule_on(history, number, is_broken=nan or inf or vanished, is_update=False)
        unique, count = path, 1
        while unique in self.outputs:
            count += 1
            unique = f"{path} ({count})"
        digits = correct_digits(history, number)
        self.outputs[unique] = Measured(
            unique, number, size, history, ruling, digits, worst, nan, inf, was_written
        )


def _is_gradient(history: History) -> bool:
    return history.step is not None and history.step.backward


def measure_output(value: Value, history: History) -> tuple[Error, tuple[Element, ...]]:
    twin = value.twin or Words(value.widened())
    error = measure(value, twin, whole_range=_is_gradient(history))
    if not error.absolute:
        return error, ()
    worst = worst_elements(value, twin, error)
    if len(value.shape) > 1 and error.relative > 4 * (history.coarsest_unit or FLOAT64_UNIT):
        error = measure(value, twin, typical=error.typical, careful=True)
    return error, worst
