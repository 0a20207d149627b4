"""The double-word rule for each aten operator. A rule's signature lists the options it knows.

Operators without a rule of their own go through torch's decompositions, but only those listed in
`DECOMPOSED`: others compute constants such as 1/n in Python floats, which would silently leave 53
bits.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from tensorlens.backends.torch import networks as torch_layers
from tensorlens.backends.torch import signatures as torch_operators
from tensorlens.core.trees import leaves, map_leaves
from tensorlens.precision import (
    contractions,
    elementwise,
    exponential,
    gaussian,
    layers,
    ordering,
    reductions,
)
from tensorlens.precision.double import DoubleWord, exact, lift, quiet, where
from tensorlens.precision.elementwise import Rule, binary, unary
from tensorlens.precision.errors import NoRule, call_rule, require
from tensorlens.precision.matmul import matmul
from tensorlens.precision.movement import Slots, holds_doubles, move

aten: Any = torch.ops.aten


@quiet
def redo(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Redo an operator whose float tensors are Doubles, or raise `NoRule`. Nothing is mutated.

    In-place and `out=` overloads return their new values, and in-place `_foreach_` ones a list.
    """
    require(func.namespace == "aten", str(func))
    name = func.overloadpacket.__name__
    outs = [argument.name for argument in func._schema.arguments if argument.is_out]
    options = {key: _doubled(value) for key, value in kwargs.items() if key not in outs}
    args = _doubled(list(args))
    in_place = name.endswith("_") and not name.endswith("__")
    name = name.removesuffix("_") if in_place else name
    if name.startswith("_foreach_"):
        return _foreach(func, name.removeprefix("_foreach_"), args, options)
    if not (in_place or outs):
        require(not func._schema.is_mutable, str(func))
        return _redo_pure(func, name, args, options)
    require(hasattr(aten, name), str(func))
    result = _redo_pure(getattr(aten, name), name, args, options)
    target = args[0] if in_place else _doubled(kwargs[outs[0]])
    return DoubleWord.of(result) if isinstance(target, DoubleWord) and len(outs) < 2 else result


