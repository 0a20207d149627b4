"""MXNet's part in audits and lineage. Twins are kept as ndarrays, and computed on its context."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from tensorlens.arrays import HOST, Block
from tensorlens.arrays.backend import Engine, Intent, Rerun, SavedState
from tensorlens.backends.mxnet import storage, substitutes
from tensorlens.backends.mxnet.kernels import NativeOperator, parsed
from tensorlens.backends.mxnet.operators import OPERATORS, moved, redo_in_double_words
from tensorlens.backends.mxnet.private import any_shape, copy_to_host, detached, from_host
from tensorlens.backends.mxnet.watcher import MXNetWatcher
from tensorlens.core.dtypes import host_dtype
from tensorlens.core.faults import Unsupported
from tensorlens.core.trees import leaves, map_leaves
from tensorlens.operations.calls import Call
from tensorlens.operations.entry import Kind, Use
from tensorlens.precision.double import DoubleWord

_INTENTS = {Intent.CONVERT: "as_in_context|as_in_ctx|copyto"}
_ALIGNMENT = 64


class MXNetEngine(Engine):
    operators = OPERATORS
    watcher = MXNetWatcher
    model_type = mx.gluon.Block
    intents = _INTENTS
    read = staticmethod(storage.read)

    def saved(self, x: Any) -> SavedState | None:
        old = copy_to_host(x)
        return SavedState(
            lambda: old.tobytes() != copy_to_host(x).tobytes(),
            partial(x.__setitem__, slice(None), old),
        )

    def are_finite(self, arrays: Sequence[Block]) -> bool:
        return all(np.isfinite(copy_to_host(each)).all() for each in arrays)

    def redo(self, rerun: Rerun) -> Any:
        operator, args = rerun.call.operator, rerun.args
        if not rerun.in_double_words:
            return self._run(rerun, args)
        if operator.signature is moved:
            words = [[getattr(x, word, x) for x in args] for word in ("hi", "lo")]
            highs, lows = (leaves(self._run(rerun, each)) for each in words)
            return list(map(DoubleWord, highs, lows))
        options = {key: parsed(value) for key, value in rerun.kwargs.items()}
        return redo_in_double_words(operator, args, options).reshape(leaves(rerun.result)[0].shape)

    def _run(self, rerun: Rerun, args: Sequence[object]) -> Any:
        call, like, options = rerun.call, leaves(rerun.result)[0], rerun.kwargs
        if rerun.gives_floats and not substitutes.is_trusted(call.operator, options):
            raise Unsupported("MXNet may compute parts of it in float32 even for float64")
        # With no float among its operands, an operator would fall back on float32.
        to_floats = rerun.gives_floats and not rerun.takes_floats
        to_floats &= call.operator.kind is not Kind.MOVE
        to_floats |= bool(call.narrowed) and not rerun.gives_floats  # or it truncates the scalar

        def as_argument(value: object) -> object:
            if not isinstance(value, np.ndarray):
                return value
            return self.present(value.astype("float64") if to_floats else value, like)

        if isinstance(call.func, NativeOperator) and "dtype" in call.func.options:
            given = parsed(options.get("dtype"))
            if given or rerun.gives_floats:
                options = options | {"dtype": host_dtype(np.dtype(given or float)).wide}
        with mx.autograd.pause(train_mode=mx.autograd.is_training()), like.ctx:
            try:
                arrays = [*map(as_argument, args)]
                result = substitutes.run(call.operator.name, call.func, arrays, options)
                twins = map_leaves(copy_to_host, result)
            except mx.MXNetError as error:  # its message starts with a C++ traceback
                raise Unsupported(str(error).rpartition("MXNetError: ")[2]) from error
        if any(each.dtype.kind == "f" and each.itemsize < 8 for each in leaves(twins)):
            raise Unsupported("MXNet does not compute it in float64")
        return twins

    def repeater(
        self, call: Call, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Callable[[], object]:
        def placed(x: object, real: NDArray) -> object:
            """As far into a buffer as the real one is, and so aligned alike."""
            if not isinstance(x, np.ndarray):
                return x
            if not (start := storage.laid_out(real).offset % _ALIGNMENT // x.itemsize):
                return self.present(x, real)
            padded = from_host(np.concatenate([np.zeros(start, x.dtype), x.ravel()]), real.ctx)
            view = padded[start:].reshape(x.shape)
            return view.as_np_ndarray() if isinstance(real, mx.np.ndarray) else view

        def run() -> object:
            with mx.autograd.pause():
                result = call.func(*map(placed, args, call.args), **kwargs)
                return copy_to_host(leaves(result)[0])

        return run

    def present(self, twin: Block, like: NDArray) -> NDArray:
        return from_host(twin, like.ctx, isinstance(like, mx.np.ndarray))

    def copied(
        self, x: NDArray, memory: np.ndarray | None, offset: int, buffers: dict[object, Block]
    ) -> NDArray:
        with mx.autograd.pause(), any_shape():
            value = self.read(x)
            if value is None or (at := value.location) is None or not x.size:
                twin = x.copy()
            elif memory is not None:
                twin = mx.nd.from_numpy(np.ndarray(x.shape, x.dtype, memory, offset), True, type(x))
            else:
                if at.owner not in buffers:
                    whole = value.real if at.fills_buffer() else value.buffer(0, at.nbytes)
                    buffers[at.owner] = self.present(whole, x)
                twin, first = detached(buffers[at.owner].handle), at.offset // at.dtype.itemsize
                if twin.shape != x.shape:
                    twin = twin.reshape(-1)[first : first + x.size].reshape(x.shape)
                twin = twin.as_np_ndarray() if isinstance(x, mx.np.ndarray) else twin
            if x.grad is not None:
                mx.autograd.mark_variables(twin, self.copied(x.grad, None, 0, buffers))
        return twin

    def is_trained(self, array: NDArray) -> bool:
        """An array does not know of its Parameter, but only those have gradients as a rule."""
        return array.grad is not None

    def random_state(self) -> list[Callable[[], object]]:
        """Its generators cannot be read, so they start anew from a seed that they give."""
        seed = int(mx.nd.random.randint(0, 2**31 - 1).asscalar())
        mx.random.seed(seed)
        return [partial(mx.random.seed, seed)]

    def fills_nothing(self, call: Call, shape: tuple[int, ...]) -> bool:
        mask = call.operand(Use.INDEX)
        return mask is not None and not copy_to_host(mask).any()

    def converted(self, array: Block, dtype: str, device: str | None = None) -> NDArray:
        if not isinstance(array, NDArray):
            return from_host(np.asarray(array).astype(dtype), mx.cpu())
        with mx.autograd.pause():
            copy = array.astype(dtype)
            return copy.as_in_context(_context(device)) if device else copy

    def conversion(self, dtype: str | None, device: str | None) -> str:
        cast = super().conversion(dtype, None)
        return cast + (f".as_in_context({_spelling(device)})" if device else "")

    def reassignment(self, name: str, array: Block, method: str) -> str:
        again = "" if array.grad is None else f"; {name}.attach_grad()"
        return f"{name} = {name}{method}{again}"

    def model_conversion(self, name: str, dtype: str | None, device: str | None) -> str:
        if device:
            return f"{name}.collect_params().reset_ctx({_spelling(device)})"
        return f'{name}.cast("{dtype}")  # in place: it returns None'


def _context(device: str) -> mx.Context:
    kind, _, dtype = device.rstrip(")").partition("(")
    return mx.Context(kind, int(dtype or 0))


def _spelling(device: str) -> str:
    return "mx.cpu()" if device == HOST else f"mx.{device}"
