"""How a library's watcher takes part in running the user's rewritten code."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tensorlens.operations.calls import Call, Site

Run = partial[Any]
_INEXACT = (float, complex, np.inexact)


@dataclass(slots=True)
class Plan:
    """How to run one step of rewritten code, and what to report about it."""

    run: Run
    call: Call | None = None
    prepared: object = None
    # The call's result, given the step's; by default the same.
    result: Callable[[Any], object] | None = None
    # What the user's code gets, given the step's result: an equal object at most.
    handed_back: Callable[[Any], object] | None = None
    # Python data that a library with its own hook is about to swallow.
    scalars: Sequence[Any] = ()
    literal: object = None

    def originals(self) -> dict[complex, Any]:
        """Return the scalars by value: a hook gets copies, and a listener goes by the object."""
        return {complex(each): each for each in self.scalars}


class Watcher:
    """One library's part in one run. The defaults suit a library with a hook of its own."""

    outranks_host = False  # numpy leaves an operator to it, even with its own array on the left

    def attach(self) -> None:
        """Install the hook, and list its removal among the tracer's undos."""

    def hears(self, value: object) -> bool:
        """Whether this is an array whose operations the hook hears, whatever code runs them."""
        return False

    def plan_call(
        self, site: Site, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Plan | None:
        """Return a plan if `func` is the library's."""
        raise NotImplementedError

    def plan_operator(
        self, run: Run, site: Site, name: str, operands: Sequence[Any]
    ) -> Plan | None:
        """Plan one of Python's operators, named as in the `operator` module."""
        return self.plan_hooked(run, operands, operands[-1] if name == "setitem" else None)

    def plan_hooked(self, run: Run, operands: Sequence[object], literal: object = None) -> Plan:
        """Keep the Python data at hand that the hook will see only once it has been converted."""
        scalars = []
        for each in operands:
            if issubclass(type(each), _INEXACT):
                scalars.append(each)
        if literal is not None and (isinstance(literal, np.ndarray) or self.hears(literal)):
            literal = None
        return Plan(run, None, None, None, self.recognise, scalars, literal)

    def recognise(self, number: object) -> object:
        """Return the equal float that the listener heard of, if that was another object."""
        return number

    def is_compiled(self, func: object) -> bool:
        """Whether a call of this runs past the hook."""
        return False