def _redo_pure(func: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    name = ALIASES.get(name, name)
    require(name in MOVES or name in RULES or name in DECOMPOSED, f"aten.{name}")
    if name not in EXACT_FOR_INTEGERS and not holds_doubles(args, list(kwargs.values())):
        plain = func(*args, **kwargs)
        if not _has_floats(plain):
            return plain
    if name in MOVES:
        require(holds_doubles(args[0]), f"floats stored among integers by aten.{name}")
        return move(func, MOVES[name], args, kwargs)
    if name in DECOMPOSED:
        return _decompose(func, args, kwargs)
    options = dict(kwargs)
    if name not in CASTS:
        torch_operators.check_dtype(options.pop("dtype", None))
    return call_rule(f"aten.{name}", RULES[name], args, options)


def _foreach(func: Any, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    # The Tensor overloads of these two pack one scalar for each item into a single tensor.
    packed = name.startswith("addc") and func._overloadname == "Tensor"
    require(name in FOREACH and not packed, str(func))
    length = next(len(arg) for arg in args if isinstance(arg, list | tuple))
    columns = [arg if isinstance(arg, list | tuple) else [arg] * length for arg in args]
    return [
        _redo_pure(getattr(aten, name), name, row, kwargs) for row in zip(*columns, strict=True)
    ]


def _has_floats(tree: Any) -> bool:
    return any(torch_operators.is_inexact(leaf) or isinstance(leaf, float) for leaf in leaves(tree))


def _doubled(tree: Any) -> Any:
    def convert(leaf: Any) -> Any:
        if isinstance(leaf, _Box):
            return leaf.value
        return DoubleWord.of(leaf) if torch_operators.is_inexact(leaf) else leaf

    return map_leaves(convert, tree)


class _Box(Tensor):  # type: ignore[misc]
    """A Double that passes for a float64 tensor inside a decomposition."""

    value: DoubleWord
    aliased: bool  # boxes do not share memory, so writing to one that should is refused

    @staticmethod
    def __new__(cls, value: DoubleWord, aliased: bool) -> _Box:
        box: _Box = Tensor._make_wrapper_subclass(
            cls, value.shape, dtype=torch.float64, device=value.hi.device
        )
        box.value, box.aliased = value, aliased
        return box

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise NoRule(f"no double-word rule for {func} outside a decomposition")


def _boxed(tree: Any, aliased: bool) -> Any:
    return map_leaves(lambda x: _Box(x, aliased) if isinstance(x, DoubleWord) else x, tree)


class _Redoing(TorchDispatchMode):  # type: ignore[misc]
    """A mode rather than the box's own hook, so that floats made from integers are caught too."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operands = list(leaves([args, list(kwargs.values())]))
        require(torch.Tag.nondeterministic_seeded not in func.tags, f"the random {func}")
        if not any(map(torch_operators.is_inexact, operands)):
            plain = func(*args, **kwargs)
            if not _has_floats(plain):
                return plain
        result = redo(func, args, kwargs)
        if func._schema.is_mutable:
            box = args[0]
            alone = isinstance(box, _Box) and not box.aliased and "out" not in kwargs
            require(alone and box.shape == result.shape, f"{func} inside a decomposition")
            box.value = result
            return box
        if func.is_view and isinstance(args[0], _Box):
            args[0].aliased = True
        return _boxed(result, func.is_view)


def _decompose(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    overload = getattr(func, "default", func)  # in-place forms come as a packet
    decomposition = decomposition_table.get(overload, overload.decompose)
    boxes = _boxed(args, True)
    options = {key: _boxed(value, True) for key, value in kwargs.items()}
    with _Redoing():
        result = decomposition(*boxes, **options)
    require(result is not NotImplemented, str(func))
    return _doubled(result)


def _cross_entropy(
    x: DoubleWord, target: Any, weight: Any = None, reduction: int = 1, ignore_index: int = -100
) -> Any:
    """Without `label_smoothing`, which torch divides by the number of classes in float64."""
    args = [x, target, weight, reduction, ignore_index]
    return _decompose(aten.cross_entropy_loss.default, args, {})


FACTORIES = {
    **dict.fromkeys(["zeros", "zeros_like", "new_zeros", "zero"]),
    **dict.fromkeys(["ones", "ones_like", "new_ones", "eye"]),
    "scalar_tensor": 0,
    "full": 1,
    "full_like": 1,
    "new_full": 2,
}
CASTS = {"_to_copy", "copy", "fill", *FACTORIES}  # these deal with `dtype` themselves
EXACT_FOR_INTEGERS = {*CASTS, *elementwise.COMPARISONS, "equal_to"}

ALIASES = {
    "abs": "absolute",
    "neg": "negative",
    "sgn": "sign",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "true_divide": "divide",
    "pow": "power",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "eq": "equal_to",
    "ne": "not_equal",
    "clip": "clamp",
    "norm": "linalg_vector_norm",
    "softmax": "_softmax",
    "log_softmax": "_log_softmax",
    "_unsafe_view": "view",
    "reshape": "view",
    "_index_put_impl": "index_put",
    **dict.fromkeys(["mm", "bmm", "mv", "dot", "vdot"], "matmul"),
}

_FIRST_ARGUMENT_MOVES = """
    alias detach clone contiguous lift_fresh lift_fresh_copy t transpose permute movedim numpy_T mT
    expand squeeze unsqueeze flatten unflatten select slice narrow diagonal unfold split chunk
    split_with_sizes unbind cat stack index index_select gather masked_select embedding repeat roll
    flip tril triu diag diag_embed select_backward slice_backward diagonal_backward
    conj_physical reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d
"""
MOVES: dict[str, Slots] = {
    **dict.fromkeys(_FIRST_ARGUMENT_MOVES.split(), (0,)),
    **dict.fromkeys(["select_scatter", "slice_scatter"], (0, 1)),
    **dict.fromkeys(["masked_fill", "masked_scatter", "constant_pad_nd"], (0, 2, "value")),
    **dict.fromkeys(["index_copy", "index_fill"], (0, 3)),
}

_DECOMPOSED = """
    tanh_backward sigmoid_backward silu_backward threshold threshold_backward leaky_relu
    leaky_relu_backward hardtanh_backward softplus softplus_backward _softmax_backward_data
    _log_softmax_backward_data native_layer_norm_backward native_dropout_backward nll_loss_forward
    nll_loss_backward nll_loss nll_loss_nd layer_norm linear outer conv1d conv2d conv3d to type_as
"""
DECOMPOSED = frozenset(_DECOMPOSED.split())

RULES: dict[str, Rule] = {
    **elementwise.RULES,
    **{name: torch_operators.filled(getattr(aten, name), fill) for name, fill in FACTORIES.items()},
    "_to_copy": torch_operators.to_copy,
    "copy": torch_operators.copy,
    "fill": torch_operators.copy,
    "view": torch_operators.view,
    "_local_scalar_dense": lambda x: x.reshape([]),
    "arange": torch_operators.arange,
    "linspace": torch_operators.linspace,
    "equal_to": elementwise.RULES["equal"],
    "equal": lambda a, b: a.shape == b.shape and bool(ordering.equal(a, b).all()),
    "where": lambda condition, a, b: where(condition, a, b),
    "add": lambda a, b, alpha=1: DoubleWord.of(a) + torch_operators.scaled(b, alpha),
    "subtract": lambda a, b, alpha=1: DoubleWord.of(a) - torch_operators.scaled(b, alpha),
    "rsub": lambda a, b, alpha=1: DoubleWord.of(b) - torch_operators.scaled(a, alpha),
    "divide": torch_operators.divide,
    "addcmul": lambda x, a, b, value=1: x + torch_operators.scaled(DoubleWord.of(a) * b, value),
    "addcdiv": lambda x, a, b, value=1: x + torch_operators.scaled(DoubleWord.of(a) / b, value),
    "lerp": torch_operators.lerp,
    "sign": unary(lambda x: exact(torch.sign(x.hi))),  # 0 for NaN, unlike numpy's
    "rsqrt": unary(exponential.rsqrt),
    "sigmoid": unary(exponential.sigmoid),
    "erf": unary(gaussian.erf),
    "erfc": unary(gaussian.erfc),
    "round": lambda x, *, decimals=0: ordering.round_to(x, decimals),
    "frac": lambda x: x - ordering.trunc(x),
    "clamp": lambda x, min=None, max=None: ordering.clip(x, min, max),
    "clamp_min": lambda x, min: ordering.clip(x, min),
    "clamp_max": lambda x, max: ordering.clip(x, None, max),
    "hardtanh": lambda x, min_val=-1, max_val=1: ordering.clip(x, min_val, max_val),
    "relu": lambda x: where(x.hi < 0, 0.0, x),
    "silu": lambda x: x * exponential.sigmoid(x),
    "dropout": torch_operators.dropout,
    "gelu": layers.gelu,
    "gelu_backward": layers.gelu_backward,
    "sum": torch_operators.reduce(reductions.total),
    "prod": torch_operators.reduce(reductions.product),
    "mean": torch_operators.reduce(reductions.mean),
    "amax": torch_operators.reduce(reductions.largest),
    "amin": torch_operators.reduce(reductions.smallest),
    "logsumexp": torch_operators.reduce(reductions.logsumexp),
    "var": torch_operators.spread(root=False, with_mean=False),
    "std": torch_operators.spread(root=True, with_mean=False),
    "var_mean": torch_operators.spread(root=False, with_mean=True),
    "std_mean": torch_operators.spread(root=True, with_mean=True),
    "linalg_vector_norm": torch_operators.vector_norm,
    "max": torch_operators.largest,
    "min": torch_operators.smallest,
    "argmax": torch_operators.arg_extreme,
    "argmin": lambda x, dim=None, keepdim=False: torch_operators.arg_extreme(-x, dim, keepdim),
    "sort": torch_operators.sort,
    "topk": torch_operators.topk,
    "cumsum": lambda x, dim: reductions.cumulative_sum(DoubleWord.of(x), dim),
    "cumprod": lambda x, dim: reductions.cumulative_product(DoubleWord.of(x), dim),
    "diff": lambda x, n=1, dim=-1, prepend=None, append=None: reductions.difference(
        x, n, dim, prepend, append
    ),
    "trace": lambda x: reductions.total(x.map(torch.diagonal)),
    "_softmax": torch_operators.softmax(reductions.softmax),
    "_log_softmax": torch_operators.softmax(reductions.log_softmax),
    "_safe_softmax": torch_operators.softmax(layers.safe_softmax),
    "matmul": binary(matmul),
    **dict.fromkeys(["addmm", "addmv", "baddbmm"], torch_operators.plus_product(matmul)),
    "einsum": lambda equation, tensors, *, path=None: contractions.einsum(equation, lift(*tensors)),
    "tensordot": contractions.tensordot,
    "linalg_solve": torch_operators.solve,
    "_linalg_solve_ex": torch_operators.solve_ex,
    "linalg_inv": unary(contractions.inverse),
    "linalg_inv_ex": torch_operators.inverse_ex,
    "index_put": torch_operators.index_put,
    "index_add": torch_operators.index_add,
    "scatter": torch_operators.scatter,
    "scatter_add": torch_operators.scatter_add,
    "embedding_dense_backward": torch_operators.embedding_backward,
    "native_layer_norm": layers.layer_norm,
    "mse_loss": torch_layers.mse_loss,
    "mse_loss_backward": torch_layers.mse_loss_backward,
    "cross_entropy_loss": _cross_entropy,
    "scaled_dot_product_attention": torch_layers.attention,
    "_scaled_dot_product_flash_attention_for_cpu": torch_layers.flash_attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": torch_layers.flash_attention_backward,
    "convolution": torch_layers.convolution,
    "convolution_backward": torch_layers.convolution_backward,
}

_FOREACH = "add sub mul div neg abs sqrt reciprocal pow lerp addcmul addcdiv maximum copy zero"
FOREACH = frozenset(_FOREACH.split())
