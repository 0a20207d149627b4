"""How each of aten's signatures calls an operation's reference in double words."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tensorlens.core.trees import map_leaves
from tensorlens.operations import operators
from tensorlens.operations.entry import Rule, Use
from tensorlens.operations.operators import Reference, arg_extreme
from tensorlens.precision import contractions, layers, ordering, reductions
from tensorlens.precision.double import DoubleWord, exact, lift, where
from tensorlens.precision.errors import require
from tensorlens.precision.matmul import matmul
from tensorlens.precision.movement import holds_doubles, move
from tensorlens.precision.reductions import Axes

aten = torch.ops.aten

# The kernel's 1e-12 is a float32, and the decomposition's is not.
_LEAST_VARIANCE = 9.999999960041972e-13
_ROUNDED_DIVISIONS = {"floor": ordering.floor_divide, "trunc": ordering.trunc_divide}


def is_inexact(x: object) -> bool:
    return isinstance(x, Tensor) and (x.is_floating_point() or x.is_complex())


def check_dtype(dtype: torch.dtype | None) -> None:
    require(dtype in (None, torch.float64), f"dtype={dtype}")


def _all_if_empty(dim: Axes) -> Axes:
    return None if isinstance(dim, Sequence) and not dim else dim


takes = partial(operators.takes, axis=_all_if_empty, dtype=lambda x: check_dtype(x or None))


def decomposed(_: Reference, /, *args: object, **kwargs: object) -> None:
    """Marks an operator whose decomposition holds no rounded constant."""


# The same without `label_smoothing`, which torch divides by the number of classes.
cross_entropy = takes("x target weight reduction ignore_index", decomposed)


DECOMPOSING = (decomposed, cross_entropy)


def moved(reference: Reference, x: object, /, *args: object, **kwargs: object) -> Any:
    require(holds_doubles(x), "floats stored among integers")
    if reference.operator.has(Use.FILL):
        reference = Reference(reference.operator, partial(_fill_with_number, reference.func))
    return reference(x, *args, **kwargs)


def _fill_with_number(func: Rule, /, *args: Any, **kwargs: object) -> Any:
    """A float that the run has computed comes as a tensor, which not every overload takes."""
    value = float(args[-1]) if is_inexact(args[-1]) and not args[-1].ndim else args[-1]
    return getattr(func, "overloadpacket", func)(*args[:-1], value, **kwargs)


def _cast(x: Any, dtype: torch.dtype | None, device: object = None) -> Any:
    if dtype is not None and dtype != torch.float64:
        require(not (dtype.is_floating_point or dtype.is_complex), f"dtype={dtype}")
    if not isinstance(x, DoubleWord) and dtype is not torch.float64:
        return x.to(device=device, dtype=dtype, copy=True)
    value = DoubleWord.of(x).map(lambda word: word.to(device=device, copy=True))
    if dtype is torch.bool:
        return ordering.not_equal(value, 0.0)
    if dtype in (None, torch.float64):
        return value
    return ordering.to_integer(value, lambda word: word.to(dtype))


def to_copy(
    _: Reference, x: Any, /, *, dtype: torch.dtype | None = None, **placement: object
) -> Any:
    """Pinning and the order in memory change no value."""
    require((layout := placement.get("layout")) in (None, torch.strided), f"layout={layout}")
    return _cast(x, dtype, placement.get("device"))


def copy(_: Reference, target: Any, source: Any, non_blocking: bool = False) -> Any:
    like = target.hi if isinstance(target, DoubleWord) else target
    if not isinstance(source, DoubleWord | Tensor):
        source = DoubleWord.of(source, DoubleWord(like, like))
    value = _cast(source, like.dtype, like.device)
    return value.broadcast_to(like.shape)


def view(_: Reference, x: DoubleWord, size: Sequence[int]) -> DoubleWord:
    """A reshape, as the words need not have the strides of the real tensor."""
    require(not isinstance(size, torch.dtype), "viewing floats as another dtype")
    return x.reshape(size)


def filled(reference: Reference, /, *args: object, **kwargs: Any) -> object:
    """A factory, of zeros and ones or of a value that it is given."""
    uses = reference.operator.uses
    places = [at for at in range(len(args)) if uses.get(at) in (Use.FILL, Use.DATA)]
    plain = map_leaves(lambda x: x.hi if isinstance(x, DoubleWord) else x, list(args))
    for at in places:  # torch takes no tensor there
        plain[at] = plain[at].item() if isinstance(plain[at], torch.Tensor) else plain[at]
    result = reference.func(*plain, **kwargs)
    if not is_inexact(result):
        return result
    require(not result.is_complex(), "complex values")
    check_dtype(kwargs.get("dtype"))
    value, fills = exact(result.double()), [args[at] for at in places]
    return DoubleWord.of(fills[0], value).broadcast_to(value.shape) if fills else value


def _counting(
    length: int, device: object = None, layout: object = None, pin_memory: object = None
) -> DoubleWord:
    require(layout in (None, torch.strided), f"layout={layout}")
    return exact(torch.arange(length, dtype=torch.float64, device=device))


def arange(reference: Reference, *bounds: object, **placement: object) -> Any:
    start, stop, step = (*((0,) if len(bounds) == 1 else ()), *bounds, 1)[:3]
    plain = [x.hi.item() if isinstance(x, DoubleWord) else x for x in (start, stop, step)]
    length = torch.arange(*plain, dtype=torch.float64, device="meta").shape[0]
    return reference(_counting(length, **placement), start, step)


def linspace(
    reference: Reference, start: object, stop: object, num: int, **placement: object
) -> Any:
    return reference(_counting(num, **placement), start, stop, num - 1)


def _scaled(x: object, factor: object) -> DoubleWord:
    is_one = isinstance(factor, int | float) and factor == 1
    return DoubleWord.of(x) if is_one else DoubleWord.of(x) * factor


def with_alpha(reference: Reference, a: object, b: object, alpha: object = 1) -> Any:
    return reference(DoubleWord.of(a), _scaled(b, alpha))


def plus_scaled(combine: Rule) -> Rule:
    return lambda _, x, a, b, value=1: x + _scaled(combine(DoubleWord.of(a), b), value)


def divide(reference: Reference, a: object, b: object, *, rounding_mode: str | None = None) -> Any:
    return (_ROUNDED_DIVISIONS[rounding_mode] if rounding_mode else reference)(*lift(a, b))


def plus_product(
    reference: Reference, bias: object, a: object, b: object, *, beta: object = 1, alpha: object = 1
) -> DoubleWord:
    value = _scaled(reference(a, b), alpha)
    return value if beta == 0 else value + _scaled(bias, beta)  # beta = 0 ignores even NaN


def spread(reference: Reference, x: DoubleWord, axis: Axes = None, **options: Any) -> Any:
    if isinstance(axis, bool):  # the overload without `dim`
        options["correction"], axis = axis, None
    value = reference(x, axis, **{"correction": 1} | options)
    with_mean = reference.operator.name.endswith("_mean")
    return (value, reductions.mean(x, axis, options["keepdims"])) if with_mean else value


def extreme(of_two: Rule, position: Rule) -> Rule:
    """`max` and `min` take two tensors too, and along an axis they also say where."""

    def signature(reference: Reference, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
        if isinstance(dim, DoubleWord | Tensor):
            return of_two(*lift(x, dim))
        value = reference(x, dim, keepdim)
        return value if dim is None else (value, arg_extreme(position, x, dim, keepdim))

    return signature


def sort(reference: Reference, x: DoubleWord, axis: int, descending: bool, k: int = -1) -> Any:
    """With `k`, only the first so many."""
    require(x.ndim, "sorting a scalar")
    index = reference(x, axis, descending)
    index = index if k < 0 else index.narrow(axis, 0, k)
    return ordering.take_along(x, index, axis), index


def topk(reference: Reference, x: DoubleWord, sorted: bool = True, **options: Any) -> Any:
    require(sorted, "topk in no particular order")
    return sort(reference, x, **options)


def positions(x: DoubleWord) -> Tensor:
    return torch.arange(math.prod(x.shape), device=x.hi.device).reshape(x.shape)


def index_put(
    reference: Reference,
    x: object,
    indices: object,
    values: object,
    accumulate: bool = False,
    _: object = None,
) -> Any:
    require(isinstance(x, DoubleWord), "floats stored among integers")
    x = DoubleWord.of(x)
    if accumulate:
        return layers.add_at(x, aten.index(positions(x), indices), DoubleWord.of(values))
    return Reference(reference.operator, aten.index_put)(x, indices, values)


def index_add(
    reference: Reference, x: DoubleWord, dim: int, index: Tensor, source: object, alpha: object = 1
) -> Any:
    return reference(x, positions(x).index_select(dim, index), _scaled(source, alpha))


def scatter_add(
    reference: Reference, x: DoubleWord, dim: int, index: Tensor, source: DoubleWord
) -> Any:
    used = source[tuple(slice(n) for n in index.shape)]
    return reference(x, positions(x).gather(dim, index), used)


def embedding_backward(
    _: Reference, grad: DoubleWord, indices: Tensor, rows: int, padding_idx: int, by_freq: bool
) -> DoubleWord:
    require(not by_freq, "scale_grad_by_freq")
    zeros = exact(grad.hi.new_zeros(rows, grad.shape[-1]))
    kept = where((indices != padding_idx)[..., None], grad, 0.0)
    return layers.add_at(zeros, positions(zeros)[indices], kept)


def dropout(_: Reference, x: DoubleWord, p: float, train: bool) -> DoubleWord:
    require(p == 0 or not train, "dropout that draws its own mask")
    return x


def solve(reference: Reference, a: DoubleWord, b: DoubleWord, *, left: bool = True) -> Any:
    require(left, "left=False")
    is_batch_of_vectors = b.ndim > 1 and b.shape == a.shape[:-1]
    return reference(a, b[..., None])[..., 0] if is_batch_of_vectors else reference(a, b)


def solve_ex(reference: Reference, a: DoubleWord, b: DoubleWord, left: bool = True) -> object:
    """The LU factors are float64's own: they are scratch space that torch keeps for backward."""
    x = solve(reference, a, b, left=left)
    factors, pivots, info = reference.func(a.hi, b.hi)[1:]
    return x, exact(factors), pivots, info


