"""An audit changes nothing about the run, and leaves nothing behind."""

import copy
import gc
import random
import tracemalloc
import weakref

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import _get_current_dispatch_mode
from torch.utils.checkpoint import checkpoint

import tensorlens as tl
from tests.cases import models
from tests.cases.common import normal

MODULE_CALL = nn.Module.__call__


def assert_no_hook_is_left():
    assert _get_current_dispatch_mode() is None
    assert nn.Module.__call__ is MODULE_CALL
    assert tl.audit(lambda x: x * 2, torch.ones(2)).verdict == "identical"


def test_random_streams_go_on_as_after_a_plain_call():
    def noisy(x):
        noise = np.random.normal(size=3) + random.random()
        return torch.dropout(x, 0.5, True) + torch.randn(3) + torch.from_numpy(noise).float()

    def draws(call):
        torch.manual_seed(0), np.random.seed(0), random.seed(0)
        result = call(torch.ones(3))
        return result.tolist(), torch.rand(1).item(), np.random.rand(), random.random()

    assert draws(lambda x: tl.audit(noisy, x).value) == draws(noisy)


def test_gradients_weights_and_buffers_are_those_of_a_plain_training_step():
    torch.manual_seed(0)
    net, x = models.convolutions()

    def trained(run):
        model = copy.deepcopy(net)
        optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)

        def step():
            model(x).square().mean().backward()
            optimizer.step()

        run(step), run(step)
        return [*model.state_dict().values(), *(each.grad for each in model.parameters())]

    assert all(map(torch.equal, trained(tl.audit), trained(lambda step: step())))


def test_each_side_effect_happens_once(capsys, tmp_path):
    calls = []

    def effects(x, *, file):
        calls.append(1)
        print("sum", x.sum())
        with open(file, "ab") as stream:
            x.tofile(stream)
        np.apply_along_axis(lambda row: calls.append(2) or row, 0, x)
        x += 0.5
        return x

    x = np.ones(2, "float32")
    audit = tl.audit(effects, x, kwargs={"file": tmp_path / "log"})
    assert (calls, capsys.readouterr().out, x.tolist()) == ([1, 2], "sum 2.0\n", [1.5, 1.5])
    assert (tmp_path / "log").stat().st_size == 8
    assert audit.value is x


def test_outputs_are_what_was_returned_the_gradients_and_what_was_written():
    net, history = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)), np.zeros(4, "float32")

    def step(x):
        loss = net(x)[0, 0]
        loss.backward()
        history[0] = loss.item() * 1.1
        return {"loss": loss.item(), "parts": (x * 1.1, "text"), "rate": 0.25}

    audit = tl.audit(step, normal(5, 3))
    assert set(audit.outputs) == {
        *("loss", "parts.0", "history"),
        *(f"net.{name}.grad" for name, _ in net.named_parameters()),
        *(f"net.{name}" for name, _ in net.named_buffers()),
    }
    assert audit.reference["parts"][0].dtype == torch.float64
    assert audit.reference["parts"][1] == "text"


def test_a_backward_step_points_at_its_forward_line_and_layer():
    net = nn.Sequential(nn.Linear(3, 3), nn.Tanh())

    def step(x):
        hidden = net(x)
        hidden.sum().backward()

    (step,) = (x for x in tl.audit(step, normal(2, 3)).steps if x.op == "tanh_backward")
    assert (step.phase, step.module, step.source) == ("backward", "1", "hidden = net(x)")


def test_looking_leaves_storage_resizable_and_tensors_swappable():
    x = normal(4)
    audit = tl.audit(lambda x: x * 1.1, x)
    x.untyped_storage().resize_(64)
    audit.value.untyped_storage().resize_(64)
    torch.utils.swap_tensors(x, torch.zeros(4))
    assert weakref.getweakrefcount(x.untyped_storage()) == 0


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_interrupted_audit_leaves_no_hook_behind(error):
    class Stops(nn.Module):
        def forward(self, x):
            x * 2
            raise error

    net = nn.Sequential(Stops())
    with pytest.raises(error):
        tl.audit(net, torch.ones(2))
    assert "forward" not in vars(net[0])
    assert_no_hook_is_left()


def test_audits_cannot_be_nested():
    with pytest.raises(RuntimeError, match="nested"):
        tl.audit(lambda x: tl.audit(abs, x), np.ones(2))
    assert_no_hook_is_left()


