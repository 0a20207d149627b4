"""The double-word rule for each aten operator. A rule's signature lists the options it knows.

Operators without a rule of their own go through torch's decompositions, but only those listed in
`DECOMPOSED`: others compute constants such as 1/n in Python floats, which would silently leave 53
bits.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode

from tensorlens.precision import (
    contractions,
    elementwise,
    exponential,
    gaussian,
    layers,
    ordering,
    reductions,
)
from tensorlens.precision.double import Double, exact, lift, quiet, where
from tensorlens.precision.elementwise import Rule, binary, unary
from tensorlens.precision.errors import NoRule, call_rule, require
from tensorlens.precision.matmul import matmul
from tensorlens.precision.movement import Slots, holds_doubles, leaves, map_leaves, move
from tensorlens.precision.reductions import Axes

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
    return Double.of(result) if isinstance(target, Double) and len(outs) < 2 else result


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
        _check_dtype(options.pop("dtype", None))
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


def _is_inexact(x: Any) -> bool:
    return isinstance(x, Tensor) and (x.is_floating_point() or x.is_complex())


def _has_floats(tree: Any) -> bool:
    return any(_is_inexact(leaf) or isinstance(leaf, float) for leaf in leaves(tree))


def _doubled(tree: Any) -> Any:
    def convert(leaf: Any) -> Any:
        if isinstance(leaf, _Box):
            return leaf.value
        return Double.of(leaf) if _is_inexact(leaf) else leaf

    return map_leaves(convert, tree)


def _check_dtype(dtype: Any) -> None:
    require(dtype in (None, torch.float64), f"dtype={dtype}")


class _Box(Tensor):  # type: ignore[misc]
    """A Double that passes for a float64 tensor inside a decomposition."""

    value: Double
    aliased: bool  # boxes do not share memory, so writing to one that should is refused

    @staticmethod
    def __new__(cls, value: Double, aliased: bool) -> _Box:
        box: _Box = Tensor._make_wrapper_subclass(
            cls, value.shape, dtype=torch.float64, device=value.hi.device
        )
        box.value, box.aliased = value, aliased
        return box

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        raise NoRule(f"no double-word rule for {func} outside a decomposition")


def _boxed(tree: Any, aliased: bool) -> Any:
    return map_leaves(lambda x: _Box(x, aliased) if isinstance(x, Double) else x, tree)


class _Redoing(TorchDispatchMode):  # type: ignore[misc]
    """A mode rather than the box's own hook, so that floats made from integers are caught too."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        operands = list(leaves([args, list(kwargs.values())]))
        require(torch.Tag.nondeterministic_seeded not in func.tags, f"the random {func}")
        if not any(map(_is_inexact, operands)):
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


def _cast(x: Any, dtype: Any, device: Any = None) -> Any:
    if dtype not in (None, torch.float64):
        require(not (dtype.is_floating_point or dtype.is_complex), f"dtype={dtype}")
    if not isinstance(x, Double) and dtype is not torch.float64:
        return x.to(device=device, dtype=dtype, copy=True)
    value = Double.of(x).map(lambda word: word.to(device=device, copy=True))
    if dtype is torch.bool:
        return value.hi != 0
    if dtype in (None, torch.float64):
        return value
    return ordering.to_integer(value, lambda word: word.to(dtype))


def _to_copy(
    x: Any,
    *,
    dtype: Any = None,
    device: Any = None,
    layout: Any = None,
    pin_memory: Any = None,
    non_blocking: Any = None,
    memory_format: Any = None,
) -> Any:
    require(layout in (None, torch.strided), f"layout={layout}")
    return _cast(x, dtype, device)


def _copy(target: Any, source: Any, non_blocking: bool = False) -> Any:
    like = target.hi if isinstance(target, Double) else target
    if not isinstance(source, Double | Tensor):
        source = Double.of(source, Double(like, like))
    value = _cast(source, like.dtype, like.device)
    return value.broadcast_to(like.shape)


def _view(x: Double, size: Any) -> Double:
    """A reshape, as the words need not have the strides of the real tensor."""
    require(not isinstance(size, torch.dtype), "viewing floats as another dtype")
    return x.reshape(size)


