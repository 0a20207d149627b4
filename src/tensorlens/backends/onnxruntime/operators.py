"""ONNX's operators, mapped onto the operations.

Only those listed are redone: the reference evaluator works some others out in float32.
"""

from __future__ import annotations

from typing import Any

from tensorlens.operations.entry import Rule
from tensorlens.operations.operators import Operators, Reference, as_is, binary, takes, unary
from tensorlens.operations.table import OPERATIONS
from tensorlens.precision.errors import require


def _reduction(reference: Reference, x: Any, given: Any = None, /, **options: Any) -> Any:
    """The axes are an attribute in older opsets, and an input in newer ones."""
    require(not options.get("noop_with_empty_axes"), "noop_with_empty_axes")
    axes = options.get("axes") or (None if given is None else given.tolist()) or None
    keepdims = bool(options.get("keepdims", 1))
    return takes("x axis keepdims")(reference, x, axes and tuple(axes), keepdims)


_ROWS: dict[str, Rule | None] = {
    """Neg=negative Abs=absolute Sign=sign Reciprocal=reciprocal Sqrt=sqrt Exp=exp Log=log Sin=sin
    Cos=cos Tan=tan Sinh=sinh Cosh=cosh Tanh=tanh Erf=erf Sigmoid=sigmoid Relu=relu Floor=floor
    Ceil=ceil Round=rint IsNaN=isnan""": unary,
    """Add=add Sub=subtract Mul=multiply Div=divide MatMul=matmul Max=maximum Min=minimum Less=less
    LessOrEqual=less_equal Greater=greater GreaterOrEqual=greater_equal Equal=equal""": binary,
    "Pow=power": lambda reference, a, b, /: reference(a, b),
    "Softmax=softmax LogSoftmax=log_softmax": takes("x axis=-1"),
    "ReduceSum=sum ReduceMean=mean ReduceProd=prod ReduceMax=max ReduceMin=min": _reduction,
    "ReduceLogSumExp=logsumexp": _reduction,
    """Identity,Dropout,Cast,CastLike=copy Gather,GatherElements,GatherND=take Concat=concatenate
    Reshape,Flatten,Squeeze,Unsqueeze,Transpose,Expand,Slice,Split,Tile,Trilu=rearrange
    DepthToSpace,SpaceToDepth=rearrange""": as_is,
    """Gemm=linear Conv,ConvTranspose=convolution Einsum=einsum Sum=add CumSum=cumsum Where=where
    LayerNormalization,RMSNormalization=layer_norm ReduceL1,ReduceL2=norm ReduceSumSquare=var
    BatchNormalization,InstanceNormalization=batch_norm AveragePool,GlobalAveragePool=mean
    MaxPool=max_pool Clip=clip Pad=pad Gelu=gelu ArgMax=argmax ArgMin=argmin TopK=sort IsInf=isinf
    LeakyRelu,PRelu,Elu,HardSigmoid,HardSwish,Softplus=layer And,Or,Not=bitwise""": None,
}

OPERATORS = Operators("onnxruntime", OPERATIONS, _ROWS, {"CastLike": "x like:like"})
