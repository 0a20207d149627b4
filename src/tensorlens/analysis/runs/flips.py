"""The first argmax, top-k or sort at which two runs choose differently, and by what margin."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from tensorlens.analysis.audit.history import Step
from tensorlens.analysis.audit.judge import rule_on
from tensorlens.analysis.audit.measuring import with_measured_error
from tensorlens.analysis.runs.gaps import Gap, gap_between
from tensorlens.analysis.runs.recorder import Pick
from tensorlens.analysis.runs.settings import format_with_unit
from tensorlens.analysis.runs.snapshots import Snapshot
from tensorlens.analysis.verdict import FINE

_SCORES_COMPARED = 64  # to find a row's partner among runs of different shapes
_MOST_ROW_PAIRS = 1 << 20


class Margin(NamedTuple):
    """One side's scores for a's choice and for b's."""

    step: Step
    dtype: str
    scores: tuple[float, float]
    references: tuple[float, float]
    time: int


@dataclass(frozen=True)
class Flip:
    choices: tuple[int, int]
    margins: tuple[Margin, Margin]
    gap: Gap  # between the two rows of scores
    turn: tuple[int, int]  # which of how many such calls
    are_scores_sound: bool  # by each side's own audit

    @property
    def is_close_call(self) -> bool:
        """Whether the scores differ by no more than sound rounding leaves."""
        return self.gap.verdict in FINE and self.are_scores_sound

    @property
    def references_agree(self) -> bool:
        a, b = (np.sign(x.references[0] - x.references[1]) for x in self.margins)
        return bool(a == b != 0)


class _Rows(NamedTuple):
    """A pick as rows: the scores of each, and what it chose from them, best first."""

    pick: Pick
    scores: Snapshot
    chosen: np.ndarray
    sign: int  # 1 if the largest wins


def first_flip(a: list[Pick], b: list[Pick], share_constants: Callable[[], bool]) -> Flip | None:
    ours, theirs = (list(filter(None, map(_as_rows, side))) for side in (a, b))
    for (k, x, i), (m, y, j) in _partners(ours, theirs):
        ranks = min(x.chosen.shape[1], y.chosen.shape[1])
        differing = np.flatnonzero(x.chosen[i, :ranks] != y.chosen[j, :ranks])
        if len(differing):
            choices = int(x.chosen[i, differing[0]]), int(y.chosen[j, differing[0]])
            rows = _row(x, i), _row(y, j)
            margins = _margin(x.pick, rows[0], choices), _margin(y.pick, rows[1], choices)
            turn = (k + 1, len(ours)) if len(ours) >= len(theirs) else (m + 1, len(theirs))
            are_sound = not any(rule_on(x.history, x.value.dtype).culprit for x in rows)
            return Flip(choices, margins, gap_between(*rows, share_constants), turn, are_sound)
    return None


def _as_rows(pick: Pick) -> _Rows | None:
    """Its axis is the one along which each first index points at the largest or least score."""
    scores = pick.scores.on_host()
    values = scores.value.widened().real
    indices = np.asarray(Snapshot(pick.indices, scores.history).on_host().value.widened(), int)
    axes: list[int | None] = [*reversed(range(values.ndim)), None]
    for axis in axes:

        def rows(x: np.ndarray, axis: int | None = axis) -> np.ndarray:
            return (
                x.reshape(1, -1)
                if axis is None
                else np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis])
            )

        table = rows(values)
        has_axis = indices.ndim == values.ndim
        if not has_axis and indices.size != len(table):
            continue
        chosen = rows(indices) if has_axis else indices.reshape(-1, 1)
        if len(chosen) != len(table) or table.shape[1] < 2 or not chosen.size:
            continue
        if chosen.min() >= 0 and chosen.max() < table.shape[1]:
            best = np.take_along_axis(table, chosen[:, :1], 1)[:, 0]
            for sign in (1, -1):
                if np.array_equal(sign * best, (sign * table).max(1), equal_nan=True):
                    return _Rows(pick, scores.moved(rows), chosen, sign)
    return None


_Place = tuple[int, _Rows, int]


def _partners(ours: list[_Rows], theirs: list[_Rows]) -> Iterator[tuple[_Place, _Place]]:
    """Pair rows in order while the calls are alike. After that, each goes with the nearest."""
    for k, (x, y) in enumerate(zip(ours, theirs, strict=False)):
        if (x.scores.shape, x.sign) != (y.scores.shape, y.sign):
            yield from _nearest(ours, theirs, k)
            return
        ranks = min(x.chosen.shape[1], y.chosen.shape[1])
        for i in np.flatnonzero((x.chosen[:, :ranks] != y.chosen[:, :ranks]).any(1))[:1]:
            yield (k, x, i), (k, y, i)


def _nearest(ours: list[_Rows], theirs: list[_Rows], start: int) -> Iterator[tuple[_Place, _Place]]:
    kind = ours[start].scores.shape[1], ours[start].sign
    a, b = (
        [
            (k, x, i)
            for k, x in enumerate(side)
            if k >= start and (x.scores.shape[1], x.sign) == kind
            for i in range(len(x.chosen))
        ]
        for side in (ours, theirs)
    )
    few, many = (a, b) if len(a) <= len(b) else (b, a)
    if not 0 < len(a) * len(b) <= _MOST_ROW_PAIRS:
        return
    some = slice(None, None, max(kind[0] // _SCORES_COMPARED, 1))
    wanted, held = (
        np.nan_to_num([x.scores.twin.hi[i, some].real for _, x, i in side], posinf=0, neginf=0)
        for side in (few, many)
    )
    for place, row in zip(few, wanted, strict=True):
        partner = many[int(abs(held - row).sum(1).argmin())]
        yield (place, partner) if few is a else (partner, place)


def _row(rows: _Rows, at: int) -> Snapshot:
    row = rows.scores.moved(itemgetter(at))
    return Snapshot(row.value, with_measured_error(*row)[0])


def _margin(pick: Pick, row: Snapshot, choices: tuple[int, int]) -> Margin:
    def of(values: np.ndarray) -> tuple[float, float]:
        return float(values[choices[0]].real), float(values[choices[1]].real)

    # Scores are often widened just before the choice, and still tie as the narrow ones did.
    dtype = format_with_unit(row.history.coarsest_unit) or row.value.dtype.name
    return Margin(pick.step, dtype, of(row.value.widened()), of(row.twin.hi), pick.time)
