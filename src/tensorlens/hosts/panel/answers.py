"""What the panel can ask: the list, a view of what was chosen in it, and its few actions."""

from __future__ import annotations

import sys
from collections.abc import Callable

from tensorlens.core.text import Json
from tensorlens.core.work import Work
from tensorlens.hosts import session
from tensorlens.hosts.messages import RequestMessage, Subject
from tensorlens.hosts.panel import pins
from tensorlens.hosts.panel.listing import listing
from tensorlens.hosts.requests import answer_of


def answer_to(request: RequestMessage) -> Json | Work[Json]:
    if "subject" not in request:
        return _ANSWERS[request["method"]](**request["params"])
    # Imported late, since the list needs none of the analyses.
    from tensorlens.hosts.panel.subjects import Chosen

    return answer_of(Chosen(request["subject"]), request)


def _list() -> Json:
    tracked_cells = sys.modules.get("tensorlens.hosts.tracked_cells")
    tracking = tracked_cells is not None and tracked_cells.is_tracking(session.shell())
    return listing() | {"pins": pins.rows(), "dropped": pins.dropped_rows(), "tracking": tracking}


def _track(on: bool) -> Json:
    from tensorlens.hosts.tracked_cells import set_tracking

    if shell := session.shell():
        set_tracking(shell, on)
    return {}


def _open(subject: Subject, agreed: bool = False) -> Json:
    from tensorlens.hosts.panel.subjects import first_view

    return first_view(subject, agreed)


_ANSWERS: dict[str, Callable[..., Json | Work[Json]]] = {
    "list": _list,
    "open": _open,
    "track": _track,
    "pin": pins.pin,
    "unpin": pins.unpin,
    "restore": pins.restore,
}
