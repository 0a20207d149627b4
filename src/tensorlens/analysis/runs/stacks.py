"""Cut up a layer that stands for several of the other side's: query, key and value, say."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise, permutations
from operator import itemgetter
from typing import Any

from tensorlens.analysis.runs.recorder import Visit
from tensorlens.analysis.runs.repeats import Layer
from tensorlens.arrays.registry import value_of

MOST_STACKED = 4  # an LSTM's gates


def unstacked(layers: list[Layer], others: list[Layer]) -> list[Layer]:
    siblings: dict[int, list[Layer]] = defaultdict(list)
    for other in filter(_is_projection, others):
        siblings[id(other.first.input)].append(other)
    groups: dict[tuple[int, int], list[list[Layer]]] = defaultdict(list)
    for group in siblings.values():
        if 1 < len(group) <= MOST_STACKED:
            groups[_extent(group)].append(group)
    fused: dict[tuple[int, int], list[Layer]] = defaultdict(list)
    for layer in filter(_is_projection, layers):
        fused[_extent([layer])].append(layer)
    whole = {_extent([other]) for other in filter(_is_projection, others)}
    parts = {
        layer: _cut(layer, group)
        for extent in groups.keys() - whole
        if len(fused[extent]) == len(groups[extent])
        for layer, group in zip(fused[extent], groups[extent], strict=True)
    }
    return [part for layer in layers for part in parts.get(layer, [layer])]


def _is_projection(layer: Layer) -> bool:
    return bool(
        layer.is_leaf and layer.has_weights and layer.first.input and layer.outputs[0].shape
    )


def _width(layer: Layer) -> int:
    return layer.outputs[0].shape[-1]


def _extent(layers: Sequence[Layer]) -> tuple[int, int]:
    return sum(map(_width, layers)), sum(layer.weight_count for layer in layers)


def _cut(layer: Layer, group: list[Layer]) -> list[Layer]:
    """Return a part for each of the group, as stacked in the order that their weights show."""

    def spans(order: Sequence[Layer]) -> dict[Layer, slice]:
        ends = pairwise(accumulate(map(_width, order), initial=0))
        return {other: slice(*end) for other, end in zip(order, ends, strict=True)}

    def misfit(order: Sequence[Layer]) -> float:
        return sum(
            abs(_energy(_weights(layer, span)) - _energy(other.first.weights))
            for other, span in spans(order).items()
        )

    order = min(permutations(group), key=misfit)
    names, cuts = tuple(other.name for other in order), spans(order)
    weights = {other: _weights(layer, cuts[other]) for other in group}
    return [
        Layer([_part(visit, cuts[other], weights[other]) for visit in layer.visits], names)
        for other in group
    ]


def _part(visit: Visit, span: slice, weights: dict[str, Any]) -> Visit:
    assert visit.output is not None
    part = replace(visit, output=visit.output.moved(itemgetter((..., span))))
    part.weights = weights
    return part


def _weights(layer: Layer, span: slice) -> dict[str, Any]:
    found = {}
    for name, weight in layer.first.weights.items():
        if _width(layer) in weight.shape:
            axis = list(weight.shape).index(_width(layer))
            label = f"{name}[{':, ' * axis}{span.start}:{span.stop}]"
            found[label] = weight[(*[slice(None)] * axis, span)]
    return found


def _energy(weights: dict[str, Any]) -> float:
    """A figure that no transposition changes."""
    values = (x for weight in weights.values() if (x := value_of(weight)))
    return sum(float((abs(x.widened()) ** 2).sum()) for x in values)
