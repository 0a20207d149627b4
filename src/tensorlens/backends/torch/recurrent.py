"""Recurrent kernels and their gradients in plain operators. Autograd is off in the dispatcher."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tensorlens.core.faults import Unsupported

State = list[Tensor]  # the hidden state, and an LSTM's cell
# From the gradient of the new state: those of the two projections, and of the old state.
CellPullback = Callable[[State], tuple[Tensor, Tensor, State]]
Cell = Callable[[Tensor, Tensor, State], tuple[State, CellPullback]]


class Pass(NamedTuple):
    output: Tensor
    state: State
    # From the gradients of those two: those of the input, of the first state and of the weights.
    pullback: Callable[[Tensor, State], tuple[Tensor, State, list[Tensor]]]


def _plain_cell(is_relu: bool, a: Tensor, b: Tensor, state: State) -> tuple[State, CellPullback]:
    h = (a + b).relu() if is_relu else (a + b).tanh()

    def pullback(d: State) -> tuple[Tensor, Tensor, State]:
        d_sum = d[0] * (h > 0 if is_relu else 1 - h * h)
        return d_sum, d_sum, [torch.zeros_like(h)]

    return [h], pullback


def _lstm_cell(a: Tensor, b: Tensor, state: State) -> tuple[State, CellPullback]:
    i, f, g, o = (a + b).chunk(4, -1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    c = f * state[1] + i * g
    squashed = c.tanh()

    def pullback(d: State) -> tuple[Tensor, Tensor, State]:
        d_c = d[1] + d[0] * o * (1 - squashed * squashed)
        d_i, d_f = d_c * g * i * (1 - i), d_c * state[1] * f * (1 - f)
        d_g, d_o = d_c * i * (1 - g * g), d[0] * squashed * o * (1 - o)
        d_gates = torch.cat([d_i, d_f, d_g, d_o], -1)
        return d_gates, d_gates, [torch.zeros_like(state[0]), d_c * f]

    return [o * squashed, c], pullback


def _gru_cell(a: Tensor, b: Tensor, state: State) -> tuple[State, CellPullback]:
    (a_r, a_z, a_n), (b_r, b_z, b_n) = a.chunk(3, -1), b.chunk(3, -1)
    r, z = (a_r + b_r).sigmoid(), (a_z + b_z).sigmoid()
    n = (a_n + r * b_n).tanh()

    def pullback(d: State) -> tuple[Tensor, Tensor, State]:
        d_n = d[0] * (1 - z) * (1 - n * n)
        d_r, d_z = d_n * b_n * r * (1 - r), d[0] * (state[0] - n) * z * (1 - z)
        return torch.cat([d_r, d_z, d_n], -1), torch.cat([d_r, d_z, d_n * r], -1), [d[0] * z]

    return [(1 - z) * n + z * state[0]], pullback


# In the order of cuDNN's modes.
_CELLS: list[Cell] = [
    partial(_plain_cell, True),
    partial(_plain_cell, False),
    _lstm_cell,
    _gru_cell,
]


def _with_first_rows(new: State, old: State) -> State:
    """In a packed batch, the other rows belong to sequences that are too short for this step."""
    pairs = zip(new, old, strict=True)
    return [x if len(x) == len(y) else torch.cat([x, y[len(x) :]]) for x, y in pairs]


def _direction(
    cell: Cell, x: Tensor, sizes: list[int], weights: Sequence[Tensor], state: State, reverse: bool
) -> Pass:
    """`x` has a row for each time and sequence, and `sizes` says how many each time has."""
    (w_ih, w_hh), biases = weights[:2], weights[2:4] if len(weights) > 3 else ()
    projection = weights[-1] if len(weights) % 2 else None
    inputs = (x @ w_ih.t() + biases[0] if biases else x @ w_ih.t()).split(sizes)
    times = range(len(sizes))[:: -1 if reverse else 1]
    before, unprojected, outputs = {}, {}, {}
    pullbacks: dict[int, CellPullback] = {}
    for time in times:
        active = [each[: sizes[time]] for each in state]
        before[time], hidden = active[0], active[0] @ w_hh.t()
        new, pullbacks[time] = cell(inputs[time], hidden + biases[1] if biases else hidden, active)
        unprojected[time] = new[0]
        outputs[time] = new[0] if projection is None else new[0] @ projection.t()
        state = _with_first_rows([outputs[time], *new[1:]], state)

    def joined(by_time: dict[int, Tensor]) -> Tensor:
        return torch.cat([by_time[time] for time in range(len(sizes))])

    def pullback(d_output: Tensor, d_state: State) -> tuple[Tensor, State, list[Tensor]]:
        d_outputs, d_h, d_a, d_b = d_output.split(sizes), {}, {}, {}
        for time in reversed(times):
            first, *rest = (each[: sizes[time]] for each in d_state)
            d_h[time] = first + d_outputs[time]
            first = d_h[time] if projection is None else d_h[time] @ projection
            d_a[time], d_b[time], (direct, *rest) = pullbacks[time]([first, *rest])
            d_state = _with_first_rows([direct + d_b[time] @ w_hh, *rest], d_state)
        d_inputs, d_hidden = joined(d_a), joined(d_b)
        d_weights = [d_inputs.t() @ x, d_hidden.t() @ joined(before)]
        d_weights += [d_inputs.sum(0), d_hidden.sum(0)] if biases else []
        d_weights += [] if projection is None else [joined(d_h).t() @ joined(unprojected)]
        return d_inputs @ w_ih, d_state, d_weights

    return Pass(joined(outputs), state, pullback)


def _stack(
    cell: Cell,
    x: Tensor,
    weights: Sequence[Tensor],
    state: State,
    *,
    num_layers: int,
    bidirectional: bool,
    batch_first: bool,
    dropout: float,
    train: bool,
    batch_sizes: Sequence[int] = (),
) -> Pass:
    if dropout and train and num_layers > 1:
        raise Unsupported("its dropout mask stays inside the kernel")
    ways, is_packed = 1 + bidirectional, bool(batch_sizes)
    each = len(weights) // (num_layers * ways)
    batch = state[0].shape[1]

    def flat(y: Tensor) -> Tensor:
        return y if is_packed else (y.transpose(0, 1) if batch_first else y).flatten(0, 1)

    def shaped(y: Tensor) -> Tensor:
        if is_packed:
            return y
        y = y.reshape(-1, batch, y.shape[-1])
        return y.transpose(0, 1) if batch_first else y

    def stacked(states: list[State]) -> State:
        return [torch.stack(parts) for parts in zip(*states, strict=True)]

    x = flat(x)
    sizes = list(batch_sizes) or [batch] * (len(x) // batch)
    passes: list[Pass] = []
    for at in range(num_layers * ways):
        own, first = weights[at * each : (at + 1) * each], [part[at] for part in state]
        passes.append(_direction(cell, x, sizes, own, first, at % ways == 1))
        if at % ways == ways - 1:
            x = torch.cat([done.output for done in passes[-ways:]], -1)

    def pullback(d_y: Tensor, d_state: State) -> tuple[Tensor, State, list[Tensor]]:
        d_y = flat(d_y)
        found: list[tuple[Tensor, State, list[Tensor]]] = []
        for start in reversed(range(0, len(passes), ways)):
            parts = enumerate(d_y.chunk(ways, -1), start)
            found[:0] = [passes[at].pullback(d, [s[at] for s in d_state]) for at, d in parts]
            d_y = found[0][0] + found[1][0] if bidirectional else found[0][0]
        return shaped(d_y), stacked([x[1] for x in found]), [w for x in found for w in x[2]]

    return Pass(shaped(x), stacked([done.state for done in passes]), pullback)


def _gradients(done: Pass, *given: Tensor | None) -> tuple[Tensor, State, list[Tensor]]:
    """A result that the loss does not depend on has None for its gradient."""
    pairs = zip(given, (done.output, *done.state), strict=False)
    d_output, *d_state = (torch.zeros_like(x) if d is None else d for d, x in pairs)
    return done.pullback(d_output, d_state)


def _cudnn(
    input: Tensor, weight: list[Tensor], hx: Tensor, cx: Tensor | None, mode: int, **options: Any
) -> Pass:
    state = [hx, cx] if _CELLS[mode] is _lstm_cell else [hx]
    return _stack(_CELLS[mode], input, weight, state, **options)


def cudnn(**named: Any) -> Any:
    output, (h, *c), _ = _cudnn(**named)
    return output, h, c[0] if c else None, None, None


def cudnn_backward(
    grad_output: Tensor, grad_hy: Tensor, grad_cy: Tensor, output_mask: list[bool], **named: Any
) -> Any:
    d_x, (d_h, *d_c), d_weights = _gradients(_cudnn(**named), grad_output, grad_hy, grad_cy)
    return d_x, d_h, d_c[0] if d_c else None, d_weights if output_mask[3] else []


def _mps(input: Tensor, hx: State, params: list[Tensor], has_biases: bool, **options: Any) -> Pass:
    return _stack(_lstm_cell, input, params, hx, **options)


def mps(**named: Any) -> Any:
    output, state, _ = _mps(**named)
    return output, *state, None, None, None


def mps_backward(grad_y: Tensor, grad_hy: Tensor, grad_cy: Tensor, **named: Any) -> Any:
    return _gradients(_mps(**named), grad_y, grad_hy, grad_cy)


def _onednn(x: Tensor, rest: Sequence[Tensor], reverse: bool, has_biases: bool) -> Pass:
    """One layer and direction of an LSTM. `rest` starts with four weights and two states."""
    biases = rest[2:4] if has_biases else [x.new_zeros(len(rest[0]))] * 2
    weights, sizes = [*rest[:2], *biases], [x.shape[1]] * len(x)
    return _direction(_lstm_cell, x.flatten(0, 1), sizes, weights, list(rest[4:6]), reverse)


def onednn(x: Tensor, *rest: Any) -> Any:
    output, state, _ = _onednn(x, rest, rest[6], rest[11])
    return output.reshape(*x.shape[:2], -1), *state, None


def onednn_backward(x: Tensor, *rest: Any) -> Any:
    d_output = None if rest[9] is None else rest[9].flatten(0, 1)
    done = _onednn(x, rest, rest[12], rest[16])
    d_x, d_state, d_weights = _gradients(done, d_output, *rest[10:12])
    return d_x.reshape(x.shape), *d_weights, *d_state
