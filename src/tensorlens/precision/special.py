"""Special functions of real balls, by the names of their operations. arb does the work.

One line here is a function's reference, both in double words and in a replay.
"""

from __future__ import annotations

from collections.abc import Callable

from flint import acb, arb

_Function = Callable[..., arb]


def _lgamma(x: arb) -> arb:
    return x.lgamma() if x > 0 else abs(x.gamma()).log()


def _log_normal_cdf(x: arb) -> arb:
    tail = (abs(x) / arb(2).sqrt()).erfc() / 2
    return (-tail).log1p() if x > 0 else tail.log()


def _polygamma(n: arb, x: arb) -> arb:
    return x.digamma() if n.is_zero() else acb(x).polygamma(n).real


def _hurwitz_zeta(s: arb, a: arb) -> arb:
    return s.zeta(a) if s > 1 else arb.nan()


def _incomplete_gamma(method: _Function) -> _Function:
    """arb continues it to negative operands, where the libraries' functions have no value."""
    return lambda a, x: method(x, a, regularized=1) if a >= 0 and x >= 0 else arb.nan()


def _of_order(method: _Function, order: int) -> _Function:
    return lambda x: method(x, order)


def _polynomial(method: _Function, shifted: bool = False) -> _Function:
    """The degree is truncated, and a negative one gives zero."""

    def polynomial(x: arb, degree: arb) -> arb:
        if not degree.is_finite():
            return arb.nan()
        n = int(float(degree))
        return arb(0) if n < 0 else method(2 * x - 1 if shifted else x, n)

    return polynomial


_CHEBYSHEV: dict[str, _Function] = {
    "t": arb.chebyshev_t,
    "u": arb.chebyshev_u,
    "v": lambda x, n: x.chebyshev_u(n) - x.chebyshev_u(n - 1),
    "w": lambda x, n: x.chebyshev_u(n) + x.chebyshev_u(n - 1),
}
_BESSEL = {"j": arb.bessel_j, "y": arb.bessel_y, "i": arb.bessel_i, "k": arb.bessel_k}

FUNCTIONS: dict[str, _Function] = {
    "gamma": arb.gamma,
    "lgamma": _lgamma,
    "digamma": arb.digamma,
    "polygamma": _polygamma,
    "beta": lambda a, b: a.gamma() * b.gamma() * (a + b).rgamma(),
    "betaln": lambda a, b: _lgamma(a) + _lgamma(b) - _lgamma(a + b),
    "gammainc": _incomplete_gamma(arb.gamma_lower),
    "gammaincc": _incomplete_gamma(arb.gamma_upper),
    "zeta": _hurwitz_zeta,
    "erfinv": arb.erfinv,
    "erfcinv": arb.erfcinv,
    "erfcx": lambda x: (x * x).exp() * x.erfc(),
    "ndtri": lambda p: -arb(2).sqrt() * (2 * p).erfcinv(),
    "log_ndtr": _log_normal_cdf,
    "airy_ai": arb.airy_ai,
    "spherical_j0": arb.sinc,
    "i0e": lambda x: abs(x).bessel_i(0, scaled=True),
    "i1e": lambda x: x.sgn() * abs(x).bessel_i(1, scaled=True),
    "k0e": lambda x: x.bessel_k(0, scaled=True),
    "k1e": lambda x: x.bessel_k(1, scaled=True),
    **{f"{kind}{n}": _of_order(each, n) for kind, each in _BESSEL.items() for n in (0, 1)},
    **{f"{kind}v": lambda n, x, each=each: each(x, n) for kind, each in _BESSEL.items()},
    **{f"chebyshev_{kind}": _polynomial(each) for kind, each in _CHEBYSHEV.items()},
    **{f"shifted_chebyshev_{kind}": _polynomial(each, True) for kind, each in _CHEBYSHEV.items()},
    "hermite_h": _polynomial(arb.hermite_h),
    "hermite_he": _polynomial(lambda x, n: (x / arb(2).sqrt()).hermite_h(n) / arb(2).sqrt() ** n),
    "laguerre_l": _polynomial(arb.laguerre_l),
    "legendre_p": _polynomial(arb.legendre_p),
}
