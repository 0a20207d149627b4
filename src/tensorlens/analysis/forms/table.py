"""The one table of unstable forms, which audits and `tl.repair` share.

A form also matches with the other sign, and as a part of a longer sum or product. Its `a` is an
axis, `k` whether that axis is kept, `n` a count of elements, and `u` a value from which no maximum
has been taken. Of its stable forms, the first is taken that the library can spell. `difference`
leaves out the terms that cancel exactly, and `cancel` requires some.
"""

from __future__ import annotations

from typing import NamedTuple

from tensorlens.analysis.audit.history import Cause

RANGE = frozenset({Cause.OVERFLOW, Cause.UNDERFLOW})
LOSS = frozenset({Cause.CANCELLATION, Cause.ABSORPTION, Cause.CONDITIONING})
PILING_UP = frozenset({Cause.ACCUMULATION, Cause.ABSORPTION, Cause.OVERFLOW})


class Form(NamedTuple):
    name: str
    unstable: str
    stable: tuple[str, ...]
    cures: frozenset[Cause]
    holds: str  # for which arguments, if not for all


FORMS: list[Form] = []


def forms(name: str, cures: frozenset[Cause], rows: dict[str, str], holds: str = "") -> None:
    for unstable, stable in rows.items():
        FORMS.append(Form(name, unstable, tuple(stable.split(";")), cures, holds))


# Other ways in which code spells these. A name that starts with _ matches anything.
SAME = {
    "sigmoid(x)": ["1 / (1 + exp(-x))", "exp(x) / (1 + exp(x))"],
    "softmax(x, a)": [
        "exp(x - max(x, _, _)) / sum(exp(x - max(x, _, _)), a, _)",
        "exp(x) / sum(exp(x), a, _)",
    ],
    "mean(x, a, k)": ["sum(x, a, k) / _n"],
    "products(x, y, a, k)": ["sum(x * y, a, k)", "x @ y"],
    "mean_product(x, y, a, k)": ["mean(x * y, a, k)", "(x @ y) / _n"],
}
# Stable forms of what a library may lack.
_SHIFTED = "(shifted := x - max(x, a, True))"
_FINITE_MAXIMUM = "finite(max(x, a, True))"  # a wholly masked row has an answer too
PORTABLE = {
    "softmax(x, a)": "(odds := exp(x - max(x, a, True))) / sum(odds, a, True)",
    "log_softmax(x, a)": f"{_SHIFTED} - log(sum(exp(shifted), a, True))",
    "logsumexp(x, a, k)": f"max(x, a, k) + log(sum(exp(x - {_FINITE_MAXIMUM}), a, k))",
    "softplus(x)": "maximum(x, 0) + log1p(exp(-abs(x)))",
    "log_sigmoid(x)": "-softplus(-x)",
    "sigmoid(x)": "exp(log_sigmoid(x))",
    "logaddexp(x, y)": "maximum(x, y) + log1p(exp(-abs(x - y)))",
    "centred(x, a)": "(centred := x - mean(x, a, True))",
}

