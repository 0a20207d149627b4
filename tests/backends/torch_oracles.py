"""The oracle of each aten operator, by aten's name and in its signature."""

import numpy as np
import torch

from tests.backends import network_oracles as networks
from tests.backends import oracles
from tests.backends.calls import all_of
from tests.backends.network_oracles import backward, forward
from tests.backends.oracles import ELEMENTWISE, Claim, exact, over_magnitudes, running

# These compute nothing, so torch's own operator says where each element goes.
COPYING = frozenset(
    """alias detach clone contiguous lift_fresh lift_fresh_copy t transpose permute movedim numpy_T
    mT expand squeeze unsqueeze flatten unflatten select slice narrow diagonal unfold split chunk
    split_with_sizes unbind cat stack index index_select gather masked_select embedding repeat roll
    flip tril triu diag diag_embed select_backward slice_backward diagonal_backward conj_physical
    reflection_pad1d reflection_pad2d replication_pad1d replication_pad2d select_scatter
    slice_scatter masked_fill masked_scatter constant_pad_nd index_copy index_fill scatter where
    view _unsafe_view reshape _local_scalar_dense dropout to type_as fill zero zeros zeros_like
    new_zeros ones ones_like new_ones eye scalar_tensor full full_like new_full""".split()
)


def _plus(a, b, factor):
    """a + factor b. A bare sum is one operation, accurate however much of it cancels."""
    term = exact(b) * factor
    return exact(a) + term if abs(factor) == 1 else over_magnitudes(np.add, a, term)


def _divide(a, b, rounding_mode=None):
    return ELEMENTWISE[rounding_mode or "positive"](exact(a) / exact(b))


def _lerp(start, end, weight):
    return over_magnitudes(np.add, start, (end - start) * weight)


def _to_copy(x, dtype=torch.float64):
    return Claim(x, 0) if dtype.is_floating_point else oracles.to_integers(x)


def _copy(target, source):
    dtype = torch.float64 if target.dtype == object else torch.int64
    return _to_copy(np.broadcast_to(source, target.shape), dtype)


def _reduce(oracle):
    return lambda x, dim=None, keepdim=False, dtype=None: oracle(
        x, None if dim == [] else dim, keepdim
    )


def _spread(oracle, with_mean=False):
    def spread(x, dim=None, *, correction=1, keepdim=False):
        dim, correction = (None, int(dim)) if isinstance(dim, bool) else (dim, correction)
        value = oracle(x, dim, keepdim, correction)
        return (value, oracles.mean(x, dim, keepdim)) if with_mean else value

    return spread


def _extreme(value, position, of_two):
    def extreme(x, dim=None, keepdim=False):
        if isinstance(dim, np.ndarray):
            return of_two(x, dim)
        return value(x) if dim is None else (value(x, dim, keepdim), position(x, dim, keepdim))

    return extreme


def _sort(x, dim=-1, descending=False):
    return oracles.sort(x, dim, descending), oracles.argsort(x, dim, descending)


def _topk(x, k, dim=-1, largest=True):
    return [each.take(range(k), dim) for each in _sort(x, dim, largest)]


def _plus_product(bias, a, b, beta=1, alpha=1):
    return over_magnitudes(lambda c, a, b: a @ b + c, bias * beta if beta else 0, a * alpha, b)


def _add_at(x, index, terms):
    def formula(x, terms):
        x = x.copy()
        np.add.at(x, index, terms)
        return x

    return over_magnitudes(formula, x, terms)


def _index_put(x, indices, values, accumulate=False):
    if accumulate:
        return _add_at(x, tuple(indices), values)
    x = x.copy()
    x[tuple(indices)] = values
    return Claim(x, 0)


def _index_add(x, dim, index, source, alpha=1):
    return _add_at(x, (*[slice(None)] * dim, index), source * alpha)


def _scatter_add(x, dim, index, source):
    at = tuple(np.indices(index.shape))
    return _add_at(x, (*at[:dim], index, *at[dim + 1 :]), source[at])


def _embedding_backward(grad, index, rows, padding, scale_grad_by_freq):
    used = index != padding
    return _add_at(np.zeros((rows, grad.shape[-1])), index[used], grad[used])


def _convolution(x, weight, bias, stride, padding, dilation, transposed, extra, groups):
    return networks.convolution(x, weight, bias, stride, padding, dilation, groups)


def _solve_ex(a, b):
    """The LU factors and pivots are scratch space, which other tests cover."""
    return oracles.solve(a, b), NotImplemented, NotImplemented, np.zeros(a.shape[:-2], int)


