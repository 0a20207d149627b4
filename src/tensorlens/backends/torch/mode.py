"""The dispatch mode that turns torch's operator calls into ours."""

from __future__ import annotations

import dis
import math
import re
import sys
import threading
from collections import deque
from functools import cache, partial
from types import CodeType, FrameType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tensorlens.backends.torch import private, schemas
from tensorlens.backends.torch.operators import operator_named
from tensorlens.core.faults import attempt
from tensorlens.core.quiet import Quiet
from tensorlens.core.trees import leaves
from tensorlens.operations.calls import Call, Role, Site
from tensorlens.operations.plans import Plan, Run
from tensorlens.tracing import choices
from tensorlens.tracing.python_calls import whole_part
from tensorlens.tracing.reach import peek
from tensorlens.tracing.sites import NOWHERE, site_of, user_frame
from tensorlens.tracing.tracer import Tracer, host_operator

# Forward lines are remembered for this many autograd nodes, so that long loops stay bounded.
REMEMBERED_NODES = 200_000
_REMEMBERED_ITEMS = 16
COMPILED = "it ran in a torch.compile region, whose operations cannot be seen"
_ACCUMULATE = "torch::autograd::AccumulateGrad"

_NUMPY_FLOATS = (torch.float16, torch.float32, torch.float64)
_PLUMBING = (*private.PLUMBING, __name__, Tracer.__module__)


