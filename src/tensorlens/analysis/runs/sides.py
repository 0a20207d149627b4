"""One implementation's audit, with its outputs sorted by what they are."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from tensorlens.analysis.audit.history import History, Step
from tensorlens.analysis.audit.inputs import reachable, roots_of
from tensorlens.analysis.audit.judge import Ruling
from tensorlens.analysis.audit.measuring import Measured
from tensorlens.analysis.audit.outputs import RESULT, paths
from tensorlens.analysis.audit.report import Report, audit_call
from tensorlens.analysis.runs.containers import changed_items, items_in
from tensorlens.analysis.runs.gaps import is_watched
from tensorlens.analysis.runs.recorder import Recorder
from tensorlens.analysis.runs.snapshots import Snapshot
from tensorlens.analysis.verdict import Verdict
from tensorlens.arrays.registry import value_of
from tensorlens.arrays.values import Value

# Stands for whatever made a result before the run, or out of its sight.
_UNSEEN = frozenset({Step.unwatched("unseen")})
_GIVEN = Step.unwatched("argument")


class WeightGradient(NamedTuple):
    """Of one array that a side is given or holds."""

    shape: tuple[int, ...]
    made: Measured | None
    array: object

    @property
    def is_none(self) -> bool:
        return self.made is None and getattr(self.array, "grad", False) is None


class Side:
    """One implementation, audited on its own copy of the arguments."""

    def __init__(self, fn: Any, namer: Any, arguments: tuple[Any, Any]) -> None:
        # Both sides' arguments go by the names that `namer` has for them.
        roots = roots_of(namer, *arguments)[:-1]
        given = dict(reachable(roots))
        self._roots = {name: (root, dict(items_in(name, root))) for name, root in roots}
        self.recorder = Recorder()
        self.report = report = audit_call(self.recorder, fn, *arguments, keep=True)
        self.recorder.note_uses(value_of(leaf) for _, leaf in paths(report.value))
        after = dict(reachable(roots))
        # A float cannot change, but its place in a list can get another.
        self.arguments = {
            k: after.get(k, x) if isinstance(x, float) else x for k, x in given.items()
        }
        shared = {id(item): name for name, item in (after | given).items()}
        own = reachable(roots_of(fn, *arguments)[:-1])
        renamed = {name: shared[id(item)] for name, item in own if id(item) in shared}
        self.returned: dict[str, Measured] = {}
        self.effects: dict[str, Measured] = {}  # on the arguments
        self.held = dict(reachable([("", fn)]))
        self.overwritten: dict[int, str] = {}  # other arrays that `fn` holds, by their ids
        # By the id of each weight of a model that `fn` holds: its gradient and its new value.
        self.trained: dict[int, list[Measured]] = {id(x): [] for x in self.held.values()}
        for path, output in self._outputs().items():
            stem = path.removesuffix(".grad")
            if output.kept is not None and output.was_returned:
                self.returned[path] = output
            elif output.kept is not None and stem in renamed:
                self.effects[renamed[stem] + path[len(stem) :]] = output
            elif output.kept is not None and stem in self.held:
                if stem != path or output.is_trained:
                    self.trained[id(self.held[stem])].append(output)
                else:
                    self.overwritten[id(self.held[stem])] = stem
        self.trained = {key: outputs for key, outputs in self.trained.items() if outputs}

    def _outputs(self) -> dict[str, Measured]:
        """A Python integer has no twin, so after a choice that flips its reference is unknown."""
        passed = dict(self.report.passed_through)
        for path, output in passed.items() if self.has_branched else ():
            if output.kept is not None and not (output.kept.is_float or output.kept.shape):
                passed[path] = replace(output, history=History())
        return passed | {k: x for k, x in self.report.outputs.items() if x.kept or k not in passed}

    def gradients(self) -> tuple[list[WeightGradient], list[WeightGradient]]:
        """Return those of the weights among its arguments, and those of the weights it holds."""
        given = [(x, self.effects.get(f"{name}.grad")) for name, x in self.arguments.items()]
        held = [
            (x, next((y for y in self.trained.get(id(x), ()) if y.path.endswith(".grad")), None))
            for x in self.held.values()
        ]
        return list(_gradients(given)), list(_gradients(held))

    @property
    def has_branched(self) -> bool:
        """Whether Python went by a choice that the reference would have made otherwise."""
        return self.recorder.choices.flipped is not None

    @property
    def is_unwatched(self) -> bool:
        trained = (each for outputs in self.trained.values() for each in outputs)
        outputs = [*(self.returned | self.effects).values(), *trained]
        return not all(is_watched(snapshot_of(each).history) for each in outputs)

    @property
    def is_positional(self) -> bool:
        are_places = all(x.replace(".", "").isdigit() or x == RESULT for x in self.returned)
        return are_places and not isinstance(self.report.value, dict)

    @property
    def weights_unit(self) -> float:
        """The unit roundoff of the coarsest array that it holds and uses."""
        inputs, known = self.recorder.inputs, self.recorder.known_inputs
        units = (x.dtype.unit for (entry, _), x in inputs.items() if known.get(entry) is False)
        return max(units, default=0.0)

    def argument(self, name: str, has_changed: bool) -> Measured | None:
        """Return an argument as the run has left it."""
        if name in self.effects:
            return self.effects[name]
        if path := self.returned_as(name):
            return self.returned[path]
        value = value_of(self.arguments[name])
        if value is None:
            return None
        history = History(_GIVEN, unchecked=_UNSEEN if has_changed else frozenset())
        ruling = Ruling(Verdict.UNDECIDED if has_changed else Verdict.IDENTICAL)
        return Measured(name, value.dtype, 0, history, ruling, 0.0, kept=value.copied())

    def changes_to(self, name: str, original: Any) -> list[str]:
        """Name the arrays added to, removed from or replaced in an argument, and changed tables."""
        root, before = self._roots[name]
        return changed_items(original, before, name, root)

    def returns(self, name: str) -> bool:
        return self.report.value is self._roots[name][0]

    def returned_as(self, name: str) -> str | None:
        """Return the path of the result that is this argument, or a view of all of it."""
        extent = extent_of(value_of(self.arguments[name]))
        leaves = paths(self.report.value) if extent else ()
        found = (path or RESULT for path, leaf in leaves if extent_of(value_of(leaf)) == extent)
        return next((path for path in found if path in self.returned), None)

    def report_without_copies(self) -> Report:
        outputs = {path: replace(each, kept=None) for path, each in self.report.outputs.items()}
        return replace(self.report, outputs=outputs, passed_through={})


def _gradients(arrays: list[tuple[Any, Measured | None]]) -> Iterator[WeightGradient]:
    for array, made in arrays:
        if (value := value_of(array)) and value.is_float:
            yield WeightGradient(value.shape, made, array)


def extent_of(value: Value | None) -> tuple[int, int] | None:
    if value is None or (at := value.location) is None:
        return None
    return (at.start or id(at.owner)) + at.offset, math.prod(at.shape)


def snapshot_of(output: Measured) -> Snapshot:
    assert output.kept is not None
    history = output.history
    return Snapshot(output.kept, history if history.step else replace(history, unchecked=_UNSEEN))
