"""An auditor that also keeps what two runs are compared by: layer outputs, draws and constants."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

from tensorlens.analysis.audit.auditor import Auditor, Prepared
from tensorlens.analysis.audit.history import History, Step
from tensorlens.analysis.audit.measuring import with_measured_error
from tensorlens.analysis.audit.operands import Operands
from tensorlens.analysis.audit.outputs import paths
from tensorlens.analysis.audit.store import Entry
from tensorlens.arrays.registry import (
    value_of,
)
from tensorlens.arrays.values import Value
from tensorlens.core.quiet import Quiet
from tensorlens.core.trees import (
    leaves,
)
from tensorlens.operations.calls import Call, LayerCall, Role

# A recurrent cell is called once a time step, and a difference shows in the first few.
CALLS_KEPT = 8
# Layer outputs are kept up to this many elements a side, at 12 to 24 bytes each.
ELEMENTS_KEPT = 1 << 28
# All but the first four bits of a float64's significand: zero for 1, 0.5, 3 and their like.
_LONG_BITS = (1 << 48) - 1


class Snapshot(NamedTuple):
    value: Value
    history: History


class Draw(NamedTuple):
    step: Step
    fingerprint: tuple[float, ...]


@dataclass(eq=False)
class Layer:
    name: str
    kind: str
    weights: Callable[[], dict[str, Any]]
    is_training: bool
    is_leaf: bool
    output: Snapshot
    input: Snapshot | None
    fed_by: Layer | None  # the layer whose output it took as it was

    @cached_property
    def weight_count(self) -> int:
        return sum(math.prod(weight.shape) for weight in self.weights().values())

    @property
    def has_weights(self) -> bool:
        return self.weight_count > 0


class Recorder(Auditor):
    def __init__(self) -> None:
        super().__init__()
        self.layers: list[Layer] = []
        self.draws: list[Draw] = []
        self.layers_cut_short = False
        self.constants: dict[Entry, Value] = {}
        self._literal_bits = 0
        self._calls: Counter[str] = Counter()
        self._room = ELEMENTS_KEPT
        self._inputs: dict[int, tuple[Snapshot | None, Layer | None]] = {}
        # By the id of the history that a layer's output had, which is held so that the id stays.
        self._makers: dict[int, tuple[History, Layer]] = {}

    def layer_starts(self, call: LayerCall, args: Any) -> None:
        if self._calls[call.name] < CALLS_KEPT and (found := self._first_array(args)):
            value, history = found
            _, maker = self._makers.get(id(history), (None, None))
            if maker is not None and maker.output.value.shape == value.shape:
                self._inputs[id(call)] = (maker.output, maker)
            else:
                self._inputs[id(call)] = (self._keep(value, history), maker)

    def layer_ends(self, call: LayerCall, output: Any) -> None:
        given, maker = self._inputs.pop(id(call), (None, None))
        self._calls[call.name] += 1
        if call.has_children and (call.is_outermost or call.only_chains):
            return
        found = self._first_array(output) if self._calls[call.name] <= CALLS_KEPT else None
        if found and (kept := self._keep(*found)):
            layer = Layer(
                call.name,
                call.kind,
                call.weights,
                call.is_training,
                not call.has_children,
                kept,
                given,
                maker,
            )
            self.layers.append(layer)
            if found[1].step is not None:
                self._makers[id(found[1])] = (found[1], layer)

    def _first_array(self, tree: Any) -> tuple[Value, History] | None:
        for _, leaf in paths(tree):
            if (value := value_of(leaf)) and value.location and 0 not in value.shape:
                return value, self.store.read(value)
        return None

    def _keep(self, value: Value, history: History) -> Snapshot | None:
        self._room -= math.prod(value.shape)
        self.layers_cut_short |= self._room < 0
        if self.layers_cut_short:
            return None
        with Quiet():
            return Snapshot(value.copied(), with_measured_error(value, history)[0])

    def after(self, call: Call, prepared: Prepared, result: Any) -> None:
        super().after(call, prepared, result)
        if not isinstance(prepared, Operands):
            return
        for value in prepared.carried:
            shadow = self.store.shadow(value) if value.is_float else None
            if shadow and shadow.note.is_input and shadow.note not in self.constants:
                self.constants[shadow.note] = replace(value, twin=None, _wide=None)
        is_draw = call.role is Role.RANDOM or call.draws_at is not None
        if is_draw or call.is_literal:
            made = leaves([result, *call.overwrites])[call.draws_at :]
            drawn = [x for each in made if (x := value_of(each, True))]
            if not is_draw:
                self._literal_bits += sum(_long_bits(x, x.real) for x in drawn if x.is_float)
            elif drawn and 0 not in drawn[0].shape:
                self.draws.append(Draw(prepared.step, _fingerprint(drawn[0])))

    @cached_property
    def constants_sum(self) -> int:
        """A checksum of the constants that may have been rounded, whatever their arrangement."""
        total = self._literal_bits
        for entry, value in self.constants.items():
            if not self.known_inputs.get(entry) and (location := value.location):
                total += _long_bits(value, value.buffer(location.start, location.nbytes))
        return total % 2**64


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
