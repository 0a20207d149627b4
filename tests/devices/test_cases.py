"""The cases that use torch, with their tensors on the accelerator.

All of them run under `make test-device`. The usual suite trains two sound models on the toys.
"""

from functools import partial

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

import tensorlens as tl
from tests import accelerators
from tests.cases import builders, models
from tests.cases.kinds import Alias, Function, Pair, Runs

pytestmark = pytest.mark.filterwarnings("ignore")

_WAYS = [("float32", "adam")] + bool(accelerators.CHOSEN) * [
    (precision, task)
    for precision in ("float32", "bfloat16", "float16")
    for task in ("predict", "gradients")
]
CASES = {
    f"{build.__name__}-{precision}-{task}": partial(models.model_case, build, precision, task)
    for build in (models.MODELS if accelerators.CHOSEN else models.MODELS[:2])
    for precision, task in _WAYS
} | (builders(Function, Pair, Runs, Alias) if accelerators.CHOSEN else {})
# On the host a replay traces the logarithm's infinity to an earlier step.
_BLAMED_BY_A_REPLAY = {"non_finite.a_bound_that_rounds_to_one"}


class Moving(TorchFunctionMode):
    """Makes each new tensor on the CPU and moves it, so that its values are those of the case."""

    def __init__(self, device):
        super().__init__()
        self.device, self.has_moved = device, False

    def __torch_function__(self, func, types, args=(), kwargs=None):
        made = func(*args, **kwargs or {})
        if func not in _device_constructors() or not made.is_cpu:
            return made
        self.has_moved = True
        return self.device(made)


def _making_tensors_on(device, fn):
    def run(*args):
        with torch.device(device.name):
            return fn(*args)

    return run


def _moved(build, device):
    """Skips a case that has no tensor, or whose own code does not run on the device."""

    def built():
        with Moving(device) as mode:
            case = build()
        if not mode.has_moved:
            pytest.skip("it makes no tensor")
        for name in {"fn", "f", "g"} & vars(case).keys():
            if not isinstance(fn := getattr(case, name), torch.nn.Module):
                setattr(case, name, _making_tensors_on(device, fn))
        return case

    try:
        trial = built()
        for name in {"fn", "f", "g"} & vars(trial).keys():
            getattr(trial, name)(*trial.args)
    except Exception as refusal:
        if not accelerators.CHOSEN:
            raise
        pytest.skip(f"its own code fails there: {refusal}")
    return built()


def _is_a_limit_of_cuda(reason):
    """A twin on the device is not replayed in balls, and a fused kernel keeps its draws."""
    return any(x in reason for x in ("not be replayed", "in the reference too", "dropout mask"))


@pytest.mark.parametrize("name", CASES)
def test_case(accelerator, name):
    if "autocast" in name:
        pytest.skip("it turns on the CPU's autocast")
    case = _moved(CASES[name], accelerator)
    if isinstance(case, Alias):
        assert bool(tl.shares_memory(case.a, case.b)) == case.shares
        return
    if isinstance(case, Pair):
        result = tl.compare(case.a, case.b)
    elif isinstance(case, Runs):
        result = tl.compare_runs(case.f, case.g, *case.args)
    else:
        result = tl.audit(case.fn, *case.args)
        reasons = {step.reason for step in result.unchecked}
        if accelerator.kind == "cuda" and reasons and all(map(_is_a_limit_of_cuda, reasons)):
            assert result.verdict in ("undecided", *case.verdict.split()), result.summary
            return
        if accelerator.kind == "cuda" and name in _BLAMED_BY_A_REPLAY:
            assert result.culprit.op == "log", result.summary
        elif case.culprit:
            assert any(part in result.culprit.source for part in case.culprit), result.summary
        else:
            assert result.unchecked == [], result.summary
    assert result.verdict in case.verdict.split(), result.summary
