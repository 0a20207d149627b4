"""Audits through factorizations, transforms and complex numbers, in both libraries and dtypes."""

import math
import re

import numpy as np
import pytest
import torch

import tensorlens as tl
from tensorlens.precision.conditioning import of_hermitian
from tests.precision.complex_oracle import drawn, exact
from tests.precision.oracle import mp

pytestmark = pytest.mark.filterwarnings("ignore")
everywhere = pytest.mark.parametrize("xp", [np, torch], ids=["numpy", "torch"])
in_both = pytest.mark.parametrize("dtype", ["float32", "float64"])


def given(xp, dtype, *arrays):
    return [xp.asarray(x.astype(dtype)) for x in arrays]


def _residual(factors, a):
    u, values, v = factors
    return u * values @ v - a


SOUND = {
    "solve": lambda xp, a: xp.linalg.solve(a.T @ a, a[0]),
    "determinants": lambda xp, a: (xp.linalg.det(a[:4]), xp.linalg.slogdet(a[:4])),
    "cholesky": lambda xp, a: xp.linalg.cholesky(a.T @ a),
    "qr": lambda xp, a: (xp.linalg.qr(a / 3, "complete"), xp.linalg.qr(a / 3, "r")),
    "svd": lambda xp, a: (xp.linalg.svd(a / 3), xp.linalg.svd(a.T / 3), xp.linalg.svdvals(a)),
    "svd of low rank": lambda xp, a: xp.linalg.svd(a @ a.T),
    "svd with equal values": lambda xp, a: xp.linalg.svd(xp.linalg.qr(a)[0]),
    "eigh with a null space": lambda xp, a: xp.linalg.eigh(a @ a.T),
    "eig": lambda xp, a: xp.linalg.eig(a[:4] / 3),
    "repeated eigenvalues": lambda xp, a: xp.linalg.eigvalsh(a @ xp.linalg.pinv(a)),
    "complex factors": lambda xp, a: xp.linalg.svd(a + 1j * a * a),
    "a residual": lambda xp, a: _residual(xp.linalg.svd(a / 3, False), a / 3),
    "least squares": lambda xp, a: xp.linalg.lstsq(a, a[:, :2] ** 2)[0],
    "dependent columns": lambda xp, a: xp.linalg.pinv(xp.hstack([a, a]) / 4),
    "transforms": lambda xp, a: (xp.fft.irfft2(xp.fft.rfft2(a) * 1j), xp.fft.ifft(a, 7)),
    "a round trip": lambda xp, a: xp.fft.ifft(xp.fft.fft(a)) - a,
    "statistics": lambda xp, a: (xp.cov(a.T), xp.corrcoef(a.T), xp.quantile(a, 0.25)),
}


@everywhere
@in_both
@pytest.mark.parametrize("name", SOUND)
def test_sound_code_is_ok_with_every_step_checked(name, xp, dtype):
    audit = tl.audit(SOUND[name], xp, *given(xp, dtype, drawn(6, 4)))
    assert audit.ok and not audit.unchecked, audit.summary
    assert audit.reference_bits >= (100 if dtype == "float64" else 53)


def _torch_solves(a, b):
    square, linalg = a.T @ a, torch.linalg
    lower, (factors, pivots) = linalg.cholesky(square), linalg.lu_factor(a[:4])
    return (
        linalg.lu(a),
        linalg.householder_product(*torch.geqrf(a)),
        torch.ormqr(*torch.geqrf(a), a * a, transpose=True),
        linalg.lu_solve(factors, pivots, b, adjoint=True),
        linalg.solve_triangular(lower, b, upper=False, left=False),
        torch.triangular_solve(b, lower, upper=False, transpose=True),
        torch.cholesky_solve(b, lower),
        torch.cholesky_inverse(torch.cholesky(square, upper=True), upper=True),
        linalg.matrix_exp(b),
    )


def test_torchs_own_solves():
    audit = tl.audit(_torch_solves, *given(torch, float, drawn(6, 4), drawn(4, 4)))
    assert audit.ok and not audit.unchecked, audit.summary


def test_a_training_step_through_pooling_and_norms():
    torch.manual_seed(0)
    nn = torch.nn
    layers = nn.ConvTranspose2d(2, 4, 3, 2), nn.BatchNorm2d(4), nn.ELU(), nn.MaxPool2d(2)
    model = nn.Sequential(*layers, nn.GroupNorm(2, 4), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(3))
    step = lambda x: model(x).square().sum().backward()  # noqa: E731
    model.double()
    audit = tl.audit(step, torch.tensor(drawn(2, 2, 4, 4)))
    assert audit.ok and not audit.unchecked, audit.summary
    assert "model.1.running_var" in audit.outputs


@everywhere
@pytest.mark.parametrize("n", [10, 13])
def test_an_ill_conditioned_solve_gets_its_answer_and_its_condition_number(n, xp):
    a, b = 1 / (1 + np.add.outer(np.arange(n), np.arange(n))), drawn(n)
    audit = tl.audit(lambda a, b: xp.linalg.solve(a, b), *given(xp, float, a, b))
    assert (audit.verdict, audit.culprit.cause) == ("unstable", "conditioning")
    truth = mp.lu_solve(mp.matrix(a.tolist()), b.tolist())
    np.testing.assert_allclose(audit.reference, list(map(float, truth)), rtol=1e-10)
    assert _shown_condition(audit) == _condition(mp.matrix(a.tolist()))


def _shown_condition(audit):
    [shown] = re.findall(r"condition number is ([\d.e+]+)", audit.summary)
    return pytest.approx(float(shown), rel=0.01)


def _condition(matrix):
    sizes = mp.svd(matrix, compute_uv=False)
    return float(max(sizes) / min(sizes))


