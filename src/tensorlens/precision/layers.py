"""Network layers whose usual decompositions hold a constant that is rounded to float64."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction

from tensorlens.core.dtypes import Block
from tensorlens.precision import reductions
from tensorlens.precision.constants import PI, root
from tensorlens.precision.double import DoubleWord, concatenate, primitive, where
from tensorlens.precision.exponential import rsqrt, sigmoid
from tensorlens.precision.gaussian import normal_cdf, normal_pdf
from tensorlens.precision.matmul import matmul

# The tanh form of GELU is x sigmoid(SLOPE (x + CUBIC x³)), in which nothing cancels.
GELU_SLOPE = 2 * root(2 / PI)
GELU_CUBIC = Fraction("0.044715")
Parameter = DoubleWord | None


def _gelu_logit(x: DoubleWord) -> DoubleWord:
    return x * (x * x * GELU_CUBIC + 1.0) * GELU_SLOPE


def gelu(x: DoubleWord, approximate: str = "none") -> DoubleWord:
    return x * (normal_cdf(x) if approximate == "none" else sigmoid(_gelu_logit(x)))


def gelu_backward(grad: DoubleWord, x: DoubleWord, approximate: str = "none") -> DoubleWord:
    if approximate == "none":
        return grad * (normal_cdf(x) + x * normal_pdf(x))
    logit, slope = _gelu_logit(x), (x * x * (3 * GELU_CUBIC) + 1.0) * GELU_SLOPE
    return grad * sigmoid(logit) * (x * slope * sigmoid(-logit) + 1.0)


def layer_norm(
    x: DoubleWord, shape: Sequence[int], weight: Parameter, bias: Parameter, eps: float
) -> tuple[DoubleWord, ...]:
    """Return the output, the mean and the reciprocal of the deviation."""
    axes = range(x.ndim - len(shape), x.ndim)
    centred = reductions.centred(x, axes)
    scale = rsqrt(reductions.mean(centred * centred, axes, True) + eps)
    out = centred * scale if weight is None else centred * scale * weight
    return out if bias is None else out + bias, reductions.mean(x, axes, True), scale


def safe_softmax(x: DoubleWord, axis: int) -> DoubleWord:
    """A softmax that gives zeros for a row that is masked throughout."""
    masked = x.xp.all(x.hi == -math.inf, axis=axis, keepdims=True)
    return where(masked, 0.0, reductions.softmax(x, axis))


def transposed(x: DoubleWord) -> DoubleWord:
    return x.map(lambda word: word.swapaxes(-1, -2))


def _attention_scale(q: DoubleWord, scale: float | None) -> Fraction | float:
    return root(Fraction(1, q.shape[-1])) if scale is None else scale


def attention_scores(
    q: DoubleWord, k: DoubleWord, mask: Block, causal: bool, scale: float | None
) -> DoubleWord:
    """`mask` is None, an array that is true where attention is allowed, or values to add."""
    scores = matmul(q, transposed(k)) * _attention_scale(q, scale)
    if causal:
        rows, columns = (q.array(list(range(n))) for n in scores.shape[-2:])
        scores = where(columns <= rows[:, None], scores, -math.inf)
    if isinstance(mask, DoubleWord):
        return scores + mask
    return scores if mask is None else where(mask, scores, -math.inf)


def attention_backward(
    grad: DoubleWord,
    q: DoubleWord,
    k: DoubleWord,
    v: DoubleWord,
    scores: DoubleWord,
    scale: float | None,
) -> tuple[DoubleWord, DoubleWord, DoubleWord]:
    weights = safe_softmax(scores, -1)
    to_weights = matmul(grad, transposed(v))
    to_scores = weights * (to_weights - reductions.total(to_weights * weights, -1, True))
    to_scores = to_scores * _attention_scale(q, scale)
    return matmul(to_scores, k), matmul(transposed(to_scores), q), matmul(transposed(weights), grad)


@primitive("add_at")
def add_at(x: DoubleWord, positions: Block, values: DoubleWord) -> DoubleWord:
    """Add values at flat positions of x, which may repeat: a sort, then a segmented scan."""
    xp = x.xp
    values = values.broadcast_to(positions.shape).reshape([-1])
    if values.shape[0] == 0:
        return x
    order = xp.argsort(positions.reshape(-1))
    keys, sums, step = positions.reshape(-1)[order], values[order], 1
    while bool((same := keys[step:] == keys[:-step]).any()):
        sums = concatenate([sums[:step], sums[step:] + where(same, sums[:-step], 0.0)])
        step *= 2
    last = xp.concat([keys[1:] != keys[:-1], keys[:1] == keys[:1]])
    result = x.reshape([-1]).map(lambda word: xp.asarray(word, copy=True))
    updated = result[keys[last]] + sums[last]
    result.hi[keys[last]], result.lo[keys[last]] = updated.hi, updated.lo
    return result.reshape(x.shape)