@pytest.mark.parametrize("start", [np.ones(50_000, "float32"), torch.ones(50_000), np.float32(1)])
def test_memory_does_not_grow_with_the_number_of_steps(start):
    def loop(x, count):
        for _ in range(count):
            x = x * 1.0001
        return x

    def peak(count):
        gc.collect()
        tracemalloc.start()
        audit = tl.audit(loop, start, count)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert [step.count for step in audit.steps] == [count]
        return most

    few = 10 if start.shape else 6000
    peak(few)
    assert peak(5 * few) < 1.5 * peak(few) + 100_000


def test_a_twin_is_freed_with_its_tensor():
    from tensorlens.analysis.twin.shadows import Shadow

    def loop(x):
        for _ in range(50):
            x = x * 1.0001
        alive = "[x for x in gc.get_objects() if type(x) is Shadow and x.hi is not None]"
        return len(eval(alive, {"gc": gc, "Shadow": Shadow}))  # unwatched, which is faster

    assert tl.audit(loop, normal(100)).value <= 2  # the last to die goes at the next step


def _formula(x):
    return (x @ x).sin() / 3 + 1


def _counting_compiler(runs):
    """Return a backend whose results differ in the last bits, as a fusing compiler's do."""

    def backend(graph, _):
        def run(*args):
            runs.append(1)
            return [x.float() for x in graph(*(each.double() for each in args))]

        return run

    return backend


@pytest.mark.parametrize("through", ["itself", "a call", "a layer", "a library"])
def test_a_compiled_function_stays_compiled(through):
    torch.compiler.reset()
    runs, x = [], normal(8, 8)
    options = {"backend": _counting_compiler(runs), "fullgraph": True}
    compiled = torch.compile(_formula, **options)
    fn = {
        "itself": compiled,
        "a call": lambda x: compiled(x * 1.1) * 2,
        "a layer": nn.Sequential(nn.Tanh(), torch.compile(nn.Sequential(nn.Softplus()), **options)),
        "a library": lambda x: torch.utils._pytree.tree_map(compiled, x) * 2,
    }[through]
    first = tl.audit(fn, x)
    plain, second = fn(x), tl.audit(fn, x)
    assert len(runs) == 3
    assert torch.equal(first.value, plain) and torch.equal(second.value, plain)
    expected = "undecided" if through == "a library" else "rounding"
    assert (first.verdict, second.verdict) == (expected, expected)
    assert ["torch.compile" in step.reason for step in second.unchecked[:1]] == [True] * (
        not second.ok
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("wrap", ["trace", "checkpoint", "vmap"])
def test_a_model_is_watched_through_torchs_own_wrappers(wrap):
    net, x = nn.Sequential(nn.Linear(4, 4), nn.Tanh()), normal(3, 4)
    wrapped = {
        "trace": lambda: torch.jit.trace(net, x),
        "checkpoint": lambda: lambda x: checkpoint(net, x, use_reentrant=False),
        "vmap": lambda: torch.vmap(net),
    }[wrap]()
    audit = tl.audit(lambda x: wrapped(x), x)
    assert (audit.verdict, audit.unchecked) == ("rounding", [])
    truth = copy.deepcopy(net).double()(x.double())
    torch.testing.assert_close(audit.reference, truth, rtol=1e-13, atol=0)


def test_a_complex_number_keeps_its_twin_on_its_way_into_a_kernel():
    def scaled(x, big):
        return x * (((big + 1.0) - big) * 1j)

    assert not tl.audit(scaled, torch.ones(3), 1e17).ok
    audit = tl.audit(lambda x: x * (0.1 + 2j), x := normal(3))
    assert (audit.verdict, audit.unchecked) == ("rounding", [])
    torch.testing.assert_close(audit.reference, x.double() * (0.1 + 2j), rtol=1e-15, atol=0)


def test_operations_that_torch_does_differently_when_watched_are_named():
    assert "another algorithm" in tl.audit(torch.linalg.svdvals, normal(6, 6)).summary
    stack, one = normal(5, 5, 5), normal(1, 5, 5)
    assert "another algorithm" in tl.audit(lambda a, b: a @ b, stack, one).summary
    assert "another algorithm" not in tl.audit(lambda a, b: a @ b.squeeze(0), stack, one).summary


def test_bad_arguments_name_their_cause():
    with pytest.raises(TypeError, match=r"fn must be callable, not .*ndarray"):
        tl.audit(np.ones(3))
    with pytest.raises(TypeError, match="kwargs must be a dict"):
        tl.audit(abs, 1.0, kwargs=[1])
    with pytest.raises(TypeError, match=r"\.ok"):
        bool(tl.audit(abs, np.ones(1)))
