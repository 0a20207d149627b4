"""Each row of the table is an identity, and is found however the code spells it."""

import itertools
import math

import mpmath as mp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy import log as ln

import tensorlens as tl
from benchmarks.textbook import FORMULAS, digits_lost
from tensorlens.analysis.forms.table import FORMS, PORTABLE

pytestmark = pytest.mark.filterwarnings("ignore")

SMALL = np.array([1e-12, 3e-14])
LOGITS = np.float32([[0, 60, 130]])


def each(function):
    return np.vectorize(function, otypes=[object])


def reduction(function):
    return lambda x, a, k=False: function(x, axis=a, keepdims=k)


def matrix(function):
    return lambda *args: np.array(function(*(mp.matrix(x.tolist()) for x in args)).tolist())


def meanings():
    """The table's words, in mpmath."""
    names = "exp log log10 log1p expm1 sqrt sin cos tan sinh cosh tanh erf erfc gamma hypot sigmoid"
    m = {name: each(getattr(mp, name)) for name in names.split()}
    total, mean, exp, log = reduction(np.sum), reduction(np.mean), m["exp"], m["log"]

    def entropy(p, y):
        return -(y * log(p) + (1 - y) * log(1 - p)).mean()

    def pinv(x):
        u, s, v = mp.svd_r(x)
        return v.T * mp.diag([1 / each for each in s]) * u.T

    return m | {
        **dict.fromkeys(["sum", "wide_sum", "exact_sum"], total),
        **dict.fromkeys(["mean", "wide_mean"], mean),
        **dict.fromkeys(["cumsum", "wide_cumsum"], np.cumsum),
        **dict.fromkeys(["cancel", "nonzero", "finite"], lambda x: x),
        "prod": reduction(np.prod),
        "max": reduction(np.max),
        "maximum": np.maximum,
        "arcsinh": each(mp.asinh),
        "arctanh": each(mp.atanh),
        "lgamma": each(mp.loggamma),
        "log2": lambda x: log(x) / mp.log(2),
        "scalar_log": mp.log,
        "where": np.where,
        "T": np.transpose,
        "inverse": matrix(mp.inverse),
        "pinv": matrix(pinv),
        "difference": lambda x, y: x - y,
        "det": lambda x: mp.det(x.tolist()),
        "log_det": lambda x: mp.log(abs(mp.det(x.tolist()))),
        **dict.fromkeys(["solve", "lstsq"], matrix(lambda x, y: pinv(x) * y)),
        "softmax": lambda x, a: exp(x) / total(exp(x), a, True),
        "log_softmax": lambda x, a: x - log(total(exp(x), a, True)),
        "logsumexp": lambda x, a, k: log(total(exp(x), a, k)),
        "logaddexp": lambda x, y: log(exp(x) + exp(y)),
        "softplus": lambda x: log(1 + exp(x)),
        "log_sigmoid": lambda x: -log(1 + exp(-x)),
        "centred": lambda x, a: x - mean(x, a, True),
        "products": lambda x, y, a, k: total(x * y, a, k),
        "mean_product": lambda x, y, a, k: mean(x * y, a, k),
        "at": lambda x, i: x[i],
        "binary_cross_entropy": entropy,
        "binary_cross_entropy_with_logits": lambda x, y: entropy(m["sigmoid"](x), y),
    }


ROWS = [(x.unstable, text) for x in FORMS for text in x.stable if "gather" not in text]


@pytest.mark.parametrize(("old", "new"), ROWS + list(PORTABLE.items()))
def test_both_sides_of_a_row_are_equal(old, new):
    for scale, sign in itertools.product((0.1, 0.7), (1, -1)):
        x, y, z = each(mp.mpf)(np.random.default_rng(0).uniform(0.1, 1, (3, 3, 3)) * scale)
        x = (x + np.eye(3) * scale) / 2
        y = y * (sign if "sqrt(x) - y" in old else 1)
        values = {"x": x, "u": x, "y": y, "z": z, "p": 2.5, "a": 0, "k": False, "n": 3, "i": 1}
        with mp.workprec(200):
            left, right = (eval(t.strip(), meanings() | values | {"_": True}) for t in (old, new))
            assert np.all(abs(left - right) <= 2e-16 * abs(left))


