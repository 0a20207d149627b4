"""MXNet's reference is right, and what cannot be checked is never called accurate."""

import copy
import threading
from functools import partial

import mpmath
import mxnet as mx
import numpy as np
import pytest
import torch
from mxnet import autograd, gluon, nd
from torch.nn import functional as F

import tensorlens as tl

X = np.random.default_rng(0).normal(size=(2, 4, 6, 6)).astype("float32")
W = np.random.default_rng(1).normal(size=(4, 4, 3, 3)).astype("float32")
G = np.array([0.5, 1.1, 2.3, 0.7], "float32")


def assigned(x, index, value):
    x[index] = value
    return x


# Each with torch's float64 as the oracle.
OPERATORS = {
    "leaky": (lambda x, w, g: nd.LeakyReLU(x, slope=0.1), lambda x, w, g: F.leaky_relu(x, 0.1)),
    "elu": (
        lambda x, w, g: nd.LeakyReLU(x, act_type="elu", slope=0.3),
        lambda x, w, g: F.elu(x, 0.3),
    ),
    "selu": (lambda x, w, g: nd.LeakyReLU(x, act_type="selu"), lambda x, w, g: F.selu(x)),
    "gelu": (lambda x, w, g: nd.LeakyReLU(x, act_type="gelu"), lambda x, w, g: F.gelu(x)),
    "prelu": (lambda x, w, g: nd.LeakyReLU(x, g, "prelu"), lambda x, w, g: F.prelu(x, g)),
    "softrelu": (lambda x, w, g: nd.Activation(x, "softrelu"), lambda x, w, g: F.softplus(x)),
    "sigmoid": (lambda x, w, g: nd.Activation(x, "sigmoid"), lambda x, w, g: x.sigmoid()),
    "softsign": (lambda x, w, g: nd.softsign(x), lambda x, w, g: F.softsign(x)),
    "hard_sigmoid": (lambda x, w, g: nd.hard_sigmoid(x), lambda x, w, g: (x / 5 + 0.5).clip(0, 1)),
    "clip": (lambda x, w, g: x.clip(-0.1, 0.3), lambda x, w, g: x.clip(-0.1, 0.3)),
    "degrees": (lambda x, w, g: x.degrees(), lambda x, w, g: x.rad2deg()),
    "scalars": (lambda x, w, g: 0.1 / (0.3 - x) * 0.7, lambda x, w, g: 0.1 / (0.3 - x) * 0.7),
    "erf": (lambda x, w, g: nd.erf(x), lambda x, w, g: x.erf()),
    "erfinv": (lambda x, w, g: nd.erfinv(x.tanh() / 2), lambda x, w, g: (x.tanh() / 2).erfinv()),
    "gammaln": (lambda x, w, g: nd.gammaln(g), lambda x, w, g: g.lgamma()),
    "rsqrt": (lambda x, w, g: g.rsqrt(), lambda x, w, g: g.rsqrt()),
    "norm": (lambda x, w, g: x.norm(axis=1), lambda x, w, g: x.norm(dim=1)),
    "softmax": (
        lambda x, w, g: nd.softmax(x, axis=1, temperature=0.3),
        lambda x, w, g: (x / 0.3).softmax(1),
    ),
    "log_softmax": (lambda x, w, g: x.log_softmax(), lambda x, w, g: x.log_softmax(-1)),
    "convolution": (
        lambda x, w, g: nd.Convolution(x, w, g, kernel=(3, 3), num_filter=4),
        lambda x, w, g: F.conv2d(x, w, g),
    ),
    "deconvolution": (
        lambda x, w, g: nd.Deconvolution(x, w, kernel=(3, 3), num_filter=4),
        lambda x, w, g: F.conv_transpose2d(x, w),
    ),
    "pooling": (
        lambda x, w, g: nd.Pooling(x, (3, 3), "avg", stride=(3, 3)),
        lambda x, w, g: F.avg_pool2d(x, 3),
    ),
    "adaptive_pooling": (
        lambda x, w, g: nd.contrib.AdaptiveAvgPooling2D(x, 2),
        lambda x, w, g: F.adaptive_avg_pool2d(x, 2),
    ),
    "batch_norm": (
        lambda x, w, g: nd.BatchNorm(x, g, g, g, g, eps=0.1, fix_gamma=False),
        lambda x, w, g: F.batch_norm(x, g, g, g, g, eps=0.1),
    ),
    "layer_norm": (
        lambda x, w, g: nd.LayerNorm(x.swapaxes(1, 3), g, g, eps=0.1),
        lambda x, w, g: F.layer_norm(x.swapaxes(1, 3), (4,), g, g, 0.1),
    ),
    "instance_norm": (
        lambda x, w, g: nd.InstanceNorm(x, g, g, eps=0.1),
        lambda x, w, g: F.instance_norm(x, weight=g, bias=g, eps=0.1),
    ),
    "group_norm": (
        lambda x, w, g: nd.GroupNorm(x, g[:2], g[2:], num_groups=2, eps=0.1),
        lambda x, w, g: F.group_norm(x, 2, g[[0, 0, 1, 1]], g[[2, 2, 3, 3]], 0.1),
    ),
    "l2_normalization": (
        lambda x, w, g: nd.L2Normalization(x, 0.1, "channel"),
        lambda x, w, g: x / (x.square().sum(1, keepdim=True) + 0.1).sqrt(),
    ),
    "batch_dot": (lambda x, w, g: nd.batch_dot(x[0], x[1]), lambda x, w, g: x[0] @ x[1]),
    "embedding": (
        lambda x, w, g: nd.Embedding(nd.array([2, 0]), x[0, 0] / 3, 6, 6),
        lambda x, w, g: (x[0, 0] / 3)[[2, 0]],
    ),
    "arange": (
        lambda x, w, g: nd.arange(0, 1, 0.3),
        lambda x, w, g: torch.arange(4, dtype=torch.float64) * 0.3,
    ),
    "literal": (lambda x, w, g: nd.array([0.1]) * g, lambda x, w, g: 0.1 * g),
    "scatter": (
        lambda x, w, g: assigned(g / 3, [0, 2], g[:2] / 7),
        lambda x, w, g: assigned(g / 3, [0, 2], g[:2] / 7),
    ),
    "np_mask": (
        lambda x, w, g: assigned(g.as_np_ndarray() / 3, g.as_np_ndarray() > 1, 0.25),
        lambda x, w, g: assigned(g / 3, g > 1, 0.25),
    ),
    "np_std": (lambda x, w, g: x.as_np_ndarray().std(), lambda x, w, g: x.std(correction=0)),
    "np_tensordot": (
        lambda x, w, g: mx.np.tensordot(*[x[0, 0].as_np_ndarray()] * 2, 1),
        lambda x, w, g: x[0, 0] @ x[0, 0],
    ),
    "np_integers": (
        lambda x, w, g: mx.np.array([1, 2], dtype="int32") / 3,
        lambda x, w, g: torch.tensor([1, 2]).double() / 3,
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_the_reference_agrees_with_torch_in_float64(name):
    ours, theirs = OPERATORS[name]
    args = [nd.array(each) for each in (X, W, G)]
    audit = tl.audit(ours, *args)
    assert audit.ok, audit.summary
    truth = theirs(*(torch.from_numpy(each).double() for each in (X, W, G)))
    np.testing.assert_allclose(audit.reference.asnumpy(), truth, 1e-12, 1e-13)
    assert audit.value.asnumpy().tobytes() == ours(*args).asnumpy().tobytes()


def test_float64_is_checked_against_more_bits():
    def f(x, w):
        hidden = nd.FullyConnected(x.T.T, w, num_hidden=2, no_bias=True)
        return (1 - nd.sigmoid(hidden) / 3).sum(axis=0, exclude=True)

    x, w = (np.random.default_rng(seed).normal(size=(2, 3)) for seed in (0, 1))
    audit = tl.audit(f, nd.array(x, dtype="float64"), nd.array(w, dtype="float64"))
    with mpmath.workprec(200):
        hidden = (mpmath.matrix(x.tolist()) * mpmath.matrix(w.T.tolist())).tolist()
        truth = [float(sum(1 - mpmath.sigmoid(each) / 3 for each in row)) for row in hidden]
    assert audit.ok
    assert audit.reference_bits > 64
    assert audit.reference.asnumpy().tolist() == truth


def test_the_reference_stays_on_the_arrays_context():
    audit = tl.audit(nd.sqrt, nd.array([2], mx.cpu(1)))
    assert (audit.reference.ctx, audit.reference.asscalar()) == (mx.cpu(1), 2**0.5)


def dense(*more):
    mx.random.seed(0)
    net = gluon.nn.HybridSequential()
    net.add(gluon.nn.Dense(3), *more)
    net.initialize()
    return net


def gradient(x):
    x = x / 3
    x.attach_grad()
    with autograd.record():
        loss = (x * x).sum()
    loss.backward()
    return loss


def hybridized_in_training(x):
    net = dense(gluon.nn.Dropout(0.5))
    net.hybridize()
    with autograd.train_mode():
        return net(x)


def executor(x):
    return (mx.sym.var("x") / 3).bind(mx.cpu(), {"x": x}).forward()[0]


def kvstore(x):
    store, out = mx.kv.create(), nd.zeros_like(x)
    store.init(0, x)
    store.push(0, [x / 3, x / 7])
    store.pull(0, out)
    return out


UNCHECKED = {
    "backward": gradient,
    "hybridized": hybridized_in_training,
    "graph": executor,
    "KVStore": kvstore,
    "pickled": lambda x: copy.copy(x / 3) + 1,
    "DLPack": lambda x: torch.from_dlpack((x / 3).to_dlpack_for_read()) + 1,
    "sparse": lambda x: (x / 3).tostype("csr").data + 1,
    "not watched": eval("lambda x: nd.array(x.asnumpy() / 3) + 1"),
    "beyond float64": lambda x: nd.erf(x.astype("float64")),
    "float32 even": lambda x: nd.contrib.BilinearResize2D(x[None, None], height=8, width=8),
    "optimizer": lambda x: nd.sgd_mom_update(x, x / 3, x / 7, lr=0.1, momentum=0.9),
}


@pytest.mark.parametrize("reason", UNCHECKED)
def test_what_cannot_be_seen_is_undecided(reason):
    x = nd.array(X[0, 0])
    audit = tl.audit(UNCHECKED[reason], x)
    assert audit.verdict == "undecided", audit.summary
    assert reason in " ".join(f"{each.op} {each.reason}" for each in audit.unchecked)
    assert tl.compare(audit.value, UNCHECKED[reason](x)).verdict == "identical"


def test_a_graph_recorded_before_the_audit_leaves_its_gradients_unchecked():
    net = dense()
    with autograd.record():
        loss = net(nd.array(X[0, 0])).sum()
    audit = tl.audit(lambda: loss.backward() or net[0].weight.grad() * 2)
    assert audit.verdict == "undecided", audit.summary


@pytest.mark.parametrize("hybridize", [False, True])
def test_training_goes_bit_for_bit_as_unwatched(hybridize):
    def train(run):
        net = dense(gluon.nn.BatchNorm(), gluon.nn.Dropout(0.3), gluon.nn.Dense(1))
        net.hybridize(hybridize)
        net(nd.array(X[0, 0]))
        trainer = gluon.Trainer(net.collect_params(), "adam")

        def steps(x):
            for _ in range(3):
                with autograd.record():
                    loss = net(x).square().mean()
                loss.backward()
                trainer.step(1)

        return run(steps, nd.array(X[0, 0])), net

    audit, watched = train(tl.audit)
    assert tl.compare(watched, train(lambda f, x: f(x))[1]).verdict == "identical"
    assert audit.verdict == "undecided"
    assert {"net.0.weight", "net.0.weight.grad"} <= set(audit.outputs)


def test_dropout_is_checked_with_its_own_draws():
    audit = tl.audit(lambda x: nd.Dropout(x / 3, 0.3, "always"), nd.array(X))
    kept = audit.value.asnumpy() != 0
    assert audit.verdict == "rounding"
    np.testing.assert_allclose(audit.reference.asnumpy(), X.astype(float) / 3 / 0.7 * kept, 1e-14)


def test_opening_a_hybridized_block_leaves_it_hybridized_and_calls_no_hook_again():
    net, calls = dense(gluon.nn.Dense(2)), []
    net.hybridize()
    x = nd.array(X[0, 0])
    net(x)
    net.register_forward_hook(lambda *_: calls.append("outer"))
    net[0].register_forward_hook(lambda *_: calls.append("inner"))
    graph = net._cached_op
    audit = tl.audit(net, x)
    assert {step.module for step in audit.steps} >= {"0", "1"}
    assert (calls, net._active, net._cached_op) == (["outer"], True, graph)


def test_a_graph_that_has_gone_stale_is_not_opened():
    class Scale(gluon.HybridBlock):
        factor = 0.1

        def hybrid_forward(self, F, x):
            return x * self.factor

    block, x = Scale(), nd.array(G)
    block.hybridize()
    block(x)
    block.factor = 0.2
    audit = tl.audit(block, x)
    assert (audit.verdict, audit.value.asnumpy().tolist()) == ("undecided", (G * 0.1).tolist())


def test_a_branch_that_rounding_flips_is_found():
    def f(x):
        if (x + 1e8) - 1e8 > 0:
            return x
        return -x

    assert tl.audit(f, nd.array([1])).verdict == "unstable"


def test_a_late_error_is_raised_once_and_mxnet_is_restored():
    before = gluon.Block.__call__, nd.NDArray.asnumpy, mx.nd.register._imperative_invoke
    with pytest.raises(mx.MXNetError, match="scale"):
        tl.audit(lambda: nd.random.normal(0, -1, (2,)) + 1)
    assert before == (gluon.Block.__call__, nd.NDArray.asnumpy, mx.nd.register._imperative_invoke)


def test_a_cell_is_audited(shell):
    shell.run("from mxnet import nd; x = nd.array([1e4, 1e4 + 0.01])")
    shown = shell.run("%%tensorlens\nspread = (x * x).mean() - x.mean() ** 2")
    assert shown[0]["text/plain"].startswith("Unstable")


def test_another_thread_is_not_watched():
    def f(x):
        thread = threading.Thread(target=partial(nd.exp, x))
        thread.start()
        thread.join()
        return x / 3

    assert "exp" not in [step.op for step in tl.audit(f, nd.array(G)).steps]


def test_both_sides_make_the_same_draws():
    def noisy(x):
        return nd.Dropout(x + nd.random.normal(shape=x.shape), mode="always")

    assert tl.compare_runs(noisy, noisy, nd.array(X)).verdict == "identical"
    assert tl.compare_runs(noisy, lambda x: noisy(x) * 1.01, nd.array(X)).verdict == "different"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "rounding"), (2, "different")])
