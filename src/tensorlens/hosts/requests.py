"""Answering a view's requests, whatever carries them. js/protocol.ts declares the messages."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator

from tensorlens.core.text import Json
from tensorlens.core.work import Work
from tensorlens.hosts.holding import Gone, Source
from tensorlens.hosts.kernel import KERNEL

# Long work runs for this many seconds, then reports its progress and waits to be asked again.
# So it can be stopped, and a cell never queues behind it for longer than this.
SLICE = 0.15


class _StaleRevision(Exception):
    pass


def respond(source: Source, message: Json) -> Json | None:
    """Return a result's reply to one message, or None if it needs none."""

    def start() -> Json | Work[Json]:
        result = source()
        for key in message.get("path", ()):
            result = result._child(key)
        # A view names the revision that it shows, so that old and new values never mix.
        shown = message.get("revision")
        if shown is not None and shown != result._answer_revision()["revision"]:
            raise _StaleRevision
        return result._answer(message["method"], message.get("params", {}))

    return serve(start, message)


def serve(start: Callable[[], Json | Work[Json]], message: Json) -> Json | None:
    """Reply with what `start` gives, or with the next slice of the work that it gave before."""
    job = ("job", message["id"])
    with KERNEL.lock:
        work = KERNEL.scratch.pop(job, None)
        if message["type"] == "cancel":
            return None
        reply = {"id": message["id"]}
        if KERNEL.busy:
            return reply | {"type": "busy"}
        try:
            if work is None:
                work = start()
            if not isinstance(work, Generator):
                return reply | {"type": "answer", "value": work}
            deadline = time.monotonic() + SLICE
            done = next(work)
            while time.monotonic() < deadline:
                done = next(work)
        except StopIteration as finished:
            return reply | {"type": "answer", "value": finished.value}
        except _StaleRevision:
            return reply | {"type": "changed"}
        except Gone as gone:
            return reply | {"type": "gone", "message": str(gone)}
        except KeyboardInterrupt:  # unanswered, the view would wait, or ask again
            return reply | {"type": "error", "message": "The kernel was interrupted."}
        except Exception as error:  # shown in the view; raising here would only reach a log
            return reply | {"type": "error", "message": f"{type(error).__name__}: {error}"}
        KERNEL.scratch[job] = work
        return reply | {"type": "progress", "done": done}