@pytest.mark.parametrize("name", FORMULAS)
def test_a_textbook_formula_is_repaired_for_other_inputs_too(name):
    formula = FORMULAS[name]
    repair = tl.repair(formula.fn, *formula.draw(np.random.default_rng(0)))
    assert repair.ok and not repair.before.ok and repair.after.ok, repair.summary
    assert max(digits_lost(formula, repair.fn, seed) for seed in (1, 2)) < 1 / 2


def in_place(x):
    y = x.copy()
    y += 1
    y = ln(y)
    return y


def _factor(rate):
    return rate + 1.0


def through_a_helper(x):
    return np.log(_factor(x))


def overwritten(x):
    x = 1 + x
    logs = np.log(x)
    return logs + 0 * x


def item_by_item(x):
    return np.array([math.log(1 + each) for each in x.tolist()])


def with_methods(x):
    return torch.from_numpy(x).add(1).log().numpy()


def on_one_line(x):
    one = 1; y = one + x; z = 1  # fmt: skip  # noqa: E702
    return z * np.log(y)  # é


@pytest.mark.parametrize(
    "fn", [in_place, through_a_helper, overwritten, item_by_item, with_methods, on_one_line]
)
def test_a_form_is_found_however_it_is_spread(fn):
    repair = tl.repair(fn, SMALL)
    assert "log1p" in repair.patch and "log1p" in repair.before.summary
    assert repair.fn(np.array([2e-17])) == pytest.approx(2e-17, 1e-15, 0)


def test_a_value_that_depends_on_a_branch_is_not_taken_for_one_of_its_forms():
    def either(x, is_one):
        y = 2 + x
        if is_one:
            y = 1 + x
        return np.log(y)

    repair = tl.repair(either, SMALL, True)
    assert not repair.ok and repair.fn is None and repair.patch is None and repair.after is None
    assert "no wider dtype" in repair.summary and "tl.repair" not in repair.summary


def test_running_sums_become_two_passes():
    def one_pass(values):
        count, total, squares = 0, 0.0, 0.0
        for value in values:
            count += 1
            total += value
            squares += value * value
        return (squares - total * total / count) / (count - 1)

    repair = tl.repair(one_pass, [1e9 + i / 10 for i in range(10)])
    assert repair.fn([1e12, 1e12 + 1, 1e12 + 2]) == 1


def _softmax(z):
    e = np.exp(z - z.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    "loss",
    [
        lambda z, y: -np.log(_softmax(z)[np.arange(len(y)), y]).mean(),
        lambda z, y: -F.softmax(torch.tensor(z), 1).gather(1, torch.tensor(y)[:, None]).log(),
    ],
)
def test_the_log_of_a_chosen_probability(loss):
    assert float(tl.repair(loss, LOGITS, np.array([0])).fn(LOGITS * 9, np.array([1]))) == 630


