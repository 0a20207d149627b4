"""Hear the calls of flax modules, and of another library's layers that run on JAX."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import jax

from tensorlens.arrays import registry
from tensorlens.arrays.registry import has_engine, is_a
from tensorlens.backends.jax import private
from tensorlens.backends.jax.models import flax_class, weights_of
from tensorlens.core.trees import map_leaves, walk
from tensorlens.operations.calls import LayerCall
from tensorlens.tracing.patching import Handlers, Original
from tensorlens.tracing.probe import PLANNER
from tensorlens.tracing.tracer import Tracer

# Options that are False in training, and how to set them for each kind of module.
_MODES = ("deterministic", "use_running_average")
_CHAIN = "Sequential"


class LayerKind(NamedTuple):
    name: str
    cls: type
    is_linen: bool


class Models:
    """What one run has learnt of the models in it."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._paths: dict[int, tuple[str, object]] = {}  # which keeps each module, and so its id
        self._tokens: dict[tuple[str, str], object] = {}
        self._kinds: dict[tuple[str, str], LayerKind] = {}
        self._classes: set[type] = set()
        self._foreign: tuple[type, ...] = ()
        self._bases: tuple[type, ...] = ()  # of the layers that hold their own weights
        self._owners: dict[int, tuple[weakref.ref[Any], list[object]]] = {}

    def handlers(self) -> Handlers:
        """Look for the layers' classes. nnx has no `__call__` that all modules go through."""
        backends = registry.imported().values()
        self._foreign = tuple(cls for each in backends if (cls := each.layer_class("jax")))
        self._bases = (*filter(None, [flax_class("nnx", "Module")]), *self._foreign)
        self._learn_kinds()
        found: Handlers = {(cls, "__call__"): self._call for cls in self._foreign}
        if flax_class("linen", "Module"):
            found[private.module_call()] = self._call_linen
        for cls in _subclasses(flax_class("nnx", "Module")):
            if type(vars(cls).get("__call__")) is FunctionType:
                found[cls, "__call__"] = self._call
        return found

    def _learn_kinds(self) -> None:
        bases = [(flax_class(x, "Module"), "__call__") for x in ("linen", "nnx")]
        for base, method in [*bases, *((x, "call") for x in self._foreign)]:
            for cls in _subclasses(base):
                self._classes.add(cls)
                function = vars(cls).get(method)
                while type(function) is FunctionType and "__wrapped__" in vars(function):
                    function = vars(function)["__wrapped__"]
                if type(function) is FunctionType:
                    kind = LayerKind(cls.__name__.lstrip("_"), cls, base is bases[0][0])
                    self._kinds[_key(function.__code__)] = kind

    def kind_of(self, code: CodeType) -> LayerKind | None:
        return self._kinds.get(_key(code)) if code.co_name in ("__call__", "call") else None

    def is_layer(self, x: object) -> bool:
        return is_a(x, self._bases)

    def is_new(self, x: object) -> bool:
        """Whether this is a module, or its class, that was defined after the run began."""
        cls = x if is_a(x, type) else type(x)
        bases = tuple(filter(None, (flax_class(name, "Module") for name in ("linen", "nnx"))))
        return issubclass(cls, bases) and cls not in self._classes and cls not in bases  # type: ignore[arg-type]

    def learn(self, model: object) -> None:
        """Name modules by their path in the outermost one that was seen to hold them."""
        if id(model) not in self._paths:
            for node in walk([("", model)], _inside, nearest_first=True):
                if self.is_layer(node.value):
                    name = node.path or type(node.value).__name__
                    self._paths.setdefault(id(node.value), (name, node.value))

    def learn_weights(self, model: object) -> None:
        """Note which layers hold each of its arrays now. Keras lets go of them to predict."""
        self.learn(model)
        for node in walk([("", model)], _inside, nearest_first=True):
            if has_engine(node.value) and not self.owners(node.value):
                layers = [x.value for x in node.line() if self.is_layer(x.value)]
                self._owners[id(node.value)] = weakref.ref(node.value), layers

    def owners(self, weight: object) -> list[object]:
        """Return the layers that hold an array, from the outside in."""
        alive, layers = self._owners.get(id(weight), (None, []))
        return layers if alive and alive() is weight else []

    def record(self, layer: Any) -> LayerCall:
        if foreign := registry.ask(lambda backend: backend.describe_layer(layer)):
            return foreign
        self.learn(layer)
        kind, (name, _) = type(layer).__name__, self._paths[id(layer)]
        is_training = any(vars(layer).get(x) is False for x in _MODES)
        facts = is_training, kind == _CHAIN, "Call .eval() on the model" * is_training
        return LayerCall(layer, name, kind, partial(weights_of, layer, kind), *facts)

    def nameless(self, name: str, kind: str, weights: object) -> LayerCall:
        """Describe a layer that is made anew for each call, or of which only a trace is left."""
        token = self._tokens.setdefault((name, kind), object())
        weigh = partial(weights_of, weights, kind)
        return LayerCall(token, name, kind, weigh, only_chains=kind == _CHAIN)

    def _call(self, original: Original, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        run, layers = partial(original, layer, *args, **kwargs), self._tracer.layers
        PLANNER.watch_callbacks(self._tracer, [original, getattr(type(layer), "call", None)])
        if private.is_staging() or (layers and layers[-1].layer is layer):
            return run()
        return self._within(self.record(layer), (args, kwargs), run)

    def _call_linen(
        self, original: Original, module: Any, method: Any, args: Any, kwargs: Any
    ) -> Any:
        run = partial(original, module, method, args, kwargs)
        PLANNER.watch_callbacks(self._tracer, [method])
        is_call = getattr(method, "__name__", "") == "__call__" and module.scope is not None
        if private.is_staging() or not is_call:
            return run()
        kind, layers = type(module).__name__, self._tracer.layers
        name, weights = ".".join(module.path) or kind, dict[str, object]()
        record = self.nameless(name, kind, weights)
        if layers and layers[-1].layer is record.layer:
            return run()
        mode = next((x for x in _MODES if kwargs.get(x, vars(module).get(x)) is False), "")
        record.is_training, record.mode_switch = bool(mode), f"Pass it {mode}=True" * bool(mode)

        def run_and_weigh() -> Any:
            output = run()
            for collection, tree in private.stored_variables(module):
                if collection in ("params", "batch_stats"):
                    weights.update(map_leaves(private.concrete, dict(tree)))
            return output

        return self._within(record, (args, kwargs), run_and_weigh)

    def _within(self, record: LayerCall, given: object, run: Callable[[], Any]) -> Any:
        """Under `grad` the listener is shown the values, and the user gets the tracers."""
        outputs = []

        def shown() -> Any:
            outputs.append(run())
            return _values_in(outputs[0])

        self._tracer.within_layer(record, _values_in(given), shown)
        return outputs[0]


def _values_in(tree: object) -> object:
    return map_leaves(private.concrete, tree) if private.is_tracing() else tree


def _inside(x: object) -> Any:
    if type(x) in (list, tuple, dict):
        return x.items() if type(x) is dict else enumerate(x)  # type: ignore[arg-type]
    return None if is_a(x, jax.Array) else registry.model_members(x)


def _key(code: CodeType) -> tuple[str, str]:
    """A rewritten copy of the code has the same."""
    return code.co_filename, code.co_qualname


def _subclasses(base: Any) -> Iterator[type]:
    for cls in type.__subclasses__(base) if base else ():
        yield cls
        yield from _subclasses(cls)
