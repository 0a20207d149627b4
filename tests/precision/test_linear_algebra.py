"""Factorizations and solves hold to about 100 bits, by their defining equations in mpmath."""

import numpy as np
import pytest

from tensorlens.precision import DoubleWord, elimination, evaluation, fourier, orthogonal
from tensorlens.precision.errors import Declined
from tests.precision.complex_oracle import assert_close, conj, drawn, values, with_low_word
from tests.precision.oracle import mp

both_kinds = pytest.mark.parametrize("kind", [float, complex])
EPS = 2.0**-52


def matrix(x):
    return mp.matrix(values(x).tolist())


def array(m):
    return np.array(m.tolist())


def hilbert(n):
    return 1 / (1 + np.add.outer(np.arange(n), np.arange(n)))


def with_spectrum(spectrum, kind):
    q = np.linalg.qr(drawn(len(spectrum), len(spectrum), kind=kind))[0]
    return q * spectrum @ q.conj().T


def assert_orthonormal(q):
    assert_close(conj(values(q).T) @ values(q), np.eye(q.shape[1]))


SPECTRA = [[3, 1, -2, 0.5], [1, 1, 1, 2], [1, 1 + 1e-9, 1 + 1e-15, 0, 0], np.logspace(0, -20, 6)]


@both_kinds
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_eigh_tells_close_values_apart(spectrum, kind):
    a = elimination.hermitian(with_low_word(with_spectrum(spectrum, kind)), False)
    found, vectors = orthogonal.eigh(a)
    assert_close(found, array(mp.eigh(matrix(a), eigvals_only=True))[:, 0])
    assert_orthonormal(vectors)
    assert_close(values(vectors) * values(found) @ conj(values(vectors).T), values(a))


@both_kinds
@pytest.mark.parametrize("shape", [(5, 3), (2, 4), *SPECTRA, [1, -1, 1], [0, 0]], ids=str)
def test_svd(shape, kind):
    given = drawn(*shape, kind=kind) if type(shape) is tuple else with_spectrum(shape, kind)
    u, found, v = orthogonal.svd(a := with_low_word(given), full=True)
    n = min(a.shape)
    assert_close(found, array(mp.svd(matrix(a), compute_uv=False))[:n, 0])
    assert_orthonormal(u)
    assert_orthonormal(v)
    assert_close(values(u)[:, :n] * values(found) @ values(v)[:n], values(a))


@both_kinds
@pytest.mark.parametrize("shape", [(5, 3), (3, 3), (2, 4)])
def test_qr_has_lapacks_signs(shape, kind):
    q, r = orthogonal.qr(a := with_low_word(drawn(*shape, kind=kind)), complete=True)
    assert_orthonormal(q)
    assert_close(values(q) @ values(r), values(a))
    np.testing.assert_allclose(r.hi, np.linalg.qr(a.hi, "complete")[1], atol=1e-13)


@both_kinds
def test_cholesky_and_determinants(kind):
    a = elimination.hermitian(with_low_word(with_spectrum([3, 1, 2, 0.5], kind)), False)
    assert_close(elimination.cholesky(a), array(mp.cholesky(matrix(a))))
    det = mp.det(matrix(b := with_low_word(drawn(5, 5, kind=kind))))
    assert_close(elimination.det(b), det)
    for got, want in zip(elimination.slogdet(b), (det / abs(det), mp.log(abs(det))), strict=True):
        assert_close(got, want)


@both_kinds
def test_eig_and_the_exponential(kind):
    found, vectors = evaluation.eig(a := with_low_word(drawn(4, 4, kind=kind)))
    assert_close(values(a) @ values(vectors), values(vectors) * values(found))
    assert_close((abs(values(vectors)) ** 2).sum(0), np.ones(4))
    assert_close(evaluation.matrix_exp(a), array(mp.expm(matrix(a))))


@pytest.mark.parametrize("n", [11, 14])
def test_an_ill_conditioned_solve_loses_only_the_digits_of_its_condition_number(n):
    a, b = DoubleWord.of(hilbert(n)), DoubleWord.of(drawn(n))
    bits = 100 - int(mp.log(mp.cond(matrix(a)), 2))
    assert_close(elimination.solve(a, b), array(mp.lu_solve(matrix(a), matrix(b)))[:, 0], bits)


def test_a_singular_system_is_declined():
    a = DoubleWord.of(np.arange(1.0, 10).reshape(3, 3))
    for b in ([1.0, 0, 0], [6.0, 15, 24]):
        with pytest.raises(Declined, match="singular"):
            elimination.solve(a, DoubleWord.of(np.array(b)))


@both_kinds
@pytest.mark.parametrize("shape", [(6, 3), (2, 4)])
def test_the_pseudoinverse(shape, kind):
    a = matrix(given := with_low_word(drawn(*shape, kind=kind)))
    want = (a.H * a) ** -1 * a.H if shape[0] > shape[1] else a.H * (a * a.H) ** -1
    assert_close(orthogonal.pseudoinverse(given, EPS, EPS)[0], array(want))


@pytest.mark.parametrize(
    ("third", "cutoff", "rank"),
    [
        (lambda x, y: 0.1 * x + 0.3 * y, 9 * EPS, 2),
        (lambda x, y: 0 * x, 9 * EPS, 2),
        (lambda x, y: x * y * 1e-20, 9 * EPS, 3),
        (lambda x, y: x * y * 1e-6, 1e-3, 2),
    ],
    ids=["dependent", "zero", "merely small", "cut on purpose"],
)
def test_the_rank_that_is_meant(third, cutoff, rank):
    x, y = drawn(2, 9)
    assert orthogonal.pseudoinverse(DoubleWord.of(np.c_[x, y, third(x, y)]), cutoff, EPS)[1] == rank


def test_a_stack_is_its_matrices_one_by_one():
    stack = with_low_word(np.array([with_spectrum(x, float) for x in SPECTRA[:2]]))
    for rule in (lambda a: orthogonal.eigh(a)[0], lambda a: orthogonal.svd(a)[1], elimination.det):
        assert_close(rule(stack), [values(rule(stack[at]))[()] for at in range(2)])


@pytest.mark.parametrize("n", [1, 8, 7])
def test_fourier_transforms(n):
    waves = np.array([[mp.expjpi(mp.mpf(-2 * j * k) / n) for j in range(n)] for k in range(n)])
    z, x = with_low_word(drawn(n, 2, kind=complex)), with_low_word(drawn(n))
    assert_close(fourier.transform(z, [0], False, 1), waves @ values(z) / mp.sqrt(n))
    assert_close(fourier.transform(z, [0], True, 2), conj(waves) @ values(z) / n)
    half = fourier.transform(x, [0], False, 0, half=True)
    assert_close(half, (waves @ values(x))[: n // 2 + 1])
    assert_close(fourier.transform(half, [0], True, 2, n, half=True), values(x))
