"""All that is used of JAX's and flax's private interfaces.

Tried on JAX 0.8.0, 0.10.2 and 0.12.2, and on flax 0.12.0 and 0.12.8.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from types import CodeType
from typing import Any

import jax
import numpy as np
from jax._src import config, core, dispatch, dtypes, literals, pjit, source_info_util, tree_util
from jax._src.array import ArrayImpl as ArrayImpl
from jax._src.core import Literal as Literal
from jax._src.interpreters import partial_eval

from tensorlens.core.trees import Items

# Every computation comes here, a lone primitive too, unless jit's cache in C++ takes it.
EXECUTE = (pjit, "_pjit_call_impl_python")
# What this returns goes into that cache.
SHORT_CUT = (pjit, "_get_fastpath_data")
TRANSFER = (dispatch, "_batched_device_put_impl")
NARROW = (dtypes, "canonicalize_value")
# These start a new jaxpr. The frames outside them are those of whoever called it first.
_TRACING = frozenset({"trace_to_jaxpr", "trace_to_jaxpr_dynamic"})
_PACKAGES = {"random": "random", "prng.py": "random", "numpy/linalg.py": "linalg"}

Frames = list[tuple[CodeType, int]]  # each with its instruction, innermost first


def is_pytree_class(kind: type) -> bool:
    """JAX 0.8 has no public way to ask."""
    ask = getattr(jax.tree_util, "is_tree_node", None)
    return bool(ask(kind)) if ask else kind in tree_util._registry


@cache
def _detour() -> Any:
    """A thread's switch that gives jit another cache in C++, and so traces nothing again."""
    return config.config_ext.Config("tensorlens", False, include_in_jit_key=True)


def is_detoured() -> bool:
    return bool(_detour().value)


def set_detour(is_on: bool) -> None:
    _detour().set_local(is_on)


@contextmanager
def at_top_level() -> Iterator[None]:
    """Compute at once, even while JAX traces the caller."""
    with core.eval_context():
        yield


def run_compiled(executable: Any, args: Sequence[Any]) -> Any:
    """Run again the code that `EXECUTE` has returned beside its results."""
    return executable.unsafe_call(*args)


def is_tracing() -> bool:
    return not core.trace_state_clean()


def is_staging() -> bool:
    """Whether what runs now goes into a jaxpr, under whatever transformations."""
    trace = core.trace_ctx.trace
    while (outer := getattr(trace, "parent_trace", None)) is not None and not _stages(trace):
        trace = outer
    return _stages(trace)


def _stages(trace: object) -> bool:
    return isinstance(trace, partial_eval.DynamicJaxprTrace)


def concrete(x: Any) -> Any:
    """Return the values that a tracer of `grad` or `vmap` carries."""
    while isinstance(x, core.Tracer) and (inner := _carried(x)) is not None:
        x = inner
    return x


def _carried(tracer: Any) -> Any:
    slots = getattr(type(tracer), "__slots__", ())
    if "batch_dim" in slots:
        return tracer.val if tracer.batch_dim in (0, None) else None
    return tracer.primal if "primal" in slots else None


def current_source() -> Any:
    """In a backward pass, this is the source of the forward step."""
    return source_info_util.current()


def frames_of(source: Any, whole: bool) -> Frames:
    """Unless `whole`, only those inside the function that was traced."""
    frames = list(zip(*source.traceback.raw_frames(), strict=True)) if source.traceback else []
    ends = (at for at, (code, _) in enumerate(frames) if code.co_name in _TRACING)
    return frames if whole else frames[: next(ends, None)]


def is_linearizing(frames: Frames) -> bool:
    return any(code.co_name == "tangent_fun" for code, _ in frames)


def line_of(code: CodeType, instruction: int) -> int:
    return int(source_info_util.raw_frame_to_frame(code, instruction).start_line)


def scopes_of(source: Any) -> list[str]:
    return [x.name for x in source.name_stack.stack if type(x) is source_info_util.Scope]


def transforms_of(source: Any) -> set[str]:
    return {x.name for x in source.name_stack.stack if type(x) is source_info_util.Transform}


def package_of(jaxpr: Any) -> str:
    """Return "random" or "linalg" for a function of `jax.random` or of `jnp.linalg`."""
    where = str(getattr(jaxpr.debug_info, "func_src_info", "")).replace("\\", "/")
    return next((name for file, name in _PACKAGES.items() if f"/jax/_src/{file}" in where), "")


def scan_counts(params: Mapping[str, Any]) -> tuple[int, int]:
    """Return how many of a scan's operands are constants, and how many are carried."""
    if "ft_in" in params:
        fixed, carried, _ = map(len, params["ft_in"].unpack())
        return fixed, carried
    return params["num_consts"], params["num_carry"]


def unwrapped(value: Any) -> Any:
    """Before it became a subclass of ndarray, a `TypedNdArray` held one."""
    is_wrapper = type(value) is literals.TypedNdArray and not isinstance(value, np.ndarray)
    return value.val if is_wrapper else value


def key_bits(keys: jax.Array) -> Any:
    """`jax.random.key_data` would be a step of a watched run."""
    return keys._base_array


def stacked_keys(keys: list[Any]) -> Any:
    words = jax.numpy.asarray(np.stack([key_bits(each) for each in keys]))
    return jax.random.wrap_key_data(words, impl=jax.random.key_impl(keys[0]))


def module_call() -> tuple[object, str]:
    """Every method of a linen module goes through this."""
    return sys.modules["flax.linen"].Module, "_call_wrapped_method"


def value_slot(variable: Any) -> str:
    return "_raw_value" if hasattr(type(variable), "_raw_value") else "raw_value"


def stored_value(variable: Any) -> Any:
    """An nnx variable's value, past its hooks."""
    return object.__getattribute__(variable, value_slot(variable))


def stored_mapping(mapping: Any) -> dict[Any, Any]:
    """The dict in a `FrozenDict` or an `nnx.State`, each of which wraps what it gives out."""
    found: dict[Any, Any] = mapping._dict if hasattr(type(mapping), "_dict") else mapping._mapping
    return found


def stored_variables(module: Any) -> Items:
    """A bound linen module's collections."""
    scope = vars(module)["scope"]
    found = scope.root._variables
    for name in scope.path[len(scope.root.path) :]:
        found = {kind: tree[name] for kind, tree in found.items() if name in tree}
    return list(found.items())
