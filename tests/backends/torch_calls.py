"""The calls that the sweep makes of each aten operator, by aten's name."""

import numpy as np
import torch

from tests.backends.calls import call, each_of

aten = torch.ops.aten
F64 = torch.float64
RNG = np.random.default_rng(0)


def overload_for(name, args, kwargs):
    packet = getattr(aten, name)
    return getattr(packet, torch._C._jit_resolve_packet(packet._qualified_op_name, *args, **kwargs))


def normal(*shape):
    return torch.tensor(RNG.standard_normal(shape))


A, B, SQUARE, CUBE, IMAGE = (
    normal(3, 4),
    normal(3, 4),
    normal(4, 4),
    normal(2, 3, 3),
    normal(2, 4, 5, 6),
)
V, POSITIVE, ONE = A[0], A.abs() + 0.1, normal(1)[0]
INDEX, GRID = torch.tensor([2, 0, 2]), torch.tensor([[2, 0, 2], [1, 1, 1]])
FILTERS, GEOMETRY = normal(6, 2, 2, 3), ([2, 1], [1, 2], [1, 2], False, [0, 0], 2)
FLASH = "_scaled_dot_product_flash_attention_for_cpu"
QKV = IMAGE, IMAGE.flip(0), IMAGE.flip(1)
CHANCES = A.sigmoid(), B.sigmoid()

