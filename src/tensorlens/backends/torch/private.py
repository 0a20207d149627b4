"""Every use of torch's private interfaces. They were tried on torch 2.6, 2.8, 2.13 and 2.14.

What only watching needs is looked up when it is used, so that its loss cannot harm inspection.
"""

from __future__ import annotations

import importlib
import itertools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial, reduce
from types import FrameType, MethodType
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._ops import OpOverload as OpOverload
from torch.utils import _python_dispatch
from torch.utils._python_dispatch import TorchDispatchMode as TorchDispatchMode

from tensorlens.core.faults import Unsupported, attempt
from tensorlens.core.undo import Undo, Undoing

# Modules that run only to get into a dispatch mode, or out of it.
PLUMBING = ("torch._compile", "torch._dynamo.eval_frame", "torch._ops")

OLDEST = (2, 6)
_COMPILES_UNDER_MODES = hasattr(TorchDispatchMode, "ignore_compile_internals")
_NEEDED_TO_WATCH = """_C._SetExcludeDispatchKeyGuard _C._current_autograd_node _C._set_grad_enabled
    _C._jit_resolve_packet autograd._get_sequence_nr _ops.OpOverload.has_kernel_for_dispatch_key
    utils._python_dispatch._get_current_dispatch_mode_stack utils._python_dispatch._push_mode
    utils._python_dispatch._get_current_dispatch_mode utils._python_dispatch._pop_mode
    autocast_increment_nesting compiler.is_compiling""".split()


def _find(path: str) -> Any:
    return reduce(lambda holder, name: getattr(holder, name, None), path.split("."), torch)


def _lacks(path: str) -> str:
    return f"torch {torch.__version__} lacks torch.{path}"


def _function(path: str) -> Any:
    """One that is missing fails when it is called, so that other libraries can still be used."""

    def missing(*_: object) -> None:
        raise Unsupported(
            f"{_lacks(path)}. tensorlens needs torch {OLDEST[0]}.{OLDEST[1]} or later."
        )

    return _find(path) or missing


def why_unwatchable() -> str:
    version = tuple(int(part) for part in torch.__version__.split(".")[:2])
    if version < OLDEST:
        return f"watching needs torch {OLDEST[0]}.{OLDEST[1]} or later, not {torch.__version__}"
    missing = next((path for path in _NEEDED_TO_WATCH if _find(path) is None), None)
    return f"{_lacks(missing)}, which watching needs" if missing else ""


without_torch_function = _function("_C.DisableTorchFunction")
without_dispatch = _function("_C._DisableTorchDispatch")
dispatch_keys = _function("_C._dispatch_keys")
has_storage = _function("_C._has_storage")
is_copy_on_write = _function("_C._is_cow_tensor")
is_transformed = _function("_C._functorch.is_functorch_wrapped_tensor")
is_functional = _function("_is_functional_tensor")
is_view = _function("Tensor._is_view")
is_zero_tensor = _function("Tensor._is_zerotensor")
make_wrapper = _function("Tensor._make_wrapper_subclass")
is_compiling = _find("compiler.is_compiling") or bool


def is_wrapper(x: Tensor) -> bool:
    return bool(dispatch_keys(x).has(torch._C.DispatchKey.Python))


def masked_parts(x: Tensor) -> tuple[Tensor, Tensor]:
    return x._masked_data, x._masked_mask


def module_members(module: torch.nn.Module) -> Iterator[tuple[str, object]]:
    """Yield a module's own tables, since `state_dict` runs hooks and leaves out some buffers."""
    if not vars(module):
        raise Unsupported(f"this {type(module).__name__} has not been initialised")
    tables = module._parameters, module._buffers, module._modules
    members = itertools.chain.from_iterable(table.items() for table in tables)
    return ((name, member) for name, member in members if member is not None)


def own_weights(module: torch.nn.Module) -> list[dict[str, Any]]:
    return [module._parameters, module._buffers]


def optimizer_hooks() -> tuple[dict[Any, Any], dict[Any, Any]]:
    """Under a key of our own: a new handle for each call would make compiled steps recompile."""
    module = sys.modules["torch.optim.optimizer"]
    return module._global_optimizer_pre_hooks, module._global_optimizer_post_hooks


def norms(tensors: list[Tensor]) -> Sequence[Tensor]:
    return tuple(torch._foreach_norm(tensors))


def version(tensor: Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


def stored_values(tensor: Tensor) -> Tensor:
    return tensor._values() if tensor.is_sparse else tensor.values()


def is_built(module: torch.nn.Module) -> bool:
    return "_modules" in vars(module)


def unwrapped(x: Tensor) -> Tensor:
    """A device that records a graph wraps its tensors, and the dispatcher sees what is inside."""
    if not is_functional(x):
        return x
    torch._sync(x)
    return torch._from_functional_tensor(x)


def wrapped(x: Tensor) -> Tensor:
    return torch._to_functional_tensor(x)


def nested_like(flat: Tensor, nested: Tensor) -> Tensor:
    layout = nested._nested_tensor_size(), nested._nested_tensor_strides()
    return torch._nested_view_from_buffer(flat, *layout, nested._nested_tensor_storage_offsets())


def arguments_of(func: object) -> list[Any]:
    """Return the arguments in an operator's schema; none for a Python function."""
    return list(func._schema.arguments) if isinstance(func, OpOverload) else []


def is_mutable(func: OpOverload) -> bool:
    return bool(func._schema.is_mutable)


def overload_for(packet: Any, args: Sequence[object], kwargs: Mapping[str, object]) -> OpOverload:
    name = attempt(torch._C._jit_resolve_packet, packet._qualified_op_name, *args, **kwargs)
    return getattr(packet, name)


def is_composite(func: OpOverload) -> bool:
    return bool(func.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd))


