"""The libraries' own kernels. Their orders depend on the machine, so each is replayed here."""

import json
import pickle
import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import tensorlens as tl
from tensorlens.analysis.summation import bench
from tensorlens.arrays import adapt
from tests.libraries import Library
from tests.summing import normal, replayed


def values(x):
    array = adapt(x)
    return array.read(tuple(slice(0, n) for n in array.info.shape)).reshape(array.info.shape)


def check(fn, args, terms_at):
    """Replay the first and the last position of each order, in fractions."""
    found, real = tl.summation_order(fn, *args), values(fn(*args))
    assert found.exact, found.summary
    for order in found.orders:
        at = [index for index in np.ndindex(real.shape) if found.order_at(index) is order]
        assert len(at) == order.count
        for index in {at[0], at[-1]}:
            terms = terms_at(index, *map(values, args))
            assert replayed(order, real.dtype.name, *terms) == float(real[index])
    return found


def column(index, x):
    return [x[:, *index]]


def row_and_column(index, a, b):
    return a[index[:-1]], b[:, index[-1]]


def test_the_same_column_at_81_positions_takes_under_2000_calls():
    x = torch.from_numpy(normal(256, 1, 1)).expand(256, 9, 9).contiguous()
    found, real = check(lambda x: x.sum(0), [x], column), x.sum(0)
    assert found.kernel_calls < 2000 and len(found.orders) >= len(real.unique())


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
def test_a_sum_replays_in_each_dtype_on_each_device(library, dtype):
    check(lambda x: x.sum(0), [library.array(normal(21, 3), dtype)], column)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16", "bfloat16"])
@pytest.mark.parametrize("name", ["numpy", "torch"])
def test_a_matrix_product_replays(name, dtype):
    a, b = (Library(name).array(x, dtype) for x in (normal(2, 3, 37), normal(37, 19)))
    check(lambda a, b: a @ b, [a, b], row_and_column)


def test_numpy_adds_down_a_column_in_sequence_and_along_a_row_pairwise():
    down = check(lambda x: x.sum(0), [normal(3000, 4, dtype="float64")], column)
    assert down.orders[0].additions == ((0, 1), *((3000 + k, k + 2) for k in range(2998)))
    along = check(lambda x: x.sum(0), [normal(3, 1024).T], column)
    assert "8 blocks of 128 terms, and then the blocks pairwise" in along.summary
    assert "8 interleaved running sums of 16 terms" in along.summary


def test_10000_terms_fit_a_small_view():
    found = check(np.mean, [normal(10_000)], lambda _, x: [x])
    assert len(json.dumps(found._view())) < 8000 and found._view()["picture"]


@pytest.mark.parametrize(
    ("fn", "shapes", "terms_at"),
    [
        (lambda x: x.mean((0, 2), keepdim=True), [(5, 3, 7)], lambda at, x: [x[:, at[1]]]),
        (lambda x: x[1:, 1::2].sum(1), [(4, 61)], lambda at, x: [x[1:, 1::2][at]]),
        (lambda x: x.sum(0, dtype=torch.float64), [(30, 2)], column),
        (lambda x: (x * 2).exp().sum(0) + 0, [(30, 2)], None),
        (lambda x: x.expand(3, 30).sum(1), [(30,)], lambda at, x: [x]),
        (torch.dot, [(70,), (70,)], lambda at, a, b: (a, b)),
        (torch.bmm, [(2, 3, 20), (2, 20, 4)], lambda at, a, b: (a[at[:2]], b[at[0], :, at[2]])),
        (
            torch.nn.functional.linear,
            [(2, 3, 20), (4, 20), (4,)],
            lambda at, x, w, bias: (x[at[:2]], w[at[2]], bias[at[2]]),
        ),
        (
            lambda c, a, b: c.clone().addmm_(a, b),
            [(3, 4), (3, 20), (20, 4)],
            lambda at, c, a, b: (*row_and_column(at, a, b), c[at]),
        ),
        (
            lambda a, b: torch.einsum("bik,kj->jbi", a, b),
            [(2, 3, 20), (20, 5)],
            lambda at, a, b: (a[at[1:]], b[:, at[0]]),
        ),
    ],
)
def test_the_terms_are_found_however_the_call_is_written(fn, shapes, terms_at):
    args = [torch.from_numpy(normal(*shape, seed=k)) for k, shape in enumerate(shapes)]
    check(fn, args, terms_at or (lambda at, _: column(at, (args[0] * 2).exp().numpy())))


