"""Whether two paired layers hold the same weights, and if not, how they differ."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np

from tensorlens.analysis.audit.history import History
from tensorlens.analysis.compare.findings import Findings, examine
from tensorlens.analysis.runs.gaps import gap_between
from tensorlens.analysis.runs.recorder import is_statistic
from tensorlens.analysis.runs.repeats import Layer
from tensorlens.analysis.runs.snapshots import Snapshot
from tensorlens.analysis.runs.stacks import MOST_STACKED
from tensorlens.analysis.verdict import FINE, Verdict, severity
from tensorlens.arrays import adapt
from tensorlens.arrays.registry import value_of
from tensorlens.arrays.values import Value

Weights = dict[str, Value]
_ROWS_TRIED = 16
_SCALES = ("weight", "scale", "gamma")


@dataclass(frozen=True)
class WeightFault:
    """The first weight of either layer that has no equal in the other."""

    names: tuple[str | None, str | None]
    findings: Findings | None = None  # None if one side has no such weight
    blocks: tuple[int, ...] = ()  # b holds these blocks of a's, in this order
    found_as: str = ""  # b's is this other weight of a

    @property
    def is_cast(self) -> bool:
        return self.findings is not None and self.findings.diagnosis.verdict is Verdict.CAST


def first_fault(a: Layer, b: Layer, in_a: Sequence[Layer]) -> WeightFault | None:
    """`in_a` has a's other layers, which a misplaced weight may belong to."""
    # In training, running statistics are written and not used.
    ours, theirs = (_weights(x, a.first.is_training or b.first.is_training) for x in (a, b))
    ours, theirs = _unstacked(ours, theirs), _unstacked(theirs, ours)
    if a.kind == b.kind and ours.keys() == theirs.keys():
        pairs = [(x, x) for x in ours if _verdict(ours[x], theirs[x]) not in FINE]
    else:
        ours, theirs = _left_over(ours, theirs)
        pairs = list(_rivals(ours, theirs))
    cast = None  # which is the fault only if there is no other
    for name, key in pairs:
        x, y = ours[name], _turned_like(ours[name], theirs[key])
        found = examine(adapt(x.real), adapt(y.real))
        if found.diagnosis.verdict is not Verdict.CAST:
            return WeightFault((name, key), found, _block_order(x, y), _found_as(y, x, [a, *in_a]))
        cast = cast or WeightFault((name, key), found)
    if ours.keys() == theirs.keys():
        return cast
    lone: list[tuple[tuple[str | None, str | None], Value]]
    lone = [((k, None), x) for k, x in ours.items() if all(k != name for name, _ in pairs)]
    lone += [((None, k), x) for k, x in theirs.items() if all(k != key for _, key in pairs)]
    return next((WeightFault(names) for names, x in lone if not _does_nothing(names, x)), cast)


def _does_nothing(names: tuple[str | None, str | None], weight: Value) -> bool:
    """A shift by zeros, or a scale of ones, is as good as none."""
    is_scale = any(name and name.endswith(_SCALES) for name in names) and len(weight.shape) == 1
    return bool((weight.widened() == int(is_scale)).all())


def _weights(layer: Layer, in_training: bool) -> Weights:
    used = {k: x for k, x in layer.first.weights.items() if not (in_training and is_statistic(k))}
    named = {name: value_of(x) for name, x in used.items()}
    found = {name: value for name, value in named.items() if value and value.is_float}
    matrices = [name for name, x in found.items() if len(x.shape) > 1]
    if len(matrices) == 1 and _multiplies_from_the_right(layer, found, found[matrices[0]]):
        return {f"{matrices[0]}.T": found.pop(matrices[0]).mapped(_transposed), **found}
    return found


def _transposed(matrix: Any) -> Any:
    return matrix.T


def _multiplies_from_the_right(layer: Layer, weights: Weights, matrix: Value) -> bool:
    """Whether it computes x @ W and not x @ W.T, which the shape of a square W does not tell."""
    given, made = layer.first.input, layer.outputs[0]
    if given is None or not layer.is_leaf or given.shape != made.shape:
        return False
    if matrix.shape != made.shape[-1:] * 2:
        return False

    def on_host(value: Value) -> np.ndarray:
        return np.asarray(Snapshot(value, History()).on_host().value.widened())

    w = on_host(matrix)
    x, y = (on_host(each.value).reshape(-1, len(w))[:_ROWS_TRIED] for each in (given, made))
    y = y - sum(on_host(bias) for bias in weights.values() if bias.shape == (len(w),))
    return bool(abs(x @ w - y).sum() < abs(x @ w.T - y).sum() / 16)


