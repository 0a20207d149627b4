"""The calls that the sweep makes of each numpy function, by numpy's name."""

import numpy as np

from tests.backends.calls import call, each_of

RNG = np.random.default_rng(0)
A, B, SQUARE = RNG.normal(size=(3, 4)), RNG.normal(size=(3, 4)), RNG.normal(size=(4, 4))
V, POSITIVE, HOLES = A[0], abs(A) + 0.1, np.where(A > 1, np.nan, A)
INDEX = np.array([[2, 0, 1, 1]])

ALONG = call(A), call(A, 1), call(A, axis=0, keepdims=True)
CALLS = {
    **each_of(
        """negative positive absolute sign square reciprocal exp exp2 expm1 sinh cosh tanh sin cos
        tan deg2rad rad2deg floor ceil trunc isnan isinf isfinite signbit rint""",
        call(POSITIVE),
        call(A * 3),
        call(np.float64(2.5)),
    ),
    **each_of("sqrt log log2 log10 log1p", call(POSITIVE), call(np.float64(2.5))),
    **each_of(
        """add subtract multiply divide floor_divide remainder fmod maximum minimum fmax fmin
        copysign hypot logaddexp less less_equal greater greater_equal equal not_equal""",
        call(A, V),
        call(2, A),
    ),
    **each_of("power float_power divmod", call(POSITIVE, B), call(A, 2), call(2.0, INDEX + 1)),
    **each_of("sum prod mean max min ptp median", *ALONG, call(A, (0, 1)), call(INDEX)),
    **each_of("argmax argmin", *ALONG, call(HOLES, 1), call(A, keepdims=True)),
    **each_of("var std", *ALONG, call(A, ddof=1), call(INDEX)),
    **each_of("nansum nanmean", call(HOLES), call(HOLES, axis=1)),
    **each_of("sort argsort cumsum cumprod", call(A), call(HOLES, 0), call(A, axis=None)),
    **each_of("add.reduce multiply.reduce maximum.reduce minimum.reduce logaddexp.reduce", *ALONG),
    **each_of(
        """add.accumulate multiply.accumulate maximum.accumulate minimum.accumulate
        logaddexp.accumulate""",
        *ALONG[:2],
    ),
    **each_of("matmul dot inner", call(A, SQUARE), call(V, V), call(INDEX, SQUARE)),
    **each_of("erf erfc expit ndtr arctan arcsinh cbrt modf", call(A * 3)),
    **each_of("arcsin arccos arctanh", call(A / 3)),
    **each_of("arctan2 heaviside", call(A, V), call(POSITIVE * 0, B)),
    **each_of("xlogy logaddexp2", call(A, POSITIVE + 1)),
    "arccosh": (call(POSITIVE + 1),),
    "logit": (call(POSITIVE / 3),),
    "ldexp": (call(A, INDEX),),
    **each_of(
        "convolve correlate", call(V, B[0, :2]), call(V, B[0], "same"), call(V[:2], V, "full")
    ),
    **each_of("vdot outer", call(A, B)),
    **each_of("zeros ones eye identity", call(3), call(3, dtype=int)),
    **each_of("zeros_like ones_like", call(A)),
    "average": (*ALONG, call(A, 1, POSITIVE[0]), call(A, weights=POSITIVE)),
    "astype": (call(A * 9, np.int32), call(A, bool), call(INDEX, float), call(POSITIVE, "uint8")),
    "nan_to_num": (call(HOLES), call(np.array([np.inf, -np.inf, np.nan]), nan=2, posinf=3.0)),
    "round": (call(A * 9), call(A, 2), call(A * 99, decimals=-1)),
    "clip": (call(A, -0.5, 0.5), call(A, None, B), call(INDEX, 0.5, 1.5)),
    "diff": (call(A), call(A, 2, 0), call(A, prepend=0.1, append=B)),
    "tensordot": (call(A, B), call(A, SQUARE, 1), call(A, B, (0, 0)), call(A, V, 0)),
    "einsum": (call("ij,kj", A, B, optimize=True),),
    "trace": (call(A), call(A, 1)),
    "polyval": (call(V, A), call([1, 2.5], 0.1)),
    "linalg.norm": (call(A), call(A, "fro"), *(call(A, p, 1) for p in (0, 1, 3, np.inf, -np.inf))),
    "linalg.solve": (call(SQUARE, V), call(SQUARE, A.T)),
    "linalg.inv": (call(SQUARE),),
    "linspace": (call(0, 1, 7), call(V, 3, 4, endpoint=False), call(2, 3, 1), call(2, 3, 0)),
    "arange": (call(0, 1, 0.1), call(3.5), call(5), call(1, 0, -0.3), call(1, 1.3, step=0.1)),
    **each_of(
        """ravel flatten squeeze transpose permute_dims matrix_transpose copy asanyarray real
        ascontiguousarray asfortranarray conj conjugate tolist flip fliplr flipud rot90 diag
        diagflat diagonal tril triu atleast_1d atleast_2d atleast_3d""",
        call(A),
    ),
    **each_of("array asarray", call([[V[0], 2], [0.1, V[1]]]), call([1, 2]), call(A, dtype=float)),
    **each_of("concatenate stack vstack hstack dstack column_stack block", call([A[:1], INDEX])),
    **each_of("expand_dims rollaxis item repeat tile roll take delete split vsplit", call(A, 1)),
    **each_of("array_split hsplit", call(A, 2)),
    **each_of("swapaxes moveaxis", call(A, 0, 1)),
    **each_of("meshgrid broadcast_arrays append", call(V, INDEX[0])),
    "getitem": (call(A, (1, 2)), call(A, A > 0), call(A, (slice(None), INDEX))),
    "reshape": (call(A, (2, 6)), call(A, -1, order="F")),
    "float": (call(V[0]),),
    **each_of("cumulative_sum cumulative_prod", call(V), call(A, axis=0)),
    "broadcast_to": (call(V, (2, 4)),),
    "take_along_axis": (call(A, INDEX, 1),),
    "sliding_window_view": (call(V, 2),),
    "where": (call(A > 0, A, 0.1), call(A, 1, B)),
    "pad": (call(A, 1), call(A, 1, constant_values=(0.1, 7)), call(A, 2, mode="reflect")),
    "insert": (call(V, 1, 0.1),),
    "full": (call(3, 0.1), call((2, 2), V[0])),
    "full_like": (call(A, 7),),
}

