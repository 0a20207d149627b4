"""Find the layers of a model in a jaxpr, which was perhaps traced before anyone watched.

linen names its modules in each equation. Other layers show as frames in an equation's traceback,
and get their names from the weights that they use.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from tensorlens.arrays.registry import is_a
from tensorlens.backends.jax import private
from tensorlens.backends.jax.given import Caller
from tensorlens.backends.jax.layers import LayerKind, Models
from tensorlens.backends.jax.places import Place
from tensorlens.core.trees import leaves
from tensorlens.operations.calls import LayerCall


class Level(NamedTuple):
    """One of the layers that an equation is in."""

    kind: LayerKind
    name: str  # empty unless it is linen's
    caller: object = None  # tells apart the calls of two layers of one kind
    inside: object = None  # where in the layer's code the equation is


class Line(NamedTuple):
    number: int
    equation: Any
    place: Place
    levels: list[Level]  # outermost first


@dataclass
class Span:
    """The equations of one call of a layer."""

    lines: list[Line]
    layer: LayerCall
    inputs: list[Any]


class Scopes:
    """For one computation."""

    def __init__(self, caller: Caller, models: Models) -> None:
        self._tracer, self._models, self._caller = caller.tracer, models, caller

    def levels(self, place: Place) -> list[Level]:
        frames, kind_of = place.frames, self._models.kind_of
        found = [(at, kind) for at, (code, _) in enumerate(frames) if (kind := kind_of(code))]
        if any(kind.is_linen for _, kind in found):
            names = [x for x in place.scopes if re.fullmatch(r"\w+", x)][::-1]
            return [Level(kind, name) for (_, kind), name in zip(found, names, strict=False)][::-1]
        ends = [*(at for at, _ in found[1:]), len(frames)]
        return [
            Level(kind, "", tuple(frames[at + 1 : end + 1]), tuple(frames[: at + 1]))
            for (at, kind), end in zip(found, ends, strict=False)
        ][::-1]

    def label(self, place: Place | None) -> str:
        """Name the layer of a backward step, which runs in no call of that layer."""
        levels: list[Level] = []
        while place is not None:
            levels, place = self.levels(place) + levels, place.outer
        if levels[1:] and levels[-1].name:
            return ".".join(x.name for x in levels[1:])
        return levels[-1].kind.name if levels else ""

    def is_in_librarys_layer(self, place: Place) -> bool:
        if any(self._models.kind_of(code) for code, _ in place.frames[: place.at]):
            return True
        return (
            place.at is None and place.outer is not None and self.is_in_librarys_layer(place.outer)
        )

    def note_sum(self) -> None:
        """A batch norm adds nothing up unless it trains, which a jaxpr shows in no other way."""
        for layer in self._tracer.layers[-1:]:
            layer.is_training |= layer.kind.startswith("BatchNorm")

    def parts(
        self, lines: list[Line], depth: int, known: Mapping[Any, Any]
    ) -> Iterator[Line | Span]:
        """`known` has the values of the variables, once the parts before have been run."""

        def key(line: Line) -> object:
            is_inside = len(line.levels) > depth and not line.place.is_backward
            return line.levels[depth][:3] if is_inside else None

        for layer, group in groupby(lines, key):
            if layer is None:
                yield from group
                continue
            calls = _repeats(list(group), depth)
            for owner, same in groupby(calls, lambda x: self._owner(x, depth, known)):
                yield self._span([x for call in same for x in call], depth, owner, known)

    def _span(self, lines: list[Line], depth: int, owner: object, known: Mapping[Any, Any]) -> Span:
        (kind, name, *_), open_ = lines[0].levels[depth], self._tracer.layers
        given = [known[x] for x in _free(lines) if hasattr(known.get(x), "shape")]
        weights: dict[str, Any] = {}
        if owner is not None:
            inputs = [x for x in given if not self._owners(x)]
            return Span(lines, self._models.record(owner), inputs)
        used = set(map(_identity, given))
        for tree in self._trees.get(name, ()):
            weights |= tree if not used.isdisjoint(map(_identity, leaves(tree))) else {}
        is_leaf = all(len(x.levels) == depth + 1 for x in lines)
        if not weights and given and is_leaf:
            # Its input is the tokens, or else the first operand with the most axes.
            first = max(given, key=lambda x: (getattr(x.dtype, "kind", "") in ("i", "u"), x.ndim))
            weights = {f"operand {at}": x for at, x in enumerate(given) if x is not first}
        held = set(map(_identity, leaves(weights)))
        path = f"{open_[-1].name}.{name}" if name and open_[1:] else name * bool(open_)
        layer = self._models.nameless(path or kind.name, kind.name, weights)
        if kind.is_linen and kind.name == "BatchNorm":
            layer.mode_switch = "Pass it use_running_average=True"
        layer.only_chains |= not weights and not is_leaf  # nothing is known to pair it by
        return Span(lines, layer, [x for x in given if _identity(x) not in held])

    def _owner(self, lines: list[Line], depth: int, known: Mapping[Any, Any]) -> object:
        """Return the innermost layer of the right class that holds all the weights of some code."""
        kind = lines[0].levels[depth].kind
        if kind.is_linen:
            return None
        holders = [found for x in _free(lines) if (found := self._owners(known.get(x)))]
        shared = (x for x in reversed(holders[0]) if is_a(x, kind.cls)) if holders else iter(())
        return next((x for x in shared if all(any(x is y for y in z) for z in holders)), None)

    @cached_property
    def _owners(self) -> Callable[[object], list[object]]:
        for each in filter(self._models.is_layer, self._caller.in_reach):
            self._models.learn_weights(each)
        return self._models.owners

    @cached_property
    def _trees(self) -> dict[str, list[dict[str, Any]]]:
        """The dicts in reach, by their key in another, as linen keeps a module's variables."""
        found = defaultdict(list)
        for each in self._caller.in_reach:
            for key, inner in each.items() if type(each) is dict else ():
                if type(key) is str and type(inner) is dict:
                    found[key].append(inner)
        return found


def _identity(x: Any) -> int:
    return int(x.ctypes.data) if is_a(x, np.ndarray) else id(x)


def _free(lines: list[Line]) -> list[Any]:
    made = {x for line in lines for x in line.equation.outvars}
    used = (x for line in lines for x in line.equation.invars if type(x) is not private.Literal)
    return [x for x in dict.fromkeys(used) if x not in made]


def _repeats(lines: list[Line], depth: int) -> list[list[Line]]:
    """Cut where the code starts again, as it does in a loop over layers of one kind."""
    first, found = lines[0].levels[depth].inside, [[lines[0]]]
    for before, line in pairwise(lines):
        if line.levels[depth].inside == first != before.levels[depth].inside:
            found.append([])
        found[-1].append(line)
    return found
