"""A result that the twin gets wrong too is never cleared, though no replay can reach it."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tensorlens as tl
from tensorlens.analysis.audit.settling import Settled, Settler

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True)
def without_replay(monkeypatch):
    monkeypatch.setattr(Settler, "settle", lambda *_: Settled())


def _muller(a, b):
    for _ in range(80):
        a, b = b, 111 - 1130 / b + 3000 / (a * b)
    return b


def _likelihood(p):
    total = p
    for _ in range(399):
        total = total * p
    return np.log(total)


def _roots_and_squares(x):
    for _ in range(70):
        x = np.sqrt(x)
    for _ in range(70):
        x = x * x
    return x


def _gradient(loss):
    def run(x):
        loss(x.requires_grad_()).backward()
        return x.grad[0]

    return run


def _stored_and_read_back(x):
    table = np.zeros((2, 3), "float32")
    table[1] = 1 + x
    table[0] = 5
    return np.log(table.T[2, 1]) / x[2]


f32, c64, tensor = np.float32, np.complex64, torch.tensor
TERMS = [1e20, 3, -1e20, 2]
# Each function, its arguments, and its true value, from algebra.
WRONG = {
    "a saturated sigmoid": (lambda x: -(1 - x.sigmoid()).log().mean(), [tensor([45.0])], 45),
    "inside a loss": (
        lambda x: F.binary_cross_entropy(x.sigmoid(), torch.zeros(1)),
        [tensor([50.0])],
        50,
    ),
    "a dropped term": (lambda x: (np.log(1 + x) / x).mean(), [np.full(9, 1e-18, f32)], 1),
    "roundings that cancel": (lambda x: ((1 + x) / 3 - f32(1) / 3)[0], [f32([3e-20, 0])], 1e-20),
    "a third scale": (lambda a, b: (1 + a + b) - 1 - a, [np.array(1e-20), np.array(1e-60)], 1e-60),
    "behind a clamp": (lambda x: np.maximum((x + 2.0**70) - 2.0**70, 1), [f32(3)], 3),
    "through a buffer": (_stored_and_read_back, [np.full(3, 1e-19, f32)], 1),
    "inside a sum": (np.nansum, [f32(TERMS)], 5),
    "inside a float64 sum": (np.sum, [np.array([1e60, 1e30, 3, -1e60, -1e30])], 3),
    "inside a product": (lambda x: np.convolve(x, f32([1] * 4), "valid")[0], [f32(TERMS)], 5),
    "a solver that works in float64": (
        np.linalg.det,
        [f32([[7, 3, 1], [11, 5, 13], [18, 8, 14]])],
        0,
    ),
    "the end of a running sum": (lambda x: np.cumsum(x)[2], [f32([1e20, 1, -1e20])], 1),
    "a sum, then a difference": (lambda x: x @ x - 1, [f32([1, 1e-10])], 1e-20),
    "a logarithm of a sum": (lambda x: np.log(np.exp(x).sum()) - x[0], [f32([50, 0])], math.e**-50),
    "an activation": (lambda x: F.elu(x) + 1, [tensor(-50.0)], math.e**-50),
    "a sort": (lambda x: np.diff(np.sort(x + 1e20))[0], [f32([3, 1])], 2),
    "too small a step": (lambda h: (math.exp(1 + h) - math.exp(1)) / h, [1e-40], math.e),
    "a saturated gradient": (_gradient(lambda x: x.tanh().sum()), [tensor([25.0])], 4 / math.e**50),
    "a masked gradient": (_gradient(torch.linalg.norm), [tensor([3e-25, 4e-25])], 0.6),
    "an underflow": (lambda x: F.softplus(x).log(), [tensor(-750.0)], -750),
    "an underflow in a loop": (_likelihood, [0.1], 400 * math.log(0.1)),
    "a slow drift": (_roots_and_squares, [f32(2)], 2),
    "the same wrong way": (_muller, [2.0, -4.0], 6),
    "a branch": (lambda x: x * (2 if np.exp(-x) > 0 else 3), [900.0], 1800),
    "an index": (lambda x: x[(x + 2.0**70).argmax()], [f32([1, 2, 3])], 3),
    "a complex sum": (lambda a, b: abs((a + b) - a), [tensor(1e20j), tensor(2j)], 2),
    "an imaginary part": (lambda a, b: ((a + b) - a).imag, [c64(1e20j), c64(1e20 + 1j)], 1),
    "a complex literal": (lambda x: (x + 2j - x).imag, [tensor(1e20j)], 2),
    "an FFT and back": (lambda x: np.fft.irfft(np.fft.rfft(x))[2], [f32([1e20, 1, 2, 3])], 2),
    "a dropped infinity": (lambda x: x[x.exp().isfinite()].mean(), [tensor([1.0, 901])], 451),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_loss_that_the_twin_shares_is_not_cleared(name):
    function, args, truth = WRONG[name]
    audit = tl.audit(function, *args)
    assert not math.isclose(float(audit.value), truth, rel_tol=0.1)
    assert audit.verdict in ("undecided", "unstable"), audit.summary


X = torch.linspace(-60, 60, 241)
SOUND = {
    "saturated activations": lambda x: (x.sigmoid() * x.tanh()).sum(),
    "a stable softplus": lambda x: x.relu() + (-x.abs()).exp().log1p(),
    "a mask at the dtype's limit": lambda x: (x + (x < 0) * torch.finfo().min).softmax(0),
    "a tiny epsilon": lambda x: x / (x.abs() + 1e-30),
    "a threshold": lambda x: (x.sigmoid() > 0.4).sum() * x,
    "a check of the range": lambda x: x * ((x.sigmoid() <= 1) & ((-99 * x * x).exp() >= 0)).all(),
    "the same work twice": lambda x: (x.sin().cumsum(0) - x.sin().cumsum(0)).abs().max(),
    "whole numbers": lambda x: (2 * x) @ (2 * x) - (2 * x).square().sum(),
    "a complex step": lambda x: ((x + 1e-20j) ** 2 + x).imag / 1e-20,
    "a phase": lambda x: torch.exp(1j * x / 60),
    "an FFT and back": lambda x: torch.fft.ifft(torch.fft.fft(x)).real,
    "exact powers": lambda x: torch.tensor([1.0, 2, 8, 1024]).log2().floor() * x[0],
}


@pytest.mark.parametrize("name", SOUND)
def test_a_harmless_loss_is_left_in_peace(name):
    audit = tl.audit(SOUND[name], X)
    assert audit.ok, audit.summary


def test_every_device_doubts_a_saturated_twin(library):
    def loss(x):
        xp = torch if torch.is_tensor(x) else np
        return xp.log(1 - xp.tanh(x)).mean()

    assert not tl.audit(loss, library.array([1, 25], "float32")).ok
    assert tl.audit(lambda x: (x + 1e-30).mean(), library.array([1, 25], "float32")).ok


@pytest.mark.parametrize("seed", range(3))
def test_a_gradient_that_ought_to_be_zero_stays_in_peace(seed):
    """Softmax does not see a bias on the keys. With one target, the loss also counts a 1."""
    generator = torch.Generator().manual_seed(seed)
    x, query = (torch.randn(*shape, generator=generator) for shape in [(16, 512), (1, 512)])

    def gradient(bias):
        logits = (query @ (x + bias).T / 23).softmax(1) @ x
        return torch.autograd.grad(F.cross_entropy(logits, torch.tensor([3])), bias)[0]

    audit = tl.audit(gradient, torch.zeros(512, requires_grad=True))
    assert audit.verdict == "rounding", audit.summary
