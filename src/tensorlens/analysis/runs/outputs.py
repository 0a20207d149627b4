"""Pair the outputs of two runs, and give each pair its verdict."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from tensorlens.analysis.audit.inputs import Roots
from tensorlens.analysis.audit.judge import Ruling
from tensorlens.analysis.audit.measuring import Measured
from tensorlens.analysis.audit.scales import sample
from tensorlens.analysis.compare.findings import Findings
from tensorlens.analysis.runs.gaps import Gap, Why, gap_between, is_watched
from tensorlens.analysis.runs.labels import ByValue, lined_up
from tensorlens.analysis.runs.sides import Side, snapshot_of
from tensorlens.analysis.runs.snapshots import Snapshot, compared
from tensorlens.analysis.verdict import FINE, Verdict, severity
from tensorlens.arrays.registry import value_of

# A factor or an offset that this many different values share is no work of rounding.
_FEWEST_FOR_A_PATTERN = 3


class FirstMismatch(NamedTuple):
    """The first place at which two arrays of whole numbers differ."""

    position: tuple[int, ...]
    values: tuple[int, int]


@dataclass(frozen=True)
class OutputGap:
    path: str
    verdict: Verdict
    gap: Gap | None  # None if only one side has this output, or its values were not read
    blamed: tuple[str, Measured] | None = None  # the side whose own audit explains the gap
    missing_from: str = ""
    written_by: str = ""  # the sides that changed it, if it is an argument
    findings: Findings | None = None  # what the values alone show, unless they agree closely
    mismatch: FirstMismatch | None = None
    own_verdicts: tuple[Verdict, Verdict] | None = None
    by_value: ByValue | None = None
    is_from_gradient: bool = False


class OutputPair(NamedTuple):
    path: str
    a: Measured | None
    b: Measured | None
    written_by: str = ""
    by_value: ByValue | None = None


def paired_results(a: Side, b: Side) -> list[OutputPair]:
    ours, theirs, rest = lined_up(a, b)
    if (
        len(ours) == len(theirs)
        and ours.keys() != theirs.keys()
        and (a.is_positional or b.is_positional)
    ):
        theirs = dict(zip(ours, theirs.values(), strict=True))
    pairs = [OutputPair(path, ours.get(path), theirs.get(path)) for path in ours | theirs]
    pairs += [OutputPair(x.path, None, None, by_value=x) for x in rest]
    gradients = (x for x in a.effects if x in b.effects and x not in a.arguments)
    pairs += [OutputPair(path, a.effects[path], b.effects[path]) for path in gradients]
    return pairs + (training_effects(a, b) or []) + list(_lone_gradients(a, b))


def _lone_gradients(a: Side, b: Side) -> Iterator[OutputPair]:
    """Where both sides leave gradients in like models, find those that one side never reached."""
    for ours, theirs in zip(a.gradients(), b.gradients(), strict=True):
        is_alike = [x.shape for x in ours] == [x.shape for x in theirs]
        if is_alike and all(any(x.made for x in side) for side in (ours, theirs)):
            for x, y in zip(ours, theirs, strict=True):
                if (made := x.made or y.made) and (x.is_none or y.is_none):
                    yield OutputPair(made.path, x.made, y.made)


def training_effects(a: Side, b: Side) -> list[OutputPair] | None:
    """Pair the gradients and trained weights of two models, in order. None if they do not match."""
    shared = a.trained.keys() & b.trained.keys()
    ours, theirs = (
        [x for key, xs in side.trained.items() if key not in shared for x in xs] for side in (a, b)
    )
    shapes = [[x.kept and x.kept.shape for x in side] for side in (ours, theirs)]
    if shapes[0] != shapes[1] or shared:
        return None
    return [OutputPair(x.path, x, y) for x, y in zip(ours, theirs, strict=True)]


def written_arguments(a: Side, b: Side, given: dict[str, Any]) -> Iterator[tuple[OutputPair, bool]]:
    """Yield each argument that a side wrote to, and whether its writers all return it."""
    for name, original in given.items():
        if name not in a.arguments or name not in b.arguments:
            continue
        changed = [_has_changed(original, side.arguments[name]) for side in (a, b)]
        writers = [side for side, has in zip((a, b), changed, strict=True) if has]
        if writers or (name in a.effects and name in b.effects):
            written_by = "a" * changed[0] + "b" * changed[1] or "ab"
            x, y = a.argument(name, changed[0]), b.argument(name, changed[1])
            is_result = bool(writers) and all(side.returned_as(name) for side in writers)
            yield OutputPair(name, x, y, written_by), is_result


def changed_containers(
    a: Side, b: Side, roots: Roots, written: list[str]
) -> Iterator[tuple[OutputPair, bool]]:
    """As `written_arguments`, for a container or a table that one side alone has changed."""
    for name, original in roots:
        ours, theirs = (side.changes_to(name, original) for side in (a, b))
        if bool(ours) != bool(theirs):
            writer, side = ("a", a) if ours else ("b", b)
            if side.returns(name):
                yield OutputPair(name, None, None, writer), True
            elif path := next((x for x in ours or theirs if x not in written), None):
                yield OutputPair(path, None, None, writer), False


def _has_changed(original: object, used: object) -> bool:
    """A model that is converted as a whole gets new arrays, and nothing is written to the old."""
    x, y = value_of(original), value_of(used)
    if x is None or y is None or x.dtype != y.dtype or x.space is not y.space:
        return False
    if x.shape != y.shape:
        return True
    return not bool(((x.real == y.real) | ((x.real != x.real) & (y.real != y.real))).all())


def judge_output(
    pair: OutputPair, share_constants: Callable[[], bool], weights_units: tuple[float, float]
) -> OutputGap:
    path, a, b, written_by, by_value = pair
    if by_value and by_value.missing_from:
        return OutputGap(path, by_value.verdict, None, missing_from=by_value.missing_from)
    if by_value:
        return OutputGap(path, by_value.verdict, None, by_value=by_value)
    if written_by and a is b is None:
        return OutputGap(path, Verdict.DIFFERENT, None, written_by=written_by)
    is_from_gradient = any(x.history.is_gradient or x.history.from_gradient for x in (a, b) if x)
    if a is None or b is None:
        lone = OutputGap(path, Verdict.DIFFERENT, None, missing_from="a" if a is None else "b")
        return replace(lone, is_from_gradient=is_from_gradient)
    if a.is_unread or b.is_unread:
        return OutputGap(path, Verdict.UNDECIDED, None)
    x, y = snapshot_of(a), snapshot_of(b)
    gap = gap_between(x, y, share_constants)
    own = a.ruling.verdict, b.ruling.verdict
    found = OutputGap(path, gap.verdict, gap, written_by=written_by, own_verdicts=own)
    found = replace(found, is_from_gradient=is_from_gradient)
    if gap.why is not Why.SAME:
        found = replace(found, mismatch=_first_mismatch(x, y))
    if gap.verdict not in FINE or (gap.verdict is Verdict.ROUNDING and gap.needs_explaining):
        found = replace(found, findings=compared(x, y))
    # That two sides agree on a NaN is no comfort.
    if gap.verdict is Verdict.ROUNDING or (Verdict.UNDEFINED in own and gap.verdict in FINE):
        return with_blame(found, a, b, weights_units)
    if gap.verdict not in FINE and len(written_by) == 1:  # however it came by the values
        return replace(found, verdict=Verdict.DIFFERENT)
    return found if gap.verdict in FINE else _by_its_values(found, x)


def with_blame(
    found: OutputGap, a: Measured, b: Measured, weights_units: tuple[float, float]
) -> OutputGap:
    """Two sides that compute the same thing take the verdict of the one whose audit is worse."""
    sides = [("a", _against(a, b, weights_units[0])), ("b", _against(b, a, weights_units[1]))]
    faulty = [(name, each) for name, each in sides if each.ruling.culprit]
    if not faulty:
        is_open = any(x.history.is_estimate and x.ruling.verdict not in FINE for x in (a, b))
        is_wide = found.gap is not None and found.gap.needs_explaining
        return replace(found, verdict=Verdict.UNDECIDED) if is_open and is_wide else found
    blamed = max(faulty, key=lambda x: (severity(x[1].ruling.verdict), x[1].history.error))
    return replace(found, verdict=blamed[1].ruling.verdict, blamed=blamed)


def _against(output: Measured, other: Measured, weights_unit: float) -> Measured:
    """A cast that is healthy by itself is the finding, if the other side does without it.

    Not if it is to the dtype of that side's own weights: such a model is meant to work in it.
    """
    cast, rival = output.history.narrowing, other.history
    if output.ruling.culprit or cast is None or cast.facts["autocast"] or not is_watched(rival):
        return output
    if float(cast.facts["unit"]) > max(rival.coarsest_unit, other.dtype.unit, weights_unit):
        return replace(output, ruling=Ruling(Verdict.CAST, cast, cast))
    return output


def _by_its_values(found: OutputGap, a: Snapshot) -> OutputGap:
    """A gap that is not rounding may still be a cast or a change of signs, or have a pattern."""
    assert found.findings is not None
    diagnosis = found.findings.diagnosis
    if diagnosis.verdict is Verdict.REARRANGED:
        return replace(found, verdict=Verdict.REARRANGED)
    is_coarse_cast = diagnosis.quantization or (diagnosis.cast and not diagnosis.cast.direct)
    if diagnosis.verdict is Verdict.CAST and is_coarse_cast:
        return replace(found, verdict=Verdict.CAST)
    has_pattern = diagnosis.verdict is Verdict.DIFFERENT and diagnosis.trend is not None
    if has_pattern and found.verdict is Verdict.UNDECIDED:
        distinct = np.unique(sample(a.on_host().value.widened()))
        if len(distinct) >= _FEWEST_FOR_A_PATTERN and diagnosis.trend and diagnosis.trend.amount:
            return replace(found, verdict=Verdict.DIFFERENT)
    return found


def _first_mismatch(a: Snapshot, b: Snapshot) -> FirstMismatch | None:
    """Two generated sequences may end at different lengths, so this looks at what both have."""
    if a.value.is_float or b.value.is_float or len(a.shape) != len(b.shape):
        return None
    common = (*(slice(min(m, n)) for m, n in zip(a.shape, b.shape, strict=True)), ...)
    x, y = (each.on_host().value.widened()[common] for each in (a, b))
    if not (differs := x != y).any():
        return None
    at = tuple(map(int, np.unravel_index(differs.argmax(), differs.shape)))
    return FirstMismatch(at, (int(x[at]), int(y[at])))
