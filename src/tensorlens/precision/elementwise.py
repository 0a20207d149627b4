"""The elementwise rules that every library shares, by numpy's names."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from tensorlens.precision import exponential, ordering, trigonometric
from tensorlens.precision.constants import PI
from tensorlens.precision.double import DoubleWord, lift, sqrt, where

Rule: TypeAlias = Callable[..., Any]


def unary(function: Callable[[DoubleWord], Any]) -> Rule:
    return lambda x, /: function(DoubleWord.of(x))


def binary(function: Callable[[DoubleWord, DoubleWord], Any]) -> Rule:
    return lambda a, b, /: function(*lift(a, b))


def nan_to_num(
    x: DoubleWord, nan: Any = None, posinf: Any = None, neginf: Any = None
) -> DoubleWord:
    xp = x.xp
    largest = float(xp.finfo(xp.float64).max)
    value = where(x.hi == xp.inf, largest if posinf is None else posinf, x)
    value = where(x.hi == -xp.inf, -largest if neginf is None else neginf, value)
    return where(xp.isnan(x.hi), 0.0 if nan is None else nan, value)


UNARY: dict[str, Callable[[DoubleWord], Any]] = {
    "negative": operator.neg,
    "positive": lambda x: x,
    "absolute": ordering.absolute,
    "sign": ordering.sign,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1.0 / x,
    "sqrt": sqrt,
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "log": exponential.log,
    "log2": exponential.log2,
    "log10": exponential.log10,
    "log1p": exponential.log1p,
    "sinh": exponential.sinh,
    "cosh": exponential.cosh,
    "tanh": exponential.tanh,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "deg2rad": lambda x: x * (PI / 180),
    "rad2deg": lambda x: x * (180 / PI),
    "floor": ordering.floor,
    "ceil": ordering.ceil,
    "trunc": ordering.trunc,
    "isnan": lambda x: x.xp.isnan(x.hi),
    "isinf": lambda x: x.xp.isinf(x.hi),
    "isfinite": lambda x: x.xp.isfinite(x.hi),
    "signbit": lambda x: x.xp.signbit(x.hi),
}

BINARY: dict[str, Callable[[DoubleWord, DoubleWord], Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": ordering.floor_divide,
    "remainder": ordering.remainder,
    "fmod": ordering.fmod,
    "maximum": ordering.maximum,
    "minimum": ordering.minimum,
    "fmax": ordering.fmax,
    "fmin": ordering.fmin,
    "copysign": ordering.copysign,
    "hypot": exponential.hypot,
    "logaddexp": exponential.logaddexp,
}

COMPARISONS: dict[str, Callable[[DoubleWord, DoubleWord], Any]] = {
    "less": ordering.less,
    "less_equal": ordering.less_equal,
    "greater": ordering.greater,
    "greater_equal": ordering.greater_equal,
    "equal": ordering.equal,
    "not_equal": ordering.not_equal,
}

RULES: dict[str, Rule] = {
    **{name: unary(function) for name, function in UNARY.items()},
    **{name: binary(function) for name, function in (BINARY | COMPARISONS).items()},
    "power": lambda a, b, /: exponential.power(a, b),
    "nan_to_num": nan_to_num,
}
