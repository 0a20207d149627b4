"""An auditor that also keeps what two runs are compared by: layers, draws, choices and inputs."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from tensorlens.analysis.audit.auditor import Auditor, Prepared
from tensorlens.analysis.audit.history import History, Step
from tensorlens.analysis.audit.measuring import with_measured_error
from tensorlens.analysis.audit.operands import Operands
from tensorlens.analysis.audit.outputs import paths
from tensorlens.analysis.audit.store import Entry
from tensorlens.analysis.runs.settings import Setting, setting_of
from tensorlens.analysis.runs.snapshots import Snapshot
from tensorlens.analysis.runs.sums import Sums
from tensorlens.arrays.registry import value_of
from tensorlens.arrays.values import Value
from tensorlens.core.quiet import Quiet
from tensorlens.core.trees import leaves
from tensorlens.operations.calls import Call, LayerCall, Role
from tensorlens.operations.entry import Kind, Trait

CALLS_KEPT = 256  # of each layer
# At 12 to 24 bytes each: what goes into and out of layers, and the scores that choices go by.
ELEMENTS_KEPT, SCORES_KEPT = 1 << 28, 1 << 25
_INPUTS_KEPT, _SETTINGS_KEPT = 8, 64  # of each call of a layer
# All but the first four bits of a float64's significand: zero for 1, 0.5, 3 and their like.
_LONG_BITS = (1 << 48) - 1
_PICKERS = Kind.OTHER, Kind.MOVE  # torch's topk, sort and max move values, and give their indices


@dataclass(eq=False)
class Visit:
    """One call of a layer."""

    call: LayerCall
    parent: Visit | None
    inputs: dict[str, Snapshot]  # by position or keyword; an array that is passed twice counts once
    settings: list[Setting] = field(default_factory=list)  # of the steps of its own code
    output: Snapshot | None = None
    writes_weights: bool = False  # as a batch norm does in training
    time: int = 0  # how many visits had ended before this one

    @property
    def name(self) -> str:
        return self.call.name

    @property
    def kind(self) -> str:
        return self.call.kind

    @property
    def input(self) -> Snapshot | None:
        return next(iter(self.inputs.values()), None)

    @cached_property
    def weights(self) -> dict[str, Any]:
        return self.call.weights()

    @property
    def has_statistics(self) -> bool:
        return not self.call.has_children and any(map(is_statistic, self.weights))

    @property
    def is_training(self) -> bool:
        """A library with no such mode shows it by updating its statistics."""
        return self.call.is_training or (self.writes_weights and self.has_statistics)


def is_statistic(weight: str) -> bool:
    return "running_" in weight or "moving_" in weight


class Draw(NamedTuple):
    step: Step
    fingerprint: tuple[float, ...]
    visit: Visit | None
    time: int


class Pick(NamedTuple):
    """Indices that were made from floats, as by argmax or topk."""

    step: Step
    scores: Snapshot
    indices: Value
    time: int


class Recorder(Auditor):
    needs_operands = True

    def __init__(self) -> None:
        super().__init__()
        self.visits: list[Visit] = []  # as they ended
        self.draws: list[Draw] = []
        self.sums = Sums()
        self._picks: list[Pick] = []
        # Indices that came with values, and that nothing has read: by their buffer, kept alive.
        self._unused: dict[int, tuple[Pick, Any]] = {}
        self.layers_cut_short = False
        self.inputs: dict[tuple[Entry, Any], Value] = {}  # each view of one, as it is first read
        self.course = 0  # a hash of the steps with their settings, which no dtype changes
        self.settings: set[Setting] = set()
        self._literals: set[int] = set()
        self._calls: Counter[int] = Counter()
        self._room, self._room_for_scores = ELEMENTS_KEPT, SCORES_KEPT
        self._open: list[Visit] = []
        self._kept: dict[tuple[int, Any], tuple[object, Snapshot]] = {}  # which pins the id

    @property
    def picks(self) -> list[Pick]:
        """A `max` or a `sort` chooses nothing if only its values are used."""
        unused = {id(pick) for pick, _ in self._unused.values()}
        return [pick for pick in self._picks if id(pick) not in unused]

    def note_uses(self, values: Iterable[Value | None]) -> None:
        for value in values if self._unused else ():
            if value and value.location:
                self._unused.pop(_buffer(value), None)

    def layer_starts(self, call: LayerCall, args: Any) -> None:
        self._calls[id(call.layer)] += 1
        self.layers_cut_short |= self._calls[id(call.layer)] > CALLS_KEPT
        inputs: dict[str, Snapshot] = {}
        for path, kept in islice(self._arrays(call, args), _INPUTS_KEPT):
            if all(kept is not each for each in inputs.values()):
                inputs[path.partition(".")[2]] = kept
        self._open.append(Visit(call, self._open[-1] if self._open else None, inputs))

    def layer_ends(self, call: LayerCall, output: Any) -> None:
        while (visit := self._open.pop()).call is not call:
            continue  # that layer raised an error, which this one has caught
        if not (call.has_children and (call.is_outermost or call.only_chains)):
            _, visit.output = next(self._arrays(call, output), ("", None))
        if visit.output is not None:
            visit.time = len(self.visits)
            self.visits.append(visit)

    def _arrays(self, call: LayerCall, tree: Any) -> Iterator[tuple[str, Snapshot]]:
        """Yield the path and the one snapshot of each array, however many layers it passes."""
        for path, leaf in paths(tree) if self._calls[id(call.layer)] <= CALLS_KEPT else ():
            value = value_of(leaf)
            if value is None or value.location is None or 0 in value.shape:
                continue
            history = self.store.read(value)
            # Each write makes a new history, but inputs all share one.
            owner = history if history.step else self.store.shadow(value)
            key = id(owner), _view(value)
            if key not in self._kept:
                self._room -= math.prod(value.shape)
                self.layers_cut_short |= self._room < 0
                if self._room < 0:
                    return
                self._kept[key] = owner, _snapshot(value, history)
            yield path, self._kept[key][1]

    def after(self, call: Call, prepared: Prepared, result: Any) -> None:
        super().after(call, prepared, result)
        visit = self._open[-1] if self._open else None
        if setting := setting_of(call, self._is_computed):
            self.course = hash((self.course, setting))
        if setting and call.role is not Role.VIEW:
            if visit and len(visit.settings) < _SETTINGS_KEPT:
                visit.settings.append(setting)
            if len(self.settings) < _SETTINGS_KEPT**2:
                self.settings.add(setting)
        if not isinstance(prepared, Operands):
            return
        if not call.backward:
            self.note_uses(prepared.values.values())
        for value in prepared.values.values():
            shadow = self.store.shadow(value)
            if shadow and shadow.note.is_input:
                key = shadow.note, _view(value)
                self.inputs.setdefault(key, replace(value, twin=None, _wide=None))
                if visit and call.overwrites and shadow.note in self.store.written_inputs:
                    visit.writes_weights = True
        if call.operator.has(Trait.ADDS_TERMS) and call.role is Role.PURE and not call.overwrites:
            with Quiet():
                self.sums.note(call, prepared, result, self.steps.values())
        is_draw = call.role is Role.RANDOM or call.draws_at is not None
        if is_draw or call.is_literal:
            made = leaves([result, *call.overwrites])[call.draws_at :]
            drawn = [x for each in made if (x := value_of(each, True))]
            if not is_draw:
                self._literals.update(_long_bits(x, x.real) for x in drawn if x.is_float)
            elif drawn and 0 not in drawn[0].shape:
                fingerprint = _fingerprint(drawn[0])
                self.draws.append(Draw(prepared.step, fingerprint, visit, len(self.visits)))
        elif call.role is Role.PURE and call.operator.kind in _PICKERS and not call.backward:
            self._note_pick(call, prepared, result)

    def _is_computed(self, number: float) -> bool:
        entry = self.store.scalar(number)
        return bool(entry and entry[3].from_arrays)

    def _note_pick(self, call: Call, operands: Operands, result: Any) -> None:
        if len(operands.carried) != 1 or not (scores := operands.carried[0]).is_float:
            return
        made = leaves(result) or [None]
        indices, size = value_of(made[-1]), math.prod(scores.shape)
        if indices is None or not 1 < size <= self._room_for_scores:
            return
        are_indices = indices.dtype.kind == "i" or call.operator.has(Trait.GIVES_INDICES)
        if are_indices and _axes_changed(scores.shape, indices.shape) <= 1:
            self._room_for_scores -= size
            self.store.read(indices)
            kept = _snapshot(scores, operands.histories[0])
            self._picks.append(Pick(operands.step, kept, indices.copied(), len(self.visits)))
            if len(made) > 1:
                self._unused[_buffer(indices)] = self._picks[-1], made[-1]

    @cached_property
    def constants_sum(self) -> int:
        """A checksum of the constants that may have been rounded, whatever their arrangement."""
        total = sum(self._literals)
        for entry, value in {entry: x for (entry, _), x in self.inputs.items()}.items():
            if value.is_float and not self.known_inputs.get(entry) and (at := value.location):
                total += _long_bits(value, value.buffer(at.start, at.nbytes))
        return total % 2**64


def _buffer(value: Value) -> int:
    at = value.location
    return (at.start or id(at.owner)) if at else id(value)


def _view(value: Value) -> Any:
    at = value.location
    return at and (at.start, at.offset, at.shape, at.strides, at.dtype.name)


def _snapshot(value: Value, history: History) -> Snapshot:
    with Quiet():
        return Snapshot(value.copied(), with_measured_error(value, history)[0])


def _axes_changed(given: tuple[int, ...], made: tuple[int, ...]) -> int:
    return sum(x != y for x, y in zip(given, made, strict=True)) if len(given) == len(made) else 1


def _long_bits(value: Value, array: Any) -> int:
    space = value.space
    wide = space.cast(array.real if value.dtype.kind == "c" else array, "float64").reshape(-1)
    return int((wide.view(space.xp.int64) & _LONG_BITS).sum())


def _fingerprint(value: Value) -> tuple[float, ...]:
    """Equal draws have equal fingerprints, also if one side drew them in a wider dtype."""
    flat = value.space.cast(
        abs(value.real) if value.dtype.kind == "c" else value.real, "float64"
    ).reshape(-1)
    return (
        len(flat),
        *(float(f"{float(x):.5g}") for x in (flat[::2].sum(), flat[::3].sum(), flat[-1])),
    )