class Mode(private.TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer
        self._forward: dict[int, tuple[Site, str]] = {}
        self._sites: dict[tuple[int, int], tuple[Site, CodeType]] = {}
        self._takers: set[CodeType] = set()  # the user's unwatched code that has called `item`
        self._nodes: deque[int] = deque()
        # torch hands Python a new float for each `item`, so these go by value.
        self.items: dict[float, float] = {}
        # By thread: the float that a library has just taken out of a tensor, and the instruction.
        self._taken: dict[int, tuple[float, Site, tuple[int, int]]] = {}
        self._squeezed: tuple[int, int] | None = None  # the instruction that dropped a batch of one

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        # Without this a compiled function runs eagerly, even after the mode has ended.
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_on_host = bool(args) and not kwargs and isinstance(args[0], Tensor)
        for each in args:
            if isinstance(each, Tensor):
                if each.is_complex():
                    with private.with_lazy_signs():
                        return self._dispatch(func, args, kwargs or {}, False)
                is_on_host = is_on_host and each.is_cpu
        return self._dispatch(func, args, kwargs or {}, is_on_host)

    def _dispatch(self, func: Any, args: Any, kwargs: Any, is_on_host: bool) -> Any:
        tracer = self._tracer
        if (
            tracer.pause.is_on
            or tracer.is_suspended
            or (schema := schemas.schema_of(func)).is_query
        ):
            return attempt(func, *args, **kwargs)
        if schema.needs_decomposing:
            with self:
                return func.decompose(*args, **kwargs)
        caller = sys._getframe(2)
        frame = user_frame(caller)
        node = private.running_node()
        call = schemas.describe(schema, func, args, kwargs, self._site(frame), node)
        self._place(call, node)
        if node is None and (self._squeezed or schema.name == "squeeze"):
            self._note_folding(call, schema.name, caller)
        if self._taken and threading.get_ident() in self._taken:
            self._pass_on_taken(call, caller)
        if private.is_under_compiler(caller):
            call.operator, call.role = operator_named("compiled"), Role.ESCAPE
            call.remark = COMPILED
        else:
            plan = tracer.under_way.get(id(frame))
            call.written = plan.run if plan else None
            self._restore_python_data(call, plan, frame)
        if is_on_host:
            prepared = tracer.before(call)
            result = tracer.unheard(func, *args)  # a subclass's kernel is no step
            tracer.after(call, prepared, result)
        else:
            result = self._run_parts(
                schemas.split(schema, call), call, partial(func, *args, **kwargs)
            )
        if type(result) is float:
            self._remember_item(result)
            self._follow_item(result, call.site, caller)
        elif node is not None and node.name() == _ACCUMULATE and isinstance(result, Tensor):
            tracer.tell(tracer.listener.gradient, node.variable, result)
        return result

    def _run_parts(self, parts: list[Call], call: Call, run: Run) -> Any:
        tracer = self._tracer
        with private.as_outside_the_dispatcher():
            prepared = list(map(tracer.before, parts))
        result = tracer.unheard(run)
        with private.as_outside_the_dispatcher():
            for index, part in enumerate(parts):
                whole = part is call or result is None
                tracer.after(part, prepared[index], result if whole else [result[index]])
        return result

    def _site(self, frame: FrameType | None) -> Site:
        """Python finds a frame's line by going through its code's table from the start."""
        if frame is None:
            return NOWHERE
        key = id(code := frame.f_code), frame.f_lasti
        return (self._sites.get(key) or self._sites.setdefault(key, (site_of(frame), code)))[0]

    def _place(self, call: Call, node: Any) -> None:
        """Give a backward step the line and layer of the forward step that it undoes."""
        if node is not None:
            call.backward, call.derivative_of = True, _forward_name(node.name())
            origin = self._forward.get(private.node_number(node))
            if origin is not None:
                call.site, call.layer = origin
            return
        newest = private.node_number()
        if newest not in self._forward:
            layers = self._tracer.layers
            self._forward[newest] = (call.site, layers[-1].name if layers else "")
            self._nodes.append(newest)
            if len(self._nodes) > REMEMBERED_NODES:
                del self._forward[self._nodes.popleft()]

    def _note_folding(self, call: Call, name: str, caller: FrameType) -> None:
        """Under a mode, matmul drops a batch of one first, as it does in training."""
        frame = _outside_plumbing(caller)
        place, squeezed = (id(frame), frame.f_lasti), self._squeezed
        self._squeezed = place if place == squeezed else None
        if name == "squeeze":
            x, *axis = call.args
            if axis == [0] and x.ndim == 3 and not x.requires_grad:
                self._squeezed = place
        elif name in ("mm", "bmm") and place == squeezed:
            call.remark = call.remark or schemas.other_algorithm("a product with a batch of one")
            self._squeezed = None

    def _restore_python_data(self, call: Call, plan: Plan | None, frame: FrameType | None) -> None:
        """Put back the Python objects that torch turned into C numbers before the dispatcher."""
        literal = plan.literal if plan else self._original(call)
        if call.is_literal and literal is not None:
            call.operator, call.role = host_operator("asarray", "tensor"), Role.PURE
            call.func, call.args = np.asarray, (literal,)
            call.is_literal = False
            return
        if plan is None and frame is not None:
            self._mark_escape(call, frame)
        known = (plan.scalars and plan.originals()) if plan else self.items
        if known:

            def restored(value: Any) -> Any:
                return known.get(value, value) if type(value) in (float, complex) else value

            call.args = [restored(each) for each in call.args]
            call.kwargs = {key: restored(each) for key, each in call.kwargs.items()}

    def _original(self, call: Call) -> object:
        """Return the numpy array that a library was given, if this new tensor is its copy of it."""
        if not call.is_literal or call.args[0].device.type != "cpu":
            return None
        made = call.args[0]
        for plan in list(self._tracer.under_way.values()):
            for each in peek([plan.run.args, plan.run.keywords]):
                if type(each) is np.ndarray and each.shape == made.shape and each.dtype.kind == "f":
                    if each.ctypes.data == made.data_ptr() or made.dtype not in _NUMPY_FLOATS:
                        continue
                    with Quiet():
                        if np.array_equal(each.astype((seen := made.numpy()).dtype), seen, True):
                            return each
        return None

    def _mark_escape(self, call: Call, frame: FrameType) -> None:
        """Notice values that leave torch in code that is not rewritten."""
        code = frame.f_code
        if call.operator.name == "detach" and not {"numpy", "np"}.isdisjoint(code.co_names):
            call.operator, call.role, call.lends_memory = operator_named("numpy"), Role.ESCAPE, True
            call.remark = f"{code.co_name} hands a tensor to numpy, and is not watched"
        elif code in self._takers and (
            call.is_literal
            or any(
                type(x) is float and x not in self.items and x not in code.co_consts
                for x in leaves((call.args, call.kwargs))
            )
        ):
            call.role, call.overwrites = (
                Role.ESCAPE,
                call.overwrites or call.args[: call.is_literal],
            )
            call.remark = f"{code.co_name} computes with floats from tensors, and is not watched"

    def _follow_item(self, number: float, site: Site, frame: Any) -> None:
        """Report what Python or torch does with a float that it has taken out of a tensor."""
        tracer = self._tracer
        frame = _outside_plumbing(frame)
        plan = tracer.under_way.get(id(frame))
        reader = plan.run.func if plan else None
        if plan is not None:
            plan.scalars = [*plan.scalars[-_REMEMBERED_ITEMS:], number]
        if reader is int and math.isfinite(number):
            whole = Call(host_operator("int"), whole_part, (number,), {}, site)
            tracer.report(whole, int(number))
        elif reader in (bool, any, all) or (plan is None and _is_testing(frame)):
            choices.tested(tracer, site, number)
        elif plan is None and frame.f_code.co_name != "__format__":
            self._taken[threading.get_ident()] = number, site, (id(frame), frame.f_lasti)
            if tracer.is_users(frame.f_code):
                self._takers.add(frame.f_code)
                self._report_taken(threading.get_ident())

    def _pass_on_taken(self, call: Call, caller: FrameType) -> None:
        """In `x.add_(y, alpha=tensor)` the float goes straight to a kernel, past Python."""
        thread = threading.get_ident()
        (number, _, place), frame = self._taken[thread], _outside_plumbing(caller)
        given = [*call.args, *call.kwargs.values()]
        equal = [x for x in given if type(x) is float and x == number]
        if place == (id(frame), frame.f_lasti) and len(equal) == 1 and call.role is Role.PURE:
            call.args = [number if x is equal[0] else x for x in call.args]
            call.kwargs = {key: number if x is equal[0] else x for key, x in call.kwargs.items()}
            del self._taken[thread]
        self._report_taken(thread)

    def report_taken(self) -> None:
        for thread in list(self._taken):
            self._report_taken(thread)

    def _report_taken(self, thread: int) -> None:
        """The library's code has kept the float, and may choose by it."""
        if taken := self._taken.pop(thread, None):
            choices.compared(self._tracer, taken[1], "item", taken[0])

    def _remember_item(self, number: float) -> None:
        with self._tracer.lock:
            self.items.pop(number, None)
            self.items[number] = number
            if len(self.items) > _REMEMBERED_ITEMS:
                del self.items[next(iter(self.items))]


def _outside_plumbing(frame: Any) -> Any:
    while frame.f_globals.get("__name__") in _PLUMBING:
        frame = frame.f_back
    return frame


def _is_testing(frame: FrameType) -> bool:
    instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]]
    return any(word in instruction for word in ("JUMP", "NOT", "BOOL"))


@cache
def _forward_name(node_name: str) -> str:
    """Turn `LogSoftmaxBackward0` into `log_softmax`."""
    name, found = re.subn(r"Backward\d*$", "", node_name)
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower() if found else ""
