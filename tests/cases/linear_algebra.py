"""Products, solutions and factorizations, whose results may be noise or have either sign."""

from fractions import Fraction

import numpy as np
import torch
import torch.nn.functional as F

from tests.cases.common import fine, fine_as_in_float64, normal
from tests.cases.kinds import FINE, Function, Pair, Runs


def an_ill_conditioned_system() -> Function:
    hilbert = 1 / (torch.arange(8.0)[:, None] + torch.arange(8.0) + 1)
    solve = lambda a: torch.linalg.solve(a, torch.ones(8))  # noqa: E731
    return Function(solve, (hilbert,), "unstable", None, ("linalg.solve",), "conditioning")


def _residual(matrix, target):
    solution = np.linalg.solve(matrix, target)
    return matrix @ solution - target


def residual_that_ought_to_be_zero() -> Function:
    matrix = (normal(20, 20) + 10 * torch.eye(20)).numpy()
    return Function(_residual, (matrix, normal(20, seed=1).numpy()), FINE)


def float64_matmul() -> Function:
    a, b = normal(2, 40, 40).double() / 3
    exact = np.vectorize(Fraction, otypes=[object])
    return Function(torch.matmul, (a, b), "rounding", exact(a) @ exact(b))


def long_matmul_with_some_entries_near_zero() -> Function:
    return fine_as_in_float64(torch.matmul, normal(64, 20_000), normal(20_000, 64, seed=1))


def _gram_of_q(matrix):
    q, _ = torch.linalg.qr(matrix)
    return q.T @ q


def mostly_zeros_by_orthogonality() -> Function:
    return Function(_gram_of_q, (normal(30, 30),), FINE, np.eye(30))


def one_zero_picked_out_of_a_sound_array() -> Function:
    def overlaps(matrix):
        q, _ = torch.linalg.qr(matrix)
        gram = q.T @ q
        return gram[0, 1], gram[2, 3:].clone(), gram[4, 5].item()

    return fine(overlaps, normal(8, 8))


def singular_vectors_may_change_sign() -> Function:
    return Function(lambda m: np.linalg.svd(m)[0], (normal(12, 12).numpy(),), FINE)


def eigenvectors_may_change_sign() -> Function:
    matrix = normal(10, 10)
    return fine(lambda m: (torch.linalg.eigh(m + m.T), np.linalg.qr(m.numpy())), matrix)


def complex_eigenvalues() -> Function:
    return fine(lambda m: torch.linalg.eig(m), normal(6, 6))


def a_fourier_round_trip() -> Function:
    x = normal(64)
    return Function(lambda x: torch.fft.ifft(torch.fft.fft(x)).float(), (x,), FINE, x)


def batch_size_changes_the_result() -> Runs:
    """pytorch/pytorch#136338"""
    weight = normal(256, 1024, seed=1)
    args = (normal(64, 1024),)
    return Runs(lambda x: F.linear(x, weight)[:1], lambda x: F.linear(x[:1], weight), args, FINE)


# "matmul does not equal a batch of mm"


def _gram(x):
    return x @ x.t()


def _gram_batched(x):
    return (x.expand(2, -1, -1) @ x.t().expand(2, -1, -1))[0]


def _wide(columns, scale=1.0):
    return torch.randn(81, columns, generator=torch.Generator().manual_seed(0)) * scale


def mm_against_batched_matmul() -> Runs:
    """Recent versions of torch may give the same bits here."""
    return Runs(_gram, _gram_batched, (_wide(10**5),), FINE)


def _gram_numpy(x):
    return x.numpy() @ x.numpy().T


def mm_against_numpy_with_huge_differences() -> Runs:
    return Runs(_gram, _gram_numpy, (_wide(10**4, 1e4),), FINE)


def mm_against_numpy_from_the_results_alone() -> Pair:
    x = _wide(10**4, 1e4)
    return Pair(_gram(x), _gram_numpy(x), FINE)
