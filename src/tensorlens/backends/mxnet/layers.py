"""Hear the calls of Gluon blocks, name them, and look inside the hybridized ones."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import mxnet as mx
import numpy as np
from mxnet import gluon

from tensorlens.arrays import Block, named_leaves
from tensorlens.backends.mxnet import private
from tensorlens.backends.mxnet.calls import Calls, step, wait_for
from tensorlens.backends.mxnet.kernels import kernel_named
from tensorlens.backends.mxnet.private import copy_to_host
from tensorlens.core.faults import attempt, tolerate
from tensorlens.core.trees import leaves
from tensorlens.core.undo import Undoing
from tensorlens.operations.calls import LayerCall, Role
from tensorlens.tracing.patching import Handlers, Original
from tensorlens.tracing.probe import PLANNER
from tensorlens.tracing.sites import site_of, user_frame
from tensorlens.tracing.tracer import Tracer, host_operator

_CLOSED = "it is hybridized and {}, so its steps cannot be seen; hybridize(False) shows them"


class Blocks:
    def __init__(self, tracer: Tracer, calls: Calls) -> None:
        self._tracer, self._calls = tracer, calls
        self._names: dict[int, tuple[str, weakref.ref[gluon.Block]]] = {}
        self._callers: list[gluon.Block] = []

    def handlers(self) -> Handlers:
        return {(gluon.Block, "__call__"): self._call, private.CALL_GRAPH: self._call_graph}

    def learn(self, block: gluon.Block, path: str = "") -> None:
        """Name blocks by their path in the outermost one that was seen to hold them."""
        if private.is_built(block) and id(block) not in self._names:
            alive = weakref.ref(block, partial(self._names.pop, id(block)))
            self._names[id(block)] = path or type(block).__name__, alive
            for name, child in private.children_of(block).items():
                self.learn(child, f"{path}.{name}" if path else name)

    def _call(self, original: Original, block: gluon.Block, *args: object, **kwargs: object) -> Any:
        tracer = self._tracer
        is_symbolic = any(isinstance(each, mx.sym.Symbol) for each in leaves(args))
        if is_symbolic or self._is_built_in_activation(block):
            return original(block, *args, **kwargs)
        self.learn(block)
        kind = type(block).__name__
        kind = "Sequential" if kind == "HybridSequential" else kind
        facts = mx.autograd.is_training(), kind == "Sequential", "Run it outside autograd.record()"
        record = LayerCall(block, self._names[id(block)][0], kind, partial(_weights, block), *facts)
        self._calls.settle(args)

        def run() -> Any:
            self._callers.append(block)
            try:
                with self._watched(block, "forward"), self._watched(block, "hybrid_forward"):
                    return original(block, *args, **kwargs)
            finally:
                self._callers.pop()

        return tracer.within_layer(record, (args, kwargs), run)

    def _is_built_in_activation(self, block: gluon.Block) -> bool:
        """`Dense(activation=...)` is one layer to its user."""
        caller: Any = self._callers[-1] if self._callers else None
        return getattr(caller, "act", None) is block and not self._tracer.is_users(
            getattr(type(caller), "hybrid_forward", type(caller).forward)
        )

    @contextmanager
    def _watched(self, block: gluon.Block, name: str) -> Iterator[None]:
        """Gluon looks the method up on the instance, so a stand-in sits there meanwhile."""
        tracer, attributes = self._tracer, vars(block)
        if name in attributes or not tracer.is_users(getattr(type(block), name, None)):
            yield
            return
        method, site = getattr(block, name), site_of(user_frame(sys._getframe()))

        def stand_in(*args: object, **kwargs: object) -> Any:
            if tracer.paused or (args and args[0] is mx.sym):
                return method(*args, **kwargs)
            return tracer.execute(PLANNER.call(tracer, site, method, args, kwargs))

        with Undoing(lambda: attributes.get(name) is stand_in and attributes.pop(name)):
            attributes[name] = stand_in
            yield

    def _call_graph(self, original: Original, block: gluon.Block, *args: object) -> Any:
        """The graph gives the result. If the block gives the same bits step by step, watch that."""
        tracer = self._tracer
        operands = [*wait_for(args), *wait_for(list(_weights(block).values()))]
        call = step("hybridized block", None, operands, role=Role.OPAQUE)
        prepared = tracer.before(call)
        try:
            result = tracer.unheard(original, block, *args)
        finally:  # the first call creates the weights whose shapes were left open
            call.args = [*args, *_weights(block).values()]
        made = self._calls.settle([result, call.args])[: len(leaves(result))]
        obstacle = _obstacle(block) if tracer.needs_kernels else "only tracked"
        if obstacle := obstacle or tracer.tell(_difference, block, args, made):
            call.remark = _CLOSED.format(obstacle)
            tracer.after(call, prepared, result)
            return result
        with self._watched(block, "hybrid_forward"):
            opened = _step_by_step(block, args)
        for same, real in zip(opened, made, strict=True):
            tracer.report(step(host_operator("copy"), np.asarray, (same,)), real)
        return result


def _weights(block: gluon.Block) -> dict[str, Block]:
    return {name: x for name, x in named_leaves(block).items() if isinstance(x, mx.nd.NDArray)}


def _obstacle(block: gluon.Block) -> str:
    """Say why running the block once more could change something."""
    if isinstance(block, gluon.SymbolBlock):
        return "was loaded as a graph"
    if mx.autograd.is_training():
        return "in training"
    for node in private.graph_of(block):
        if node["op"] != "null":
            role = kernel_named(node["op"]).role(node.get("attrs", {}), is_training=False)
            if role is not Role.PURE:
                return f"holds {node['op']}, which cannot be run twice"
    return ""


def _difference(block: gluon.Block, args: Sequence[object], made: list[Block]) -> str:
    def bits(arrays: list[Block]) -> list[Block]:
        return [(x.shape, x.dtype, copy_to_host(x).tobytes()) for x in arrays]

    try:
        if bits(_step_by_step(block, args)) == bits(made):
            return ""
    except Exception as error:  # code that works on symbols only may fail in any way
        tolerate(error)
    return "gives another result when it is not"


def _step_by_step(block: gluon.Block, args: Sequence[object]) -> list[Block]:
    """Run a block as if it were not hybridized, unseen by autograd and by the user's hooks."""
    with private.unhybridized(block), mx.autograd.pause():
        return wait_for(attempt(gluon.HybridBlock.forward, block, *args))
