"""Common numpy calls, for `bench_operators.py`. Each is a line of source, over these arrays."""

import numpy as np


def arrays():
    rng = np.random.default_rng(0)
    m = rng.normal(size=(6, 6))
    return {
        "x": rng.normal(size=24),
        "y": rng.normal(size=24),
        "p": rng.uniform(0.5, 3, 24),  # positive
        "u": rng.uniform(-0.9, 0.9, 24),
        "t": np.cumsum(rng.uniform(0.5, 1, 24)),  # rising
        "a": rng.normal(size=(8, 5)),
        "m": m + 3 * np.eye(6),
        "s": m @ m.T + np.eye(6),  # positive definite
    }


CALLS = """
x + y; x - y; x * y; x / p; p ** y; x % p; x // p; -x; abs(x); np.sqrt(p); np.cbrt(x); np.square(x)
np.exp(x); np.exp2(x); np.expm1(x); np.log(p); np.log2(p); np.log10(p); np.log1p(p); np.sign(x)
np.sin(x); np.cos(x); np.tan(u); np.sinh(x); np.cosh(x); np.tanh(x); np.hypot(x, y); np.sinc(x)
np.arcsin(u); np.arccos(u); np.arctan(x); np.arctan2(x, y); np.arcsinh(x); np.arccosh(p + 1)
np.arctanh(u); np.logaddexp(x, y); np.logaddexp2(x, y); np.i0(x); np.deg2rad(x); np.unwrap(3 * x)
np.floor(x); np.round(x, 2); np.clip(x, -1, 1); np.maximum(x, y); np.where(x > 0, x, y); np.modf(x)
np.heaviside(x, 0.5); np.ldexp(x, 3); np.frexp(x)[0]; np.nan_to_num(x); np.float_power(p, y)
x.sum(); a.mean(0); a.std(1); x.var(ddof=1); p.prod(); x.cumsum(); p.cumprod(); a.max(0); np.ptp(x)
np.median(a, 0); np.average(x, weights=p); np.percentile(x, 30); np.percentile(a, [5, 50, 95], 0)
np.quantile(x, [0.1, 0.9]); np.quantile(x, 0.3, method="nearest"); np.nanpercentile(x, 40)
np.nansum(x); np.nanmean(x); np.nanstd(x); np.nanvar(a, 0); np.nanmax(x); np.nanmedian(x)
np.nancumsum(x); np.nanprod(p); np.cov(a.T); np.cov(x, y); np.cov(a, rowvar=False, bias=True)
np.corrcoef(x, y); np.corrcoef(a.T); np.histogram(x, 5); np.histogram(x, 5, density=True)[0]
np.histogram(x, 4, weights=p)[0]; np.bincount(np.arange(24) % 5, p); np.digitize(x, t - 9)
np.diff(x); np.ediff1d(x); np.gradient(x); np.gradient(x, t); np.gradient(a, 0.1, axis=0)
np.gradient(x, edge_order=2); np.trapezoid(x, t); np.trapezoid(x, dx=0.1); np.interp(p * 5, t, x)
np.convolve(x, y[:5], "same"); np.correlate(x, y, "full"); np.cross(x[:3], y[:3]); np.kron(m, a)
np.polyfit(u, y, 3); np.polyfit(u, y, 1, w=p); np.polyval(y[:4], x); np.polyder(y[:5])
np.polyint(y[:5]); np.polymul(x[:3], y[:4]); np.poly(x[:4]); np.roots(y[:5]); np.vander(u, 4)
np.polynomial.polynomial.polyval(x, y[:4]); np.polynomial.polynomial.polyfit(u, y, 2)
x * np.hanning(24); x * np.hamming(24); x * np.blackman(24); x * np.kaiser(24, 5.0)
x + np.linspace(0, 1, 24); x * np.logspace(0, 2, 24); x * np.geomspace(1, 9, 24)
a @ a.T; np.dot(x, y); np.outer(x, y); np.inner(x, y); np.einsum("ij,ik->jk", a, a); np.trace(m)
np.tensordot(m, s); np.vecdot(a, a); np.linalg.multi_dot([m, s, m]); np.linalg.matrix_power(m, 3)
np.linalg.norm(x); np.linalg.norm(a, axis=1); np.linalg.norm(a, 1); np.linalg.norm(a, 2)
np.linalg.norm(a, "nuc"); np.linalg.vector_norm(a); np.linalg.cond(m); np.linalg.matrix_rank(a)
np.linalg.solve(m, x[:6]); np.linalg.inv(m); np.linalg.pinv(a); np.linalg.lstsq(a, x[:8])
np.linalg.det(m); np.linalg.slogdet(m); np.linalg.cholesky(s); np.linalg.qr(a); np.linalg.svd(a)
np.linalg.qr(a, "complete"); np.linalg.svd(a.T, full_matrices=False); np.linalg.svdvals(a)
np.linalg.eigh(s); np.linalg.eigvalsh(s); np.linalg.eig(m); np.linalg.eigvals(m)
np.fft.fft(x); np.fft.ifft(x + 1j * y); np.fft.rfft(x, 32); np.fft.irfft(np.fft.rfft(x))
np.fft.fft2(a); np.fft.rfftn(a, norm="ortho"); np.fft.irfft2(np.fft.rfft2(m)); np.fft.hfft(x)
np.fft.fftshift(x); x * np.fft.fftfreq(24, 0.1); abs(np.fft.fft(x)) ** 2; np.fft.fft(x[:23])
(x + 1j * y) * (u - 1j * p); (x + 1j * y) / (u - 1j * p); np.exp(1j * x); np.angle(x + 1j * y)
np.sqrt(x + 1j * y); np.log(x + 1j * y); (x + 1j * y) ** 2; np.conj(x + 1j * y).imag
(x + 1j * y).sum(); (x + 1j * y).mean(); np.vdot(x + 1j * y, u + 1j * p); (m + 1j * s) @ m
np.linalg.norm(x + 1j * y); np.linalg.solve(m + 1j * s, x[:6]); np.linalg.eigh(s + 1j * (m - m.T))
np.sort(x / 3); np.partition(x / 3, 5)[5]; np.unique(x / 3); np.searchsorted(t / 3, p)
np.concatenate([x / 3, y]); np.stack([x / 3, y]); np.tile(x / 3, 2); np.roll(x / 3, 2)
np.pad(x / 3, 2); np.pad(x, 2, "mean"); np.resize(x / 3, 30); np.triu(m / 3); np.diag(x / 3)
np.compress(x > 0, y / 3); np.extract(x > 0, y / 3); np.select([x > 0], [y / 3], 0.0)
np.choose((x > 0) * 1, [x / 3, y]); np.delete(x / 3, 2); np.insert(x / 3, 2, 1.0)
np.meshgrid(x / 3, y); np.take(x / 3, [1, 5]); np.trim_zeros(x / 3); np.isclose(x / 3, y)
np.r_[x / 3, 1.0]; np.c_[x / 3, y]; np.sum(x, where=x > 0)
np.add.reduceat(x, [0, 5, 9]); np.subtract.outer(x, y); np.maximum.accumulate(x / 3)
"""
