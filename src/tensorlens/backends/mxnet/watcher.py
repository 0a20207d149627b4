"""Watch MXNet: its operations where Python calls the engine, its blocks through their calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import mxnet as mx
import numpy as np

from tensorlens.backends.mxnet.calls import Steps
from tensorlens.backends.mxnet.layers import Layers
from tensorlens.operations.calls import Site
from tensorlens.tracing.patching import intercepted
from tensorlens.tracing.tracer import Plan, Tracer


class Watcher:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._steps = Steps(tracer)
        self._layers = Layers(tracer, self._steps)

    def attached(self) -> Any:
        return intercepted(self._tracer, self._steps.handlers() | self._layers.handlers())

    def is_array(self, value: Any) -> bool:
        return isinstance(value, mx.nd.NDArray)

    def recognise(self, number: Any) -> Any:
        return number  # the listener hears of the very object that the user gets

    def plan_operator(self, run: Callable[[], Any], name: str, operands: Sequence[Any]) -> Plan:
        return self._plan(run, operands, operands[-1] if name == "setitem" else None)

    def _plan(self, run: Callable[[], Any], operands: Sequence[Any], literal: Any) -> Plan:
        scalars = [each for each in operands if isinstance(each, float | np.floating)]
        is_seen = isinstance(literal, mx.nd.NDArray | np.ndarray)
        return Plan(run, scalars=scalars, literal=None if is_seen else literal)

    def plan_call(self, site: Site, func: Any, args: Any, kwargs: Any) -> Plan | None:
        owner = getattr(func, "__self__", None)
        if isinstance(owner, mx.gluon.Block):
            self._layers.learn(owner)
        code = type(func).__call__ if isinstance(func, mx.gluon.Block) else func
        if str(getattr(code, "__module__", "")).partition(".")[0] != "mxnet":
            return None
        operands = [*args, *kwargs.values()]
        builds = getattr(func, "__name__", "") == "array" and operands
        return self._plan(partial(func, *args, **kwargs), operands, operands[0] if builds else None)