@pytest.mark.parametrize("weights", [None, 2.0 ** np.arange(12)])
def test_the_condition_number_of_a_fit_is_that_of_its_exact_weighted_powers(weights):
    t = np.linspace(1990, 2020, 12)
    audit = tl.audit(lambda t, y, w: np.polyfit(t, y, deg=8, w=w), t, drawn(12), weights)
    powers = exact(t)[:, None] ** np.arange(9) * (1 if weights is None else weights[:, None])
    scaled = powers / [mp.norm(column.tolist()) for column in powers.T]
    assert _shown_condition(audit) == _condition(mp.matrix(scaled.tolist()))


def test_the_condition_number_goes_by_the_triangle_that_is_read():
    a = 1 / (1 + np.add.outer(np.arange(12), np.arange(12)))
    truth = pytest.approx(_condition(mp.matrix(a.tolist())))
    assert of_hermitian(0, np.tril(a)) == of_hermitian(0, np.tril(a), "L") == truth
    assert of_hermitian(0, np.triu(a), upper=True) == of_hermitian(0, np.triu(a), "U") == truth


def test_wilkinsons_polynomial_is_ill_conditioned():
    p = np.poly(np.arange(1.0, 16))  # exact
    audit = tl.audit(lambda p: np.roots(p), p)
    np.testing.assert_allclose(np.sort(audit.reference), np.arange(1, 16), rtol=1e-15)
    assert _shown_condition(audit) == max(
        np.polyval(abs(p), k) / (k * math.factorial(k - 1) * math.factorial(15 - k))
        for k in range(1, 16)
    )


def test_a_triple_root_is_found_exactly():
    audit = tl.audit(lambda p: np.roots(p), np.array([1.0, -3, 3, -1]))
    assert (audit.verdict, audit.culprit.cause) == ("unstable", "conditioning")
    assert audit.reference.tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("xp", "dtype", "origin"), [(np, float, 3e9), (torch, float, 3e9), (torch, "float32", 3e4)]
)
def test_a_fit_that_the_cutoff_has_flattened_is_unstable(xp, dtype, origin):
    t, y = origin + np.arange(8.0), np.arange(8.0) ** 2
    fit = lambda a, y: xp.linalg.lstsq(a, y)[0]  # noqa: E731
    audit = tl.audit(fit, *given(xp, dtype, np.c_[t, np.ones(8)], y))
    assert (audit.verdict, audit.culprit.cause) == ("unstable", "conditioning")
    np.testing.assert_allclose(audit.reference, [7, -7 - 7 * origin], rtol=1e-14)


@everywhere
@in_both
def test_the_zeros_of_a_given_spectrum_are_no_alarm(xp, dtype):
    tone, low_rank = np.sin(2 * np.pi * np.arange(64) / 16), drawn(9, 2) @ drawn(2, 9)
    for spectrum, x in ((lambda x: abs(xp.fft.rfft(x)), tone), (xp.linalg.svdvals, low_rank)):
        audit = tl.audit(lambda x, f=spectrum: f(x), *given(xp, dtype, x))
        assert audit.ok, audit.summary


def test_small_values_that_the_data_do_fix_are_missed_when_lost():
    spike = np.where(np.arange(64) == 5, 1e17, drawn(64))
    assert tl.audit(lambda x: np.fft.irfft(np.fft.rfft(x)), spike).verdict == "unstable"
    graded = drawn(20, 5) * [1, 1, 1e9, 1, 1]
    assert tl.audit(lambda a: np.linalg.eigvalsh(a), graded.T @ graded).verdict == "unstable"


@everywhere
def test_cancellation_among_complex_numbers(xp):
    audit = tl.audit(lambda t: (xp.exp(1j * t) - 1).real, xp.asarray(np.array([1e-7])))
    assert audit.verdict == "unstable"
    assert audit.reference.item() == pytest.approx(float(mp.cos(1e-7) - 1), rel=1e-14, abs=0)


def test_floats_beside_a_first_result_of_integers_are_not_taken_for_exact():
    audit = tl.audit(lambda x: np.histogram(x, 3)[1] * 3 - 1, np.array([0.0, 1.0]))
    assert abs(audit.reference[1]) < 1e-30


@pytest.mark.parametrize(
    ("function", "shape", "reason"),
    [
        (lambda a: np.linalg.cholesky(a + np.eye(len(a))), (513, 513), "512 by 512"),
        (lambda a: np.linalg.eigvals(a), (65, 65), "64 rows"),
        (lambda a: np.fft.rfft(a), (2**18 + 2,), "262,144 elements"),
        (lambda a: np.linalg.eig(a)[1], (3, 3), "not unique"),
    ],
)
def test_what_is_beyond_a_rule_is_unchecked_with_the_reason(function, shape, reason):
    audit = tl.audit(function, np.ones(shape))
    assert audit.verdict == "undecided" and reason in audit.unchecked[0].reason
    assert ("smaller input" in audit.summary) == (reason != "not unique")


def test_a_kernel_that_conjugates_lazily_gives_the_same_result_when_watched():
    a = torch.tensor(drawn(4, 3, kind=complex))
    audit = tl.audit(torch.linalg.pinv, a)
    assert audit.ok and torch.equal(audit.value, torch.linalg.pinv(a))


def test_the_modulus_has_no_gradient_along_the_angle():
    def gradient(size, angle):
        return torch.autograd.grad(torch.polar(size, angle).abs().sum(), angle)[0]

    size, angle = given(torch, float, *abs(drawn(2, 5)))
    assert tl.audit(gradient, size, angle.requires_grad_()).reference.abs().max() < 1e-30
