"""Interrupt a watched run at a chosen moment, and see what it leaves behind."""

import inspect
import sys
import warnings

import numpy as np
import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from tensorlens.core.faults import PACKAGE
from tensorlens.tracing.tracer import current


class Scaled(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 2)

    @property
    def factor(self):
        return 0.1 * self.in_features

    def forward(self, x):
        return super().forward(x) * self.factor


LAYER = Scaled()


def work():
    values = np.float32([1, 2]) / 3
    loss = LAYER(torch.from_numpy(values)).half().sum()
    (gradient,) = torch.autograd.grad(loss, LAYER.weight)
    return gradient, max(each * 0.1 for each in values) + loss.item()


def state():
    return {
        "numpy's errors": np.geterr(),
        "warnings": list(warnings.filters),
        "autograd": torch.is_grad_enabled(),
        "modes": _get_current_dispatch_mode_stack(),
        "dispatch": str(torch._C._dispatch_tls_local_exclude_set()),
        "torch functions": torch._C._is_torch_function_enabled(),
        "layers": (torch.nn.Module.__call__, sorted(vars(LAYER))),
        "methods": (Scaled.factor.fget.__code__, Scaled.__init__.__code__),
        "thread": (current.tracer, current.guest, current.on_failure),
    }


def interrupted(run, moment):
    """Raise where Python looks for signals: as a function starts, or after a call into C.

    Return how many such moments went by, and whether the interrupt came through.
    """
    count = 0

    def profile(frame, event, _):
        nonlocal count
        code = frame.f_code
        is_start = event == "call" and not code.co_flags & inspect.CO_GENERATOR
        # An interrupt in another library's own clean-up is that library's affair.
        if (is_start or event == "c_return") and code.co_filename.startswith(str(PACKAGE)):
            count += 1
            if count == moment:
                raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        run()
    except KeyboardInterrupt:
        return count, True
    finally:
        sys.setprofile(None)
    return count, False


def faults(watch, trials, seed=0):
    """Yield what each interrupt that did harm has done."""
    watch(work)
    before, (moments, _) = state(), interrupted(lambda: watch(work), 0)
    for moment in np.random.default_rng(seed).integers(1, moments, trials).tolist():
        count, came_through = interrupted(lambda: watch(work), moment)
        if count == moment and not came_through:
            yield moment, "swallowed"
        if changed := [name for name, value in state().items() if value != before[name]]:
            yield moment, changed
            return
