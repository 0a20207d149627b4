import numpy as np
import pytest

from tensorlens.precision import DoubleWord, NoRule, contractions, elimination
from tensorlens.precision.matmul import matmul
from tests.precision.oracle import assert_accurate, assert_like_float64, on_both, values, wide


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def scattered(*shape, decades, seed):
    return normal(*shape, seed=seed) * 10.0 ** (decades * normal(*shape, seed=seed + 9).clip(-2, 2))


def check(a, b):
    p, q = values(a), values(b)
    assert_accurate(matmul(a, b), p @ q, abs(p) @ abs(q))


OPPOSED = 10.0 ** np.linspace(-140, 140, 90)
OPERANDS = {
    "normal": (normal(7, 90), normal(90, 8, seed=1)),
    "all near the largest": (1 - abs(normal(2, 2048)) * 1e-7, 1 - abs(normal(2048, 2)) * 1e-7),
    "mixed sizes": (scattered(7, 90, decades=4, seed=1), scattered(90, 8, decades=4, seed=2)),
    "wild sizes": (scattered(7, 90, decades=70, seed=1), scattered(90, 8, decades=70, seed=2)),
    "large meets small": (normal(7, 90) * OPPOSED, normal(90, 8) / OPPOSED[:, None]),
    "near overflow": (normal(7, 90).clip(-1.7, 1.7) * 1e308, normal(90, 8) * 1e-300),
    "subnormal": (normal(7, 90) * 1e-315, normal(90, 8) * 1e300),
    "triangular": (np.tril(normal(18, 18)), np.tril(normal(18, 18, seed=1))),
    "broadcast": (normal(2, 1, 3, 90), normal(3, 90, 3)),
    "batched and wild": (
        scattered(2, 4, 90, decades=70, seed=1),
        scattered(90, 8, decades=70, seed=2),
    ),
    "matrix by vector": (normal(50, 90), normal(90)),
    "vector by matrices": (normal(90), normal(2, 90, 25)),
    "vectors": (normal(500), normal(500, seed=1)),
    "small": (normal(2, 3), normal(3, 4)),
}


@on_both
@pytest.mark.parametrize("case", OPERANDS)
def test_every_entry_is_accurate(to, case):
    a, b = OPERANDS[case]
    check(wide(a, to, 1), wide(b, to, 2))


@on_both
def test_plain_float64_operands_are_accurate(to):
    check(*(DoubleWord.of(to(x)) for x in OPERANDS["mixed sizes"]))


@on_both
def test_infinities_and_nan_reach_only_their_own_entries(to):
    a, b = abs(normal(20, 20)), abs(normal(20, 20, seed=1))
    a[0, 0], a[1, 1], b[2, 2], b[0, 3] = np.inf, np.nan, -np.inf, 0
    with np.errstate(all="ignore"):
        assert_like_float64(matmul(DoubleWord.of(to(a)), DoubleWord.of(to(b))), a @ b)


@on_both
@pytest.mark.parametrize(("m", "k", "n"), [(0, 3, 2), (2, 0, 3), (2, 3, 0)])
def test_empty_matrices_multiply(to, m, k, n):
    assert_like_float64(matmul(wide(normal(m, k), to), wide(normal(k, n), to)), np.zeros((m, n)))


@on_both
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ij,jk", [(2, 3), (3, 4)]),
        ("ii", [(3, 3)]),
        ("iji->ji", [(3, 2, 3)]),
        ("ba", [(2, 3)]),
        ("...ij,...jk->...ki", [(2, 1, 3, 4), (5, 4, 2)]),
        ("bi,ij,bj->b", [(2, 3), (3, 4), (2, 4)]),
        ("ij,k->ik", [(2, 3), (4,)]),
        ("i...,i...", [(3, 2), (3, 1)]),
        (",i", [(), (3,)]),
    ],
)
def test_einsum_is_exact_on_integers(to, equation, shapes):
    rng = np.random.default_rng(0)
    operands = [np.asarray(rng.integers(-(2**19), 2**19, shape)) * 2 + 1 for shape in shapes]
    got = contractions.einsum(equation, [DoubleWord.of(to(x)) for x in operands])
    assert values(got).tolist() == np.einsum(equation, *operands).tolist()


@on_both
def test_solutions_are_refined(to):
    a, b = wide(normal(6, 6) + 6 * np.eye(6), to, 1), wide(normal(6, 2), to, 2)
    assert_accurate(b, values(a) @ values(elimination.solve(a, b)), scale=8)
    assert_accurate(
        wide(np.eye(6) * 0, to), values(a) @ values(elimination.inverse(a)) - np.eye(6), 4
    )


@on_both
def test_hopeless_systems_are_refused(to):
    for a in (np.arange(9.0).reshape(3, 3), np.ones((3, 3))):
        with pytest.raises(NoRule):
            elimination.inverse(DoubleWord.of(to(a)))
