"""What kind of arithmetic each operation does. numpy's and torch's names share one table."""

from __future__ import annotations

from enum import Enum, auto
from functools import cache


class Kind(Enum):
    CAST = auto()  # one operand's values, in another array or dtype
    MOVE = auto()  # picks and arranges values
    ADD = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    POWER = auto()
    ROOT = auto()
    EXP = auto()
    LOG = auto()
    SUM = auto()  # many terms added inside one kernel
    PRODUCT = auto()  # many factors
    CONTRACTION = auto()  # sums of products
    SOLVE = auto()
    STEP = auto()  # piecewise constant, so a tiny error can flip it
    OTHER = auto()


_NAMES = {
    Kind.CAST: "astype to copy clone assign tensor array asarray asanyarray item float int "
    "ascontiguousarray asfortranarray type_as contiguous copyto fill",
    Kind.MOVE: "getitem setitem tolist cat concatenate concat stack vstack hstack dstack "
    "column_stack append insert delete index index_select gather take take_along_axis embedding "
    "reshape flatten ravel squeeze expand_dims transpose swapaxes moveaxis broadcast_to flip "
    "flipud fliplr roll rot90 repeat repeat_interleave tile tril triu diag diagonal diag_embed "
    "where masked_fill masked_select masked_scatter index_copy index_fill constant_pad_nd "
    "split array_split meshgrid atleast_1d atleast_2d zeros ones full eye identity zeros_like "
    "ones_like full_like new_zeros new_ones new_full scalar_tensor zero fill_diagonal put putmask "
    "select_backward slice_backward select_scatter slice_scatter real imag conj conjugate "
    "neg negative positive relu clip clamp clamp_min clamp_max maximum minimum max min amax "
    "amin sort topk kthvalue max_pool2d_with_indices threshold_backward select_copy slice_copy "
    "view_copy t_copy transpose_copy permute_copy expand_copy pixel_shuffle im2col",
    Kind.ADD: "add sub subtract rsub addcmul addcdiv lerp diff",
    Kind.MULTIPLY: "mul multiply outer kron",
    Kind.DIVIDE: "div divide true_divide reciprocal",
    Kind.POWER: "pow power float_power square abs absolute left_shift",
    Kind.ROOT: "sqrt rsqrt cbrt",
    Kind.EXP: "exp exp2 softmax safe_softmax sigmoid expit",
    Kind.LOG: "log log2 log10 log1p logit",
    Kind.SUM: "sum nansum mean nanmean average cumsum nancumsum var std var_mean std_mean trace "
    "add.reduce add.accumulate add.at norm linalg.norm linalg_vector_norm index_add scatter_add "
    "trapz trapezoid bincount mse_loss native_layer_norm native_batch_norm native_group_norm",
    Kind.PRODUCT: "prod cumprod multiply.reduce multiply.accumulate",
    Kind.CONTRACTION: "matmul mm bmm addmm baddbmm mv addmv dot vdot inner einsum tensordot linear "
    "convolution convolve correlate conv1d conv2d conv3d",
    Kind.STEP: "floor ceil trunc fix round rint around sign sgn floor_divide heaviside",
}
# MXNet's own spellings. The comparisons of `mx.nd` give floats, which makes them steps.
_MXNET_NAMES = {
    Kind.CAST: "asnumpy",
    Kind.MOVE: "slice slice_axis slice_like slice_assign Reshape reshape_like Flatten Concat "
    "SwapAxis SliceChannel split_v2 broadcast_axis broadcast_like reverse Pad Embedding pick "
    "gather_nd scatter_set_nd one_hot Dropout rnn_param_concat boolean_mask",
    Kind.ADD: "add_n",
    Kind.SUM: "moments LayerNorm BatchNorm InstanceNorm GroupNorm",
    Kind.CONTRACTION: "FullyConnected Convolution Deconvolution batch_dot linalg_gemm linalg_gemm2",
    Kind.STEP: " ".join(
        f"broadcast_{test} {test}_scalar"
        for test in ("equal", "not_equal", "greater", "greater_equal", "lesser", "lesser_equal")
    ),
}
_KINDS = {
    name: kind for kind, names in (*_NAMES.items(), *_MXNET_NAMES.items()) for name in names.split()
}

# The result does not depend on what these find in the array that they write to.
REPLACING = frozenset({"copy", "copyto", "fill", "zero"})
# Integer results of these kinds are numbers, which can wrap round.
INTEGER_ARITHMETIC = frozenset(
    {Kind.CAST, Kind.ADD, Kind.MULTIPLY, Kind.POWER, Kind.SUM, Kind.PRODUCT, Kind.CONTRACTION}
)
# The operand whose sign a backward kernel branches on. The twin must take the real run's branch.
BRANCH_OPERAND = dict.fromkeys(
    [
        "threshold_backward",
        "hardtanh_backward",
        "leaky_relu_backward",
        "hardshrink_backward",
        "softshrink_backward",
        "hardsigmoid_backward",
    ],
    1,
) | {"sgn": 0, "sign": 0}
MODULO = frozenset({"remainder", "mod", "fmod", "frac"})
SHAPED_BY_VALUES = frozenset(
    ["nonzero", "flatnonzero", "argwhere", "where", "unique", "unique2", "arange"]
)
# Rounding to nearest may go either way at a tie, and both are right.
ROUNDS_TO_NEAREST = frozenset({"round", "rint", "around"})


ADDITIVE = (Kind.ADD, Kind.SUM)
# Besides logarithms, roots and divisions: what is infinite at some finite argument.
POLES = frozenset(
    "arctanh atanh tan lgamma digamma gammaln erfinv ndtri xlogy special_entr entr".split()
)
_BIT_PATTERNS = tuple("bit hash invert shift lshift rshift ilshift and or xor not".split())


@cache
def can_wrap(name: str) -> bool:
    """Whether an integer result of integer operands is a number, and not a pattern or a choice."""
    name, kind = plain_name(name), kind_of(name)
    if kind in (Kind.OTHER, Kind.SOLVE):
        return not any(part.startswith(_BIT_PATTERNS) or "pack" in part for part in name.split("_"))
    return kind in INTEGER_ARITHMETIC or name in ("neg", "negative", "setitem", "index_put")


@cache
def plain_name(name: str) -> str:
    """`add_` and `_softmax` are `add` and `softmax` to a reader."""
    name = name.strip("_")
    return {"to_copy": "to", "local_scalar_dense": "item"}.get(name, name)


@cache
def kind_of(name: str) -> Kind:
    name = plain_name(name)
    if name not in _KINDS and name.startswith(
        ("linalg", "cholesky", "triangular_solve", "polyfit")
    ):
        return Kind.SOLVE
    return _KINDS.get(name, Kind.OTHER)
