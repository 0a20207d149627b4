"""Which operands a refused step took, what the user calls them, and what would work."""

from __future__ import annotations

import inspect
import math
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType, TracebackType
from typing import NamedTuple

from tensorlens.analysis.audit.inputs import reachable
from tensorlens.analysis.lineage.calls import text_at
from tensorlens.analysis.lineage.held import Held, converter_of, hold, run_on_copies
from tensorlens.analysis.lineage.losses import can_lose, largest_change
from tensorlens.analysis.lineage.store import STORE
from tensorlens.analysis.lineage.trails import Trail
from tensorlens.arrays import HOST, Block, named_leaves
from tensorlens.arrays.backend import Engine
from tensorlens.core.faults import Unsupported, tolerate
from tensorlens.core.quiet import Quiet
from tensorlens.core.trees import leaves
from tensorlens.operations.calls import Site
from tensorlens.tracing.failures import Failure
from tensorlens.tracing.sites import NOWHERE, site_of, user_frame

_ABOUT_DTYPES = re.compile(
    r"dtype|\btypes?\b|expected [a-z]+\d+, got|\b(Double|Float|Half|BFloat16|[Ll]ong)\b"
)
_ABOUT_DEVICES = re.compile(r"device|context|to be on|\b(cuda|mps)\b", re.IGNORECASE)
_WANTS_INTEGERS = re.compile(r"\b([Ll]ong|int64)\b")
_WANTS_ONE_DTYPE = re.compile(r"should be the same|same dtype")
_MOST_OPERANDS = 64
_IN_EVERY_LIBRARY = ("float16", "float32", "float64", "int64")
_ASSIGNABLE = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*|\['[^']*'\])*")


@dataclass(frozen=True)
class Suspect:
    name: str  # empty for an intermediate value
    dtype: str
    device: str
    shape: tuple[int, ...]
    trail: Trail | None
    is_part: bool  # of what has that name


class Edit(NamedTuple):
    """A statement to run before a line; or with `operand`, a method to call on that operand."""

    code: str
    site: Site
    operand: int | None = None
    name: str = ""  # of what has that method


@dataclass(frozen=True)
class Remedy:
    dtype: str | None
    device: str | None
    edits: tuple[Edit, ...]
    rounds: bool
    overflows: bool


@dataclass(frozen=True)
class Mismatch:
    op: str
    suspects: list[Suspect]
    ways: list[Remedy]
    forward: Site | None


def mismatch_of(failure: Failure) -> Mismatch | None:
    """Return None unless the error is about dtypes or devices, and the operands bear that out."""
    if failure.layer and _tells_more(failure.layer, failure):
        failure = failure.layer
    operands = _operands(failure)
    message = str(failure.error)
    targets = list(_targets(operands, message, can_check=failure.again is not None))
    working = [each for each in targets if _works(failure, *each)]
    is_mixed = len({each.dtype.name for each in operands}) > 1 or _WANTS_INTEGERS.search(message)
    if not operands or not (targets or (is_mixed and _ABOUT_DTYPES.search(message))):
        return None
    names = names_of(failure, operands)
    suspects = list(map(_suspect, operands, names))
    ways = [_way(failure, operands, names, each) for each in working]
    return Mismatch(failure.name.strip("_"), suspects, ways, failure.forward)


def _operands(failure: Failure) -> list[Held]:
    given = {id(x): x for x in leaves((failure.args, failure.kwargs)) if converter_of(x)}
    return [held for held in map(hold, given.values()) if held][:_MOST_OPERANDS]


def _tells_more(layer: Failure, kernel: Failure) -> bool:
    """Whether the dtypes came into the layer, and mending this kernel would not mend the layer.

    A recurrent layer gives its inputs to several kernels, or packs its weights for one.
    """
    outer, inner = ([x for x in _operands(each) if x.dtype.format] for each in (layer, kernel))
    dtypes = {each.dtype for each in inner}
    if len(dtypes) < 2 or not dtypes <= {each.dtype for each in outer}:
        return False
    both_ways = (outer, inner), (inner, outer)
    return not all(any(map(x.shares_buffer, others)) for these, others in both_ways for x in these)


