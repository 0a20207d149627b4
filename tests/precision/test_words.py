"""The operations on two plain floats that also give their rounding error, against fractions."""

import operator
import random
from fractions import Fraction

import pytest

from tensorlens.precision import words


def pairs():
    rng = random.Random(0)
    for _ in range(2000):
        a = rng.uniform(-1, 1) * 2.0 ** rng.randint(-200, 200)
        yield a, a * rng.choice([rng.uniform(-2, 2), 1 + 2**-40, 2.0 ** rng.randint(-70, 70) / 3])


@pytest.mark.parametrize(
    ("rule", "exact"),
    [
        (words.two_sum, operator.add),
        (words.two_difference, operator.sub),
        (words.two_product, operator.mul),
    ],
)
def test_the_error_is_exact(rule, exact):
    for a, b in pairs():
        hi, lo = rule(a, b)
        assert hi == exact(a, b)
        assert Fraction(hi) + Fraction(lo) == exact(Fraction(a), Fraction(b))


def test_a_quotients_error_is_correctly_rounded():
    for a, b in pairs():
        assert words.two_quotient(a, b) == (
            a / b,
            float(Fraction(a) / Fraction(b) - Fraction(a / b)),
        )
