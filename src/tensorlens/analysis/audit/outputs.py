"""Collect what a run produced, and rule on what only all of it together shows."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from tensorlens.analysis.audit.auditor import Auditor
from tensorlens.analysis.audit.history import History, Step, merge
from tensorlens.analysis.audit.inputs import COLLECTIONS, Roots, named_arrays, reachable
from tensorlens.analysis.audit.judge import (
    Ruling,
    rule_on,
)
from tensorlens.analysis.audit.measuring import Measured, from_history, measure_output
from tensorlens.analysis.audit.settling import Settler
from tensorlens.analysis.audit.thresholds import (
    ABSORBED_SHARE,
    SHORT_FORMAT,
)
from tensorlens.analysis.verdict import FINE, Verdict
from tensorlens.arrays import adapt, is_array_like, whole
from tensorlens.arrays.registry import (
    columns,
    engine_of,
    value_of,
)
from tensorlens.arrays.spaces import HOST_SPACE
from tensorlens.arrays.values import Twin, Value
from tensorlens.core.dtypes import BOOL, FLOAT64
from tensorlens.core.trees import (
    members_of,
    walk,
)
from tensorlens.tracing.sites import Author, author_of_class, source_of

RESULT = "result"
# A longer list of floats is one series, such as the losses of a run, not that many results.
_LONGEST_RECORD = 16
# Views compute nothing and are not steps, yet a view of an input is an exact result.
_VIEW = Step.unwatched("view")
# Stands in for the values of an array that is sparse or lazy, or cannot be read.
_UNREAD = np.empty(0)


def is_series(x: object) -> bool:
    if type(x) is not list or len(x) <= _LONGEST_RECORD:
        return False
    return isinstance(x[0], float | np.floating) and all(type(each) is type(x[0]) for each in x)


def paths(returned: object) -> Iterator[tuple[str, Any]]:
    """Yield each leaf or series of a result with its path, as in `hidden_states.2`."""
    nodes = walk([("", returned)], lambda x: None if is_series(x) else members_of(x))
    return ((node.path, node.value) for node in nodes if node.is_leaf)


class Collector:
    """Reads a finished run's outputs out of the auditor's ledger."""

    def __init__(self, auditor: Auditor, stand_ins: dict[int, Any], keep: bool = False) -> None:
        self._auditor, self._ledger = auditor, auditor.store
        self._stand_ins, self._keep = stand_ins, keep
        self._judged: set[Any] = set()
        self._variables: list[str] = []  # the outputs that a cell assigned
        self._settler = Settler()
        self._settled: dict[int, tuple[object, Twin]] = {}  # holds each output, by its id
        self.outputs: dict[str, Measured] = {}
        self.passed_through: dict[str, Measured] = {}  # returned, but not made by the run

    def _read(self, source: Any) -> tuple[Value, History] | None:
        if is_series(source):
            return self._read_series(source)
        value = value_of(self._stand_ins.get(id(source), source))
        return None if value is None else (value, self._ledger.read(value))

    def _read_known(self, source: Any) -> tuple[Value, History] | None:
        """A library's objects are full of arrays of its own making, which are no results."""
        value = value_of(source)
        return (value, self._ledger.read(value)) if value and self._ledger.knows(value) else None

    def _read_series(self, series: list[Any]) -> tuple[Value, History] | None:
        parts = [found for each in series if (found := self._read(each))]
        return _stacked(series, parts, np.array)

    def reference(self, source: Any) -> Any:
        found = self._read(source) or self._read_table(source)
        if found is None:
            return source
        value, space = found[0], found[0].space
        if found[1].is_estimate and found[1].overstated > 1:
            value.twin = None  # which is further from the truth than the real values are
        twin = self._settled[id(source)][1] if id(source) in self._settled else value.twin
        wide = twin.hi if twin else value.widened()
        if space.dtype_name(wide) == "uint64" and (0 in value.shape or wide.max() < 2**63):
            wide = space.cast(wide, "int64")
        if (engine := engine_of(source)) is not None:
            return engine.present(space.copy(wide), source)
        return wide[()] if isinstance(source, np.generic) or wide.shape else wide.item()

    def add_returned(self, returned: Any, given: set[int] | None) -> None:
        """Judge what a call returned, apart from the inputs, whose ids are `given`.

        A cell assigns plain data too, so with None only what the run computed is judged.
        """
        for path, leaf in self._with_columns(paths(returned)):
            found = self._read(leaf) or self._read_table(leaf) or self._read_foreign(leaf)
            if found is None:
                if isinstance(leaf, int) and (value := value_of(leaf, integers=True)):
                    self._pass_through(path, value, History(_VIEW))
                self._add_members(path, leaf)
                continue
            value, history = found
            if history.step is None and not history.unchecked:
                shadow = self._ledger.shadow(value)
                is_argument = self._auditor.known_inputs.get(shadow.note) if shadow else None
                if given is None or id(leaf) in given:
                    self._pass_through(
                        path, value, replace(history, step=_VIEW if is_argument else None)
                    )
                    continue
                if is_argument is not None:
                    history = replace(history, step=_VIEW)
            self._add(self._measured(path, value, history))

    def _with_columns(self, leaves: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
        """Each column has its own scale. Two runs compare a table of one dtype as one array."""
        for path, leaf in leaves:
            found = columns(leaf)
            is_whole = found and leaf.shape[1:] in ((), (len(found),))  # no column is of text
            if not found or (self._keep and is_whole and len({x.dtype for _, x in found}) == 1):
                yield path, leaf
            elif len(found) == 1:
                yield path, found[0][1]
            else:
                yield from ((f"{path}.{name}".lstrip("."), array) for name, array in found)

    def _read_table(self, table: Any) -> tuple[Value, History] | None:
        parts = [x for _, array in columns(table) or () if (x := self._read(array))]
        shape = tuple(table.shape) if parts else ()
        if not parts or len(parts) * parts[0][0].real.size != math.prod(shape):
            return parts[0] if len(parts) == 1 and len(parts[0][0].real) == shape[0] else None
        return _stacked(table, parts, lambda words: np.stack(words, -1).reshape(shape))

    def _pass_through(self, path: str, value: Value, history: History) -> None:
        if self._keep:
            self.passed_through[path or RESULT] = self._measured(path, value, history)

    def _read_foreign(self, leaf: Any) -> tuple[Value, History] | None:
        """Read an array of a library that cannot be watched: pandas, a sparse one."""
        if isinstance(leaf, int | np.ndarray | np.generic) or not is_array_like(leaf):
            return None
        step = self._auditor.opaque_results.get(type(leaf))
        if step is not None:
            step.unchecked = step.unchecked or step.remark
        history = History(unchecked=frozenset({step} if step else ()))
        try:
            array = adapt(leaf) if self._keep else None
            is_dense = array is not None and not (array.info.sparse or array.info.lazy)
            value = value_of(array.read(whole(array.info.shape))) if array and is_dense else None
        except (TypeError, ValueError, RuntimeError):
            value = None
        return value or Value(leaf, FLOAT64, HOST_SPACE, _UNREAD), history

    def _add_members(self, path: str, holder: Any) -> None:
        """Judge the computed arrays that some other object holds, such as a model or a record."""
        if callable(holder) and not hasattr(holder, "forward"):
            return
        is_users = author_of_class(type(holder).__module__) is Author.USER
        for name, member in reachable([(path, holder)], every_float=True):
            is_result = is_users and (type(member) is not float or name.endswith("]"))
            is_result |= type(holder) in COLLECTIONS
            found = self._read(member) if is_result else self._read_known(member)
            if found and found[1].step and (found[1].absolute or found[1].unchecked):
                self._add(replace(self._measured(name, *found), was_returned=False))

    def add_variables(self, assigned: dict[str, Any], shown: object) -> None:
        """Judge what a cell assigned. The value that it ends in is never a mere temporary.

        Nor is a table, since what is made from one of its columns seems to be made from all.
        """
        self.add_returned(assigned, None)
        ids = {id(leaf) for _, leaf in paths(shown)}
        kept = {path for path, leaf in paths(assigned) if id(leaf) in ids}
        tables = ((path, leaf) for path, leaf in paths(assigned) if len(columns(leaf) or ()) > 1)
        kept.update(path for path, _ in self._with_columns(tables))
        self._variables = [path for path in self.outputs if path not in kept]

    def add_side_effects(self, roots: Roots) -> None:
        """Judge the gradients, and the arrays that were there before and have been written."""
        gradients, written = dict(self._auditor.gradients), self._ledger.written_inputs
        named = named_arrays(roots) if gradients or written else []
        names = {id(item): name for name, item in named}
        for key, gradient in gradients.items():
            leaf, path = gradient.leaf(), f"{names.get(key) or 'a leaf'}.grad"
            path, engine = leaf if type(leaf) is str else path, engine_of(leaf)
            found = engine and self._read(engine.gradient_of(leaf))
            if found and (found[1].absolute or not gradient.history.absolute):
                self._add_effect(path, found[0], replace(found[1], is_leafs_gradient=True))
            else:  # it has been cleared since
                self._add(from_history(path, gradient.dtype, gradient.history))
        for name, item in named:
            found = self._read_known(item)
            if found and (shadow := self._ledger.shadow(found[0])) and shadow.note in written:
                self._add_effect(name, *found)
        for entry, dtype in written.items():
            if entry not in self._judged and (step := entry.history.step):
                path = f"the array written by `{source_of(step.site) or step.op}`"
                self._add(replace(from_history(path, dtype, entry.history), was_written=True))

    def _add_effect(self, path: str, value: Value, history: History) -> None:
        if self._identity(value) not in self._judged:
            self._add(replace(self._measured(path, value, history), was_returned=False))

    def _identity(self, value: Value) -> Any:
        location = value.location
        where = location and (
            location.start + location.offset,
            location.shape,
            location.strides,
            location.dtype,
        )
        return self._ledger.shadow(value), where

    def _measured(self, path: str, value: Value, history: History) -> Measured:
        shadow = self._ledger.shadow(value)
        if shadow is not None:
            self._judged.update((self._identity(value), shadow.note))
        was_written = shadow is not None and shadow.note in self._ledger.written_inputs
        engine, before = engine_of(value.source), value.twin
        is_parameter = bool(engine and engine.is_trained(value.source))
        is_weight = was_written or is_parameter
        output = measure_output(path or RESULT, value, history, self._settler, is_weight)
        if value.twin is not None and value.twin is not before:
            self._settled[id(value.source)] = value.source, value.twin
        kept = value.copied() if self._keep else None
        return replace(
            output,
            was_written=was_written,
            is_parameter=is_parameter,
            kept=kept,
            is_unread=value.real is _UNREAD,
        )

    def _add(self, output: Measured) -> None:
        path, count = output.path, 1
        while path in self.outputs:
            count += 1
            path = f"{output.path} ({count})"
        self.outputs[path] = replace(output, path=path)

    def finish(self) -> dict[str, Measured]:
        self._rule_on_updates()
        if (decision := self._auditor.choices.flipped) is not None:
            # Any output may hang on the way that Python went.
            ruling = rule_on(decision, BOOL)
            if not self.outputs:
                self._add(from_history(RESULT, BOOL, decision))
            for path, output in self.outputs.items():
                if output.ruling.culprit is None:
                    history = output.history if ruling.culprit else decision
                    branched = replace(ruling, is_branch=True)
                    self.outputs[path] = replace(output, history=history, ruling=branched)
        if doubts := self._auditor.choices.unchecked:
            for path, output in self.outputs.items():
                if output.ruling.verdict in FINE:
                    history = replace(output.history, unchecked=doubts)
                    ruling = Ruling(Verdict.UNDECIDED)
                    self.outputs[path] = replace(output, history=history, ruling=ruling)
        for path in self._variables:
            output = self.outputs[path]
            self.outputs[path] = replace(output, is_temporary=self._is_harmless(output))
        return self.outputs

    def _is_harmless(self, variable: Measured) -> bool:
        """Whether a variable is not ok, and yet every result that was made from it is."""
        if variable.ruling.verdict in FINE or variable.was_written:
            return False
        made = [each for each in self.outputs.values() if _is_made_from(each, variable)]
        results = [x for x in made if not any(_is_made_from(later, x) for later in made)]
        return bool(results) and all(each.ruling.verdict in FINE for each in results)

    def _rule_on_updates(self) -> None:
        """An update that vanishes leaves a weight right to the last digit, and untrained."""
        groups = defaultdict(list)
        for each in self.outputs.values():
            if each.was_written or (each.history.from_gradient and not each.history.is_gradient):
                groups[each.dtype, "all"].append(each)
                if each.is_parameter:  # which an optimizer's state would outnumber
                    groups[each.dtype, "weights"].append(each)
        for (dtype, _), updates in groups.items():
            vanished = [each for each in updates if each.history.absorbed]
            share = sum(x.size for x in vanished) / (sum(x.size for x in updates) or 1)
            # In so few bits one such weight is a finding. In float32 the odd one always is.
            if dtype.unit > SHORT_FORMAT or share > ABSORBED_SHARE:
                for each in vanished:
                    if each.ruling.culprit is None:
                        ruling = Ruling(Verdict.UNSTABLE, each.history.absorbed)
                        self.outputs[each.path] = replace(each, ruling=ruling)


def _stacked(
    source: object, parts: list[tuple[Value, History]], stack: Callable[[list[Any]], np.ndarray]
) -> tuple[Value, History]:
    twins = [value.truth() for value, _ in parts]
    lows = stack([np.zeros(np.shape(x.hi)) if x.lo is None else x.lo for x in twins])
    twin = Twin(stack([each.hi for each in twins]), lows if lows.any() else None)
    histories = [history for _, history in parts if history.step] or [parts[0][1]]
    real = stack([value.real for value, _ in parts])
    return Value(source, parts[0][0].dtype, HOST_SPACE, real, twin=twin), reduce(merge, histories)


def _is_made_from(later: Measured, earlier: Measured) -> bool:
    ours, theirs = later.history.upstream, earlier.history.upstream
    return ours != theirs and theirs > 0 and ours & theirs == theirs
