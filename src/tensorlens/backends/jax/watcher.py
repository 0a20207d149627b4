"""Watch JAX. Each computation runs as it would have, compiled, and its jaxpr is then followed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, wraps
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import jax
import numpy as np

from tensorlens.arrays import registry
from tensorlens.arrays.registry import has_engine, is_a
from tensorlens.backends.jax import private
from tensorlens.backends.jax.arrivals import Arrivals
from tensorlens.backends.jax.given import Caller, Given
from tensorlens.backends.jax.kernels import rerun_compiled
from tensorlens.backends.jax.layers import Models
from tensorlens.backends.jax.operators import OPERATORS
from tensorlens.backends.jax.places import Place
from tensorlens.backends.jax.programs import Interpreter
from tensorlens.backends.jax.scopes import Scopes
from tensorlens.backends.jax.steps import Steps
from tensorlens.backends.jax.training import Updates
from tensorlens.core.faults import Unsupported, tolerate
from tensorlens.core.quiet import Quiet
from tensorlens.core.undo import Undoing
from tensorlens.operations.calls import Call, Role, Site
from tensorlens.operations.plans import Plan, Run, Watcher
from tensorlens.tracing import choices
from tensorlens.tracing.patching import Handlers, Original, Patches, Point
from tensorlens.tracing.probe import PLANNER
from tensorlens.tracing.sites import site_of, user_frame
from tensorlens.tracing.tracer import Tracer, host_operator

# An array's methods that hand its values to Python.
_TO_PYTHON = "__bool__ __int__ __index__ __float__ __complex__ item tolist".split()
# These read or write files, bytes or other memory.
_UNSEEN = frozenset(
    """load save savez frombuffer fromfile fromstring from_dlpack tobytes from_bytes to_bytes
    msgpack_restore msgpack_serialize""".split()
)
_INDEXERS = ("_IndexUpdateHelper", "_IndexUpdateRef")  # what `x.at` and `x.at[i]` are


class _ShortCuts(Patches):
    """A short cut that jit noted while a listener was at work would serve watched calls too."""

    def _stand_in(self, point: Point, original: Original) -> Original:
        @wraps(original)
        def stand_in(*args: object, **kwargs: object) -> object:
            return None if private.is_detoured() else original(*args, **kwargs)

        return stand_in


_PATCHES, _SHORT_CUTS = Patches(), _ShortCuts()


class JaxWatcher(Watcher):
    outranks_host = True

    def __init__(self, tracer: Tracer) -> None:
        self._tracer, self._given, self._models = tracer, Given(), Models(tracer)
        self._training = Updates(tracer)
        self._modules = 0  # how many Python had loaded when the layers' classes were looked for

    def attach(self) -> None:
        tracer = self._tracer
        _SHORT_CUTS.install(tracer, {private.SHORT_CUT: self._execute})
        _PATCHES.install(tracer, self._handlers())
        tracer.undos.append(partial(private.set_detour, private.is_detoured()))
        private.set_detour(True)

    def _handlers(self) -> Handlers:
        self._modules = len(sys.modules)
        to_python = {(private.ArrayImpl, x): partial(self._to_python, x) for x in _TO_PYTHON}
        own: Handlers = {private.EXECUTE: self._execute, private.TRANSFER: self._transfer}
        own |= {private.NARROW: self._narrow, (private.ArrayImpl, "__array__"): self._to_host}
        return {**own, **to_python, **self._models.handlers()}

    def hears(self, value: object) -> bool:
        return is_a(value, (jax.Array, jax.core.Tracer)) or type(value).__name__ in _INDEXERS

    def plan_call(
        self, site: Site, func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Plan | None:
        models = self._models
        if self._modules != len(sys.modules):
            _PATCHES.send(self._tracer, self._handlers())
        if type(func) is MethodType and models.is_layer(func.__self__):
            models.learn_weights(func.__self__)
        if not (models.is_layer(func) or _is_jaxs(func)) or _is_unseen(func):
            return None
        if models.is_new(func):
            _PATCHES.send(self._tracer, self._handlers())
        operands = [*args, *kwargs.values()]
        PLANNER.watch_callbacks(self._tracer, [func, *operands])
        return self._plan(partial(func, *args, **kwargs), site, operands)

    def plan_operator(self, run: Run, site: Site, name: str, operands: Sequence[Any]) -> Plan:
        return self._plan(run, site, operands)

    def _plan(self, run: Run, site: Site, operands: Sequence[Any]) -> Plan:
        if private.is_tracing():
            self._given.note(site, operands)
        return Plan(run)

    def _execute(self, original: Original, *args: Any, **params: Any) -> Any:
        """A donated argument is gone after the real call, so then the steps go first."""
        program, place = params["jaxpr"], Place.here()
        caller = Caller(self._tracer)
        arrivals, scopes = Arrivals(caller, self._given), Scopes(caller, self._models)
        steps = Steps(self._tracer, scopes, self._training)
        given: list[Any] = []

        def follow(real: Sequence[Any]) -> Sequence[Any]:
            pairs = zip(args[len(args) - len(program.in_avals) :], program.in_avals, strict=True)
            given.extend(arrivals.argument(x, getattr(y, "dtype", None), place) for x, y in pairs)
            if real and (report := steps.whole(params["name"], program, place)):
                return report(given, place, list(real))
            interpreter = Interpreter(self._tracer, arrivals, scopes, steps)
            made = interpreter.call(program, given, place, real, is_alone=True)
            return made if real else [steps.kept(x, args, place) for x in made]

        run = partial(self._tracer.tell, partial(original, *args, **params))
        if any(params["donated_invars"]):
            made, result = self._aside(follow, ()), run()
        else:
            result = run()
            made = self._aside(follow, result[0])
        self._aside(steps.conclude, made, list(result[0]), given, place, params["name"])
        again = partial(rerun_compiled, result[1], jax.config.jax_enable_x64)
        whole = Call(OPERATORS.get("compiled"), again, args, {}, place.site)
        if program.effects or any(params["donated_invars"]):
            whole.role = Role.OPAQUE
        self._aside(self._tracer.listener.program_ran, whole, list(result[0]), steps.count)
        return result

    def _transfer(self, original: Original, *arrays: Any, **params: Any) -> Any:
        results = self._tracer.unheard(partial(original, *arrays, **params))
        caller, place = Caller(self._tracer), Place.here()
        arrivals = Arrivals(caller, self._given)
        steps = Steps(self._tracer, Scopes(caller, self._models), self._training)

        def follow() -> None:
            for x, real in zip(arrays, results, strict=True):
                if has_engine(real):
                    steps.link(arrivals.argument(x, real.dtype, place), real, place, "device_put")

        self._aside(follow)
        return results

    def _narrow(self, original: Original, value: Any) -> Any:
        """Two float64 arrays may be one in float32, so their values would not tell them apart."""
        narrow = original(value)
        if is_a(value, (np.ndarray, np.generic)) and getattr(narrow, "dtype", None) != value.dtype:
            self._given.note_narrowing(value, narrow)
        return narrow

    def _aside(self, work: Callable[..., Any], *args: object) -> Any:
        """Do work that is no part of the user's run. Return its result, or why there is none."""
        try:
            with Undoing(partial(private.set_detour, True)), Quiet():
                private.set_detour(False)
                return self._tracer.unheard(work, *args)
        except Exception as error:  # the user has their result whatever happens here
            tolerate(error)
            reason = " ".join(str(error).split())[:120]
            return reason if isinstance(error, Unsupported) else f"it cannot be followed ({reason})"

    def _to_host(self, original: Original, array: jax.Array, *args: Any, **kwargs: Any) -> Any:
        result = self._tracer.unheard(partial(original, array, *args, **kwargs))
        site = site_of(user_frame(sys._getframe()))
        self._tracer.report(Call(host_operator("asarray"), np.asarray, (array,), {}, site), result)
        return result

    def _to_python(self, name: str, original: Original, array: jax.Array, *args: object) -> Any:
        tracer = self._tracer
        result = tracer.unheard(original, array, *args)
        site, name = site_of(user_frame(sys._getframe())), name.strip("_")
        method = "tolist" if name == "tolist" else "item"
        func = partial(_host_method, method)
        tracer.report(Call(host_operator(method, name), func, (array, *args), {}, site), result)
        if type(result) not in (bool, int) and Caller(tracer).plan is None:
            self._given.has_leaked = True
            choices.compared(tracer, site, name, result)
        return result


def _host_method(name: str, array: object, *args: object) -> Any:
    return getattr(np.asarray(array), name)(*args)


def _is_unseen(func: Any) -> bool:
    """A program that was compiled ahead of time runs past the hook."""
    is_routine = type(func) in (FunctionType, MethodType)
    return func.__name__ in _UNSEEN if is_routine else is_a(func, jax.stages.Compiled)


def _is_jaxs(func: Any) -> bool:
    """What `grad` returns has the user's names, so a function goes by its globals."""
    func = func.__func__ if type(func) is MethodType else func
    if type(func) is FunctionType:
        return _is_jaxs_module(str(func.__globals__.get("__name__")))
    if is_a(func, type):
        return _is_jaxs_module(str(func.__module__)) or _is_jaxs_class(type(func))
    return _is_jaxs_class(type(func.__self__ if type(func) is BuiltinFunctionType else func))


def _is_jaxs_class(cls: Any) -> bool:
    return any(_is_jaxs_module(str(each.__module__)) for each in cls.__mro__)


@lru_cache(maxsize=1024)
def _is_jaxs_module(name: str) -> bool:
    return name.partition(".")[0] in registry.backend("jax").packages
