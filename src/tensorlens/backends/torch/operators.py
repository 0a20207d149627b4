"""aten's operators, mapped onto the operations. `add_` and `_softmax` go by `add` and `softmax`."""

from __future__ import annotations

import operator

import torch

from tensorlens.backends.torch import convolutions, linear_algebra, pooling, signatures
from tensorlens.backends.torch.signatures import takes
from tensorlens.operations.entry import Rule
from tensorlens.operations.operators import Operator, Operators, arg_extreme, as_is, binary, unary
from tensorlens.operations.table import OPERATIONS
from tensorlens.precision import exponential, ordering
from tensorlens.precision.double import DoubleWord, exact, lift
from tensorlens.precision.errors import require

_FLASH = "scaled_dot_product_flash_attention_for_cpu"
_OVER = "dim|axis keepdim|keepdims"
_FLASH_OPTIONS = "dropout_p is_causal|causal=False * attn_mask|mask=None scale=None"
_POLYNOMIALS = [x for x in OPERATIONS if x.endswith(tuple("_t _u _v _w _h _he _l _p".split()))]

_ROWS: dict[str, Rule | None] = {
    """negative neg=negative positive absolute abs=absolute square reciprocal sqrt rsqrt exp exp2
    expm1 log log2 log10 log1p sigmoid sinh cosh tanh sin cos tan deg2rad rad2deg erf erfc floor
    ceil trunc frac relu isnan isinf isfinite signbit trace linalg_inv=inverse
    asin=arcsin acos=arccos atan=arctan asinh=arcsinh acosh=arccosh atanh=arctanh lgamma erfinv
    digamma i0 special_i0e=i0e special_i1=i1 special_i1e=i1e special_erfcx=erfcx special_ndtri=ndtri
    special_log_ndtr=log_ndtr special_airy_ai=airy_ai special_spherical_bessel_j0=spherical_j0
    special_bessel_j0=j0 special_bessel_j1=j1 special_bessel_y0=y0 special_bessel_y1=y1
    special_modified_bessel_i0=i0 special_modified_bessel_i1=i1 special_modified_bessel_k0=k0
    special_modified_bessel_k1=k1 special_scaled_modified_bessel_k0=k0e angle
    special_scaled_modified_bessel_k1=k1e linalg_matrix_exp=matrix_exp""": unary,
    " ".join(f"special_{'_polynomial_'.join(x.rsplit('_', 1))}={x}" for x in _POLYNOMIALS): binary,
    "linalg_eig=eig linalg_eigvals=eigvals": lambda reference, a, /: reference(a),
    "logit": takes("x ~eps", eps=lambda _: require(False, "eps")),
    """multiply mul=multiply floor_divide remainder fmod maximum minimum fmax fmin copysign hypot
    logaddexp less lt=less less_equal le=less_equal greater gt=greater greater_equal eq=equal
    ge=greater_equal not_equal ne=not_equal matmul mm,bmm,mv,dot=matmul vdot outer
    xlogy atan2=arctan2 logaddexp2 heaviside complex polar polygamma special_zeta=zeta
    igamma=gammainc igammac=gammaincc""": binary,
    """pow=power lerp where clip clamp,clamp_min=clip round nan_to_num tensordot
    gelu gelu_backward=gelu_gradient native_layer_norm=layer_norm""": as_is,
    """alias,detach,contiguous,lift_fresh,lift_fresh_copy,t,transpose,permute,movedim=rearrange
    numpy_T,mT,expand,squeeze,unsqueeze,flatten,unflatten,select,slice,narrow,diagonal=rearrange
    unfold,split,chunk,split_with_sizes,unbind,repeat,roll,flip,tril,triu,diag=rearrange
    diag_embed,select_backward,slice_backward,diagonal_backward=rearrange
    reflection_pad1d,reflection_pad2d,replication_pad1d,replication_pad2d=rearrange
    upsample_nearest?d,upsample_nearest_exact?d=rearrange
    clone=copy conj_physical=conjugate cat,stack=concatenate index,masked_select,embedding=take
    gather index_select=gather slice_scatter select_scatter=slice_scatter masked_fill masked_scatter
    constant_pad_nd=constant_pad index_copy index_fill""": signatures.moved,
    """tanh_backward,sigmoid_backward,silu_backward,threshold,leaky_relu,softplus=layer
    softplus_backward,softmax_backward_data,log_softmax_backward_data,native_dropout_backward=layer
    native_layer_norm_backward,nll_loss_forward,nll_loss_backward,nll_loss,nll_loss_nd=layer
    threshold_backward=relu_gradient leaky_relu_backward,hardtanh_backward=kink_gradient layer_norm
    dist,binary_cross_entropy=layer linear conv1d,conv2d,conv3d=convolution
    to,type_as=astype""": signatures.decomposed,
    "cross_entropy_loss=layer": signatures.cross_entropy,
    """zeros ones,eye=zeros zero zeros_like ones_like,new_zeros,new_ones=zeros_like full full_like
    new_full scalar_tensor=scalar""": signatures.filled,
    "to_copy=astype": signatures.to_copy,
    "copy=copyto fill": signatures.copy,
    "view,unsafe_view,reshape=rearrange": signatures.view,
    "local_scalar_dense=item": lambda _, x: x.reshape([]),
    "arange": signatures.arange,
    "linspace": signatures.linspace,
    "equal": lambda reference, a, b: a.shape == b.shape and bool(reference(a, b).all()),
    "add subtract sub=subtract": signatures.with_alpha,
    "rsub=subtract": lambda rule, a, b, alpha=1: signatures.with_alpha(rule, b, a, alpha),
    "divide div,true_divide=divide": signatures.divide,
    "addcmul": signatures.plus_scaled(operator.mul),
    "addcdiv=addcmul": signatures.plus_scaled(operator.truediv),
    "sign sgn=sign": lambda _, x: exact(torch.sign(DoubleWord.of(x).hi)),  # 0 for NaN, unlike numpy
    "clamp_max=clip": takes("x max|high"),
    "hardtanh=clip": takes("x min_val|low=-1 max_val|high=1"),
    "silu=layer": lambda _, x: x * exponential.sigmoid(x),
    "dropout=layer": signatures.dropout,
    "sum nansum prod mean amax=max amin=min logsumexp": takes(f"x {_OVER}"),
    "var std var_mean=var std_mean=std": takes(
        "x dim|axis unbiased|correction keepdim|keepdims=False", signatures.spread
    ),
    "norm linalg_vector_norm=norm": takes(f"x ord|order {_OVER}"),
    "max": signatures.extreme(ordering.maximum, ordering.argmax),
    "min": signatures.extreme(ordering.minimum, ordering.argmin),
    "argmax argmin": takes(f"x {_OVER}", arg_extreme),
    "sort": takes("x dim|axis=-1 descending=False * ~stable", signatures.sort),
    "topk=sort": takes("x k dim|axis=-1 largest|descending=True sorted", signatures.topk),
    # In `_softmax`, the third is a flag that widens the result.
    "cumsum cumprod softmax log_softmax safe_softmax": takes("x dim|axis ~dtype"),
    "diff": takes("x n=1 dim|axis=-1 prepend|before append|after"),
    "addmm,addmv,addbmm,baddbmm=matmul": signatures.plus_product,
    "einsum": lambda reference, equation, tensors, *, path=None: reference(
        equation, lift(*tensors)
    ),
    "linalg_solve=solve": linear_algebra.solve,
    "linalg_solve_ex=solve": takes("a b * left ~check_errors", linear_algebra.solve_ex),
    "linalg_inv_ex=inverse": linear_algebra.inverse_ex,
    "linalg_det=det linalg_slogdet=slogdet": linear_algebra.determinant,
    "linalg_lu_factor_ex=lu": linear_algebra.lu_factor,
    "linalg_lu=lu": linear_algebra.lu,
    "lu_unpack=lu": linear_algebra.lu_unpack,
    "put=index_put": signatures.put,
    "trilinear=einsum": signatures.trilinear,
    "linalg_lu_solve=lu_solve": linear_algebra.lu_solve,
    "linalg_solve_triangular=triangular_solve": linear_algebra.solve_triangular,
    "triangular_solve": linear_algebra.triangular_solve,
    "linalg_cholesky_ex=cholesky": linear_algebra.cholesky_ex,
    "cholesky cholesky_solve": as_is,
    "cholesky_inverse=cholesky_solve": linear_algebra.cholesky_inverse,
    "linalg_qr=qr": linear_algebra.qr,
    "geqrf=reflections": as_is,
    "linalg_householder_product=reflected": lambda rule, a, taus: rule(a, taus, a.shape[-1]),
    "ormqr=reflected": linear_algebra.ormqr,
    "linalg_eigh=eigh": linear_algebra.eigh,
    "linalg_svd=svd": linear_algebra.svd,
    "linalg_lstsq=lstsq": linear_algebra.lstsq,
    "linalg_pinv=pinv": linear_algebra.pinv,
    "fft_c2c=fourier": signatures.fft(inverse=None, half=False),
    "fft_r2c=fourier": signatures.fft(inverse=False, half=True),
    "fft_c2r=fourier": signatures.fft(inverse=True, half=True),
    """max_pool?d_with_indices_backward,*_max_pool?d_backward,col2im=gather_sums
    upsample_nearest*d_backward,re*_pad?d_backward,unfold_backward=gather_sums bincount""": as_is,
    "fractional_max_pool?d=sort": pooling.fractional,
    "avg_pool?d=mean_pool": pooling.average,
    "avg_pool?d_backward=mean_pool": pooling.average_backward,
    "adaptive_avg_pool?d=mean_pool": pooling.adaptive,
    "adaptive_avg_pool?d_backward=mean_pool": pooling.adaptive_backward,
    "index_put index_put_impl=index_put": signatures.index_put,
    "scatter": signatures.scatter,
    "index_reduce=add_at": signatures.index_reduce,
    "embedding_renorm=layer": signatures.renormalised,
    "index_add=add_at": signatures.index_add,
    "scatter_add=add_at": signatures.scatter_add,
    "scatter_reduce=add_at": signatures.scatter_reduce,
    "cdist_forward=norm": signatures.distances,
    "pdist_forward=norm": signatures.pair_distances,
    "logcumsumexp=accumulate": signatures.running_logsumexp,
    "embedding_dense_backward=embedding_gradient": signatures.embedding_backward,
    "binary_cross_entropy_backward=layer": signatures.binary_cross_entropy_backward,
    "mse_loss": signatures.mse_loss,
    "mse_loss_backward=layer": signatures.mse_loss_backward,
    "scaled_dot_product_attention=attention": takes(
        "q k v attn_mask|mask=None dropout_p is_causal|causal=False * scale=None",
        signatures.attention,
    ),
    f"{_FLASH}=attention": takes(f"q k v {_FLASH_OPTIONS}", signatures.flash_attention),
    # `out` and `logsumexp` only save the kernel work: both follow from the other operands.
    f"{_FLASH}_backward=layer": takes(
        f"grad q k v ~out ~logsumexp {_FLASH_OPTIONS}", signatures.flash_attention_backward
    ),
    "convolution": convolutions.convolution,
    "convolution_backward=layer": convolutions.convolution_backward,
    """item tolist real imag conj=conjugate take take_along_dim,repeat_interleave=take meshgrid
    broadcast_tensors,atleast_1d,atleast_2d,atleast_3d=meshgrid fill_diagonal
    concat,concatenate,vstack,hstack,dstack,column_stack=concatenate
    rot90,tile,ravel,swapaxes,moveaxis,broadcast_to,fliplr,flipud,pixel_shuffle,im2col=rearrange
    select_copy,slice_copy,view_copy,t_copy,transpose_copy,permute_copy,expand_copy=rearrange
    kthvalue=sort max_pool2d_with_indices,max_pool2d=max_pool kron inner nanmean
    trapezoid trapz=trapezoid native_batch_norm,cudnn_batch_norm,native_group_norm=batch_norm
    cudnn_rnn_flatten_weight=concatenate linear_backward=linear
    special_entr=xlogy fused_adam*,fused_sgd,fused_adagrad=optimizer_step
    isclose allclose=isclose argsort nonzero argwhere=nonzero unique unique2=unique
    unique_consecutive,unique_dim=unique
    hardshrink_backward,softshrink_backward,hardsigmoid_backward,max_pool2d_backward=kink_gradient
    linalg_lu*,lu_*=lu fft_*fft,fft_*fft?=fourier
    linalg_*,cholesky*=linear_algebra bernoulli rand*_like=random_like
    bitwise_*,logical_*,and,or,xor,iand,ior,ixor,lshift,rshift,ilshift,irshift,hash_tensor=bitwise
    empty empty_strided,empty_permuted=empty empty_like new_empty*=empty_like""": None,
}
_OPERANDS = dict.fromkeys(
    ["index_add", "scatter_add", "scatter_reduce", "index_reduce"], "x _ index:index source"
)
_FOR_A_READER = {"to_copy": "to", "local_scalar_dense": "item"}

OPERATORS = Operators("torch", OPERATIONS, _ROWS, _OPERANDS)


def operator_named(name: str) -> Operator:
    return OPERATORS.get(name, _FOR_A_READER.get(name.strip("_"), ""))
