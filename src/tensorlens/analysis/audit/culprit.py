"""Which step to blame for rounding that has done harm. This never changes whether it has."""

from __future__ import annotations

from tensorlens.analysis.audit.history import Cause, Finding, History
from tensorlens.analysis.audit.thresholds import ABSORBED_SHARE


def culprit_of(history: History) -> tuple[Finding, Finding | None, Finding | None]:
    """Return the culprit, and if one step magnified another's error, those two."""
    assert history.step is not None
    u, error, magnifier = history.unit, history.error, history.magnifier
    origin = history.origin or Finding(history.step)
    if magnifier and origin.cause is Cause.NARROWING:
        return origin, origin, magnifier
    # Of a long chain of small errors, no single jump explains much.
    if magnifier is None or magnifier.size**2 < min(error / u, 1 / u):
        leader = history.leader or origin.step
        absorbs = leader.absorptions > ABSORBED_SHARE * leader.count / 2
        cause = Cause.ABSORPTION if absorbs else Cause.ACCUMULATION
        return Finding(leader, cause, error, {"chain": 1.0}), None, None
    step = origin.step
    if magnifier.step is step and origin.cause in (Cause.ACCUMULATION, Cause.CANCELLATION):
        return origin, None, None
    if origin.cause is Cause.ABSORPTION and step.count == 1:
        return origin, origin, magnifier
    if step.absorptions > ABSORBED_SHARE * step.count:
        return Finding(step, Cause.ABSORPTION, error, {"chain": 1.0}), origin, magnifier
    return magnifier, origin, magnifier
