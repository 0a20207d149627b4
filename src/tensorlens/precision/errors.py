"""Refusal: the reference would rather give no answer than one with fewer digits."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorlens.core.faults import Unsupported

Rule = Callable[..., Any]
TOO_LARGE = "its reference beyond float64 takes at most"


class NoRule(Unsupported):
    """The operation, or one of its arguments or options, cannot be redone in double words."""


class Declined(NoRule):
    """There is a rule, but these operands are beyond it. The message says so to the user."""


def insist(condition: object, reason: str) -> None:
    if not condition:
        raise Declined(reason)


def limit(is_within: bool, most: str) -> None:
    insist(is_within, f"{TOO_LARGE} {most}")


def require(condition: object, otherwise: str) -> None:
    """Refuse unless `condition` holds. `otherwise` names what has no rule."""
    if not condition:
        raise NoRule(f"no double-word rule for {otherwise}")


def call_rule(name: str, rule: Rule, args: Sequence[object], kwargs: Mapping[str, object]) -> Any:
    """Call a rule. Its signature lists the options that it handles, and any other is refused."""
    try:
        return rule(*args, **kwargs)
    except TypeError as error:
        if error.__traceback__ is not None and error.__traceback__.tb_next is not None:
            raise  # from inside the rule, not from binding its arguments
        detail = str(error).partition("() ")[2]
        raise NoRule(f"no double-word rule for this call of {name}: {detail}") from None
