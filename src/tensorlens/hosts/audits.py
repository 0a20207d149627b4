"""The public functions that run the user's code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from tensorlens.analysis.audit.auditor import Auditor
from tensorlens.analysis.audit.report import audit_call
from tensorlens.analysis.runs.experiment import run_both
from tensorlens.arrays import type_name
from tensorlens.hosts.progress import showing_progress
from tensorlens.hosts.tracking import beside_audits
from tensorlens.results.audit.result import Audit
from tensorlens.results.runs.result import RunComparison


def audit(fn: Callable[..., Any], /, *args: Any, kwargs: Mapping[str, Any] | None = None) -> Audit:
    """Call `fn(*args, **kwargs)` once, beside a high-precision twin: which line lost the digits?

    The call itself is untouched: `Audit.value` is what a plain call returns.
    """
    options = _checked("audit", {"fn": fn}, kwargs)
    with showing_progress(), beside_audits():
        return Audit(audit_call(Auditor(), fn, args, options))


def compare_runs(
    f: Callable[..., Any],
    g: Callable[..., Any],
    /,
    *args: Any,
    kwargs: Mapping[str, Any] | None = None,
) -> RunComparison:
    """Audit two implementations on the same arguments: do they differ by rounding, or really?

    Each gets its own copy of the arguments, and starts from the same global random state.
    """
    options = _checked("compare_runs", {"f": f, "g": g}, kwargs)
    with showing_progress(), beside_audits():
        return RunComparison(run_both(f, g, args, options))


def _checked(caller: str, functions: dict[str, Any], kwargs: Any) -> dict[str, Any]:
    for name, function in functions.items():
        if not callable(function):
            raise TypeError(
                f"{caller} runs code, so {name} must be callable, not {type_name(function)}. "
                f"Pass the function, then its arguments: tl.{caller}({', '.join(functions)}, x). "
                "For results that are already computed, use tl.compare."
            )
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise TypeError(f"kwargs must be a dict of keyword arguments, not {type_name(kwargs)}.")
    return dict(kwargs or {})
