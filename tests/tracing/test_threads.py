"""Autograd runs a device's branch on a thread of its own, while the caller's runs the CPU's."""

import threading
import time

import numpy as np
import torch

import tensorlens as tl
from tensorlens.operations.calls import Listener
from tensorlens.tracing.run import run_watched
from tensorlens.tracing.tracer import Tracer
from tests.toy_device import to_toy

DEPTH = 20


def two_branches(x, y):
    for _ in range(DEPTH):
        x, y = x.sin(), y.sin()
    torch.autograd.backward([x.sum(), y.sum()])


def leaves():
    values = torch.linspace(0.1, 1, 6)
    return values.clone().requires_grad_(), to_toy(values).requires_grad_()


class Dawdler(Listener):
    """Lets the other thread run in the middle of each step."""

    def __init__(self):
        self.threads, self.inside, self.crowds = [], 0, set()

    def before(self, call):
        pass

    def after(self, call, prepared, result):
        self.inside += 1
        time.sleep(0.001 * call.backward)
        self.crowds.add(self.inside)
        self.inside -= 1
        if call.operator.name == "cos":
            self.threads.append(threading.get_ident())


def test_a_listener_hears_every_step_of_both_threads_one_at_a_time():
    listener = Dawdler()
    run_watched(Tracer(listener), two_branches, leaves(), {})
    assert np.unique(listener.threads, return_counts=True)[1].tolist() == [DEPTH, DEPTH]
    assert listener.crowds == {1}


def test_an_audit_checks_the_gradients_of_both_threads():
    audit = tl.audit(two_branches, *leaves())
    assert (audit.verdict, audit.unchecked) == ("rounding", [])
    assert sum(step.count for step in audit.steps if step.op == "cos") == 2 * DEPTH
    assert set(audit.outputs) == {"x.grad", "y.grad"}
