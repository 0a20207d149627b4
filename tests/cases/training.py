"""Gradients and updates: those that vanish, and those that are sound."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

from tests.cases import models
from tests.cases.common import (
    fine,
    fine_as_in_float64,
    normal,
)
from tests.cases.kinds import FINE, Function


def _loss_and_gradient(weight, x):
    hidden = x * weight
    scaled = hidden * 1e-4
    loss = scaled.float().mean() * 1e-3 + 1
    loss.backward()
    return loss.item()


def the_loss_is_right_and_every_gradient_is_zero() -> Function:
    weight = torch.ones(8, dtype=torch.float16, requires_grad=True)
    x = torch.linspace(1, 2, 8).half()
    return Function(_loss_and_gradient, (weight, x), "unstable", None, ("scaled",), "underflow")


def _training(dtype, rate, scale=1.0, clears=False):
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 1)).to(dtype)
    optimizer = torch.optim.SGD(net.parameters(), rate)

    def step(x, y):
        loss = F.mse_loss(net(x).float(), y) * scale
        loss.backward()
        optimizer.step()
        if clears:
            optimizer.zero_grad()
        return loss.item()

    return step, (normal(64, 16).to(dtype), normal(64, 1, seed=1))


def float16_gradients_that_underflow_and_are_cleared() -> Function:
    step, args = _training(torch.float16, 1e3, 1e-6, clears=True)
    return Function(step, args, "unstable", None, ("mse_loss",), "underflow")


def _descend(weight, gradient):
    start = weight.clone()
    weight -= 1e-3 * gradient
    return weight - start


def an_update_too_small_for_bfloat16() -> Function:
    weight, gradient = torch.linspace(1, 2, 8).bfloat16(), torch.ones(8, dtype=torch.bfloat16)
    lines, causes = ("weight -= 1e-3", "weight - start"), "absorption cancellation"
    return Function(_descend, (weight, gradient), "unstable", None, lines, causes)


def updates_that_vanish_into_bfloat16_weights() -> Function:
    return Function(
        *_training(torch.bfloat16, 1e-4), "unstable", None, ("optimizer.step()",), "absorption"
    )


def a_functional_update_that_vanishes() -> Function:
    def step(weight, x):
        (gradient,) = torch.autograd.grad((x * weight).sum(), weight)
        return weight.detach() - 1e-4 * gradient

    args = (torch.linspace(1, 2, 50).bfloat16().requires_grad_(), normal(50).bfloat16())
    return Function(step, args, "unstable", None, ("1e-4 * gradient",), "absorption")


def _gradient(weight, x):
    weight = weight.clone().requires_grad_()
    torch.tanh(x @ weight).square().mean().backward()
    return weight.grad


def backward_pass() -> Function:
    return fine_as_in_float64(_gradient, normal(16, 4) / 4, normal(32, 16, seed=1))


def an_lstm_has_the_gradients_of_a_float64_one() -> Function:
    torch.manual_seed(0)
    net, x = models.recurrent()

    def gradients(net, x):
        x = x.clone().requires_grad_()
        found = torch.autograd.grad(net(x).square().sum(), [x, *net.parameters()])
        return torch.cat([each.flatten() for each in found])

    return Function(gradients, (net, x), FINE, gradients(copy.deepcopy(net).double(), x.double()))


def gradients_through_the_flat_tail_of_gelu() -> Function:
    def gradient(x):
        x = x.clone().requires_grad_()
        F.gelu(x).sum().backward()
        return x.grad

    return fine(gradient, torch.cat([normal(500) * 0.3 - 5.5, torch.tensor([-14.0, 1, 2])]))


def a_float64_training_step() -> Function:
    return models.model_case(models.perceptron, "float64", "adam")


def an_optimizer_that_works_on_lists() -> Function:
    torch.manual_seed(0)
    net, x = models.perceptron()
    optimizer = torch.optim.Adam(net.parameters(), foreach=True)

    def step(x):
        for _ in range(2):
            optimizer.zero_grad()
            net(x).square().mean().backward()
            nn.utils.clip_grad_norm_(net.parameters(), 0.1, foreach=True)
            optimizer.step()

    return fine(step, x)


def gradient_descent_that_converges() -> Function:
    def fit(x, y):
        weight = torch.zeros(3, requires_grad=True)
        optimizer = torch.optim.SGD([weight], 0.2)
        for _ in range(80):
            optimizer.zero_grad()
            (x @ weight - y).square().mean().backward()
            optimizer.step()
        return weight, (x @ weight - y).square().mean()

    return fine(fit, normal(50, 3), normal(50, 3) @ torch.tensor([1.0, 2, 3]))


def float16_autocast_with_a_scaled_loss() -> Function:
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

    return fine(train, normal(16, 8))
