"""The first random draw that two runs do not share."""

from __future__ import annotations

from itertools import zip_longest
from typing import NamedTuple

from tensorlens.analysis.audit.history import Step
from tensorlens.analysis.runs.reasons import Training
from tensorlens.analysis.runs.recorder import Draw


class OddDraw(NamedTuple):
    side: str
    step: Step
    time: int
    training: Training | None  # if that is why a layer draws
    is_in_eval: bool  # a layer draws, though it is not in training mode


def first_odd_draw(a: list[Draw], b: list[Draw]) -> OddDraw | None:
    for ours, theirs in zip_longest(a, b):
        if ours is None or theirs is None or ours.fingerprint != theirs.fingerprint:
            drawn = {side: x for side, x in (("a", ours), ("b", theirs)) if x}
            sides = "".join(side for side, x in drawn.items() if _is_for_training(x))
            side = sides[:1] or next(iter(drawn))
            step, _, visit, time = drawn[side]
            training = Training.of(sides, visit) if visit and sides else None
            return OddDraw(side, step, time, training, bool(visit and not visit.call.is_training))
    return None


def _is_for_training(draw: Draw) -> bool:
    return bool(draw.visit and draw.visit.call.is_training and draw.visit.call.mode_switch)
