"""More good code, on which an audit must raise no alarm."""

import copy
import math

import numpy as np
import scipy.special
import torch
import torch.nn.functional as F
from torch import nn

from tests.cases import families
from tests.cases.families import normal
from tests.cases.kinds import FINE, Function


def _fine(fn, *args):
    return Function(fn, args, FINE)


def a_model_under_inference_mode():
    torch.manual_seed(0)
    net, x = families.transformer()
    truth = copy.deepcopy(net).double().eval()(x.double())
    return Function(torch.inference_mode()(net.eval().forward), (x,), FINE, truth)


def dropout_under_inference_mode():
    def noisy(x):
        torch.manual_seed(0)
        with torch.inference_mode():
            return F.dropout(x * 1.1, 0.3).sum().item()

    return _fine(noisy, normal(100).abs())


def an_lstm_has_the_gradients_of_a_float64_one():
    torch.manual_seed(0)
    net, x = families.recurrent()

    def gradients(net, x):
        x = x.clone().requires_grad_()
        found = torch.autograd.grad(net(x).square().sum(), [x, *net.parameters()])
        return torch.cat([each.flatten() for each in found])

    return Function(gradients, (net, x), FINE, gradients(copy.deepcopy(net).double(), x.double()))


def a_float64_training_step():
    return families.model_case(families.perceptron, "float64", "adam")


def an_optimizer_that_works_on_lists():
    torch.manual_seed(0)
    net, x = families.perceptron()
    optimizer = torch.optim.Adam(net.parameters(), foreach=True)

    def step(x):
        for _ in range(2):
            optimizer.zero_grad()
            net(x).square().mean().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 0.1, foreach=True)
            optimizer.step()

    return _fine(step, x)


def float64_data_into_a_float32_model():
    torch.manual_seed(0)
    net, x = families.perceptron()
    return _fine(lambda x: net(torch.from_numpy(x).float()), x.double().numpy() / 3)


def a_fourier_round_trip():
    x = normal(64)
    return Function(lambda x: torch.fft.ifft(torch.fft.fft(x)).float(), (x,), FINE, x)


def an_overflow_that_is_masked():
    def softplus(x):
        return np.where(x > 20, x, np.log1p(np.exp(x)))

    return _fine(softplus, np.array([-3.0, 0.5, 100.0], "float32"))


def a_scipy_ufunc():
    x = normal(50).numpy()
    return Function(
        lambda x: scipy.special.erf(x) * 2, (x,), FINE, scipy.special.erf(x.astype(float)) * 2
    )


def a_constant_from_the_math_module():
    return _fine(lambda x: x * math.atan(0.3) / math.sqrt(2 * math.pi), normal(10))


def newton_until_it_settles():
    def root(a):
        x, change = a, np.float32(1)
        while change > 1e-12:
            better = (x + a / x) / 2
            x, change = better, abs(better - x)
        return x

    return Function(root, (np.float32(2),), FINE, math.sqrt(2))


def gradient_descent_that_converges():
    def fit(x, y):
        weight = torch.zeros(3, requires_grad=True)
        optimizer = torch.optim.SGD([weight], 0.2)
        for _ in range(80):
            optimizer.zero_grad()
            (x @ weight - y).square().mean().backward()
            optimizer.step()
        return weight, (x @ weight - y).square().mean()

    return _fine(fit, normal(50, 3), normal(50, 3) @ torch.tensor([1.0, 2, 3]))


def float16_autocast_with_a_scaled_loss():
    torch.manual_seed(0)
    net, scaler = nn.Linear(8, 4), torch.amp.GradScaler("cpu", 2.0**16)
    optimizer = torch.optim.SGD(net.parameters(), 1e4)

    def train(x):
        for _ in range(3):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = F.mse_loss(net(x), x[:, :4]) * 1e-5
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        return loss

    return _fine(train, normal(16, 8))


def an_encoder_on_a_padded_batch():
    torch.manual_seed(0)
    net = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2).eval()
    padding = torch.tensor([[False, False, True], [False, False, False]])

    @torch.no_grad()
    def encode(net, x):
        return net(x, src_key_padding_mask=padding)

    x = normal(2, 3, 8)
    return Function(encode, (net, x), FINE, encode(copy.deepcopy(net).double(), x.double()))


