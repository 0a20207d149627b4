"""Calls of scipy, scikit-learn and pandas, which are checked as single steps."""

import json
import os
from functools import partial

import numpy as np
import pandas as pd
import pytest
from scipy import fft, integrate, linalg, optimize, signal, sparse, special, stats
from scipy.spatial import distance
from sklearn import decomposition, linear_model, metrics, model_selection, neighbors, preprocessing

import tensorlens as tl
from tensorlens.core.faults import Unsupported
from tensorlens.core.worker import in_worker
from tests.analysis.audit.estimated import problems, rolling, true_digits, with_outlier

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.xdist_group("whole_calls")]

X = np.random.default_rng(0).normal(size=(40, 4))
V = X[:, 0].copy()


ESTIMATED = problems(0)


@pytest.mark.parametrize("name", ESTIMATED)
def test_the_range_of_an_estimate_holds_the_true_digits(name):
    fn, args, oracle = ESTIMATED[name]
    audit = tl.audit(fn, *args)
    digits = true_digits(audit.value, oracle(*args))
    low, high = audit.outputs["result"].estimated_digits
    assert low <= digits <= high
    assert audit.estimated and not audit.unchecked
    if digits > 11 or digits < 5:
        assert audit.verdict == ("rounding" if digits > 11 else "unstable")
    assert audit.verdict != ("unstable" if digits > 8 else "rounding")


def test_an_estimate_is_never_shown_as_a_true_value():
    audit = tl.audit(linalg.solve, linalg.hilbert(11), np.ones(11))
    assert (audit.culprit.cause, audit.culprit.worst) == ("conditioning", ())
    assert "condition number is 5.2" in audit.summary and "same code gives" not in audit.summary
    assert np.array_equal(audit.reference, audit.value)
    saved = json.loads(json.dumps(audit.to_dict(), allow_nan=False))
    assert [step["op"] for step in saved["estimated"]] == ["solve"]


def test_float32_is_measured_against_float64_and_the_advice_works():
    def variances(x):
        fitted = decomposition.PCA(2, svd_solver="covariance_eigh").fit(x)
        return fitted.explained_variance_

    x = (X + 1e4).astype("float32")
    truth = np.linalg.eigvalsh(np.cov(x.astype("float64").T))[:1:-1]
    audit = tl.audit(variances, x)
    assert (audit.verdict, audit.culprit.cause, audit.culprit.op) == ("unstable", "internal", "fit")
    np.testing.assert_allclose(audit.reference, truth, 1e-5)
    assert not audit.estimated and "float64" in audit.summary
    np.testing.assert_allclose(variances(x.astype("float64")), truth, 1e-5)


def edited(x):
    table = pd.DataFrame(x, columns=list("abcd")).assign(name=list("xy") * 20)
    table["e"] = table.a * table.b
    table.loc[table.c > 0, "d"] = 0.25
    table.fillna({"a": 0.5}, inplace=True)
    return table.groupby("name").mean(), sum(table.e), table.iloc[:5, :2].sum()