def test_gradients_are_judged_against_the_ports_reference(factor, verdict):
    block, port = gluon.nn.Dense(3, "tanh", in_units=6), torch.nn.Linear(6, 3)
    block.initialize()
    for theirs, ours in zip(block.collect_params().values(), port.parameters(), strict=True):
        ours.data = torch.from_numpy(theirs.data().asnumpy())

    def in_mxnet(x):
        with autograd.record():
            loss = block(nd.array(x)).square().sum()
        loss.backward()
        return loss.asscalar()

    def in_torch(x):
        loss = port(torch.from_numpy(x)).tanh().square().sum()
        (loss * factor).backward()
        return loss.item()

    runs = tl.compare_runs(in_mxnet, in_torch, X[0, 0])
    assert runs.verdict == verdict, runs.summary
    assert "Side a could not" in runs.summary or "steps of a could not" in runs.summary


def test_each_side_has_its_own_arguments_with_their_sharing():
    def through_the_row(a, row):
        row += 1
        return a.sum()

    def through_the_whole(a, row):
        a[1] += 1
        return a.sum()

    a = nd.ones((2, 3), mx.cpu(1))
    runs = tl.compare_runs(through_the_row, through_the_whole, a, a[1])
    assert (runs.verdict, runs.a.value.asscalar(), a.sum().asscalar()) == ("identical", 9, 6)
    assert runs.a.value.ctx == mx.cpu(1)


