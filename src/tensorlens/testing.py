"""Assertions for test suites, with no tolerance to guess."""

from __future__ import annotations

from collections.abc import Callable as _Callable
from collections.abc import Mapping as _Mapping

import tensorlens.api as _api
from tensorlens.results.base import Judgement as _Judgement

__all__ = ["assert_accurate", "assert_equivalent", "assert_same"]


def assert_same(a: object, b: object, /) -> None:
    """Raise `AssertionError` with the summary of `tl.compare`, unless that is ok.

    Args:
        a, b: Two arrays or containers, which may differ by rounding at most.

    >>> tl.testing.assert_same(np.float32([1, 2]) / 3, np.array([1, 2]) / 3)
    """
    __tracebackhide__ = True
    _require(_api.compare(a, b))


def assert_accurate(
    fn: _Callable[..., object], /, *args: object, kwargs: _Mapping[str, object] | None = None
) -> None:
    """Raise `AssertionError` with the summary of `tl.audit`, unless that is ok.

    Args:
        fn: A function or a model, which must be as accurate as its dtypes normally allow.
        args, kwargs: Its positional arguments, and a dict of its keyword arguments.

    >>> tl.testing.assert_accurate(np.var, np.float32([1, 2, 4]), kwargs={"ddof": 1})
    """
    __tracebackhide__ = True
    _require(_api.audit(fn, *args, kwargs=kwargs))


def assert_equivalent(
    f: _Callable[..., object],
    g: _Callable[..., object],
    /,
    *args: object,
    kwargs: _Mapping[str, object] | None = None,
) -> None:
    """Raise `AssertionError` with the summary of `tl.compare_runs`, unless that is ok.

    Args:
        f, g: Two functions or models, whose results may differ by rounding at most.
        args, kwargs: Positional arguments, and a dict of keyword arguments. Each side gets a copy.

    >>> tl.testing.assert_equivalent(np.std, lambda x: np.sqrt(x.var()), np.float32([1, 2, 4]))
    """
    __tracebackhide__ = True
    _require(_api.compare_runs(f, g, *args, kwargs=kwargs))


def _require(result: _Judgement) -> None:
    __tracebackhide__ = True  # pytest then points at the caller's line
    if not result.ok:
        raise AssertionError(result.summary)
