"""What each of MXNet's kernels is: which operator, and whether it may be run again."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import mxnet as mx
import numpy as np

from tensorlens.backends.mxnet import private
from tensorlens.backends.mxnet.operators import OPERATORS
from tensorlens.operations.calls import Narrowed, Role
from tensorlens.operations.operators import Operator

_PREFIX = re.compile(r"^_?(np[ix]?_|contrib_)?_*")
_ARITHMETIC = re.compile(
    r"(?:broadcast_|elemwise_)?(r?)(add|plus|sub|minus|subtract|mul|multiply|div|true_divide|power"
    r"|mod|maximum|minimum|hypot)(?:_scalar)?"
)
_NAMES = {
    "plus": "add", "sub": "subtract", "minus": "subtract", "mul": "multiply", "div": "divide",
    "true_divide": "divide", "copyto": "copy", "Cast": "astype", "amp_cast": "astype",
    "BlockGrad": "copy", "slice_assign_scalar": "slice_assign",
    "boolean_mask_assign_scalar": "masked_fill", "boolean_mask_assign_tensor": "masked_scatter",
}  # fmt: skip
_IN_PLACE_ONLY = frozenset({"scatter_set_nd", "masked_fill", "masked_scatter"})
_RANDOM = re.compile(
    r"(random_(?!pdf)|sample_|image_random_|dgl_.*_sample).*|shuffle|bernoulli|choice|exponential"
    r"|gumbel|logistic|multinomial|normal(_n)?|pareto|powerd|rayleigh|uniform(_n)?|weibull"
)
_OPAQUE = {
    re.compile(r".*_update(_phase\d)?|reset_arrays"): "it is an optimizer's fused update",
    re.compile(r"Custom|foreach|cond|while_loop|Native|NDArray"): "it runs code that is not seen",
    re.compile(r"share_memory|SyncBatchNorm"): "it depends on more than its operands' values",
}
# What has a float32 constant built in, or multiplies in float32, whatever its options.
_FLOAT32_INSIDE = frozenset({"LeakyReLU", "degrees", "radians", "div_sqrt_dim"})
_FLOAT32_OPTION = re.compile(r"float(?: or None)?(?:, (?:required|optional, default=(.*)))?")


@dataclass(frozen=True)
class NativeOperator:
    """Called with arrays, then a scalar operand if it has one, and its options by name."""

    handle: int
    is_numpy: bool
    returns_list: bool
    operator: Operator
    always_draws: bool
    opaque: str  # why it cannot be redone
    options: frozenset[str]
    float32_options: tuple[tuple[str, str], ...]  # each with its default

    def __call__(self, *operands: object, **options: object) -> Any:
        arrays = [each for each in operands if isinstance(each, mx.nd.NDArray)]
        if len(arrays) < len(operands):
            options["scalar"] = operands[-1]
        keys, values = list(options), list(options.values())
        out = None
        if self.operator.name in _IN_PLACE_ONLY:
            out = arrays[0] = arrays[0].copy()
        forms = self.is_numpy, self.returns_list
        return private.invoke(self.handle, arrays, keys, values, out, *forms)

    def role(self, options: Mapping[str, object], is_training: bool) -> Role:
        if self.opaque:
            return Role.OPAQUE
        return Role.RANDOM if self._draws(options, is_training) else Role.PURE

    def narrowed(self, operands: Sequence[Any], options: Mapping[str, object]) -> Narrowed | None:
        """`mx.nd` casts a scalar to its array's dtype, and most options are float32 throughout."""
        if not operands or not isinstance(operands[0], mx.nd.NDArray):
            return None
        dtype, scalar = np.dtype(operands[0].dtype), operands[-1]
        if dtype.kind in "iu" and not self.is_numpy and isinstance(scalar, float | np.floating):
            return Narrowed(dtype.name, {}) if scalar % 1 > 0 else None
        if dtype != np.float64:
            return None
        if self.operator.name in _FLOAT32_INSIDE:
            return Narrowed("float32", {})
        meant = {key: parsed(options.get(key, default)) for key, default in self.float32_options}
        with np.errstate(over="ignore"):
            held = {
                key: float(np.float32(x)) for key, x in meant.items() if type(x) in (int, float)
            }
        changed = {key: value for key, value in held.items() if value != meant[key]}
        return Narrowed("float32", changed) if changed else None

    def _draws(self, options: Mapping[str, object], is_training: bool) -> bool:
        if self.operator.name == "Dropout":
            is_on = is_training or options.get("mode") == "always"
            return is_on and parsed(options.get("p", 0.5)) > 0
        if self.operator.name == "RNN":
            is_on = is_training and parsed(options.get("p", 0)) > 0
            return is_on and parsed(options["num_layers"]) > 1
        return self.always_draws or (is_training and options.get("act_type") == "rrelu")


def parsed(option: object) -> Any:
    """Read an option as MXNet does, which is given the text of each."""
    try:
        return ast.literal_eval(str(option))
    except (ValueError, SyntaxError):
        return option


@cache
def kernel_at(handle: int, is_numpy: bool = False, returns_list: bool = False) -> NativeOperator:
    registered = private.kernel_name(handle)
    name = _PREFIX.sub("", registered)
    arithmetic = _ARITHMETIC.fullmatch(name)
    name = arithmetic[2] if arithmetic else name
    shown = _NAMES.get(name, name)
    is_reversed = arithmetic and arithmetic[1]  # the scalar is the left operand
    arguments = mx.operator.get_operator_arguments(registered)
    floats = zip(arguments.names, map(_FLOAT32_OPTION.fullmatch, arguments.types), strict=True)
    return NativeOperator(
        handle,
        is_numpy,
        returns_list,
        OPERATORS.get(f"r{shown}", shown) if is_reversed else OPERATORS.get(shown),
        always_draws=bool(_RANDOM.fullmatch(name)) or registered == "_npi_gamma",
        opaque=next((why for pattern, why in _OPAQUE.items() if pattern.fullmatch(name)), ""),
        options=frozenset(arguments.names),
        float32_options=tuple((key, match[1]) for key, match in floats if match),
    )


def kernel_named(name: str, is_numpy: bool = False) -> NativeOperator:
    return kernel_at(private.kernel_handle(name), is_numpy)