def weights_quantised_to_int8():
    def quantised(weight):
        scale = weight.abs().max() / 127
        return (weight / scale).round().clamp(-127, 127).to(torch.int8) * scale

    return _fine(quantised, normal(64, 64).bfloat16())


def compensated_summation():
    def kahan(values):
        total = lost = np.float32(0)
        for value in values:
            term = value - lost
            grown = total + term
            lost = (grown - total) - term
            total = grown
        return total

    values = np.full(2000, 0.1, "float32")
    return Function(kahan, (values,), FINE, values.astype(float).sum())


def eigenvectors_may_change_sign():
    matrix = normal(10, 10)
    return _fine(lambda m: (torch.linalg.eigh(m + m.T), np.linalg.qr(m.numpy())), matrix)


def one_zero_picked_out_of_a_sound_array():
    def overlaps(matrix):
        q, _ = torch.linalg.qr(matrix)
        gram = q.T @ q
        return gram[0, 1], gram[2, 3:].clone(), gram[4, 5].item()

    return _fine(overlaps, normal(8, 8))


def a_window_function_is_a_constant():
    return _fine(lambda x: x * np.hanning(len(x)).astype("float32"), normal(32).numpy())


def gradients_through_the_flat_tail_of_gelu():
    def gradient(x):
        x = x.clone().requires_grad_()
        F.gelu(x).sum().backward()
        return x.grad

    return _fine(gradient, torch.cat([normal(500) * 0.3 - 5.5, torch.tensor([-14.0, 1, 2])]))


def complex_eigenvalues():
    return _fine(lambda m: torch.linalg.eig(m), normal(6, 6))


def a_hash_that_wraps_on_purpose():
    x = np.arange(200, dtype="uint8")
    return Function(lambda x: ((x * 31) & 0xFF) ^ ~x, (x,), "identical")


def an_image_made_from_floats():
    x = normal(8, 8).sigmoid().numpy()
    return Function(lambda x: (x * 255).astype(np.uint8), (x,), "identical")


def integers_divided():
    ids = torch.arange(1, 50)
    return Function(
        lambda ids: ids / 7 + ids * 0.1, (ids,), FINE, ids.double() / 7 + ids.double() * 0.1
    )


def a_nan_that_is_meant():
    return _fine(lambda x: np.nanmean(np.log(x)), np.array([-1.0, 2.0, 3.0], "float32"))


def many_numpy_idioms():
    def work(x):
        y = np.pad(x * 1.1, 1, constant_values=0.3)[::-1]
        y[y < 0] *= 0.7
        y[[0, 1], [1, 2]] = 0.1, y.max()
        np.add.at(y, [1, 1], 0.2)
        np.add(y, 0.4, out=y, where=y > 1)
        y[1:] += y[:-1]
        y[0, 0], y[1, 1] = y[1, 1], y[0, 0]
        y.sort(axis=0)
        np.clip(y[0], -0.3, 0.6, y[3])
        y[4, 1:] = np.diff(y[2]) * y.item(5)
        np.fill_diagonal(y, 1.3)
        rows = [np.einsum("i,i", row, row) for row in y]
        return np.concatenate([np.convolve(y[0], y[1], "same"), np.cumsum(rows), y.ravel("F")])

    x = normal(5, 5).numpy()
    return Function(work, (x,), FINE, work(x.astype(float)))


def many_torch_idioms():
    def work(x):
        y = F.pad(x * 1.1, (1, 1), value=0.3).flip(0)
        y[y < 0] *= 0.7
        y[0, 0], y[1] = 0.1, y[2].clone()
        y.index_add_(0, torch.tensor([1, 1]), y[:2] * 0.2).clamp_(max=1.9)
        y.data.t_().mul_(1.3)
        z = torch.fft.rfft(y).conj()
        z.imag.mul_(0.9)
        first, *_ = torch.cat([z.real, z.imag]).unbind()
        return torch.einsum("i,j->ij", first, y.topk(2).values.flatten()).cumsum(0)

    x = normal(5, 5)
    return Function(work, (x,), FINE, work(x.double()))
