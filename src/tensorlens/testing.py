"""Assertions for test suites, with no tolerance to guess. Each fails with the result's summary."""

from __future__ import annotations

from collections.abc import Callable as _Callable
from collections.abc import Mapping as _Mapping
from typing import Any as _Any

import tensorlens as _tensorlens

__all__ = ["assert_accurate", "assert_equivalent", "assert_same"]


def assert_same(a: object, b: object, /) -> None:
    """Fail unless two arrays or containers differ by rounding at most."""
    __tracebackhide__ = True
    _require(_tensorlens.compare(a, b))


def assert_accurate(
    fn: _Callable[..., _Any], /, *args: _Any, kwargs: _Mapping[str, _Any] | None = None
) -> None:
    """Fail unless `fn(*args, **kwargs)` is as accurate as its dtypes normally allow."""
    __tracebackhide__ = True
    _require(_tensorlens.audit(fn, *args, kwargs=kwargs))


def assert_equivalent(
    f: _Callable[..., _Any],
    g: _Callable[..., _Any],
    /,
    *args: _Any,
    kwargs: _Mapping[str, _Any] | None = None,
) -> None:
    """Fail unless two implementations differ by rounding at most on these arguments."""
    __tracebackhide__ = True
    _require(_tensorlens.compare_runs(f, g, *args, kwargs=kwargs))


def _require(result: _Any) -> None:
    __tracebackhide__ = True  # pytest then points at the caller's line
    if not result.ok:
        raise AssertionError(result.summary)
