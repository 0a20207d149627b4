"""The stream that tracers emit and listeners read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple, Protocol


class Site(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int


class Role(Enum):
    """What a listener may do with an operation."""

    PURE = auto()  # may be run again on other operands
    VIEW = auto()  # computes nothing: the result is another look at the first operand
    RANDOM = auto()  # runs once; what it returns is data
    SOURCE = auto()  # as RANDOM, for files, literals and uninitialised memory
    OPAQUE = auto()  # runs once, and computes in a way that cannot be seen
    ESCAPE = auto()  # hands its operands to unseen code, whose results may turn up at any time


class Remark(str):
    """Something to tell the user of a step, if its own error is at least `from_error`."""

    from_error = 0.0


class Narrowed(NamedTuple):
    """A library holds a step's scalars in a dtype that changes them."""

    dtype: str
    options: dict[str, float]  # as it holds them; empty for a scalar operand or a built-in constant


@dataclass(slots=True, eq=False)
class Call:
    """One step of the watched code. A pure one gives its values as `func(*args, **kwargs)`."""

    name: str
    library: str  # whose arrays `func` takes
    func: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    site: Site
    role: Role = Role.PURE
    mutates: Sequence[Any] = ()  # operands that `func` changes in place
    overwrites: Sequence[Any] = ()  # every array whose memory the real step changes
    layer: str = ""
    backward: bool = False
    autocast: bool = False  # a cast that the library chose, not the user
    remark: str = ""  # why it is opaque, or how being watched or a setting changes it
    call: Any = None  # the user's own call that it is part of, as a `partial`, where that is known
    narrowed: Narrowed | None = None
    is_literal: bool = False  # its result is Python data that the library has already converted
    draws_at: int | None = None  # the result in which a pure operation hands back its random draws


@dataclass(slots=True)
class LayerCall:
    """One call of a model's layer."""

    name: str
    kind: str
    weights: Callable[[], dict[str, Any]]
    is_training: bool = False
    is_outermost: bool = False
    has_children: bool = False


class Listener(Protocol):
    """Hears each operation before and after it runs. It must not change either."""

    def before(self, operation: Call) -> Any:
        """Return what `after` will need. If the operation raises, `after` is not called."""

    def after(self, operation: Call, prepared: Any, result: Any) -> None: ...

    def gradient(self, leaf: Any, gradient: Any) -> None:
        """Hear that a backward pass has stored `gradient` for `leaf`."""

    def layer_starts(self, call: LayerCall, args: Any) -> None: ...

    def layer_ends(self, call: LayerCall, output: Any) -> None: ...
