"""A compiled function's eager source, on copies of all that it could change."""

from __future__ import annotations

import copy
from functools import partial
from types import FunctionType
from typing import Any

import torch

from tensorlens.arrays.registry import is_a
from tensorlens.backends.torch import private
from tensorlens.core.faults import Unsupported, attempt
from tensorlens.tracing import purity
from tensorlens.tracing.reach import within
from tensorlens.tracing.templates import empty_function, fill_function
from tensorlens.tracing.tracer import MOST_OBJECTS


class EagerCopy:
    """Make this while the watcher listens, so that each tensor's copy gets its twin."""

    def __init__(self, run: partial[Any]) -> None:
        eager = private.eager_source(run.func)
        function = eager if purity.is_users_function(eager) else None
        state = dict(purity.captured_by(function)) if function else {}
        state = {name: x for name, x in state.items() if purity.is_state(x)}
        roots = [None if function else eager, state, run.args, run.keywords]
        reached = list(within(roots, lambda _: False, MOST_OBJECTS))
        inner = (
            x
            for x in reached
            if is_a(x, torch.nn.Module) and x is not getattr(eager, "__self__", eager)
        )
        if any(map(private.is_compiled, inner)):
            raise Unsupported("a part of it is compiled by itself")
        code = [x for x in reached if is_a(x, type) or purity.is_users_function(x)]
        purity.require_no_effects([eager, *code], copied=function)
        self.tensors = [(x, _cloned(x)) for x in reached if is_a(x, torch.Tensor)]
        memo = {id(original): clone for original, clone in self.tensors}
        eager, state, args, kwargs = attempt(copy.deepcopy, roots, memo)
        self.run = partial(_capturing(function, state) if function else eager, *args, **kwargs)

    def written(self) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Return each tensor whose copy has changed, with that copy. Ask before the real call."""
        return [pair for pair in self.tensors if not torch.equal(*pair)]


def _cloned(tensor: torch.Tensor) -> torch.Tensor:
    clone = attempt(lambda: tensor.detach().clone())
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(clone, tensor.requires_grad)
    return clone.requires_grad_(tensor.requires_grad)


def _capturing(function: FunctionType, state: dict[str, object]) -> FunctionType:
    found = empty_function(function.__code__)
    captured = function.__globals__ | dict(purity.captured_by(function)) | state
    fill_function(found, (captured, function.__defaults__, function.__kwdefaults__, {}))
    return found
