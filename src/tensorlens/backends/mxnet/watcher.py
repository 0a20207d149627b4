"""Watch MXNet: its operations where Python calls the engine, its blocks through their calls."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import mxnet as mx

from tensorlens.backends.mxnet.calls import Calls
from tensorlens.backends.mxnet.layers import Blocks
from tensorlens.operations.calls import Site
from tensorlens.operations.plans import Plan, Watcher
from tensorlens.tracing.patching import Patches
from tensorlens.tracing.tracer import Tracer

# MXNet has no hook.
_PATCHES = Patches()


class MXNetWatcher(Watcher):
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._calls = Calls(tracer)
        self._blocks = Blocks(tracer, self._calls)

    def attach(self) -> None:
        _PATCHES.install(self._tracer, self._calls.handlers() | self._blocks.handlers())

    def hears(self, value: object) -> bool:
        return isinstance(value, mx.nd.NDArray)

    def plan_call(
        self, site: Site, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Plan | None:
        owner = getattr(func, "__self__", None)
        if isinstance(owner, mx.gluon.Block):
            self._blocks.learn(owner)
        code = type(func).__call__ if isinstance(func, mx.gluon.Block) else func
        if str(getattr(code, "__module__", "")).partition(".")[0] != "mxnet":
            return None
        operands = [*args, *kwargs.values()]
        builds = getattr(func, "__name__", "") == "array" and operands
        return self.plan_hooked(
            partial(func, *args, **kwargs), operands, operands[0] if builds else None
        )
