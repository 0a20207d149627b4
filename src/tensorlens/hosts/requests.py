"""Answering a view's requests, whatever carries them."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator

from tensorlens.core.text import Json
from tensorlens.core.work import Work
from tensorlens.hosts.holding import Gone, Source
from tensorlens.hosts.kernel import KERNEL
from tensorlens.hosts.messages import Question, Reply, RequestMessage
from tensorlens.results.base import Result

# Long work runs for this many seconds, then reports its progress and waits to be asked again.
# So it can be stopped, and a cell never queues behind it for longer than this.
SLICE = 0.15


class _StaleRevision(Exception):
    pass


def answer_of(result: Result, request: RequestMessage) -> Json | Work[Json]:
    for key in request.get("path", ()):
        result = result._child(key)
    # A view names the revision that it shows, so that old and new values never mix.
    shown = request.get("revision")
    if shown is not None and shown != result._answer_revision()["revision"]:
        raise _StaleRevision
    return result._answer(request["method"], request.get("params", {}))


def respond(source: Source, message: Question) -> Reply | None:
    """Return a result's reply to one message, or None if it needs none."""
    return serve(lambda request: answer_of(source(), request), message)


def serve(start: Callable[[RequestMessage], Json | Work[Json]], message: Question) -> Reply | None:
    """Reply with what `start` gives, or with the next slice of the work that it gave before."""
    key = message["id"]
    with KERNEL.lock:
        work = KERNEL.scratch.pop(("job", key), None)
        if message["type"] == "cancel":
            return None
        if KERNEL.busy:
            return {"id": key, "type": "busy"}
        try:
            if work is None:
                work = start(message)
            if not isinstance(work, Generator):
                return {"id": key, "type": "answer", "value": work}
            deadline = time.monotonic() + SLICE
            done = next(work)
            while time.monotonic() < deadline:
                done = next(work)
        except StopIteration as finished:
            return {"id": key, "type": "answer", "value": finished.value}
        except _StaleRevision:
            return {"id": key, "type": "changed"}
        except Gone as gone:
            return {"id": key, "type": "gone", "message": str(gone)}
        except KeyboardInterrupt:  # unanswered, the view would wait, or ask again
            return {"id": key, "type": "error", "message": "The kernel was interrupted."}
        except Exception as error:  # shown in the view; raising here would only reach a log
            return {"id": key, "type": "error", "message": f"{type(error).__name__}: {error}"}
        KERNEL.scratch["job", key] = work
        return {"id": key, "type": "progress", "done": done}