def inverse_ex(reference: Reference, a: DoubleWord, *, check_errors: bool = False) -> object:
    return reference(a), a.hi.new_zeros(a.shape[:-2], dtype=torch.int32)


def mse_loss(_: Reference, x: DoubleWord, target: DoubleWord, reduction: int = 1) -> DoubleWord:
    error = x - target
    squares = error * error
    return (reductions.mean, reductions.total)[reduction - 1](squares) if reduction else squares


def mse_loss_backward(
    _: Reference, grad: DoubleWord, x: DoubleWord, target: DoubleWord, reduction: int
) -> DoubleWord:
    return (x - target) * grad * 2.0 / (x.hi.numel() if reduction == 1 else 1)


def binary_cross_entropy_backward(
    _: Reference,
    grad: DoubleWord,
    x: DoubleWord,
    y: object,
    weight: object = None,
    reduction: int = 1,
) -> DoubleWord:
    slope = grad * (x - y) / ordering.clip(x * (1.0 - x), _LEAST_VARIANCE)
    return _scaled(slope, 1 if weight is None else weight) / (x.hi.numel() if reduction == 1 else 1)


def attention(_: Reference, q: DoubleWord, k: DoubleWord, v: DoubleWord, **options: Any) -> Any:
    return matmul(layers.safe_softmax(_scores(q, k, **options), -1), v)


