"""Special functions by mpmath, by the names of their operations, each with points in its domain."""

from tests.precision.oracle import mp

ANY, POSITIVE = [(1e-30,), (0.3,), (-0.7,), (2.5,), (-21.5,)], [(1e-30,), (0.3,), (2.5,), (41.0,)]
CHANCES, PAIRS = [(1e-9,), (0.3,), (0.9,)], [(0.3, 2.5), (7.0, 0.1), (2.5, 30.0)]
DEGREES = [(0.3, 5.0), (-2.5, 2.0), (0.9, 17.0)]


def _third_kind(x, n):
    return mp.chebyu(n, x) - mp.chebyu(n - 1, x)


_CHEBYSHEV = {
    "t": lambda x, n: mp.chebyt(n, x),
    "u": lambda x, n: mp.chebyu(n, x),
    "v": _third_kind,
    "w": lambda x, n: (-1) ** n * _third_kind(-x, n),
}
SPECIAL = {
    "gamma": (mp.gamma, ANY),
    "lgamma": (lambda x: mp.log(abs(mp.gamma(x))), ANY),
    "digamma": (mp.digamma, ANY),
    "polygamma": (mp.polygamma, [(0.0, 0.3), (1.0, 2.5), (3.0, -0.7)]),
    "beta": (mp.beta, PAIRS),
    "betaln": (lambda a, b: mp.log(mp.beta(a, b)), PAIRS),
    "gammainc": (lambda a, x: mp.gammainc(a, 0, x, regularized=True), PAIRS),
    "gammaincc": (lambda a, x: mp.gammainc(a, x, regularized=True), PAIRS),
    "zeta": (mp.zeta, PAIRS[1:]),
    "erfinv": (mp.erfinv, CHANCES),
    "erfcinv": (lambda x: mp.erfinv(1 - x), CHANCES),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), ANY),
    "ndtri": (lambda p: mp.sqrt(2) * mp.erfinv(2 * p - 1), CHANCES),
    "log_ndtr": (lambda x: mp.log(mp.ncdf(x)), ANY),
    "airy_ai": (mp.airyai, ANY),
    "spherical_j0": (mp.sinc, ANY),
    "hermite_h": (lambda x, n: mp.hermite(n, x), DEGREES),
    "hermite_he": (lambda x, n: mp.pcfd(n, x) * mp.exp(x * x / 4), DEGREES),
    "laguerre_l": (lambda x, n: mp.laguerre(n, 0, x), DEGREES),
    "legendre_p": (lambda x, n: mp.legendre(n, x), DEGREES),
}
for kind, f in _CHEBYSHEV.items():
    SPECIAL[f"chebyshev_{kind}"] = f, DEGREES
    SPECIAL[f"shifted_chebyshev_{kind}"] = lambda x, n, f=f: f(2 * x - 1, n), DEGREES
for kind, sign in {"j": 0, "y": 0, "i": -1, "k": 1}.items():
    f, points = getattr(mp, f"bessel{kind}"), ANY if kind in "ji" else POSITIVE[1:3]
    SPECIAL[f"{kind}v"] = f, PAIRS[::2]
    for n in (0, 1):
        SPECIAL[f"{kind}{n}"] = lambda x, f=f, n=n: f(n, x), points
        if sign:
            SPECIAL[f"{kind}{n}e"] = (
                lambda x, f=f, n=n, s=sign: f(n, x) * mp.exp(s * abs(x)),
                points,
            )
