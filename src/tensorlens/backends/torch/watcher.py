"""Watch torch: its operations through a dispatch mode, its layers through their calls."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode, _pop_mode_temporarily

from tensorlens.backends.torch.layers import LayerNames, intercepted_layers
from tensorlens.backends.torch.mode import COMPILED, Mode
from tensorlens.operations.calls import Call, Role, Site
from tensorlens.tracing.planner import class_member, is_users
from tensorlens.tracing.probe import PLANNER
from tensorlens.tracing.sites import site_of, user_frame
from tensorlens.tracing.tracer import Plan, Tracer

_CONSTRUCTORS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "new"})
# Under any dispatch mode these may pick another algorithm, with other last bits.
_CHANGED_BY_WATCHING = frozenset(
    ["norm", "linalg_norm", "linalg_matrix_norm", "linalg_cond", "linalg_matrix_rank"]
) | {"linalg_svdvals", "linalg_eigvalsh", "linalg_eigvals"}


class Watcher:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._mode = Mode(tracer)
        self._names = LayerNames()

    @contextmanager
    def attached(self) -> Iterator[None]:
        with intercepted_layers(self._tracer, self._call_layer), self._mode:
            yield

    def is_array(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor)

    def recognise(self, number: Any) -> Any:
        return self._mode.items.pop(number, number) if type(number) is float else number

    def plan_operator(self, run: Callable[[], Any], name: str, operands: Sequence[Any]) -> Plan:
        literal = operands[-1] if name == "setitem" else None
        return self._plan(run, operands, literal)

    def _plan(self, run: Callable[[], Any], operands: Sequence[Any], literal: Any = None) -> Plan:
        scalars = [each for each in operands if isinstance(each, float | np.floating)]
        if isinstance(literal, torch.Tensor | np.ndarray):
            literal = None  # the dispatcher sees these
        return Plan(run, handed_back=self.recognise, scalars=scalars, literal=literal)

    def plan_call(self, site: Site, func: Any, args: Any, kwargs: Any) -> Plan | None:
        if _is_compiled(func):
            return self._plan_compiled(site, partial(func, *args, **kwargs), args, kwargs)
        owner = getattr(func, "__self__", None)
        if isinstance(func, torch.nn.Module):
            return Plan(partial(func, *args, **kwargs))
        if isinstance(owner, torch.nn.Module):
            self._names.learn(owner)
        if is_users(self._tracer, getattr(func, "__func__", func)) or not _is_torchs(func, owner):
            return None
        run = partial(func, *args, **kwargs)
        name = getattr(func, "__name__", "")
        if name == "tolist" and isinstance(owner, torch.Tensor):
            return Plan(run, Call(name, "torch", torch.Tensor.tolist, (owner,), {}, site))
        if name in _CHANGED_BY_WATCHING and not self._tracer.needs_kernels:
            given = (owner, *args) if isinstance(owner, torch.Tensor) else args
            operation = Call(name.removeprefix("linalg_"), "torch", None, given, kwargs, site)
            return Plan(partial(self._unwatched, run), operation)
        if name == "apply" and isinstance(owner, type):
            return None  # a custom autograd function may hold anything
        operands = [*args, *kwargs.values()]
        builds = name in _CONSTRUCTORS or (isinstance(func, type) and name.endswith("Tensor"))
        return self._plan(run, operands, operands[0] if builds and operands else None)

    def _plan_compiled(self, site: Site, run: Callable[[], Any], args: Any, kwargs: Any) -> Plan:
        operation = Call("compiled", "torch", None, args, kwargs, site, Role.ESCAPE)
        operation.remark = COMPILED
        return Plan(partial(self._unwatched, run), operation)

    def _unwatched(self, run: Callable[[], Any]) -> Any:
        """Run with no trace of the watcher, so that the compiler does what it would have done."""
        with intercepted_layers(self._tracer, None):
            if _get_current_dispatch_mode() is not self._mode:
                return self._tracer.tell(run)
            with _pop_mode_temporarily():
                return self._tracer.tell(run)

    def _call_layer(self, layer: Any, call: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        tracer = self._tracer
        site = site_of(user_frame(sys._getframe()))
        record = self._names.record(layer)
        plain = partial(call, layer, *args, **kwargs)

        def run() -> Any:
            if _is_compiled(layer):
                return tracer.execute(self._plan_compiled(site, plain, args, kwargs))
            with self._watched_forward(layer, site):
                return plain()

        return tracer.within_layer(record, (args, kwargs), run)

    @contextmanager
    def _watched_forward(self, layer: Any, site: Site) -> Iterator[None]:
        """torch looks `forward` up on the instance, so a stand-in sits there until it has."""
        tracer, attributes = self._tracer, vars(layer)
        if "forward" in attributes or not is_users(tracer, class_member(layer, "forward")):
            yield
            return

        def stand_in(*args: Any, **kwargs: Any) -> Any:
            attributes.pop("forward", None)
            return tracer.execute(PLANNER.call(tracer, site, layer.forward, args, kwargs))

        attributes["forward"] = stand_in
        try:
            yield
        finally:
            if attributes.get("forward") is stand_in:
                del attributes["forward"]


def _is_compiled(func: Any) -> bool:
    if isinstance(func, torch.nn.Module):
        return func._compiled_call_impl is not None or _is_compiled(getattr(func, "forward", None))
    attributes = getattr(getattr(func, "__func__", func), "__dict__", None) or ()
    return "_torchdynamo_orig_callable" in attributes and "_torchdynamo_disable" not in attributes


def _is_torchs(func: Any, owner: Any) -> bool:
    if isinstance(owner, torch.Tensor):
        return True
    module = getattr(getattr(func, "__objclass__", func), "__module__", None)
    return isinstance(module, str) and module.partition(".")[0] == "torch"
