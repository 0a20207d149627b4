"""Audits follow JAX's transformations, judge the compiled result, and leave JAX as it was."""

import pickle
import re
import runpy
import statistics
from fractions import Fraction
from pathlib import Path

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import optax
import pytest
from flax import linen
from jax import lax

import tensorlens as tl

FAR = (1e4 + np.random.default_rng(0).random(64)).astype("float32")
VARIANCE = statistics.pvariance(FAR.tolist())
X = np.float32([0.3, -1.7, 2.9])


def variance(x):
    mean = x.mean()
    return (x * x).mean() - mean * mean


def own_rule(f):
    f = jax.custom_jvp(f)
    f.defjvps(lambda tangent, *_: tangent.sum())
    return f


def through_python(x):
    scale = float(variance(x))
    return jax.jit(lambda y: y * scale)(jnp.ones(()))


def through_numpy(x):
    table = np.asarray(variance(np.asarray(x)), "float64").reshape(1)
    return jax.jit(lambda y: (y * table)[0])(jnp.ones(1))


ROUTES = {
    "eager": variance,
    "vmap": lambda x: jax.jit(jax.vmap(variance))(x[None])[0],
    "scan": lambda x: lax.scan(lambda _, row: (0.0, variance(row)), 0.0, x[None])[1][0],
    "cond": lambda x: lax.cond(x[0] > 0, variance, jnp.sum, x),
    "while": lambda x: lax.while_loop(lambda s: s[0] < 1, lambda _: (1, variance(x)), (0, 0.0))[1],
    "custom_jvp": jax.jit(own_rule(variance)),
    "checkpoint": lambda x: jax.grad(jax.checkpoint(lambda w: w * variance(x)))(1.0),
    "donated": lambda x: jax.jit(lambda y: (variance(y), -y), donate_argnums=0)(x + 0)[0],
    "float": through_python,
    "list": lambda x: jnp.array([variance(x).item(), 1.0])[0],
    "numpy": through_numpy,
    "device_get": lambda x: jax.device_get(variance(x)),
}


@pytest.mark.parametrize("route", ROUTES)
def test_the_line_and_the_true_value_come_through(route):
    x = jnp.asarray(FAR)
    audit = tl.audit(ROUTES[route], x)
    assert (audit.verdict, audit.culprit.cause) == ("unstable", "cancellation"), audit.summary
    assert "- mean * mean" in audit.culprit.source
    assert audit.reference == pytest.approx(VARIANCE, 1e-5)
    assert audit.value == ROUTES[route](x)


def test_a_function_is_not_traced_again_and_its_effects_happen_once():
    traces, calls = [], []

    @jax.jit
    def noisy(x):
        traces.append(x)
        jax.debug.callback(calls.append, x)
        return x * 0.1

    noisy(X)
    audit = tl.audit(noisy, X)
    jax.effects_barrier()
    assert (audit.verdict, len(traces), len(calls)) == ("rounding", 1, 2)
    assert audit.reference.tolist() == [float(Fraction(float(x)) * Fraction(0.1)) for x in X]


@pytest.mark.parametrize("is_on", [False, True])
def test_jax_is_left_as_it_was_even_by_an_error(is_on):
    def fails(x):
        assert (x * 0.1).dtype == ("float64" if is_on else "float32")
        raise KeyError

    before = vars(type(jnp.ones(1))).copy()
    with jax.enable_x64(is_on), pytest.raises(KeyError):
        try:
            tl.audit(fails, jnp.asarray(X.astype(float)))
        finally:
            assert jax.config.jax_enable_x64 is is_on
    assert vars(type(jnp.ones(1))) == before


def test_a_donated_argument_is_donated():
    x = jnp.asarray(X) + 0
    assert tl.audit(jax.jit(lambda x: x * 0.1, donate_argnums=0), x).verdict == "rounding"
    assert x.is_deleted()


def test_the_compiled_result_is_the_one_that_is_judged():
    def rescale(x, a, b, keep=lambda x: x):
        return keep(x / a) / b  # which XLA turns into x / (a * b)

    args = np.float32([1e30]), np.float32([1e25]), np.float32([1e25])
    if jax.jit(rescale)(*args) != 0:
        pytest.skip("this version of XLA keeps the two divisions")
    audit = tl.audit(jax.jit(rescale), *args)
    assert (audit.verdict, audit.culprit.cause) == ("unstable", "internal"), audit.summary
    assert "optimization_barrier" in audit.summary
    assert tl.audit(jax.jit(lambda *x: rescale(*x, lax.optimization_barrier)), *args).ok


