"""What the panel has open. Each request names it anew, so the kernel keeps no variable alive."""

from __future__ import annotations

import json
from typing import cast

from tensorlens.arrays import find, is_container, type_name
from tensorlens.arrays.containers import arrays_within, plain_members
from tensorlens.core.text import Json
from tensorlens.core.work import Work
from tensorlens.files import FileError
from tensorlens.files.recognition import load
from tensorlens.hosts import session
from tensorlens.hosts.display import result_for
from tensorlens.hosts.holding import CHANGED, fingerprint_of, standing
from tensorlens.hosts.kernel import KERNEL
from tensorlens.hosts.messages import PanelOperand, Subject
from tensorlens.hosts.panel.listing import TOTAL_REACH
from tensorlens.hosts.panel.members import look_up, outline
from tensorlens.hosts.panel.pins import pinned
from tensorlens.hosts.requests import Gone
from tensorlens.results.base import Answerer, Judgement, Result

# A comparison cannot be run in slices, so cells wait for it. This many values take about a second.
UNASKED_VALUES = 5 * 10**7


def first_view(subject: Subject, agreed: bool) -> Json:
    """Return the view and the stamp that its later requests carry, or the size of a long job."""
    KERNEL.scratch.pop(_key(subject), None)  # a thread or a widget may have written meanwhile
    if not agreed and (values := _compared_values(subject)) > UNASKED_VALUES:
        return {"offer": float(values)}
    result, stamp = _made(subject)
    operands = _watched(subject)
    fingerprints = [fingerprint_of(_value(each)).digest for each in operands]
    with session.unchanging():
        return {"view": result._view(), "stamp": stamp, "fingerprints": fingerprints}


def _watched(subject: Subject) -> list[PanelOperand]:
    """Return the operands of a verdict that a cell can change."""
    operands = subject["operands"]
    return [each for each in operands if "path" in each and len(operands) == 2]


class Chosen(Answerer):
    """The panel's counterpart of `holding.Displayed`. It follows a name to whatever that holds."""

    def __init__(self, subject: Subject) -> None:
        self._subject = subject

    def _answer(self, method: str, params: Json) -> Json | Work[Json]:
        subject = self._subject
        if method == "revision" and len(subject["operands"]) == 2:
            operands = _watched(subject)
            now = [fingerprint_of(_value(each)) for each in operands]
            return standing([each["name"] for each in operands], subject["fingerprints"], now)
        if method == "revision":
            KERNEL.scratch.pop(_key(subject), None)  # a thread or a widget may have written
        return self._result()._answer(method, params)

    def _answer_revision(self) -> Json:
        return self._result()._answer_revision()

    def _child(self, key: str) -> Answerer:
        return self._result()._child(key)

    def _result(self) -> Result:
        subject = self._subject
        if _key(subject) not in KERNEL.scratch and _compared_values(subject) > UNASKED_VALUES:
            raise Gone("To look further, compare them again.")
        result, stamp = _made(subject)
        if stamp == subject["stamp"]:
            return result
        if isinstance(result, Judgement):
            raise Gone(CHANGED)
        raise Gone(f"{subject['operands'][0]['name']} now names another kind of object.")


def _compared_values(subject: Subject) -> int:
    """Return how many values the larger side of a comparison has, from metadata alone."""
    # No cell waits for the kernel of a file's tab.
    if len(subject["operands"]) != 2 or "file" in subject["operands"][0]:
        return 0
    sides = (arrays_within("", _value(each), TOTAL_REACH)[0] for each in subject["operands"])
    counts = ((x.info.stored if x.info.sparse else x.info.size for x in s.values()) for s in sides)
    return max(map(sum, counts))


def _key(subject: Subject) -> str:
    return f"panel {json.dumps(subject['operands'])}"


def _made(subject: Subject) -> tuple[Result, str]:
    key = _key(subject)
    if key not in KERNEL.scratch:
        operands = subject["operands"]
        result = result_for([each["name"] for each in operands], *map(_value, operands))
        KERNEL.scratch[key] = result, f"{type(result).__name__} {result._digest()}"
    return cast(tuple[Result, str], KERNEL.scratch[key])


def _value(operand: PanelOperand) -> object:
    if "pin" in operand:
        return pinned(operand["pin"])
    if "file" in operand:
        try:
            return load(operand["file"]).value
        except FileError as error:
            raise Gone(f"{operand['name']}: {error}.") from None
    x = look_up(operand["path"])
    # The name may have passed to anything, and converting that would run its code.
    if find(x) or outline(x) or (next(iter(plain_members(x) or ()), None) and is_container(x)):
        return x
    raise Gone(f"{operand['name']} is no longer an array: its type is {type_name(x)}.")
