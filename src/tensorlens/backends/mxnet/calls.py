"""Turn MXNet's operator calls, and the values that enter and leave it, into calls of ours."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import getitem
from typing import Any

import mxnet as mx
import numpy as np

from tensorlens.arrays import Block
from tensorlens.backends.mxnet import private
from tensorlens.backends.mxnet.kernels import kernel_at, parsed
from tensorlens.backends.mxnet.operators import OPERATORS
from tensorlens.backends.mxnet.private import copy_to_host, detached, record_of
from tensorlens.backends.mxnet.storage import OWNERS, Owner
from tensorlens.core.trees import leaves
from tensorlens.operations.calls import Call, Role
from tensorlens.operations.operators import Operator
from tensorlens.operations.plans import Plan
from tensorlens.tracing.patching import Handlers, Original
from tensorlens.tracing.sites import site_of, user_frame
from tensorlens.tracing.tracer import Tracer, host_operator

# Calls of the C API that compute, or give memory away, without an operator: a name and a reason.
_BACKWARD = ("gradient", "MXNet runs the backward pass inside its engine, where it cannot be seen")
_GRAPH = ("graph", "MXNet runs a symbol's graph inside its engine, where it cannot be seen")
_STORE = ("kvstore", "a KVStore works inside MXNet's engine, where it cannot be seen")
_UNSEEN = {
    "MXAutogradBackwardEx": _BACKWARD,
    "MXExecutorBackwardEx": _BACKWARD,
    "MXExecutorForward": _GRAPH,
    "MXInvokeCachedOpEx": _GRAPH,
    "MXNDArraySyncCopyFromNDArray": ("copy", "it fills a sparse array"),
    "MXNDArrayToDLPack": ("to_dlpack", "values that leave MXNet by DLPack are not followed"),
    "MXNDArraySaveRawBytes": ("pickle", "values that are pickled are not followed"),
} | {
    f"MXKVStore{call}{form}": _STORE
    for call in ("PullWithSparse", "PullRowSparse", "PushPull", "Broadcast")
    for form in ("", "Ex")
}
_TO_PYTHON = {"asscalar": "item", "item": "item", "__bool__": "item", "__int__": "int"}
_PRINTING = frozenset({"__repr__", "__str__", "__format__"})


class Calls:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._leaves: dict[
            int, mx.nd.NDArray
        ] = {}  # recorded operands that have a gradient attached
        self._allocated: mx.nd.NDArray | None = (
            None  # the newest array, while nothing has been written to it
        )

    def handlers(self) -> Handlers:
        arrays = mx.nd.NDArray
        found: Handlers = {
            private.INVOKE: self._invoke,
            **dict.fromkeys(private.ALLOCATE, self._allocate),
            (private.DIRECT_CALLS, "zeros"): partial(self._call_directly, "zeros"),
            (private.DIRECT_CALLS, "tensordot"): partial(self._call_directly, "tensordot"),
            private.FILL: self._fill,
            (arrays, "asnumpy"): self._to_numpy,
            (mx.np.ndarray, "tolist"): partial(self._to_python, "tolist"),
        }
        for kind in (arrays, mx.np.ndarray):
            for method in _TO_PYTHON.keys() & vars(kind).keys():
                found[kind, method] = partial(self._to_python, _TO_PYTHON[method])
        return found | {
            (private.C_API, name): partial(self._unseen, *_UNSEEN[name]) for name in _UNSEEN
        }

    def run(self, call: Call, run: Callable[[], Block]) -> Any:
        """MXNet's errors come late. Waiting here raises them for the user, not in a listener."""
        tracer = self._tracer
        self._merge_allocation(call)
        operands, plan = self.settle(call.args), self._plan()
        call.written = plan.run if plan else None
        prepared = tracer.before(call)
        watched = map(OWNERS.of, operands) if call.role is Role.OPAQUE else ()
        with _noting_writes(call, list(watched), operands):
            result = tracer.unheard(run)
            made = wait_for(result)
        tracer.after(call, prepared, result)
        if any(each.stype != "default" for each in made):
            self._escape(call.operator.name, "its result is a sparse array, which has no reference")
        return result

    def settle(self, operands: object) -> list[mx.nd.NDArray]:
        """Get ready for a step, and return the arrays among its operands."""
        if self._allocated is not None:
            empty, self._allocated = self._allocated, None
            self._tracer.report(step("empty", None, (), role=Role.SOURCE), empty)
        arrays = wait_for(operands)
        if mx.autograd.is_recording():
            self._leaves |= {id(each): each for each in arrays if each.grad is not None}
        return arrays

    def _merge_allocation(self, call: Call) -> None:
        """`astype` and `array` allocate and then copy, which to their user is one step."""
        new, targets = self._allocated, call.overwrites
        if new is None or call.operator.name not in ("copy", "array") or len(targets) != 1:
            return
        if record_of(new).key == record_of(targets[0]).key and new.size == targets[0].size:
            self._allocated, call.overwrites = None, ()
            if call.operator.name == "copy" and call.args[0].dtype != new.dtype:
                call.operator = OPERATORS.get("astype")

    def _plan(self) -> Plan | None:
        return self._tracer.under_way.get(id(user_frame(sys._getframe())))

    def _escape(self, name: str, remark: str) -> None:
        self._tracer.report(step(name, None, (), role=Role.ESCAPE, remark=remark), None)

    def _invoke(self, original: Original, *invoked: Any) -> Any:
        handle, arrays, keys, values, out, is_numpy, returns_list = invoked
        func, plan = kernel_at(handle, is_numpy, returns_list), self._plan()
        known = plan.originals() if plan else {}
        options = {
            key: known.get(value, value) if type(value) is float else value
            for key, value in zip(keys, values, strict=True)
        }
        operands = [*arrays, options.pop("scalar")] if "scalar" in options else list(arrays)
        role, run = func.role(options, mx.autograd.is_training()), partial(original, *invoked)
        if role is Role.RANDOM and func.operator.name == "Dropout" and out is None:
            return self._dropout(run, arrays[0], parsed(options.get("p", 0.5)))
        call = step(func.operator, func, operands, options, role=role, remark=func.opaque)
        call.overwrites, call.narrowed = wait_for(out), func.narrowed(operands, options)
        return self.run(call, run)

    def _dropout(self, run: Callable[[], Block], x: mx.nd.NDArray, share: float) -> Any:
        """Report the draw and the arithmetic apart, so that the arithmetic can be checked."""
        self.settle(x)
        result = run()
        kept = copy_to_host(result) != 0
        self._tracer.report(step("Dropout", None, (), role=Role.RANDOM), kept)
        operands = (x, kept, self._tracer.admitted_number(1 / (1 - share) if share < 1 else 0.0))
        self._tracer.report(step(host_operator("dropout"), _scale_kept, operands), result)
        return result

    def _call_directly(self, name: str, original: Original, *args: object) -> Any:
        return self.run(step(name, original, args), partial(original, *args))

    def _allocate(self, original: Original, *args: object, **kwargs: object) -> Any:
        self.settle(())
        handle = original(*args, **kwargs)
        self._allocated = detached(handle)
        return handle

    def _fill(self, original: Original, x: mx.nd.NDArray, values: object) -> None:
        plan = self._plan()
        literal = None if plan is None else plan.literal
        is_source = literal is not None and self._tracer.tell(_was_made_from, values, literal)
        call = step(host_operator("array"), np.asarray, (literal if is_source else values,))
        call.overwrites = wait_for(x)
        self.run(call, lambda: original(x, values) or x)

    def _to_numpy(self, original: Original, x: mx.nd.NDArray) -> Any:
        caller = sys._getframe(2)
        if caller.f_code.co_name in _PRINTING:
            return original(x)
        call = step(host_operator("copy", "asnumpy"), np.asarray, (x,))
        values = self.run(call, partial(original, x))
        func = getattr(getattr(self._plan(), "run", None), "func", None)
        is_asked_for = getattr(func, "__name__", "") == "asnumpy"
        if not is_asked_for and not caller.f_globals["__name__"].startswith("tensorlens"):
            name = caller.f_code.co_name
            self._escape("asnumpy", f"{name} hands an array to numpy, and is not watched")
        return values

    def _to_python(self, name: str, original: Original, x: mx.nd.NDArray, *index: Any) -> Any:
        run = partial(original, x, *index)
        if name == "tolist":
            return self.run(step(host_operator(name), np.ndarray.tolist, (x,)), run)
        if x.size == 1:
            return self.run(step(host_operator(name), np.asarray, (x,)), run)
        result = self._tracer.unheard(run)  # which raises, unless it is `item` with an index
        if index:
            at = index[0] if len(index) == 1 else index
            at = at if isinstance(at, tuple) else np.unravel_index(at % x.size, x.shape)
            operands = (x, tuple(map(int, at)))
            self._tracer.report(step(host_operator("getitem"), getitem, operands), result)
        return result

    def _unseen(self, name: str, remark: str, original: Original, *args: object) -> Any:
        """Find what the call wrote by the engine's count of writes to each buffer that we know."""
        tracer = self._tracer
        self.settle(())
        call = step(name, None, (), role=Role.ESCAPE, remark=remark)
        call.backward = remark == _BACKWARD[1]
        gradients = [(x, x.grad) for x in self._leaves.values() if call.backward]
        mx.nd.waitall()
        counts = [(owner := OWNERS.of(gradient), owner.writes) for _, gradient in gradients]
        with _noting_writes(call, OWNERS.alive(), None):
            failed = tracer.unheard(original, *args)
            if failed:
                return failed
        tracer.report(call, None)
        for (leaf, gradient), (owner, writes) in zip(gradients, counts, strict=True):
            if owner.writes != writes:
                tracer.tell(tracer.listener.gradient, leaf, gradient)
        if call.backward:
            self._leaves.clear()
        return failed


