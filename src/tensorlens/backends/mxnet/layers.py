"""Hear the calls of Gluon blocks, name them, and look inside the hybridized ones."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import mxnet as mx
import numpy as np
from mxnet import gluon

from tensorlens.arrays import leaves as members_of
from tensorlens.backends.mxnet.calls import Steps, step, wait_for
from tensorlens.backends.mxnet.chunks import copy_to_host
from tensorlens.backends.mxnet.kernels import operator_named
from tensorlens.core.trees import leaves
from tensorlens.operations.calls import LayerCall, Role
from tensorlens.tracing.patching import Handlers
from tensorlens.tracing.planner import is_users
from tensorlens.tracing.probe import PLANNER
from tensorlens.tracing.sites import site_of, user_frame
from tensorlens.tracing.tracer import Tracer

_CLOSED = "it is hybridized and {}, so its steps cannot be seen; hybridize(False) shows them"
_KINDS = {"HybridSequential": "Sequential"}


class Layers:
    def __init__(self, tracer: Tracer, steps: Steps) -> None:
        self._tracer, self._steps = tracer, steps
        self._names: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._callers: list[Any] = []

    def handlers(self) -> Handlers:
        return {
            (gluon.Block, "__call__"): self._call,
            (gluon.HybridBlock, "_call_cached_op"): self._call_graph,
        }

    def learn(self, block: Any, path: str = "") -> None:
        """Name blocks by their path in the outermost one that was seen to hold them."""
        if "_children" in vars(block) and block not in self._names:
            self._names[block] = path or type(block).__name__
            for name, child in block._children.items():
                self.learn(child, f"{path}.{name}" if path else name)

    def _call(self, original: Callable[..., Any], block: Any, *args: Any, **kwargs: Any) -> Any:
        tracer = self._tracer
        is_symbolic = any(isinstance(each, mx.sym.Symbol) for each in leaves(args))
        if is_symbolic or self._is_built_in_activation(block):
            return original(block, *args, **kwargs)
        self.learn(block)
        kind = type(block).__name__
        record = LayerCall(self._names[block], _KINDS.get(kind, kind), partial(_weights, block))
        record.is_training = mx.autograd.is_training()
        self._steps.settle(args)

        def run() -> Any:
            self._callers.append(block)
            try:
                with self._watched(block, "forward"), self._watched(block, "hybrid_forward"):
                    return original(block, *args, **kwargs)
            finally:
                self._callers.pop()

        return tracer.within_layer(record, (args, kwargs), run)

    def _is_built_in_activation(self, block: Any) -> bool:
        """`Dense(activation=...)` is one layer to its user."""
        caller: Any = self._callers[-1] if self._callers else None
        return getattr(caller, "act", None) is block and not is_users(
            self._tracer, getattr(type(caller), "hybrid_forward", type(caller).forward)
        )

    @contextmanager
    def _watched(self, block: Any, name: str) -> Iterator[None]:
        """Gluon looks the method up on the instance, so a stand-in sits there meanwhile."""
        tracer, attributes = self._tracer, vars(block)
        if name in attributes or not is_users(tracer, getattr(type(block), name, None)):
            yield
            return
        method, site = getattr(block, name), site_of(user_frame(sys._getframe()))

        def stand_in(*args: Any, **kwargs: Any) -> Any:
            if tracer.paused or (args and args[0] is mx.sym):
                return method(*args, **kwargs)
            return tracer.execute(PLANNER.call(tracer, site, method, args, kwargs))

        attributes[name] = stand_in
        try:
            yield
        finally:
            if attributes.get(name) is stand_in:
                del attributes[name]

    def _call_graph(self, original: Callable[..., Any], block: Any, *args: Any) -> Any:
        """The graph gives the result. If the block gives the same bits step by step, watch that."""
        tracer = self._tracer
        operands = [*wait_for(args), *wait_for(list(_weights(block).values()))]
        operation = step("hybridized block", None, operands, role=Role.OPAQUE)
        prepared = tracer.before(operation)
        try:
            result = tracer.tell(original, block, *args)
        finally:  # the first call creates the weights whose shapes were left open
            operation.args = [*args, *_weights(block).values()]
        made = self._steps.settle([result, operation.args])[: len(leaves(result))]
        obstacle = _obstacle(block) if tracer.needs_kernels else "only tracked"
        if obstacle := obstacle or tracer.tell(_difference, block, args, made):
            operation.remark = _CLOSED.format(obstacle)
            tracer.after(operation, prepared, result)
            return result
        with self._watched(block, "hybrid_forward"):
            opened = _step_by_step(block, args)
        for same, real in zip(opened, made, strict=True):
            tracer.report(step("copy", np.asarray, (same,), library="numpy"), real)
        return result


def _weights(block: Any) -> dict[str, Any]:
    return {name: x for name, x in members_of(block).items() if isinstance(x, mx.nd.NDArray)}


def _obstacle(block: Any) -> str:
    """Say why running the block once more could change something."""
    if isinstance(block, gluon.SymbolBlock):
        return "was loaded as a graph"
    if mx.autograd.is_training():
        return "in training"
    for node in json.loads(block._cached_graph[1].tojson())["nodes"]:
        if node["op"] != "null":
            role = operator_named(node["op"]).role(node.get("attrs", {}), is_training=False)
            if role is not Role.PURE:
                return f"holds {node['op']}, which cannot be run twice"
    return ""


def _difference(block: Any, args: Any, made: list[Any]) -> str:
    def bits(arrays: list[Any]) -> list[Any]:
        return [(x.shape, x.dtype, copy_to_host(x).tobytes()) for x in arrays]

    with suppress(Exception):  # code that works on symbols only may fail in any way
        if bits(_step_by_step(block, args)) == bits(made):
            return ""
    return "gives another result when it is not"


def _step_by_step(block: Any, args: Any) -> list[Any]:
    """Run a block as if it were not hybridized, unseen by autograd and by the user's hooks."""
    family: list[Any] = []
    block.apply(family.append)
    hidden = {"_active": False, "_forward_hooks": {}, "_forward_pre_hooks": {}}
    saved = [(each, {name: vars(each)[name] for name in hidden}) for each in family]
    try:
        for each in family:
            vars(each).update(hidden)
        with mx.autograd.pause():
            return wait_for(gluon.HybridBlock.forward(block, *args))
    finally:
        for each, attributes in saved:
            vars(each).update(attributes)