def test_a_product_that_watching_may_change_is_not_exact():
    a, b = torch.from_numpy(normal(2, 3, 9)), torch.from_numpy(normal(1, 9, 4))
    found = tl.summation_order(lambda a, b: a @ b, a, b)
    assert not found.exact and "a batch of one" in found.summary


def test_several_summed_axes_are_paired():
    a, b = normal(3, 4, 4), normal(4, 4, 2)
    check(
        lambda a, b: np.einsum("ijk,kjl->il", a, b),
        [a, b],
        lambda at, a, b: (a[at[0]], b[..., at[1]].T),
    )


def test_the_probes_are_aligned_and_strided_as_the_real_operand():
    seen = set()

    class Spy(bench.Bench):
        def __call__(self):
            seen.add((self.arrays[0].ctypes.data % 64, self.arrays[0].strides))
            return super().__call__()

    x = normal(20, 9)[::-2, 3:]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bench, "Bench", Spy)
        check(lambda x: x.sum(0), [x], column)
    assert seen == {(x.ctypes.data % 64, x.strides)}


@pytest.mark.parametrize(
    ("fn", "dtype"),
    [
        (lambda x: x.mean(0, keepdims=True)[0], "float32"),
        (jax.jit(lambda x: x.sum(0)), "bfloat16"),
        (lambda x: x.sum(0), "float16"),
    ],
)
def test_jax_is_probed_as_it_is_compiled(fn, dtype):
    x = jnp.asarray(normal(45, 3), dtype)
    found = tl.summation_order(fn, x)
    order, real = found.orders[0], np.asarray(fn(x))
    assert found.exact and "probed alone" not in found.summary
    assert replayed(order, dtype, np.asarray(x)[:, 0]) == float(real[0])


def test_a_compiled_product_in_float64_replays():
    with jax.enable_x64(True):
        a, b = (jnp.asarray(normal(*shape, dtype="float64")) for shape in [(3, 20), (20, 4)])
        check(jax.jit(jnp.matmul), [a, b], row_and_column)


def test_a_sum_inside_compiled_code_is_exact_only_if_that_gives_the_steps_bits():
    def squares(x):
        return (x * x).sum(1)

    x = jnp.asarray(normal(50, 12))
    found = tl.summation_order(jax.jit(squares), x)
    assert found.exact == bool((jax.jit(squares)(x) == squares(x)).all())
    assert "alone" in found.summary


def test_compiled_code_with_an_effect_runs_once():
    heard = []

    @jax.jit
    def noisy(x):
        jax.debug.callback(lambda: heard.append(1))
        return x.sum()

    tl.summation_order(noisy, jnp.asarray(normal(9)))
    jax.effects_barrier()
    assert heard == [1]


def test_the_function_runs_once_and_its_arrays_and_random_state_stay():
    x, calls = torch.from_numpy(normal(20, 3)).requires_grad_(), []
    before, states = x.detach().clone(), (torch.get_rng_state(), np.random.get_state()[1].copy())

    def fn(x):
        calls.append(1)
        doubled = 2 * x
        total = doubled.sum(0)
        doubled.zero_()
        return total / (x > 0).sum()

    assert tl.summation_order(fn, x).exact
    assert calls == [1] and torch.equal(x, before) and x.grad is None
    assert torch.equal(torch.get_rng_state(), states[0])
    assert (np.random.get_state()[1] == states[1]).all()


