"""References for complex operands. An error is relative to the modulus, not to each part."""

from __future__ import annotations

import operator
from functools import partial

from flint import acb

from tensorlens.precision import exponential, reductions
from tensorlens.precision.double import DoubleWord, from_parts, patch, quiet, where
from tensorlens.precision.errors import Rule
from tensorlens.precision.evaluation import Evaluated
from tensorlens.precision.inverse_functions import arctan2
from tensorlens.precision.reductions import Axes
from tensorlens.precision.trigonometric import cos, sin


def modulus(z: DoubleWord) -> DoubleWord:
    return exponential.hypot(z.real, z.imag)


def angle(z: DoubleWord) -> DoubleWord:
    return arctan2(z.imag, z.real)


def polar(size: DoubleWord, turn: DoubleWord) -> DoubleWord:
    return from_parts(size * cos(turn), size * sin(turn))


def direction(z: DoubleWord) -> DoubleWord:
    return where(z.hi == 0, z, z / modulus(z))


@quiet
def _exp(z: DoubleWord) -> DoubleWord:
    value = polar(exponential.exp(z.real), z.imag)
    return patch(z.xp.isfinite(value.hi), value, z.xp.exp(z.hi))


def _variance(
    z: DoubleWord, axis: Axes = None, keepdims: bool = False, root: bool = False, **options: object
) -> DoubleWord:
    parts = [reductions.variance(x, axis, keepdims, root=root, **options) for x in (z.real, z.imag)]
    return exponential.hypot(*parts) if root else parts[0] + parts[1]


def _norm(z: DoubleWord, axis: Axes = None, keepdims: bool = False, **options: object) -> object:
    return reductions.norm(modulus(z), axis, keepdims, **options)


_BY_ARB = {
    **{name: getattr(acb, name) for name in "sqrt rsqrt expm1 log log1p".split()},
    **{name: getattr(acb, name) for name in "sin cos tan sinh cosh tanh erf erfc".split()},
    **{f"arc{name}": getattr(acb, f"a{name}") for name in "sin cos tan sinh cosh tanh".split()},
    "exp2": lambda z: 2**z,
    "log2": lambda z: z.log() / acb(2).log(),
    "log10": lambda z: z.log() / acb(10).log(),
    "sigmoid": lambda z: 1 / (1 + (-z).exp()),
    "power": operator.pow,
}
RULES: dict[str, Rule] = {
    **{name: Evaluated(function, is_complex=True) for name, function in _BY_ARB.items()},
    "absolute": modulus,
    "exp": _exp,
    "var": _variance,
    "std": partial(_variance, root=True),
    "norm": _norm,
    "prod": reductions.reduction(lambda z: reductions.fold(z, operator.mul, 1.0)),
    "cumprod": lambda z, axis: reductions.accumulate(z, axis, operator.mul),
}

# The operations whose reference for real numbers serves as it is.
SAME_RULE = frozenset(
    """add subtract multiply divide negative positive reciprocal square addcmul lerp diff where
    sum nansum mean nanmean average cumsum trace add_at polyval linspace equal not_equal isnan isinf
    isfinite matmul dot inner vdot outer tensordot einsum linear convolution astype copyto fill
    zeros zero zeros_like scalar angle fourier solve inverse det slogdet lu lu_solve cholesky
    cholesky_solve triangular_solve qr svd eigh eig eigvals eigvalsh svdvals pinv lstsq
    matrix_exp reflections reflected""".split()
)
