"""One model in two precisions: which of its inputs were rounded, and where the error grows."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from tensorlens.analysis.compare.findings import Findings, examine
from tensorlens.analysis.runs.layers import Layers, Paired, Reading
from tensorlens.analysis.runs.recorder import Visit
from tensorlens.analysis.runs.settings import is_limit
from tensorlens.analysis.runs.sides import Side, extent_of
from tensorlens.analysis.verdict import Verdict
from tensorlens.arrays import adapt
from tensorlens.arrays.registry import value_of
from tensorlens.arrays.values import Value

_MOST_INPUTS = 10_000


@dataclass(frozen=True)
class RoundedInputs:
    """Each weight and other input of one side equals the other side's, or is a cast of it."""

    count: int  # of those that are casts
    total: int
    worst: Findings | None  # the cast that leaves the fewest digits
    worst_name: str
    are_nearest: bool  # each is rounded correctly, to the dtype that holds it
    same_steps: bool  # nothing else can explain a gap between the references, then


def rounded_inputs(a: Side, b: Side) -> RoundedInputs | None:
    """Pair what the sides read, in the order of first use. None if a pair differs otherwise."""
    same_steps = a.recorder.course == b.recorder.course
    # Runs of different shapes take different slices of their data, but use the same weights.
    ours, theirs = (list(_inputs(side, only_weights=not same_steps)) for side in (a, b))
    if [x.shape for _, x in ours] != [x.shape for _, x in theirs] or len(ours) > _MOST_INPUTS:
        return None
    casts: list[tuple[Findings, str]] = []
    for (name, x), (_, y) in zip(ours, theirs, strict=True):
        if x.shape == () and x.is_float and is_limit(abs(x.real.item())):
            continue
        found = examine(adapt(x.real), adapt(y.real))
        if found.diagnosis.verdict is Verdict.CAST:
            casts.append((found, name))
        elif found.diagnosis.verdict is not Verdict.IDENTICAL:
            return None
    worst, name = min(casts, key=lambda each: each[0].digits, default=(None, ""))
    are_nearest = all(x.diagnosis.cast and x.diagnosis.cast.correctly_rounded for x, _ in casts)
    return RoundedInputs(len(casts), len(ours), worst, name, are_nearest, same_steps)


def _inputs(side: Side, only_weights: bool) -> Iterator[tuple[str, Value]]:
    """A weight is often read transposed, and is given here as its owner holds it."""
    held = {
        extent_of(value): (name, value)
        for name, item in side.held.items()
        if (value := value_of(item)) and value.location
    }
    for (entry, _), value in side.recorder.inputs.items():
        if not only_weights or (value.is_float and side.recorder.known_inputs.get(entry) is False):
            yield held.get(extent_of(value), ("", value))


def added_errors(layers: Layers) -> dict[Paired, float]:
    """Return how much each layer widens the gap, as the root mean square of the relative errors.

    What a layer's own code does between its children counts for it, and not for the next child.
    """
    leader = layers.lineup.leader
    by_visit = {each.visits[leader]: each for each in layers.readings if each.gap.real}
    given = {visit: _input_error(layers, each) for visit, each in by_visit.items()}
    reached: dict[Visit | None, float] = defaultdict(float)  # inside each layer, so far
    reached.update(given.items())
    own: dict[Visit | None, float] = defaultdict(float)
    added: dict[Paired, float] = defaultdict(float)
    sizes: Counter[Paired] = (
        Counter()
    )  # one decoded token says little, so calls count by their size
    for each in by_visit.values():
        sizes[each.row] += each.outputs[leader].size
    for visit, each in by_visit.items():
        assert each.gap.real is not None
        parent = visit.parent
        while parent and parent not in by_visit:
            parent = parent.parent
        own[parent] += max(given[visit] - reached[parent], 0.0)
        reached[parent] = max(reached[parent], given[visit], each.gap.real.rms)
        gain = own[visit] + max(each.gap.real.rms - reached[visit], 0.0)
        added[each.row] += gain * each.outputs[leader].size / sizes[each.row]
    return added


def _input_error(layers: Layers, reading: Reading) -> float:
    gap = layers.input_gap(reading)
    return gap.real.rms if gap and gap.real else 0.0
