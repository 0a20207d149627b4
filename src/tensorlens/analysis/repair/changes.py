"""A change to the user's code or layers, and the callable that runs with it."""

from __future__ import annotations

import ast
import difflib
import functools
import linecache
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count, starmap
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from tensorlens.analysis.forms.rewrites import Rewrite
from tensorlens.arrays.registry import engine, engines
from tensorlens.core.quiet import Quiet
from tensorlens.core.undo import Shelter, Undoing
from tensorlens.tracing import copies, methods
from tensorlens.tracing.definitions import FUNCTIONS, tree_of
from tensorlens.tracing.run import call_as_watched
from tensorlens.tracing.sites import file_label

THE_MODEL = "<model>"  # in an expression, for the one that is itself being repaired

_serial = count(1)
_swapping = threading.RLock()


class WideLayer(NamedTuple):
    name: str
    layer: Any
    library: str
    narrows_result: bool
    is_too_large: bool  # for the narrow dtype, that result
    expression: str
    callers: tuple[Any, ...]  # the layers around it


@dataclass(frozen=True)
class Proposal:
    texts: Mapping[str, str] = field(default_factory=dict)  # the new text of each file
    forms: tuple[Rewrite, ...] = ()
    lines: int = 0  # how many run in the wider dtype
    layers: tuple[WideLayer, ...] = ()
    narrow: str = ""
    wide: str = ""

    @property
    def patch(self) -> str | None:
        return "".join(starmap(_diff, self.texts.items())) or None


def _diff(file: str, text: str) -> str:
    """With the file's own line ends, or it would not apply."""
    label, stored = file_label(file), b"\n"
    with suppress(OSError):  # a cell has no file
        stored = Path(file).read_bytes()
    end = "\r\n" if b"\r\n" in stored else "\n"
    old, new = (
        [x + end for x in each.split("\n")[:-1]]
        for each in ("".join(linecache.getlines(file)), text)
    )
    for lines in (old, new) if not stored.endswith(b"\n") else ():
        lines[-1:] = [f"{x.removesuffix(end)}\n\\ No newline at end of file\n" for x in lines[-1:]]
    return "".join(difflib.unified_diff(old, new, label, label))


class Patched:
    """A change, compiled. Its files go by names of their own, so that audits can read them."""

    def __init__(self, change: Proposal, functions: Iterable[FunctionType]) -> None:
        self.change, self._key = change, next(_serial)
        self.files = {x: f"<repair {self._key}>/{file_label(x)}, repaired" for x in change.texts}
        for file, text in change.texts.items():
            lines = [f"{line}\n" for line in text.split("\n")[:-1]]
            linecache.cache[self.files[file]] = len(text), None, lines, self.files[file]
        found = {x: self._code(methods.own_code(x)) for x in functions}
        self.codes = {function: code for function, code in found.items() if code}

    def discard(self) -> None:
        for name in self.files.values():
            linecache.cache.pop(name, None)

    def _code(self, old: CodeType) -> CodeType | None:
        """Return the new code of a function, if the change is in it."""
        if (file := old.co_filename) not in self.files:
            return None
        trees = tree_of("".join(linecache.getlines(file))), tree_of(self.change.texts[file])
        before, after = ([x for x in ast.walk(each) if isinstance(x, FUNCTIONS)] for each in trees)
        if (node := copies.node_of(trees[0], old)) is None or len(before) != len(after):
            return None
        if ast.dump(new := after[before.index(node)]) == ast.dump(node):
            return None
        with Quiet():
            return copies.code_of(trees[1], new, old, self.files[file])

    @contextmanager
    def applied(self) -> Iterator[None]:
        change = self.change
        with _swapping, Shelter(), ExitStack() as stack:
            for function, code in self.codes.items():
                old = methods.own_code(function)
                stack.enter_context(Undoing(functools.partial(methods.replace_code, function, old)))
                methods.replace_code(function, code)
            for each in engines() if self.codes else ():
                stack.enter_context(each.retracing(self._key))
            for wide in change.layers:
                facts = wide.layer, change.narrow, change.wide, wide.narrows_result, wide.callers
                stack.enter_context(engine(wide.library).widened_layer(*facts))  # type: ignore[arg-type]
            yield

    def callable(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """Return a plain function if only that is changed, or else a wrapper."""
        if type(fn) is FunctionType and [*self.codes] == [fn]:
            names = *fn.__code__.co_names, *fn.__code__.co_freevars
            if fn.__name__ not in names:  # or it would call its old self
                return copies.with_code(fn, self.codes[fn])

        def repaired(*args: Any, **kwargs: Any) -> Any:
            with self.applied():
                return call_as_watched(fn, args, kwargs)

        return functools.update_wrapper(repaired, fn, updated=())
