"""Watch torch: its operations through a dispatch mode, its layers through their calls."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import torch

from tensorlens.arrays import registry
from tensorlens.arrays.registry import is_a
from tensorlens.backends.torch import private
from tensorlens.backends.torch.compiled import EagerCopy
from tensorlens.backends.torch.layers import LayerNames
from tensorlens.backends.torch.mode import COMPILED, Mode
from tensorlens.backends.torch.operators import operator_named
from tensorlens.core.faults import Unsupported, attempt, tolerate
from tensorlens.core.quiet import Quiet
from tensorlens.core.trees import members_of, walk
from tensorlens.core.undo import Undoing
from tensorlens.operations.calls import Call, Role, Site
from tensorlens.operations.plans import Plan, Run, Watcher
from tensorlens.tracing import choices
from tensorlens.tracing.patching import Handlers, Original, Patches
from tensorlens.tracing.planner import class_member
from tensorlens.tracing.probe import PLANNER
from tensorlens.tracing.reach import peek, within
from tensorlens.tracing.sites import site_of, user_frame
from tensorlens.tracing.tracer import Tracer

_CONSTRUCTORS = frozenset({"tensor", "as_tensor", "asarray", "new_tensor", "new"})
_FILES = frozenset({"save", "load", "frombuffer"})
_MOST_IN_REACH = 512
# Under any dispatch mode these may pick another algorithm, with other last bits.
_CHANGED_BY_WATCHING = frozenset(
    ["norm", "linalg_norm", "linalg_matrix_norm", "linalg_cond", "linalg_matrix_rank"]
) | {"linalg_svdvals", "linalg_eigvalsh", "linalg_eigvals"}


# Forward hooks would switch off torch's fast paths, and a global one cannot swap `forward`.
_PATCHES = Patches(is_bypassed=private.is_compiling)


def watcher_for(tracer: Tracer) -> Watcher:
    why = private.why_unwatchable()
    return _Unable(why) if why else TorchWatcher(tracer)


class _Unable(Watcher):
    """On a torch that cannot be watched, each of its calls runs as it is and says why."""

    def __init__(self, why: str) -> None:
        self._why = why

    def hears(self, value: object) -> bool:
        return is_a(value, torch.Tensor)

    def plan_call(
        self, site: Site, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Plan | None:
        owner = getattr(func, "__self__", None)
        if not (is_a(func, torch.nn.Module) or _is_torchs(func, owner)):
            return None
        name = getattr(func, "__name__", type(func).__name__)
        return self.plan_operator(partial(func, *args, **kwargs), site, name, [owner, *args])

    def plan_operator(self, run: Run, site: Site, name: str, operands: Sequence[Any]) -> Plan:
        tensors = list(filter(self.hears, operands))
        call = Call(operator_named(name), None, tensors, {}, site, Role.ESCAPE, remark=self._why)
        return Plan(run, call)


class TorchWatcher(Watcher):
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._mode = Mode(tracer)
        self._names = LayerNames()
        self._is_in_source = False  # of compiled code, whose layers have given no real result

    def attach(self) -> None:
        _PATCHES.install(self._tracer, self._handlers())
        self._tracer.undos.append(self._mode.report_taken)
        self._tracer.undos.append(private.way_out_of(self._mode))
        self._mode.__enter__()

    def _handlers(self) -> Handlers:
        aside: Handlers = dict.fromkeys(private.compiler_entries(), self._without_mode)
        return aside | {(torch.nn.Module, "__call__"): self._call_layer}

    def _without_mode(self, original: Original, /, *args: object, **kwargs: object) -> Any:
        with private.without_mode(self._mode):
            return original(*args, **kwargs)

    def hears(self, value: object) -> bool:
        return is_a(value, torch.Tensor)

    def recognise(self, number: object) -> object:
        return self._mode.items.pop(number, number) if type(number) is float else number

    is_compiled = staticmethod(private.is_compiled)

    def plan_call(
        self, site: Site, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Plan | None:
        if self.is_compiled(func):
            return self._plan_compiled(site, partial(func, *args, **kwargs))
        owner = getattr(func, "__self__", None)
        if isinstance(func, torch.nn.Module):
            return Plan(partial(func, *args, **kwargs))
        if isinstance(owner, torch.nn.Module):
            self._names.learn(owner)
        if self._tracer.is_users(getattr(func, "__func__", func)) or not _is_torchs(func, owner):
            return None
        run = partial(func, *args, **kwargs)
        name = getattr(func, "__name__", "")
        if name == "tolist" and isinstance(owner, torch.Tensor):
            return Plan(run, Call(operator_named(name), torch.Tensor.tolist, (owner,), {}, site))
        if name in _CHANGED_BY_WATCHING and not self._tracer.needs_kernels:
            given = (owner, *args) if isinstance(owner, torch.Tensor) else args
            call = Call(operator_named(name.removeprefix("linalg_")), None, given, kwargs, site)
            return Plan(partial(self._unwatched, run), call)
        if (name == "apply" and isinstance(owner, type)) or (name in _FILES and owner is None):
            return None  # a custom autograd function may hold anything, and so may a file
        operands = [*args, *kwargs.values()]
        builds = name in _CONSTRUCTORS or (isinstance(func, type) and name.endswith("Tensor"))
        plan = self.plan_hooked(run, operands, operands[0] if builds and operands else None)
        if self._tracer.ledger and not builds:
            self._report_settings(site, name, operands)
        is_pythons = isinstance(func, type | FunctionType | MethodType)
        if is_pythons and self._tracer.ledger and not any(map(self.hears, [owner, *operands])):
            keeps = name == "__init__" or not isinstance(owner, torch.nn.Module)
            plan.handed_back = partial(self._admit_floats, owner if keeps else None)
        return plan

    def _report_settings(self, site: Site, name: str, operands: list[Any]) -> None:
        """torch may branch on a float, or cut by a tensor's values, before its dispatcher."""
        tracer = self._tracer
        floats = (x for x in peek(operands, 2) if is_a(x, (float, np.floating)))
        settings = [x for x in floats if not tracer.is_constant(x)]
        if name == "tensor_split":
            settings += [
                x for x in operands if self.hears(x) and x.ndim < 2 and not x.is_floating_point()
            ]
        choices.report(tracer, site, name or "call", settings)

    def _admit_floats(self, owner: object, result: object) -> object:
        """What torch's own Python code works out, such as a learning rate, is an input."""
        result, tracer = self.recognise(result), self._tracer
        for each in within([result, owner], lambda _: False, _MOST_IN_REACH, sampled=True):
            if type(each) is float:
                tracer.admitted_number(each)
        return result

    def _plan_compiled(self, site: Site, run: Run) -> Plan:
        """Tracking must not run anything twice, so only an audit follows the source."""
        call = Call(operator_named("compiled"), None, run.args, run.keywords, site, Role.ESCAPE)
        call.remark = COMPILED
        plan = Plan(partial(self._unwatched, run), call)
        return Plan(partial(self._beside_source, run, plan)) if self._tracer.ledger else plan

    def _beside_source(self, run: Run, plan: Plan) -> Any:
        tracer, call = self._tracer, plan.call
        assert call is not None
        try:
            expected, written = self._run_source(call.site, run)
        except Exception as error:  # the user has their result whatever happens here
            tolerate(error)
            call.remark = f"{COMPILED}, and its source was not run beside it: {error}"
            return tracer.execute(plan)

        def link(result: Any) -> Any:
            made = [(x, expected.get(path), ()) for path, x in _tensors_in(result).items()]
            for real, eager, mutates in (*made, *((x, y, [x]) for x, y in written)):
                if eager is not None and (eager.shape, eager.device) == (real.shape, real.device):
                    step = Call(
                        call.operator, None, [eager], {}, call.site, Role.RECOMPUTED, mutates
                    )
                    tracer.report(step, real)
            return result

        plan.handed_back = link
        return tracer.execute(plan)

    def _run_source(self, site: Site, run: Run) -> tuple[dict[str, Any], list[Any]]:
        tracer, states = self._tracer, self._tracer.tell(_random_states)
        restore = registry.engine("torch").random_state()
        with Undoing(lambda: [tracer.tell(each) for each in restore]):
            with Undoing(partial(setattr, self, "_is_in_source", self._is_in_source)):
                self._is_in_source, eager = True, EagerCopy(run)
                with Quiet():
                    result = attempt(tracer.execute, PLANNER.call(tracer, site, eager.run, (), {}))
            if states != tracer.tell(_random_states):
                raise Unsupported(
                    "it draws random numbers, which compiled code does in its own way"
                )
        return _tensors_in(result), tracer.tell(eager.written)

    def _unwatched(self, run: Run) -> Any:
        """Run with no trace of the watcher, so that the compiler does what it would have done."""
        tracer = self._tracer
        with Undoing(partial(_PATCHES.send, tracer, self._handlers())):
            _PATCHES.send(tracer, {})
            tracer.forget_classes()
            with private.without_mode(self._mode):
                return tracer.unheard(run)

    def _call_layer(
        self, original: Original, layer: torch.nn.Module, /, *args: object, **kwargs: object
    ) -> Any:
        tracer = self._tracer
        site = site_of(user_frame(sys._getframe()))
        record = self._names.record(layer)
        plain = partial(original, layer, *args, **kwargs)

        def run() -> Any:
            if self.is_compiled(layer):
                return tracer.execute(self._plan_compiled(site, partial(layer, *args, **kwargs)))
            with self._watched_forward(layer, site):
                return plain()

        return tracer.within_layer(record, (args, kwargs), run, is_heard=not self._is_in_source)

    @contextmanager
    def _watched_forward(self, layer: torch.nn.Module, site: Site) -> Iterator[None]:
        """torch looks `forward` up on the instance, so a stand-in sits there until it has."""
        tracer, attributes = self._tracer, vars(layer)
        if "forward" in attributes or not tracer.is_users(class_member(layer, "forward")):
            yield
            return

        def stand_in(*args: Any, **kwargs: Any) -> Any:
            attributes.pop("forward", None)
            return tracer.execute(PLANNER.call(tracer, site, layer.forward, args, kwargs))

        with Undoing(lambda: attributes.get("forward") is stand_in and attributes.pop("forward")):
            attributes["forward"] = stand_in
            yield


def _tensors_in(result: object) -> dict[str, Any]:
    nodes = walk([("", result)], members_of)
    return {node.path: node.value for node in nodes if is_a(node.value, torch.Tensor)}


def _random_states() -> list[bytes]:
    devices = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [state.numpy().tobytes() for state in (torch.get_rng_state(), *devices)]


def _is_torchs(func: Any, owner: Any) -> bool:
    if isinstance(owner, torch.Tensor):
        return True
    module = getattr(getattr(func, "__objclass__", func), "__module__", None)
    return isinstance(module, str) and module.partition(".")[0] == "torch"
