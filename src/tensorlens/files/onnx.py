"""The weights of an ONNX model, read with the `onnx` package. Those in other files are mapped."""

from __future__ import annotations

import mmap
import re
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from tensorlens.files.base import Contents, FileError, OpenFile, library, quoted, unread_notes
from tensorlens.files.mapping import array_at, mapped


def starts_like(head: bytes) -> bool:
    """It has no magic number, only the field of a small version and then a later field."""
    return bool(re.match(rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", head))


def read(source: OpenFile) -> Contents:
    onnx = library("onnx", "onnx")
    model = onnx.ModelProto()
    try:
        model.ParseFromString(memoryview(source.data))
    except Exception as error:  # protobuf has its own
        raise FileError(
            f"truncated or damaged: onnx cannot parse it ({str(error)[:100]})"
        ) from None
    if not model.HasField("graph"):
        raise FileError("truncated or damaged: it starts as an ONNX model, but has no graph")
    items: dict[str, object] = {}
    unread = {each.values.name: "sparse" for each in model.graph.sparse_initializer}
    files: dict[str, mmap.mmap] = {}
    for name, tensor in _tensors(model.graph, ""):
        if tensor.data_location == tensor.EXTERNAL:
            items[name] = _external(onnx, tensor, source, files)
        else:
            items[name] = onnx.numpy_helper.to_array(tensor)
    # An exporter stores equal weights once, and gives the other names by an Identity node.
    copies = (node for node in model.graph.node if node.op_type == "Identity")
    ties = {node.output[0]: node.input[0] for node in copies if node.input[0] in items}
    return Contents("ONNX", items, unread_notes(unread), ties=ties)


def _tensors(graph: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    yield from ((prefix + each.name, each) for each in graph.initializer)
    for at, node in enumerate(graph.node):
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _tensors(attribute.g, f"{prefix}{node.name or at}.{attribute.name}.")
            # Exporters also keep each shape and axis in a constant, and those are no weights.
            elif attribute.HasField("t") and np.prod(attribute.t.dims) > 8:
                yield prefix + node.output[0], attribute.t


def _external(onnx: Any, tensor: Any, source: OpenFile, files: dict[str, mmap.mmap]) -> object:
    facts = {each.key: each.value for each in tensor.external_data}
    place, what = facts.get("location", ""), quoted(tensor.name)
    if source.path is None or PurePath(place).is_absolute() or ".." in PurePath(place).parts:
        raise FileError(f"it keeps {what} in {quoted(place)}, which is outside its folder")
    if place not in files:
        if not (path := Path(source.path).parent / place).is_file():
            raise FileError(f"it keeps its weights in {quoted(place)}, which is missing")
        with open(path, "rb") as stream:
            files[place] = mapped(stream)
    data, start = files[place], int(facts.get("offset", 0))
    stop = start + int(facts.get("length", len(data) - start))
    dtype, shape = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)), (*tensor.dims,)
    if re.search("int[24]$|float4", dtype.name):  # several to a byte
        tensor.raw_data, tensor.data_location = data[start:stop], tensor.DEFAULT
        return onnx.numpy_helper.to_array(tensor)
    return array_at(data, start, stop, shape, dtype, what)
