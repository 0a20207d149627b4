"""Line up the layers of two models, which need not have the same names, layout or grain."""

from __future__ import annotations

import math
import re
from collections import defaultdict, deque
from functools import cache
from typing import NamedTuple

from tensorlens.analysis.runs.repeats import Layer
from tensorlens.analysis.runs.stacks import unstacked
from tensorlens.arrays.registry import ask

# Layers that stand in for each other, by their names without digits, case or a trailing "d".
_FAMILIES = {"lstm": "rnn", "gru": "rnn", } | dict.fromkeys(
    ["relu", "leakyrelu", "gelu", "silu", "elu", "selu",
     "tanh", "sigmoid", "softmax", "softplus", "mish", "hardswish"],
    "activation",
)  # fmt: skip
# Outputs whose statistics agree to this many digits hold the same values.
_SURE_DIGITS, _MOST_DIGITS = 3.0, 6.0


class Match(NamedTuple):
    """A layer and its partner. Two on one side are fused on the other; none means no partner."""

    a: tuple[Layer, ...]
    b: tuple[Layer, ...]


def pair(a: list[Layer], b: list[Layer]) -> list[Match]:
    if sorted(map(_identity, a)) == sorted(map(_identity, b)):  # in whatever order they are called
        waiting: dict[tuple[str, bool], deque[Layer]] = defaultdict(deque)
        for layer in b:
            waiting[_identity(layer)].append(layer)
        return [Match((layer,), (waiting[_identity(layer)].popleft(),)) for layer in a]
    a, b = unstacked(a, b), unstacked(b, a)
    statistics, family, size = cache(_statistics), cache(_family), cache(_size)

    def score(ours: list[Layer], theirs: list[Layer]) -> float:
        for group in (ours, theirs):
            fusable = len(group) == 1 or (group[0].has_weights and group[1].takes_from(group[0]))
            if not fusable or (len(group) > 1 and size(group[0]) != size(group[1])):
                return -math.inf
        x, y = ours[0], theirs[0]
        digits = 0.0
        if size(ours[-1]) == size(theirs[-1]):
            digits = _agreeing_digits(statistics(ours[-1]), statistics(theirs[-1]))
        alike = x.has_weights == y.has_weights and family(x.kind) == family(y.kind)
        same_place = x.has_weights == y.has_weights and x.is_leaf == y.is_leaf and digits > 0
        same_place &= x.first.call.is_node == y.first.call.is_node
        # This tells a whole attention block from its last projection, whose output is the same.
        as_large = x.has_weights and x.weight_count == y.weight_count
        is_export = _is_export(x, y) or _is_export(y, x)
        if not (is_export or alike or same_place or as_large or digits >= _SURE_DIGITS):
            return -math.inf
        is_fused = len(ours) != len(theirs)
        if is_fused and not (x.has_weights and y.has_weights):
            return -math.inf
        # A batch norm with no partner is folded into the layer before, unless that one agrees.
        return (
            digits
            + 2 * alike
            + 2 * as_large
            + (alike and x.name == y.name) / 2
            + _MOST_DIGITS * (is_export or x.first.call.layer is y.first.call.layer)
            + x.has_weights * y.has_weights
            + (ours[-1].outputs[0].shape == theirs[-1].outputs[0].shape) / 50
            + _SURE_DIGITS * any(each.first.has_statistics for each in (*ours[1:], *theirs[1:]))
            - is_fused / 100
        )

    # The best alignment of every two beginnings (Needleman and Wunsch), and its last move.
    best = {(0, 0): (0.0, (0, 0))}
    for i in range(len(a) + 1):
        for j in range(len(b) + 1):
            options = [
                (
                    best[i - di, j - dj][0]
                    + (score(a[i - di : i], b[j - dj : j]) if di and dj else 0),
                    (di, dj),
                )
                for di, dj in ((1, 0), (0, 1), (1, 1), (1, 2), (2, 1))
                if di <= i and dj <= j
            ]
            if options:
                best[i, j] = max(options, key=lambda option: option[0])
    matches, i, j = [], len(a), len(b)
    while i or j:
        di, dj = best[i, j][1]
        matches.append(Match(tuple(a[i - di : i]), tuple(b[j - dj : j])))
        i, j = i - di, j - dj
    return matches[::-1]


def _identity(layer: Layer) -> tuple[str, bool]:
    return layer.name, layer.has_weights


def does_the_same_work(match: Match) -> bool:
    """Not if one side has folded two sets of weights into one, or is just the last node of many."""
    a, b = match
    if any(x.has_weights for x in (*a[1:], *b[1:])):
        return False
    is_node = a[0].first.call.is_node != b[0].first.call.is_node
    return not is_node or _family(a[0].kind) == _family(b[0].kind)


def is_port(a: Layer, b: Layer) -> bool:
    """Whether two libraries' layers of one family spell it out in different steps."""
    is_one_class = type(a.first.call.layer) is type(b.first.call.layer)
    return not is_one_class and _family(a.kind) == _family(b.kind)


def is_activation(layer: Layer) -> bool:
    return _family(layer.kind) == "activation"


def _is_export(export: Layer, original: Layer) -> bool:
    return export.first.call.exported_from == original.name


def _size(layer: Layer) -> int:
    return sum(output.size for output in layer.outputs)


def _family(kind: str) -> str:
    name = re.sub(r"\d+d?", "", kind.lower()).strip("_")
    name = ask(lambda backend: backend.layer_names.get(name)) or name
    return _FAMILIES.get(name, "conv" if name.endswith("conv") else name)


def _statistics(layer: Layer) -> tuple[float, ...]:
    """Return figures that do not depend on the layout: the RMS, then others on its scale."""
    space = layer.outputs[0].value.space
    parts = [space.cast(y.twin.hi.real, "float64").reshape(-1) for y in layer.outputs]
    x = space.xp.concatenate(parts)  # numpy 1 has no `concat`
    x = space.xp.where(abs(x) < math.inf, x, 0.0)
    return math.sqrt(float((x * x).mean())), float(x.mean()), float(abs(x).mean())


def _agreeing_digits(ours: tuple[float, ...], theirs: tuple[float, ...]) -> float:
    gap = max(abs(x - y) for x, y in zip(ours, theirs, strict=True))
    relative = gap / (2 * max(ours[0], theirs[0])) if gap else 0.0
    if math.isnan(relative):
        return 0.0
    return min(-math.log10(relative), _MOST_DIGITS) if relative else _MOST_DIGITS
