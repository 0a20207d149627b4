"""Steps go by the function that the user called, where a library runs it as other operators."""

from __future__ import annotations

from collections import defaultdict

from tensorlens.analysis.audit.history import Step
from tensorlens.operations.entry import Kind


def name_steps(steps: list[Step]) -> None:
    places: dict[object, list[Step]] = defaultdict(list)
    for step in steps:
        places[step.site, step.layer].append(step)
    for group in places.values():
        forward = [step for step in group if not step.backward]
        for step in group:
            if step.backward:
                undone = {x.called for x in forward if _bare(x.op) == _bare(step.derivative_of)}
                step.called = undone.pop() if len(undone) == 1 else ""
        # A sentence about one operator of several must still say which.
        computing = [step for step in forward if step.kind not in (Kind.CAST, Kind.MOVE)]
        for step in computing:
            if step.called and sum(each.called == step.called for each in computing) == 1:
                step.op = step.called


def _bare(name: str) -> str:
    return name.replace("_", "").removesuffix("forward")