def _filled(func: Any, fill: int | None) -> Rule:
    """A factory. `fill` is the position of its fill value, if it takes one."""

    def rule(*args: Any, **kwargs: Any) -> Any:
        plain = map_leaves(lambda x: x.hi if isinstance(x, Double) else x, args)
        result = func(*plain, **kwargs)
        if not _is_inexact(result):
            return result
        require(not result.is_complex(), "complex values")
        _check_dtype(kwargs.get("dtype"))
        value = exact(result.double())
        return value if fill is None else Double.of(args[fill], value).broadcast_to(value.shape)

    return rule


def _counting(length: int, device: Any, layout: Any, pin_memory: Any) -> Double:
    require(layout in (None, torch.strided), f"layout={layout}")
    return exact(torch.arange(length, dtype=torch.float64, device=device))


def _arange(*bounds: Any, device: Any = None, layout: Any = None, pin_memory: Any = None) -> Double:
    start, stop, step = (*((0,) if len(bounds) == 1 else ()), *bounds, 1)[:3]
    length = torch.arange(start, stop, step, dtype=torch.float64, device="meta").shape[0]
    return _counting(length, device, layout, pin_memory) * step + start


def _linspace(
    start: Any,
    stop: Any,
    num: int,
    *,
    device: Any = None,
    layout: Any = None,
    pin_memory: Any = None,
) -> Double:
    steps, first, last = lift(_counting(num, device, layout, pin_memory), start, stop)
    intervals = max(num - 1, 1)
    return where(steps.hi == intervals, last, first + (last - first) * steps / intervals)


def _scaled(x: Any, factor: Any) -> Double:
    return (
        Double.of(x) if isinstance(factor, int | float) and factor == 1 else Double.of(x) * factor
    )


def _divide(a: Any, b: Any, *, rounding_mode: str | None = None) -> Any:
    return DIVISIONS[rounding_mode](*lift(a, b))


def _lerp(start: Any, end: Any, weight: Any) -> Double:
    start, end, weight = lift(start, end, weight)
    span = end - start
    return where(abs(weight.hi) < 0.5, start + weight * span, end - (1.0 - weight) * span)


def _plus_product(product: Callable[[Double, Double], Double]) -> Rule:
    def rule(bias: Double, a: Double, b: Double, *, beta: Any = 1, alpha: Any = 1) -> Double:
        value = _scaled(product(a, b), alpha)
        return value if beta == 0 else value + _scaled(bias, beta)  # beta = 0 ignores even NaN

    return rule


def _all_if_empty(dim: Axes) -> Axes:
    return None if isinstance(dim, Sequence) and not dim else dim


def _reduce(function: Callable[..., Double]) -> Rule:
    return lambda x, dim=None, keepdim=False: function(Double.of(x), _all_if_empty(dim), keepdim)


def _spread(root: bool, with_mean: bool) -> Rule:
    def rule(
        x: Double,
        dim: Any = None,
        unbiased: Any = True,
        keepdim: Any = False,
        *,
        correction: Any = None,
    ) -> Any:
        if isinstance(dim, bool):  # the overload without `dim`
            dim, unbiased = None, dim
        dim, lost = _all_if_empty(dim), int(unbiased) if correction is None else correction
        value = reductions.variance(x, dim, keepdim, correction=lost, root=root)
        return (value, reductions.mean(x, dim, keepdim)) if with_mean else value

    return rule


def _vector_norm(x: Double, ord: Any = 2, dim: Axes = None, keepdim: bool = False) -> Double:
    return reductions.norm(x, _all_if_empty(dim), keepdim, order=2 if ord is None else ord)


def _arg_extreme(x: Double, dim: int | None = None, keepdim: bool = False) -> Any:
    if dim is None or x.ndim == 0:
        return ordering.argmax(x.reshape([-1]), 0).reshape([1] * x.ndim if keepdim else [])
    index = ordering.argmax(x, dim)
    return index if keepdim else index.squeeze(dim)


def _max(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Double | Tensor):
        return ordering.maximum(*lift(x, dim))
    value = reductions.largest(x, dim, keepdim)
    return value if dim is None else (value, _arg_extreme(x, dim, keepdim))


