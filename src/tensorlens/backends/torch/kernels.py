"""Stand-ins for the kernels that cannot run on a twin.

Some draw, some have no float64 form, some exist only on a device without float64, and some read an
argument as float32 whatever its dtype. A stand-in takes its operator's arguments by name.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from tensorlens.arrays.backend import Rerun
from tensorlens.backends.torch import attention, private, recurrent
from tensorlens.core.faults import Unsupported, attempt
from tensorlens.core.trees import map_leaves
from tensorlens.operations.entry import Rule

aten = torch.ops.aten

# What a forward kernel saves for its backward one. All of it follows from the other arguments, and
# may hold padding of infinities, so it is no operand of the step.
_SAVED = frozenset(
    """out output logsumexp philox_seed philox_offset cum_seq_q cum_seq_k weight_buf reserve
    dropout_state reserveSpace z_state cell_state_fwd layersOutputs""".split()
)
# What the shapes say too, or what only says which results are wanted.
_REDUNDANT = frozenset(
    """max_q max_k compute_log_sumexp return_debug_mask enable_gqa dropout_mask weight_stride0
    hidden_size proj_size""".split()
)
_FUSED_OPTIMIZERS = ("_fused_adam_", "_fused_adamw_", "_fused_sgd_", "_fused_adagrad_")
_READ_AS_FLOAT32 = ("state_steps", "grad_scale", "found_inf")
_NUDGE = 2.0**-40  # far less than separates two float32 values


def _named(func: object, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, Any]:
    arguments = private.arguments_of(func)
    named = {each.name: each.default_value for each in arguments}
    return named | dict(zip(named, args, strict=False)) | dict(kwargs)


def _by_name(stand_in: Rule, func: object, /, *args: object, **kwargs: object) -> Any:
    named = _named(func, args, kwargs)
    return stand_in(**{name: named[name] for name in named.keys() - _SAVED - _REDUNDANT})


def _linear_backward(
    self: Tensor, grad_output: Tensor, weight: Tensor, output_mask: list[bool]
) -> Any:
    """The kernel gives the weight's gradient along with the bias's, wanted or not."""
    matrix = weight.reshape(-1, weight.shape[-1])
    rows, d_rows = self.reshape(-1, self.shape[-1]), grad_output.reshape(-1, len(matrix))
    return (
        (d_rows @ matrix).reshape(self.shape) if output_mask[0] else None,
        (d_rows.t() @ rows).reshape(weight.shape) if any(output_mask[1:]) else None,
        d_rows.sum(0) if output_mask[2] else None,
    )


def _batch_norm(exponential_average_factor: float, epsilon: float, **named: Any) -> Any:
    output, *saved = aten.native_batch_norm(
        momentum=exponential_average_factor, eps=epsilon, **named
    )
    return output, *(saved if named["training"] else (None, None)), None


def _batch_norm_backward(
    grad_output: Tensor, save_var: Tensor, epsilon: float, **named: Any
) -> Any:
    """cuDNN's `save_var` is the reciprocal of the deviation."""
    fixed = {"train": True, "eps": epsilon, "output_mask": [True] * 3}
    return aten.native_batch_norm_backward(grad_output, save_invstd=save_var, **named, **fixed)


def _in_operands_dtype(packet: Rule, out_dtype: object, **named: Any) -> Any:
    return packet(named.pop("self"), **named)


# These need nothing of the real call, so they serve in double words too.
_PLAIN: dict[str, Rule] = {
    "linear_backward": _linear_backward,
    "cudnn_batch_norm": _batch_norm,
    "cudnn_batch_norm_backward": _batch_norm_backward,
    "_cudnn_rnn": recurrent.cudnn,
    "_cudnn_rnn_backward": recurrent.cudnn_backward,
    "_lstm_mps": recurrent.mps,
    "lstm_mps_backward": recurrent.mps_backward,
    "_scaled_dot_product_flash_attention_backward": partial(attention.backward, ends_meet=True),
    "_scaled_dot_product_cudnn_attention_backward": attention.backward,
    "_scaled_dot_product_efficient_attention_backward": attention.efficient_backward,
    **{
        f"{name}.dtype": partial(_in_operands_dtype, getattr(aten, name))
        for name in ("mm", "bmm", "addmm", "baddbmm")
    },
}


