"""The panel's way into the kernel. It only answers, so a closed panel costs nothing.

Until the user has imported numpy, this does not either: they may yet set its number of threads.
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable

from comm import get_comm_manager
from comm.base_comm import BaseComm, MessageType
from IPython.core.getipython import get_ipython

from tensorlens.core.work import Progress, stage
from tensorlens.hosts.kernel import KERNEL
from tensorlens.hosts.messages import Question, Reply

TARGET = "tensorlens.panel"
REPORT_SECONDS = 0.2


def attach() -> None:
    """Accept the panel's comms from now on. Harmless to repeat."""
    KERNEL.watch(get_ipython())
    get_comm_manager().register_target(TARGET, _opened)


def _opened(comm: BaseComm, _: object) -> None:
    def receive(message: MessageType) -> None:
        question = message["content"]["data"]
        with stage(listener=_reporter(comm, question["id"])):
            reply = answer(question)
        if reply:
            comm.send(dict(reply))

    comm.on_msg(receive)


def _reporter(comm: BaseComm, key: str) -> Callable[[Progress], None]:
    """Tell how far work is that cannot be cut into slices, such as a comparison."""
    due = time.monotonic() + REPORT_SECONDS

    def report(progress: Progress) -> None:
        nonlocal due
        if time.monotonic() > due and (done := progress.fraction) is not None:
            due = time.monotonic() + REPORT_SECONDS
            comm.send({"id": key, "type": "working", "done": done})

    return report


def answer(message: Question) -> Reply | None:
    """Return the reply to one message, or None if it needs none."""
    if message.get("method") == "list" and "numpy" not in sys.modules:
        nothing = {"rows": [], "groups": [], "pins": [], "dropped": [], "tracking": False}
        return {"id": message["id"], "type": "answer", "value": nothing}
    from tensorlens.hosts.panel.answers import answer_to
    from tensorlens.hosts.requests import serve

    return serve(answer_to, message)
