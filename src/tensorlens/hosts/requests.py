"""Answering a view's requests, whatever carries them."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator
from functools import partial

from tensorlens.core.text import Json
from tensorlens.core.work import Work
from tensorlens.hosts.kernel import KERNEL
from tensorlens.hosts.messages import Question, Reply, RequestMessage
from tensorlens.results.base import Answerer
from tensorlens.results.wording import shortened

# Long work runs for this many seconds, then reports its progress and waits to be asked again.
# So it can be stopped, and a cell never queues behind it for longer than this.
SLICE = 0.15


class Gone(Exception):
    """What a view showed can no longer be reached. The message is a sentence for the user."""


class Absent(Exception):
    """One thing that was asked for is not there. The rest of the view still stands."""


class _StaleRevision(Exception):
    pass


def answer_of(result: Answerer, request: RequestMessage) -> Json | Work[Json]:
    for key in request.get("path", ()):
        try:
            result = result._child(key)
        except KeyError:
            raise Absent(f"{shortened(key, 200)} is no longer there.") from None
    # A view names the revision that it shows, so that old and new values never mix.
    shown = request.get("revision")
    if shown is not None and shown != result._answer_revision()["revision"]:
        raise _StaleRevision
    return result._answer(request["method"], request.get("params", {}))


def respond(result: Answerer, message: Question) -> Reply | None:
    """Return a result's reply to one message, or None if it needs none."""
    return serve(partial(answer_of, result), message)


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
        except Absent as absent:
            return {"id": key, "type": "absent", "message": str(absent)}
        except KeyboardInterrupt:  # unanswered, the view would wait, or ask again
            return {"id": key, "type": "error", "message": "The kernel was interrupted."}
        except Exception as error:  # shown in the view; raising here would only reach a log
            return {"id": key, "type": "error", "message": f"{type(error).__name__}: {error}"}
        KERNEL.scratch["job", key] = work
        return {"id": key, "type": "progress", "done": done}