ALONG = call(A), call(A, [1]), call(A, [0], True)
CALLS = {
    **each_of(
        """negative positive absolute sign square reciprocal exp exp2 expm1 sinh cosh tanh sin cos
        tan deg2rad rad2deg floor ceil trunc isnan isinf isfinite signbit""",
        call(POSITIVE),
        call(A * 3),
        call(INDEX + 1),
    ),
    **each_of("sqrt log log2 log10 log1p rsqrt", call(POSITIVE), call(INDEX + 1)),
    **each_of(
        """multiply floor_divide remainder fmod maximum minimum fmax fmin copysign hypot logaddexp
        less less_equal greater greater_equal eq not_equal""",
        call(A, V),
    ),
    **each_of("add subtract rsub", call(A, V), call(A, 2, 3), call(INDEX, A.T, alpha=0.1)),
    **each_of("sigmoid erf erfc frac relu silu nan_to_num trace zero hardtanh", call(A * 3)),
    **each_of("sum mean", *ALONG, call(A, []), call(INDEX, dtype=F64), call(ONE, [0])),
    **each_of("amax amin logsumexp", *ALONG[1:]),
    **each_of("prod argmax argmin", call(A), call(A, 1), call(A, 0, True)),
    **each_of("max min", call(A), call(A, 1), call(A, 0, True), call(A, B)),
    **each_of("var std var_mean std_mean", call(A), call(A, False), call(A, [1], correction=2)),
    **each_of("cumsum cumprod sort _safe_softmax", call(A, 0), call(A, -1)),
    **each_of("_softmax _log_softmax", call(A, 1, False)),
    **each_of("addcmul addcdiv", call(A, B, V), call(A, B, V, value=0.1)),
    **each_of("clamp_min clamp_max fill full_like", call(A, 0.1)),
    **each_of("zeros ones", call([2], dtype=F64), call([2], dtype=torch.int32)),
    **each_of("zeros_like ones_like linalg_inv linalg_inv_ex", call(SQUARE)),
    **each_of("new_zeros new_ones view", call(A, [2, 6])),
    **each_of("linalg_solve _linalg_solve_ex", call(SQUARE, V), call(CUBE, CUBE[0, :2])),
    "divide": (call(A, 3), *(call(A, V, rounding_mode=mode) for mode in ("floor", "trunc"))),
    "pow": (call(A, 2), call(POSITIVE, B), call(2.5, A)),
    "eye": (call(3, dtype=F64),),
    "scalar_tensor": (call(0.1, dtype=F64),),
    "full": (call([2], 0.1, dtype=F64),),
    "new_full": (call(A, [2], 0.1),),
    "_to_copy": (call(A), call(A * 9, dtype=torch.int64), call(INDEX, dtype=F64)),
    "copy": (call(A, V), call(A.T, INDEX), call(INDEX, V[:3] * 9)),
    "_local_scalar_dense": (call(ONE),),
    "arange": (call(0, 1, 0.1, dtype=F64), call(3, dtype=F64), call(1, 4, dtype=F64), call(3)),
    "linspace": (call(0, 1, 7, dtype=F64),),
    "equal": (call(A, A), call(A, B), call(A, V)),
    "where": (call(A > 0, A, ONE),),
    "lerp": (call(A, B, 0.1), call(A, B, POSITIVE)),
    "round": (call(A * 9), call(A, decimals=2)),
    "clamp": (call(A, -0.5, 0.5), call(A, None, B)),
    "dropout": (call(A, 0.5, False),),
    "gelu": (call(A), call(A, approximate="tanh")),
    "gelu_backward": (call(B, A), call(B, A, approximate="tanh")),
    "linalg_vector_norm": (call(A), call(A, 3, [1], True)),
    "topk": (call(A, 2), call(A, 2, 0, False)),
    "diff": (call(A), call(A, 2, 0, B)),
    "matmul": (call(A, SQUARE), call(CUBE, A)),
    "addmm": (call(V, A, SQUARE, beta=0.1, alpha=3), call(V / 0, A, SQUARE, beta=0)),
    "addmv": (call(V, SQUARE, V),),
    "baddbmm": (call(CUBE, CUBE, CUBE),),
    "einsum": (call("ij,kj", [A, B]),),
    "tensordot": (call(A, B, [0], [0]),),
    "index_put": (call(A, [INDEX[:2]], V), call(A, [INDEX], B, True), call(A, [A > 0], ONE, True)),
    "index_add": (call(A, 0, INDEX, B, alpha=2),),
    "scatter": (call(A, 1, GRID[:1, :2], B), call(A, 1, GRID, 0.1)),
    "scatter_add": (call(A, 1, GRID, B),),
    "embedding_dense_backward": (call(B, INDEX, 5, -1, False), call(B, INDEX, 5, 0, False)),
    "native_layer_norm": (call(A, [4], V, B[0], 1e-5), call(CUBE, [3, 3], None, None, 0.1)),
    "mse_loss": tuple(call(A, B, reduction) for reduction in range(3)),
    "nansum": (call(A), call(A.where(A < 1, np.nan), [1])),
    "dist": (call(A, B), call(A, V, 1)),
    "binary_cross_entropy": (call(*CHANCES), call(*CHANCES, POSITIVE, 0)),
    "binary_cross_entropy_backward": (call(ONE, *CHANCES), call(B, *CHANCES, POSITIVE, 0)),
    "mse_loss_backward": (call(A, A, B, 0), call(ONE, A, B, 1), call(ONE, A, B, 2)),
    "cross_entropy_loss": (call(A, INDEX), call(A, INDEX, POSITIVE[0], 2, 0), call(A, POSITIVE)),
    "scaled_dot_product_attention": (call(*QKV), call(*QKV, normal(5, 5) > 0, scale=0.3)),
    FLASH: (call(*QKV, 0.0, True), call(*QKV, attn_mask=normal(5, 5))),
    f"{FLASH}_backward": (call(IMAGE, *QKV, *getattr(aten, FLASH)(*QKV, 0.0, True), 0.0, True),),
    "convolution": (call(IMAGE, FILTERS, normal(6), *GEOMETRY),),
    "convolution_backward": (call(normal(2, 6, 3, 6), IMAGE, FILTERS, [6], *GEOMETRY, [True] * 3),),
    **each_of(
        """alias detach clone contiguous lift_fresh lift_fresh_copy t numpy_T mT squeeze flatten
        diagonal unbind tril triu diag diag_embed conj_physical""",
        call(A),
    ),
    **each_of("transpose movedim select slice", call(A, 0, 1)),
    **each_of("unsqueeze split chunk", call(A, 1)),
    **each_of("permute flip", call(A, [1, 0])),
    **each_of("expand repeat", call(A, [2, 3, 4])),
    **each_of("narrow unfold", call(A, 1, 2, 1)),
    **each_of("cat stack", call([A, B]), call([V[:3], INDEX])),
    **each_of("reflection_pad1d replication_pad1d", call(CUBE, [1, 2])),
    **each_of("reflection_pad2d replication_pad2d", call(CUBE, [1, 2, 0, 1])),
    "unflatten": (call(A, 1, [2, 2]),),
    "split_with_sizes": (call(A, [1, 2]),),
    "index": (call(A, [None, INDEX]),),
    "index_select": (call(A, 1, INDEX),),
    "gather": (call(A, 1, GRID),),
    "masked_select": (call(A, A > 0),),
    "embedding": (call(A, GRID),),
    "roll": (call(A, [1]),),
    "select_backward": (call(V, [3, 4], 0, 1),),
    "slice_backward": (call(A, [5, 4], 0, 1, 4, 1),),
    "diagonal_backward": (call(V, [4, 4], 0, 0, 1),),
    "select_scatter": (call(A, V, 0, 1),),
    "slice_scatter": (call(A, B[:2], 0, 1),),
    "masked_fill": (call(A, A > 0, -np.inf), call(A, A > 0, ONE)),
    "masked_scatter": (call(A, A > 0, B),),
    "constant_pad_nd": (call(A, [1, 2]), call(A, [1, 2], 0.1)),
    "index_copy": (call(A, 0, INDEX[:2], B[:2]),),
    "index_fill": (call(A, 0, INDEX, 0.1),),
    **each_of("tanh_backward sigmoid_backward silu_backward type_as", call(A, B)),
    "linear": (call(A, B), call(A, SQUARE, V), call(CUBE, A.T, V)),
    "leaky_relu": (call(A), call(A, 0.1)),
    "softplus": (call(A), call(A, 3, 2), call(A, 0.3)),
    **each_of("_softmax_backward_data _log_softmax_backward_data", call(A, B, 1, F64)),
    "nll_loss": (call(A, INDEX),),
    "nll_loss_nd": (call(A, INDEX), call(A, INDEX, POSITIVE[0], 0)),
    "threshold": (call(A, 0.1, 0.3),),
    "threshold_backward": (call(A, B, 0),),
    "leaky_relu_backward": (call(A, B, 0.1, False),),
    "hardtanh_backward": (call(A, B, -0.5, 0.5),),
    "softplus_backward": (call(A, B, 2, 20), call(A, B, 0.3, 0.2)),
    "native_layer_norm_backward": (
        call(B, A, [4], *aten.native_layer_norm(A, [4], V, V, 0.1)[1:], V, V, [True] * 3),
        call(
            CUBE.flip(0),
            CUBE,
            [3],
            *aten.native_layer_norm(CUBE, [3], None, None, 0.1)[1:],
            None,
            None,
            [True, False, False],
        ),
    ),
    "native_dropout_backward": (call(A, B > 0, 1.1),),
    "nll_loss_forward": (call(A, INDEX, None, 1, -100), call(A, INDEX, POSITIVE[0], 1, 0)),
    "nll_loss_backward": (
        call(ONE, A, INDEX, None, 1, -100, ONE * 0 + 3),
        call(ONE, A, INDEX, POSITIVE[0], 1, 0, POSITIVE[0, 2] * 2),
    ),
    "layer_norm": (call(A, [4], V, V),),
    "outer": (call(V, V),),
    "conv1d": (call(CUBE, CUBE),),
    "conv2d": (call(IMAGE, IMAGE, V[:2]),),
    "conv3d": (call(IMAGE[None], IMAGE[None]),),
    "to": (call(A, F64), call(INDEX, F64)),
}
CALLS |= {
    **each_of("softmax log_softmax", call(A, 1)),
    **each_of("dot vdot", call(V, V)),
    **each_of("asin acos atan asinh atanh", call(A / 3)),
    **each_of("atan2 heaviside", call(A, V)),
    **each_of("xlogy logaddexp2", call(A, POSITIVE + 1)),
    "acosh": (call(POSITIVE + 1),),
    "logit": (call(POSITIVE / 3),),
    "true_divide": (call(A, 3), call(INDEX, INDEX + 1)),
    "mm": (call(A, SQUARE),),
    "bmm": (call(CUBE, CUBE),),
    "mv": (call(A, V),),
}

