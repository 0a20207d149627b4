"""Every operation that tensorlens knows. Each backend maps its library's operators onto these."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from tensorlens.operations.entry import Kind, Operation, Rule, Trait, Way
from tensorlens.precision import (
    ball_rules,
    complex_numbers,
    conditioning,
    contractions,
    double,
    elementwise,
    elimination,
    evaluation,
    exponential,
    fourier,
    gaussian,
    inverse_functions,
    layers,
    ordering,
    orthogonal,
    reductions,
    scalars,
    special,
    trigonometric,
)
from tensorlens.precision.matmul import matmul

MOVED, ADDED, COMPOSED = Way.MOVED, Way.ADDED, Way.COMPOSED

OPERATIONS: dict[str, Operation] = {}

# The traits that cut across the rows below.
_ALSO = {
    Trait.SATURATES: """exp exp2 expm1 sigmoid softmax safe_softmax log_softmax logsumexp logaddexp
    log1p power sqrt rsqrt cbrt hypot sin cos tan sinh cosh tanh arcsin arctan arcsinh arctanh
    erf erfc normal_cdf gelu special_function logaddexp2""".split()
    + list(special.FUNCTIONS),
    Trait.LOG_OF_SUM: ["log_softmax", "logsumexp"],
    Trait.ADDS_TERMS: "sum mean matmul dot inner vdot tensordot einsum linear".split(),
    Trait.ORDERS: "less less_equal greater greater_equal argmax argmin argsort".split(),
    Trait.FILLS_LIMITS: ["nan_to_num"],
    Trait.POLE: """gamma lgamma digamma polygamma zeta beta betaln erfinv erfcinv ndtri y0 y1 yv
    k0 k1 k0e k1e kv""".split(),
}


def _entries(kind: Kind, operands: str = "x", *traits: Trait, **facts: Any) -> Callable[..., None]:
    """Return a function that enters like operations, each given as `name=reference`."""

    def enter(**references: Rule | Way | None) -> None:
        for name, reference in references.items():
            assert name not in OPERATIONS, name
            shared = reference if reference in ball_rules.COMPOSITES else None
            is_same = name in complex_numbers.SAME_RULE or reference in (MOVED, ADDED)
            others: dict[str, Any] = {
                "on_complex": reference if is_same else complex_numbers.RULES.get(name),
                "in_balls": ball_rules.RULES.get(name, shared),
                "is_pointwise": name in ball_rules.POINTWISE,
            }
            its = (*traits, *(trait for trait, names in _ALSO.items() if name in names))
            OPERATIONS[name] = Operation(name, kind, reference, operands, its, **facts | others)

    return enter


cast = partial(_entries, Kind.CAST)
cast()(array=MOVED, int=None)
cast("x", Trait.CONVERTS)(astype=COMPOSED)
cast("x", Trait.FUSED)(fused=COMPOSED)
cast("x", Trait.WORDWISE)(copy=MOVED)
cast("x", Trait.WORDWISE, Trait.TO_PYTHON)(item=MOVED)
cast("dst:target src:stored _ where:index", Trait.WORDWISE)(copyto=COMPOSED)
cast("a:target value:stored", Trait.WORDWISE)(fill=COMPOSED)

move = partial(_entries, Kind.MOVE)
move()(rearrange=MOVED, conjugate=MOVED, scalar=COMPOSED)
move("x", Trait.TAKES_PART)(real=MOVED, imag=MOVED)
move("x", Trait.WORDWISE, Trait.TO_PYTHON)(tolist=MOVED)
move("real imag")(complex=double.from_parts)
move("x", Trait.ONE_RESULT_EACH)(meshgrid=MOVED)
move("arrays", Trait.JOINS)(concatenate=MOVED)
move("arr values", Trait.JOINS)(append=MOVED)
move("x source")(slice_scatter=MOVED)
move("a index:index", Trait.WORDWISE)(getitem=MOVED)
move("a indices:index")(take=MOVED)
move("x _ index:index")(gather=MOVED)
move("condition:index x y", Trait.SHAPED_BY_VALUES)(where=double.where)
move("arr obj:index values:fill")(insert=MOVED)
move("x mask:index value:fill")(masked_fill=MOVED)
move("x mask:index source")(masked_scatter=MOVED)
move("x _ index:index value:fill")(index_fill=MOVED)
move("x _ index:index source")(index_copy=MOVED)
move("x _ value:fill")(constant_pad=MOVED)
STORES = Trait.WRITES_SOME, Trait.WORDWISE
move("a:target index:index value:stored", *STORES, Trait.WRAPS)(setitem=None)
move("a|arr:target ind|indices|mask:index v|vals|values:stored", *STORES)(put=None)
move("a:target val:stored", *STORES)(fill_diagonal=None)
move("_")(zeros=COMPOSED)
move("a:target")(zero=COMPOSED)
move("a:like")(zeros_like=COMPOSED)
move("_ fill_value:fill")(full=MOVED)
move("a:like fill_value:fill")(full_like=MOVED)
move("a:like _ fill_value:fill")(new_full=MOVED)
move("x", Trait.WRAPS)(negative=operator.neg)
move()(positive=lambda x: x, relu=elementwise.relu, clip=ordering.clip)
move("a b")(maximum=ordering.maximum, minimum=ordering.minimum)
move()(max=reductions.largest, min=reductions.smallest, sort=ordering.argsort, max_pool=None)
move("grad x:branch")(relu_gradient=COMPOSED)

_entries(Kind.ADD, "a b", on_scalars=scalars.add)(add=operator.add)
_entries(Kind.ADD, "a b", on_scalars=scalars.subtract)(subtract=operator.sub)
_entries(Kind.ADD)(lerp=elementwise.lerp, diff=reductions.difference, addcmul=COMPOSED)
_entries(Kind.MULTIPLY, "a b", on_scalars=scalars.multiply)(multiply=operator.mul)
_entries(Kind.MULTIPLY, "a b")(outer=contractions.outer, kron=None, ldexp=elementwise.scaled)
_entries(Kind.DIVIDE, "a b:divisor", on_scalars=scalars.divide)(divide=operator.truediv)
_entries(Kind.DIVIDE, "x:divisor")(reciprocal=lambda x: 1.0 / x)

# An exponent that is an array is taken for a square.
_entries(Kind.POWER, "x y:exponent", degree=2)(power=exponential.power)
_entries(Kind.POWER, degree=2)(square=lambda x: x * x)
_entries(Kind.POWER)(absolute=ordering.absolute, left_shift=None)
_entries(Kind.ROOT, degree=1 / 2)(sqrt=double.sqrt)
_entries(Kind.ROOT, degree=-1 / 2)(rsqrt=exponential.rsqrt)
_entries(Kind.ROOT, degree=1 / 3)(cbrt=inverse_functions.cbrt)
_entries(Kind.EXP)(exp=exponential.exp, exp2=exponential.exp2, sigmoid=exponential.sigmoid)
_entries(Kind.EXP)(softmax=reductions.softmax, safe_softmax=layers.safe_softmax)
_entries(Kind.LOG)(log=exponential.log, log2=exponential.log2, log10=exponential.log10)
_entries(Kind.LOG)(log1p=exponential.log1p, logit=elementwise.logit)

total = partial(_entries, Kind.SUM)
total()(sum=reductions.total, nansum=reductions.nansum, cumsum=reductions.cumulative_sum)
total()(mean=reductions.mean, nanmean=reductions.nanmean, average=reductions.average)
total()(std=partial(reductions.variance, root=True), norm=reductions.norm, trace=reductions.trace)
total()(layer_norm=layers.layer_norm, batch_norm=None, trapezoid=None)
total()(gather_sums=ADDED, mean_pool=COMPOSED)
total("x:index weights")(bincount=ADDED)
total(degree=2)(var=reductions.variance, nanvar=reductions.nanvariance, mse_loss=COMPOSED)
total()(nanstd=partial(reductions.nanvariance, root=True))
total("x index:index source")(add_at=layers.add_at)
_entries(Kind.PRODUCT)(prod=reductions.product, cumprod=reductions.cumulative_product)

contraction = _entries(Kind.CONTRACTION, "a b")
contraction(matmul=matmul, dot=contractions.dot, inner=contractions.inner, vdot=contractions.vdot)
contraction(tensordot=contractions.tensordot, einsum=contractions.einsum)
contraction(linear=COMPOSED, convolution=COMPOSED)

solve = partial(_entries, Kind.SOLVE)
solve()(linear_algebra=None, matrix_exp=evaluation.matrix_exp)
solve()(reflections=orthogonal.reflections, reflected=orthogonal.reflected)
solve()(triangular_solve=elimination.triangular_solve, cholesky_solve=elimination.cholesky_solve)
solve("a", Trait.PIVOTS)(lu=elimination.lu, lu_solve=elimination.lu_solve)
solve("a", Trait.FREE_ORDER, free_signs=(1, None))(eig=evaluation.eig)
solve("a", Trait.FREE_ORDER)(eigvals=evaluation.eigenvalues)
solve("x", Trait.CUTS_RANK, condition=conditioning.of_fit)(polyfit=None)
of_matrix = partial(solve, condition=conditioning.of_matrix)
of_matrix()(solve=elimination.solve, inverse=elimination.inverse)
solve(condition=conditioning.of_hermitian)(cholesky=elimination.cholesky)
of_matrix()(det=elimination.det, slogdet=elimination.slogdet)
of_matrix("x", Trait.CUTS_RANK)(lstsq=orthogonal.least_squares, pinv=orthogonal.pseudoinverse)
of_matrix(free_signs=(0, 1))(qr=orthogonal.qr)
spectral = partial(solve, "x", Trait.SPECTRUM)
spectral(free_signs=(0, 2), values_at=1, condition=conditioning.of_svd)(svd=orthogonal.svd)
spectral(free_signs=(1, None), values_at=0, condition=conditioning.of_eigh)(eigh=orthogonal.eigh)
spectral(condition=conditioning.of_matrix)(svdvals=orthogonal.svd)
spectral(condition=conditioning.of_hermitian)(eigvalsh=orthogonal.eigh)

step = partial(_entries, Kind.STEP)
step()(
    floor=ordering.floor, ceil=ordering.ceil, trunc=ordering.trunc, heaviside=elementwise.heaviside
)
step("a b")(floor_divide=ordering.floor_divide)
step("x", Trait.TIES)(round=ordering.round_to, rint=ordering.rint)
step("x:branch")(sign=ordering.sign)
step("a b", Trait.COMPARES)(indicator=None)  # a comparison that gives floats

other = partial(_entries, Kind.OTHER)
other()(sin=trigonometric.sin, cos=trigonometric.cos)
other()(arcsin=inverse_functions.arcsin, arccos=inverse_functions.arccos)
other()(arctan=inverse_functions.arctan, arctan2=inverse_functions.arctan2)
other()(arcsinh=inverse_functions.arcsinh, arccosh=inverse_functions.arccosh)
other()(angle=complex_numbers.angle, polar=complex_numbers.polar)
other()(**{name: evaluation.Evaluated(each) for name, each in special.FUNCTIONS.items()})
other("x", Trait.SPECTRUM)(fourier=fourier.transform)
other()(logaddexp2=elementwise.logaddexp2, interp=elementwise.interpolate)
other()(deg2rad=elementwise.deg2rad, rad2deg=elementwise.rad2deg, hypot=exponential.hypot)
other()(sinh=exponential.sinh, cosh=exponential.cosh, tanh=exponential.tanh)
other()(expm1=exponential.expm1, logaddexp=exponential.logaddexp)
other()(erf=gaussian.erf, erfc=gaussian.erfc, normal_cdf=gaussian.normal_cdf, special_function=None)
other("x", Trait.POLE)(tan=trigonometric.tan, arctanh=inverse_functions.arctanh)
other("x", Trait.POLE)(xlogy=elementwise.xlogy)
other("a b", Trait.MODULO)(remainder=ordering.remainder, fmod=ordering.fmod)
other("x", Trait.MODULO)(frac=lambda x: x - ordering.trunc(x), modf=ordering.modf)
other("a b")(fmax=ordering.fmax, fmin=ordering.fmin, copysign=ordering.copysign)
other()(divmod=ordering.floor_divmod, nan_to_num=elementwise.nan_to_num)
other()(isnan=lambda x: x.xp.isnan(x.hi), isinf=lambda x: x.xp.isinf(x.hi))
other()(isfinite=lambda x: x.xp.isfinite(x.hi), signbit=lambda x: x.xp.signbit(x.hi))
comparison = other("a b", Trait.COMPARES)
comparison(less=ordering.less, less_equal=ordering.less_equal, equal=ordering.equal)
comparison(greater=ordering.greater, greater_equal=ordering.greater_equal)
comparison(not_equal=ordering.not_equal, isclose=None)
other("x", Trait.BITWISE)(bitwise=None)
other("x", Trait.BITWISE, Trait.PACKS)(packbits=None)
other("x", Trait.GIVES_INDICES)(argmax=ordering.argmax, argmin=ordering.argmin)
other("x", Trait.GIVES_INDICES)(argsort=ordering.argsort)
other("x", Trait.GIVES_INDICES, Trait.SHAPED_BY_VALUES)(nonzero=None)
other("x", Trait.SHAPED_BY_VALUES)(unique=None, arange=elementwise.arange)
other()(linspace=elementwise.linspace, polyval=elementwise.polyval)
other()(median=reductions.median, nanmedian=reductions.nanmedian, ptp=reductions.span)
other()(logsumexp=reductions.logsumexp, log_softmax=reductions.log_softmax, accumulate=COMPOSED)
other("p", Trait.FREE_ORDER, condition=conditioning.of_roots)(roots=None)
other("array _ _ constant_values:fill")(pad=MOVED)  # some of its modes compute
other("x index:index source")(index_put=MOVED)  # which may add instead
other("x _ index:index source")(scatter=MOVED)  # which may reduce instead
other("x", Trait.UPDATES)(optimizer_step=None)
other("x", Trait.COLLECTS)(piecewise=None)
other("iter:fill", Trait.COLLECTS)(fromiter=None)
other("_", Trait.UNINITIALISED)(empty=None)
other("a:like", Trait.UNINITIALISED)(empty_like=None)
other("a:like", Trait.DRAWS_BITS)(random_like=None)
other("p", Trait.DRAWS_BITS)(bernoulli=None)
other("x", Trait.SHUFFLES)(shuffle=None)
other()(gelu=layers.gelu, gelu_gradient=layers.gelu_backward, attention=COMPOSED)
other()(layer=COMPOSED)  # any other activation, layer or loss, or the gradient of one
other("x", Trait.SCATTERS_SUMS)(embedding_gradient=COMPOSED)
other("grad x:branch")(kink_gradient=COMPOSED)
