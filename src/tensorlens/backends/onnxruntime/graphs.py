"""A session's graph, and a second session that gives the result of every node.

Private interfaces, tried on ONNX Runtime 1.20 and 1.32: `_model_path` and `_model_bytes`.
"""

from __future__ import annotations

import ast
import os
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
import onnx
import onnx.inliner
import onnxruntime

from tensorlens.backends.onnxruntime.references import NodeFunction
from tensorlens.core.faults import Unsupported, attempt

_LARGEST_MODEL = 2**31 - 1  # protobuf's limit
_ONLY_FATAL_LOGS = 4


@dataclass(frozen=True, eq=False)
class GraphNode:
    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    module: str  # the path of the torch module that it was exported from, if that is known
    function: NodeFunction


class Graph:
    def __init__(self, session: onnxruntime.InferenceSession) -> None:
        model = _model_of(session)
        opset = max(
            (x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), default=0
        )
        graph = model.graph
        if drawing := next(filter(_draws, graph.node), None):
            raise Unsupported(f"its node {drawing.name or drawing.op_type} draws random numbers")
        self.weights = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
        nodes = [
            GraphNode(
                x.name or x.output[0],
                x.op_type,
                (*x.input, *_captured(x)),
                tuple(filter(None, x.output)),
                _module_of(x),
                NodeFunction(x, opset),
            )
            for x in graph.node
        ]
        self.groups = _grouped(nodes)
        # The last node inside each module gives its output.
        self.ends = {path: node for node in nodes if node.inputs for path in _paths(node.module)}
        self._made = [name for node in nodes for name in node.outputs]
        known = {each.name for each in graph.output}
        graph.output.extend(onnx.ValueInfoProto(name=x) for x in self._made if x not in known)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = _ONLY_FATAL_LOGS
        options.intra_op_num_threads = session.get_session_options().intra_op_num_threads
        arguments = model.SerializeToString(), options, session.get_providers()
        self._stepwise = attempt(onnxruntime.InferenceSession, *arguments)

    def values(self, feed: dict[str, np.ndarray]) -> dict[str, Any]:
        """Return every value of a run by its name, as ONNX Runtime's own kernels work it out."""
        made = attempt(self._stepwise.run, self._made, feed)
        return self.weights | feed | dict(zip(self._made, made, strict=True))


def _model_of(session: onnxruntime.InferenceSession) -> onnx.ModelProto:
    path = session._model_path
    if path is None:
        model = attempt(onnx.load_from_string, session._model_bytes)
    else:
        model = attempt(onnx.load, path, load_external_data=False)
        sizes = (
            int(x.value)
            for each in model.graph.initializer
            for x in each.external_data
            if x.key == "length"
        )
        if sum(sizes) > _LARGEST_MODEL:
            raise Unsupported("its weights take more than 2 GB")
        attempt(onnx.load_external_data_for_model, model, os.path.dirname(path))
    return attempt(onnx.inliner.inline_local_functions, model) if model.functions else model


def _draws(node: onnx.NodeProto) -> bool:
    is_training_dropout = node.op_type == "Dropout" and len(node.input) > 2
    return is_training_dropout or node.op_type.startswith(("Random", "Multinomial", "Bernoulli"))


def _captured(node: onnx.NodeProto) -> list[str]:
    """Return what the body of an If, a Loop or a Scan reads from the graph around it."""
    found = []
    for body in (x.g for x in node.attribute if x.HasField("g")):
        own = {x.name for x in (*body.input, *body.initializer)}
        own |= {name for inner in body.node for name in inner.output}
        read = (name for inner in body.node for name in (*inner.input, *_captured(inner)))
        found += [name for name in read if name and name not in own]
    return found


def _module_of(node: onnx.NodeProto) -> str:
    """torch's newer exporter lists the modules in the metadata, and the older one in the name."""
    for each in node.metadata_props:
        if each.key == "pkg.torch.onnx.name_scopes":
            scopes = attempt(ast.literal_eval, each.value)
            return str(scopes[-2]) if len(scopes) > 1 else ""
    parts = node.name.split("/")[1:-1] if node.name.startswith("/") else []
    # A Sequential is repeated in its children's names, as in /layer1/layer1.0/conv1.
    pairs = zip(parts, [*parts[1:], ""], strict=False)
    return ".".join(part for part, inner in pairs if not inner.startswith(f"{part}."))


def _paths(module: str) -> list[str]:
    """Return a module's path, and those of the modules around it."""
    return [module.rsplit(".", k)[0] for k in range(module.count(".") + 1) if module]


def _grouped(nodes: list[GraphNode]) -> list[list[GraphNode]]:
    """Successive nodes of a module with no modules inside it go together. Any other is alone."""
    parents = {path for node in nodes for path in _paths(node.module)[1:]}
    # Constants depend on nothing, and an exporter may put them anywhere.
    ordered = sorted(nodes, key=lambda node: bool(node.inputs))

    def key(node: GraphNode) -> object:
        return node.module if node.module and node.module not in parents and node.inputs else node

    return [list(group) for _, group in groupby(ordered, key)]
