"""What the user calls the operands of a step that raised, and where they can change them."""

from __future__ import annotations

import inspect
import re
import sys
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import NamedTuple

from tensorlens.analysis.audit.inputs import reachable
from tensorlens.analysis.lineage.calls import text_at
from tensorlens.analysis.lineage.held import Held, converter_of, hold
from tensorlens.arrays import Block, named_leaves
from tensorlens.operations.calls import Site
from tensorlens.tracing.failures import Failure
from tensorlens.tracing.sites import NOWHERE, site_of, user_frame

_ASSIGNABLE = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*|\['[^']*'\])*")


class Naming(NamedTuple):
    path: str
    site: Site  # the line at which the path means this operand
    array: Block  # a kernel may be given a view of it
    model: str  # the variable that holds it as a weight, if any
    is_assignable: bool


def _site(entry: TracebackType) -> Site:
    return Site(entry.tb_frame.f_code.co_filename, entry.tb_lineno)


def names_of(failure: Failure, operands: list[Held]) -> list[Naming]:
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
    names = [Naming("", innermost, held.source, "", False) for held in operands]
    lenders: dict[int, Naming] = {}  # another library's array, as in `torch.from_numpy(a)`
    for frame, words, site in scopes:
        for word, root in _variables(frame, words):
            for path, array in () if all(map(_is_plain, names)) else reachable([(word, root)]):
                for at, name in enumerate(names):
                    if not _is_plain(name) and _is_same(operands[at], array):
                        model = word if _is_weight(array, root) else ""
                        found = Naming(path, site, array, model, _can_assign(frame, path))
                        if converter_of(array) is not converter_of(operands[at].source):
                            lenders.setdefault(at, found)
                        elif _is_plain(found) or not name.path:
                            names[at] = found
    return [name if name.path else lenders.get(at, name) for at, name in enumerate(names)]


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


def _variables(frame: FrameType, words: list[str]) -> Iterator[tuple[str, object]]:
    spaces = (frame.f_locals, frame.f_globals)
    for word in dict.fromkeys(words):
        space = next((each for each in spaces if word in each), None)
        if space is not None and word.isidentifier() and word.strip("_0123456789"):
            yield word, space[word]


def _is_same(operand: Held, array: Block) -> bool:
    """A kernel may be given a view of what the user named, such as a weight's transpose."""
    if (held := hold(array)) is None:
        return False
    if array is operand.source:
        return True
    a, b = operand.location, held.location
    if a is None or b is None or held.dtype != operand.dtype or not held.shares_buffer(operand):
        return False
    return b.fills_buffer() or (a.offset == b.offset and sorted(a.shape) == sorted(b.shape))


def _is_weight(array: Block, model: object) -> bool:
    engine = converter_of(array)
    is_model = engine is not None and isinstance(model, engine.model_type)
    return is_model and any(array is each for each in named_leaves(model).values())
