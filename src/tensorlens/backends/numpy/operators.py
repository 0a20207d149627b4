"""numpy's functions, methods and ufuncs, and Python's arithmetic, mapped onto the operations."""

from __future__ import annotations

from tensorlens.backends.numpy import linear_algebra, references
from tensorlens.backends.numpy.references import scan, takes
from tensorlens.operations.entry import Rule
from tensorlens.operations.operators import Operators, arg_extreme, as_is, binary, unary
from tensorlens.operations.table import OPERATIONS
from tensorlens.precision import DoubleWord, exponential, ordering

_ROWS: dict[str, Rule | None] = {
    """negative positive absolute abs,fabs=absolute sign square reciprocal sqrt exp exp2 expm1 log
    log2 log10 log1p sinh cosh tanh sin cos tan deg2rad radians=deg2rad rad2deg degrees=rad2deg
    floor ceil trunc fix=trunc rint isnan isinf isfinite signbit linalg.inv=inverse
    arcsin arccos arctan arcsinh arccosh arctanh erf erfc erfinv lgamma gammaln=lgamma logit
    cbrt gamma digamma psi=digamma erfcx erfcinv ndtri log_ndtr i0 i1 i0e i1e j0 j1 y0 y1 k0 k1
    k0e k1e expit=sigmoid ndtr=normal_cdf linalg.det=det linalg.slogdet=slogdet
    modf linalg.eigvals=eigvals linalg.eig=eig""": unary,
    """add subtract multiply divide true_divide=divide floor_divide remainder mod=remainder fmod
    divmod maximum minimum fmax fmin copysign hypot logaddexp arctan2 xlogy
    logaddexp2 heaviside ldexp beta betaln gammainc gammaincc jv yv iv kv complex
    less less_equal greater greater_equal equal
    not_equal matmul linalg.matmul=matmul dot inner vdot outer polyval""": binary,
    "power pow,float_power=power": lambda reference, a, b, /: reference(a, b),
    """getitem copy array asarray,asanyarray,ascontiguousarray,asfortranarray=array item float=item
    tolist real imag fft.fftshift,fft.ifftshift=rearrange bincount
    add.reduceat=gather_sums conjugate
    conj=conjugate concatenate append full take take_along_axis,repeat=take
    concat,stack,vstack,hstack,dstack,column_stack,block=concatenate
    squeeze,expand_dims,transpose,permute_dims,matrix_transpose,swapaxes,moveaxis=rearrange
    rollaxis,broadcast_to,split,array_split,hsplit,vsplit,delete,tile,roll,flip,fliplr=rearrange
    flipud,rot90,diag,diagflat,diagonal,tril,triu,sliding_window_view=rearrange""": as_is,
    "reshape,ravel,flatten=rearrange": references.reshape,
    "insert full_like": references.filling,
    "pad": references.pad,
    "meshgrid atleast_1d,atleast_2d,atleast_3d,broadcast_arrays=meshgrid": references.each,
    "where": references.where,
    "astype": references.astype,
    "zeros ones,eye,identity=zeros zeros_like ones_like=zeros_like": references.constant,
    "sum prod mean nansum nanmean": takes("a axis ~dtype ~out keepdims"),
    """add.reduce=sum multiply.reduce=prod maximum.reduce=max minimum.reduce=min
    logaddexp.reduce=logsumexp""": takes("a axis=0 ~dtype ~out keepdims"),
    "max amax=max min amin=min ptp": takes("a axis ~out keepdims"),
    "median nanmedian": takes("a axis * keepdims"),
    "cumsum cumulative_sum=cumsum cumprod cumulative_prod=cumprod": takes(
        "a axis ~dtype ~out", scan
    ),
    "add.accumulate=cumsum multiply.accumulate=cumprod": takes("a axis=0 ~dtype ~out", scan),
    "maximum.accumulate=accumulate": references.running(ordering.maximum),
    "minimum.accumulate=accumulate": references.running(ordering.minimum),
    "logaddexp.accumulate=accumulate": references.running(exponential.logaddexp),
    "var std nanvar nanstd": takes("a axis ~dtype ~out ddof|correction keepdims"),
    "average": takes("a axis=None weights * keepdims=False", references.average),
    "argmax argmin": takes("a axis ~out * keepdims", arg_extreme),
    # Always stable, which is a right answer for every `kind`.
    "argsort": takes("a axis=-1 ~kind * ~stable", scan),
    "sort": takes("a axis=-1 ~kind * ~stable", references.sort),
    "linalg.norm=norm": references.norm,
    "round around=round": takes("a decimals"),
    "trace": takes("a offset axis1 axis2"),
    "nan_to_num": takes("x * nan posinf neginf"),
    "clip": takes("a a_min|min|low a_max|max|high"),
    "diff": takes("a n=1 axis=-1 prepend|before append|after"),
    "tensordot": references.tensordot,
    "convolve=convolution": references.convolve,
    "correlate=convolution": references.correlate,
    "einsum": references.einsum,
    "linalg.solve=solve": references.solve,
    "linalg.cholesky=cholesky": takes("a * upper"),
    "linalg.qr=qr": takes("a mode='reduced'", linear_algebra.qr),
    "linalg.eigh=eigh": takes("a UPLO|half='L'", linear_algebra.eigh),
    "linalg.eigvalsh=eigvalsh": takes("a UPLO|half='L'", linear_algebra.eigvalsh),
    "linalg.svd=svd": takes("a full_matrices=True compute_uv=True hermitian", linear_algebra.svd),
    "linalg.svdvals=svdvals": lambda reference, x, /: reference(DoubleWord.of(x))[1],
    "linalg.lstsq=lstsq": takes("a b rcond", linear_algebra.lstsq),
    "linalg.pinv=pinv": linear_algebra.pinv,
    "fft.fft=fourier": references.fft(inverse=False, half=False),
    "fft.ifft=fourier": references.fft(inverse=True, half=False),
    "fft.rfft=fourier": references.fft(inverse=False, half=True),
    "fft.irfft=fourier": references.fft(inverse=True, half=True),
    "vecdot,linalg.vecdot=dot": references.vecdot,
    "add.at=add_at": references.add_at,
    "partition=sort": references.by_order,
    "interp": references.interp,
    "linspace": references.linspace,
    "arange": references.arange,
    """int copyto fill setitem put putmask,place,put_along_axis=put fill_diagonal ix=meshgrid
    ediff1d=diff kron left_shift nancumsum=cumsum
    nanprod=prod nancumprod=cumprod nanmax=max nanmin=min trapezoid trapz=trapezoid
    linalg.vector_norm,linalg.matrix_norm=norm linalg.trace=trace
    linalg.outer=outer matvec,vecmat,linalg.multi_dot=dot
    linalg.tensordot=tensordot isclose allclose=isclose
    fft.*fft2,fft.*fftn,fft.hfft,fft.ihfft=fourier roots polynomial.polynomial.polyfit=polyfit
    polyfit linalg.*=linear_algebra argpartition=argsort nanargmax=argmax nanargmin=argmin nonzero
    flatnonzero,argwhere=nonzero unique packbits unpackbits=packbits piecewise fromiter
    unique_*,union1d,intersect1d,setdiff1d,setxor1d,trim_zeros,extract,compress=unique
    bitwise_*,logical_*,bit_*,invert,right_shift=bitwise apply_along_axis=piecewise
    empty ndarray=empty empty_like random.shuffle=shuffle math.remainder=remainder""": None,
}

# Where numpy has another name for one of `math`'s functions, or means something else by its name.
_FROM_MATH = {
    "asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2", "asinh": "arcsinh",
    "acosh": "arccosh", "atanh": "arctanh", "pow": "power", "fabs": "absolute", "fsum": "sum",
    "remainder": "math.remainder",
}  # fmt: skip


def _spell(name: str) -> str:
    bare = name.removeprefix("math.")
    return name.strip("_") if bare == name else _FROM_MATH.get(bare, bare)


OPERATORS = Operators("numpy", OPERATIONS, _ROWS, spell=_spell)