def _min(x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    if isinstance(dim, Double | Tensor):
        return ordering.minimum(*lift(x, dim))
    value = reductions.smallest(x, dim, keepdim)
    return value if dim is None else (value, _arg_extreme(-x, dim, keepdim))


def _sort(x: Double, dim: int = -1, descending: bool = False, *, stable: Any = None) -> Any:
    require(x.ndim, "sorting a scalar")
    index = ordering.argsort(x, dim, descending)
    return ordering.take_along(x, index, dim), index


def _topk(x: Double, k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> Any:
    require(sorted, "topk in no particular order")
    index = _sort(x, dim, largest)[1].narrow(dim, 0, k)
    return ordering.take_along(x, index, dim), index


def _softmax(function: Callable[[Double, int], Double]) -> Rule:
    def rule(x: Any, dim: int, dtype_or_widen: Any = None, /) -> Double:
        _check_dtype(dtype_or_widen or None)
        return function(Double.of(x), dim)

    return rule


def _positions(x: Double) -> Tensor:
    return torch.arange(x.hi.numel(), device=x.hi.device).reshape(x.shape)


def _index_put(x: Any, indices: Any, values: Any, accumulate: bool = False, _: Any = None) -> Any:
    require(isinstance(x, Double), "floats stored among integers")
    if accumulate:
        return layers.add_at(x, aten.index(_positions(x), indices), Double.of(values))
    return move(aten.index_put, (0, 2), [x, indices, values], {})


def _index_add(x: Double, dim: int, index: Tensor, source: Double, *, alpha: Any = 1) -> Double:
    return layers.add_at(x, _positions(x).index_select(dim, index), _scaled(source, alpha))


def _scatter_add(x: Double, dim: int, index: Tensor, source: Double) -> Double:
    used = source[tuple(slice(n) for n in index.shape)]
    return layers.add_at(x, _positions(x).gather(dim, index), used)


def _scatter(x: Double, dim: int, index: Tensor, source: Any) -> Any:
    return move(aten.scatter, (0, 3), [x, dim, index, source], {})


def _embedding_backward(
    grad: Double, indices: Tensor, rows: int, padding_idx: int, scale_grad_by_freq: bool
) -> Double:
    require(not scale_grad_by_freq, "scale_grad_by_freq")
    zeros = exact(grad.hi.new_zeros(rows, grad.shape[-1]))
    kept = where((indices != padding_idx)[..., None], grad, 0.0)
    return layers.add_at(zeros, _positions(zeros)[indices], kept)


def _dropout(x: Double, p: float, train: bool) -> Double:
    require(p == 0 or not train, "dropout that draws its own mask")
    return x


def _mse_loss(x: Double, target: Double, reduction: int = 1) -> Double:
    error = x - target
    return LOSS_REDUCTIONS[reduction](error * error)


def _mse_loss_backward(grad: Double, x: Double, target: Double, reduction: int) -> Double:
    return (x - target) * grad * 2.0 / (x.hi.numel() if reduction == 1 else 1)


def _cross_entropy(
    x: Double, target: Any, weight: Any = None, reduction: int = 1, ignore_index: int = -100
) -> Any:
    """Without `label_smoothing`, which torch divides by the number of classes in float64."""
    args = [x, target, weight, reduction, ignore_index]
    return _decompose(aten.cross_entropy_loss.default, args, {})


def _attention(
    q: Double,
    k: Double,
    v: Double,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Any = None,
) -> Double:
    return matmul(layers.safe_softmax(_scores(q, k, dropout_p, is_causal, attn_mask, scale), -1), v)


def _scores(q: Double, k: Double, dropout: float, causal: bool, mask: Any, scale: Any) -> Double:
    require(dropout == 0, "attention with dropout")
    require(q.shape[:-2] == k.shape[:-2], "attention that shares keys between heads")
    return layers.attention_scores(q, k, mask, causal, scale)


def _flash_attention(
    q: Double,
    k: Double,
    v: Double,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: Any = None,
) -> tuple[Double, Double]:
    scores = _scores(q, k, dropout_p, is_causal, attn_mask, scale)
    log_sum = reductions.logsumexp(scores, -1)
    return matmul(layers.safe_softmax(scores, -1), v), where(log_sum.hi == -math.inf, 0.0, log_sum)


def _flash_attention_backward(
    grad: Double,
    q: Double,
    k: Double,
    v: Double,
    out: Double,
    logsumexp: Double,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Any = None,
    scale: Any = None,
) -> tuple[Double, Double, Double]:
    """`out` and `logsumexp` only save the kernel work: both follow from the other operands."""
    scores = _scores(q, k, dropout_p, is_causal, attn_mask, scale)
    return layers.attention_backward(grad, q, k, v, scores, scale)


def _patches(word: Tensor, kernel: Sequence[int], geometry: Sequence[Any], fill: int = 0) -> Tensor:
    """Unfold (batch, channel, *space) into (batch, channel, *output, *kernel)."""
    *steps, transposed = geometry[:4]
    require(not transposed, "transposed convolution")
    stride, padding, dilation = (list(s) * (len(kernel) // len(s)) for s in steps)
    word = aten.constant_pad_nd(word, [p for p in reversed(padding) for _ in range(2)], fill)
    for axis, size in enumerate(kernel):
        span = (size - 1) * dilation[axis] + 1
        word = word.unfold(2 + axis, span, stride[axis])[..., :: dilation[axis]]
    return word


def _unfolded(x: Double, weight: Double, geometry: Sequence[Any]) -> tuple[Double, Double, Any]:
    """Return patches (batch, group, channel, place, tap), filters and the output's extent."""
    require(x.ndim == weight.ndim and 0 not in x.shape, "an unbatched or empty convolution")
    groups, kernel = geometry[-1], weight.shape[2:]
    patches = x.map(lambda word: _patches(word, kernel, geometry))
    extent = patches.shape[2 : x.ndim]
    patches = patches.reshape([x.shape[0], groups, -1, math.prod(extent), math.prod(kernel)])
    return patches, weight.reshape([groups, -1, weight.shape[1], math.prod(kernel)]), extent


def _convolution(x: Double, weight: Double, bias: Double | None, *geometry: Any) -> Double:
    """`geometry` is stride, padding, dilation, transposed, output_padding and groups."""
    patches, filters, extent = _unfolded(x, weight, geometry)
    out = contractions.einsum("ngcpt,goct->ngop", [patches, filters])
    out = out.reshape([x.shape[0], -1, *extent])
    return out if bias is None else out + bias.reshape([-1] + [1] * len(extent))


def _convolution_backward(grad: Double, x: Double, weight: Double, _: Any, *rest: Any) -> Any:
    *geometry, wanted = rest
    patches, filters, _ = _unfolded(x, weight, geometry)
    grad = grad.reshape([x.shape[0], *filters.shape[:2], -1])

    def to_input() -> Double:
        size = x.hi.numel()  # one more position collects what falls on the padding
        at = _patches(_positions(x), weight.shape[2:], geometry, size).reshape(patches.shape)
        spread = contractions.einsum("ngop,goct->ngcpt", [grad, filters])
        return layers.add_at(exact(x.hi.new_zeros(size + 1)), at, spread)[:-1].reshape(x.shape)

    parts: tuple[Callable[[], Double], ...] = (
        to_input,
        lambda: contractions.einsum("ngop,ngcpt->goct", [grad, patches]).reshape(weight.shape),
        lambda: reductions.total(grad, (0, 3)).reshape([-1]),
    )
    return tuple(part() if needed else None for part, needed in zip(parts, wanted, strict=True))


def _solve(a: Double, b: Double, *, left: bool = True) -> Double:
    require(left, "left=False")
    if b.ndim > 1 and b.shape == a.shape[:-1]:  # a batch of vectors
        return contractions.solve(a, b[..., None])[..., 0]
    return contractions.solve(a, b)


def _solve_ex(a: Double, b: Double, *, left: bool = True, check_errors: bool = False) -> Any:
    """The LU factors are float64's own: they are scratch space that torch keeps for backward."""
    x = _solve(a, b, left=left)
    factors, pivots, info = aten._linalg_solve_ex(a.hi, b.hi)[1:]
    return x, exact(factors), pivots, info


def _inverse_ex(a: Double, *, check_errors: bool = False) -> Any:
    return contractions.inverse(a), a.hi.new_zeros(a.shape[:-2], dtype=torch.int32)


DIVISIONS: dict[str | None, Callable[[Double, Double], Any]] = {
    None: elementwise.BINARY["divide"],
    "floor": ordering.floor_divide,
    "trunc": ordering.trunc_divide,
}
LOSS_REDUCTIONS: list[Callable[[Double], Double]] = [lambda x: x, reductions.mean, reductions.total]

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
    **{name: _filled(getattr(aten, name), fill) for name, fill in FACTORIES.items()},
    "_to_copy": _to_copy,
    "copy": _copy,
    "fill": _copy,
    "view": _view,
    "_local_scalar_dense": lambda x: x.reshape([]),
    "arange": _arange,
    "linspace": _linspace,
    "equal_to": elementwise.RULES["equal"],
    "equal": lambda a, b: a.shape == b.shape and bool(ordering.equal(a, b).all()),
    "where": lambda condition, a, b: where(condition, a, b),
    "add": lambda a, b, alpha=1: Double.of(a) + _scaled(b, alpha),
    "subtract": lambda a, b, alpha=1: Double.of(a) - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=1: Double.of(b) - _scaled(a, alpha),
    "divide": _divide,
    "addcmul": lambda x, a, b, value=1: x + _scaled(Double.of(a) * b, value),
    "addcdiv": lambda x, a, b, value=1: x + _scaled(Double.of(a) / b, value),
    "lerp": _lerp,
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
    "dropout": _dropout,
    "gelu": layers.gelu,
    "gelu_backward": layers.gelu_backward,
    "sum": _reduce(reductions.total),
    "prod": _reduce(reductions.product),
    "mean": _reduce(reductions.mean),
    "amax": _reduce(reductions.largest),
    "amin": _reduce(reductions.smallest),
    "logsumexp": _reduce(reductions.logsumexp),
    "var": _spread(root=False, with_mean=False),
    "std": _spread(root=True, with_mean=False),
    "var_mean": _spread(root=False, with_mean=True),
    "std_mean": _spread(root=True, with_mean=True),
    "linalg_vector_norm": _vector_norm,
    "max": _max,
    "min": _min,
    "argmax": _arg_extreme,
    "argmin": lambda x, dim=None, keepdim=False: _arg_extreme(-x, dim, keepdim),
    "sort": _sort,
    "topk": _topk,
    "cumsum": lambda x, dim: reductions.cumulative_sum(Double.of(x), dim),
    "cumprod": lambda x, dim: reductions.cumulative_product(Double.of(x), dim),
    "diff": lambda x, n=1, dim=-1, prepend=None, append=None: reductions.difference(
        x, n, dim, prepend, append
    ),
    "trace": lambda x: reductions.total(x.map(torch.diagonal)),
    "_softmax": _softmax(reductions.softmax),
    "_log_softmax": _softmax(reductions.log_softmax),
    "_safe_softmax": _softmax(layers.safe_softmax),
    "matmul": binary(matmul),
    **dict.fromkeys(["addmm", "addmv", "baddbmm"], _plus_product(matmul)),
    "einsum": lambda equation, tensors, *, path=None: contractions.einsum(equation, lift(*tensors)),
    "tensordot": contractions.tensordot,
    "linalg_solve": _solve,
    "_linalg_solve_ex": _solve_ex,
    "linalg_inv": unary(contractions.inverse),
    "linalg_inv_ex": _inverse_ex,
    "index_put": _index_put,
    "index_add": _index_add,
    "scatter": _scatter,
    "scatter_add": _scatter_add,
    "embedding_dense_backward": _embedding_backward,
    "native_layer_norm": layers.layer_norm,
    "mse_loss": _mse_loss,
    "mse_loss_backward": _mse_loss_backward,
    "cross_entropy_loss": _cross_entropy,
    "scaled_dot_product_attention": _attention,
    "_scaled_dot_product_flash_attention_for_cpu": _flash_attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": _flash_attention_backward,
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
}

_FOREACH = "add sub mul div neg abs sqrt reciprocal pow lerp addcmul addcdiv maximum copy zero"
FOREACH = frozenset(_FOREACH.split())
