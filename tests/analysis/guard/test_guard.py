import copy
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import tensorlens as tl

pytestmark = pytest.mark.filterwarnings("ignore")


class Trainer:
    def __init__(self, *middle, every=1, amp=False, scaled=False, dtype=torch.float32, **options):
        torch.manual_seed(0)
        first, last = nn.Linear(6, 16, bias=False), nn.Linear(16, 3, bias=False)
        self.model = nn.Sequential(first, *middle, nn.Dropout(0.2), nn.ReLU(), last).to(dtype)
        self.optimizer = torch.optim.Adam(self.model.parameters(), **options)
        self.scaler = torch.amp.GradScaler("cpu", 2.0**24, enabled=scaled)
        self.every, self.amp, self.calls = every, amp, 0

    def step(self, batch):
        with torch.autocast("cpu", torch.float16, enabled=self.amp):
            y = self.model(batch)
        lengths = y.float().square().sum(1).sqrt()
        loss = (lengths - 1).square().mean()
        self.scaler.scale(loss).backward()
        self.calls += 1
        if self.calls % self.every == 0:
            self.scaler.step(self.optimizer)
            self.scaler.update()
            self.optimizer.zero_grad()
        return loss.detach()

    def state(self):
        return copy.deepcopy((self.model.state_dict(), self.optimizer.state_dict()["state"]))


def batches(count, last=None, at=5):
    found = torch.randn(count, 8, 6, generator=torch.Generator().manual_seed(1))
    if last is not None:
        found[-1][at] = last
    return list(found)


def caught(step, given):
    guarded = tl.guard(step)
    with pytest.raises(FloatingPointError) as raised:
        for each in given:
            guarded(each)
    assert str(raised.value) == raised.value.audit.summary
    assert raised.value.call == len(given)
    return raised.value


def stopped_in_time(make, given):
    """The trainer is as one that never met the last batch."""
    sound = make()
    for each in given[:-1]:
        sound.step(each)
    expected, random = sound.state(), torch.get_rng_state()
    trainer = make()
    error = caught(trainer.step, given)
    assert tl.compare(trainer.state(), expected).verdict == "identical"
    assert torch.equal(random, torch.get_rng_state()) and trainer.calls == sound.calls
    assert all(each.grad is None for each in trainer.model.parameters())
    return error


@pytest.mark.parametrize(("every", "count"), [(1, 7), (3, 8), (3, 9)])
def test_it_stops_at_the_first_bad_gradient_and_names_the_line(every, count):
    culprit = stopped_in_time(lambda: Trainer(every=every), batches(count, 0)).audit.culprit
    assert culprit.cause == "singularity" and ".sqrt()" in culprit.source


def test_a_sound_run_gives_the_same_bits_and_leaves_torch_as_it_was():
    backward, runs = torch.autograd.backward, []
    for wrap in (tl.guard, lambda step: step):
        trainer = Trainer(nn.BatchNorm1d(16), every=2)
        runs.append([[*map(wrap(trainer.step), batches(6))], trainer.state()])
    assert tl.compare(*runs).verdict == "identical" and torch.autograd.backward is backward


def test_a_nan_in_the_batch_is_traced_to_its_index_and_kept_from_the_running_means():
    error = stopped_in_time(lambda: Trainer(nn.BatchNorm1d(16)), batches(5, np.nan, (5, 2)))
    assert "came in with the arguments: `batch` has NaN at [5, 2]" in str(error)


@pytest.mark.parametrize("fused", [False, True])
def test_what_a_scaler_skips_is_no_fault_but_an_overflow_going_forward_is(fused):
    trainer = Trainer(amp=True, scaled=True, fused=fused)
    culprit = caught(trainer.step, batches(14, 1e6)).audit.culprit
    assert (culprit.cause, culprit.module) == ("overflow", "0")
    assert trainer.scaler.get_scale() < 2**24


@pytest.mark.parametrize("options", [{"dtype": torch.float16}, {"eps": 0.0}])
def test_a_nan_of_the_optimizers_own_is_named_and_taken_back(options):
    given = [(batches(1)[0] * torch.arange(6)).to(options.get("dtype"))]
    error = stopped_in_time(lambda: Trainer(**options), given)
    assert "optimizer's own update" in str(error) and "scaler.step" in error.audit.culprit.source


