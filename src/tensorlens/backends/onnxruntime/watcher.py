"""Watch a session's `run`. The real call runs as it is, and then each node is reported."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import onnxruntime

from tensorlens.arrays.registry import is_a
from tensorlens.backends.onnxruntime.operators import OPERATORS
from tensorlens.core.dtypes import host_dtype
from tensorlens.core.faults import Unsupported, tolerate
from tensorlens.operations.calls import Call, LayerCall, Role, Site
from tensorlens.operations.entry import Kind
from tensorlens.operations.plans import Plan, Watcher
from tensorlens.tracing.tracer import Tracer

if TYPE_CHECKING:
    from tensorlens.backends.onnxruntime.graphs import Graph, GraphNode

_graphs: WeakKeyDictionary[onnxruntime.InferenceSession, Graph] = WeakKeyDictionary()
_READS_NO_VALUES = ("Shape", "Size")


class SessionWatcher(Watcher):
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer

    def plan_call(
        self, site: Site, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Plan | None:
        """Only an audit follows the nodes. Tracking must not run a model twice."""
        is_run = getattr(func, "__func__", None) is onnxruntime.InferenceSession.run
        if not (
            is_run and self._tracer.ledger and is_a(func.__self__, onnxruntime.InferenceSession)
        ):
            return None
        given = dict(zip(("output_names", "input_feed"), args, strict=False)) | kwargs
        follow = partial(self._follow, site, func.__self__, given)
        return Plan(partial(func, *args, **kwargs), handed_back=follow)

    def _follow(self, site: Site, session: Any, given: dict[str, Any], results: Any) -> Any:
        feed, tracer = dict(given["input_feed"]), self._tracer
        try:
            graph, values = tracer.tell(_stepwise, session, feed)
        except Exception as error:  # the user has their result whatever happens here
            tolerate(error)
            call = Call(OPERATORS.get("run"), None, [*feed.values()], {}, site, Role.OPAQUE)
            call.remark = f"the ONNX model cannot be followed node by node: {error}"
            tracer.report(call, results)
            return results
        nodes = _Nodes(tracer, site, values, set(feed))
        for group in graph.groups:
            nodes.report(group, graph.ends.get(group[-1].module) is group[-1])
        names = given["output_names"] or [each.name for each in session.get_outputs()]
        for name, result in zip(names, results, strict=True):
            # The session's optimizer may have fused the nodes.
            call = Call(OPERATORS.get("run"), None, (nodes.array(name),), {}, site, Role.RECOMPUTED)
            tracer.report(call, result)
        return results


def _stepwise(session: Any, feed: dict[str, Any]) -> tuple[Graph, dict[str, np.ndarray]]:
    try:
        from tensorlens.backends.onnxruntime.graphs import Graph
    except ImportError as error:
        raise Unsupported("that needs the onnx package") from error
    graph = _graphs[session] = _graphs.get(session) or Graph(session)
    values = graph.values(feed)
    for name, value in values.items():
        if not is_a(value, np.ndarray) or not host_dtype(value.dtype).kind:
            raise Unsupported(f"its value {name} is no array of numbers")
    return graph, values


class _Nodes:
    """One run of a graph. What does not depend on its inputs' values counts as a weight."""

    def __init__(
        self, tracer: Tracer, site: Site, values: dict[str, np.ndarray], inputs: set[str]
    ) -> None:
        self._tracer, self._site, self._values, self._live = tracer, site, values, inputs

    def array(self, name: str) -> np.ndarray:
        value: np.ndarray = self._values[name]
        return value if name in self._live else self._tracer.admitted_number(value)

    def report(self, group: list[GraphNode], ends_module: bool) -> None:
        nodes = [node for node in group if self._is_step(node)]
        made = [name for node in nodes for name in node.outputs]
        read = [
            x
            for x in dict.fromkeys(x for node in nodes for x in node.inputs)
            if x and x not in made
        ]
        weights = {
            x: self._values[x] for x in read if x not in self._live and self._values[x].size > 1
        }
        weights = {name: x for name, x in weights.items() if host_dtype(x.dtype).format}

        def run() -> Any:
            for node in nodes:
                self._report_node(node)
            return self._values[nodes[-1].outputs[0]]

        if not nodes:
            return
        last = nodes[-1]
        if not host_dtype(self._values[last.outputs[0]].dtype).format:
            run()
            return
        main = next((node for node in nodes if not weights.keys().isdisjoint(node.inputs)), last)
        is_module = len(group) > 1 or bool(last.module and weights)
        kind = main.op if len(nodes) <= 2 else last.module.rpartition(".")[2]
        layer = LayerCall(
            last,
            last.name,
            kind,
            weights.copy,
            exported_from=last.module * ends_module,
            is_node=not is_module,
        )
        inputs = tuple(self._values[name] for name in read if name in self._live)
        self._tracer.within_layer(layer, (inputs, {}), run)

    def _is_step(self, node: GraphNode) -> bool:
        """Arithmetic on weights is a step too, since it rounds."""
        if node.op in _READS_NO_VALUES:
            return False
        takes_floats = any(x and host_dtype(self._values[x].dtype).format for x in node.inputs)
        is_step = not self._live.isdisjoint(node.inputs) or (
            takes_floats and not _only_moves([node])
        )
        if is_step:
            self._live.update(node.outputs)
        return is_step

    def _report_node(self, node: GraphNode) -> None:
        args = [self._operand(name) for name in node.inputs]
        options = node.function.options(args[0])
        call = Call(
            OPERATORS.get(node.op), node.function, args, options, self._site, node=node.name
        )
        results = [self._values[name] for name in node.outputs]
        self._tracer.report(call, results[0] if len(results) == 1 else results)

    def _operand(self, name: str) -> Any:
        """A scalar constant, such as an epsilon, is an option of its step."""
        if not name:
            return None
        value = self.array(name)
        is_option = name not in self._live and value.shape == () and value.dtype.kind == "f"
        return self._tracer.admitted_number(value.item()) if is_option else value


def _only_moves(nodes: Sequence[GraphNode]) -> bool:
    operators = [OPERATORS.get(node.op) for node in nodes]
    return all(
        x.operation.name in ("rearrange", "concatenate") or x.kind is Kind.CAST for x in operators
    )
