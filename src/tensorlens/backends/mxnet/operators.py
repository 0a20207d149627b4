"""MXNet's operators, mapped onto the operations, with the signatures of those that have references.

Many keep a constant in float32 even for float64. So one is listed only if it is known to keep all
its digits, or has a substitute: a reference that is wrong from the eighth is worse than none.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorlens.backends.numpy.references import takes
from tensorlens.operations.entry import Rule
from tensorlens.operations.operators import Operator, Operators, Reference, binary, unary
from tensorlens.operations.table import OPERATIONS
from tensorlens.precision.double import DoubleWord, quiet
from tensorlens.precision.errors import require
from tensorlens.precision.layers import transposed
from tensorlens.precision.matmul import matmul


@quiet
def redo_in_double_words(
    operator: Operator, args: Sequence[object], options: dict[str, object]
) -> DoubleWord:
    """The result's shape may be flat."""
    # is_int only tells how the scalar was written.
    options = {key: x for key, x in options.items() if x is not None and key != "is_int"}
    require(options.pop("dtype", "float64") == "float64", "another dtype")
    return DoubleWord.of(operator.redo(moved, [DoubleWord.of(x) for x in args], options))


def moved(*_: object) -> None:
    """Marks an operator that the engine runs on each word."""


def _reduce(reference: Reference, x: DoubleWord, axis: Any = None, exclude: object = False) -> Any:
    require(axis != (), "an empty tuple of axes")
    if exclude and axis is not None:
        kept = {each % x.ndim for each in ([axis] if isinstance(axis, int) else axis)}
        axis = tuple(each for each in range(x.ndim) if each not in kept)
    return reference(x, axis)


def _dot(reference: Reference, a: DoubleWord, b: DoubleWord, **flags: object) -> Any:
    require(a.ndim <= 2 and b.ndim <= 2 and a.ndim and b.ndim, "dot beyond matrices")
    a = transposed(a) if flags.get("transpose_a") and a.ndim == 2 else a
    return reference(a, transposed(b) if flags.get("transpose_b") and b.ndim == 2 else b)


def _fully_connected(_: Reference, x: DoubleWord, weight: DoubleWord, **options: Any) -> DoubleWord:
    rows = x.reshape([x.shape[0], math.prod(x.shape[1:])]) if options["flatten"] else x
    product = matmul(rows, transposed(weight))
    return product if options["no_bias"] or "bias" not in options else product + options["bias"]


def _activation(reference: Reference, x: DoubleWord, act_type: str) -> Any:
    require(act_type in ("relu", "sigmoid", "tanh"), act_type)
    return OPERATORS.get(act_type).redo(reference.func, [x], {})


_ROWS: dict[str, Rule | None] = {
    """negative absolute abs=absolute sign square reciprocal sqrt exp expm1 log log2 log10 log1p
    sinh cosh tanh sin cos tan floor ceil trunc relu sigmoid""": unary,
    "add subtract multiply divide power maximum minimum matmul": binary,
    "rsubtract=subtract rdivide=divide rpower=power": lambda reference, a, b, /: reference(b, a),
    """transpose,SwapAxis,Reshape,reshape,Flatten,expand_dims,squeeze,slice,slice_axis=rearrange
    SliceChannel,split,split_v2,broadcast_to,broadcast_axis,tile,repeat,reverse,flip,roll=rearrange
    concatenate Concat,stack=concatenate""": moved,
    "sum mean prod max min": takes("x axis ~keepdims exclude", _reduce),
    "var std": takes("x axis ~dtype ~out ddof|correction keepdims"),
    "softmax log_softmax": takes("x axis=-1"),
    "dot=matmul": takes("a b transpose_a transpose_b", _dot),
    "FullyConnected=linear": takes(
        "x weight bias * ~num_hidden no_bias=False flatten=True", _fully_connected
    ),
    "Activation=layer": _activation,
    """astype copy Dropout,Pad,delete,diag,diagonal,im2col,moveaxis,rot90,tril,one_hot=rearrange
    slice_like,reshape_like,broadcast_like,depth_to_space,space_to_depth=rearrange
    hstack,vstack,dstack,column_stack,rnn_param_concat=concatenate atleast_1d,atleast_2d=meshgrid
    take Embedding,pick,gather_nd,batch_take,boolean_mask=take slice_assign=slice_scatter
    masked_fill masked_scatter scatter_set_nd=index_copy index_copy where zeros ones,eye=zeros
    where_lscalar,where_rscalar=where identity=zeros zeros_like ones_like=zeros_like full full_like
    clip sort topk=sort add_n=add diff rsqrt cbrt rcbrt=special_function average bincount cumsum
    nansum norm trace moments=var LayerNorm=layer_norm BatchNorm,InstanceNorm,GroupNorm=batch_norm
    Convolution,Deconvolution=convolution batch_dot,linalg_gemm,linalg_gemm2=matmul einsum tensordot
    solve cholesky,linalg_*=linear_algebra fix=trunc round around=round rint hypot erf erfinv
    mod,rmod=remainder arctanh arcsin arccos arctan arcsinh arccosh
    arctan2 arctan2_scalar,rarctan2_scalar=arctan2 gamma=special_function
    gammaln=lgamma degrees=rad2deg radians=deg2rad argmax argmin argsort nonzero unique
    arange arange_like=arange linspace empty bernoulli random_*_like=random_like
    softsign,smooth_l1,softmin,SoftmaxOutput,softmax_cross_entropy,Pooling,UpSampling,RNN=layer
    AdaptiveAvgPooling2D,SequenceMask,SequenceLast,SequenceReverse=layer
    bitwise_*,*logical_*=bitwise
    *equal,*equal_scalar,*greater,greater_scalar,*lesser,lesser_scalar,less,less_scalar=indicator
    """: None,
}
_OPERANDS = {
    "rdivide": "b:divisor a",
    "rpower": "y:exponent x",
    "Embedding": "indices:index weight",
    "scatter_set_nd": "x source index:index",
    "index_copy": "x index:index source",
    "full": "_ value:fill",
}

OPERATORS = Operators("mxnet", OPERATIONS, _ROWS, _OPERANDS)
