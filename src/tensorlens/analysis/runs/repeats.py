"""Gather the calls of a run into layers: a model may be run many times, and a module be reused."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from tensorlens.analysis.runs.recorder import Visit
from tensorlens.analysis.runs.snapshots import Snapshot


@dataclass(eq=False)
class Layer:
    """One place in a model, with every call of it."""

    visits: list[Visit]
    stacked_as: tuple[str, ...] = ()  # if it is a part of a fused layer: the other side's, in order

    @property
    def first(self) -> Visit:
        return self.visits[0]

    @property
    def name(self) -> str:
        return self.first.name

    @property
    def kind(self) -> str:
        return self.first.kind

    @property
    def is_leaf(self) -> bool:
        return not self.first.call.has_children

    @property
    def is_exported(self) -> bool:
        return self.first.call.is_node or bool(self.first.call.exported_from)

    @cached_property
    def outputs(self) -> list[Snapshot]:
        return [visit.output for visit in self.visits if visit.output]

    @cached_property
    def weight_count(self) -> int:
        return sum(math.prod(weight.shape) for weight in self.first.weights.values())

    @property
    def has_weights(self) -> bool:
        return self.weight_count > 0

    def takes_from(self, other: Layer) -> bool:
        return self.first.input is other.first.output


def layers_of(visits: Sequence[Visit]) -> list[Layer]:
    """A module is in a place that it has been in before if it has the same neighbour again.

    So the one ReLU that a block uses twice is two layers, and each step of decoding is none more.
    """
    modules = [0, *(id(visit.call.layer) for visit in visits), 0]
    layers: list[Layer] = []
    known: dict[tuple[int, int, bool], Layer] = {}
    for visit, before, module, after in zip(
        visits, modules, modules[1:], modules[2:], strict=False
    ):
        keys = [(module, before, False), (module, after, True), (module, module, False)]
        layer = known.get(keys[0]) or known.get(keys[1])
        if layer is None:
            layers.append(layer := Layer([]))
        layer.visits.append(visit)
        known.update(dict.fromkeys(keys, layer))
    return layers