def decomposition_of(func: OpOverload) -> Callable[..., object] | None:
    """Return the operator as written in terms of others, if torch has that."""
    if func.namespace == "prims":
        return getattr(func, "impl_aten", None)
    if func is torch.ops.aten.nll_loss.default:  # the table's has the signature of F.nll_loss
        return partial(func._op_dk, torch.DispatchKey.CompositeImplicitAutograd)
    found: Callable[..., object] | None = decomposition_table.get(func)
    if is_composite(func) and (found is None or func.is_view):
        return partial(func._op_dk, torch.DispatchKey.CompositeImplicitAutograd)
    return found


# Gives the autograd node whose backward step is running, or None.
running_node = _function("_C._current_autograd_node")
_next_node_number = _function("autograd._get_sequence_nr")


def node_number(node: Any = None) -> int:
    """Number an autograd node in the order of the forward pass; by default the newest."""
    number: int = _next_node_number() - 1 if node is None else node._sequence_nr()
    return number


def as_outside_the_dispatcher() -> AbstractContextManager[None]:
    """A device that records a graph has views only while functionalization is on."""
    guard: AbstractContextManager[None] = torch._C._SetExcludeDispatchKeyGuard(
        torch.DispatchKey.Functionalize, False
    )
    return guard


@contextmanager
def with_lazy_signs() -> Iterator[None]:
    """Under a dispatch mode a kernel's own `conj()` views are read as if they were plain.

    That would change results, such as the `pinv` of a complex matrix.
    """
    guard, keys = torch._C._SetExcludeDispatchKeyGuard, torch.DispatchKey
    with guard(keys.Conjugate, False), guard(keys.Negative, False):
        yield


@contextmanager
def without_mode(mode: TorchDispatchMode) -> Iterator[None]:
    if _python_dispatch._get_current_dispatch_mode() is not mode:
        yield
        return
    modes = _python_dispatch._get_current_dispatch_mode_stack
    state, flags = vars(_python_dispatch), _flags()

    def return_to_it() -> None:
        state.update(flags)
        if mode not in modes():
            _python_dispatch._push_mode(mode)

    with Undoing(return_to_it):
        _python_dispatch._pop_mode()
        if not _COMPILES_UNDER_MODES and not modes():
            state.update(dict.fromkeys(flags, False))
        yield


def _flags() -> dict[str, bool]:
    """Return torch's own record of whether some mode is active."""
    state = vars(_python_dispatch).items()
    return {name: x for name, x in state if name.startswith("_is_in_") and isinstance(x, bool)}


def compiler_entries() -> list[tuple[object, str]]:
    """Return where a mode must stand aside, or else the compiler gives up on a function for good.

    Only before torch 2.9. Later ones import the compiler at a mode's first step, and so does this.
    """
    if _COMPILES_UNDER_MODES:
        return []
    converter = importlib.import_module("torch._dynamo.convert_frame")
    return [(converter.CatchErrorsWrapper, "__call__")]


def way_out_of(mode: TorchDispatchMode) -> Undo:
    """Return what leaves a mode that is about to be entered, however far that has got."""
    state, flags = vars(_python_dispatch), _flags()

    def leave() -> None:
        state.update(flags)
        others: list[object] = []
        while mode in _python_dispatch._get_current_dispatch_mode_stack():
            if (popped := _python_dispatch._pop_mode()) is not mode:
                others.insert(0, popped)
        for each in others:
            _python_dispatch._push_mode(each)

    return leave


@contextmanager
def without_gradients() -> Iterator[None]:
    """As `torch.no_grad`, which an interrupt can leave in force."""
    with Undoing(partial(torch._C._set_grad_enabled, torch.is_grad_enabled())):
        torch._C._set_grad_enabled(False)
        yield


def is_compiled(func: object) -> bool:
    if isinstance(func, torch.nn.Module):
        return func._compiled_call_impl is not None or is_compiled(getattr(func, "forward", None))
    attributes = getattr(getattr(func, "__func__", func), "__dict__", None) or ()
    return "_torchdynamo_orig_callable" in attributes and "_torchdynamo_disable" not in attributes


def eager_source(func: Any) -> Any:
    """Return what was compiled. The copy of a module that was compiled in place is eager."""
    if not isinstance(func, torch.nn.Module):
        owner, home = getattr(func, "__self__", None), getattr(func, "__func__", func)
        eager = home._torchdynamo_orig_callable
        return eager if owner is None else MethodType(eager, owner)
    if func._compiled_call_impl is not None:
        return func
    if func._forward_hooks or func._forward_pre_hooks:
        raise Unsupported("it has hooks around its compiled part")
    return (
        func._modules.get("_orig_mod", None)
        if "_orig_mod" in func._modules
        else eager_source(func.forward)
    )


def is_under_compiler(frame: FrameType | None) -> bool:
    """Whether a compiled function, called by code that is not rewritten, is running."""
    converter = sys.modules.get("torch._dynamo.convert_frame")
    compiled = getattr(converter, "output_codes", None)  # not there while it is being imported
    if compiled is None or not compiled.seen:
        return False
    while frame is not None:
        name = frame.f_code.co_qualname
        if name.startswith("_TorchDynamoContext.__call__.") or "CompiledFunction" in name:
            return True
        frame = frame.f_back
    return False
