import math
from fractions import Fraction

import numpy as np
import pytest
import torch

from tensorlens.operations.table import OPERATIONS
from tensorlens.precision import (
    DoubleWord,
    NoRule,
    exponential,
    gaussian,
    inverse_functions,
    ordering,
)
from tensorlens.precision.double import lift
from tests.precision.oracle import (
    SPECIALS,
    assert_accurate,
    assert_like_float64,
    each,
    mp,
    on_both,
    values,
    wide,
)

RNG = np.random.default_rng(0)
SMALL = RNG.standard_normal(60) * 10.0 ** RNG.uniform(-40, 0, 60)
MODEST = np.concatenate([SMALL, RNG.uniform(-1, 1, 60), RNG.uniform(-9, 9, 90), [1e-300]])
LARGE = np.concatenate([MODEST, RNG.uniform(-740, 709, 90), [709.7]])
POSITIVE = np.concatenate([abs(LARGE), 1 + SMALL, 10.0 ** RNG.uniform(-320, 308, 60)])
ANGLES = np.concatenate([LARGE, np.arange(40) * math.pi / 2, RNG.uniform(-3e13, 3e13, 40)])
TAILS = np.concatenate([MODEST, RNG.uniform(-27, 27, 60), np.arange(40) / 4 + 0.125])

UNARY = """negative positive absolute sign square reciprocal sqrt rsqrt exp exp2 expm1 log log2
    log10 log1p sinh cosh tanh sigmoid sin cos tan deg2rad rad2deg erf erfc floor ceil trunc isnan
    isinf isfinite signbit""".split()
BINARY = """add subtract multiply divide floor_divide remainder fmod maximum minimum fmax fmin
    copysign hypot logaddexp power""".split()
FUNCTIONS = {
    **{name: each.reference for name, each in OPERATIONS.items()},
    "normal_cdf": gaussian.normal_cdf,
    "normal_pdf": gaussian.normal_pdf,
}
ORACLES = {
    "sqrt": (mp.sqrt, POSITIVE),
    "rsqrt": (lambda x: 1 / mp.sqrt(x), POSITIVE),
    "reciprocal": (lambda x: 1 / x, LARGE),
    "exp": (mp.exp, LARGE),
    "exp2": (lambda x: 2**x, LARGE * 1.44),
    "expm1": (mp.expm1, LARGE),
    "log": (mp.log, POSITIVE),
    "log2": (lambda x: mp.log(x, 2), POSITIVE),
    "log10": (mp.log10, POSITIVE),
    "log1p": (mp.log1p, np.concatenate([POSITIVE, SMALL / 9, -RNG.uniform(0, 1, 40), [1e-15 - 1]])),
    "sinh": (mp.sinh, np.append(LARGE.clip(-710), 710.4)),
    "cosh": (mp.cosh, np.append(LARGE.clip(-710), 710.4)),
    "tanh": (mp.tanh, LARGE),
    "sigmoid": (lambda x: 1 / (1 + mp.exp(-x)), LARGE),
    "sin": (mp.sin, ANGLES),
    "cos": (mp.cos, ANGLES),
    "tan": (mp.tan, ANGLES),
    "deg2rad": (mp.radians, LARGE),
    "rad2deg": (mp.degrees, LARGE),
    "erf": (mp.erf, TAILS),
    "erfc": (mp.erfc, TAILS),
    "normal_cdf": (mp.ncdf, TAILS * 1.4),
    "normal_pdf": (mp.npdf, TAILS * 1.4),
}


@on_both
@pytest.mark.parametrize("name", ORACLES)
def test_functions_are_accurate(to, name):
    oracle, points = ORACLES[name]
    x = wide(points, to)
    assert_accurate(FUNCTIONS[name](x), each(oracle, values(x)))


@on_both
@pytest.mark.parametrize("name", UNARY)
def test_special_values_behave_as_in_float64(to, name):
    x = np.array(SPECIALS)
    x = x[~np.isfinite(x) | (abs(x) < 1e9)] if name in ("sin", "cos", "tan") else x
    got = FUNCTIONS[name](DoubleWord.of(to(x)))
    with np.errstate(all="ignore"):
        own = to is np.asarray and hasattr(np, name)
        want = getattr(np, name)(x) if own else getattr(torch, name)(torch.tensor(x)).numpy()
    if name == "sign":  # the libraries disagree about NaN
        got, want = got[x == x], want[x == x]
    if isinstance(got, DoubleWord):
        assert_like_float64(got, want)
    else:
        np.testing.assert_array_equal(got, want)


@on_both
@pytest.mark.parametrize("name", BINARY)
def test_special_pairs_behave_as_in_float64(to, name):
    a, b = np.meshgrid(SPECIALS, SPECIALS)
    with np.errstate(all="ignore"):
        if name in ("floor_divide", "remainder", "fmod"):
            refused = np.isfinite(a) & (b != 0) & (abs(a / b) > 2**52)
            a, b = a[~refused], b[~refused]
        want = getattr(np, name)(a, b)
    got = FUNCTIONS[name](*lift(to(a), to(b)))
    assert_like_float64(got, want, signed_zeros="max" not in name and "min" not in name)


