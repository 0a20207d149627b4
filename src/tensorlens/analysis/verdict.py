"""The verdicts that comparisons and audits share."""

from __future__ import annotations

from collections.abc import Iterable
from enum import StrEnum


class Verdict(StrEnum):
    """What explains a difference. Members are listed from the best to the worst."""

    IDENTICAL = "identical"
    ROUNDING = "rounding"
    CAST = "cast"
    UNDECIDED = "undecided"
    UNSTABLE = "unstable"
    UNDEFINED = "undefined"
    REARRANGED = "rearranged"
    DIFFERENT = "different"


FINE = frozenset({Verdict.IDENTICAL, Verdict.ROUNDING})
_ORDER = tuple(Verdict)


def severity(verdict: Verdict) -> int:
    return _ORDER.index(verdict)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=severity, default=Verdict.IDENTICAL)
