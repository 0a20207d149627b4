"""What the panel has open. Each request names it anew, so the kernel keeps no variable alive."""

from __future__ import annotations

import json
import zlib

import tensorlens
from tensorlens.adapters import find, is_container, type_name
from tensorlens.adapters.containers import plain_members
from tensorlens.hosts import session
from tensorlens.hosts.holding import Gone
from tensorlens.hosts.kernel import KERNEL
from tensorlens.hosts.panel.pins import pinned
from tensorlens.hosts.panel.variables import look_up
from tensorlens.results.base import Json, Judgement, Result


def first_view(subject: Json) -> Json:
    """Return the view, and the stamp that its later requests carry in their subject."""
    KERNEL.scratch.pop(_key(subject), None)  # a thread or a widget may have written meanwhile
    result, stamp = _made(subject)
    with session.unchanging():
        return {"view": result._view(), "stamp": stamp}


def result_of(subject: Json) -> Result:
    result, stamp = _made(subject)
    if stamp == subject["stamp"]:
        return result
    if isinstance(result, Judgement):
        raise Gone("The values have changed since this verdict was reached.")
    raise Gone(f"{subject['operands'][0]['name']} now names another kind of object.")


def _key(subject: Json) -> str:
    return f"panel {json.dumps(subject['operands'])}"


def _made(subject: Json) -> tuple[Result, str]:
    key = _key(subject)
    if key not in KERNEL.scratch:
        result = _make(subject["operands"])
        verdict = result.summary if isinstance(result, Judgement) else ""
        KERNEL.scratch[key] = (
            result,
            f"{type(result).__name__} {zlib.crc32(ascii(verdict).encode())}",
        )
    made: tuple[Result, str] = KERNEL.scratch[key]
    return made


def _make(operands: list[Json]) -> Result:
    """No operand means the memory map, one is inspected, and two are compared."""
    values = list(map(_value, operands))
    if not values:
        return tensorlens.memory()
    if len(values) == 1:
        return tensorlens.inspect(values[0], name=operands[0]["name"])
    return tensorlens.compare(*values)


def _value(operand: Json) -> object:
    if "pin" in operand:
        return pinned(operand["pin"])
    x = look_up(operand["path"])
    # The name may have passed to anything, and converting that would run its code.
    if find(x) is None and not (next(plain_members(x), None) and is_container(x)):
        raise Gone(f"{operand['name']} is no longer an array: its type is {type_name(x)}.")
    return x