@pytest.mark.parametrize(
    ("fn", "x", "says"),
    [
        (lambda x: x * 2, np.ones(5), "no sum, mean, dot or matrix product"),
        (lambda x: x.var(), np.ones(5), "cannot be probed: var"),
        (lambda x: x.sum(), np.arange(5), "it adds integers"),
        (lambda x: x.mean(), np.arange(5), "converts integers"),
        (lambda x: x.sum(), np.ones(5, complex), "it works on complex128"),
        (lambda x: x.sum(0), np.ones((0, 3)), "adds nothing"),
        (lambda x: x.sum(0), np.ones((1, 3)), "adds nothing"),
        (lambda x: sum(x.tolist()), np.ones(5), "Python numbers"),
        (lambda x: x.sum(), torch.ones(1).expand(5), "not act as a plain sum"),
        (lambda x: x.sum(), torch.eye(3).to_sparse(), "no dense array"),
        (lambda x: x.sum(), torch.ones(5, device="meta"), "Undecided"),
        (lambda x: x.sum(), np.ones(70_000), "70,000 terms, and the limit is 65,536"),
        (lambda x: x.sum(0), np.broadcast_to(1.0, (5000, 5000)), "the limit is 16,777,216"),
    ],
)
def test_what_has_no_order_is_said_so_at_once(fn, x, says):
    start = time.process_time()
    found = tl.summation_order(fn, x)
    assert says in found.summary and time.process_time() - start < 2
    assert (found.orders, found.exact) == ((), False)
    with pytest.raises(ValueError, match="no order"):
        found.order_at(0)
    json.dumps([found.to_dict(), found._view()], allow_nan=False)


def test_work_that_would_take_too_long_is_refused(monkeypatch):
    monkeypatch.setattr(bench, "MOST_SECONDS", 0.005)
    found = tl.summation_order(np.sum, np.ones(60_000))
    assert found.summary.startswith("Too large to probe") and "seconds" in found.summary


def test_bland_operands_are_said_to_prove_little():
    ones, drawn = (tl.summation_order(lambda x: x.sum(0), x) for x in (np.ones(50), normal(50, 20)))
    assert "prove little" in ones.summary and "prove little" not in drawn.summary


def test_a_result_plots_pickles_and_checks_its_index():
    from matplotlib import pyplot

    found = pickle.loads(pickle.dumps(tl.summation_order(lambda x: x.sum(0), normal(5, 2, 3))))
    assert found.order_at((-1, 2)) is found.orders[0]
    assert found.to_dict()["orders"][0]["additions"] == [[0, 1], [5, 2], [6, 3], [7, 4]]
    pyplot.close(found.plot())
    for index in (0, (2, 0)):
        with pytest.raises(IndexError, match=r"shape \(2, 3\)"):
            found.order_at(index)


def one_by_one(x, w):
    return np.stack([row @ w for row in x])


def batched(x, w):
    return np.einsum("ik,kj->ij", x, w)


def test_compare_runs_gives_the_calls_where_rounding_starts_at_a_product():
    summary = tl.compare_runs(one_by_one, batched, normal(3, 300), normal(300, 7)).summary
    assert (
        "`tl.summation_order(one_by_one, x, w)` and `tl.summation_order(batched, x, w)`" in summary
    )


@pytest.mark.parametrize(
    ("f", "g", "says"),
    [
        (lambda x: np.exp(x).sum(0), lambda x: np.exp(x)[::-1].sum(0), "summation_order(g, x)"),
        (
            lambda x: (x.sum(0)[None] * 2).sum(0),
            lambda x: (x[::-1].sum(0)[None] * 2).sum(0),
            "code that ends at that step",
        ),
        (lambda x: (x / 3).sum(0), lambda x: (x * (1 / 3)).sum(0), None),
        (lambda x: x.sum(0) / 3, lambda x: x.sum(0) * (1 / 3), None),
    ],
)
def test_compare_runs_points_to_a_sum_only_if_the_rounding_starts_there(f, g, says):
    runs = tl.compare_runs(f, g, normal(200, 20))
    assert runs.verdict == "rounding"
    assert says in runs.summary if says else "summation_order" not in runs.summary