def _left_over(ours: Weights, theirs: Weights) -> tuple[Weights, Weights]:
    """Take away what both sides have, under whatever names."""
    ours, theirs = dict(ours), dict(theirs)
    for name in list(ours):
        same = (key for key, other in theirs.items() if _verdict(ours[name], other) in FINE)
        if (key := next(same, None)) is not None:
            del ours[name], theirs[key]
    # torch's recurrent layers have two biases where others have their sum.
    for totals, parts in ((ours, theirs), (theirs, ours)):
        for name in list(totals):
            if summands := _summands(totals[name], parts):
                del totals[name], parts[summands[0]], parts[summands[1]]
    return ours, theirs


def _rivals(ours: Weights, theirs: Weights) -> Iterator[tuple[str, str]]:
    for name, weight in ours.items():
        ranks = {
            key: (severity(_verdict(weight, other)), key != name)
            for key, other in theirs.items()
            if _size(other) == _size(weight)
        }
        if ranks:
            yield name, min(ranks, key=ranks.__getitem__)


def _unstacked(weights: Weights, others: Weights) -> Weights:
    """Cut a weight that holds several of the other side's, as one for query, key and value does."""
    found: Weights = {}
    for name, weight in weights.items():
        rivals = sum(_size(other) == _size(weight) for other in others.values())
        is_matched = rivals >= sum(_size(other) == _size(weight) for other in weights.values())
        found |= ({} if is_matched else _parts(name, weight, others)) or {name: weight}
    return found


def _blocks(weight: Value) -> Iterator[dict[str, Value]]:
    """Yield each way to cut a weight into a few equal blocks, by the index that gives each."""
    for axis, count in itertools.product(range(len(weight.shape)), range(2, MOST_STACKED + 1)):
        length, rest = divmod(weight.shape[axis], count)
        if length and not rest:
            yield {
                f"[{':, ' * axis}{start}:{start + length}]": weight.mapped(
                    itemgetter((*[slice(None)] * axis, slice(start, start + length)))
                )
                for start in range(0, weight.shape[axis], length)
            }


def _parts(name: str, weight: Value, others: Weights) -> Weights:
    for blocks in _blocks(weight):
        shape = _squeezed(next(iter(blocks.values())))
        if sum(_squeezed(x) in (shape, shape[::-1]) for x in others.values()) >= len(blocks):
            return {name + at: x.mapped(lambda x: x.reshape(shape)) for at, x in blocks.items()}  # noqa: B023
    return {}


def _squeezed(weight: Value) -> tuple[int, ...]:
    return tuple(n for n in weight.shape if n != 1)


def _block_order(a: Value, b: Value) -> tuple[int, ...]:
    for ours, theirs in zip(_blocks(a), _blocks(b), strict=False) if a.shape == b.shape else ():
        order = tuple(
            next((k for k, x in enumerate(ours.values()) if _verdict(x, y) in FINE), -1)
            for y in theirs.values()
        )
        if sorted(order) == list(range(len(order))):
            return order
    return ()


def _found_as(weight: Value, meant: Value, layers: Sequence[Layer]) -> str:
    """A constant weight, such as a bias of zeros, is found all over a model by chance."""
    flat = weight.widened().reshape(-1)
    for layer in layers if (flat != flat[0]).any() else ():
        for name, x in layer.first.weights.items() if layer.is_leaf or layer is layers[0] else ():
            other = value_of(x) if tuple(x.shape) == meant.shape else None
            first = (0,) * len(meant.shape)
            is_near = (
                other and abs(other.real[first].item() - flat[0].item()) <= abs(flat[0].item()) / 64
            )
            if other and is_near and _verdict(other, weight) in FINE:
                return f"{layer.name}.{name}"
    return ""


def _size(weight: Value) -> int:
    return math.prod(weight.shape)


def _turned_like(a: Value, b: Value) -> Value:
    if a.shape != b.shape and a.shape == b.shape[::-1] and len(a.shape) == 2:
        return b.mapped(_transposed)
    return b.mapped(lambda x: x.reshape(a.shape)) if _squeezed(a) == _squeezed(b) else b


def _verdict(a: Value, b: Value) -> Verdict:
    if _size(a) != _size(b):
        return Verdict.DIFFERENT
    x, y = (Snapshot(x, History()).moved(lambda x: x.reshape(-1)) for x in (a, _turned_like(a, b)))
    return gap_between(x, y, lambda: False).verdict


def _summands(total: Value, weights: Weights) -> list[str]:
    vectors = [name for name, x in weights.items() if x.shape == total.shape and len(x.shape) == 1]
    for first, second in itertools.combinations(vectors, 2):
        added = replace(weights[first], real=weights[first].real + weights[second].real, _wide=None)
        if _verdict(total, added) in FINE:
            return [first, second]
    return []