def _scores(q: DoubleWord, k: DoubleWord, dropout_p: float = 0.0, **options: Any) -> DoubleWord:
    require(dropout_p == 0, "attention with dropout")
    require(q.shape[:-2] == k.shape[:-2], "attention that shares keys between heads")
    return layers.attention_scores(q, k, **options)


def flash_attention(
    _: Reference, q: DoubleWord, k: DoubleWord, v: DoubleWord, **options: Any
) -> tuple[DoubleWord, DoubleWord]:
    scores = _scores(q, k, **options)
    log_sum = reductions.logsumexp(scores, -1)
    return matmul(layers.safe_softmax(scores, -1), v), where(log_sum.hi == -math.inf, 0.0, log_sum)


def flash_attention_backward(
    _: Reference, grad: DoubleWord, q: DoubleWord, k: DoubleWord, v: DoubleWord, **options: Any
) -> tuple[DoubleWord, DoubleWord, DoubleWord]:
    return layers.attention_backward(grad, q, k, v, _scores(q, k, **options), options["scale"])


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


def _unfolded(
    x: DoubleWord, weight: DoubleWord, geometry: Sequence[Any]
) -> tuple[DoubleWord, DoubleWord, Any]:
    """Return patches (batch, group, channel, place, tap), filters and the output's extent."""
    require(x.ndim == weight.ndim and 0 not in x.shape, "an unbatched or empty convolution")
    groups, kernel = geometry[-1], weight.shape[2:]
    patches = move(lambda word: _patches(word, kernel, geometry), [0], [x], {})
    extent = patches.shape[2 : x.ndim]
    patches = patches.reshape([x.shape[0], groups, -1, math.prod(extent), math.prod(kernel)])
    return patches, weight.reshape([groups, -1, weight.shape[1], math.prod(kernel)]), extent


def convolution(
    _: Reference, x: DoubleWord, weight: DoubleWord, bias: DoubleWord | None, *geometry: Any
) -> DoubleWord:
    """`geometry` is stride, padding, dilation, transposed, output_padding and groups."""
    patches, filters, extent = _unfolded(x, weight, geometry)
    out = contractions.einsum("ngcpt,goct->ngop", [patches, filters])
    out = out.reshape([x.shape[0], -1, *extent])
    return out if bias is None else out + bias.reshape([-1] + [1] * len(extent))


def convolution_backward(
    _: Reference, grad: DoubleWord, x: DoubleWord, weight: DoubleWord, *rest: Any
) -> Any:
    _bias_shape, *geometry, wanted = rest
    patches, filters, _extent = _unfolded(x, weight, geometry)
    grad = grad.reshape([x.shape[0], *filters.shape[:2], -1])

    def to_input() -> DoubleWord:
        size = x.hi.numel()  # one more position collects what falls on the padding
        at = _patches(positions(x), weight.shape[2:], geometry, size).reshape(patches.shape)
        spread = contractions.einsum("ngop,goct->ngcpt", [grad, filters])
        return layers.add_at(exact(x.hi.new_zeros(size + 1)), at, spread)[:-1].reshape(x.shape)

    parts: tuple[Callable[[], DoubleWord], ...] = (
        to_input,
        lambda: contractions.einsum("ngop,ngcpt->goct", [grad, patches]).reshape(weight.shape),
        lambda: reductions.total(grad, (0, 3)).reshape([-1]),
    )
    return tuple(part() if needed else None for part, needed in zip(parts, wanted, strict=True))