def test_a_layer_is_known_by_its_class_and_what_feeds_it_runs_once():
    class Policy(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.drop, self.softmax = torch.nn.Dropout(0.01), torch.nn.Softmax(1)

        def forward(self, x):
            odds = self.softmax(self.drop(x))
            return odds, torch.log(odds)

    torch.manual_seed(0)
    policy, x = Policy(), torch.tensor([[0.0, 60, 130], [1, 2, 3]])
    repair = tl.repair(policy, x)
    added = "".join(line for line in repair.patch.splitlines() if line.startswith("+ "))
    assert added.count("self.drop") == 1 and "log_softmax" in added
    assert repair.fn(x)[1].isfinite().all() and not policy(x)[1].isfinite().all()


def test_a_function_that_numpy_lacks_comes_from_scipy():
    from scipy.special import erf

    def tails(x):
        return 1 - erf(x)

    assert tl.repair(tails, np.array([5.5])).fn(9.0) == pytest.approx(float(mp.erfc(9)), 1e-13, 0)


def test_a_cure_that_holds_for_some_arguments_says_for_which():
    repair = tl.repair(lambda p: np.log(p.prod()), np.full(400, 0.01))
    assert "holds where the factors are positive" in repair.summary


def _logs_apart(z):
    kept = {"odds": _softmax(z)}
    return np.log(kept["odds"])


@pytest.mark.parametrize(
    ("fn", "x", "said", "unsaid"),
    [
        (FORMULAS["least_squares"].fn, None, "lstsq", "log1p"),
        (FORMULAS["quadratic"].fn, None, "`-b + root`", "small term"),
        (lambda x: torch.softmax(x, 1).log(), torch.tensor(LOGITS), "log_softmax", "maximum"),
        (_logs_apart, LOGITS, "`tl.repair` looks", "np.max"),
        (lambda x: x**4 / x**3, np.array([1e100]), "`tl.repair` looks", "in float64"),
        (lambda x: np.sqrt(x * x + 1e-6**2) - x, np.ones(1), "`tl.repair`", "hypot"),
    ],
)
def test_an_audit_names_a_formula_only_where_the_form_matches(fn, x, said, unsaid):
    args = [x] if x is not None else FORMULAS[fn.__name__].draw(np.random.default_rng(0))
    advice = next(x for x in tl.audit(fn, *args).summary.splitlines()[::-1] if "running it" in x)
    assert said in advice and unsaid not in advice


def test_a_wholly_masked_row_keeps_its_answer():
    repair = tl.repair(lambda x: np.log(np.exp(x).sum(1)), LOGITS)
    assert repair.fn(np.float32([[-np.inf, -np.inf], [0, -np.inf]])).tolist() == [-np.inf, 0]


@pytest.mark.parametrize(
    ("fn", "bad", "at", "slope"),
    [
        (lambda x: torch.sqrt(x * x + 1) - x, 1e4, 0.0, -1),
        (lambda x: torch.exp(x) - 1 - x, 1e-6, -1e7, -1),
    ],
)
def test_a_form_with_two_branches_keeps_the_gradient(fn, bad, at, slope):
    x = torch.tensor(at, requires_grad=True)
    tl.repair(fn, torch.tensor([bad])).fn(x).backward()
    assert x.grad == slope


def _scaled_later(x, k=1):
    y = 1 + x
    x *= k
    return np.log(y)


def _filled_later(x, k=1):
    y = 1 + x
    if k != 1:
        np.copyto(y, 1.5)
    return np.log(y)


@pytest.mark.parametrize("fn", [_scaled_later, _filled_later])
def test_a_form_is_not_read_through_a_write_in_place(fn):
    repair = tl.repair(fn, SMALL.copy())
    assert not repair.ok or repair.fn(np.array([0.5]), 2) == pytest.approx(math.log(1.5))


def test_a_sound_neighbour_on_the_line_is_not_blamed_or_spoiled():
    repair = tl.repair(lambda a, b: np.log(1 + a) * np.log(b / 3), SMALL, 1.7)
    assert "may be in a like step beside it" in repair.before.summary
    assert repair.fn(1.0, 3e-20) == pytest.approx(math.log(2) * math.log(1e-20))
    advice = tl.audit(lambda a: (1 + a) - 1, SMALL).summary
    assert "stable form" not in advice


@pytest.mark.parametrize(
    ("fn", "x", "said"),
    [
        (lambda x: np.exp(x) / np.exp(x).sum(1), LOGITS, "lines up as with `keepdims`"),
        (lambda x: (x * x).sum() / len(x) - x.mean() ** 2, 1e9 + np.arange(3), "its count is"),
        (lambda x: np.cumsum(x), np.ones(5000, "float16"), "is for float16 arrays"),
    ],
)
def test_what_was_taken_from_these_arguments_is_said(fn, x, said):
    assert said in tl.repair(fn, x).summary