# Calls in which the low words decide, or in which float64 is too far off to be compared. A clone
# has other low words than its original.
TIED = torch.tensor([[2, 2, -0.5, 2], [-0.5, 2, -0.5, -3], [2, -3, -0.5, -3]], dtype=F64)
SPECIAL = torch.tensor([np.nan, np.inf, -np.inf, 0.0, 0.3], dtype=F64)
MASKED = A.masked_fill(torch.ones(3, 4, dtype=torch.bool).tril(2), -np.inf)
DELICATE = {
    **each_of("floor ceil trunc round frac", call(TIED), call(TIED * 3)),
    **each_of(
        """subtract rsub floor_divide remainder fmod maximum minimum fmax fmin max min less
        less_equal greater greater_equal eq not_equal equal clamp_min clamp_max""",
        call(TIED, TIED.clone()),
        call(TIED, TIED),
    ),
    **each_of("argmax argmin sort", call(TIED, 0), call(TIED, 1), call(TIED, 1, True)),
    **each_of("amax amin", call(TIED, [0]), call(TIED, [1])),
    **each_of("isnan isinf isfinite nan_to_num", call(SPECIAL)),
    **each_of("log log2 log10", call(1 + A * 1e-12), call(POSITIVE * 1e200)),
    **each_of("expm1 log1p sinh tanh erf", call(A * 1e-12)),
    **each_of("exp exp2 sinh cosh sigmoid silu", call(A * 200)),
    **each_of("sin cos tan", call(torch.arange(1, 9, dtype=F64) * np.pi / 2), call(A * 1e9)),
    **each_of("var std var_mean std_mean", call(A + 1e12), call(A + 1e12, [1])),
    **each_of("softmax log_softmax", call(A * 30, 1), call(A + 1e6, 0)),
    **each_of("clamp hardtanh threshold", call(TIED, -0.5, 2)),
    **each_of("erfc gelu", call(A * 8)),
    "add": (call(A, -A),),
    "divide": tuple(call(TIED, TIED.clone(), rounding_mode=mode) for mode in ("floor", "trunc")),
    "pow": (call(1 + A * 1e-9, B * 1e10), call(POSITIVE, B * 100)),
    "topk": (call(TIED, 2), call(TIED, 2, 0, False)),
    "_to_copy": (call(TIED, dtype=torch.int64),),
    "_safe_softmax": (call(MASKED, 1),),
    "linalg_vector_norm": (call(A * 1e200), call(A * 1e-200, 3, [1])),
    "native_layer_norm": (call(A + 1e12, [4], V, B[0], 1e-5),),
    "hardtanh_backward": (call(A, TIED, -0.5, 2),),
    "threshold_backward": (call(A, TIED, 2),),
}
DELICATE["max"] += (call(TIED, 1),)
DELICATE["min"] += (call(TIED, 1),)

