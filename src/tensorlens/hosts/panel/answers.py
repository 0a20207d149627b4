"""What the panel can ask: the list, a view of what was chosen in it, and its few actions."""

from __future__ import annotations

import sys
from collections.abc import Callable

from tensorlens.core.text import Json
from tensorlens.core.work import Work
from tensorlens.hosts import session
from tensorlens.hosts.panel import pins
from tensorlens.hosts.panel.listing import listing
from tensorlens.hosts.requests import respond, serve


def respond_to_panel(message: Json) -> Json | None:
    if "subject" not in message:
        return serve(lambda: _ANSWERS[message["method"]](**message["params"]), message)
    # Imported late, since the list needs none of the analyses.
    from tensorlens.hosts.panel.subjects import result_of

    return respond(lambda: result_of(message["subject"]), message)


def _list() -> Json:
    tracked_cells = sys.modules.get("tensorlens.hosts.tracked_cells")
    tracking = tracked_cells is not None and tracked_cells.is_tracking(session.shell())
    return listing() | {"pins": pins.rows(), "tracking": tracking}


def _track(on: bool) -> Json:
    from tensorlens.hosts.tracked_cells import set_tracking

    set_tracking(session.shell(), on)
    return {}


def _open(subject: Json, agreed: bool = False) -> Json:
    from tensorlens.hosts.panel.subjects import first_view

    return first_view(subject, agreed)


_ANSWERS: dict[str, Callable[..., Json | Work[Json]]] = {
    "list": _list,
    "open": _open,
    "track": _track,
    "pin": pins.pin,
    "unpin": pins.unpin,
}