def test_a_block_given_as_an_argument_keeps_its_gradients_attached():
    def gradient_of(net, x):
        with autograd.record():
            loss = net(x).sum()
        loss.backward()
        return net[0].bias.grad()

    net, x = dense(), nd.ones((5, 2))
    net(x)
    runs = tl.compare_runs(gradient_of, gradient_of, net, x)
    assert runs.b.value.asnumpy().tolist() == [5, 5, 5]
    assert not net[0].bias.grad().asnumpy().any()


@pytest.mark.parametrize(
    "fn",
    [
        lambda x: nd.clip(x, 0, 0.3),
        lambda x: nd.LeakyReLU(-x, slope=0.1),
        lambda x: nd.LeakyReLU(-x, slope=0.25),
        lambda x: nd.hard_sigmoid(x),
        lambda x: nd.degrees(x),
    ],
)
def test_a_parameter_that_is_held_in_float32_is_a_cast(fn):
    audit = tl.audit(fn, nd.array(np.linspace(0.1, 0.9, 6), dtype="float64"))
    assert (audit.verdict, audit.culprit.cause) == ("cast", "narrowing")
    assert "a parameter or a partial result in float32" in audit.summary


@pytest.mark.parametrize("fn", [lambda x, s: x * 0.5, lambda x, s: x * (s / 2)])
def test_a_scalar_that_is_truncated_is_a_cast(fn):
    audit = tl.audit(fn, nd.array([10, 20], dtype="int32"), 1.0)
    assert (audit.verdict, audit.reference.asnumpy().tolist()) == ("cast", [5, 10])


@pytest.mark.parametrize(
    "fn", [lambda x: x + 0.5, lambda x: (x + 0.5).reshape(2, 1).T, lambda x: (x + 0.5).copy()]
)
def test_the_half_that_an_integer_array_drops_stays_in_the_reference(fn):
    audit = tl.audit(fn, nd.array([10, 21], dtype="int32"))
    assert (audit.verdict, audit.reference.asnumpy().ravel().tolist()) == ("cast", [10.5, 21.5])


@pytest.mark.parametrize(("at", "verdict"), [(2049, "cast"), (2047, "identical")])
def test_an_index_that_its_float_cannot_hold_is_a_cast(at, verdict):
    x = nd.zeros(3000, dtype="float16")
    x[at] = 1
    assert tl.audit(lambda x: x.argmax(0), x).verdict == verdict