_SYNONYMS = {
    "abs": "absolute",
    "neg": "negative",
    "sgn": "sign",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "ne": "not_equal",
    "clip": "clamp",
    "norm": "linalg_vector_norm",
    "_unsafe_view": "view",
    "reshape": "view",
    "_index_put_impl": "index_put",
}
CALLS |= {synonym: CALLS[name] for synonym, name in _SYNONYMS.items()}
DELICATE |= {synonym: DELICATE[name] for synonym, name in _SYNONYMS.items() if name in DELICATE}

# The operands of `_foreach_<name>`: lists of tensors, and scalars for all items or for each.
_X, _Y, _Z = [A, V.flip(0)], [B, B[0]], [POSITIVE, POSITIVE[0]]
FOREACH_CALLS = {
    **each_of("neg abs reciprocal zero", call(_X)),
    **each_of("add sub", call(_X, _Y), call(_X, 0.1), call(_X, _Y, alpha=0.1)),
    **each_of("mul div maximum", call(_X, _Y), call(_X, 0.1), call(_X, [0.1, 0.3])),
    **each_of("addcmul addcdiv", call(_X, _Y, _Z), call(_X, _Y, _Z, [0.1, 0.3])),
    "sqrt": (call(_Z),),
    "pow": (call(_Z, _X), call(_X, 3)),
    "lerp": (call(_X, _Y, _Z), call(_X, _Y, 0.1)),
    "copy": (call(_X, _Y),),
}