def _suspect(operand: Held, name: Naming) -> Suspect:
    is_part = math.prod(operand.shape) < math.prod(name.array.shape)
    shape = operand.shape if is_part else tuple(name.array.shape)
    dtype, trail = operand.dtype.name, STORE.find(operand)
    return Suspect(name.path, dtype, operand.device, shape, trail, is_part)


_Target = tuple[list[Held], str | None, str | None]  # what to convert, to which dtype and device


def _targets(operands: list[Held], message: str, can_check: bool) -> Iterator[_Target]:
    devices = dict.fromkeys(each.device for each in operands)
    if len(devices) > 1 and _ABOUT_DEVICES.search(message):
        for device in sorted(devices.keys() - {"meta"}, key=lambda name: (name == HOST, name)):
            yield [each for each in operands if each.device != device], None, device
        return
    if not _ABOUT_DTYPES.search(message):
        return
    floats = [each for each in operands if each.dtype.format]
    for dtype in sorted({each.dtype for each in floats}, key=lambda x: (x.itemsize, x.name)):
        if dtype.kind == "f" and any(each.dtype.kind == "c" for each in floats):
            continue  # it would drop imaginary parts
        others = [each for each in floats if each.dtype != dtype]
        if not others and (can_check or _WANTS_ONE_DTYPE.search(message)):
            others = [each for each in operands if each.dtype != dtype]
        if others:
            yield others, dtype.name, None
    # A bad index can bring a GPU's context down, so this is tried on the host only.
    if can_check and list(devices) == [HOST] and _WANTS_INTEGERS.search(message):
        for each in operands:
            if each.dtype.name != "int64":
                yield [each], "int64", None


def _works(failure: Failure, changed: list[Held], dtype: str | None, device: str | None) -> bool:
    """Run the step on converted copies, where it is known to have no side effects."""

    def copied(engine: Engine, held: Held) -> Block:
        if not any(held.source is each.source for each in changed):
            return engine.converted(held.source, held.dtype.name)
        copy = engine.converted(held.source, dtype or held.dtype.name, device)
        if dtype == "int64" and not (copy == held.source).all():
            raise Unsupported("these are no whole numbers")
        return copy

    again = failure.again
    return again is None or run_on_copies(again, failure.args, failure.kwargs, copied) is not None


def _way(failure: Failure, operands: list[Held], names: list[Naming], target: _Target) -> Remedy:
    changed, dtype, device = target
    edits = []
    for held in changed:
        at, engine = operands.index(held), converter_of(held.source)
        assert engine is not None
        name, method = names[at], engine.conversion(dtype, device)
        site = failure.forward or name.site
        if name.model and (device or held.dtype.format):
            edits.append(Edit(engine.model_conversion(name.model, dtype, device), site))
            continue
        if (owner := converter_of(name.array)) and owner is not engine:
            if device or dtype not in _IN_EVERY_LIBRARY:
                edits.append(Edit(method, site, at))
                continue
            engine, method = owner, owner.conversion(dtype, None)
        if name.is_assignable:
            edits.append(Edit(engine.reassignment(name.path, name.array, method), site))
        else:
            edits.append(Edit(method, site, at, name.path))
    wanted = [each.dtype for each in operands if each.dtype.name == dtype and each.dtype.format]
    rounds = any(can_lose(each.dtype, wanted[0]) for each in changed) if wanted else False
    overflows = rounds and any(_overflows(each, wanted[0].name) for each in changed)
    return Remedy(dtype, device, tuple(dict.fromkeys(edits)), rounds, overflows)


def _overflows(held: Held, dtype: str) -> bool:
    engine = converter_of(held.source)
    assert engine is not None
    try:
        with Quiet():
            return math.isinf(largest_change(held.source, engine.converted(held.source, dtype)))
    except Exception as error:  # meta tensors and the like have no values
        tolerate(error)
        return False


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
