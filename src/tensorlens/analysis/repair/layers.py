"""Find the fewest layers that must run in a wider dtype."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from typing import Any

from tensorlens.analysis.audit.auditor import Auditor
from tensorlens.analysis.audit.inputs import Roots, in_reach, name_of
from tensorlens.analysis.audit.outputs import paths
from tensorlens.analysis.repair.changes import THE_MODEL, Proposal, WideLayer
from tensorlens.analysis.repair.trials import Attempt, Trials, smallest
from tensorlens.arrays.registry import engine, imported, model_members, value_of
from tensorlens.core.formats import float_format
from tensorlens.operations.calls import LayerCall

_MOST_MEASURED = 1000
_HEADROOM = 2.0  # a result stays wide unless the narrow dtype has room for this many times it


@dataclass(eq=False)
class Branch:
    """A layer that ran, with those that it called."""

    name: str
    layer: Any
    callers: tuple[Any, ...] = ()
    children: list[Branch] = field(default_factory=list)
    largest: float = 0.0  # of the true values of its results
    only_chains: bool = False
    dtypes: set[str] = field(default_factory=set)

    def holds(self, name: str) -> bool:
        return self.name == name or any(each.holds(name) for each in self.children)


class LayerAuditor(Auditor):
    """Also notes which layers ran, and how large their results truly are."""

    def __init__(self) -> None:
        super().__init__()
        self.top = Branch("", None)
        self.branches: dict[int, Branch] = {}
        self._open = [self.top]

    def layer_starts(self, call: LayerCall, args: object) -> None:
        if id(call.layer) not in self.branches:
            callers = tuple(each.layer for each in self._open[1:])
            self.branches[id(call.layer)] = Branch(
                call.name, call.layer, callers, only_chains=call.only_chains
            )
            self._open[-1].children.append(self.branches[id(call.layer)])
        self._open.append(self.branches[id(call.layer)])

    def layer_ends(self, call: LayerCall, output: object) -> None:
        while (branch := self._open.pop()).layer is not call.layer:  # one that raised
            pass
        for _, leaf in paths(output):
            if (value := value_of(leaf)) and value.is_float and value.location:
                branch.dtypes.add(value.dtype.name)
                history = self.store.read(value)
                # A mask at the dtype's limit is exact, and fits.
                if history.absolute:
                    branch.largest = max(branch.largest, history.magnitude)


@dataclass(frozen=True)
class Spread:
    """How much of the error is left when one layer alone is widened."""

    layers: int
    best: str
    left: float


class LayerWidener:
    def __init__(self, trials: Trials, auditor: LayerAuditor, narrow: str, wide: str) -> None:
        self._trials, self._narrow, self._wide = trials, narrow, wide
        self._top, self._order = auditor.top, list(auditor.branches.values())
        self._expressions = _expressions(trials.subject.roots)
        self._attempt = cache(self._tried)

    def _library(self, branch: Branch) -> str:
        for name, each in imported().items():
            if each.array_type and isinstance(branch.layer, engine(name).model_type):
                is_able = engine(name).widened_layer(branch.layer, self._narrow, self._wide, True)
                return name if is_able else ""
        return ""

    def _change(self, chosen: Sequence[Branch] | frozenset[Branch]) -> Proposal:
        limits, layers = float_format(self._narrow), []
        chains = (pairwise(x.children) for x in self._order if x.only_chains)
        feeding = {first for pairs in chains for first, second in pairs if second in chosen}
        for each in (x for x in self._order if x in chosen):
            fits = limits is not None and each.largest * _HEADROOM < limits.largest
            narrows = fits and self._narrow in each.dtypes and self._wide not in each.dtypes
            narrows &= each not in feeding
            expression = self._expressions.get(id(each.layer), "")
            facts = self._library(each), narrows, not fits, expression, each.callers
            layers.append(WideLayer(each.name, each.layer, *facts))
        return Proposal(layers=tuple(layers), narrow=self._narrow, wide=self._wide)

    def _tried(self, chosen: frozenset[Branch]) -> Attempt | None:
        found = self._trials.audit(self._change(chosen))
        return found if found and found.cures else None

    def search(self, suspect: str) -> Attempt | None:
        """Go down the tree: a layer gives way to the fewest of its own that do its job."""
        outermost = [x for x in self._top.children if id(x.layer) in self._expressions]
        if not outermost or not all(map(self._library, outermost)):
            return None
        self._trials.offer_yardstick(self._change(outermost))
        for each in self._order:  # most often the culprit's own layer will do
            if each.name == suspect and not each.children and self._attempt(frozenset([each])):
                return self._attempt(frozenset([each]))
        chosen, waiting = frozenset([self._top]), [self._top]
        while waiting:
            parent = waiting.pop()
            others = chosen - {parent}

            def cures(layers: list[Branch], others: frozenset[Branch] = others) -> bool:
                return self._attempt(others.union(layers)) is not None

            children = [x for x in parent.children if id(x.layer) in self._expressions]
            children.sort(key=lambda x: not x.holds(suspect))
            if children and cures(children):
                waiting += (fewest := smallest(children, cures))
                chosen = others.union(fewest)
            elif parent is self._top:
                return None
        for each in [x for x in self._order if x in chosen]:
            if len(chosen) > 1 and self._attempt(chosen - {each}):
                chosen -= {each}
        return self._attempt(chosen)

    def spread(self) -> Spread | None:
        """Widen each layer alone, and see how much of the error is left."""

        def error(layers: list[Branch]) -> float:
            found = self._trials.errors(self._change(layers), is_counted=False)
            return max((x.rms for _, x in found or ()), default=math.inf)

        leaves = [x for x in self._order if not x.children and self._library(x)]
        total = error([])
        if not 1 < len(leaves) <= _MOST_MEASURED or not 0 < total < math.inf:
            return None
        left, best = min((error([each]) / total, each.name) for each in leaves)
        return Spread(len(leaves), best, left) if 1 / 2 < left < math.inf else None


def _expressions(roots: Roots) -> dict[int, str]:
    """Return how the user's code gets at each object. One that the call makes is not among them."""
    found = {}
    for node in in_reach(roots):
        if callable(node.value):
            name = name_of(node)
            root = node.line()[0]
            is_own = root.key == "" and model_members(root.value) is not None
            name = f"{THE_MODEL}.{name}".rstrip(".") if is_own else name
            found[id(node.value)] = re.sub(r"\.(\d+)", r"[\1]", name)
    return found