def test_a_branch_that_rounding_decides_is_the_culprit():
    def choose(x):
        return lax.cond((x + 1e-9) > x, jnp.sin, jnp.cos, x)

    audit = tl.audit(jax.jit(choose), jnp.float32(0.3))
    assert (audit.verdict, audit.culprit.cause) == ("unstable", "discontinuity"), audit.summary


def test_a_batch_of_loops_that_end_at_different_times_is_sound():
    def root(a):
        return lax.while_loop(lambda s: abs(s * s - a) > 1e-6 * a, lambda s: (s + a / s) / 2, a)

    audit = tl.audit(jax.vmap(root), jnp.float32([2, 300, 5]))
    assert audit.verdict == "rounding"
    assert audit.reference == pytest.approx([float(mpmath.sqrt(x)) for x in (2, 300, 5)], 1e-6)


def test_a_gradient_through_a_scan_has_the_true_reference():
    def last(x):
        return lax.scan(lambda state, y: (jnp.tanh(state + y), None), 0.0, x)[0]

    def exact(a, b, c):
        return mpmath.tanh(mpmath.tanh(mpmath.tanh(a) + b) + c)

    audit = tl.audit(jax.grad(last), jnp.asarray(X))
    truth = [float(mpmath.diff(exact, X.tolist(), n)) for n in np.eye(3, dtype=int).tolist()]
    assert audit.verdict == "rounding"
    assert audit.reference == pytest.approx(truth, 1e-11)


def test_a_custom_vjp_is_audited_as_it_is_written():
    @jax.custom_vjp
    def gap(x):
        return x - jnp.sin(x)

    gap.defvjp(lambda x: (gap(x), x), lambda x, g: (g * (1 - jnp.cos(x)),))
    audit = tl.audit(jax.jit(jax.grad(gap)), jnp.float32(2.0**-14))
    assert (audit.verdict, audit.culprit.phase) == ("unstable", "backward")
    assert audit.reference == pytest.approx(float(2 * mpmath.sin(2.0**-15) ** 2), 1e-6)


def test_the_advice_on_a_masked_gradient_works():
    def masked(x):
        return jnp.where(x > 0, jnp.sqrt(x), 0.0).sum()

    def safe(x):
        return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1.0)), 0.0).sum()

    audit = tl.audit(jax.grad(masked), jnp.asarray(X))
    assert audit.verdict == "undefined" and "replace the operand" in audit.summary
    assert tl.audit(jax.grad(safe), jnp.asarray(X)).ok


def test_an_epsilon_that_an_earlier_trace_has_rounded_to_zero_is_found():
    @jax.jit
    def share(x):
        return x / (abs(x) + 1e-8)

    share(zeros := jnp.zeros(3, "float16"))
    assert tl.audit(share, zeros).culprit.cause == "underflow"


def test_a_narrowed_input_is_a_step_and_the_advice_works():
    def elapsed(seconds):
        return jnp.diff(seconds)

    seconds = 1.7e9 + np.arange(3.0)
    audit = tl.audit(elapsed, seconds)
    assert (audit.verdict, audit.reference.tolist()) == ("cast", [1, 1])
    assert '"jax_enable_x64", True' in audit.summary
    assert "jax_enable_x64=False" in tl.lineage(tl.track(elapsed)(seconds)).summary
    asked = tl.track(lambda x: jnp.asarray(x, "float32"))(seconds)
    assert "as the code asks" in tl.lineage(asked).summary
    with jax.enable_x64(True):
        assert tl.audit(elapsed, seconds).verdict == "identical"


@pytest.mark.parametrize(
    "subtract", [jnp.subtract, lax.sub, lambda a, b: jax.jit(lambda: jnp.subtract(a, b))()]
)
def test_inputs_that_narrow_to_the_same_values_are_told_apart(subtract):
    start = 1.7e9 + np.arange(3.0)
    audit = tl.audit(subtract, start + 5, start)
    assert (audit.verdict, audit.reference.tolist()) == ("cast", [5, 5, 5]), audit.summary


def test_an_array_at_a_donated_address_inherits_no_lineage():
    x = tl.track(lambda x: jnp.asarray(x) + 1)(X.astype(float))
    assert tl.lineage(x).dtypes[0] == "float64"
    assert list(tl.lineage(jax.jit(jnp.negative, donate_argnums=0)(x)).dtypes) == ["float32"]


