"""JAX's primitives, mapped onto the operations. One that is not listed is redone in float64."""

from __future__ import annotations

from tensorlens.backends.jax import references
from tensorlens.operations.entry import Rule
from tensorlens.operations.operators import Operators, as_is, binary, unary
from tensorlens.operations.table import OPERATIONS

_ROWS: dict[str, Rule | None] = {
    """neg=negative abs=absolute sign square sqrt rsqrt cbrt exp exp2 expm1 log log1p sin cos tan
    sinh cosh tanh logistic=sigmoid asin=arcsin acos=arccos atan=arctan asinh=arcsinh
    acosh=arccosh atanh=arctanh erf erfc erf_inv=erfinv lgamma digamma bessel_i0e=i0e
    bessel_i1e=i1e floor ceil is_finite=isfinite log2 cholesky eigvals inv=inverse""": unary,
    """add add_any=add sub=subtract mul=multiply div=divide rem=fmod max=maximum min=minimum
    atan2=arctan2 igamma=gammainc igammac=gammaincc polygamma zeta complex lt=less le=less_equal
    gt=greater ge=greater_equal eq=equal ne=not_equal solve""": binary,
    "pow=power": lambda reference, a, b, /: reference(a, b),
    "integer_pow=power": references.integer_power,
    """broadcast_in_dim,reshape,transpose,squeeze,rev,slice,split,unstack,tile=rearrange
    concatenate stack=concatenate dynamic_slice=take dynamic_update_slice=slice_scatter
    scatter=index_copy pad=constant_pad real imag conj=conjugate reduce_window_sum=gather_sums
    """: as_is,
    "astype copy promotion=copy jit=fused": references.cast,
    "iota=linspace": references.counts,
    "select_n=where": references.select,
    "clamp=clip": references.clamp,
    "gather=take": references.gather,
    "scatter-add,scatter-sub=add_at": references.scatter_add,
    "reduce_sum=sum reduce_prod=prod reduce_max=max reduce_min=min": references.over_axes,
    "argmax argmin": references.position,
    "cumsum cumprod": references.running,
    "cumlogsumexp=accumulate": references.running_logsumexp,
    "sort": references.sort,
    """top_k=sort cummax,cummin,reduce_window_max,reduce_window_min,scatter-max,scatter-min=max
    """: references.by_order,
    "dot_general=einsum": references.dot,
    "conv_general_dilated=convolution": references.convolution,
    "fft=fourier": references.fourier,
    "round=rint": references.nearest,
    "eig": references.eig,
    "lu": references.lu,
    "triangular_solve": references.triangular_solve,
    "qr": references.qr,
    "eigh": references.eigh,
    "svd svdvals": references.svd,
    """lt_to=less le_to=less_equal eq_to=equal shift_left=left_shift
    and,or,xor,not,reduce_and,reduce_or,reduce_xor,shift_right_*=bitwise
    clz,population_count=packbits lu_pivots_to_permutation=bitwise
    select_and_scatter_add=kink_gradient scatter-mul=prod
    geqrf,geqp3,householder_product,tridiagonal_solve,schur,hessenberg=linear_algebra""": None,
}
_OPERANDS = {
    "scatter": "x index:index source",
    "pad": "x value:fill",
    "clamp": "low x high",
    "select_n": "which:index x y",
}

OPERATORS = Operators("jax", OPERATIONS, _ROWS, _OPERANDS)
