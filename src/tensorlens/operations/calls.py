"""The stream of calls that watchers emit and listeners read."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from typing import Any, NamedTuple, Protocol

from tensorlens.core.formats import Shortened
from tensorlens.operations.entry import Trait, Use
from tensorlens.operations.operators import Operator


@dataclass(frozen=True, slots=True)
class Site:
    """A line of the user's code."""

    file: str
    line: int
    instruction: int = field(default=0, compare=False)  # tells apart the calls on one line


class Role(Enum):
    """What a listener may do with a call."""

    PURE = auto()  # may be run again on other operands
    VIEW = auto()  # computes nothing: the result is another look at the first operand
    RESIZE = auto()  # gives its first operand another buffer, which no weak reference may watch
    RANDOM = auto()  # runs once; what it returns is data
    SOURCE = auto()  # as RANDOM, for files, literals and uninitialised memory
    OPAQUE = auto()  # runs once, and computes in a way that cannot be seen
    WHOLE = auto()  # cannot be seen into either, but `func` is a `WholeCall` that can repeat it
    RECOMPUTED = auto()  # compiled code's result, whose operand is that of its watched source
    ESCAPE = auto()  # hands its operands to unseen code, whose results may turn up at any time
    CHOICE = auto()  # Python chooses by its operands; `func`, if any, gives the choice


class Remark(str):
    """Something to tell the user of a step, whatever the verdict."""


class Narrowed(NamedTuple):
    """A library holds a step's scalars in a dtype that changes them."""

    dtype: str
    options: dict[str, float]  # as it holds them; empty for a scalar operand or a built-in constant


@dataclass(slots=True, eq=False)
class Call:
    """One run of an operator. A pure one gives its values as `func(*args, **kwargs)`."""

    operator: Operator  # `func` takes the arrays of its library
    func: Any
    args: Sequence[Any]
    kwargs: dict[str, Any]
    site: Site
    role: Role = Role.PURE
    mutates: Sequence[Any] = ()  # operands that `func` changes in place
    overwrites: Sequence[Any] = ()  # every array whose memory the real step changes
    layer: str = ""
    node: str = ""  # of a graph. Its step goes by this, and not by the layer that it is in
    backward: bool = False
    derivative_of: str = ""  # the forward operation that a backward step belongs to, if known
    autocast: bool = False  # a cast that the library chose, not the user
    remark: str = ""  # why it is opaque, or how being watched changes it
    written: partial[object] | None = None  # the user's own call that it is part of, if known
    narrowed: Narrowed | None = None
    shortened: Shortened | None = None  # its kernel may or may not make use of that
    is_ieee: bool = False  # +, -, * or / with no option, which any library rounds alike
    is_literal: bool = False  # its result is Python data that the library has already converted
    draws_at: int | None = None  # the result in which a pure operation hands back its random draws
    lends_memory: bool = False  # unseen code can write to its operand from now on

    @property
    def writes_some(self) -> bool:
        """Whether a part of what it writes to may stay as it was."""
        is_masked = self.operator.has(Use.TARGET) and self.operand(Use.INDEX) is not None
        return is_masked or "where" in self.kwargs or self.operator.has(Trait.WRITES_SOME)

    def operand(self, use: Use) -> Any:
        """Return the operand with this use, or None."""
        key = self.operator.key_of(use, self.args, self.kwargs)
        return self.args[key] if isinstance(key, int) else self.kwargs.get(key or "")


@dataclass(slots=True)
class LayerCall:
    """One call of a model's layer."""

    layer: object  # the library's own, since two layers may have one name
    name: str
    kind: str
    weights: Callable[[], dict[str, Any]]
    is_training: bool = False
    only_chains: bool = False  # it computes nothing but its children
    mode_switch: str = ""  # how to leave training mode, if its code heeds that mode
    exported_from: str = ""  # the path of the layer that it stands for, in the original model
    is_node: bool = False  # one step of a graph, which may be a mere part of a layer
    is_outermost: bool = False
    has_children: bool = False


class Listener(Protocol):
    """Hears each call before and after it runs. It must not change either."""

    def before(self, call: Call) -> Any:
        """Return what `after` will need. If the call raises, `after` is not called."""

    def after(self, call: Call, prepared: Any, result: object) -> None: ...

    def gradient(self, leaf: object, gradient: object) -> None:
        """Hear that a backward pass has stored `gradient` for `leaf`, or the name that it has."""
        return None

    def program_ran(self, program: Call, results: list[Any], steps: int) -> None:
        """Hear that the latest `steps` calls stood for one run of compiled code."""
        return None

    def layer_starts(self, layer: LayerCall, args: object) -> None:
        return None

    def layer_ends(self, layer: LayerCall, output: object) -> None:
        return None