TONE = {x: np.sin(np.arange(64) * np.pi / 8 + 1).astype(x) for x in ("float32", "float64")}
SOUND = {
    "a table": edited,
    "a filter": lambda x: linalg.expm(signal.sosfilt(signal.butter(4, 0.3, output="sos"), x[:4])),
    "vectors of either sign": lambda x: (linalg.svd(x, False), linalg.qr(x[:4]), linalg.eig(x[:4])),
    "a pure tone": lambda x: abs(fft.rfft(TONE[x.dtype.name])),
    "zeros in a wider dtype": lambda x: np.corrcoef(decomposition.PCA().fit_transform(x).T),
    "ties in round": lambda x: pd.Series([12.35, 2.675, 99.85], dtype=x.dtype).round(1).sum(),
    "a distribution": lambda x: stats.norm(0.5, 2.0).logpdf(x),
    "a sparse product": lambda x: sparse.csr_array(x) @ sparse.csr_array(x.T),
    "a pure callback": lambda x: integrate.quad(lambda t: np.exp(-t * t) * x[0, 0], 0, 1)[0],
    "a model": lambda x: linear_model.Lasso(0.01).fit(x, x[:, 0] - x[:, 1]).predict(x),
    "a random split": lambda x: model_selection.train_test_split(x / 3)[0],
    "missing values": lambda x: pd.Series(x[:, 0]).rolling(5).mean(),
    "a choice": lambda x: x * 3 if stats.ttest_1samp(x[:, 0], 0.0).pvalue > 0.05 else x / 3,
    "an overwritten operand": lambda x: linalg.inv(np.asfortranarray(x[:4] / 3), overwrite_a=True),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", SOUND)
def test_sound_code_is_ok_and_gives_what_it_gives_unwatched(name, dtype):
    x = X.astype(dtype)
    np.random.seed(0)
    plain, next_draw = SOUND[name](x), np.random.random()
    np.random.seed(0)
    audit = tl.audit(SOUND[name], x)
    assert audit.ok and not audit.unchecked, audit.summary
    assert repr(audit.value) == repr(plain) and np.random.random() == next_draw


def test_a_library_that_only_moves_values_keeps_their_twins():
    audit = tl.audit(lambda x: pd.Series(x + 1e8).sort_values().to_numpy() - 1e8, V)
    np.testing.assert_allclose(audit.reference, np.sort(V), 1e-11)
    assert not audit.estimated and np.abs(audit.value - np.sort(V)).max() > 1e-9


HARMED = {
    "an error below one ulp": (lambda x: pd.Series(x / 1e3 + 1e8).diff(), V, "cancellation"),
    "a cast": (lambda x: pd.Series(x).astype("float32").std(), V + 1e9, "narrowing"),
    "integers": (lambda x: x * x, pd.Series([2**40, 3]), "wraparound"),
    "cents": (lambda x: np.floor(pd.Series(x) * 100), np.float32([100.35, 99.85]), "discontinuity"),
    "lists": (lambda x: sparse.lil_array(x + 1e15 - 1e15).toarray(), X[:2], "cancellation"),
    "counts": (lambda a: (a @ a.T).sum(), sparse.csr_array(np.ones((1, 300), "i1")), "wraparound"),
    "a root": (np.sqrt, pd.Series(V), "domain"),
    "one column": (
        lambda x: pd.DataFrame({"a": x * 1e9, "b": x * 1e8, "c": (x + 1e5) - 1e5}),
        V.astype("float32"),
        "cancellation absorption",
    ),
}


@pytest.mark.parametrize("name", HARMED)
def test_harm_is_found_through_a_table(name):
    fn, x, causes = HARMED[name]
    assert tl.audit(fn, x).culprit.cause in causes.split()


def revenue(table):
    table["total"] = table.price * table.sold
    return table.groupby("shop").total.mean()


WRAPPED = {
    "a product": (revenue, 60_000 * 50_000),
    "a cast": (lambda table: table.astype({"price": "int16"}).price.mean(), 60_000),
    "an argument": (lambda t: stats.gmean(abs(t.price.values * t.sold.values)), 60_000 * 50_000),
}


@pytest.mark.parametrize("name", WRAPPED)
def test_integers_that_have_wrapped_round_stay_wrong_in_the_next_call(name):
    fn, truth = WRAPPED[name]
    audit = tl.audit(fn, pd.DataFrame({"shop": [1], "price": 60_000, "sold": 50_000}, dtype="i4"))
    assert (audit.verdict, audit.culprit.cause) == ("unstable", "wraparound")
    np.testing.assert_allclose(audit.reference, truth)


def test_a_mask_that_rounding_decides_is_followed_through_a_table():
    x = pd.Series(V, dtype="float32")
    audit = tl.audit(lambda x: (x + 1 > 1).sum(), abs(x) / 1e9)
    assert (audit.verdict, audit.value, audit.reference) == ("unstable", 0, len(V))


def test_columns_that_are_handed_back_as_they_came_are_exact():
    audit = tl.audit(lambda table: table.assign(c=table.a / 3), pd.DataFrame({"a": V, "n": 1}))
    assert [each.verdict for each in audit.outputs.values()] == ["identical"] * 2 + ["rounding"]


UNCLEAR = {
    "residual does": lambda x: x[:4] @ linalg.solve(x[:4], x[5]) - x[5],
    "only be estimated": lambda x: distance.cosine(x[0] * [1, 1e-9, 0, 0], x[0] * [1, 0, 0, 0]),
    "gives an infinity": lambda x: special.comb(2000.0 + x[0], 1000),
    "gives a NaN": lambda x: stats.pearsonr(x[:, 0] * 0, x[:, 1])[0],
    "up to a tolerance": lambda x: optimize.minimize(lambda w: ((x @ w - 1) ** 4).sum(), x[0]).x,
    "rounding has decided": lambda x: (
        (s := pd.Series([3]) * 0.1).groupby(pd.cut(s, [0, 0.3, 1])).sum()
    ),
    "hangs on a comparison": lambda x: (pd.Series([19.99, 0.29]) * 100).astype(int) / 100,
    "ought to be zero": lambda x: signal.detrend(3.1 * np.arange(64)),
    "ends a relative": lambda x: stats.boxcox(abs(x[:, 0]))[1],
    "the true value": lambda x: special.comb(np.array([2000.0]), 1000) * 0.5**2000,
    "other threads": lambda x: metrics.pairwise_distances(x, n_jobs=2),
    "going the other way": lambda x: pd.Series(x[:, 0] * 0.1 * 10) == pd.Series(x[:, 0]),
}


@pytest.mark.parametrize("reason", UNCLEAR)
def test_what_an_estimate_cannot_settle_is_undecided(reason):
    audit = tl.audit(UNCLEAR[reason], X)
    assert audit.verdict == "undecided" and reason in audit.summary


def test_a_cast_that_the_code_asks_for_is_not_called_silent():
    audit = tl.audit(lambda x: pd.Series(x).astype("float32").diff(), V + 1e9)
    assert audit.verdict == "cast" and "silently" not in audit.summary


def test_a_function_is_not_said_to_cancel_terms_that_were_never_seen():
    def decibels(x):
        return np.log(abs(np.fft.fft(np.exp(-200 * (x - 0.5) ** 2))))

    assert "large terms" not in tl.audit(decibels, np.arange(64) / 64).summary


def test_a_term_that_the_twin_drops_too_is_not_taken_for_exact():
    assert not tl.audit(lambda x: pd.Series(1 + x * 1e-40) - 1, V).ok


def test_a_sound_column_does_not_excuse_a_cells_ruined_one(shell):
    shell.user_ns.update(pd=pd, x=V)
    shown = shell.run(
        "%%tensorlens\nt = pd.DataFrame({'x': x, 'y': x + 1e15 - 1e15})\nm = t.x.mean()"
    )
    assert "Unstable" in str(shown)


def test_what_has_side_effects_runs_once(tmp_path, capsys):
    seen, path = [], tmp_path / "log.csv"

    class Counting(preprocessing.StandardScaler):
        def fit(self, x, y=None):
            seen.append("fit")
            return super().fit(x)

    def loud(value):
        print("called")
        return value

    def work(x):
        table = pd.DataFrame(x[:2] / 3)
        table.to_csv(path, mode="a", header=False)
        table[0].apply("to_csv", path_or_buf=path, mode="a", header=False)
        table[0].apply(lambda v: seen.append("apply") or v)
        table[0].map(loud)
        Counting().fit(x)
        linear_model.SGDRegressor(verbose=1, max_iter=1).fit(x, x[:, 0])

    tl.audit(work, X)
    printed = capsys.readouterr().out
    assert seen == ["apply", "apply", "fit"] and len(path.read_text().splitlines()) == 4
    assert (printed.count("called"), printed.count("Epoch 1")) == (2, 1)


def test_the_users_own_estimator_and_generator_see_one_call():
    scaler, generator = preprocessing.StandardScaler(), np.random.default_rng(1)

    def work(x):
        noise = stats.norm.rvs(0.5, 2.0, size=4, random_state=generator)
        return scaler.partial_fit(x + noise).transform(x)

    assert tl.audit(work, X).ok and scaler.n_samples_seen_ == len(X)
    assert generator.normal() == np.random.default_rng(1).normal(size=5)[4]


def test_a_call_that_overruns_its_memory_when_rounding_down_does_no_harm_here():
    """A k-d tree takes its size from 2 ** levels, which then comes out one short."""
    x = np.tile(X, (3, 1)) + np.arange(120)[:, None]
    audit = tl.audit(lambda x: neighbors.KNeighborsRegressor(3).fit(x, x[:, 0]).predict(x), x)
    assert audit.verdict == "undecided" and 1.0 + 2.0**-60 * len(x) == 1.0
    assert tl.audit(linalg.inv, X[:4]).ok


@pytest.mark.parametrize(
    "work", [partial(os._exit, 1), partial(sum, range(10**13)), partial(int, "x")]
)
def test_the_worker_outlives_work_that_crashes_hangs_or_raises(work):
    with pytest.raises(Unsupported):
        in_worker(work, 0.2)
    assert in_worker(os.getpid, 60) != os.getpid()


def test_two_runs_are_told_apart_by_their_estimates():
    def windows(x):
        return np.lib.stride_tricks.sliding_window_view(x, 4).var(axis=1, ddof=1)[4:]

    assert tl.compare_runs(rolling, windows, V).verdict == "rounding"
    assert tl.compare_runs(partial(rolling, ddof=0), windows, V).verdict == "different"
    runs = tl.compare_runs(rolling, windows, with_outlier(V, 9e4))
    assert (runs.verdict, runs.closer) == ("unstable", "b")


def test_a_regression_in_two_dtypes_is_the_narrow_ones_loss():
    features = np.random.default_rng(0).integers(2000, 9000, (20_000, 3))

    def fit(x, dtype):
        target = (x @ [2, -4, 1] + 5).astype(dtype)
        model = linear_model.LinearRegression().fit(x.astype(dtype), target)
        return np.append(model.coef_, model.intercept_)

    runs = tl.compare_runs(partial(fit, dtype="float32"), partial(fit, dtype="float64"), features)
    assert (runs.verdict, runs.closer) == ("unstable", "b")
    np.testing.assert_allclose(runs.a.reference, [2, -4, 1, 5], 1e-8)