# Calls in which the low words decide, or in which float64 is too far off to be compared. A copy has
# other low words than its original.
TIED = np.array([[2.0, 2.0, -0.5, 2.0], [-0.5, 2.0, -0.5, -3.0], [2.0, -3.0, -0.5, -3.0]])
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0.0, 0.3])
DELICATE = {
    **each_of("floor ceil trunc rint round", call(TIED), call(TIED * 3)),
    **each_of(
        """subtract floor_divide remainder fmod divmod maximum minimum fmax fmin less less_equal
        greater greater_equal equal not_equal""",
        call(TIED, TIED.copy()),
        call(TIED, TIED),
        call(TIED, 2),
    ),
    **each_of(
        """max min ptp median argmax argmin sort argsort maximum.reduce minimum.reduce
        maximum.accumulate minimum.accumulate diff""",
        call(TIED, axis=0),
        call(TIED, axis=1),
    ),
    **each_of("isnan isinf isfinite nan_to_num", call(SPECIAL)),
    **each_of("log log2 log10", call(1 + A * 1e-12), call(POSITIVE * 1e200)),
    **each_of("expm1 log1p sinh tanh", call(A * 1e-12)),
    **each_of("exp exp2 sinh cosh", call(A * 200)),
    **each_of("sin cos tan", call(np.arange(1, 9) * np.pi / 2), call(A * 1e9)),
    **each_of("var std", call(A + 1e12), call(A + 1e12, axis=1)),
    **each_of("arctan arcsinh cbrt", call(A * 1e-200), call(A * 1e200), call(A * 1e-9)),
    **each_of("arcsin arccos arctanh", call(1 - POSITIVE * 1e-14), call(A * 1e-12)),
    "arccosh": (call(1 + POSITIVE * 1e-14), call(POSITIVE * 1e200)),
    "arctan2": (call(A * 1e-20, B), call(A * 1e300, B * 1e290)),
    "logit": (call(0.5 + A * 1e-12), call(POSITIVE * 1e-99)),
    "add": (call(A, -A),),
    "power": (call(1 + A * 1e-9, B * 1e10), call(POSITIVE, B * 100)),
    "clip": (call(TIED, -0.5, 2),),
    "astype": (call(TIED, np.int64),),
    "linalg.norm": (call(A * 1e200), call(A * 1e-200, 3, 1)),
}

_SYNONYMS = {
    "true_divide": "divide",
    "abs": "absolute",
    "fabs": "absolute",
    "mod": "remainder",
    "pow": "power",
    "amax": "max",
    "amin": "min",
    "around": "round",
    "fix": "trunc",
    "radians": "deg2rad",
    "degrees": "rad2deg",
    "concat": "concatenate",
    "linalg.matmul": "matmul",
}
CALLS |= {synonym: CALLS[name] for synonym, name in _SYNONYMS.items()}
DELICATE |= {synonym: DELICATE[name] for synonym, name in _SYNONYMS.items() if name in DELICATE}