def step(
    operator: Operator | str, func: object, args: Sequence[object], options: Any = None, **rest: Any
) -> Call:
    """Make a call at the user's line, of one of MXNet's operators or of what is named so."""
    operator = OPERATORS.get(operator) if isinstance(operator, str) else operator
    return Call(operator, func, args, options or {}, site_of(user_frame(sys._getframe())), **rest)


def wait_for(tree: object) -> list[mx.nd.NDArray]:
    """Return the arrays in a tree, once the engine has computed them."""
    arrays = [x for x in leaves(tree) if isinstance(x, mx.nd.NDArray) and record_of(x).key]
    for each in arrays:
        each.wait_to_read()
    return arrays


@contextmanager
def _noting_writes(call: Call, owners: list[Owner], arrays: object) -> Iterator[None]:
    counts = [owner.writes for owner in owners]
    yield
    if owners:
        wait_for(arrays) if arrays else mx.nd.waitall()
        named = [OWNERS.of(each) for each in call.overwrites]
        changed = [x for x, count in zip(owners, counts, strict=True) if x.writes != count]
        call.overwrites = [*call.overwrites, *(x.array for x in changed if x not in named)]


def _scale_kept(x: mx.nd.NDArray, kept: Block, scale: float) -> Block:
    return x * kept * scale


def _was_made_from(values: object, literal: object) -> bool:
    """Whether MXNet has converted `literal` to `values` already, out of sight."""
    if not isinstance(values, np.ndarray):
        return False
    try:
        with np.errstate(all="ignore"):
            return bool(np.asarray(literal, values.dtype).tobytes() == values.tobytes())
    except (TypeError, ValueError):
        return False