@on_both
def test_sine_is_accurate_beside_its_zeros(to):
    multiples = [mp.pi * k for k in (1, 2, 7, 10**6, 10**13)]
    hi = np.array([float(m) for m in multiples])
    x = DoubleWord(to(hi), to(np.array([float(m - h) for m, h in zip(multiples, hi, strict=True)])))
    assert_accurate(FUNCTIONS["sin"](x), each(mp.sin, values(x)))


def test_what_cannot_be_reduced_is_refused():
    with pytest.raises(NoRule, match="angle"):
        FUNCTIONS["sin"](DoubleWord.of(1e22))
    with pytest.raises(NoRule, match="quotient"):
        ordering.fmod(DoubleWord.of(1e22), DoubleWord.of(3.0))


@on_both
def test_powers_are_accurate_up_to_overflow(to):
    rng = np.random.default_rng(1)
    bases = np.concatenate([rng.uniform(0.5, 2, 200), 1 + rng.normal(0, 1e-9, 30), [1e300, 1e-310]])
    x, y = wide(bases, to, 1), wide(rng.uniform(-650, 700, bases.size) / np.log(bases), to, 2)
    assert_accurate(exponential.power(x, y), values(x) ** values(y))


@on_both
@pytest.mark.parametrize("n", [-7, -2, -1, 0, 1, 2, 3, 4, 101, 2.0])
def test_negative_bases_take_whole_powers(to, n):
    x = wide(np.linspace(-9, 9, 20), to)
    assert_accurate(exponential.power(x, n), values(x) ** int(n))


@on_both
def test_exact_powers_and_logarithms_are_exact(to):
    n = np.arange(23)
    tens = exponential.power(10.0, to(n))
    assert values(tens).tolist() == [10**k for k in range(23)]
    assert values(exponential.log10(tens)).tolist() == n.tolist()
    twos = exponential.exp2(DoubleWord.of(to(n * 40 - 400)))
    assert values(exponential.log2(twos)).tolist() == (n * 40 - 400).tolist()


@on_both
def test_hypot_and_logaddexp_are_accurate(to):
    a, b = wide(LARGE, to, 1), wide(LARGE[::-1].copy(), to, 2)
    p, q = values(a), values(b)
    assert_accurate(exponential.hypot(a * 1e300, b), each(mp.hypot, values(a * 1e300), q))
    want = each(lambda p, q: mp.log(mp.exp(p) + mp.exp(q)), p, q)
    assert_accurate(exponential.logaddexp(a, b), want, scale=abs(want) + abs(np.maximum(p, q)))


@on_both
@pytest.mark.parametrize(
    ("rule", "oracle"),
    [
        (ordering.floor, math.floor),
        (ordering.ceil, math.ceil),
        (ordering.trunc, math.trunc),
        (ordering.rint, round),
    ],
)
def test_rounding_heeds_the_low_word(to, rule, oracle):
    pairs = [(hi, lo) for hi in (0.5, 1.0, 2.5, 3.5, 7.3) for lo in (-1e-30, 0.0, 1e-30)]
    pairs += [(2.0**60, lo) for lo in (-1.5, -0.5, 0.5, 1.0, 1.5, 2.5)]
    pairs += [(-hi, -lo) for hi, lo in pairs]
    got = rule(DoubleWord(*(to(word.copy()) for word in np.array(pairs).T)))
    assert values(got).tolist() == [oracle(Fraction(hi) + Fraction(lo)) for hi, lo in pairs]


@on_both
def test_remainders_are_accurate(to):
    a = wide(np.concatenate([LARGE * 1e9, [6.0, 6.0, -6.0, 0.3]]), to, 1)
    b = wide(np.concatenate([np.resize([0.1, -3.0, 7.7], LARGE.size), [3, -2, 1.5, 0.1]]), to, 2)
    whole = each(mp.floor, values(a) / values(b))
    assert_accurate(ordering.floor_divide(a, b), whole)
    assert_accurate(ordering.remainder(a, b), values(a) - whole * values(b))


@on_both
def test_order_heeds_the_low_word(to):
    x = DoubleWord(to(np.array([1.0, 1.0, 0.5, 1.0])), to(np.array([0.0, 1e-20, 2e-20, -1e-20])))
    assert ordering.argsort(x, 0).tolist() == [2, 3, 0, 1]
    assert ordering.argsort(x, 0, descending=True).tolist() == [1, 0, 3, 2]
    assert ordering.argmax(x, 0).tolist() == [1]
    for name in ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal"):
        assert FUNCTIONS[name](x, 1.0).tolist() == getattr(np, name)(values(x), 1).tolist()


@pytest.mark.parametrize(
    "name", "arcsin arccos arctan arcsinh arccosh arctanh cbrt arctan2".split()
)
def test_inverse_functions_have_float64s_special_values(name):
    operands = np.meshgrid(*[np.array(SPECIALS)] * getattr(np, name).nin)
    with np.errstate(all="ignore"):
        found = getattr(inverse_functions, name)(*map(DoubleWord.of, operands))
        assert_like_float64(found, getattr(np, name)(*operands))
