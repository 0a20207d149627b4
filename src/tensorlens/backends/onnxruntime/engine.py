"""ONNX Runtime's part in audits."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlens.arrays import Block
from tensorlens.arrays.backend import Engine, Rerun
from tensorlens.backends.onnxruntime.operators import OPERATORS
from tensorlens.backends.onnxruntime.watcher import SessionWatcher
from tensorlens.core.dtypes import numpy_dtype
from tensorlens.core.faults import attempt


class OnnxEngine(Engine):
    operators = OPERATORS
    watcher = SessionWatcher

    def redo(self, rerun: Rerun) -> Any:
        call = rerun.call
        if rerun.in_double_words:
            return call.operator.redo(call.func, rerun.args, rerun.kwargs)
        return attempt(call.func, *rerun.args, **rerun.kwargs)

    def converted(self, array: Block, dtype: str, device: str | None = None) -> np.ndarray:
        return attempt(np.asarray(array).astype, numpy_dtype(dtype))