ORACLES = {
    **ELEMENTWISE,
    **{f"a{x}": ELEMENTWISE[f"arc{x}"] for x in "sin cos tan sinh cosh tanh tan2".split()},
    "neg": ELEMENTWISE["negative"],
    "sgn": ELEMENTWISE["sign"],
    "mul": ELEMENTWISE["multiply"],
    "pow": ELEMENTWISE["power"],
    "lt": ELEMENTWISE["less"],
    "le": ELEMENTWISE["less_equal"],
    "gt": ELEMENTWISE["greater"],
    "ge": ELEMENTWISE["greater_equal"],
    "eq": ELEMENTWISE["equal"],
    "ne": ELEMENTWISE["not_equal"],
    "equal": lambda a, b: a.tolist() == b.tolist(),
    "add": lambda a, b, alpha=1: _plus(a, b, alpha),
    **all_of("sub subtract", lambda a, b, alpha=1: _plus(a, b, -alpha)),
    "rsub": lambda a, b, alpha=1: _plus(b, a, -alpha),
    **all_of("div divide true_divide", _divide),
    "addcmul": lambda x, a, b, value=1: over_magnitudes(np.add, x, a * b * value),
    "addcdiv": lambda x, a, b, value=1: over_magnitudes(np.add, x, a / b * value),
    "lerp": _lerp,
    "frac": lambda x: x - ELEMENTWISE["trunc"](x),
    "round": oracles.round_to,
    "nan_to_num": oracles.nan_to_num,
    **all_of("clamp clip clamp_min", oracles.clip),
    "clamp_max": oracles.minimum,
    "_to_copy": _to_copy,
    "copy": _copy,
    "arange": lambda *bounds, dtype=None: (oracles.arange if dtype else np.arange)(*bounds),
    "linspace": lambda start, stop, num, dtype: oracles.linspace(start, stop, num),
    "sum": _reduce(oracles.total),
    "mean": _reduce(oracles.mean),
    "prod": oracles.product,
    "amax": oracles.largest,
    "amin": oracles.smallest,
    "logsumexp": oracles.logsumexp,
    "var": _spread(oracles.variance),
    "std": _spread(oracles.deviation),
    "var_mean": _spread(oracles.variance, with_mean=True),
    "std_mean": _spread(oracles.deviation, with_mean=True),
    **all_of("linalg_vector_norm norm", oracles.norm),
    "max": _extreme(oracles.largest, oracles.argmax, oracles.maximum),
    "min": _extreme(oracles.smallest, oracles.argmin, oracles.minimum),
    "argmax": oracles.argmax,
    "argmin": oracles.argmin,
    "sort": _sort,
    "topk": _topk,
    "cumsum": running(oracles.total),
    "cumprod": running(oracles.product),
    "diff": oracles.diff,
    "trace": oracles.linear(np.trace),
    **all_of("softmax _softmax", lambda x, dim, widen=False: oracles.softmax(x, dim)),
    **all_of("log_softmax _log_softmax", lambda x, dim, widen=False: oracles.log_softmax(x, dim)),
    "_safe_softmax": networks.safe_softmax,
    **all_of("matmul mm bmm mv dot vdot", oracles.matmul),
    **all_of("addmm addmv baddbmm", _plus_product),
    "outer": oracles.bilinear(np.outer),
    "einsum": lambda equation, operands: oracles.einsum(equation, *operands),
    "tensordot": oracles.bilinear(lambda a, b, *axes: np.tensordot(a, b, axes)),
    "linalg_solve": oracles.solve,
    "_linalg_solve_ex": _solve_ex,
    "linalg_inv": oracles.inverse,
    "linalg_inv_ex": lambda a: (oracles.inverse(a), np.zeros(a.shape[:-2], int)),
    **all_of("index_put _index_put_impl", _index_put),
    "index_add": _index_add,
    "scatter_add": _scatter_add,
    "embedding_dense_backward": _embedding_backward,
    "gelu": forward(networks.gelu),
    "gelu_backward": backward(networks.gelu, cancels=True),
    "silu": forward(networks.silu),
    "silu_backward": backward(networks.silu, cancels=True),
    "softplus": forward(networks.softplus),
    "softplus_backward": backward(networks.softplus),
    "leaky_relu": forward(networks.leaky_relu),
    "leaky_relu_backward": backward(networks.leaky_relu),
    "hardtanh": forward(networks.hardtanh),
    "hardtanh_backward": backward(networks.hardtanh),
    "threshold": forward(networks.threshold),
    "threshold_backward": backward(networks.threshold),
    "tanh_backward": networks.tanh_backward,
    "sigmoid_backward": lambda grad, y: grad * y * (1 - y),
    "_softmax_backward_data": networks.softmax_backward,
    "_log_softmax_backward_data": networks.log_softmax_backward,
    "native_dropout_backward": lambda grad, mask, scale: grad * exact(mask) * scale,
    "linear": networks.linear,
    "layer_norm": lambda *args: networks.layer_norm(*args)[0],
    "native_layer_norm": networks.layer_norm,
    "native_layer_norm_backward": networks.layer_norm_backward,
    **all_of("conv1d conv2d conv3d", networks.convolution),
    "convolution": _convolution,
    "convolution_backward": networks.convolution_backward,
    "scaled_dot_product_attention": networks.attention,
    "_scaled_dot_product_flash_attention_for_cpu": networks.flash_attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": networks.flash_attention_backward,
    "nansum": lambda x, *over: _reduce(oracles.total)(np.where(oracles.isnan(x), 0, x), *over),
    "dist": lambda a, b, p=2: oracles.norm(a - b, p),
    "binary_cross_entropy": networks.binary_cross_entropy,
    "binary_cross_entropy_backward": networks.binary_cross_entropy_backward,
    "mse_loss": networks.mse_loss,
    "mse_loss_backward": networks.mse_loss_backward,
    **all_of("nll_loss nll_loss_nd", networks.nll_loss),
    "nll_loss_forward": networks.nll_loss_forward,
    "nll_loss_backward": networks.nll_loss_backward,
    "cross_entropy_loss": networks.cross_entropy,
}
