"""The dispatch mode that turns torch's operator calls into operations."""

from __future__ import annotations

import sys
from collections import deque
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tensorlens.backends.torch import schemas as torch_schemas
from tensorlens.operations.calls import Call, Role, Site
from tensorlens.tracing.sites import site_of, user_frame
from tensorlens.tracing.tracer import Plan, Tracer

# Forward lines are remembered for this many autograd nodes, so that long loops stay bounded.
REMEMBERED_NODES = 200_000
_REMEMBERED_ITEMS = 16
COMPILED = "it ran in a torch.compile region, whose operations cannot be seen"
_ACCUMULATE = "torch::autograd::AccumulateGrad"


class Mode(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, tracer: Tracer) -> None:
        super().__init__()
        self._tracer = tracer
        self._forward: dict[int, tuple[Site, str]] = {}
        self._nodes: deque[int] = deque()
        # torch hands Python a new float for each `item`, so these go by value.
        self.items: dict[float, float] = {}

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        # Without this a compiled function runs eagerly, even after the mode has ended.
        return True

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        tracer = self._tracer
        if tracer.paused:
            return func(*args, **kwargs)
        schema = torch_schemas.schema_of(func)
        if schema.needs_decomposing:
            with self:
                return func.decompose(*args, **kwargs)
        caller = sys._getframe(1)
        frame = user_frame(caller)
        node = torch._C._current_autograd_node()
        operation = torch_schemas.describe(schema, func, args, kwargs, site_of(frame), node)
        self._place(operation, node)
        if _under_compiler(caller):
            operation.name, operation.role = "compiled", Role.ESCAPE
            operation.remark = COMPILED
        else:
            plan = tracer.under_way.get(id(frame))
            operation.call = plan and plan.run
            self._restore_python_data(operation, plan, frame)
        parts = torch_schemas.split(schema, operation)
        with _as_outside_the_dispatcher():
            prepared = [tracer.before(part) for part in parts]
        result = func(*args, **kwargs)
        with _as_outside_the_dispatcher():
            for index, part in enumerate(parts):
                whole = part is operation or result is None
                tracer.after(part, prepared[index], result if whole else [result[index]])
        if type(result) is float:
            self._remember_item(result)
        elif node is not None and node.name() == _ACCUMULATE and isinstance(result, torch.Tensor):
            tracer.tell(tracer.listener.gradient, node.variable, result)
        return result

    def _place(self, operation: Call, node: Any) -> None:
        """Give a backward step the line and layer of the forward step that it undoes."""
        if node is not None:
            operation.backward = True
            origin = self._forward.get(node._sequence_nr())
            if origin is not None:
                operation.site, operation.layer = origin
            return
        newest = torch.autograd._get_sequence_nr() - 1
        if newest not in self._forward:
            layers = self._tracer.layers
            self._forward[newest] = (operation.site, layers[-1].name if layers else "")
            self._nodes.append(newest)
            if len(self._nodes) > REMEMBERED_NODES:
                del self._forward[self._nodes.popleft()]

    def _restore_python_data(
        self, operation: Call, plan: Plan | None, frame: FrameType | None
    ) -> None:
        """Put back the Python objects that torch turned into C numbers before the dispatcher."""
        if operation.is_literal and plan is not None and plan.literal is not None:
            operation.name, operation.library, operation.role = "tensor", "numpy", Role.PURE
            operation.func, operation.args = np.asarray, (plan.literal,)
            operation.is_literal = False
            return
        if plan is None and frame is not None:
            self._mark_escape(operation, frame)
        known = {float(each): each for each in plan.scalars} if plan else self.items
        if known:

            def restored(value: Any) -> Any:
                return known.get(value, value) if type(value) is float else value

            operation.args = [restored(each) for each in operation.args]
            operation.kwargs = {key: restored(each) for key, each in operation.kwargs.items()}

    def _mark_escape(self, operation: Call, frame: FrameType) -> None:
        """Notice values that leave torch in code that is not rewritten."""
        code = frame.f_code
        if operation.name == "detach" and not {"numpy", "np"}.isdisjoint(code.co_names):
            operation.name, operation.role = "numpy", Role.ESCAPE
            operation.remark = f"{code.co_name} hands a tensor to numpy, and is not watched"

    def _remember_item(self, number: float) -> None:
        self.items.pop(number, None)
        self.items[number] = number
        if len(self.items) > _REMEMBERED_ITEMS:
            del self.items[next(iter(self.items))]


def _as_outside_the_dispatcher() -> Any:
    """A device that records a graph has views only while functionalization is on."""
    return torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.Functionalize, False)


def _under_compiler(frame: FrameType | None) -> bool:
    """Whether a compiled function, called by code that is not rewritten, is running."""
    converter = sys.modules.get("torch._dynamo.convert_frame")
    if converter is None or not converter.output_codes.seen:
        return False
    while frame is not None:
        if (
            frame.f_code.co_name == "compile_wrapper"
            or "CompiledFunction" in frame.f_code.co_qualname
        ):
            return True
        frame = frame.f_back
    return False
