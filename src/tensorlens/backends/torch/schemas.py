"""What torch's operator schemas say, and where they say too little."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch

from tensorlens.backends.torch import kernels, private, products
from tensorlens.backends.torch.operators import OPERATORS, operator_named
from tensorlens.core.trees import leaves
from tensorlens.operations.calls import Call, Remark, Role, Site
from tensorlens.operations.operators import Operator

_PURE_NAMESPACES = frozenset({"aten", "prims"})
_UNMARKED_VIEWS = frozenset(
    {"_unsafe_view", "unsafe_split", "unsafe_chunk", "set_", "resize_", "record_stream"}
)
# Their answers go by dtypes and not by values, so a twin would get other ones.
_QUERIES = frozenset(
    """promote_types result_type can_cast is_pinned is_set_to _fused_sdp_choice cudnn_is_acceptable
    _use_cudnn_ctc_loss _use_miopen_ctc_loss _has_compatible_shallow_copy_type""".split()
)
_SOURCES = frozenset(
    "empty empty_like empty_strided empty_permuted new_empty new_empty_strided from_file".split()
)
# GradScaler's kernels take float32 only. The scale is a choice, and so is data.
_UNSCALE, _UPDATE_SCALE = "_amp_foreach_non_finite_check_and_unscale_", "_amp_update_scale_"
# It returns its mask, so it can be redone with the same draws.
_DRAWS_AT = {"native_dropout": 1}
_IEEE = frozenset("add add_ sub sub_ mul mul_ div div_".split())
_CASTS = frozenset({"_to_copy", "to", "_autocast_to_reduced_precision"})
# These update their running statistics, and their schemas do not say so.
BATCH_NORMS = frozenset(
    """native_batch_norm cudnn_batch_norm miopen_batch_norm batch_norm instance_norm
    batch_norm_gather_stats batch_norm_gather_stats_with_counts""".split()
)
# Operators that torch swaps in for others while any dispatch mode is active.
_WATCHED_ALGORITHMS = {
    "_linalg_svd": "singular values (svdvals, matrix_norm, cond)",
    "_linalg_eigh": "eigenvalues (eigvalsh)",
    "linalg_eig": "eigenvalues (eigvals)",
}
_SPECIAL = {"lift_fresh", "sgn", "sgn_", *_DRAWS_AT, *_CASTS, *_WATCHED_ALGORITHMS}


@dataclass(frozen=True)
class Schema:
    name: str
    operator: Operator
    role: Role
    arguments: tuple[str, ...] = ()
    defaults: tuple[Any, ...] = ()
    written: tuple[str, ...] = ()
    needs_decomposing: bool = False
    is_query: bool = False  # torch asks about dtypes, devices or layouts, which is no step
    products: str = ""  # the kind of setting that can shorten them
    saved: tuple[int, ...] = ()  # the positions of a forward kernel's workspace
    is_special: bool = True  # its calls need a closer look

    def value(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if name not in self.arguments:
            return None
        index = self.arguments.index(name)
        return args[index] if index < len(args) else kwargs.get(name, self.defaults[index])


@cache
def schema_of(func: Any) -> Schema:
    if not isinstance(func, private.OpOverload):
        return Schema(func.name(), operator_named(func.name()), Role.OPAQUE)
    name, arguments = func.overloadpacket.__name__, private.arguments_of(func)
    written = tuple(each.name for each in arguments if each.alias_info and each.alias_info.is_write)
    if func.namespace == "prim" or name in _QUERIES:
        return Schema(name, operator_named(name), Role.VIEW, is_query=True)
    # Under inference_mode composites arrive whole, and may return a view or a copy.
    composite = private.is_composite(func)
    is_view = (func.is_view and not composite) or torch.Tag.inplace_view in func.tags
    role = Role.PURE
    if func.namespace not in _PURE_NAMESPACES:
        role = Role.OPAQUE
    elif is_view or name in _UNMARKED_VIEWS:
        role, written = Role.VIEW, ()
    elif name == _UPDATE_SCALE:
        role, written = Role.SOURCE, ()
    elif name in _SOURCES:
        role = Role.SOURCE
    elif torch.Tag.nondeterministic_seeded in func.tags and not kernels.stand_in_for(func):
        role = Role.RANDOM  # a stand-in follows the draws, or says that it cannot
    family, saved = products.family_of(name), kernels.saved_positions(func)
    return Schema(
        name,
        operator_named(name),
        role,
        tuple(each.name for each in arguments),
        tuple(each.default_value for each in arguments),
        written,
        composite and (name.endswith(("dropout", "dropout_")) or name in ("item", "is_nonzero")),
        products=family,
        saved=saved,
        is_special=role is not Role.PURE or bool(family or saved) or name in _SPECIAL,
    )


def describe(
    schema: Schema, func: Any, args: Sequence[Any], kwargs: dict[str, Any], site: Site, node: Any
) -> Call:
    name = schema.name
    call = Call(schema.operator, func, args, kwargs, site, schema.role)
    if name in _IEEE and len(args) == 2 and not kwargs:
        a, b = args
        call.is_ieee = not (getattr(a, "is_nested", False) or getattr(b, "is_nested", False))
    written = schema.written
    if name in BATCH_NORMS and all(
        schema.value(flag, args, kwargs) is not False for flag in ("training", "use_input_stats")
    ):
        written = ("running_mean", "running_var")
    if written:
        values = leaves([schema.value(each, args, kwargs) for each in written])
        call.mutates = call.overwrites = [each for each in values if each is not None]
    if schema.is_special:
        _look_closer(schema, call, node)
    if node is not None and node.name().startswith("ProdBackward"):
        call.remark = other_algorithm("the gradient of prod")
    return call


def _look_closer(schema: Schema, call: Call, node: Any) -> None:
    name, args, kwargs = schema.name, call.args, call.kwargs
    call.is_literal, call.draws_at = name == "lift_fresh", _DRAWS_AT.get(name)
    if schema.role is Role.RANDOM and not _draws(schema, args, kwargs):
        call.role = Role.PURE
    elif schema.role is Role.OPAQUE:
        call.remark = f"{name} is not one of torch's own operators, so it is not run twice"
    elif call.is_literal and owns_memory(args[0]):
        call.role = Role.SOURCE
    elif name in _CASTS:
        call.autocast = node is not None or _autocast_is_on()
    elif name in _WATCHED_ALGORITHMS:
        call.remark = other_algorithm(_WATCHED_ALGORITHMS[name])
    elif name in ("sgn", "sgn_") and args[0].is_complex():  # smooth, unlike a real sign
        call.operator = OPERATORS.get("complex_sgn", "sgn")
    if schema.products and call.role is Role.PURE:
        call.shortened = products.shortened(schema.products, leaves(args)[name == "einsum"])
    if schema.saved:
        call.args = [None if at in schema.saved else x for at, x in enumerate(args)]


def split(schema: Schema, call: Call) -> list[Call]:
    """Return one operation for each tensor of a `_foreach_` call: they do not affect each other."""
    if schema.name == _UNSCALE:
        gradients, found, factor = call.args
        multiply = replace(call, operator=operator_named("mul_"), func=torch.ops.aten.mul_.Tensor)
        parts = [
            replace(multiply, args=(x, factor), mutates=[x], overwrites=[x]) for x in gradients
        ]
        return [*parts, replace(call, role=Role.SOURCE, args=(found,), mutates=(), overwrites=())]
    if not schema.name.startswith("_foreach_") or call.role is not Role.PURE:
        return [call]
    parts = []
    for index in range(len(call.args[0])):
        args = [[each[index]] if isinstance(each, list) else each for each in call.args]
        written = args[0] if call.mutates else []
        operator = operator_named(schema.name.removeprefix("_foreach_"))
        parts.append(
            replace(call, operator=operator, args=args, mutates=written, overwrites=written)
        )
    return parts


def _draws(schema: Schema, args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """Attention and recurrent kernels are tagged as random even with dropout off."""
    switches = ("dropout_p", "dropout", "train", "training")
    return all(schema.value(each, args, kwargs) not in (0, False) for each in switches)


def owns_memory(tensor: torch.Tensor) -> bool:
    try:
        return bool(tensor.untyped_storage().resizable())
    except (RuntimeError, NotImplementedError):
        return True


def _autocast_is_on() -> bool:
    # `is_autocast_enabled` is false inside the dispatcher, and the depth has no plain getter.
    try:
        torch.autocast_increment_nesting()
    finally:
        depth = torch.autocast_decrement_nesting()
    return bool(depth)


def other_algorithm(what: str) -> Remark:
    return Remark(
        f"torch can pick another algorithm for {what} while it is watched, "
        "so the last bits may differ from a plain call's"
    )
