"""Layers, losses and their gradients in 400 bits, in aten's signatures.

docs/reference.md lets a composition magnify its parts' errors by cancellation. So the scale of a
formula that ends in a sum is the sum of its terms' magnitudes.
"""

import numpy as np

from tests.backends import oracles
from tests.backends.oracles import Claim, elementwise, exact, mean_of, over_magnitudes, sum_of
from tests.precision.oracle import mp

# A central difference is then good to about 240 bits, by truncation and by rounding alike.
STEP = mp.ldexp(1, -130)


def gradient(forward, x, grad):
    """Differentiate `forward`, one element of x at a time, and apply the chain rule."""
    value, scale = np.empty_like(x), np.empty_like(x)
    for index in np.ndindex(x.shape):
        above, below = x.copy(), x.copy()
        above[index] += STEP
        below[index] -= STEP
        terms = np.ravel((forward(above) - forward(below)) / (2 * STEP) * grad)
        value[index], scale[index] = mp.fsum(terms), mp.fsum(terms, absolute=True)
    return Claim(value, scale)


# Activations, of one number


def gelu(x, approximate="none"):
    if approximate == "none":
        return x * mp.ncdf(x)
    return x * (1 + mp.tanh(mp.sqrt(2 / mp.pi) * (x + mp.mpf("0.044715") * x**3))) / 2


def silu(x):
    return x * oracles.sigmoid(x)


def softplus(x, beta=1, threshold=20):
    return x if x * beta > threshold else mp.log1p(mp.exp(beta * x)) / beta


def leaky_relu(x, slope=0.01, self_is_result=False):
    return x if x > 0 else x * slope


def hardtanh(x, low=-1, high=1):
    return min(max(x, low), high)


def threshold(x, limit, value=0):
    return x if x > limit else value


def forward(activation):
    return lambda x, *args, **kwargs: elementwise(lambda x: activation(x, *args, **kwargs))(x)


def backward(activation, cancels=False):
    """`cancels` is for a slope that crosses zero, being a sum of terms of about 1 or less."""

    def oracle(grad, x, *args, **kwargs):
        apply = forward(activation)
        rise = apply(x + STEP, *args, **kwargs) - apply(x - STEP, *args, **kwargs)
        value = grad * rise / (2 * STEP)
        return Claim(value, grad if cancels else value)

    return oracle


# Gradients that are given the forward result, and are defined by their formula in it


def tanh_backward(grad, y):
    return Claim(grad * (1 - y * y), grad * (1 + y * y))


def softmax_backward(grad, y, axis, dtype):
    terms = grad * y
    value = terms - y * sum_of(terms, axis, True)
    return Claim(value, abs(terms) + abs(y) * sum_of(abs(terms), axis, True))


def log_softmax_backward(grad, y, axis, dtype):
    p = oracles.exp(y)
    value = grad - p * sum_of(grad, axis, True)
    return Claim(value, abs(grad) + p * sum_of(abs(grad), axis, True))


# Layers


def linear(x, weight, bias=None):
    return over_magnitudes(lambda x, w, b: x @ w.T + b, x, weight, 0 if bias is None else bias)


def layer_norm(x, shape, weight=None, bias=None, eps=1e-5):
    axes = range(-len(shape), 0)
    mean = oracles.mean(x, axes, True)
    rstd = 1 / oracles.sqrt(oracles.variance(x, axes, True) + eps)
    factor, bias = rstd * (1 if weight is None else weight), 0 if bias is None else bias
    # Centring counts as one of the parts, so an offset in x excuses no error.
    spread = oracles.maximum(abs(x - mean.value), oracles.deviation(x, axes, True))
    return Claim((x - mean.value) * factor + bias, spread * abs(factor) + abs(bias)), mean, rstd


def layer_norm_backward(grad, x, shape, mean, rstd, weight, bias, wanted):
    inner, outer = range(-len(shape), 0), range(x.ndim - len(shape))
    unit, g = (x - mean) * rstd, grad * (1 if weight is None else weight)

    def to_input(g, unit, sign):
        return rstd * (g + sign * (mean_of(g, inner, True) + unit * mean_of(g * unit, inner, True)))

    parts = (
        Claim(to_input(g, unit, -1), to_input(abs(g), abs(unit), 1)),
        oracles.total(grad * unit, outer),
        oracles.total(grad, outer),
    )
    return [part if needed else None for part, needed in zip(parts, wanted, strict=True)]


