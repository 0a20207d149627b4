"""Assertions for test suites, with no tolerance to guess."""

from __future__ import annotations

import math as _math
import numbers as _numbers
from collections.abc import Callable as _Callable
from collections.abc import Mapping as _Mapping

import tensorlens.api as _api
from tensorlens.results.base import Judgement as _Judgement
from tensorlens.results.wording import listing as _listing
from tensorlens.results.wording import plural as _plural

__all__ = ["assert_accurate", "assert_equivalent", "assert_same"]


def assert_same(
    a: object,
    b: object,
    /,
    *,
    digits: float | None = None,
    finite: bool = False,
    strict: bool = False,
) -> None:
    """Raise `AssertionError` with the summary of `tl.compare`, unless that is ok.

    Args:
        a, b: Two arrays or containers, which may differ by rounding at most.
        digits: The fewest digits that must agree, in place of the verdict. Other shapes, keys or
            labels, and a NaN on one side only, still fail.
        finite: Whether a NaN or an infinity fails even where both sides have it.
        strict: Whether the dtypes must be equal.

    >>> tl.testing.assert_same(np.pi, 3.1416, digits=5)
    >>> tl.testing.assert_same(np.float32([1, 2]) / 3, np.array([1, 2]) / 3)
    """
    __tracebackhide__ = True
    from tensorlens.analysis.compare.finiteness import not_finite

    _check(digits)
    result, faults = _api.compare(a, b), []
    if strict and (dtypes := list(result._other_dtypes())):
        places = [f"a is {x} and b is {y}{_at(path)}" for path, x, y in dtypes]
        faults.append(f"strict=True asks for equal dtypes, but {_listing(places, last='; ')}.")
    for name, side in {"a": a, "b": b}.items() if finite else ():
        if places := [_counted(nan, inf) + _at(path) for path, nan, inf in not_finite(side)]:
            faults.append(f"finite=True asks for finite values, but {name} has {_listing(places)}.")
    _require(result, digits, "agree", faults)


def assert_accurate(
    fn: _Callable[..., object],
    /,
    *args: object,
    kwargs: _Mapping[str, object] | None = None,
    digits: float | None = None,
) -> None:
    """Raise `AssertionError` with the summary of `tl.audit`, unless that is ok.

    Args:
        fn: A function or a model, which must be as accurate as its dtypes normally allow.
        args, kwargs: Its positional arguments, and a dict of its keyword arguments.
        digits: The fewest correct digits, in place of the verdict. Digits that are unknown fail.

    >>> tl.testing.assert_accurate(np.var, np.float32([1, 2, 4]), kwargs={"ddof": 1})
    """
    __tracebackhide__ = True
    _check(digits)
    _require(_api.audit(fn, *args, kwargs=kwargs), digits, "are correct", [])


def assert_equivalent(
    f: _Callable[..., object],
    g: _Callable[..., object],
    /,
    *args: object,
    kwargs: _Mapping[str, object] | None = None,
    digits: float | None = None,
) -> None:
    """Raise `AssertionError` with the summary of `tl.compare_runs`, unless that is ok.

    Args:
        f, g: Two functions or models, whose results may differ by rounding at most.
        args, kwargs: Positional arguments, and a dict of keyword arguments. Each side gets a copy.
        digits: The fewest digits that must agree, in place of the verdict.

    >>> tl.testing.assert_equivalent(np.std, lambda x: np.sqrt(x.var()), np.float32([1, 2, 4]))
    """
    __tracebackhide__ = True
    _check(digits)
    _require(_api.compare_runs(f, g, *args, kwargs=kwargs), digits, "agree", [])


def _check(digits: object) -> None:
    if digits is None:
        return
    if isinstance(digits, bool) or not isinstance(digits, _numbers.Real):
        raise TypeError(f"digits must be a number or None, not {type(digits).__name__}.")
    if not float(digits) >= 0:
        raise ValueError(f"digits must be 0 or more, not {digits}.")


def _at(path: str) -> str:
    return f" at {path}" if path else ""


def _counted(nan: int, inf: int) -> str:
    counts = [_plural(nan, "NaN")] * bool(nan), [_plural(inf, "infinity", "infinities")] * bool(inf)
    return _listing([*counts[0], *counts[1]])


def _require(result: _Judgement, digits: float | None, verb: str, faults: list[str]) -> None:
    __tracebackhide__ = True  # pytest then points at the caller's line
    if digits is not None:
        asked, least = f"digits={digits} was asked for, but", result._least_digits()
        if least is None:
            faults = [*faults, f"{asked} no count of digits describes this result."]
        elif least < digits:
            faults = [*faults, f"{asked} only {_math.floor(10 * least) / 10:.1f} digits {verb}."]
    if faults or (digits is None and not result.ok):
        raise AssertionError("\n".join([*faults, result.summary]))