def _attention(stand_in: Rule, rerun: Rerun, /, *args: object, **kwargs: object) -> Any:
    return _by_name(partial(stand_in, rerun.result), rerun.call.func, *args, **kwargs)


def _dropout(rerun: Rerun, x: Tensor, p: float, train: bool | None) -> Any:
    mask = rerun.result[1].to(x.device)
    scale = 1.0 if train is False else 0.0 if p == 1 else 1 / (1 - p)
    return x * mask * scale, mask


def _softmax(rerun: Rerun, x: Tensor, dim: int, half_to_float: bool) -> Any:
    return attempt(rerun.call.func, x, dim, False)


def _max_pool_backward(rerun: Rerun, grad: Tensor, x: Tensor, *geometry: Any) -> Tensor:
    """It finds the maxima again. Of equal ones any is right, so the real choice is followed."""
    is_chosen = (rerun.result != 0).to(x.device)
    nudged = torch.where(is_chosen, x + x.abs() * _NUDGE + sys.float_info.min, x)
    _, indices = aten.max_pool2d_with_indices(nudged, *geometry)

    def spread(values: Tensor) -> Tensor:
        empty = x.new_zeros(x.shape).flatten(-2)
        return empty.scatter_add(-1, indices.flatten(-2), values.flatten(-2)).reshape(x.shape)

    if (is_chosen & (spread(torch.ones_like(grad)) == 0)).any():
        raise Unsupported("it is not known which of several equal maxima it chose")
    return spread(grad)


def _flatten_weights(rerun: Rerun, weights: list[Tensor], *_: object) -> Tensor:
    """The real weights have become views of the result, and so tell where each belongs."""
    flat = weights[0].new_zeros(rerun.result.shape)
    for twin, real in zip(weights, rerun.call.args[0], strict=True):
        flat.as_strided(real.shape, real.stride(), real.storage_offset()).copy_(twin)
    return flat


def _fused_optimizer(rerun: Rerun, /, *args: object, **kwargs: object) -> None:
    """Counts, flags and the loss scale came as float32, and go back to it unchanged."""
    func = rerun.call.func
    named = _named(func, args, kwargs)
    for name in named.keys() & _READ_AS_FLOAT32:
        named[name] = map_leaves(lambda x: x if x is None else x.float(), named[name])
    if isinstance(named["lr"], Tensor):
        named["lr"] = named["lr"].item()
    attempt(func.overloadpacket.default, named.pop("self"), **named)


# These take the `Rerun` first.
_WITH_REAL_CALL: dict[str, Rule] = {
    "native_dropout": _dropout,
    "_softmax": _softmax,
    "_log_softmax": _softmax,
    "max_pool2d_backward": _max_pool_backward,
    "mkldnn_rnn_layer": lambda _, *args: recurrent.onednn(*args),
    "mkldnn_rnn_layer_backward": lambda _, *args: recurrent.onednn_backward(*args),
    "_cudnn_rnn_flatten_weight": _flatten_weights,
    "_scaled_dot_product_flash_attention": partial(
        _attention, partial(attention.forward, ends_meet=True)
    ),
    "_scaled_dot_product_efficient_attention": partial(_attention, attention.forward),
    "_scaled_dot_product_cudnn_attention": partial(_attention, attention.forward),
    "_scaled_dot_product_attention_math_for_mps": partial(_attention, attention.on_mps),
    **{name + end: _fused_optimizer for name in _FUSED_OPTIMIZERS for end in ("", ".tensor_lr")},
}


def _key(func: object) -> str:
    return str(func.name()).removeprefix("aten::") if isinstance(func, private.OpOverload) else ""


@cache
def spelled_out(func: object) -> Callable[..., Any] | None:
    """Return the operator as written in terms of others, if we have that."""
    found = _PLAIN.get(_key(func))
    return found and partial(_by_name, found, func)


@cache
def stand_in_for(func: object) -> Callable[..., Any] | None:
    """Return what takes a `Rerun` and float64 arguments in the operator's place."""
    if plain := spelled_out(func):
        return lambda _, /, *args, **kwargs: plain(*args, **kwargs)
    return _WITH_REAL_CALL.get(_key(func))


def saved_positions(func: object) -> tuple[int, ...]:
    """Return where an operator has the arguments that its stand-in does without."""
    arguments = private.arguments_of(func) if spelled_out(func) else ()
    return tuple(at for at, each in enumerate(arguments) if each.name in _SAVED)