def _taps(x, weight, stride, padding, dilation, groups):
    """Return the output's shape, and the places of each product in the output, x and weight."""
    stride, padding, dilation = (np.resize(s, x.ndim - 2) for s in (stride, padding, dilation))
    size, kernel = np.array(x.shape[2:]), np.array(weight.shape[2:])
    extent = (size + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
    taps = []
    for place in np.ndindex(*extent):
        for tap in np.ndindex(*kernel):
            at = np.array(place) * stride - padding + np.array(tap) * dilation
            if ((at >= 0) & (at < size)).all():
                for n, out, c in np.ndindex(len(x), *weight.shape[:2]):
                    channel = out // (len(weight) // groups) * weight.shape[1] + c
                    taps.append(((n, out, *place), (n, channel, *at), (out, c, *tap)))
    return (len(x), len(weight), *extent), taps


def _sum_of_products(shape, a, b, places):
    value, scale = exact(np.zeros(shape)), exact(np.zeros(shape))
    for k, i, j in places:
        value[k] += (term := a[i] * b[j])
        scale[k] += abs(term)
    return Claim(value, scale)


def convolution(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    shape, taps = _taps(x, weight, stride, padding, dilation, groups)
    out = _sum_of_products(shape, x, weight, taps)
    bias = 0 if bias is None else bias.reshape(-1, *[1] * (x.ndim - 2))
    return Claim(out.value + bias, out.scale + abs(bias))


def convolution_backward(grad, x, weight, _, stride, padding, dilation, *rest):
    *_, groups, wanted = rest
    _, taps = _taps(x, weight, stride, padding, dilation, groups)
    parts = (
        _sum_of_products(x.shape, grad, weight, [(i, k, j) for k, i, j in taps]),
        _sum_of_products(weight.shape, grad, x, [(j, k, i) for k, i, j in taps]),
        oracles.total(grad, [0, *range(2, x.ndim)]),
    )
    return [part if needed else None for part, needed in zip(parts, wanted, strict=True)]


def safe_softmax(x, axis):
    """Zeros for a row that is masked throughout."""
    weights = oracles.exp(x)
    totals = weights.sum(axis, keepdims=True)
    return weights / np.where(totals == 0, 1, totals)


def _scores(q, k, mask, causal, scale):
    scores = q @ k.swapaxes(-1, -2) * (1 / mp.sqrt(q.shape[-1]) if scale is None else scale)
    mask = np.tri(*scores.shape[-2:], dtype=bool) if causal else mask
    if mask is None:
        return scores
    return np.where(mask, scores, -mp.inf) if mask.dtype == bool else scores + mask


def attention(q, k, v, attn_mask=None, dropout_p=0, is_causal=False, *, scale=None):
    return oracles.matmul(safe_softmax(_scores(q, k, attn_mask, is_causal, scale), -1), v)


def flash_attention(q, k, v, dropout_p=0, is_causal=False, *, attn_mask=None, scale=None):
    scores = _scores(q, k, attn_mask, is_causal, scale)
    log_sum = oracles.logsumexp(scores, -1)
    # The scores are sums themselves, whose errors reach the result by their softmax weights.
    inherited = sum_of(safe_softmax(scores, -1) * _scores(abs(q), abs(k), None, False, scale), -1)
    out = attention(q, k, v, attn_mask, 0, is_causal, scale=scale)
    return out, Claim(log_sum.value, oracles.maximum(log_sum.scale, inherited))


def flash_attention_backward(grad, q, k, v, out, log_sum, dropout_p, is_causal):
    def through(q, k, v):
        return safe_softmax(_scores(q, k, None, is_causal, None), -1) @ v

    def to_operand(which):
        claim = Claim(np.empty_like((q, k, v)[which]), np.empty_like((q, k, v)[which]))
        for head in np.ndindex(q.shape[:-2]):  # one at a time, which is far quicker
            qkv = q[head], k[head], v[head]
            part = gradient(
                lambda x, qkv=qkv: through(*qkv[:which], x, *qkv[which + 1 :]),
                qkv[which],
                grad[head],
            )
            claim.value[head], claim.scale[head] = part.value, part.scale
        return claim

    return [to_operand(which) for which in range(3)]


# Losses. A reduction is 0 for none, 1 for the mean and 2 for the sum.


def _reduced(losses, reduction, count):
    if reduction == 0:
        return Claim(losses, losses)
    return over_magnitudes(lambda x: sum_of(x) / (count if reduction == 1 else 1), losses)


def mse_loss(x, target, reduction=1):
    return _reduced((x - target) ** 2, reduction, x.size)


def mse_loss_backward(grad, x, target, reduction):
    return gradient(lambda x: mse_loss(x, target, reduction).value, x, grad)


def binary_cross_entropy(x, target, weight=None, reduction=1):
    log = np.frompyfunc(mp.log, 1, 1)
    losses = -target * log(x) - (1 - target) * log(1 - x)
    return _reduced(losses if weight is None else losses * weight, reduction, x.size)


def binary_cross_entropy_backward(grad, x, *rest):
    return gradient(lambda x: binary_cross_entropy(x, *rest).value, x, grad)


def _class_weights(x, target, weight, ignore_index):
    weight = exact(np.ones(x.shape[1])) if weight is None else weight
    return exact([0 if each == ignore_index else weight[each] for each in target])


def nll_loss(x, target, weight=None, reduction=1, ignore_index=-100, count=None):
    weights = _class_weights(x, target, weight, ignore_index)
    losses = -x[range(len(x)), target] * weights
    return _reduced(losses, reduction, sum_of(weights) if count is None else count)


def nll_loss_forward(x, target, weight, reduction, ignore_index):
    count = sum_of(_class_weights(x, target, weight, ignore_index))
    return nll_loss(x, target, weight, reduction, ignore_index), count * bool(reduction)


def nll_loss_backward(grad, x, *rest):
    return gradient(lambda x: nll_loss(x, *rest).value, x, grad)


def cross_entropy(x, target, weight=None, reduction=1, ignore_index=-100):
    logs = oracles.log_softmax(x, 1)
    if target.dtype != object:
        return nll_loss(logs, target, weight, reduction, ignore_index)
    losses = sum_of(-logs * target * (1 if weight is None else weight), 1)
    return _reduced(losses, reduction, len(x))
