"""Whether two paired layers hold the same weights."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

from tensorlens.analysis.audit.history import History
from tensorlens.analysis.runs.gaps import gap_between
from tensorlens.analysis.runs.recorder import Layer, Snapshot
from tensorlens.analysis.verdict import FINE, Verdict, severity
from tensorlens.arrays.registry import (
    value_of,
)
from tensorlens.arrays.values import Value

_MOST_FUSED = 4  # an LSTM's gates


@dataclass(frozen=True)
class WeightFault:
    """The first weight of either layer that has no equal in the other."""

    verdict: Verdict
    names: tuple[str | None, str | None]
    arrays: tuple[Any, Any]


def first_fault(a: Sequence[Layer], b: Sequence[Layer]) -> WeightFault | None:
    ours, theirs = _weights(a), _weights(b)
    ours, theirs = _unfused(ours, theirs), _unfused(theirs, ours)
    left_over: list[str] = []
    for name, weight in ours.items():
        same = next((key for key, other in theirs.items() if _verdict(weight, other) in FINE), None)
        # torch's recurrent layers have two biases where others have their sum.
        parts = [same] if same is not None else _summands(weight, theirs)
        for key in parts:
            del theirs[key]
        if not parts:
            left_over.append(name)
    ours = {name: ours[name] for name in left_over}
    for name in list(theirs):
        if parts := _summands(theirs[name], ours):
            del theirs[name], ours[parts[0]], ours[parts[1]]
    for name, weight in ours.items():
        rivals = [key for key, other in theirs.items() if _size(other) == _size(weight)]
        if rivals:
            key = min(
                rivals, key=lambda key: (severity(_verdict(weight, theirs[key])), key != name)
            )
            return WeightFault(
                _verdict(weight, theirs[key]), (name, key), (weight.source, theirs[key].source)
            )
    lone = [((name, None), x) for name, x in ours.items()] + [
        ((None, name), x) for name, x in theirs.items()
    ]
    names = next((names for names, weight in lone if weight.widened().any()), None)
    return names and WeightFault(Verdict.DIFFERENT, names, (None, None))


def _weights(layers: Sequence[Layer]) -> dict[str, Value]:
    named = {name: value_of(x) for layer in layers[:1] for name, x in layer.weights().items()}
    # In training, running statistics are written and not used.
    used = {
        k: x for k, x in named.items() if not (k.startswith("running_") and layers[0].is_training)
    }
    return {name: value for name, value in used.items() if value and value.is_float}


def _unfused(weights: dict[str, Value], others: dict[str, Value]) -> dict[str, Value]:
    """Cut a weight that holds several of the other side's, as one for query, key and value does."""
    found: dict[str, Value] = {}
    for name, weight in weights.items():
        has_rival = any(_size(other) == _size(weight) for other in others.values())
        found |= ({} if has_rival else _parts(name, weight, others)) or {name: weight}
    return found


def _parts(name: str, weight: Value, others: dict[str, Value]) -> dict[str, Value]:
    for axis, count in itertools.product(range(len(weight.shape)), range(2, _MOST_FUSED + 1)):
        length, rest = divmod(weight.shape[axis], count)
        shape = (*weight.shape[:axis], length, *weight.shape[axis + 1 :])
        if rest or sum(other.shape in (shape, shape[::-1]) for other in others.values()) < count:
            continue
        parts = {}
        for start in range(0, weight.shape[axis], length):
            cut = itemgetter((*[slice(None)] * axis, slice(start, start + length)))
            label = f"{name}[{':, ' * axis}{start}:{start + length}]"
            parts[label] = replace(weight.mapped(cut), source=cut(weight.source))
        return parts
    return {}


def _size(weight: Value) -> int:
    return math.prod(weight.shape)


def _verdict(a: Value, b: Value) -> Verdict:
    if _size(a) != _size(b):
        return Verdict.DIFFERENT
    if a.shape != b.shape and a.shape == b.shape[::-1] and len(a.shape) == 2:
        b = b.mapped(lambda x: x.T)
    x, y = (Snapshot(each.mapped(lambda x: x.reshape(-1)), History()) for each in (a, b))
    return gap_between(x, y, lambda: False).verdict


def _summands(total: Value, weights: dict[str, Value]) -> list[str]:
    vectors = [name for name, x in weights.items() if x.shape == total.shape and len(x.shape) == 1]
    for first, second in itertools.combinations(vectors, 2):
        added = weights[first].mapped(lambda x, other=weights[second]: x + other.real)  # type: ignore[misc]
        if _verdict(total, added) in FINE:
            return [first, second]
    return []
