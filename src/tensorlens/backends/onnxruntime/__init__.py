"""ONNX Runtime. It takes and gives numpy arrays, so it offers only to watch a session's `run`."""

from __future__ import annotations

from tensorlens.arrays.backend import Backend, Engine

_LAYER_NAMES = {
    "gemm": "linear", "matmul": "linear", "gather": "embedding", "averagepool": "avgpool",
    "batchnormalization": "batchnorm", "layernormalization": "layernorm",
    "instancenormalization": "instancenorm", "rmsnormalization": "rmsnorm",
    "globalaveragepool": "adaptiveavgpool",
}  # fmt: skip


class OnnxRuntimeBackend(Backend):
    packages = ("onnxruntime", "onnx")
    layer_names = _LAYER_NAMES
    runs_programs = True

    def engine(self) -> Engine:
        from tensorlens.backends.onnxruntime.engine import OnnxEngine

        return OnnxEngine()


BACKEND = OnnxRuntimeBackend()