def test_an_ill_conditioned_solve_has_its_condition_number():
    hilbert = jnp.asarray(1 / (1 + np.add.outer(np.arange(7.0), np.arange(7.0))), "float32")
    audit = tl.audit(jax.jit(lambda a: jnp.linalg.solve(a, jnp.ones(7))), hilbert)
    truth = mpmath.lu_solve(mpmath.matrix(hilbert.tolist()), [1] * 7)
    assert audit.culprit.cause == "conditioning"
    assert audit.reference == pytest.approx([float(x) for x in truth], 1e-5)


def adam_step(loss):
    @jax.jit
    def step(weights):
        optimizer = optax.adam(1e-3)
        updates, _ = optimizer.update(jax.grad(loss)(weights), optimizer.init(weights))
        return optax.apply_updates(weights, updates)

    return step


def test_an_optimizers_step_is_judged_by_its_gradient():
    def centred(shift):  # whose gradient is zero, and in float32 noise
        y = X + shift
        return ((y - y.mean()) ** 3).sum()

    audit = tl.audit(adam_step(centred), jnp.zeros(()))
    assert audit.value != 0 and audit.verdict == "rounding", audit.summary
    audit = tl.audit(adam_step(lambda w: w * variance(jnp.asarray(FAR))), jnp.ones(()))
    assert audit.verdict == "unstable" and "- mean * mean" in audit.culprit.source


def test_running_averages_do_not_answer_for_a_bias_that_drifts():
    norm, x = linen.BatchNorm(use_running_average=False), jnp.asarray(X)[:, None]
    state = norm.init(jax.random.key(0), x)

    def apply(bias):
        return norm.apply(state, x + bias, mutable="batch_stats")

    step = adam_step(lambda bias: (apply(bias)[0] ** 3).sum())
    audit = tl.audit(jax.jit(lambda bias: apply(step(bias))[1]), jnp.full(1, 0.1))
    assert audit.ok, audit.summary


def test_a_cached_derivative_has_the_line_of_its_present_caller():
    def first(x):
        return jnp.sqrt(x).sum()

    def second(x):
        return jnp.exp(x).sum()

    x = jnp.linspace(1, 2, 11)
    jax.grad(first)(x)
    steps = tl.audit(jax.grad(second), x).steps
    assert not any("sqrt" in step.source for step in steps)


def test_a_distance_of_zero_is_exact_beside_a_tiny_term():
    def total(x):
        return jnp.sqrt((x * x).sum(-1)).sum()

    assert tl.audit(jax.grad(total), jnp.array([[0, 0], [1, 1e-5], [1, 0]])).verdict == "undefined"


def test_draws_are_data():
    audit = tl.audit(jax.jit(lambda key: 0.1 * jax.random.uniform(key, (3,))), jax.random.key(0))
    assert (audit.verdict, audit.unchecked) == ("rounding", [])


def without_source(body):
    return eval(f"lambda x: {body}", {"jnp": jnp, "np": np})


UNSEEN = {
    "callback": lambda x: jax.jit(lambda y: jax.pure_callback(np.sin, y, y))(x),
    "ahead of time": lambda x: jax.jit(jnp.sin).lower(x).compile()(x),
    "bits": lambda x: lax.bitcast_convert_type(lax.bitcast_convert_type(x, "int32"), "float32"),
    "numpy": lambda x: jax.grad(without_source("x * jnp.asarray(np.sin(np.float32([1])))[0]"))(
        x[0]
    ),
    "pickle": lambda x: pickle.loads(pickle.dumps(x * 0.1)),
    "pickled scalar": lambda x: pickle.loads(pickle.dumps(x[0] * 0.1)),
    "float": lambda x: without_source("jnp.ones(3) * (float(x[0]) + 1e-9)")(x),
}


@pytest.mark.parametrize("route", UNSEEN)
def test_what_cannot_be_followed_is_unchecked(route):
    audit = tl.audit(lambda x: UNSEEN[route](x) * 2, jnp.asarray(X))
    assert audit.verdict == "undecided" and audit.unchecked, audit.summary


def test_the_manuals_examples_hold(tmp_path):
    page = (Path(__file__).parents[2] / "docs/jax.md").read_text()
    (tmp_path / "page.py").write_text(
        "\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    )
    runpy.run_path(str(tmp_path / "page.py"))
