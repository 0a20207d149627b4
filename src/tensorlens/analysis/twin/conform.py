"""Fit a redone result to the real one: its device, its shape and its kind of number."""

from __future__ import annotations

from typing import Any

from tensorlens.arrays.values import Twin, Value
from tensorlens.core.faults import Unsupported
from tensorlens.precision import DoubleWord

# An imaginary part below this power of the roundoff, against the real part, may be dropped.
_NEGLIGIBLE_IMAGINARY = 2 / 3


class Misshapen(Unsupported):
    """The twin's result has another shape than the real one: it took another branch."""


def conform(twin: Twin, output: Value, keeps_fractions: bool = False) -> Twin:
    """Give a twin the output's device, shape and kind of number, but never its narrowness."""
    space, xp, dtype = output.space, output.space.xp, output.dtype
    hi, lo = space.take(twin.hi), None if twin.lo is None else space.take(twin.lo)
    found = space.dtype_name(hi)
    if found == dtype.wide and output.is_float:
        pass
    elif found.startswith("complex") and dtype.kind == "f":
        if _is_nearly_real(hi, dtype.unit):
            hi, lo = hi.real, None if lo is None else lo.real
    elif found.endswith("int64") and dtype.part == "float64":
        exact = DoubleWord.of(hi)
        hi, lo = (space.cast(space.take(x), dtype.wide) for x in (exact.hi, exact.lo))
    elif dtype.kind == "b":
        hi, lo = space.take(hi != 0), None
    elif dtype.kind == "i" and found.startswith(("float", "complex")):
        has_fractions = keeps_fractions and bool((xp.real(hi) % 1 > 0).any())
        hi, lo = xp.real(hi) if has_fractions else _truncated(xp.real(hi), lo, output), None
    elif dtype.kind != "i" or not found.endswith("int64"):
        hi = space.cast(hi, dtype.wide)
    if dtype.format is None:
        lo = None
    elif lo is not None and lo.dtype != hi.dtype:
        lo = space.cast(lo, space.dtype_name(hi))
    if tuple(hi.shape) == output.shape:
        return Twin(hi, lo)
    return Twin(_broadcast(hi, output), None if lo is None else _broadcast(lo, output))


def _broadcast(word: Any, output: Value) -> Any:
    shape = tuple(word.shape)
    while len(shape) > len(output.shape) and shape[0] == 1:
        shape = shape[1:]
    try:
        return output.space.xp.broadcast_to(word.reshape(shape), output.shape)
    except (ValueError, RuntimeError):
        raise Misshapen from None


def _is_nearly_real(z: Any, unit: float) -> bool:
    return 0 in z.shape or bool(
        abs(z.imag).max() <= unit**_NEGLIGIBLE_IMAGINARY * abs(z.real).max()
    )


def _truncated(hi: Any, lo: Any, output: Value) -> Any:
    """Truncate towards zero, as a cast does. What no 64-bit integer holds stays a float."""
    space, xp = output.space, output.space.xp
    whole = space.take(xp.trunc(hi))
    if 0 in hi.shape:
        return space.cast(whole, output.dtype.wide)
    dtype = "uint64" if output.dtype.wide == "uint64" and whole.min() >= 0 else "int64"
    if not abs(whole).max() < (2.0**64 if dtype == "uint64" else 2.0**63):
        return whole
    result = space.cast(whole, dtype)
    if lo is not None:
        rest = xp.where(whole == hi, xp.where(hi > 0, xp.floor(lo), xp.ceil(lo)), 0.0)
        result = space.take(result + space.cast(space.cast(space.take(rest), "int64"), dtype))
    return result
