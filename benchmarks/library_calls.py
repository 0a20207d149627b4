"""Common calls of scipy, scikit-learn and pandas, each on a 60 x 4 table of sound data."""

import numpy as np
import pandas as pd
from scipy import (
    fft,
    integrate,
    interpolate,
    linalg,
    ndimage,
    optimize,
    signal,
    sparse,
    special,
    stats,
)
from scipy.cluster import hierarchy
from scipy.sparse.linalg import spsolve
from scipy.spatial import distance
from sklearn import (
    cluster,
    covariance,
    decomposition,
    gaussian_process,
    linear_model,
    metrics,
    model_selection,
    naive_bayes,
    neighbors,
    pipeline,
    preprocessing,
    svm,
)

TIMES = np.linspace(0, 1, 60)
GROUPS = np.arange(60) % 3


def spd(x):
    return x.T @ x + np.eye(4, dtype=x.dtype)


def target(x):
    return x[:, 0] - 2 * x[:, 1] + np.sin(3 * x[:, 2])


def frame(x):
    return pd.DataFrame(x, columns=list("abcd")).assign(key=GROUPS)


def scaled_ridge():
    return pipeline.make_pipeline(preprocessing.StandardScaler(), linear_model.Ridge(alpha=0.5))


CALLS = {
    "linalg.solve": lambda x: linalg.solve(spd(x), x[0]),
    "linalg.cho_solve": lambda x: linalg.cho_solve(linalg.cho_factor(spd(x)), x[0]),
    "linalg.lstsq": lambda x: linalg.lstsq(x, target(x))[0],
    "linalg.eigh": lambda x: linalg.eigh(spd(x)),
    "linalg.svd": lambda x: linalg.svd(x, full_matrices=False),
    "linalg.expm": lambda x: linalg.expm(x[:4]),
    "linalg.sqrtm": lambda x: linalg.sqrtm(spd(x)),
    "signal.filtfilt": lambda x: signal.filtfilt(*signal.butter(3, 0.2), x[:, 0]),
    "signal.welch": lambda x: signal.welch(x[:, 0], nperseg=16)[1],
    "signal.fftconvolve": lambda x: signal.fftconvolve(x[:, 0], x[:9, 1]),
    "signal.savgol_filter": lambda x: signal.savgol_filter(x[:, 0], 7, 2),
    "fft.dct": lambda x: fft.dct(x, axis=0),
    "special.logsumexp": lambda x: special.logsumexp(x, axis=1),
    "stats.zscore": lambda x: stats.zscore(x),
    "stats.ttest_ind": lambda x: stats.ttest_ind(x[:, 0], x[:, 1]).pvalue,
    "stats.pearsonr": lambda x: stats.pearsonr(x[:, 0], target(x)).statistic,
    "stats.norm.logpdf": lambda x: stats.norm(0.5, 2.0).logpdf(x),
    "stats.gaussian_kde": lambda x: stats.gaussian_kde(x[:, 0])(x[:, 1]),
    "interpolate.CubicSpline": lambda x: interpolate.CubicSpline(TIMES, x[:, 0])(TIMES[1:] - 0.01),
    "integrate.simpson": lambda x: integrate.simpson(x[:, 0] ** 2, x=TIMES),
    "ndimage.gaussian_filter": lambda x: ndimage.gaussian_filter(x, 1.5),
    "distance.cdist": lambda x: distance.cdist(x[:20], x[20:]),
    "hierarchy.linkage": lambda x: hierarchy.linkage(x, "ward"),
    "optimize.nnls": lambda x: optimize.nnls(x, target(x)),
    "optimize.minimize": lambda x: optimize.minimize(lambda w: ((x @ w - 1) ** 2).sum(), x[0]).x,
    "sparse.spsolve": lambda x: spsolve(sparse.csr_array(spd(x)), x[0]),
    "StandardScaler": lambda x: preprocessing.StandardScaler().fit_transform(x),
    "normalize": lambda x: preprocessing.normalize(x),
    "PCA": lambda x: decomposition.PCA(2).fit_transform(x),
    "TruncatedSVD": lambda x: decomposition.TruncatedSVD(2).fit(x).singular_values_,
    "LinearRegression": lambda x: linear_model.LinearRegression().fit(x, target(x)).coef_,
    "Lasso": lambda x: linear_model.Lasso(0.01).fit(x, target(x)).predict(x),
    "LogisticRegression": lambda x: (
        linear_model.LogisticRegression().fit(x, GROUPS).predict_proba(x)
    ),
    "Pipeline": lambda x: scaled_ridge().fit(x, target(x)).score(x, target(x)),
    "cross_val_score": lambda x: model_selection.cross_val_score(
        scaled_ridge(), x, target(x), cv=3
    ),
    "KMeans": lambda x: cluster.KMeans(3, random_state=0).fit(x).cluster_centers_,
    "KNeighborsRegressor": lambda x: (
        neighbors.KNeighborsRegressor(3).fit(x, target(x)).predict(x + 1)
    ),
    "GaussianNB": lambda x: naive_bayes.GaussianNB().fit(x, GROUPS).predict_proba(x),
    "SVR": lambda x: svm.SVR().fit(x, target(x)).predict(x),
    "GaussianProcess": lambda x: (
        gaussian_process.GaussianProcessRegressor().fit(x, target(x)).predict(x / 2)
    ),
    "LedoitWolf": lambda x: covariance.LedoitWolf().fit(x).covariance_,
    "r2_score": lambda x: metrics.r2_score(target(x), x[:, 0]),
    "euclidean_distances": lambda x: metrics.pairwise.euclidean_distances(x[:20], x[20:]),
    "describe": lambda x: frame(x).describe(),
    "Series.var": lambda x: frame(x)["a"].var(),
    "corr": lambda x: frame(x).corr(),
    "cumsum": lambda x: frame(x)["b"].cumsum(),
    "groupby.mean": lambda x: frame(x).groupby("key").mean(),
    "groupby.transform": lambda x: frame(x).groupby("key")["a"].transform("std"),
    "rolling.mean": lambda x: frame(x)["a"].rolling(5).mean(),
    "ewm.mean": lambda x: frame(x)["a"].ewm(alpha=0.3).mean(),
    "pct_change": lambda x: frame(x + 10)["a"].pct_change(),
    "arithmetic": lambda x: (frame(x).a - frame(x).b.mean()) / frame(x).c.std(),
    "np.log": lambda x: np.log(frame(x)[["a", "b"]].abs() + 1).values,
    "merge": lambda x: frame(x).merge(frame(x).groupby("key").sum(), on="key").to_numpy(),
    "pivot_table": lambda x: frame(x).pivot_table("a", "key", aggfunc="sum"),
    "interpolate": lambda x: frame(x)["a"].where(GROUPS > 0).interpolate(),
    "quantile": lambda x: frame(x).quantile([0.1, 0.9]),
    "sort_values": lambda x: frame(x).sort_values("a").iloc[:5, :2].sum(),
    "apply": lambda x: frame(x)["a"].apply(lambda v: v * v),
}
