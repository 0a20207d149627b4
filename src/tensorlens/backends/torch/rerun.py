"""Running an operator on twins. Kernels that draw, or have no float64 form, are spelled out."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensorlens.arrays.backend import Rerun
from tensorlens.backends.torch import private, references
from tensorlens.backends.torch.spaces import packed
from tensorlens.backends.torch.storage import dtype_of
from tensorlens.core.faults import attempt
from tensorlens.core.trees import map_leaves
from tensorlens.operations.entry import Rule, Trait
from tensorlens.precision import DoubleWord

_CPU = torch.device("cpu")
_ALL_GATES = 4
_ONE_ELEMENT = torch.from_numpy(np.zeros(1))


def redo(rerun: Rerun) -> Any:
    call = rerun.call
    args, kwargs = map_leaves(partial(_as_argument, rerun.on_host), (rerun.args, rerun.kwargs))
    args = [_repacked(*pair) for pair in zip(args, call.args, strict=True)]
    if rerun.gives_floats and not rerun.takes_floats:
        args, kwargs = _without_default_dtype(call.func, args, kwargs, rerun.in_double_words)
    # TF32 and the like apply to float32 only, and autocast leaves float64 alone.
    with private.without_gradients():
        if rerun.in_double_words:
            if call.operator.has(Trait.CUTS_RANK):  # by default, at the real dtype's precision
                kwargs["eps"] = torch.finfo(call.args[0].dtype).eps
            written = [at for at, x in enumerate(call.args) if any(x is y for y in call.mutates)]
            result = _warning_at_once(partial(references.redo, call.func, args, kwargs, written))
        elif substitute := _SUBSTITUTES.get(call.operator.name):
            result = substitute(rerun, *args, **kwargs)
        else:
            result = _warning_at_once(partial(attempt, call.func, *args, **kwargs))
    if getattr(result, "is_nested", False):
        result = packed(result)
    return map_leaves(_as_host_array, result) if rerun.on_host else result


def _warning_at_once(run: Callable[[], object]) -> Any:
    """Run inside a call of torch's, while the twin's warnings are still being ignored.

    A kernel's warnings wait for the innermost such call to return, which would be the user's.
    """
    results: list[object] = []
    _ONE_ELEMENT.apply_(lambda x: results.append(run()) or x)  # type: ignore[func-returns-value]
    return results[0]


def _as_argument(on_host: bool, value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return torch.from_numpy(value if value.flags.writeable else value.copy())
    if isinstance(value, DoubleWord):
        return value.map(lambda x: _as_argument(on_host, np.asarray(x) if np.isscalar(x) else x))
    if isinstance(value, torch.dtype) and dtype_of(value).kind:
        return getattr(torch, dtype_of(value).wide)
    return _CPU if on_host and isinstance(value, torch.device) else value


def _repacked(twin: object, real: object) -> object:
    is_nested = isinstance(real, torch.Tensor) and real.is_nested
    return private.nested_like(twin, real) if is_nested and isinstance(twin, torch.Tensor) else twin


def _without_default_dtype(
    func: object, args: Sequence[object], kwargs: dict[str, object], double: bool
) -> tuple[Sequence[object], dict[str, object]]:
    """With no float among its operands, an operation would fall back on the default dtype."""
    arguments = private.arguments_of(func)
    if any(each.name == "dtype" and each.kwarg_only for each in arguments):
        return args, kwargs | {"dtype": kwargs.get("dtype") or torch.float64}
    conditions = {"condition", "mask"}
    widened = [
        value.double()
        if isinstance(value, torch.Tensor) and argument.name not in conditions and not double
        else value
        for value, argument in zip(args, arguments, strict=False)
    ]
    return widened or args, kwargs


def _as_host_array(value: Any) -> Any:
    if isinstance(value, DoubleWord):
        return value.map(_as_host_array)
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        if value.is_conj() or value.is_neg():
            value = value.resolve_conj().resolve_neg()
        return value.numpy()
    return value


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
        d_i, d_f = d_c * g * i * (1 - i), d_c * c * f * (1 - f)
        d_g, d_o = d_c * i * (1 - g**2), d_h * squashed * o * (1 - o)
        d_gates = torch.cat([d_i, d_f, d_g, d_o], -1)
        d_x[time] = d_gates @ weights[0]
        d_w_ih += d_gates.t() @ x[time]
        d_w_hh += d_gates.t() @ h
        d_bias += d_gates.sum(0)
        d_h, d_c = d_gates @ weights[1], d_c * f
    return d_x, d_w_ih, d_w_hh, d_bias, d_bias.clone(), d_h, d_c


_SUBSTITUTES: dict[str, Rule] = {
    "native_dropout": _dropout,
    "mkldnn_rnn_layer": _lstm,
    "mkldnn_rnn_layer_backward": _lstm_backward,
}
