"""float64 stand-ins for torch kernels that have no float64 form, or that draw random numbers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tensorlens.arrays.backend import Rerun
from tensorlens.core.faults import attempt

_ALL_GATES = 4


def run(rerun: Rerun, args: Sequence[object], kwargs: dict[str, object]) -> Any:
    substitute = _SUBSTITUTES.get(rerun.call.operator.name)
    if substitute is None:
        return attempt(rerun.call.func, *args, **kwargs)
    return substitute(rerun, *args, **kwargs)


def _dropout(rerun: Rerun, x: Tensor, p: float, train: bool | None) -> Any:
    mask = rerun.result[1].to(x.device)
    scale = 1.0 if train is False else 0.0 if p == 1 else 1 / (1 - p)
    return x * mask * scale, mask


def _lstm_steps(
    x: Tensor, weights: Sequence[Tensor], h: Tensor, c: Tensor, reverse: bool, has_biases: bool
) -> Any:
    """Yield for each step: the time, the states before, the gates, and the cell after."""
    w_ih, w_hh, b_ih, b_hh = weights
    inputs = x @ w_ih.t() + (b_ih + b_hh if has_biases else 0)
    for time in reversed(range(len(x))) if reverse else range(len(x)):
        i, f, g, o = (inputs[time] + h @ w_hh.t()).chunk(_ALL_GATES, -1)
        gates = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
        cell = gates[1] * c + gates[0] * gates[2]
        yield time, h, c, gates, cell
        h, c = gates[3] * cell.tanh(), cell


def _lstm(rerun: Rerun, x: Tensor, *rest: Tensor) -> Any:
    weights, (h, c, reverse), has_biases = rest[:4], rest[4:7], rest[11]
    output = x.new_empty(*x.shape[:2], h.shape[-1])
    for time, _, _, gates, c in _lstm_steps(x, weights, rest[4], rest[5], reverse, has_biases):
        output[time] = h = gates[3] * c.tanh()
    return output, h, c, None


def _lstm_backward(rerun: Rerun, x: Tensor, *rest: Tensor) -> Any:
    """Backpropagation through time. Autograd is switched off inside the dispatcher."""
    weights, (h0, c0), (d_output, d_h, d_c) = rest[:4], rest[4:6], rest[9:12]
    reverse, has_biases = rest[12], rest[16]
    d_h, d_c = (torch.zeros_like(h0) if each is None else each for each in (d_h, d_c))
    d_x, d_w_ih, d_w_hh = (torch.zeros_like(each) for each in (x, *weights[:2]))
    d_bias = x.new_zeros(len(weights[0]))
    steps = list(_lstm_steps(x, weights, h0, c0, reverse, has_biases))
    for time, h, c, (i, f, g, o), cell in reversed(steps):
        d_h = d_h if d_output is None else d_h + d_output[time]
        squashed = cell.tanh()
        d_c = d_c + d_h * o * (1 - squashed**2)
        d_gates = torch.cat(
            [
                d_c * g * i * (1 - i),
                d_c * c * f * (1 - f),
                d_c * i * (1 - g**2),
                d_h * squashed * o * (1 - o),
            ],
            -1,
        )
        d_x[time] = d_gates @ weights[0]
        d_w_ih += d_gates.t() @ x[time]
        d_w_hh += d_gates.t() @ h
        d_bias += d_gates.sum(0)
        d_h, d_c = d_gates @ weights[1], d_c * f
    return d_x, d_w_ih, d_w_hh, d_bias, d_bias.clone(), d_h, d_c


_SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "native_dropout": _dropout,
    "mkldnn_rnn_layer": _lstm,
    "mkldnn_rnn_layer_backward": _lstm_backward,
}
