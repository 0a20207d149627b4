"""What passes between a view and the kernel. js/protocol.ts is the other end."""

from __future__ import annotations

from typing import Literal, NotRequired, TypedDict


class PanelOperand(TypedDict):
    """A variable, by its `path`; a `pin`; or a `file`, from the kernel's folder."""

    name: str
    path: NotRequired[list[str]]
    pin: NotRequired[str]
    file: NotRequired[str]


class Subject(TypedDict):
    operands: list[PanelOperand]
    stamp: NotRequired[str]
    fingerprints: NotRequired[list[int]]  # of a comparison's operands, when it was made


class RequestMessage(TypedDict):
    type: Literal["request"]
    id: str
    method: str
    params: dict[str, object]
    path: list[str]
    revision: NotRequired[int]
    subject: NotRequired[Subject]  # from the panel


class CancelMessage(TypedDict):
    type: Literal["cancel"]
    id: str


class AnswerMessage(TypedDict):
    type: Literal["answer"]
    id: str
    value: object


class ProgressMessage(TypedDict):
    type: Literal["progress", "working"]  # after "working", the reply is still to come
    id: str
    done: float


class RefusalMessage(TypedDict):
    type: Literal["busy", "changed", "absent", "gone", "error"]
    id: str
    message: NotRequired[str]  # for the last three


Question = RequestMessage | CancelMessage
Reply = AnswerMessage | ProgressMessage | RefusalMessage