forms("log1p", LOSS, {"log(1 + x)": "log1p(x)"})
forms("log1p", LOSS, {f"log{base}(1 + x)": f"log1p(x) / scalar_log({base})" for base in (2, 10)})
forms("log1p", LOSS, {"log(x) - log(y)": "log1p((x - y) / y)"}, "the ratio is not far below 1")
forms("log1p", LOSS, {"log(x / y)": "log1p((x - y) / y)"}, "the ratio is not far below 1")
forms("expm1", LOSS, {"exp(x) - 1": "expm1(x)"})
forms(
    "expm1",
    LOSS,
    {"exp(x) - exp(y)": "exp(y) * expm1(difference(x, y))"},
    "the exponents are not far apart",
)
forms("expm1", LOSS, {"x ** p - 1": "expm1(p * log(x))"}, "the base is positive")
forms(
    "compound growth",
    LOSS | {Cause.ACCUMULATION},
    {
        "(1 + x) ** p - 1": "expm1(p * log1p(x))",
        "1 / sqrt(1 + x) - 1": "expm1(-log1p(x) / 2)",
        "(1 + x) ** p": "exp(p * log1p(x))",
    },
    "the base is positive",
)
forms(
    "log-sum-exp",
    RANGE | LOSS,
    {
        "log(sum(exp(x), a, k))": "logsumexp(x, a, k)",
        "log(mean(exp(x), a, k))": f"max(x, a, k) + log(mean(exp(x - {_FINITE_MAXIMUM}), a, k))",
        "log(exp(x) + exp(y))": "logaddexp(x, y)",
        "log(cosh(x))": "logaddexp(x, -x) - scalar_log(2)",
        "log(exp(x) - 1)": "x + log(-expm1(-x))",
        "log(exp(x))": "x",
        "log(y * exp(x))": "log(y) + x",
    },
)
forms(
    "log-softmax",
    RANGE | LOSS,
    {
        "log(softmax(x, a))": "log_softmax(x, a)",
        "log(at(softmax(x, a), i))": "log_softmax(x, a)[i]",
        "log(gather(softmax(x, a), j, i))": "log_softmax(x, a).gather(j, i)",
        "log(at(exp(x), i) / sum(exp(x), a, _))": "log_softmax(x, a)[i]",
        "log(exp(at(x, i)) / sum(exp(x), a, _))": "log_softmax(x, a)[i]",
        "log(exp(y) / sum(exp(x), a, k))": "y - logsumexp(x, a, k)",
    },
)
forms("softmax", RANGE, {"exp(u) / sum(exp(u), a, _)": "softmax(u, a)"})
forms(
    "log-sigmoid",
    RANGE | LOSS,
    {
        "log(sigmoid(x))": "log_sigmoid(x)",
        "log(1 - sigmoid(x))": "log_sigmoid(-x)",
        "log1p(-sigmoid(x))": "log_sigmoid(-x)",
        "binary_cross_entropy(sigmoid(x), y)": "binary_cross_entropy_with_logits(x, y)",
    },
)
forms("softplus", RANGE | LOSS, {"log(1 + exp(x))": "softplus(x)", "log1p(exp(x))": "softplus(x)"})
forms(
    "sigmoid",
    RANGE | LOSS,
    {
        "1 - sigmoid(x)": "sigmoid(-x)",
        "1 / (1 + exp(-x))": "sigmoid(x)",
        "exp(x) / (1 + exp(x))": "sigmoid(x)",
        "exp(x) / (exp(x) + exp(y))": "sigmoid(x - y)",
    },
)
forms("one exponential", RANGE, {"exp(x) / exp(y)": "exp(x - y)", "exp(x) * exp(y)": "exp(x + y)"})
forms(
    "hyperbolic function",
    RANGE | LOSS,
    {
        "(exp(x) - exp(-x)) / (exp(x) + exp(-x))": "tanh(x)",
        "(exp(x) - 1) / (exp(x) + 1)": "tanh(x / 2)",
        "sinh(x) / cosh(x)": "tanh(x)",
        "exp(x) - exp(-x)": "2 * sinh(x)",
        "exp(x) + exp(-x) - 2": "4 * sinh(x / 2) ** 2",
        "cosh(x) - 1": "2 * sinh(x / 2) ** 2",
        "1 - tanh(x)": "2 * sigmoid(-2 * x)",
        "1 - tanh(x) ** 2": "4 * sigmoid(2 * x) * sigmoid(-2 * x)",
        "log(x + sqrt(x ** 2 + 1))": "arcsinh(x)",
        "log((1 + x) / (1 - x))": "2 * arctanh(x)",
    },
)
forms(
    "erfc",
    LOSS,
    {"1 - erf(x)": "erfc(x)", "1 + erf(x)": "erfc(-x)", "1 - (1 + erf(x)) / 2": "erfc(x) / 2"},
)
forms(
    "half angle",
    LOSS,
    {
        "1 - cos(x)": "2 * sin(x / 2) ** 2",
        "1 + cos(x)": "2 * cos(x / 2) ** 2",
        "1 - cos(x) ** 2": "sin(x) ** 2",
        "1 - sin(x) ** 2": "cos(x) ** 2",
        "tan(x) - sin(x)": "2 * tan(x) * sin(x / 2) ** 2",
        "sin(x) - sin(y)": "2 * cos((x + y) / 2) * sin(difference(x, y) / 2)",
        "cos(x) - cos(y)": "-2 * sin((x + y) / 2) * sin(difference(x, y) / 2)",
    },
)
# Below 0.1 the first term that is left out is under 1e-16 of the sum.
_SINE = "(1 - s / 20 * (1 - s / 42 * (1 - s / 72 * (1 - s / 110))))"
_EXP = "".join(f"(1 + t / {i} * " for i in range(3, 11)) + "(1 + t / 11" + ")" * 9
_SMALL = "(t := where(abs(x) < 0.1, x, 0))"  # an overflow in the unused series spoils the gradient
forms(
    "Taylor series",
    LOSS,
    {
        "x - sin(x)": f"where(abs(x) < 0.1, {_SMALL} * (s := t * t) / 6 * {_SINE}, x - sin(x))",
        "exp(x) - 1 - x": f"where(abs(x) < 0.1, {_SMALL} * t / 2 * {_EXP}, expm1(x) - x)",
    },
)
forms(
    "conjugate",
    LOSS,
    {
        "sqrt(x) - sqrt(y)": "difference(x, y) / (sqrt(x) + sqrt(y))",
        "sqrt(x) - y": "where(y > 0, cancel(x - y ** 2) / (sqrt(x) + abs(y)), sqrt(x) - y)",
        "x ** 2 - y ** 2": "difference(x, y) * (x + y)",
        "1 / x - 1 / y": "cancel(y - x) / (x * y)",
    },
)
_LARGEST = "(largest := nonzero(finite(max(abs(x), a, True))))"
forms(
    "hypot",
    RANGE,
    {
        "sqrt(x ** 2 + y ** 2)": "hypot(x, y)",
        "sqrt(x ** 2 + y ** 2 + z ** 2)": "hypot(hypot(x, y), z)",
        "sqrt(products(x, x, a, k))": f"max(abs(x), a, k) * sqrt(sum((x / {_LARGEST}) ** 2, a, k))",
    },
)
_SQUARES, _PRODUCTS = "centred(x, a) ** 2, a, k", "centred(x, a) * centred(y, a), a, k"
forms(
    "two-pass variance",
    LOSS | {Cause.OVERFLOW},
    {
        "mean_product(x, x, a, k) - mean(x, a, k) ** 2": f"mean({_SQUARES})",
        "products(x, x, a, k) - sum(x, a, k) ** 2 / n": f"sum({_SQUARES})",
        "products(x, x, a, k) - n * mean(x, a, k) ** 2": f"sum({_SQUARES})",
        "n * products(x, x, a, k) - sum(x, a, k) ** 2": f"n * sum({_SQUARES})",
        "mean_product(x, y, a, k) - mean(x, a, k) * mean(y, a, k)": f"mean({_PRODUCTS})",
        "products(x, y, a, k) - sum(x, a, k) * sum(y, a, k) / n": f"sum({_PRODUCTS})",
        "products(x, y, a, k) - n * mean(x, a, k) * mean(y, a, k)": f"sum({_PRODUCTS})",
        "n * products(x, y, a, k) - sum(x, a, k) * sum(y, a, k)": f"n * sum({_PRODUCTS})",
    },
)
forms(
    "sum of logs",
    RANGE,
    {f"{log}(prod(x, a, k))": f"sum({log}(x), a, k)" for log in ("log", "log2", "log10")}
    | {
        "prod(x, a, k) ** p": "exp(p * sum(log(x), a, k))",
        "log(x * y)": "log(x) + log(y)",
        "log(x ** p)": "p * log(x)",
    },
    "the factors are positive",
)
forms("lgamma", RANGE, {"log(gamma(x))": "lgamma(x)"}, "the argument is positive")
forms(
    "lgamma",
    RANGE,
    {"gamma(x) / gamma(y)": "exp(lgamma(x) - lgamma(y))"},
    "the arguments are positive",
)
forms("slogdet", RANGE, {"log(abs(det(x)))": "log_det(x)"})
forms("slogdet", RANGE, {"log(det(x))": "log_det(x)"}, "the determinant is positive")
forms(
    "lstsq",
    LOSS,
    {
        "solve(T(x) @ x, T(x) @ y)": "lstsq(x, y)",
        "inverse(T(x) @ x) @ T(x) @ y": "lstsq(x, y)",
        "inverse(T(x) @ x) @ T(x)": "pinv(x)",
    },
    "the matrix has independent columns",
)
forms("solve", LOSS, {"inverse(x) @ y": "solve(x, y)"})
forms("midpoint", RANGE, {"(x + y) / 2": "x / 2 + y / 2"})
forms(
    "wider accumulator",
    PILING_UP,
    {
        "sum(x, a, k)": "wide_sum(x, a, k); exact_sum(x, a)",
        "mean(x, a, k)": "wide_mean(x, a, k)",
        "cumsum(x, a)": "wide_cumsum(x, a)",
    },
)