def test_an_update_that_was_sound_is_not_made_twice():
    weights = [torch.ones(1, requires_grad=True) for _ in range(2)]
    first, second = (torch.optim.SGD([each], lr=1) for each in weights)

    def step(target):
        first.zero_grad()
        weights[0].sum().backward()
        first.step()
        (weights[1] * (weights[0].detach() - target) ** 2).sqrt().sum().backward()
        second.step()
        second.zero_grad()

    weights[1].data += 1e6
    error = caught(step, [5.0, 5.0, -2.0])
    assert ".sqrt()" in error.audit.culprit.source and "1 optimizer step" in str(error)
    assert weights[0].item() == -2


def test_gradients_that_grow_are_mentioned():
    w = torch.ones(2, requires_grad=True)
    optimizer = torch.optim.SGD([w], lr=1e4)

    def step():
        optimizer.zero_grad()
        w.square().sum().backward()
        optimizer.step()

    guarded = tl.guard(step)
    with pytest.raises(FloatingPointError, match=r"norm grew from 2\.83 to"):
        for _ in range(20):
            guarded()
    assert w.isfinite().all()


def test_numpy_is_run_again_from_its_own_weights_and_generator():
    generator, w, log = np.random.default_rng(0), np.ones(3), np.full(9, np.nan)
    state = {"v": np.zeros(3), "calls": 0}

    def step(x):
        nonlocal w
        x *= generator.integers(1, 9)
        state["v"] = state["v"] + x / np.linalg.norm(x)
        w -= state["v"]
        log[state["calls"]] = w.sum()
        state["calls"] += 1

    error = caught(step, [np.eye(3)[0] for _ in range(4)] + [np.zeros(3)])
    assert "np.linalg.norm" in error.audit.culprit.source
    assert (w.tolist(), state["v"].tolist(), state["calls"]) == ([-9, 1, 1], [4, 0, 0], 4)
    fresh = np.random.default_rng(0)
    assert [fresh.integers(1, 9) for _ in range(4)] and fresh.random() == generator.random()


def test_a_second_run_that_differs_is_said_to():
    divisors = iter(np.array([1.0, 0, 1]))
    message = str(caught(lambda x: x / next(divisors), [np.arange(1.0, 3)] * 2))
    assert "did not repeat it" in message and "the result has infinity at [0]" in message


def test_a_compiled_step_of_jax():
    def loss(w, x):
        return jnp.linalg.norm(x @ w, axis=1).mean()

    step, w = jax.jit(lambda w, x: w - jax.grad(loss)(w, x)), jnp.ones((3, 2))
    error = caught(lambda x: step(w, x), [jnp.ones((2, 3)), jnp.zeros((2, 3))])
    assert (error.audit.culprit.cause, "norm" in error.audit.culprit.source) == (
        "singularity",
        True,
    )
    with pytest.raises(FloatingPointError, match=r"could not be run again.*donated"):
        tl.guard(jax.jit(step, donate_argnums=0))(w, jnp.zeros((2, 3)))


def test_a_call_waits_for_the_device_once(monkeypatch):
    waits, tolist = [], torch.Tensor.tolist

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            waits.extend([func] * (func.__name__.split(".")[0] in ("_local_scalar_dense", "equal")))
            return func(*args, **kwargs or {})

    def count(step):
        for each in batches(3):
            step(each)
        waits.clear()
        with Counting():
            step(batches(1)[0])
        return len(waits)

    monkeypatch.setattr(torch.Tensor, "tolist", lambda x: waits.append(1) or tolist(x))
    plain, guarded = (Trainer(nn.BatchNorm1d(16)).step for _ in range(2))
    assert count(tl.guard(guarded)) == count(plain) + 1


def test_another_threads_training_is_not_judged():
    other = Trainer()

    def step():
        thread = threading.Thread(target=other.step, args=batches(1, 0))
        thread.start()
        thread.join()
        return 1.0

    assert tl.guard(step)() == 1 and other.calls == 1


def test_the_users_own_errors_come_through_and_an_audit_sees_inside():
    with pytest.raises(ZeroDivisionError):
        tl.guard(lambda: 1 / 0)()
    assert tl.audit(tl.guard(lambda x: x / x), np.zeros(1)).verdict == "undefined"
    with pytest.raises(TypeError, match="generator"):
        tl.guard(lambda: (yield))


