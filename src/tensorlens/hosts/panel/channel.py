"""The panel's way into the kernel. It only answers, so a closed panel costs nothing.

Until the user has imported numpy, this does not either: they may yet set its number of threads.
"""

from __future__ import annotations

import sys
from typing import Any

from comm import get_comm_manager
from IPython.core.getipython import get_ipython

from tensorlens.hosts.kernel import KERNEL

Json = dict[str, Any]

TARGET = "tensorlens.panel"


def attach() -> None:
    """Accept the panel's comms from now on. Harmless to repeat."""
    KERNEL.watch(get_ipython())
    get_comm_manager().register_target(TARGET, _opened)


def _opened(comm: Any, _: object) -> None:
    def receive(message: Json) -> None:
        if reply := answer(message["content"]["data"]):
            comm.send(reply)

    comm.on_msg(receive)


def answer(message: Json) -> Json | None:
    """Return the reply to one message, or None if it needs none."""
    if message.get("method") == "list" and "numpy" not in sys.modules:
        nothing = {"rows": [], "groups": [], "pins": [], "tracking": False}
        return {"id": message["id"], "type": "answer", "value": nothing}
    from tensorlens.hosts.panel.answers import respond_to_panel

    return respond_to_panel(message)
