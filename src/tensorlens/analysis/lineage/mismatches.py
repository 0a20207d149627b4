"""Which operands a refused step took, what the user calls them, and what would work."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType, TracebackType
from typing import Any, NamedTuple

from tensorlens.adapters import HOST
from tensorlens.analysis.audit.inputs import reachable
from tensorlens.analysis.audit.quiet import Quiet
from tensorlens.analysis.lineage.calls import text_at
from tensorlens.analysis.lineage.libraries import Held, hold, library_of
from tensorlens.analysis.lineage.losses import can_lose
from tensorlens.analysis.lineage.store import STORE
from tensorlens.analysis.lineage.trails import Trail
from tensorlens.analysis.twin.kinds import plain_name
from tensorlens.tracing.failures import Failure
from tensorlens.tracing.operation import Site
from tensorlens.tracing.sites import NOWHERE, site_of, user_frame
from tensorlens.tracing.trees import leaves, map_leaves

_ABOUT_DTYPES = re.compile(
    r"dtype|\btypes?\b|expected [a-z]+\d+, got|\b(Double|Float|Half|BFloat16|[Ll]ong)\b"
)
_ABOUT_DEVICES = re.compile(r"device|context|to be on|\b(cuda|mps)\b", re.IGNORECASE)
_WANTS_INTEGERS = re.compile(r"\b([Ll]ong|int64)\b")
_ASSIGNABLE = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*|\['[^']*'\])*")
_MOST_OPERANDS = 64


class Naming(NamedTuple):
    path: str
    site: Site  # the line at which the path means this operand
    shape: tuple[int, ...]  # a kernel may be given a view in another shape
    model: str  # the variable that holds it as a weight, if any
    is_assignable: bool


@dataclass(frozen=True)
class Suspect:
    name: str  # empty for an intermediate value
    dtype: str
    device: str
    shape: tuple[int, ...]
    trail: Trail | None


class Edit(NamedTuple):
    """A statement to run before a line; or with `operand`, a method to call on that operand."""

    code: str
    site: Site
    operand: int | None = None


@dataclass(frozen=True)
class Way:
    dtype: str | None
    device: str | None
    edits: tuple[Edit, ...]
    rounds: bool


@dataclass(frozen=True)
class Mismatch:
    op: str
    suspects: list[Suspect]
    ways: list[Way]
    forward: Site | None


def mismatch_of(failure: Failure) -> Mismatch | None:
    """Return None unless the error is about dtypes or devices, and the operands bear that out."""
    given = {id(x): x for x in leaves((failure.args, failure.kwargs)) if library_of(x)}
    operands = [held for held in map(hold, given.values()) if held][:_MOST_OPERANDS]
    message = str(failure.error)
    targets = list(_targets(operands, message, can_check=failure.again is not None))
    working = [each for each in targets if _works(failure, *each)]
    is_mixed = len({each.number.name for each in operands}) > 1 or _WANTS_INTEGERS.search(message)
    if not operands or not (targets or (is_mixed and _ABOUT_DTYPES.search(message))):
        return None
    names = _names(failure, operands)
    suspects = [
        Suspect(name.path, x.number.name, x.device, name.shape, STORE.find(x))
        for x, name in zip(operands, names, strict=True)
    ]
    ways = [_way(failure, operands, names, *each) for each in working]
    return Mismatch(plain_name(failure.name), suspects, ways, failure.forward)


_Target = tuple[list[Held], str | None, str | None]  # what to convert, to which dtype and device


def _targets(operands: list[Held], message: str, can_check: bool) -> Iterator[_Target]:
    devices = dict.fromkeys(each.device for each in operands)
    if len(devices) > 1 and _ABOUT_DEVICES.search(message):
        for device in sorted(devices.keys() - {"meta"}, key=lambda name: (name == HOST, name)):
            yield [each for each in operands if each.device != device], None, device
        return
    if not _ABOUT_DTYPES.search(message):
        return
    floats = [each for each in operands if each.number.limits]
    for number in sorted({each.number for each in floats}, key=lambda x: (x.itemsize, x.name)):
        if number.kind == "f" and any(each.number.kind == "c" for each in floats):
            continue  # it would drop imaginary parts
        others = [each for each in floats if each.number != number]
        if not others and can_check:
            others = [each for each in operands if each.number != number]
        if others:
            yield others, number.name, None
    # A bad index can bring a GPU's context down, so this is tried on the host only.
    if can_check and list(devices) == [HOST] and _WANTS_INTEGERS.search(message):
        for each in operands:
            if each.number.name != "int64":
                yield [each], "int64", None


def _works(failure: Failure, changed: list[Held], dtype: str | None, device: str | None) -> bool:
    """Run the step on converted copies, where it is known to have no side effects."""
    if failure.again is None:
        return True

    def copied(value: Any) -> Any:
        library, held = library_of(value), hold(value)
        if library is None or held is None:
            return value
        if not any(value is each.source for each in changed):
            return library.converted(value, held.number.name)
        copy = library.converted(value, dtype or held.number.name, device)
        if dtype == "int64" and not (copy == value).all():
            raise ValueError("these are no whole numbers")
        return copy

    try:
        with Quiet():
            args, kwargs = map_leaves(copied, (list(failure.args), failure.kwargs))
            failure.again(*args, **kwargs)
    except Exception:
        return False
    return True


def _way(
    failure: Failure,
    operands: list[Held],
    names: list[Naming],
    changed: list[Held],
    dtype: str | None,
    device: str | None,
) -> Way:
    edits = []
    for held in changed:
        at, library = operands.index(held), library_of(held.source)
        assert library is not None
        name, method = names[at], library.conversion(dtype, device)
        site = failure.forward or name.site
        if name.model and (device or held.number.limits):
            edits.append(Edit(library.model_conversion(name.model, dtype, device), site))
        elif name.is_assignable:
            edits.append(Edit(f"{name.path} = {name.path}{method}", site))
        else:
            edits.append(Edit(method, site, at))
    wanted = [each.number for each in operands if each.number.name == dtype and each.number.limits]
    rounds = any(can_lose(each.number, wanted[0]) for each in changed) if wanted else False
    return Way(dtype, device, tuple(dict.fromkeys(edits)), rounds)


def _site(entry: TracebackType) -> Site:
    return Site(entry.tb_frame.f_code.co_filename, entry.tb_lineno)


def _names(failure: Failure, operands: list[Held]) -> list[Naming]:
    """Prefer the outermost line that mentions an operand: that is where its owner can change it."""
    lines = [(x.tb_frame, x.tb_lasti, _site(x)) for x in failure.entries]
    if (caller := user_frame(sys._getframe())) is not None:
        lines.append((caller, caller.f_lasti, site_of(caller)))
    scopes = [
        (frame, re.findall(r"(?<![\w.])[^\W\d]\w*", text_at(frame.f_code, at)), site)
        for frame, at, site in lines
    ]
    if failure.forward:  # `loss.backward()` mentions none of them
        scopes += [(frame, list(frame.f_locals), site) for frame, _, site in lines[::-1]]
    innermost = lines[max(len(failure.entries) - 1, 0)][2] if lines else NOWHERE
    names = [Naming("", innermost, held.shape, "", False) for held in operands]
    for frame, words, site in scopes:
        for word, root in _variables(frame, words):
            for path, array in () if all(map(_is_plain, names)) else reachable([(word, root)]):
                for at, name in enumerate(names):
                    if not _is_plain(name) and _is_same(operands[at], array):
                        model = word if _is_weight(array, root) else ""
                        found = Naming(
                            path, site, tuple(array.shape), model, _can_assign(frame, path)
                        )
                        names[at] = found if _is_plain(found) or not name.path else name
    return names


def _is_plain(name: Naming) -> bool:
    return bool(name.model or (name.is_assignable and name.path.isidentifier()))


def _can_assign(frame: FrameType, path: str) -> bool:
    """A lambda has no room for a statement, and in a function a global would turn local."""
    code = frame.f_code
    if not _ASSIGNABLE.fullmatch(path):
        return False
    if not code.co_flags & inspect.CO_OPTIMIZED:
        return True
    is_own = not path.isidentifier() or path in code.co_varnames + code.co_cellvars
    return is_own and not code.co_name.startswith("<")


def _variables(frame: FrameType, words: list[str]) -> Iterator[tuple[str, Any]]:
    spaces = (frame.f_locals, frame.f_globals)
    for word in dict.fromkeys(words):
        space = next((each for each in spaces if word in each), None)
        if space is not None and word.isidentifier() and word.strip("_0123456789"):
            yield word, space[word]


def _is_same(operand: Held, array: Any) -> bool:
    """A kernel may be given a view of what the user named, such as a weight's transpose."""
    if library_of(array) is not library_of(operand.source) or (held := hold(array)) is None:
        return False
    if array is operand.source:
        return True
    a, b = operand.place, held.place
    if a is None or b is None or held.number != operand.number or not held.shares_buffer(operand):
        return False
    return b.fills_buffer() or (a.offset == b.offset and sorted(a.shape) == sorted(b.shape))


def _is_weight(array: Any, model: Any) -> bool:
    library = library_of(array)
    return library is not None and any(array is each for each in library.weights_of(model))