def test_under_a_scaler_the_loss_counts_and_the_norm_of_skipped_gradients_does_not():
    model = nn.Linear(6, 1)
    optimizer, scaler = torch.optim.SGD(model.parameters()), torch.amp.GradScaler("cpu", 2.0**30)

    def step(batch):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            loss = model(batch).float().square().mean()
        scaler.scale(loss).backward()
        scaler.unscale_(optimizer)
        norm = nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        return norm

    assert "in the loss" in str(caught(step, batches(4, 1e6)))
    assert scaler.get_scale() == 2.0**27


def test_a_weight_that_rests_at_first_is_put_back_too():
    first, second = torch.ones(6, requires_grad=True), torch.ones(6, requires_grad=True)

    def step(batch):
        (first.sum() + (batch * second).sum()).backward()
        for each in (first, second):
            each.data -= each.grad
            each.grad = None

    caught(step, [torch.zeros(6)] * 3 + [torch.full((6,), np.nan)])
    assert (first.tolist(), second.tolist()) == ([-2] * 6, [1] * 6)


def test_a_guarded_method_follows_each_trainer_and_a_change_to_training():
    @tl.guard
    def step(trainer, batch, trains=True):
        trainer.model.train(trains)
        return trainer.step(batch) if trains else trainer.model(batch)

    for trainer in [Trainer(nn.BatchNorm1d(16)) for _ in range(2)]:
        for at, batch in enumerate(batches(4)):
            step(trainer, batch, at > 1)
        expected = trainer.state()
        with pytest.raises(FloatingPointError, match="taken back"):
            step(trainer, batches(1, np.nan)[0])
        assert tl.compare(trainer.state(), expected).verdict == "identical"


def test_a_mask_made_on_first_use_and_missing_labels_are_no_fault():
    kept = {}

    @tl.guard
    def step(batch):
        kept.setdefault("mask", np.array([0, -np.inf]))
        batch["y"] = batch["y"] * 2
        return np.nansum(batch["y"] * np.exp(kept["mask"]))

    assert [step({"y": np.array([1, np.nan])}) for _ in range(3)] == [2] * 3


def test_the_history_of_lbfgs_is_put_back():
    w = torch.arange(1.0, 7).requires_grad_()
    optimizer = torch.optim.LBFGS([w], 0.1, max_iter=3)

    def step(batch):
        def closure():
            optimizer.zero_grad()
            loss = (batch @ w).square().mean()
            loss.backward()
            return loss

        optimizer.step(closure)

    guarded, (sound, bad) = tl.guard(step), batches(2, np.nan)
    guarded(sound)
    expected = copy.deepcopy(optimizer.state[w])
    with pytest.raises(FloatingPointError, match="made NaN in `w`"):
        guarded(bad)
    assert str(optimizer.state[w]) == str(expected)


def test_the_variables_of_an_nnx_model_are_put_back():
    nnx = pytest.importorskip("flax.nnx")

    class Total(nnx.Module):
        def __init__(self):
            self.value = nnx.Param(jnp.zeros(()))

    def step(x):
        total.value[...] += x

    total = Total()
    caught(step, [1.0, 2.0, 3.0, np.nan])
    assert total.value[...] == 6


def test_float8_is_checked():
    caught(lambda x: x.to(torch.float8_e5m2), [torch.ones(2), torch.full((2,), 1e9)])


def test_a_nan_in_the_first_of_two_halves_is_not_blamed_on_a_backward_pass():
    trainer = Trainer(nn.BatchNorm1d(16), amp=True, scaled=True)

    def step(batch):
        for half in batch.chunk(2):
            trainer.step(half)

    trainer.every = 2
    message = str(caught(step, batches(1, np.nan, (1, 2))))
    assert "`batch` has NaN at [1, 2]" in message and "derivative" not in message


def test_a_running_mean_that_goes_bad_after_the_update_is_caught():
    trainer = Trainer(nn.BatchNorm1d(16))

    def step(batch):
        trainer.step(batches(1)[0])
        trainer.model(batch)

    assert "running_mean" in str(caught(step, batches(5, np.nan)))


def test_an_overflow_beside_missing_data_is_no_singularity():
    torch.manual_seed(0)
    model, x = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 3)), batches(1, np.nan)[0]

    def step(x):
        with torch.autocast("cpu", torch.float16):
            loss = model(x).float().square().mean()
        (loss * 2.0**24).backward()

    audit = tl.audit(step, x)
    assert audit.verdict != "undefined" and "derivative" not in audit.summary
